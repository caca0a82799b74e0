/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The checker's memory, byte for byte: the shadow's cells, and one rank's runtime state. Both start
 * zeroed, except the rings. A change here needs a new CORDEE_RACE_PROTOCOL.
 */
#ifndef CORDEE_KERNELS_RACE_STATE_H
#define CORDEE_KERNELS_RACE_STATE_H

#include "../rules/signature.h"
#include "machine.h"

#define CD_RACE_READERS 4
#define CD_RACE_SITES 4096
#define CD_RACE_RANGES 1024
#define CD_RACE_REPORTS 256
#define CD_RACE_BATCH 8 /* a vector's width is a multiple of this */

/* Every word that two threads may touch goes through these. */
#define cd_race_op(op, word, value, expected, order)                                               \
    cd_atomic(CD_ATOMIC_##op, word, sizeof(*(word)), value, expected, order, CORDEE_SCOPE_SYSTEM)
#define cd_peek(word) cd_race_op(LOAD, word, 0, 0, CORDEE_RELAXED)
#define cd_poke(word, value) ((void)cd_race_op(STORE, word, value, 0, CORDEE_RELAXED))
#define cd_count(word) ((void)cd_race_op(ADD, word, 1, 0, CORDEE_RELAXED))

/*
 * A record is one access, or 0 for none. The scope is 0 unless it was atomic.
 *
 *     time:35  actor:10  site:12  write:1  scope:2  bytes:4
 */
#define CD_RECORD_WRITE 0x40u
#define CD_LAST_TIME ((UINT64_C(1) << 35) - 1)

CD_RULE uint64_t cd_record_of(uint64_t time, uint32_t actor, uint32_t site, bool write,
                              unsigned scope)
{
    return time << 29 | actor << 19 | site << 7 | (write ? CD_RECORD_WRITE : 0) | scope << 4;
}

#define cd_record_time(record) ((record) >> 29)
#define cd_record_actor(record) ((uint32_t)((record) >> 19) % CORDEE_RACE_MAX_ACTORS)
#define cd_record_site(record) ((uint32_t)((record) >> 7) % CD_RACE_SITES)
#define cd_record_scope(record) ((unsigned)((record) >> 4) & 3)
#define cd_record_bytes(record) (15 & (unsigned)(record))

/* What a cell knows of the release sequence that its last write belongs to. */
enum cd_sequence {
    CD_SEQUENCE_NONE,
    CD_SEQUENCE_OPEN,    /* it is in the writer's ring, at the time of the write */
    CD_SEQUENCE_COVERED, /* likewise, and the writer had itself acquired all of it */
    CD_SEQUENCE_LOST,
};

#define CD_SEQUENCE_BITS 2

/* The shadow of 4 bytes. */
struct cd_cell {
    /* The last write; then reads, and earlier writes that it does not stand in for. */
    uint64_t records[1 + CD_RACE_READERS];
    uint32_t lock;
    uint32_t notes; /* records sampled so far << CD_SEQUENCE_BITS | enum cd_sequence */
};

/* Checked memory, as this rank's process maps it. */
struct cd_race_range {
    uint64_t start;
    uint64_t shadow;
    uint64_t id;
    uint64_t owner;
    uint64_t bytes; /* written last; 0 if the entry is free */
};

/* A line of source. The text is kept here so that other processes can name it. */
struct cd_race_site {
    uint64_t key;
    uint64_t line;
    char file[CORDEE_RACE_MAX_FILE + 1];
};

struct cd_race_finding {
    uint64_t number; /* from 1; written last */
    uint64_t id;
    uint64_t owner;
    uint64_t offset;
    uint64_t earlier;
    uint64_t later;
};

enum cd_doubt {
    CD_DOUBT_OVERRUN,
    CD_DOUBT_LOCK,
    CD_DOUBT_STRANGER, /* a release by a rank whose state is not mapped */
    CD_DOUBT_TIME,
    CD_DOUBT_WITHHELD, /* what looked like a race to an actor whose clock is incomplete */
    CD_DOUBT_COUNT
};

/* What all ranks must agree on. */
struct cd_race_terms {
    uint32_t protocol;
    uint32_t ranks;
    uint32_t blocks;
    uint32_t ring;
};

/* The host writes this before any actor runs. */
struct cd_race_header {
    struct cd_race_terms terms;
    uint64_t rank;
    uint64_t seed;
    uint64_t patience;
};

struct cd_race_tally {
    uint64_t races;
    uint64_t found; /* finding n, from 1, is findings[n % CD_RACE_REPORTS] */
    uint64_t dropped;
    uint64_t sampled;
    uint64_t unchecked;
    uint64_t doubts[CD_DOUBT_COUNT];
};

/* After this come the posted vector, the actors, and a ring for each actor. */
struct cd_race_state {
    struct cd_race_header header;

    /* Written by the host. The addresses are those of this rank's process. */
    uint64_t taken; /* findings */
    uint64_t ranges_used;
    uint64_t peers[CORDEE_MAX_RANKS];
    struct cd_race_range ranges[CD_RACE_RANGES];

    struct cd_race_tally tally CD_LINE;
    struct cd_race_finding findings[CD_RACE_REPORTS];
    struct cd_race_site sites[CD_RACE_SITES];
    uint32_t posted_lock CD_LINE;
};

/*
 * Three vectors follow an actor: its clock, and what an acquire fence would add to it from its own
 * device and from others. An actor's own component is its last tick, and its accesses are stamped
 * with the next.
 */
struct cd_race_actor {
    uint32_t lock CD_LINE; /* held to change the vectors or the ring */
    uint32_t hint;         /* the range that it used last */
    uint64_t fences[2];    /* its last release fence that covers the device, and the system */
    uint64_t last_race;    /* a hash, and that race's finding */
    uint64_t last_finding;
};

/*
 * Three vectors follow an entry: the clock at that tick and, if the tick was a write, the heads of
 * its release sequence. A head is an actor's last release in the sequence that covers its device,
 * or the system. Heads are kept apart, not merged, so that each acquire takes exactly those that
 * its own scope and place allow.
 */
struct cd_race_entry {
    uint64_t time; /* 0 while it is rewritten */
    uint64_t reserved[7];
};

static_assert(sizeof(struct cd_cell) == 48, "a shadow is 12 times its buffer");

CD_RULE uint32_t cd_race_actors(struct cd_race_terms terms)
{
    return terms.ranks * terms.blocks;
}

/* One component more than there are actors, which is not 0 once a clock may be incomplete. */
CD_RULE uint32_t cd_race_width(struct cd_race_terms terms)
{
    return (cd_race_actors(terms) / CD_RACE_BATCH + 1) * CD_RACE_BATCH;
}

CD_RULE uint64_t cd_race_actor_bytes(struct cd_race_terms terms)
{
    return (sizeof(struct cd_race_actor) + 3 * sizeof(uint64_t) * cd_race_width(terms) + 127) &
           ~(uint64_t)127;
}

CD_RULE uint64_t cd_race_entry_bytes(struct cd_race_terms terms)
{
    return sizeof(struct cd_race_entry) + 3 * sizeof(uint64_t) * cd_race_width(terms);
}

CD_RULE uint64_t cd_race_actor_at(struct cd_race_terms terms, uint32_t block)
{
    return sizeof(struct cd_race_state) + (block + 1) * cd_race_actor_bytes(terms);
}

CD_RULE uint64_t cd_race_entry_at(struct cd_race_terms terms, uint32_t block, uint64_t time)
{
    return cd_race_actor_at(terms, terms.blocks) +
           ((uint64_t)block * terms.ring + time % terms.ring) * cd_race_entry_bytes(terms);
}

#endif
