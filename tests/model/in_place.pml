/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Reading the peers' symmetric buffers in place, while a rank that fails zeroes its own:
 * kernels/cuda/routines/window.cuh and report() in failure.cuh. With HOST, a rank looks for a quit
 * before its flag: kernels/host/window.c, poll_quitters() in round.c and fail() in execute.c. With
 * SPLIT, a flag hands on a sum of what was read.
 *
 *     holds RANKS=2
 *     holds RANKS=3
 *     holds RANKS=3 SPLIT
 *     holds RANKS=2 HOST
 *     holds RANKS=3 HOST SPLIT
 *     fails RANKS=2 NO_FENCE_BEFORE_OFFER: stale_data
 *     fails RANKS=2 NO_QUIT: stale_data
 *     fails RANKS=2 HOST NO_QUIT: stale_data
 *     fails RANKS=2 NO_FENCE_AFTER_QUIT: stale_data
 *     fails RANKS=2 NO_WAIT_FOR_READERS: stale_data
 */
#include "support/common.pml"

#define buffer(rank) ((rank) * 4)
#define offer(rank) (buffer(rank) + 1)
#define quit(rank) (buffer(rank) + 2)
#define flag(rank) (buffer(rank) + 3)
#define WORDS (RANKS * 4)
#include "support/memory.pml"

#define ACTORS RANKS
#define SYMMETRIC

mtype = { INPUT, ZEROS, REUSED, RIGHT, WRONG };
#define is_set(value) (value)
#define has_offered(peer) comes(offer(peer), is_set)
#define has_flagged(peer) comes(flag(peer), is_set)

/* A rank that finds a quit waits for the fault that is on its way. */
inline check_sources()
{
    each_peer(
        load(quit(i), got);
        if
        :: got -> goto fail
        :: else
        fi
    )
}

active [RANKS] proctype rank() UNTIL_CRASH
{
    bool right = true;

    atomic {
        store(buffer(ME), INPUT);
#ifndef NO_FENCE_BEFORE_OFFER
        fence();
#endif
        store(offer(ME), true)
    }
    if
    :: atomic { all_peers(has_offered) -> each_peer(see(offer(i), is_set)) }
    :: faulted -> goto fail
    fi;
    atomic { each_peer(load(buffer(i), got); right = right && got == INPUT) }
    atomic {
#if defined(HOST) && !defined(NO_QUIT)
        check_sources();
#endif
        store(flag(ME), (right -> RIGHT : WRONG))
    }
    if
#ifdef NO_WAIT_FOR_READERS
    :: true
#else
    :: atomic { all_peers(has_flagged) -> each_peer(see(flag(i), is_set)) }
#endif
    :: faulted -> goto fail
    fi;
#ifdef SPLIT
    atomic { each_peer(right = right && seen(flag(i)) == RIGHT) }
#endif
#if !defined(HOST) && !defined(NO_QUIT)
    atomic { check_sources() }
#endif
    atomic { must(right, stale_data); store(buffer(ME), REUSED); finish(); goto leave }
fail:
    atomic {
        store(quit(ME), true);
#ifndef NO_FENCE_AFTER_QUIT
        fence();
#endif
        store(buffer(ME), ZEROS);
        finish()
    }
leave:
}

#include "support/fate.pml"
