/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Electing the first fault: shm/latch.c. Two threads of rank 0 and one of each other rank each
 * raise a fault, and a reader looks on. At any step a rank may crash, and a fault may be reset.
 *
 *     holds RANKS=2
 *     holds RANKS=3
 *     fails RANKS=2 NO_CAS_ON_WORD: two_first_faults
 *     fails RANKS=2 NO_CAS_ON_LATCH: wrong_record
 *     fails RANKS=2 NO_RELEASE_OF_RECORD: wrong_record
 *     fails RANKS=2 NO_SECOND_READ: wrong_record
 *     fails RANKS=2 NO_GENERATION_IN_WORD: stale_fault
 *     fails RANKS=2 NO_SPARE_LATCH: lost_fault
 */
#include "support/common.pml"

violation(two_first_faults);
violation(wrong_record);
violation(stale_fault);
violation(lost_fault);

#define THREADS (RANKS + 1)
#define OUTSIDER RANKS
#define SURVIVORS (victim == NOBODY -> EVERYONE : EVERYONE & ~bit(victim))

/* A record is one word here, which says who wrote it and in which generation. */
#define state(party) (2 * (party))
#define record(party) (2 * (party) + 1)
#define WORDS (2 * (RANKS + 1))
#include "support/memory.pml"

#define WRITING (4 * mine + 1)
#define WRITTEN (4 * mine + 2)
#define OWN_RECORD (4 * mine + _pid)

/* The fault word. */
byte generation = 1;
byte elected = NOBODY;

byte firsts[3]; /* the record that was elected in each generation */
byte raisers;   /* ranks that have finished raising a fault in this one */

#ifdef NO_GENERATION_IN_WORD
#define IS_HEALTHY (elected == NOBODY)
#else
#define IS_HEALTHY (elected == NOBODY && generation == mine)
#endif

#ifdef NO_CAS_ON_LATCH
#define IS_TAKEN (found == WRITTEN)
#else
#define IS_TAKEN (found >= WRITING || found % 4 == 1)
#endif

/* record(). Its loop of compare-and-swaps acts as one step. */
inline write_record()
{
    atomic {
        land(state(party));
        found = latest[state(party)];
        if
        :: IS_TAKEN
        :: else -> latest[state(party)] = WRITING; land(state(party)); found = 0
        fi
    }
    if
    :: atomic {
           !found ->
           store(record(party), OWN_RECORD);
#ifndef NO_RELEASE_OF_RECORD
           fence();
#endif
           store(state(party), WRITTEN);
           found = WRITTEN
       }
    :: found
    fi
}

inline elect()
{
    fence();
    if
#ifdef NO_CAS_ON_WORD
    :: found == WRITTEN && generation == mine ->
#else
    :: found == WRITTEN && IS_HEALTHY ->
#endif
        must(generation == mine, stale_fault);
        must(!firsts[mine], two_first_faults);
        elected = party;
        firsts[mine] = latest[record(party)]
    :: else
    fi
}

inline raise()
{
    write_record();
#ifndef NO_SPARE_LATCH
    if
    :: atomic { found / 4 < mine -> party = OUTSIDER }
       write_record()
    :: found / 4 >= mine
    fi;
#endif
    atomic {
        elect();
        raisers = raisers | (generation == mine) << ME;
        found = 0; party = 0; mine = 0
    }
}

/* cd_latch_read() */
inline read()
{
    do
    :: elected == NOBODY -> break
    :: atomic { elected != NOBODY -> party = elected; mine = generation }
       atomic { load(record(party), found); party = 0 }
       atomic {
           if
#ifndef NO_SECOND_READ
           :: generation != mine -> found = 0; mine = 0
#endif
           :: else -> must(found == firsts[mine], wrong_record); found = 0; mine = 0; break
           fi
       }
    od
}

active [THREADS] proctype thread() UNTIL_CRASH
{
    byte mine, party = ME, found;

    if
    :: atomic { elected == NOBODY -> mine = generation }
       raise()
    :: elected != NOBODY
    fi
}

active proctype reader()
{
    byte mine, party, found;

    read()
}

/* cd_latch_advance() */
active proctype resetter()
{
    if
    :: atomic { elected != NOBODY -> generation++; elected = NOBODY; raisers = 0 }
    :: true
    fi
}

/* A rank that crashes may take its fault with it. Its peers then raise one for its death. */
active proctype verdict()
{
    if
    :: atomic { pick_rank(victim) }
    :: true
    fi;
    timeout -> must(elected != NOBODY || !(raisers & SURVIVORS), lost_fault)
}
