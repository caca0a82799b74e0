/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Calls in packets, across a wrap of the epoch: PacketWire in kernels/cuda/routines/wire.cuh,
 * Packets in access.cuh, and greet() and scrub() in frame.cuh. Each call is a barrier, or a
 * broadcast, whose root has only the signatures to hold it back.
 *
 *     holds RANKS=2
 *     holds RANKS=3
 *     fails RANKS=2 NO_EPOCH_IN_SECOND_HALF: stale_data
 *     fails RANKS=2 NO_SECOND_BUFFER: standstill
 *     fails RANKS=2 NO_WAIT_FOR_SIGNATURES: standstill
 *     fails RANKS=2 NO_SCRUB: stale_data
 *     fails RANKS=2 NO_FENCE_AFTER_SCRUB: standstill
 *     fails RANKS=2 NO_LOOK_AT_FAULT: hang
 */
#include "support/common.pml"

#define WRAP 4 /* for 2^32, and for CD_SCRUB_PERIOD */
#define FIRST 3
#define LAST (FIRST + WRAP)
#define ROOT 0

#ifdef NO_SECOND_BUFFER
#define PARITY 0
#else
#define PARITY (call % 2)
#endif

/* A word holds the number of the call that wrote it. A reader sees only that modulo WRAP. */
#define signature(owner, sender) ((PARITY * RANKS + (owner)) * (RANKS + 2) + (sender))
#define half(owner, which) signature(owner, RANKS + (which))
#define WORDS (2 * RANKS * (RANKS + 2))
#define WIPED (FIRST - 1)
#define is_of_epoch(value) ((value) % WRAP == call % WRAP)
#include "support/memory.pml"

#ifdef NO_LOOK_AT_FAULT
#define GIVES_WAY false
#else
#define GIVES_WAY faulted
#endif

#define ACTORS RANKS

mtype = { BARRIER, BROADCAST };
mtype operations[LAST + 1]; /* chosen by the first rank to come to each */

#define RECEIVES (operations[call] == BROADCAST && ME != ROOT)
#define has_come(which) comes(half(ME, which), is_of_epoch)
#define has_signed(peer) comes(signature(ME, peer), is_of_epoch)

inline push()
{
    if
    :: !operations[call] -> operations[call] = BARRIER
    :: !operations[call] -> operations[call] = BROADCAST
    :: else
    fi;
    each_peer(store(signature(i, ME), call));
    if
    :: operations[call] == BROADCAST && ME == ROOT ->
        each_peer(store(half(i, 0), call); store(half(i, 1), call))
    :: else
    fi
}

inline take(w)
{
    see(w, is_of_epoch);
    right = right && seen(w) == call
}

inline receive()
{
    if
    :: !RECEIVES
#ifdef NO_EPOCH_IN_SECOND_HALF
    :: atomic { RECEIVES && has_come(0) -> take(half(ME, 0)); right = seen(half(ME, 1)) == call }
#else
    :: atomic { RECEIVES && has_come(0) && has_come(1) -> take(half(ME, 0)); take(half(ME, 1)) }
#endif
    :: RECEIVES && GIVES_WAY -> break
    fi
}

inline end_call()
{
    must(right, stale_data);
#ifndef NO_SCRUB
    if
    :: call % WRAP < 2 ->
        for (i : 0 .. RANKS + 1) { store(signature(ME, i), call - 1) }
        i = 0;
#ifndef NO_FENCE_AFTER_SCRUB
        fence()
#endif
    :: else
    fi;
#endif
    call++
}

active [RANKS] proctype rank() UNTIL_CRASH
{
    byte call = FIRST;
    bool right = true;

    do
    :: atomic { call <= LAST -> push() }
       receive();
       if
#ifdef NO_WAIT_FOR_SIGNATURES
       :: atomic { end_call() }
#else
       :: atomic { all_peers(has_signed) -> each_peer(take(signature(ME, i))); end_call() }
#endif
       :: GIVES_WAY -> break
       fi
    :: call > LAST -> break
    od;
    atomic { call = 0; finish() }
}

#include "support/fate.pml"
