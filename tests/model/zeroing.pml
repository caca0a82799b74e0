/* SPDX-License-Identifier: Apache-2.0 */
/*
 * An all-reduce whose output is its input, when some of a rank's blocks fail while others still
 * run: give_up(), settle() and outstay() in kernels/cuda/routines/failure.cuh. Each failed block
 * zeroes the whole output. No peer may succeed with those zeros, and nothing may overwrite them.
 *
 *     holds RANKS=2 BLOCKS=3
 *     holds RANKS=3 BLOCKS=2
 *     fails RANKS=2 BLOCKS=2 NO_OUTSTAY: stale_data
 *     fails RANKS=2 BLOCKS=3 NO_OUTSTAY_BUT_THE_REPORTERS: stale_data
 *     fails RANKS=2 BLOCKS=2 NO_WAIT_FOR_SUCCESSES: output_not_zeroed
 */
#include "support/common.pml"

violation(output_not_zeroed);

#define ACTORS (BLOCKS * RANKS)
#define SYMMETRIC

mtype = { INPUT, SUM, WRONG_SUM, ZEROS };
mtype pieces[ACTORS] = INPUT; /* of the caller's buffer, by the block that owns each */
mtype sent[ACTORS];           /* what a block has pushed, with its signature and flag */
bool failed[RANKS];           /* the mode word */
bool moved_on[ACTORS];        /* the block's cursor */

#define twin(rank) (BLOCK * RANKS + (rank))
#define sibling(block) ((block) % BLOCKS * RANKS + ME)
#define all_siblings(test) (test(sibling(0)) && test(sibling(1)) && test(sibling(2)))

#define has_sent(rank) sent[twin(rank)]
#define sent_input(rank) (sent[twin(rank)] == INPUT)
#define has_ended(block) (ended & bit(block))
#define holds_sum(block) (pieces[block] == SUM)
#define holds_zeros(block) (pieces[block] == ZEROS)

#if defined(NO_OUTSTAY)
#define MAY_ZERO true
#elif defined(NO_OUTSTAY_BUT_THE_REPORTERS)
#define MAY_ZERO (!reports || all_siblings(has_stopped))
#else
#define MAY_ZERO all_siblings(has_stopped)
#endif

#ifdef NO_WAIT_FOR_SUCCESSES
#define has_stopped(block) (moved_on[block] || sent[block])
#else
#define has_stopped(block) moved_on[block]
#endif

inline zero()
{
    pieces[sibling(0)] = ZEROS;
    pieces[sibling(1)] = ZEROS;
    pieces[sibling(2)] = ZEROS
}

inline leave()
{
    moved_on[_pid] = true;
    finish();
    if
    :: all_siblings(has_ended) && failed[ME] -> must(all_siblings(holds_zeros), output_not_zeroed)
    :: all_siblings(has_ended) && !failed[ME] -> must(all_siblings(holds_sum), stale_data)
    :: else
    fi
}

inline exchange()
{
    sent[_pid] = pieces[_pid];
    if
    :: atomic {
           all_peers(has_sent) ->
           pieces[_pid] = (sent_input(ME) && all_peers(sent_input) -> SUM : WRONG_SUM);
           leave()
       }
    :: atomic { faulted -> reports = !failed[ME]; failed[ME] = true; moved_on[_pid] = true }
       atomic { MAY_ZERO -> reports = false; zero(); leave() }
    fi
}

active [ACTORS] proctype block() UNTIL_CRASH
{
    bool reports;

    if
    :: !failed[ME] -> exchange()
    :: atomic { failed[ME] -> zero(); leave() } /* it never signs */
    fi
}

#include "support/fate.pml"
