/* SPDX-License-Identifier: Apache-2.0 */
/* Through host memory, faults end as they do when ranks reach each other directly. */
#include "tests/faults/rig/cast.h"

TEST_IN(ON_HOST | ON_GRAPH, timeouts_mismatches_and_deaths_are_handled_alike)
{
    struct cast *cast = cast_open(mode, 3, &(cordee_options){.transport = CORDEE_TRANSPORT_STAGED});
    uint64_t peers = RANK(0) | RANK(1);

    start_alone(cast, 1);
    start_alone(cast, 0);
    play(cast, RANK(0), act_set_timeout, SHORT_TIMEOUT);
    play_to(cast, peers, act_finish, 0, CORDEE_FAULT_TIMEOUT);
    expect_fault(cast, EVERYONE, CORDEE_FAULT_TIMEOUT, 2);
    cast_recover(cast);

    cue(cast, RANK(2), act_barrier, 0);
    cue(cast, peers, act_step, 0);
    hear(cast, EVERYONE, CORDEE_FAULT_MISMATCH);
    expect_fault(cast, EVERYONE, CORDEE_FAULT_MISMATCH, 2);
    cast_reset(cast);
    cast_stage(cast, mode, 2, 1000);

    start_alone(cast, 0);
    crew_kill(&cast->crew, 2);
    play_to(cast, RANK(0), act_finish, 0, CORDEE_FAULT_PEER_DEAD);
    expect_fault(cast, EVERYONE, CORDEE_FAULT_PEER_DEAD, 2);
    cast_replace(cast, RANK(2));
    play(cast, EVERYONE, act_get_info, 0);
    for (int r = 0; r < 3; r++)
        ck_assert_int_eq(cast->parts[r].info.transport, CORDEE_TRANSPORT_STAGED);
    cast_close(cast);
}
