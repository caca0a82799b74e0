/* SPDX-License-Identifier: Apache-2.0 */
/* One loop, as C and as CUDA; written plainly, or with accessors that are off or on. */
#include "tests/bench/loops.h"

#ifdef __CUDACC__
#include <cuda/atomic>
#define ENTRY extern "C" __global__ __launch_bounds__(256)
#define FIRST (blockIdx.x * blockDim.x + threadIdx.x)
#define STRIDE (gridDim.x * blockDim.x)
#define WORD(at) cuda::atomic_ref<uint32_t, cuda::thread_scope_system>(*(at))
#define RELEASE(at, value) WORD(at).store(value, cuda::memory_order_release)
#define ACQUIRE(at) WORD(at).load(cuda::memory_order_acquire)
#else
#define ENTRY
#define FIRST 0
#define STRIDE 1
#define RELEASE(at, value) __atomic_store_n(at, value, __ATOMIC_RELEASE)
#define ACQUIRE(at) __atomic_load_n(at, __ATOMIC_ACQUIRE)
#endif

ENTRY void VARIANT(struct loop loop)
{
    for (uint32_t i = FIRST; i < loop.count && !loop.handshakes; i += STRIDE) {
#if PLAIN
        loop.out[i] = loop.in[i] + 1;
#else
        CORDEE_STORE(loop.actor, &loop.out[i], CORDEE_LOAD(loop.actor, &loop.in[i]) + 1);
#endif
    }
    for (uint32_t i = 0, seen = 0; i < loop.handshakes && FIRST == 0; i++) {
#if PLAIN
        RELEASE(loop.out, seen + 1);
        seen = ACQUIRE(loop.out);
#else
        CORDEE_ATOMIC_STORE(loop.actor, loop.out, seen + 1, CORDEE_RELEASE, CORDEE_SCOPE_SYSTEM);
        seen = CORDEE_ATOMIC_LOAD(loop.actor, loop.out, CORDEE_ACQUIRE, CORDEE_SCOPE_SYSTEM);
#endif
    }
}
