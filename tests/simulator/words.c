/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The last store to each word, and what loads make of it. A plain load gives the value from before
 * a plain store until it is ordered after that. Other loads see a store once it has landed, or on
 * its own GPU at once, unless a test has put them in focus.
 */
#include <stdlib.h>

#include "tests/simulator/weak.h"

/* More would keep longer messages stale, but miss the CPU's cache. */
#define WORDS (1u << 12)
#define FLAGS (1u << 11)

/* Words take turns at an entry, and the older then lands. Data never takes a flag's. */
static struct entry {
    uint64_t key;
    uint64_t value, old, mask;
    struct release *release, *old_release;
    struct store *pending;
    struct stamp stamp, read; /* the second is of the last plain load, if it is in focus */
    int gpu;
    bool plain;
} entries[WORDS], flags[FLAGS];

/* Its words have entries of their own. */
static struct {
    _Atomic size_t words;
    uint64_t *start;
    uint64_t name;
    int owner;
    enum sim_focus kind;
    struct entry *entries;
} focus;

static int owner_of(const struct sim_range *range)
{
    return range->kind == SIM_PINNED ? SIM_HOST : range->gpu;
}

void sim_focus(enum sim_focus kind, const void *start, size_t bytes)
{
    struct sim_range range = sim_find_range((uintptr_t)start);

    if (focus.words || !range.bytes || ((uintptr_t)start | bytes) % 8)
        sim_misuse("those bytes cannot be put in focus");
    focus.start = (uint64_t *)start;
    focus.name = sim_name_of(&range, start);
    focus.owner = owner_of(&range);
    focus.kind = kind;
    focus.entries = sim_allocate(bytes / 8 * sizeof(*entries));
    focus.words = bytes / 8;
}

/* A flag of 32 bits is a location of its own. Other accesses go by their aligned word. */
static uint64_t key_of(const struct sim_range *range, const uint64_t *word, uint64_t mask,
                       enum sim_access access)
{
    uint64_t name = sim_name_of(range, word);

    return access == SIM_WORD && mask != UINT64_MAX ? name + (mask & 1 ? 1 : 5) : name;
}

static bool is_in_focus(uint64_t key)
{
    return key - focus.name < focus.words * 8 && key % 8 == 0;
}

static bool has_focus(uint64_t key, enum sim_focus kind)
{
    return is_in_focus(key) && focus.kind == kind;
}

/* Neighbours get neighbouring entries, which the CPU's cache likes. */
static struct entry *entry_of(uint64_t key, bool is_flag)
{
    uint64_t scatter = ((key >> 12) + key % 8 * 4099) * UINT64_C(0x9e3779b97f4a7c15) >> 40;
    struct entry *data = &entries[(key / 8 + scatter) % WORDS],
                 *flag = &flags[(key / 8 + scatter) % FLAGS];

    if (is_in_focus(key))
        return &focus.entries[(key - focus.name) / 8];
    return data->key != key && (is_flag || flag->key == key) ? flag : data;
}

/* Whether the entry still tells who wrote what the word holds. */
static bool is_current(const struct entry *entry, uint64_t key, uint64_t value)
{
    return entry->key == key && (entry->pending || !((entry->value ^ value) & entry->mask));
}

static void vacate(struct entry *entry)
{
    if (entry->pending)
        land(entry->pending);
    refer(&entry->release, NULL);
    refer(&entry->old_release, NULL);
}

/* For a value that the host or another process has stored, or whose entry was taken. */
static void adopt(struct entry *entry, int owner, uint64_t key, uint64_t value, uint64_t mask)
{
    struct entry adopted = {key, value, entry->value, mask, .gpu = SIM_HOST, .plain = true};

    /* Only of a word that is scanned is it known how recent the store is. */
    if (entry->key == key && has_focus(key, SIM_STALE)) {
        adopted.stamp = host_stamp();
        refer(&adopted.old_release, entry->release);
    }
    refer(&adopted.release, any_release(owner));
    vacate(entry);
    *entry = adopted;
}

void scan_focus(void)
{
    if (!focus.words || focus.kind != SIM_STALE)
        return;
    for (size_t i = 0; i < focus.words; i++) {
        uint64_t key = focus.name + 8 * i,
                 value = __atomic_load_n(&focus.start[i], __ATOMIC_ACQUIRE);

        if (!is_current(&focus.entries[i], key, value))
            adopt(&focus.entries[i], focus.owner, key, value, UINT64_MAX);
    }
    new_host_epoch();
}

uint64_t sim_weak_load(const struct sim_range *range, const uint64_t *word, uint64_t mask,
                       enum sim_access access)
{
    const struct sim_view *view = sim_actor.view;
    uint64_t key = key_of(range, word, mask, access),
             value = __atomic_load_n(word, __ATOMIC_ACQUIRE);
    struct entry *entry = entry_of(key, access == SIM_WORD);
    bool plain = access == SIM_PLAIN;

    if (!is_current(entry, key, value)) {
        if (access != SIM_WORD && !is_in_focus(key))
            return value;
        adopt(entry, owner_of(range), key, value, plain ? UINT64_MAX : mask);
    }
    bool local = entry->gpu == view->gpu && owner_of(range) == view->gpu;
    bool unordered = !covers(&view->known, entry->stamp) && !(local && is_in_l2(entry->stamp));
    bool old = (entry->pending && entry->gpu != view->gpu) ||
               (unordered && ((plain && entry->plain) || has_focus(key, SIM_STALE)));

    if (plain && has_focus(key, SIM_NO_RACES)) {
        if (unordered)
            sim_misuse("a plain load races with an earlier store");
        entry->read = stamp_of(view);
    }
    if (access == SIM_WORD)
        note_release(old ? entry->old_release : entry->release);
    return (value & ~entry->mask) | ((old ? entry->old : entry->value) & entry->mask);
}

static void refuse_race(const struct entry *entry, int owner)
{
    const struct sim_view *view = sim_actor.view;

    if (!covers(&view->known, entry->read))
        sim_misuse("a store races with an earlier plain load");
    if (entry->gpu == owner && view->gpu != owner && !is_performed(entry->stamp))
        sim_misuse("a peer's store races with an earlier one by the memory's own GPU");
}

/* Enters a store by the running view, over the value `old`. */
static void record(struct entry *entry, const struct sim_range *range, uint64_t key, uint64_t old,
                   uint64_t value, uint64_t mask, bool plain, bool atomic)
{
    const struct sim_view *view = sim_actor.view;
    struct entry stored = {
        key, value, old, mask, .stamp = stamp_of(view), .gpu = view->gpu, .plain = plain};
    bool current = is_current(entry, key, old);

    if (current && has_focus(key, SIM_NO_RACES)) {
        refuse_race(entry, owner_of(range));
        stored.read = entry->read;
    }
    if (!plain) {
        refer(&stored.old_release, current ? entry->release : any_release(owner_of(range)));
        /* A release goes on through atomics, and through its writer's later stores to the word. */
        bool continues = atomic || (current && entry->stamp.slot == view->slot);

        carry(&stored.release, continues ? stored.old_release : NULL);
    }
    vacate(entry);
    *entry = stored;
}

void sim_weak_store(const struct sim_range *range, uint64_t *word, uint64_t value, uint64_t mask,
                    enum sim_access access)
{
    uint64_t key = key_of(range, word, mask, access);
    struct entry *entry = entry_of(key, access == SIM_WORD);
    bool plain = access == SIM_PLAIN;

    if (entry->pending)
        land(entry->pending);
    record(entry, range, key, __atomic_load_n(word, __ATOMIC_ACQUIRE), value, mask, plain, false);
    if (!sim_actor.copies && owner_of(range) != sim_actor.gpu) {
        buffer_store(word, sim_name_of(range, word), value, mask, plain, entry->release,
                     &entry->pending);
        return;
    }
    /* Peers can read that kind. */
    if (range->kind == SIM_MAPPED)
        flush_release(entry->release);
    write_word(word, value, mask);
}

void sim_weak_update(const struct sim_range *range, const uint64_t *word, uint64_t before,
                     uint64_t after, uint64_t mask)
{
    uint64_t key = key_of(range, word, mask, SIM_WORD);
    struct entry *entry = entry_of(key, true);

    record(entry, range, key, before, after, mask, false, true);
    note_release(entry->old_release);
}
