/* SPDX-License-Identifier: Apache-2.0 */
/* Comparing an access with what a cell remembers, and writing down the races. */
#ifndef CORDEE_KERNELS_RACE_SHADOW_H
#define CORDEE_KERNELS_RACE_SHADOW_H

#include "clocks.h"

#define CD_SITE_PROBES 64

/* The index of a line of source in this rank's table, or 0 if there is no room. */
CD_STEP uint32_t cd_site_of(struct cd_race_state *state, const char *file, uint32_t line)
{
    uint64_t key = cd_mix(cd_mix(0, (uintptr_t)file), line) | 1;

    for (uint32_t probe = 0; probe < CD_SITE_PROBES; probe++) {
        uint32_t index = 1 + ((uint32_t)(key >> 40) + probe) % (CD_RACE_SITES - 1), length = 0;
        struct cd_race_site *site = &state->sites[index];
        uint64_t held = cd_peek(&site->key);

        if (!held)
            held = cd_race_op(CAS, &site->key, key, 0, CORDEE_RELAXED);
        if (held == key)
            return index;
        if (held)
            continue;
        while (file[length])
            length++;
        file += length > CORDEE_RACE_MAX_FILE ? length - CORDEE_RACE_MAX_FILE : 0;
        for (uint32_t i = 0; file[i]; i++)
            site->file[i] = file[i];
        cd_race_op(STORE, &site->line, line, 0, CORDEE_RELEASE);
        return index;
    }
    return 0;
}

CD_RULE bool cd_range_holds(const struct cd_race_range *range, const volatile void *address)
{
    /* The host writes the length last, and an entry in use does not change. */
    uint64_t bytes = cd_peek(&range->bytes);

    return (uintptr_t)address - cd_peek(&range->start) < bytes;
}

CD_STEP const struct cd_race_range *cd_range_of(const struct cd_self *self,
                                                const volatile void *address)
{
    const struct cd_race_range *ranges = self->state->ranges;
    uint64_t hint = cd_peek(&self->actor->hint) % CD_RACE_RANGES;

    if (cd_range_holds(&ranges[hint], address))
        return &ranges[hint];
    uint64_t used = cd_peek(&self->state->ranges_used);
    for (uint64_t i = 0; i < used && i < CD_RACE_RANGES; i++) {
        if (cd_range_holds(&ranges[i], address)) {
            cd_poke(&self->actor->hint, i);
            return &ranges[i];
        }
    }
    cd_count(&self->state->tally.unchecked);
    return NULL;
}

CD_RULE struct cd_cell *cd_cell_of(const struct cd_race_range *range, uint64_t offset)
{
    return (struct cd_cell *)(uintptr_t)cd_peek(&range->shadow) + offset / 4;
}

/* Gives the finding's number, or 0 if the ring is full. The first races are the telling ones. */
CD_RULE uint64_t cd_claim_finding(struct cd_race_state *state)
{
    /* Each failure is another thread's success, so the ring's size bounds this. */
    for (uint64_t found = cd_peek(&state->tally.found);;) {
        if ((int64_t)(found - cd_peek(&state->taken)) >= CD_RACE_REPORTS)
            return 0;
        uint64_t seen = cd_race_op(CAS, &state->tally.found, found + 1, found, CORDEE_RELAXED);
        if (seen == found)
            return found + 1;
        found = seen;
    }
}

CD_STEP void cd_report(const struct cd_self *self, const struct cd_race_range *range,
                       uint64_t offset, uint64_t earlier, uint64_t later)
{
    struct cd_race_state *state = self->state;
    const uint64_t who_and_where = ((UINT64_C(1) << 29) - 1) & ~(uint64_t)15;
    uint64_t id = cd_peek(&range->id);
    uint64_t hash = cd_mix(cd_mix(id, earlier & who_and_where), later & who_and_where);

    if (cd_peek(cd_incomplete(self))) {
        cd_count(&state->tally.doubts[CD_DOUBT_WITHHELD]);
        return;
    }
    cd_count(&state->tally.races);
    /* One bad line races on every word of a buffer. While its report is unread, that is enough. */
    if (cd_race_op(EXCHANGE, &self->actor->last_race, hash, 0, CORDEE_RELAXED) == hash &&
        cd_peek(&self->actor->last_finding) > cd_peek(&state->taken))
        return;
    uint64_t number = cd_claim_finding(state);
    if (!number) {
        cd_poke(&self->actor->last_race, 0);
        cd_count(&state->tally.dropped);
        return;
    }
    cd_poke(&self->actor->last_finding, number);

    struct cd_race_finding *finding = &state->findings[number % CD_RACE_REPORTS];
    for (unsigned shared = cd_record_bytes(earlier & later); !(shared & 1); shared >>= 1)
        offset++;
    cd_poke(&finding->id, id);
    cd_poke(&finding->owner, cd_peek(&range->owner));
    cd_poke(&finding->offset, offset);
    cd_poke(&finding->earlier, earlier);
    cd_poke(&finding->later, later);
    cd_race_op(STORE, &finding->number, number, 0, CORDEE_RELEASE);
}

/* Whether an access of `scope` and an earlier one are both atomic, and each covers the other. */
CD_RULE bool cd_are_strong(const struct cd_self *self, unsigned scope, uint64_t earlier)
{
    unsigned distance = cd_distance(self, cd_record_actor(earlier));

    return scope >= distance && cd_record_scope(earlier) >= distance;
}

/* Whether all that conflicts with `earlier` conflicts with `later` too. */
CD_RULE bool cd_stands_in(uint64_t later, uint64_t earlier)
{
    if (earlier & ~later & (CD_RECORD_WRITE | 15))
        return false;
    return !cd_record_scope(later) || (cd_record_actor(later) == cd_record_actor(earlier) &&
                                       cd_record_scope(later) <= cd_record_scope(earlier));
}

/* Finds a place among the readers. Beyond that, each has the same chance to be remembered. */
CD_RULE void cd_remember(const struct cd_self *self, uint64_t *records, uint32_t *notes,
                         uint64_t offset, uint64_t record)
{
    for (int i = 1; i <= CD_RACE_READERS; i++) {
        if (!records[i]) {
            records[i] = record;
            return;
        }
    }
    *notes += 1u << CD_SEQUENCE_BITS;
    uint32_t seen = CD_RACE_READERS + (*notes >> CD_SEQUENCE_BITS);
    uint64_t draw = cd_mix(cd_mix(cd_mix(0, self->state->header.seed), offset), seen);
    for (uint32_t i = 0; i < CD_RACE_READERS; i++)
        if ((uint32_t)(draw >> 32) % seen == i)
            records[1 + i] = record;
    cd_count(&self->state->tally.sampled);
}

/* The caller holds the lock of `cell`, which shadows the word at `offset`. A write ends its
 * sequence. */
CD_STEP void cd_check_cell(const struct cd_self *self, const struct cd_race_range *range,
                           struct cd_cell *cell, uint64_t offset, uint64_t record)
{
    uint64_t records[1 + CD_RACE_READERS], spare = record;
    uint32_t notes = (uint32_t)cd_peek(&cell->notes);

    for (int i = 0; i <= CD_RACE_READERS; i++)
        records[i] = cd_peek(&cell->records[i]);
    for (int i = 0; i <= CD_RACE_READERS; i++) {
        uint64_t earlier = records[i];
        uint32_t actor = cd_record_actor(earlier);

        if (!earlier || actor >= cd_race_actors(self->terms))
            continue;
        bool ordered = actor == self->id || cd_record_time(earlier) <= cd_peek(&self->clock[actor]);
        bool racing = !ordered && (earlier | record) & CD_RECORD_WRITE &&
                      cd_record_bytes(earlier & record) &&
                      !cd_are_strong(self, cd_record_scope(record), earlier);
        if (racing)
            cd_report(self, range, offset, earlier, record);
        if ((ordered || racing) && cd_stands_in(record, earlier))
            records[i] = 0;
    }
    if (record & CD_RECORD_WRITE) {
        spare = records[0];
        records[0] = record;
        notes = cd_record_scope(record) ? notes >> CD_SEQUENCE_BITS << CD_SEQUENCE_BITS : 0;
    }
    if (spare)
        cd_remember(self, records, &notes, offset, spare);
    for (int i = 0; i <= CD_RACE_READERS; i++)
        cd_poke(&cell->records[i], records[i]);
    cd_poke(&cell->notes, notes);
}

/* Checks the bytes from `start` up to `end`, a cell at a time. */
CD_STEP void cd_check_bytes(const struct cd_self *self, const struct cd_race_range *range,
                            uint64_t start, uint64_t end, uint64_t record)
{
    struct cd_cell *cell = cd_cell_of(range, start);

    for (uint64_t word = start & ~(uint64_t)3; word < end; word += 4, cell++) {
        unsigned from = start > word ? (unsigned)(start - word) : 0;
        unsigned to = end - word < 4 ? (unsigned)(end - word) : 4;

        if (!cd_race_lock(self, &cell->lock))
            continue;
        cd_check_cell(self, range, cell, word, record | ((1u << to) - (1u << from)));
        cd_race_unlock(&cell->lock);
    }
}

#endif
