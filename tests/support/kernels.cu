/* SPDX-License-Identifier: Apache-2.0 */
/* The kernels behind gpu.h. Each ends by itself. */
#include <stdint.h>

static __device__ uint64_t now()
{
    uint64_t time;

    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

extern "C" __global__ void delay(uint64_t duration)
{
    for (uint64_t start = now(); now() - start < duration;)
        __nanosleep(200);
}

extern "C" __global__ void store(uint32_t *word, uint32_t value)
{
    asm volatile("st.release.sys.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}

extern "C" __global__ void await(const uint32_t *word, uint32_t value, uint64_t patience)
{
    uint64_t start = now();
    uint32_t seen;

    do
        asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(seen) : "l"(word) : "memory");
    while (seen != value && now() - start < patience);
}

extern "C" __global__ void nothing()
{
}
