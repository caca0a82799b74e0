/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Stores on their way out of a GPU. They land by themselves, in a seeded order: relaxed ones soon,
 * and plain ones slowly. A fence at system scope lands all that it is ordered after, and so does a
 * store with release order, just before it lands itself.
 */
#include <stdlib.h>

#include "tests/simulator/weak.h"

#define MOST_HELD 4

struct store {
    struct store **pending; /* NULL once it has landed */
    uint64_t *word;
    uint64_t value, mask;
    struct release *release;
    struct stamp stamp;
    uint64_t view;
    unsigned warp, barriers;
    bool held;
};

/* Each in the order of their making. They may list stores that have landed. */
static struct {
    struct list relaxed, plain;
} buffers[SLOTS];

static struct span {
    uint64_t name;
    _Atomic size_t bytes;
} held[MOST_HELD];

static bool (*_Atomic invariant)(void);
static bool has_flushed; /* since the lists were last cleared of what has landed */

void sim_hold_stores(const void *start, size_t bytes)
{
    static size_t count;
    struct sim_range range = sim_find_range((uintptr_t)start);

    if (count == MOST_HELD || !range.bytes)
        sim_misuse("those stores cannot be held");
    held[count].name = sim_name_of(&range, start);
    held[count++].bytes = bytes;
}

void sim_assert(bool (*holds)(void))
{
    invariant = holds;
}

void check_invariant(void)
{
    bool (*holds)(void) = invariant;

    if (holds && !holds())
        sim_misuse("stores landed in an order that breaks the test's invariant");
}

void write_word(uint64_t *word, uint64_t value, uint64_t mask)
{
    uint64_t old = __atomic_load_n(word, __ATOMIC_ACQUIRE);

    if (mask == UINT64_MAX)
        __atomic_store_n(word, value, __ATOMIC_RELEASE);
    else
        while (!__atomic_compare_exchange_n(word, &old, (old & ~mask) | (value & mask), false,
                                            __ATOMIC_RELEASE, __ATOMIC_ACQUIRE))
            continue;
}

void buffer_store(uint64_t *word, uint64_t name, uint64_t value, uint64_t mask, bool plain,
                  struct release *release, struct store **pending)
{
    const struct sim_view *view = sim_actor.view;
    struct store *store = *pending = sim_allocate(sizeof(*store));

    *store = (struct store){.pending = pending,
                            .word = word,
                            .value = value,
                            .mask = mask,
                            .stamp = stamp_of(view),
                            .view = view->serial,
                            .warp = sim_place.thread.x / SIM_WARP,
                            .barriers = sim_barriers_passed()};
    refer(&store->release, release);
    name += (unsigned)__builtin_ctzll(mask) / 8;
    for (const struct span *span = held; span < held + MOST_HELD && span->bytes; span++)
        store->held |= name - span->name < span->bytes;
    sim_list_add(plain ? &buffers[view->slot].plain : &buffers[view->slot].relaxed, store);
}

void flush_release(struct release *release)
{
    if (!release || release->flushed)
        return;
    flush(&release->far, false);
    release->flushed = true;
}

void land(struct store *store)
{
    if (!store->pending)
        return;
    *store->pending = NULL;
    store->pending = NULL;
    flush_release(store->release);
    write_word(store->word, store->value, store->mask);
    sim_stir();
    check_invariant();
}

static bool is_beyond_fence(const struct store *store)
{
    return store->view == sim_actor.view->serial && store->barriers == sim_barriers_passed() &&
           store->warp != sim_place.thread.x / SIM_WARP;
}

static void flush_list(const struct list *list, const struct clock *clock, bool for_fence)
{
    for (size_t i = 0; i < list->count; i++) {
        struct store *store = list->items[i];

        if (covers(clock, store->stamp) && !(for_fence && is_beyond_fence(store)))
            land(store);
    }
}

static void drop_landed(struct list *list)
{
    size_t kept = 0;

    for (size_t i = 0; i < list->count; i++) {
        struct store *store = list->items[i];

        if (store->pending) {
            list->items[kept++] = store;
        } else {
            refer(&store->release, NULL);
            free(store);
        }
    }
    list->count = kept;
}

/* Flags go first, which is the order most likely to hurt. */
void flush(const struct clock *clock, bool for_fence)
{
    for (unsigned slot = 0; slot < SLOTS; slot++)
        flush_list(&buffers[slot].relaxed, clock, for_fence);
    for (unsigned slot = 0; slot < SLOTS; slot++)
        flush_list(&buffers[slot].plain, clock, for_fence);
    has_flushed = true;
}

static void land_unless_held(struct store *store)
{
    if (!store->held)
        land(store);
}

void sim_view_drain(const struct sim_view *view)
{
    if (!view)
        return;
    struct list *relaxed = &buffers[view->slot].relaxed, *plain = &buffers[view->slot].plain;

    for (size_t i = relaxed->count; i-- > 0;)
        if (sim_random() % 4)
            land_unless_held(relaxed->items[i]);
    if (plain->count)
        land_unless_held(plain->items[sim_random() % plain->count]);
    drop_landed(relaxed);
}

void sim_weak_tend(void)
{
    scan_focus();
    for (unsigned slot = 0; slot < SLOTS && has_flushed; slot++) {
        drop_landed(&buffers[slot].relaxed);
        drop_landed(&buffers[slot].plain);
    }
    has_flushed = false;
}
