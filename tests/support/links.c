/* SPDX-License-Identifier: Apache-2.0 */
#include "tests/support/links.h"

#include <fcntl.h>

#include "kernels/backend.h"
#include "kernels/cuda/memory.h"

/* CU_MEM_LOCATION_TYPE_HOST_NUMA, which toolkits before 12.2 lack. */
#define HOST_NUMA ((CUmemLocationType)3)

__typeof__(cd_spans_gpus) __real_cd_spans_gpus, __wrap_cd_spans_gpus;
__typeof__(cd_vmm_create) __real_cd_vmm_create, __wrap_cd_vmm_create;

static bool pretends;

void links_pretend(void)
{
    pretends = true;
}

bool __wrap_cd_spans_gpus(const struct cd_region *region, uint64_t ranks)
{
    bool could = region->header->backend == CORDEE_BACKEND_CUDA && region->world_size > 1;

    return (could && (pretends || uses_pcie())) || __real_cd_spans_gpus(region, ranks);
}

cordee_status __wrap_cd_vmm_create(const struct cd_device *device, size_t bytes, int *fd)
{
    const CUmemAllocationProp on_host = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        .location = {.type = HOST_NUMA},
    };
    CUmemGenericAllocationHandle handle;

    if (!uses_pcie())
        return __real_cd_vmm_create(device, bytes, fd);
    /* Not an error of CUDA's kind, after which the group would be staged, and pass. */
    if (CD_CU(cuMemCreate, &handle, bytes, &on_host, 0) != CORDEE_OK ||
        CD_CU(cuMemExportToShareableHandle, fd, handle, on_host.requestedHandleTypes, 0) !=
            CORDEE_OK)
        return CORDEE_ERR_SYSTEM;
    cd_cu.cuMemRelease(handle);
    fcntl(*fd, F_SETFD, FD_CLOEXEC);
    return CORDEE_OK;
}
