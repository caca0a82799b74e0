/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Bulk data in rounds, through four buffers: BulkWire in kernels/cuda/routines/wire.cuh,
 * exchange_flags() in call.cuh and the mode test in frame.cuh. With HOST, a rank writes once into
 * its own outbox, as in kernels/host/round.c. Calls go on being made after one has failed.
 *
 *     holds RANKS=2
 *     holds RANKS=3
 *     holds RANKS=2 HOST
 *     holds RANKS=3 HOST
 *     fails RANKS=2 NO_RELEASE: stale_data
 *     fails RANKS=2 NO_EPOCH_IN_FLAG: stale_data
 *     fails RANKS=2 NO_CALL_PARITY: stale_data
 *     fails RANKS=2 NO_ROUND_PARITY: stale_data
 *     fails RANKS=2 NO_STICKY_FAILURE: stale_data
 *     fails RANKS=2 HOST NO_STICKY_FAILURE: stale_data
 */
#include "support/common.pml"

#define CALLS 3
#define LONGEST 3 /* rounds in a call; the other choice is one */

#ifdef NO_CALL_PARITY
#define SET 0
#else
#define SET (call % 2)
#endif

#ifdef NO_ROUND_PARITY
#define BUFFER 0
#else
#define BUFFER (round % 2)
#endif

#ifdef HOST
#define box(reader, sender) (sender)
#else
#define box(reader, sender) ((reader) * RANKS + (sender))
#endif

/* Flags and data both hold the stamp of the round that wrote them. */
#define STAMP (call * 4 + round)
#define flag(reader, sender) ((box(reader, sender) * 2 + SET) * 3)
#define data(reader, sender) (flag(reader, sender) + 1 + BUFFER)
#define WORDS ((box(RANKS - 1, RANKS - 1) + 1) * 2 * 3)
#include "support/memory.pml"

#if defined(HOST)
#define has_come(seen) ((seen) >= STAMP)
#define publish(word) store(word(ME, ME), STAMP)
#else
#define has_come(seen) (IS_OF_CALL(seen) && (seen) % 4 >= round)
#define publish(word) each_peer(store(word(i, ME), STAMP))
#endif

#ifdef NO_EPOCH_IN_FLAG
#define IS_OF_CALL(seen) true
#else
#define IS_OF_CALL(seen) ((seen) / 4 == call)
#endif

#define ACTORS RANKS
#define SYMMETRIC
byte rounds[CALLS + 1]; /* chosen by the first rank to come to each call */

#define has_flagged(peer) comes(flag(ME, peer), has_come)

inline next_call()
{
    call++;
    round = 1;
    right = true
}

inline send()
{
    if
    :: !rounds[call] -> rounds[call] = 1
    :: !rounds[call] -> rounds[call] = LONGEST
    :: else
    fi;
    publish(data);
#ifndef NO_RELEASE
    fence();
#endif
    publish(flag)
}

inline read()
{
    each_peer(load(data(ME, i), got); right = right && got == STAMP);
    if
    :: round == rounds[call] -> must(right, stale_data); next_call()
    :: else -> round++
    fi
}

active [RANKS] proctype rank() UNTIL_CRASH
{
    byte call = 1, round = 1;
    bool right = true;

    do
    :: atomic { call <= CALLS -> send() }
       if
       :: atomic { all_peers(has_flagged) -> each_peer(see(flag(ME, i), has_come)) }
          atomic { read() }
#ifdef NO_STICKY_FAILURE
       :: atomic { faulted -> next_call() }
#else
       :: faulted -> break
#endif
       fi
    :: call > CALLS -> break
    od;
    atomic { call = 0; round = 0; finish() }
}

#include "support/fate.pml"
