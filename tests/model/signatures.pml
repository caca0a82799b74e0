/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One call, in which any one rank may differ: sign() and verify() in
 * kernels/cuda/routines/call.cuh, raise() in block.cuh, endure() in wait.cuh, and
 * cd_judge_signatures() in kernels/rules/signature.h. No rank may succeed, and each must find the
 * mismatch by itself, since under fail-stop its kernels do not heed the fault word.
 *
 *     holds RANKS=2
 *     holds RANKS=3
 *     fails RANKS=2 NO_COMPARISON: mismatch_accepted
 *     fails RANKS=2 NO_COUNT_OF_REFUSALS: mismatch_accepted
 *     fails RANKS=2 NO_SIGNATURE_BEFORE_WAITS: standstill
 *     fails RANKS=2 NO_LOOK_AT_MODE: standstill
 *     fails RANKS=3 NO_WAIT_FOR_ALL_SIGNATURES: wrong_culprit
 */
#include "support/common.pml"

violation(mismatch_accepted);

#define ACTORS (2 * RANKS)
#define SYMMETRIC

/* How a rank's call differs. This is also its signature. */
mtype = {
    PLAIN,
    OTHER_TAG,
    OTHER_LAYOUT, /* its packets are not where the others look, nor theirs where it does */
    OTHER_GRID,
    AFTER_REFUSAL /* its last call was refused, so this is the next one, and looks the same */
};
mtype calls[RANKS] = PLAIN;
byte deviant = NOBODY;
byte usual_grid;

#define GRID (calls[ME] == OTHER_GRID -> 3 - usual_grid : usual_grid)
#ifdef NO_COUNT_OF_REFUSALS
#define SIGNATURE (calls[ME] == AFTER_REFUSAL -> PLAIN : calls[ME])
#else
#define SIGNATURE calls[ME]
#endif

mtype signatures[ACTORS]; /* by the block that sent it */
bool pushed[ACTORS];
bool failed[RANKS]; /* the mode word */

#define twin(rank) (BLOCK * RANKS + (rank))
#define has_signed(rank) signatures[twin(rank)]
#define agrees(rank) (signatures[twin(rank)] == SIGNATURE)
#define does_not_differ(rank) (agrees(rank) || !has_signed(rank))
#define has_pushed(rank) \
    (pushed[twin(rank)] && (calls[rank] == OTHER_LAYOUT) == (calls[ME] == OTHER_LAYOUT))

#ifdef NO_WAIT_FOR_ALL_SIGNATURES
#define MAY_JUDGE (!all_peers(does_not_differ))
#else
#define MAY_JUDGE all_peers(has_signed)
#endif

#ifdef NO_LOOK_AT_MODE
#define GIVES_WAY faulted
#else
#define GIVES_WAY (faulted || failed[ME])
#endif

inline choose_calls()
{
    if
    :: usual_grid = 1
    :: usual_grid = 2
    fi;
    if
    :: pick_rank(deviant);
       if
       :: calls[deviant] = OTHER_TAG
       :: calls[deviant] = OTHER_LAYOUT
       :: calls[deviant] = OTHER_GRID
       :: calls[deviant] = AFTER_REFUSAL
       fi
    :: true
    fi
}

hidden byte allies, fewest, culprit;

/* Two ranks outvote a third. Of two alone, only a refusal shows which has slipped. */
inline judge()
{
    fewest = RANKS + 1;
    culprit = 0;
    for (j : 0 .. RANKS - 1) {
        allies = 0;
        for (k : 0 .. RANKS - 1) {
            allies = allies + (signatures[twin(j)] == signatures[twin(k)])
        }
        if
        :: allies < fewest || (allies == fewest && signatures[twin(culprit)] != AFTER_REFUSAL) ->
            culprit = j;
            fewest = allies
        :: else
        fi
    }
    must(culprit == (RANKS > 2 || calls[deviant] == AFTER_REFUSAL -> deviant : 1), wrong_culprit)
}

inline enter()
{
    if
    :: !usual_grid -> choose_calls()
    :: else
    fi;
    if
    :: BLOCK >= GRID || failed[ME] -> finish(); goto leave
    :: else -> pushed[_pid] = true
    fi
}

active [ACTORS] proctype block() UNTIL_CRASH
{
    atomic {
        enter();
#ifdef NO_SIGNATURE_BEFORE_WAITS
        all_peers(has_pushed);
#endif
        signatures[_pid] = SIGNATURE
    }
    atomic {
        if
#ifdef NO_COMPARISON
        :: all_peers(has_pushed) -> must(deviant == NOBODY, mismatch_accepted)
#else
        :: all_peers(agrees) && all_peers(has_pushed) -> must(deviant == NOBODY, mismatch_accepted)
        :: MAY_JUDGE && !all_peers(agrees) -> d_step { judge() }; failed[ME] = true
#endif
        :: GIVES_WAY -> failed[ME] = true
        fi;
        finish()
    }
leave:
}

#include "support/fate.pml"
