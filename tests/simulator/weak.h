/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Weak memory, in three parts. view.c works out which stores each block is ordered after, by the
 * rules of PTX. words.c gives a load the old value unless it is. buffer.c holds stores back on
 * their way out of a GPU, which is how the host and other processes see them out of order.
 *
 * All that they do is allowed, so a test that fails under them has found a fault. Where they have
 * lost track, they take an order for granted.
 */
#ifndef CORDEE_TESTS_SIMULATOR_WEAK_H
#define CORDEE_TESTS_SIMULATOR_WEAK_H

#include "tests/simulator/job.h"

/* Blocks and copies take slots in turn. Two that share one are ordered, so any number is safe. */
#define SLOTS 128
#define HOST_SLOT 0 /* for other processes too */

/* A vector clock. */
struct clock {
    uint32_t at[SLOTS];
};

/* Who made an access, and between which of its releases. The zero stamp is before all others. */
struct stamp {
    unsigned slot;
    uint32_t epoch;
};

static inline bool covers(const struct clock *clock, struct stamp stamp)
{
    return clock->at[stamp.slot] >= stamp.epoch;
}

/* What a store hands to whoever acquires it: on its own GPU, and anywhere. */
struct release {
    unsigned references;
    int gpu;
    bool flushed;       /* all that `far` covers has landed */
    uint64_t last_seen; /* by this view, which need not note it again */
    struct clock near, far;
};

/* view.c */

struct sim_view {
    struct sim_history *history;
    uint64_t serial;
    int gpu;
    unsigned slot;
    struct clock known;
    struct clock near, far; /* what its relaxed loads have seen, for a fence to acquire */
    struct release *fenced; /* its last fence's, which all later stores carry */
    struct release *next;   /* that of a store with release order, which follows at once */
    struct release *read;   /* what its last load saw */
};

static inline struct stamp stamp_of(const struct sim_view *view)
{
    return (struct stamp){view->slot, view->known.at[view->slot]};
}

/* Moves a counted reference. Either may be NULL. */
void refer(struct release **reference, struct release *release);

/* What the running view's next relaxed store carries, on top of `earlier`, which may be NULL. */
void carry(struct release **reference, struct release *earlier);

/* The running view has read a word that carries this, or NULL. */
void note_release(struct release *release);

/* For a word whose writer is not known, and may be its owner: all that anybody has released. */
struct release *any_release(int owner);

/* Whether a release at system scope, or the end of a job, has come after an access. */
bool is_performed(struct stamp stamp);

/*
 * What docs/protocol.md counts on where ranks share a GPU: once a store to its memory has been
 * released, or its job has ended, that GPU sees it. Never under SIMULATED_STRICT.
 */
bool is_in_l2(struct stamp stamp);

/* That of a store by the host since the last new_host_epoch(). */
struct stamp host_stamp(void);
void new_host_epoch(void);

/* buffer.c */

struct store;

/* Writes the bytes that `mask` has set. Another process may be writing the word's others. */
void write_word(uint64_t *word, uint64_t value, uint64_t mask);

/* Sends off a store by the running block. *pending points to it until it has landed. */
void buffer_store(uint64_t *word, uint64_t name, uint64_t value, uint64_t mask, bool plain,
                  struct release *release, struct store **pending);
void land(struct store *store);

/* Lands what a clock covers. A fence leaves other warps' stores since their block's last barrier.
 */
void flush(const struct clock *clock, bool for_fence);
void flush_release(struct release *release);

/* Asks the test's invariant, if it has one. */
void check_invariant(void);

/* words.c */

/* Looks for the host's stores to the bytes that a test has made stale. */
void scan_focus(void);

#endif
