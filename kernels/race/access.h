/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The accessors with checking on. Locks are taken in one order: an actor's, then cells' by rising
 * address. Plain accesses need no actor's lock, since each component of a clock only grows.
 */
#ifndef CORDEE_KERNELS_RACE_ACCESS_H
#define CORDEE_KERNELS_RACE_ACCESS_H

#include "shadow.h"

CD_RULE struct cd_self cd_self_from(cordee_actor actor)
{
    return cd_self_of(actor.state, actor.block + cd_block_index());
}

/* Anything else is taken for the widest, as the instruction does. */
CD_RULE unsigned cd_valid_scope(unsigned scope)
{
    return scope == CORDEE_SCOPE_BLOCK || scope == CORDEE_SCOPE_DEVICE
               ? scope
               : (unsigned)CORDEE_SCOPE_SYSTEM;
}

/* Notes a plain access, which the caller then makes at the address given back. */
CD_STEP void *cd_checked_range(cordee_actor actor, const volatile void *address, size_t bytes,
                               bool write, const char *file, uint32_t line)
{
    if (!actor.state || !bytes)
        return (void *)address;
    struct cd_self self = cd_self_from(actor);
    const struct cd_race_range *range = cd_range_of(&self, address);

    if (range) {
        uint64_t start = (uintptr_t)address - cd_peek(&range->start);
        uint64_t room = cd_peek(&range->bytes) - start;
        uint32_t site = cd_site_of(self.state, file, line);

        cd_check_bytes(&self, range, start, start + (bytes < room ? bytes : room),
                       cd_record_of(cd_own_time(&self), self.id, site, write, 0));
    }
    return (void *)address;
}

/* What an atomic turned out to do. */
struct cd_deed {
    uint64_t offset;
    uint32_t bytes;
    uint32_t site;
    unsigned order;
    unsigned scope;
    bool read;
    bool write;
};

/* The first cell of an atomic word holds its sequence. The caller has its lock, and the actor's. */
CD_STEP void cd_note_atomic(const struct cd_self *self, const struct cd_race_range *range,
                            struct cd_cell *cell, struct cd_deed deed)
{
    uint64_t previous = cd_peek(&cell->records[0]);
    unsigned sequence = (unsigned)cd_peek(&cell->notes) % (1u << CD_SEQUENCE_BITS);

    if (!deed.read || !cd_are_strong(self, deed.scope, previous))
        sequence = CD_SEQUENCE_NONE;
    /* First, because an acquire is itself ordered after what it learns of. */
    if (sequence != CD_SEQUENCE_NONE)
        cd_observe(self, previous, sequence, deed.order & CORDEE_ACQUIRE ? deed.scope : 0);

    uint64_t record = cd_record_of(cd_own_time(self), self->id, deed.site, deed.write, deed.scope);
    cd_check_cell(self, range, cell, deed.offset, record | 15);
    cd_check_bytes(self, range, deed.offset + 4, deed.offset + deed.bytes, record);
    if (!deed.write)
        return;
    if (sequence != CD_SEQUENCE_LOST)
        sequence = cd_publish(self, sequence != CD_SEQUENCE_NONE ? previous : 0,
                              deed.order & CORDEE_RELEASE ? deed.scope : 0);
    cd_poke(&cell->notes, cd_peek(&cell->notes) | sequence);
}

/* The operation is made under the cell's lock, so the value and the cell tell the same story. */
CD_STEP uint64_t cd_checked_atomic(cordee_actor actor, unsigned op, const volatile void *word,
                                   size_t bytes, uint64_t value, uint64_t expected, unsigned order,
                                   unsigned scope, const char *file, uint32_t line)
{
    struct cd_deed deed = {0, (uint32_t)bytes, 0, order, cd_valid_scope(scope), false, false};
    const struct cd_race_range *range = NULL;
    struct cd_cell *cell = NULL;
    struct cd_self self;
    bool has_actor = false, has_cell = false;

    if (actor.state) {
        self = cd_self_from(actor);
        range = cd_range_of(&self, word);
    }
    if (range) {
        deed.offset = (uintptr_t)word - cd_peek(&range->start);
        deed.site = cd_site_of(self.state, file, line);
        cell = cd_cell_of(range, deed.offset);
        has_actor = cd_race_lock(&self, &self.actor->lock);
        has_cell = has_actor && cd_race_lock(&self, &cell->lock);
    }
    uint64_t old = cd_atomic(op, word, bytes, value, expected, order, scope);

    deed.read = op != CD_ATOMIC_STORE;
    deed.write = op != CD_ATOMIC_LOAD &&
                 (op != CD_ATOMIC_CAS || old == (bytes == 4 ? (uint32_t)expected : expected));
    if (has_cell) {
        cd_note_atomic(&self, range, cell, deed);
        cd_race_unlock(&cell->lock);
    } else if (cell && deed.write) {
        cd_race_op(OR, &cell->notes, CD_SEQUENCE_LOST, 0, CORDEE_RELAXED);
    }
    if (has_actor)
        cd_race_unlock(&self.actor->lock);
    return old;
}

CD_STEP void cd_checked_fence(cordee_actor actor, unsigned order, unsigned scope)
{
    cd_scoped_fence(order, scope);
    if (actor.state) {
        struct cd_self self = cd_self_from(actor);

        cd_note_fence(&self, order, cd_valid_scope(scope));
    }
}

/* Only the look that decides is checked: polling under the lock would keep the writer out. */
CD_STEP bool cd_checked_wait(cordee_actor actor, const volatile void *word, size_t bytes,
                             uint64_t value, unsigned order, unsigned scope, uint64_t timeout,
                             const char *file, uint32_t line)
{
    for (struct cd_spinner spinner = {0, 0};; cd_spin_once(&spinner)) {
        uint64_t seen = cd_atomic(CD_ATOMIC_LOAD, word, bytes, 0, 0, CORDEE_RELAXED, scope);
        bool late = spinner.waited >= timeout;

        if (!late && !cd_has_reached(seen, value, bytes))
            continue;
        seen =
            cd_checked_atomic(actor, CD_ATOMIC_LOAD, word, bytes, 0, 0, order, scope, file, line);
        if (late || cd_has_reached(seen, value, bytes))
            return cd_has_reached(seen, value, bytes);
    }
}

#endif
