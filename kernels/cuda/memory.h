/* SPDX-License-Identifier: Apache-2.0 */
/* Memory that GPUs share. Call everything here with the device's context current. */
#ifndef CORDEE_KERNELS_CUDA_MEMORY_H
#define CORDEE_KERNELS_CUDA_MEMORY_H

#include "kernels/backend.h"
#include "kernels/cuda/device.h"

/* Rounds a size up to what the device allocates in. */
cordee_status cd_vmm_round(const struct cd_device *device, size_t *bytes);

/* Device memory that lives for as long as a descriptor or a mapping of it does. */
cordee_status cd_vmm_create(const struct cd_device *device, size_t bytes, int *fd);

/* Maps such memory, of this GPU or another, for this device to read and write. */
cordee_status cd_vmm_map(const struct cd_device *device, int fd, size_t bytes, void **memory);
cordee_status cd_vmm_map_handle(const struct cd_device *device, CUmemGenericAllocationHandle handle,
                                size_t bytes, void **memory);
void cd_vmm_unmap(void *memory, size_t bytes);

/* Pins host memory, and gives its address on the device. */
cordee_status cd_pin(void *memory, size_t bytes, void **on_device);

/* Whether the device's kernels can use a range. It needs no current context. */
enum cd_reach cd_device_reach(const struct cd_device *device, const void *start, size_t bytes);

/*
 * What a graph allocates has only an address until it is launched, and the driver denies all
 * knowledge of it. This is true of any such address that the host cannot read, while `stream`
 * captures.
 */
bool cd_may_be_graph_memory(const struct cd_device *device, const void *start, CUstream stream);

static inline CUdeviceptr cd_address(const void *pointer)
{
    return (CUdeviceptr)(uintptr_t)pointer;
}

static inline void *cd_pointer(CUdeviceptr address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

#endif
