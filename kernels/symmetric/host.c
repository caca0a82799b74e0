/* SPDX-License-Identifier: Apache-2.0 */
/* Exportable host memory: sealed memfds. */
#include "kernels/symmetric/space.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/race/join.h"
#include "shm/error.h"
#include "shm/share.h"

static cordee_status describe(int device, size_t *granule, uint8_t uuid[16])
{
    if (device < 0 || device >= CORDEE_MAX_RANKS)
        return cd_invalid("device is %d; on the host it must be from 0 to %d", device,
                          CORDEE_MAX_RANKS - 1);
    *granule = (size_t)sysconf(_SC_PAGESIZE);
    memset(uuid, 0, 16);
    return CORDEE_OK;
}

static cordee_status check_handle_type(const struct cd_mapping *mapping)
{
    if (mapping->handle_type != CORDEE_HANDLE_FD)
        return cd_fail(CORDEE_ERR_UNSUPPORTED,
                       "fabric handles are for GPU memory; host memory travels only by fd");
    return CORDEE_OK;
}

static cordee_status create(struct cd_mapping *mapping)
{
    int fd;

    CD_TRY(check_handle_type(mapping));
    CD_TRY(cd_memfd_create("cordee-symmetric", mapping->bytes, &fd));
    cordee_status status = cd_memfd_map(fd, mapping->bytes, (void **)&mapping->base);
    if (status != CORDEE_OK)
        cd_close(&fd);
    mapping->handle = (uint64_t)fd;
    return status;
}

static cordee_status import(struct cd_mapping *mapping, const cordee_export *exported)
{
    int seals = fcntl(exported->fd, F_GET_SEALS);

    CD_TRY(check_handle_type(mapping));
    /* A file that can shrink would turn a later access into SIGBUS. */
    if (seals < 0 || !(seals & F_SEAL_SHRINK))
        return cd_invalid("fd %d is not exported host memory", exported->fd);
    mapping->handle = (uint64_t)-1;
    return cd_memfd_map(exported->fd, mapping->bytes, (void **)&mapping->base);
}

static cordee_status export(const struct cd_mapping *mapping, cordee_export *exported)
{
    exported->fd = fcntl((int)mapping->handle, F_DUPFD_CLOEXEC, 0);
    return exported->fd < 0 ? cd_fail_errno("cannot export shared memory") : CORDEE_OK;
}

static void destroy(struct cd_mapping *mapping)
{
    int fd = (int)mapping->handle;

    munmap(mapping->base, mapping->bytes);
    cd_close(&fd);
}

/* Word by word and in order, since actors may be reading or writing the other end. */
static cordee_status copy(int device, void *to, const void *from, size_t bytes)
{
    (void)device;
    for (size_t i = 0; i < bytes / sizeof(uint64_t); i++)
        __atomic_store_n((uint64_t *)to + i,
                         __atomic_load_n((const uint64_t *)from + i, __ATOMIC_ACQUIRE),
                         __ATOMIC_RELEASE);
    return CORDEE_OK;
}

static cordee_status join(int device, const struct cd_join *what, void *const *stream)
{
    (void)device;
    if (stream && *stream)
        return cd_invalid("stream is set; on the host it must be NULL");
    cd_join_clocks(*what, 0, 1);
    return CORDEE_OK;
}

const struct cd_space cd_host_space = {
    .backend = CORDEE_BACKEND_HOST,
    .describe = describe,
    .create = create,
    .import = import,
    .export = export,
    .destroy = destroy,
    .copy = copy,
    .join = join,
};
