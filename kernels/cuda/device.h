/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A GPU's primary context, with the library's kernels loaded. It is kept until the process ends,
 * because a captured graph can outlive every group.
 */
#ifndef CORDEE_KERNELS_CUDA_DEVICE_H
#define CORDEE_KERNELS_CUDA_DEVICE_H

#include "kernels/cuda/driver.h"
#include "kernels/cuda/routines/plan.h"

#define CD_MAX_DEVICES 64

struct cd_device {
    int ordinal;
    CUdevice handle;
    CUcontext context;
    uint8_t uuid[16];
    uint32_t capacity;    /* blocks of any of these kernels that are resident at once */
    uint32_t cache_bytes; /* of L2 */
    bool has_pdl;
    bool alone;                                /* the process sees no other */
    CUfunction routines[CD_ROUTINES][CD_SUMS]; /* by cd_sum_index() */
    CUfunction norm_rows, fp8_rows;
    CUfunction resident;
    CUfunction progress, follow;
    CUfunction probe;
    CUdeviceptr waited; /* see cd_device_channel */
};

cordee_status cd_device_get(int ordinal, const struct cd_device **device);

/* Makes the context current. Pass the result to cd_device_leave(), which restores the caller's. */
bool cd_device_enter(const struct cd_device *device);
void cd_device_leave(bool pushed);

#endif
