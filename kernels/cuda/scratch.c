/* SPDX-License-Identifier: Apache-2.0 */
/* Scratch under both transports: exportable device memory, or a pinned memfd. */
#include "kernels/cuda/state.h"

#include <sys/mman.h>

#include "shm/atomic.h"
#include "shm/share.h"

static cordee_status make(struct cd_cuda *cuda, int *fd)
{
    size_t bytes = (size_t)cd_inbox_bytes(cuda->terms.ranks, cuda->terms.bulk_bytes) *
                   (size_t)cuda->base.region->channels;

    /* The same on every GPU, because ranks map each other's by their own size. */
    bytes = cd_round_up(bytes, (size_t)2 * 1024 * 1024);
    CD_TRY(cuda->staged ? cd_memfd_create("cordee-scratch", bytes, fd)
                        : cd_vmm_create(cuda->device, bytes, fd));
    cd_store(&cuda->base.scratch_bytes, bytes);
    return CORDEE_OK;
}

cordee_status cd_cuda_make_scratch(struct cd_backend *backend, cordee_transport transport, int *fd)
{
    struct cd_cuda *cuda = cd_cuda_of(backend);
    bool pushed = cd_device_enter(cuda->device);

    cuda->staged = transport == CORDEE_TRANSPORT_STAGED;
    cordee_status status = make(cuda, fd);
    cd_device_leave(pushed);
    return status;
}

static cordee_status map(struct cd_cuda *cuda, int fd, struct cd_scratch *scratch)
{
    size_t bytes = cuda->base.scratch_bytes;

    if (cuda->staged) {
        CD_TRY(cd_memfd_map(fd, bytes, &scratch->memory));
        return cd_pin(scratch->memory, bytes, (void **)&scratch->on_device);
    }
    return cd_vmm_map(cuda->device, fd, bytes, (void **)&scratch->on_device);
}

cordee_status cd_cuda_map_scratch(struct cd_backend *backend, int owner, int fd)
{
    struct cd_cuda *cuda = cd_cuda_of(backend);
    bool pushed = cd_device_enter(cuda->device);
    cordee_status status = map(cuda, fd, &cuda->scratch[owner]);

    cd_device_leave(pushed);
    return status;
}

void cd_cuda_drop_scratch(struct cd_backend *backend)
{
    struct cd_cuda *cuda = cd_cuda_of(backend);
    bool pushed = cd_device_enter(cuda->device);

    for (int owner = 0; owner < CORDEE_MAX_GPU_RANKS; owner++) {
        struct cd_scratch *scratch = &cuda->scratch[owner];

        if (scratch->on_device && scratch->memory)
            cd_cu.cuMemHostUnregister(scratch->memory);
        else if (scratch->on_device)
            cd_vmm_unmap(scratch->on_device, backend->scratch_bytes);
        if (scratch->memory)
            munmap(scratch->memory, backend->scratch_bytes);
        *scratch = (struct cd_scratch){0};
    }
    cd_store(&backend->scratch_bytes, 0);
    cd_device_leave(pushed);
}

/* The first sender's pipes. Their marks lie elsewhere, so what is left here is never read. */
void *cd_cuda_spare_scratch(struct cd_backend *backend, int owner)
{
    const struct cd_cuda *cuda = cd_cuda_of(backend);

    static_assert(CD_TRIAL_BYTES / 2 <= CD_PAIR_BYTES, "");
    return cuda->scratch[owner].on_device + cd_pipes_at(cuda->terms.ranks, 0);
}
