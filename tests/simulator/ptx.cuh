/* SPDX-License-Identifier: Apache-2.0 */
/* Stands in for kernels/cuda/routines/ptx.cuh, by taking its guard. Other threads run at each load.
 */
#ifndef CORDEE_KERNELS_CUDA_PTX_CUH
#define CORDEE_KERNELS_CUDA_PTX_CUH

#include "kernels/rules/arith.h"

#define CD_INLINE inline
#define CD_LIKELY(condition) (condition)
#define CD_OUTLINE inline

namespace cd
{

template <class T>
T peek(const T *from)
{
    sim_yield();
    return __atomic_load_n(from, __ATOMIC_ACQUIRE);
}

template <class T>
void poke(T *to, std::remove_cv_t<T> value)
{
    sim_stir();
    __atomic_store_n(to, value, __ATOMIC_RELEASE);
}

#define acquire peek
#define acquire_local peek
#define release poke
#define release_local poke
#define add_release atomicAdd
#define fence sim_yield
#define sync_and __syncthreads_and

inline void peek_pair(const void *from, uint64_t &first, uint64_t &second)
{
    first = peek(static_cast<const uint64_t *>(from));
    second = __atomic_load_n(static_cast<const uint64_t *>(from) + 1, __ATOMIC_ACQUIRE);
}

inline void poke_pair(void *to, uint64_t first, uint64_t second)
{
    poke(static_cast<uint64_t *>(to), first);
    poke(static_cast<uint64_t *>(to) + 1, second);
}

inline uint64_t peek_shared(const volatile uint64_t &word)
{
    return peek(&word);
}

inline void add(uint64_t *word, uint64_t amount)
{
    if (word)
        atomicAdd(word, amount);
}

inline uint64_t fetch_add_if(bool wanted, uint64_t *word, uint64_t amount)
{
    return wanted ? atomicAdd(word, amount) : 0;
}

inline uint64_t select(bool first, uint64_t a, uint64_t b)
{
    return first ? a : b;
}

template <class T>
void keep(T &)
{
}

template <bool FLEETING, class T>
T *cached(T *pointer)
{
    return pointer;
}

inline uint64_t now()
{
    sim_yield();
    return sim_kernel_now();
}

inline void spend(uint32_t)
{
}

inline uint64_t launch_id()
{
    return sim_place.launch;
}

inline void sync_some(uint32_t threads)
{
    sim_barrier(1, threads, false);
}

/* A simulated grid starts only once its predecessor has ended. */
inline void await_predecessor(bool = true)
{
}

template <unsigned TYPE, bool KEEP_NAN>
uint32_t larger(uint32_t a, uint32_t b)
{
    auto pick = [](uint32_t first, uint32_t second) {
        float x = cd_widen(TYPE, first), y = cd_widen(TYPE, second);

        if (std::isnan(x) || std::isnan(y))
            return std::isnan(x) == KEEP_NAN ? first : second;
        return x > y || (x == y && !std::signbit(x)) ? first : second;
    };

    if (TYPE == CORDEE_F32)
        return pick(a, b);
    return pick(a & 0xffff, b & 0xffff) | pick(a >> 16, b >> 16) << 16;
}

} // namespace cd

#endif
