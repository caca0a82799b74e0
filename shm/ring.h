/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The command ring. Each 8-byte word of a slot holds 4 bytes of the command under the low half of
 * its number, so a GPU finds a command and reads all of it in one trip over the bus.
 */
#ifndef CORDEE_SHM_RING_H
#define CORDEE_SHM_RING_H

#include <string.h>

#include "shm/atomic.h"
#include "shm/clock.h"
#include "shm/format.h"

#define CD_RING_BYTES (CD_RING_WORDS * 4)

/* The number of the last command that has ended. */
static inline uint64_t cd_ring_ended(const struct cd_port *port)
{
    return cd_max(cd_acquire(&port->succeeded), cd_acquire(&port->failed));
}

static inline uint64_t cd_ring_pending(const struct cd_port *port)
{
    uint64_t head = cd_acquire(&port->head);

    return cd_since(cd_ring_ended(port), head);
}

/* Appends CD_RING_BYTES of command. There is one producer, and it has made sure of room. */
static inline void cd_ring_put(struct cd_port *port, const void *command)
{
    uint64_t number = port->head + 1, *slot = port->ring[number % CORDEE_MAX_QUEUED];
    uint32_t words[CD_RING_WORDS];

    memcpy(words, command, sizeof(words));
    cd_store(&port->head, number);
    /* Orders the head, the operands and the caller's inputs before every word. */
    for (int i = 0; i < CD_RING_WORDS; i++)
        cd_release(&slot[i], number << 32 | words[i]);
}

/* Reads command `number`, if all of it is there. */
static inline bool cd_ring_take(const struct cd_port *port, uint64_t number, void *command)
{
    const uint64_t *slot = port->ring[number % CORDEE_MAX_QUEUED];
    uint32_t words[CD_RING_WORDS];

    for (int i = 0; i < CD_RING_WORDS; i++) {
        uint64_t word = cd_acquire(&slot[i]);

        if (word >> 32 != (uint32_t)number)
            return false;
        words[i] = (uint32_t)word;
    }
    memcpy(command, words, sizeof(words));
    return true;
}

#endif
