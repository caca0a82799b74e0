/* SPDX-License-Identifier: Apache-2.0 */
/* The race checker's one kernel of its own. */
#include "kernels/race/join.h"

extern "C" __global__ void __launch_bounds__(256) cordee_join_clocks(cd_join join)
{
    cd_join_clocks(join, threadIdx.x, blockDim.x);
}
