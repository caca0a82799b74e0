/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What every model uses. A stall needs no code, since the search tries every schedule. A crash
 * takes all of a rank's processes out of the schedule for good.
 */

#define bit(i) (1 << (i))
#define EVERYONE (bit(RANKS) - 1)

/* Naming a violation puts it into the verifier's message. With SOUGHT, only that one counts. */
#define violation(name) hidden byte name = __COUNTER__
#ifdef SOUGHT
#define must(holds, broken) assert((holds) || broken != SOUGHT)
#else
#define must(holds, broken) assert((holds) || broken != broken)
#endif

violation(stale_data); /* a call succeeded with data that is not its peers' for that call */
violation(standstill); /* nothing was wrong, yet only a timeout could end some wait */
violation(hang);       /* a survivor waits for ever, even after the fault */
violation(wrong_culprit);

#ifndef STARTS_FAULTED
#define STARTS_FAULTED false
#endif

#define NOBODY 255
byte victim = NOBODY;          /* the rank that has crashed */
bool faulted = STARTS_FAULTED; /* the fault word */
byte ended;                    /* a bit for each process */

#define finish() ended = ended | bit(_pid)

/* Processes are dealt out to the ranks in turn. */
#define ME (_pid % RANKS)
#define BLOCK (_pid / RANKS)
#define UNTIL_CRASH provided (victim != ME)

#define NEXT ((ME + 1) % RANKS)
#define BEFORE ((ME + RANKS - 1) % RANKS)
#define all_peers(test) (test(NEXT) && test(BEFORE))

/* Temporaries of one atomic step. Left set, they would tell equal states apart. */
byte i, got;
#if RANKS <= 2
#define each_peer(action) i = NEXT; action; i = 0; got = 0
#else
#define each_peer(action) i = NEXT; action; i = BEFORE; action; i = 0; got = 0
#endif

/* The search does not restore a hidden variable when it backs up: use these only in a d_step. */
hidden byte j, k;

inline pick_rank(r)
{
    if
    :: r = 0
    :: r = 1
#if RANKS > 2
    :: r = 2
#endif
    fi
}
