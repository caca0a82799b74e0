/* SPDX-License-Identifier: Apache-2.0 */
/* Starting a new generation: who must come, and what happens to a rank that cannot. */
#include "kernels/backend.h"
#include "tests/faults/rig/seams.h"
#include "tests/support/gpu.h"

static uint32_t generation_of(struct cast *cast, int index)
{
    play(cast, RANK(index), act_get_info, 0);
    return cast->parts[index].info.generation;
}

TEST(a_reset_that_misses_a_rank_can_be_tried_again)
{
    struct cast *cast = cast_open(mode, 3, NULL);

    /* Rank 2 gets ahead, and the new generation must start past it. */
    uint64_t ahead = cast_sequence(cast) + (uint64_t)cast->script.calls;
    start_alone(cast, 2);
    play(cast, RANK(1), act_abort, 0);
    play_to(cast, RANK(2), act_finish, 0, CORDEE_FAULT_ABORTED);

    cue(cast, RANK(0), act_reset, 0);
    cue(cast, RANK(2), act_reset, CORDEE_SECONDS(1));
    hear(cast, RANK(0) | RANK(2), CORDEE_ERR_DEADLINE);
    expect_contains(cast->parts[0].error, "rank 1 did not come to the reset");
    ck_assert_str_eq(cast->parts[0].error, cast->parts[2].error);
    play_to(cast, EVERYONE, act_step, 0, CORDEE_FAULT_ABORTED);
    ck_assert_uint_eq(generation_of(cast, 0), 1);

    play(cast, EVERYONE, act_reset, 0);
    ck_assert_uint_eq(generation_of(cast, 1), 2);
    ck_assert_uint_ge(cast_sequence(cast), ahead);
    cast_step(cast);
    cast_close(cast);
}

TEST(a_reset_of_a_healthy_group_cancels_its_calls)
{
    struct cast *cast = cast_open(mode, 2, NULL);

    cue(cast, RANK(0), act_step, 0);
    await_waiting(cast, 0, 0);
    cue(cast, RANK(1), act_reset, 0);
    hear(cast, RANK(0), CORDEE_FAULT_CANCELLED);
    cue(cast, RANK(0), act_reset, 0);
    hear(cast, EVERYONE, CORDEE_OK);
    cast_step(cast);
    cast_close(cast);
}

TEST(a_reset_that_fails_half_way_leaves_the_group_faulted)
{
    struct cast *cast = cast_open(mode, 3, NULL);

    play(cast, RANK(1), act_fail_at, 1);
    play_to(cast, EVERYONE, act_reset, 0, CORDEE_ERR_SYSTEM);
    expect_contains(cast->parts[0].error, "rank 1: " INJECTED);
    play_to(cast, EVERYONE, act_step, 0, CORDEE_FAULT_CANCELLED);
    cast_recover(cast);
    cast_close(cast);
}

static cordee_status act_churn(struct rank *rank, struct part *part)
{
    for (uint64_t round = 0; round < part->argument; round++) {
        if (round % (uint64_t)rank->world_size == (uint64_t)rank->index)
            expect_ok(cordee_cancel(rank->group));
        part->script.salt++;
        expect_status(act_step(rank, part), CORDEE_FAULT_CANCELLED);
        expect_ok(cordee_reset(&rank->group, 1, 0));
        part->script.salt++;
        expect_ok(act_step(rank, part));
        /* The next cancel may catch a peer in this barrier, but no longer in its step. */
        cordee_status status = cordee_barrier(rank->group, NULL);
        ck_assert(status == CORDEE_OK || status == CORDEE_FAULT_CANCELLED);
    }
    return CORDEE_OK;
}

/* With nothing to pace them, ranks fault a new generation while their peers are still entering. */
TEST_IN(ON_HOST | ON_GRAPH, faults_and_resets_can_follow_each_other_closely)
{
    struct cast *cast = cast_open(mode, 3, NULL);
    uint32_t rounds = on_gpu(mode) ? 12 : 150;

    play(cast, EVERYONE, act_churn, rounds);
    ck_assert_uint_eq(generation_of(cast, 0), 1 + rounds);
    cast_close(cast);
}

static cordee_status act_jam(struct rank *rank, struct part *part)
{
    if (!on_gpu(rank->mode))
        return act_jam_host(rank, part);
    gpu_delay(rank->stream, 2 * STALL);
    return CORDEE_OK;
}

TEST_IN(ON_HOST | ON_STREAM, a_rank_that_cannot_drain_is_poisoned)
{
    struct cast *cast = cast_open(mode, 2, NULL);
    struct cd_uuid_text device = cd_uuid(cd_slot(&cast->region, 1)->uuid);

    /* A wait that runs out is only an error. */
    play(cast, RANK(1), act_jam, 0);
    play_to(cast, RANK(1), act_wait_idle, SHORT_TIMEOUT, CORDEE_ERR_DEADLINE);
    expect_contains(cast->parts[1].error, device.text);
    play(cast, EVERYONE, act_check, 0);

    play(cast, RANK(0), act_abort, 0);
    cue(cast, RANK(0), act_reset, 0);
    play_to(cast, RANK(1), act_reset, SHORT_TIMEOUT, CORDEE_FAULT_DEVICE);
    expect_contains(cast->parts[1].error, device.text);
    expect_contains(cast->parts[1].error, "restart the worker");
    hear(cast, RANK(0), CORDEE_FAULT_ABORTED);
    ck_assert_uint_lt(cast->parts[0].took, PROMPTLY);
    ck_assert_int_eq(expect_fault(cast, EVERYONE, CORDEE_FAULT_ABORTED, 0).remedy,
                     CORDEE_REMEDY_RESTART);
    cast_abandon(cast);
}
