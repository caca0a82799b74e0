/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Stands in for kernels/cuda/routines/ptx.cuh, by taking its guard. Other threads run at each load
 * that is not plain.
 */
#ifndef CORDEE_KERNELS_CUDA_PTX_CUH
#define CORDEE_KERNELS_CUDA_PTX_CUH

#include "kernels/rules/arith.h"

#define CD_INLINE inline
#define CD_LIKELY(condition) (condition)
#define CD_OUTLINE inline

#define cd_load_element(array, index, size)                                                        \
    uint64_t(sim_load(reinterpret_cast<const char *>(array) + (index) * (size), size, SIM_PLAIN))
#define cd_store_element(array, index, size, bits)                                                 \
    sim_store(reinterpret_cast<char *>(array) + (index) * (size), bits, size, SIM_PLAIN)

namespace cd
{

template <class T>
struct Plain {
    static constexpr size_t STEP = sizeof(T) > 16 ? 8 : sizeof(T);

    const T *address;

    operator T() const
    {
        T value;

        for (size_t at = 0; at < sizeof(T); at += STEP) {
            __uint128_t bits =
                sim_load(reinterpret_cast<const char *>(address) + at, STEP, SIM_PLAIN);

            memcpy(reinterpret_cast<char *>(&value) + at, &bits, STEP);
        }
        return value;
    }

    void operator=(T value) const
    {
        for (size_t at = 0; at < sizeof(T); at += STEP) {
            __uint128_t bits = 0;

            memcpy(&bits, reinterpret_cast<char *>(&value) + at, STEP);
            sim_store((char *)address + at, bits, STEP, SIM_PLAIN);
        }
    }

    void operator+=(T amount) const
    {
        *this = T(*this) + amount;
    }
};

template <class T>
Plain<T> plain_at(const T *address)
{
    return {address};
}

template <class T>
T peek(const T *from)
{
    return T(sim_load(from, sizeof(T), SIM_WORD));
}

template <class T>
void poke(T *to, std::remove_cv_t<T> value)
{
    sim_store(to, value, sizeof(T), SIM_WORD);
}

template <class T>
void release_at(T *to, std::remove_cv_t<T> value, sim_scope scope, const char *instruction)
{
    sim_order(SIM_RELEASE, scope, instruction);
    poke(to, value);
}

template <class T>
T acquire_at(const T *from, sim_scope scope, const char *instruction)
{
    T value = peek(from);

    sim_order(SIM_ACQUIRE, scope, instruction);
    return value;
}

/* Macros, so that a test can weaken the one with a given line and text. */
#define SIM_TEXT(text) #text
#define SIM_LINE(line) SIM_TEXT(line)
#define SIM_HERE(name, argument) __FILE__ ":" SIM_LINE(__LINE__) ":" #name "(" #argument
#define acquire(from) acquire_at(from, SIM_SYSTEM, SIM_HERE(acquire, from))
#define acquire_local(from) acquire_at(from, SIM_GPU, SIM_HERE(acquire_local, from))
#define release(to, value) release_at(to, value, SIM_SYSTEM, SIM_HERE(release, to))
#define release_local(to, value) release_at(to, value, SIM_GPU, SIM_HERE(release_local, to))
#define add_release(word, n)                                                                       \
    (sim_order(SIM_RELEASE, SIM_GPU, SIM_HERE(add_release, word)), atomicAdd(word, n))
#define fence() sim_order(SIM_FENCE, SIM_SYSTEM, SIM_HERE(fence, ))
#define sync_and __syncthreads_and

inline void peek_pair(const void *from, uint64_t &first, uint64_t &second)
{
    __uint128_t pair = sim_load(from, 16, SIM_PAIR);

    first = uint64_t(pair);
    second = uint64_t(pair >> 64);
}

__attribute__((always_inline)) inline void poke_pair(void *to, uint64_t first, uint64_t second)
{
    if (!sim_place.floods_freely)
        sim_store(to, __uint128_t(second) << 64 | first, 16, SIM_PAIR);
}

inline uint64_t peek_shared(const volatile uint64_t &word)
{
    sim_yield();
    return word;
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
