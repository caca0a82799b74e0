/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Atomic access to plain words. The shared structs cannot use _Atomic, because CUDA C++ compiles
 * them too.
 */
#ifndef CORDEE_SHM_ATOMIC_H
#define CORDEE_SHM_ATOMIC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define cd_load(p) __atomic_load_n(p, __ATOMIC_RELAXED)
#define cd_acquire(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
#define cd_store(p, v) __atomic_store_n(p, v, __ATOMIC_RELAXED)
#define cd_release(p, v) __atomic_store_n(p, v, __ATOMIC_RELEASE)
#define cd_add(p, v) __atomic_fetch_add(p, v, __ATOMIC_SEQ_CST)
#define cd_or(p, v) __atomic_fetch_or(p, v, __ATOMIC_SEQ_CST)
#define cd_and(p, v) __atomic_fetch_and(p, v, __ATOMIC_SEQ_CST)
#define cd_cas(p, expected, v)                                                                     \
    __atomic_compare_exchange_n(p, expected, v, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)
#define cd_fence() __atomic_thread_fence(__ATOMIC_SEQ_CST)

typedef uint64_t __attribute__((may_alias)) cd_raw_word;

/*
 * memcpy() and memset() for whole, aligned words that another thread may be reading or writing. A
 * reader can get a mixture of old and new, and must find that out by other means.
 */
static inline void cd_copy_words(void *to, const void *from, size_t bytes)
{
    for (size_t i = 0; i < bytes / sizeof(cd_raw_word); i++)
        cd_store((cd_raw_word *)to + i, cd_load((const cd_raw_word *)from + i));
}

static inline void cd_clear_words(void *words, size_t bytes)
{
    for (size_t i = 0; i < bytes / sizeof(cd_raw_word); i++)
        cd_store((cd_raw_word *)words + i, 0);
}

static inline void cd_pause(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Sets of ranks are bit masks. */
static inline uint64_t cd_bit(int rank)
{
    return UINT64_C(1) << rank;
}

static inline uint64_t cd_all_ranks(int world_size)
{
    return world_size >= 64 ? UINT64_MAX : cd_bit(world_size) - 1;
}

#define CD_EACH_RANK(rank, set)                                                                    \
    for (uint64_t rank##_left = (set); rank##_left; rank##_left &= rank##_left - 1)                \
        for (int(rank) = __builtin_ctzll(rank##_left); (rank) >= 0; (rank) = -1)

#endif
