/* SPDX-License-Identifier: Apache-2.0 */
/* The kernels of the fused norm with FP8. Few aligned rows of bf16, as in decoding, have their own.
 */
#include "routines/tall_fp8.cuh"
#include "stream.cuh"

CD_STREAM_KERNEL(cordee_decode_fp8, CD_MAX_THREADS, sizeof(cordee_norm),
                 WideFp8<true, cd::ANY, CORDEE_BF16>)
CD_STREAM_KERNEL(cordee_wide_fp8, CD_MAX_THREADS, sizeof(cordee_norm), WideFp8<false>)

CD_KERNEL cordee_tall_fp8(cd_device_channel *channel,
                          const __grid_constant__ cd::Work<sizeof(cordee_norm)> given)
{
    cd::stream_from_shared<cd::TallFp8<false>>(channel, given);
}
