/* SPDX-License-Identifier: Apache-2.0 */
/* The instructions that CUDA C++ does not spell, above all accesses with an order and a scope. */
#ifndef CORDEE_KERNELS_CUDA_PTX_CUH
#define CORDEE_KERNELS_CUDA_PTX_CUH

#include "../../rules/arith.h"

#define CD_INLINE __device__ __forceinline__
#define CD_LIKELY(condition) __builtin_expect(!!(condition), 1)
/* For cold code at a call's end. A function call inside a loop makes the loop spill registers. */
#define CD_OUTLINE inline __device__ __noinline__

namespace cd
{

#define CD_ACCESSORS(type, constraint, ptx, load, load_order, store, store_order)                  \
    CD_INLINE type load(const type *from)                                                          \
    {                                                                                              \
        type value;                                                                                \
        asm volatile("ld." load_order ".global." ptx " %0, [%1];"                                  \
                     : "=" constraint(value)                                                       \
                     : "l"(from)                                                                   \
                     : "memory");                                                                  \
        return value;                                                                              \
    }                                                                                              \
    CD_INLINE void store(type *to, type value)                                                     \
    {                                                                                              \
        asm volatile("st." store_order ".global." ptx " [%0], %1;" ::"l"(to), constraint(value)    \
                     : "memory");                                                                  \
    }

/* At system scope, which covers the host and other GPUs. */
CD_ACCESSORS(uint64_t, "l", "u64", peek, "relaxed.sys", poke, "relaxed.sys")
CD_ACCESSORS(uint32_t, "r", "u32", peek, "relaxed.sys", poke, "relaxed.sys")
CD_ACCESSORS(uint64_t, "l", "u64", acquire, "acquire.sys", release, "release.sys")
CD_ACCESSORS(uint32_t, "r", "u32", acquire, "acquire.sys", release, "release.sys")
/* Between the blocks of one rank. */
CD_ACCESSORS(uint64_t, "l", "u64", acquire_local, "acquire.gpu", release_local, "release.gpu")

/* One 16-byte access, of which each half is atomic. */
CD_INLINE void peek_pair(const void *from, uint64_t &first, uint64_t &second)
{
    asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(first), "=l"(second)
                 : "l"(from)
                 : "memory");
}

CD_INLINE void poke_pair(void *to, uint64_t first, uint64_t second)
{
    asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(first), "l"(second)
                 : "memory");
}

/* For an access with no order to memory that other blocks or the host share. The simulator watches
 * these. */
template <class T>
CD_INLINE T &plain_at(T *address)
{
    return *address;
}

/* For spinning on a word that another warp of the block writes. */
CD_INLINE uint64_t peek_shared(const volatile uint64_t &word)
{
    return word;
}

CD_INLINE void fence()
{
    asm volatile("fence.acq_rel.sys;" ::: "memory");
}

/* Adds, unless `word` is null. */
CD_INLINE void add(uint64_t *word, uint64_t amount)
{
    asm volatile(
        "{ .reg .pred p; setp.ne.u64 p, %0, 0; @p red.relaxed.gpu.global.add.u64 [%0], %1; }" ::"l"(
            word),
        "l"(amount)
        : "memory");
}

CD_INLINE void add_release(uint64_t *word, uint64_t amount)
{
    asm volatile("red.release.gpu.global.add.u64 [%0], %1;" ::"l"(word), "l"(amount) : "memory");
}

/* For one lane of a warp. */
CD_INLINE uint64_t fetch_add_if(bool wanted, uint64_t *word, uint64_t amount)
{
    uint64_t before = 0;

    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %3, 0; @p atom.relaxed.gpu.global.add.u64 %0, [%1], %2; }"
        : "+l"(before)
        : "l"(word), "l"(amount), "r"(uint32_t(wanted))
        : "memory");
    return before;
}

/* `first ? a : b`, where the compiler would otherwise branch on a lane's number. */
CD_INLINE uint64_t select(bool first, uint64_t a, uint64_t b)
{
    asm("{ .reg .pred p; setp.ne.u32 p, %2, 0; selp.b64 %0, %0, %1, p; }"
        : "+l"(a)
        : "l"(b), "r"(uint32_t(first)));
    return a;
}

/* Stops the compiler from moving this computation behind the next wait. */
template <class T>
CD_INLINE void keep(T *&pointer)
{
    asm volatile("" : "+l"(pointer));
}

CD_INLINE void keep(uint64_t &value)
{
    asm volatile("" : "+l"(value));
}

CD_INLINE void keep(float &value)
{
    asm volatile("" : "+f"(value));
}

CD_INLINE void keep(uint32_t &value)
{
    asm volatile("" : "+r"(value));
}

/*
 * With EVICT_FIRST, what is read or written through the result is the first to leave the L2 cache.
 * A choice at run time would cost two more instructions an access.
 */
template <bool EVICT_FIRST, class T>
CD_INLINE T *cached(T *pointer)
{
    constexpr uint64_t STREAMING = 0x12f0000000000000; /* cuda::access_property::streaming */

    return EVICT_FIRST ? static_cast<T *>(__nv_associate_access_property(pointer, STREAMING))
                       : pointer;
}

CD_INLINE uint64_t now()
{
    uint64_t time;

    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

CD_INLINE void spend(uint32_t cycles)
{
    for (uint32_t began = uint32_t(clock()); uint32_t(clock()) - began < cycles;)
        continue;
}

/* Differs between any two launches in a context. */
CD_INLINE uint64_t launch_id()
{
    uint64_t id;

    asm("mov.u64 %0, %%gridid;" : "=l"(id));
    return id;
}

/* A barrier for some of the block's warps, which may be passed while the rest wait at another. */
CD_INLINE void sync_some(uint32_t threads)
{
    asm volatile("bar.sync 1, %0;" ::"r"(threads) : "memory");
}

/* As __syncthreads_and(), but warps may come to it at different places in the code. */
CD_INLINE bool sync_and(bool mine)
{
    uint32_t all;

    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; barrier.red.and.pred p, 0, p; selp.u32 %0, "
                 "1, 0, p; }"
                 : "=r"(all)
                 : "r"(uint32_t(mine))
                 : "memory");
    return all;
}

/*
 * Under programmatic dependent launch this grid starts before its predecessor has ended. It reads
 * nothing until then. Its own successor is released only after that, or else at its end, so no more
 * than two grids of a channel are on the GPU at once. Every thread of the block calls it.
 */
CD_INLINE void await_predecessor([[maybe_unused]] bool release_successor = true)
{
#if __CUDA_ARCH__ >= 900
    /* Stops the compiler from moving a computation behind griddepcontrol.wait. */
    asm volatile("barrier.sync 2;" ::: "memory");
    asm volatile("griddepcontrol.wait;" ::: "memory");
    if (release_successor)
        asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* The larger of each pair of elements in two words. A NaN wins if KEEP_NAN, and otherwise loses. */
template <unsigned TYPE, bool KEEP_NAN>
CD_INLINE uint32_t larger(uint32_t a, uint32_t b)
{
#define CD_LARGER(type, ptx)                                                                       \
    if (TYPE == (type) && KEEP_NAN)                                                                \
        asm("max.NaN." ptx " %0, %0, %1;" : "+r"(a) : "r"(b));                                     \
    else if (TYPE == (type))                                                                       \
    asm("max." ptx " %0, %0, %1;" : "+r"(a) : "r"(b))
    CD_LARGER(CORDEE_F32, "f32");
    CD_LARGER(CORDEE_F16, "f16x2");
    CD_LARGER(CORDEE_BF16, "bf16x2");
#undef CD_LARGER
    return a;
}

} // namespace cd

#endif
