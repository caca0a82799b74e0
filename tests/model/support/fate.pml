/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Bad luck, and the verdict once nothing can move. In a healthy group every call must end without
 * a timeout. In a faulted one, any rank may also crash at any step. A fault only allows a wait to
 * give way, so one at the start stands for an abort or a timeout at any later step.
 *
 * A model includes this last. It defines ACTORS, and SYMMETRIC if its ranks are all alike.
 */

active proctype fate()
{
    if
    :: true -> timeout; must(ended == bit(ACTORS) - 1, standstill)
    :: faulted = true;
#ifdef SYMMETRIC
       victim = 0;
#else
       atomic { pick_rank(victim) }
#endif
       d_step {
           timeout;
           for (k : 0 .. ACTORS - 1) {
               must(ended & bit(k) || k % RANKS == victim, hang)
           }
           skip
       }
    fi
}
