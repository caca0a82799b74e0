/* SPDX-License-Identifier: Apache-2.0 */
/* The kernels of a batch of sends and receives. */
#include "routines/transfer.cuh"
#include "stream.cuh"

CD_STREAM_KERNEL(cordee_transfer, CD_MAX_THREADS, CD_OPERAND_BYTES, Transfers)
CD_STREAM_KERNEL(cordee_small_transfer, CD_MAX_THREADS, CD_DATA_WARPS * sizeof(cd_transfer),
                 SmallTransfers)
