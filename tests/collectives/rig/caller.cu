/* SPDX-License-Identifier: Apache-2.0 */
/* A caller's own kernel, which makes a few calls through the device driver. */
#include <cordee_device.cuh>

#include "tests/collectives/rig/caller.h"

static __device__ bool make(cordee::Channel &channel, const caller_call &c, uint64_t tag)
{
    const float *floats = static_cast<const float *>(c.in);

    switch (c.op) {
    case CORDEE_OP_ALLREDUCE:
        return c.casts ? channel.allreduce_cast(floats, c.out, c.count, c.type, c.reduction, tag)
                       : channel.allreduce(c.in, c.out, c.count, c.type, c.reduction, tag);
    case CORDEE_OP_ARGMAX:
        return channel.argmax(c.tokens, floats, c.index, tag);
    case CORDEE_OP_MARGIN:
        return channel.margin(c.tokens, floats, c.index, tag);
    case CORDEE_OP_MARKOV:
        return channel.markov(c.tokens, c.partials, tag);
    case CORDEE_OP_LOGITS:
        return channel.logits(c.tokens, c.in, c.type, c.count, c.row_stride, tag);
    default:
        return channel.barrier(tag);
    }
}

extern "C" __global__ void __launch_bounds__(CALLER_THREADS)
    caller(const __grid_constant__ caller_script script)
{
    __shared__ cordee::Channel channel;

    if (script.count == 0)
        return;
    channel.open(script.handle);
    if (script.lag && blockIdx.x == gridDim.x - 1)
        for (uint64_t began = cd::now(); cd::now() - began < script.lag;)
            continue;
    for (int i = 0; i < script.count; i++) {
        bool succeeded = make(channel, script.calls[i], script.tag);

        if (threadIdx.x == blockDim.x - 1)
            atomicAdd(&script.returns[succeeded], 1);
    }
    channel.close();
}
