/* SPDX-License-Identifier: Apache-2.0 */
/* The kernels behind gpu.h. Each ends by itself. */
#include "kernels/cuda/routines/ptx.cuh"

extern "C" __global__ void delay(uint64_t duration)
{
    for (uint64_t start = cd::now(); cd::now() - start < duration;)
        __nanosleep(200);
}

extern "C" __global__ void store(uint32_t *word, uint32_t value)
{
    cd::release(word, value);
}

extern "C" __global__ void await(const uint32_t *word, uint32_t value, uint64_t patience)
{
    for (uint64_t start = cd::now(); cd::acquire(word) != value && cd::now() - start < patience;)
        continue;
}

extern "C" __global__ void nothing()
{
}
