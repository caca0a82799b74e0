/* SPDX-License-Identifier: Apache-2.0 */
/* The kernels of the collectives that have a share for each peer. */
#include "routines/shares.cuh"
#include "stream.cuh"

#define SHARES_BYTES (CORDEE_MAX_GPU_RANKS * sizeof(cd_share))

CD_STREAM_KERNEL(cordee_reduce, CD_MAX_THREADS, SHARES_BYTES, Shares<cd::REDUCING>)
CD_STREAM_KERNEL(cordee_move, CD_MAX_THREADS, SHARES_BYTES, Shares<cd::MOVING>)
