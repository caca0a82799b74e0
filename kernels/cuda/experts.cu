/* SPDX-License-Identifier: Apache-2.0 */
/* The kernels of expert dispatch and combine. */
#include "routines/expert_packets.cuh"
#include "stream.cuh"

CD_STREAM_KERNEL(cordee_expert_dispatch, CD_MAX_THREADS, sizeof(cd_experts), ExpertDispatch)
CD_STREAM_KERNEL(cordee_expert_combine, CD_MAX_THREADS, sizeof(cd_experts), ExpertCombine)
CD_STREAM_KERNEL(cordee_small_dispatch, CD_MAX_THREADS, sizeof(cd_experts), SmallDispatch)
CD_STREAM_KERNEL(cordee_small_combine, CD_MAX_THREADS, sizeof(cd_experts), SmallCombine)
