/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The library's own streams. The driver keeps room for the most streams that a context has had at
 * once, and to grow it waits for every running kernel, holding up all other threads. Such a kernel
 * may be waiting for the very call that wants the stream. So the room is taken ahead, by spares.
 *
 * Call these with the device's context current.
 */
#ifndef CORDEE_KERNELS_CUDA_STREAMS_H
#define CORDEE_KERNELS_CUDA_STREAMS_H

#include "kernels/cuda/device.h"

/* Promises room for so many more streams, and may wait to get it. The second withdraws a promise.
 */
cordee_status cd_streams_reserve(const struct cd_device *device, size_t count);
void cd_streams_release(const struct cd_device *device, size_t count);

/* Makes one of those, unless *stream is set. It waits for no kernel. */
cordee_status cd_own_stream(const struct cd_device *device, CUstream *stream);

/* Takes NULL too. */
void cd_drop_stream(const struct cd_device *device, CUstream stream);

#endif
