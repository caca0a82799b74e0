/* SPDX-License-Identifier: Apache-2.0 */
#include "shm/region.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "shm/atomic.h"
#include "shm/clock.h"
#include "shm/error.h"

size_t cd_region_bytes(int world_size, int channels)
{
    size_t bytes =
        sizeof(struct cd_header) +
        (size_t)world_size * (sizeof(struct cd_slot) + (size_t)channels * sizeof(struct cd_port));

    return (bytes + 4095) & ~(size_t)4095;
}

/* On a full tmpfs ftruncate() succeeds, and a later store gets SIGBUS. This fails up front. */
static cordee_status reserve(int fd, size_t bytes)
{
    struct statvfs space;
    int error;

    do
        error = posix_fallocate(fd, 0, (off_t)bytes);
    while (error == EINTR);
    if (error == ENOSPC && fstatvfs(fd, &space) == 0)
        return cd_fail(CORDEE_ERR_MEMORY,
                       "/dev/shm is full: the control region needs %zu bytes and %zu are free",
                       bytes, (size_t)(space.f_bavail * space.f_frsize));
    errno = error;
    return error ? cd_fail_errno("cannot reserve %zu bytes in /dev/shm", bytes) : CORDEE_OK;
}

static cordee_status map(int fd, size_t bytes, bool writable, struct cd_region *region)
{
    void *memory = mmap(NULL, bytes, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, 0);

    if (memory == MAP_FAILED)
        return cd_fail_errno("cannot map the control region");
    *region = (struct cd_region){.header = memory, .bytes = bytes, .fd = fd};
    return CORDEE_OK;
}

cordee_status cd_region_format(int fd, const struct cd_header *terms, struct cd_region *region)
{
    size_t bytes = cd_region_bytes((int)terms->world_size, (int)terms->channels);
    cordee_status status = reserve(fd, bytes);

    if (status == CORDEE_OK)
        status = map(fd, bytes, true, region);
    if (status != CORDEE_OK) {
        close(fd);
        return status;
    }
    region->world_size = (int)terms->world_size;
    region->channels = (int)terms->channels;

    struct cd_header *header = region->header;
    *header = *terms;
    header->magic = CD_MAGIC;
    header->header_size = sizeof(struct cd_header);
    header->slot_size = sizeof(struct cd_slot);
    header->port_size = sizeof(struct cd_port);
    header->created = cd_now();
    header->created_wall = cd_wall_now();
    header->alarm.fault = UINT64_C(1) << 32;
    /* Orders all of the above before the version, which readers acquire. */
    cd_release(&header->version, CD_FORMAT_VERSION);
    return CORDEE_OK;
}

static cordee_status check_length(size_t bytes)
{
    if (bytes < sizeof(struct cd_header) ||
        bytes > cd_region_bytes(CORDEE_MAX_RANKS, CORDEE_MAX_CHANNELS))
        return cd_invalid("not a control region, or a truncated one: it has %zu bytes", bytes);
    return CORDEE_OK;
}

cordee_status cd_region_view(void *memory, size_t bytes, struct cd_region *region)
{
    const struct cd_header *header = memory;

    CD_TRY(check_length(bytes));
    uint32_t version = cd_acquire(&header->version);
    uint32_t world_size = cd_load(&header->world_size), channels = cd_load(&header->channels);

    if (header->magic != CD_MAGIC)
        return cd_invalid("not a control region: the magic number is wrong");
    if (version != CD_FORMAT_VERSION)
        return cd_fail(CORDEE_ERR_UNSUPPORTED,
                       "the control region has format version %u, and this build reads version %d",
                       version, CD_FORMAT_VERSION);
    if (header->header_size != sizeof(struct cd_header) ||
        header->slot_size != sizeof(struct cd_slot) ||
        header->port_size != sizeof(struct cd_port) || world_size < 1 ||
        world_size > CORDEE_MAX_RANKS || channels < 1 || channels > CORDEE_MAX_CHANNELS ||
        !memchr(header->name, 0, sizeof(header->name)))
        return cd_invalid("the control region's header is damaged");
    size_t needed = cd_region_bytes((int)world_size, (int)channels);
    if (bytes < needed)
        return cd_invalid("the control region is truncated: it has %zu bytes of %zu", bytes,
                          needed);
    *region = (struct cd_region){memory, bytes, -1, (int)world_size, (int)channels};
    return CORDEE_OK;
}

static cordee_status map_whole(int fd, bool writable, struct cd_region *region)
{
    struct stat file;

    if (fstat(fd, &file) < 0)
        return cd_fail_errno("cannot examine the control region");
    if (!S_ISREG(file.st_mode))
        return cd_invalid("not a control region: it is not a regular file");
    CD_TRY(check_length((size_t)file.st_size));
    return map(fd, (size_t)file.st_size, writable, region);
}

cordee_status cd_region_map(int fd, bool writable, struct cd_region *region)
{
    struct cd_region mapped = {0};
    cordee_status status = map_whole(fd, writable, &mapped);

    if (status != CORDEE_OK) {
        close(fd);
        return status;
    }
    status = cd_region_view(mapped.header, mapped.bytes, region);
    if (status == CORDEE_OK)
        region->fd = fd;
    else
        cd_region_unmap(&mapped);
    return status;
}

void cd_region_unmap(struct cd_region *region)
{
    if (!region->header)
        return;
    munmap(region->header, region->bytes);
    close(region->fd);
    *region = (struct cd_region){0};
}
