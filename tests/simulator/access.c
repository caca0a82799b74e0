/* SPDX-License-Identifier: Apache-2.0 */
/* Kernels' and streams' loads and stores, on their way over a link and through weak memory. */
#include <string.h>

#include "tests/simulator/simulator.h"

#define SLOW_NS_PER_BYTE 2
#define MOST_WEAK_COPY (256 * 1024) /* a longer one is seen at once */

/* As a number, because <cuda.h> has it only from 12.8 on. */
#define ERROR_CONTAINED ((CUresult)226)

static __uint128_t read_memory(const void *from, unsigned bytes)
{
    const uint64_t *words = from;

    if (bytes == 16) {
        uint64_t first = __atomic_load_n(words, __ATOMIC_ACQUIRE);

        return (__uint128_t)__atomic_load_n(words + 1, __ATOMIC_ACQUIRE) << 64 | first;
    }
    if (bytes == 8)
        return __atomic_load_n(words, __ATOMIC_ACQUIRE);
    if (bytes == 4)
        return __atomic_load_n((const uint32_t *)from, __ATOMIC_ACQUIRE);
    return bytes == 2 ? *(const uint16_t *)from : *(const uint8_t *)from;
}

static void write_memory(void *to, __uint128_t value, unsigned bytes)
{
    if (bytes >= 8)
        __atomic_store_n((uint64_t *)to, (uint64_t)value, __ATOMIC_RELEASE);
    if (bytes == 16)
        __atomic_store_n((uint64_t *)to + 1, (uint64_t)(value >> 64), __ATOMIC_RELEASE);
    else if (bytes == 4)
        __atomic_store_n((uint32_t *)to, (uint32_t)value, __ATOMIC_RELEASE);
    else if (bytes == 2)
        *(uint16_t *)to = (uint16_t)value;
    else if (bytes == 1)
        *(uint8_t *)to = (uint8_t)value;
}

static _Noreturn void lose_context(CUresult error)
{
    sim_break(error);
    sim_end_thread();
}

/* What an access meets. `range` is NULL if it can go straight to memory. */
struct way {
    const struct sim_range *range;
    unsigned flaws;
    _Atomic unsigned *link; /* where those are kept */
};

static inline struct way way_to(const void *address, unsigned bytes)
{
    if ((uintptr_t)address & (bytes - 1))
        __builtin_trap();
    const struct sim_range *range =
        sim_actor.view || sim_has_flaws ? sim_range_at((uintptr_t)address) : NULL;

    if (!range || range->kind == SIM_MANAGED)
        return (struct way){0};
    _Atomic unsigned *link =
        &sim_flaws[sim_actor.gpu][range->kind == SIM_PINNED ? SIM_HOST : range->gpu];
    unsigned flaws = *link;

    if (!sim_reaches(sim_actor.gpu, range))
        lose_context(CUDA_ERROR_ILLEGAL_ADDRESS);
    if (flaws & SIM_FAILED)
        lose_context(ERROR_CONTAINED);
    if (flaws & SIM_CROWDED)
        *sim_actor.crowded |= 1u << range->gpu;
    if (flaws & SIM_SLOW || (flaws & SIM_CROWDED && *sim_actor.crowded != 1u << range->gpu))
        *sim_actor.delay += (uint64_t)bytes * SLOW_NS_PER_BYTE;
    return (struct way){sim_actor.view ? range : NULL, flaws, link};
}

static uint64_t mask_of(unsigned bytes)
{
    return bytes < 8 ? (UINT64_C(1) << 8 * bytes) - 1 : UINT64_MAX;
}

__uint128_t sim_load(const void *from, unsigned bytes, enum sim_access access)
{
    bool plain = access == SIM_PLAIN;

    if (!plain)
        sim_yield();
    struct way way = way_to(from, bytes);

    if (plain && way.flaws & SIM_DYING)
        *way.link |= way.flaws |= SIM_DEAD;
    if (way.flaws & SIM_DEAD)
        return ~(__uint128_t)0 >> (128 - 8 * bytes);
    if (plain && way.flaws & SIM_READS)
        return ~(__uint128_t)0;
    if (!way.range)
        return read_memory(from, bytes);
    unsigned skew = (uintptr_t)from % 8;
    const uint64_t *word = (const uint64_t *)((const char *)from - skew);
    uint64_t first =
        sim_weak_load(way.range, word, mask_of(bytes) << 8 * skew, access) >> 8 * skew &
        mask_of(bytes);

    return bytes < 16
               ? first
               : (__uint128_t)sim_weak_load(way.range, word + 1, UINT64_MAX, access) << 64 | first;
}

static void store_weakly(const struct sim_range *range, void *to, uint64_t value, unsigned bytes,
                         enum sim_access access)
{
    unsigned skew = (uintptr_t)to % 8;

    sim_weak_store(range, (uint64_t *)((char *)to - skew), value << 8 * skew,
                   mask_of(bytes) << 8 * skew, access);
}

void sim_store(void *to, __uint128_t value, unsigned bytes, enum sim_access access)
{
    struct way way = way_to(to, bytes);
    bool plain = access == SIM_PLAIN;

    /* Nothing reads the probe's flood, whose pages would cost each set-up more than all the rest.
     */
    if (access == SIM_PAIR && sim_actor.probes)
        return;
    if (!plain)
        sim_stir();
    if (access == SIM_WORD && way.flaws & SIM_FLAGS)
        return;
    if (access != SIM_WORD && way.flaws & (plain ? SIM_WRITES : SIM_PACKETS))
        value ^= 0x10;
    if (!way.range) {
        write_memory(to, value, bytes);
        return;
    }
    store_weakly(way.range, to, (uint64_t)value, bytes, access);
    if (bytes == 16)
        store_weakly(way.range, (uint64_t *)to + 1, (uint64_t)(value >> 64), 8, access);
}

void sim_updated(const void *word, unsigned bytes, uint64_t before, uint64_t after)
{
    const struct sim_range *range = way_to(word, bytes).range;
    unsigned skew = (uintptr_t)word % 8;

    if (range)
        sim_weak_update(range, (const uint64_t *)((const char *)word - skew), before << 8 * skew,
                        after << 8 * skew, mask_of(bytes) << 8 * skew);
}

static void begin_copy(struct sim_history *history, int gpu)
{
    sim_actor = (struct sim_actor){.gpu = gpu, .view = sim_view_open(history, gpu), .copies = true};
}

static void store_word(const struct sim_range *range, void *to, uint64_t value, unsigned bytes)
{
    sim_order(SIM_RELEASE, SIM_SYSTEM, "");
    store_weakly(range, to, value, bytes, SIM_WORD);
}

void sim_copy(struct sim_history *history, int gpu, void *to, const void *from, size_t bytes)
{
    if (!history || bytes > MOST_WEAK_COPY || ((uintptr_t)to | (uintptr_t)from | bytes) % 8) {
        memmove(to, from, bytes);
        return;
    }
    struct sim_range source = sim_find_range((uintptr_t)from),
                     target = sim_find_range((uintptr_t)to);

    begin_copy(history, gpu);
    for (size_t i = 0; i < bytes / 8; i++) {
        const uint64_t *word = (const uint64_t *)from + i;
        uint64_t value = source.bytes ? sim_weak_load(&source, word, UINT64_MAX, SIM_PLAIN) : *word;

        if (!target.bytes)
            ((uint64_t *)to)[i] = value;
        else if (bytes == 8)
            store_word(&target, to, value, 8);
        else
            sim_weak_store(&target, (uint64_t *)to + i, value, UINT64_MAX, SIM_PLAIN);
    }
    sim_view_close(sim_actor.view);
}

void sim_fill(struct sim_history *history, int gpu, uint32_t *to, uint32_t word, size_t count)
{
    if (!history || count != 1) {
        for (size_t i = 0; i < count; i++)
            __atomic_store_n(to + i, word, __ATOMIC_RELEASE);
        return;
    }
    struct sim_range target = sim_find_range((uintptr_t)to);

    begin_copy(history, gpu);
    store_word(&target, to, word, 4);
    sim_view_close(sim_actor.view);
}
