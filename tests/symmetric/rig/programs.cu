/* SPDX-License-Identifier: Apache-2.0 */
#include "tests/symmetric/rig/programs.h"

/* One thread to a block. */
extern "C" __global__ void play_kernel(play play)
{
    for (uint32_t i = 0; i < play.count; i++)
        if (play.steps[i].rank == play.rank && play.steps[i].block == blockIdx.x &&
            !take_turn(play, i))
            return;
}

extern "C" __global__ void crowd_kernel(crowd crowd)
{
    run_crowd(crowd, blockIdx.x, threadIdx.x, blockDim.x);
}
