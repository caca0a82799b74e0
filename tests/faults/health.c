/* SPDX-License-Identifier: Apache-2.0 */
/* What a rank says of itself: its health, its steps and its headers. */
#include "tests/faults/rig/cast.h"

#define expect_health(cast, index, wanted)                                                         \
    ck_assert_uint_eq(ask(cast, index, act_get_health, 0), CORDEE_HEALTH_##wanted)

TEST(health_follows_progress)
{
    struct cast *cast = cast_open(mode, 2, NULL);

    expect_health(cast, 0, STARTING);
    play(cast, EVERYONE, act_ready, 0);
    eventually(cd_load(&cd_slot(&cast->region, 0)->progressed));
    cd_sleep(SHORT_TIMEOUT);
    eventually(ask(cast, 0, act_get_health, 0) == CORDEE_HEALTH_IDLE);

    play(cast, RANK(0), act_step_begin, 0);
    play_to(cast, RANK(0), act_step_begin, 0, CORDEE_ERR_STATE);
    expect_health(cast, 0, WORKING);
    play(cast, RANK(0), act_lease, TEST_TIMEOUT);
    expect_health(cast, 0, BUSY);
    play(cast, RANK(0), act_release_lease, 0);
    play(cast, RANK(0), act_step_end, 0);
    expect_health(cast, 0, IDLE);

    start_alone(cast, 0);
    expect_health(cast, 0, WORKING);
    play(cast, RANK(1), act_cancel, 0);
    expect_health(cast, 0, FAULTED);
    expect_health(cast, 1, FAULTED);
    play_to(cast, RANK(0), act_finish, 0, CORDEE_FAULT_CANCELLED);
    cast_recover(cast);
    eventually(ask(cast, 0, act_get_health, 0) == CORDEE_HEALTH_IDLE);
    cast_close(cast);
}

static cordee_cause cause_of(struct cast *cast, int culprit)
{
    cordee_fault fault = expect_fault(cast, RANK(0), CORDEE_FAULT_TIMEOUT, culprit);

    expect_health(cast, 0, FAULTED);
    return fault.cause;
}

TEST(each_kind_of_hang_has_its_own_cause)
{
    struct cast *cast = cast_open(mode, 2, NULL);

    /* Rank 1's main thread blocks, while its watchdog beats on. */
    start_alone(cast, 0);
    play(cast, RANK(0), act_set_timeout, SHORT_TIMEOUT);
    ck_assert_int_eq(cause_of(cast, 1), CORDEE_CAUSE_ABSENT);
    cast_recover(cast);

    /* It is stopped, while nobody is waiting for it. */
    crew_stop(&cast->crew, 1);
    play(cast, RANK(0), act_set_timeout, SHORT_TIMEOUT);
    ck_assert_int_eq(cause_of(cast, 1), CORDEE_CAUSE_STOPPED);
    crew_continue(&cast->crew, 1);
    cast_recover(cast);

    /* Both stall in a step, outside any collective. */
    uint64_t begun = cd_now();
    play(cast, RANK(0), act_step_begin, 0);
    play(cast, RANK(1), act_step_begin, SHORT_TIMEOUT);
    ck_assert_int_eq(cause_of(cast, 1), CORDEE_CAUSE_STEP);
    ck_assert_uint_ge(cast->parts[0].fault.time, begun + SHORT_TIMEOUT);
    cast_recover(cast);

    /* The reset has ended those steps. This one runs out in a wait, which is its peer's doing. */
    start_alone(cast, 0);
    play(cast, RANK(0), act_step_begin, SHORT_TIMEOUT);
    ck_assert_int_eq(cause_of(cast, 1), CORDEE_CAUSE_ABSENT);
    cast_close(cast);
}

TEST(a_step_that_ends_or_is_leased_does_not_run_out)
{
    struct cast *cast = cast_open(mode, 2, NULL);

    play(cast, RANK(1), act_lease, TEST_TIMEOUT);
    play(cast, RANK(0), act_step_begin, SHORT_TIMEOUT / 2);
    cd_sleep(SHORT_TIMEOUT);
    play(cast, RANK(0), act_step_end, 0);
    play(cast, RANK(1), act_release_lease, 0);
    cd_sleep(SHORT_TIMEOUT);
    play(cast, EVERYONE, act_check, 0);
    cast_close(cast);
}

static cordee_header *seen;

static cordee_status act_get_header(struct rank *rank, struct part *part)
{
    seen->size = sizeof(*seen);
    return cordee_get_header(rank->group, (int)part->argument, 0, seen);
}

/* Rank 0's header, as its peer reads it. */
static cordee_header header(struct cast *cast)
{
    play(cast, RANK(1), act_get_header, 0);
    return *seen;
}

static void follow_a_failure(struct cast *cast, enum mode driver)
{
    cast_stage(cast, driver, 3, 1000);
    play(cast, EVERYONE, act_wait_idle, 0);
    cordee_header before = header(cast);

    cast_step(cast);
    play(cast, EVERYONE, act_wait_idle, 0);
    cordee_header idle = header(cast);
    ck_assert_uint_eq(idle.epoch, before.epoch + 3);
    ck_assert_uint_eq(idle.completed, before.completed + 3);
    ck_assert(!idle.in_flight && !idle.first_failed && idle.error == CORDEE_OK);

    start_alone(cast, 0);
    play_to(cast, RANK(0), act_wait_idle, SHORT_TIMEOUT, CORDEE_ERR_DEADLINE);
    ck_assert_uint_eq(header(cast).in_flight, driver == MODE_GRAPH ? 1 : 3);
    ck_assert_uint_eq(header(cast).epoch, idle.epoch + 1);

    play(cast, RANK(1), act_cancel, 0);
    play_to(cast, RANK(0), act_wait_idle, 0, CORDEE_FAULT_CANCELLED);
    cordee_header failed = header(cast);
    ck_assert_int_eq(failed.error, CORDEE_FAULT_CANCELLED);
    ck_assert_uint_eq(failed.first_failed, idle.epoch + 1);
    ck_assert_uint_eq(failed.completed, idle.completed);
    ck_assert_uint_eq(failed.in_flight, 0);
    play(cast, EVERYONE, act_reset, 0);
}

TEST_IN(BOTH_BACKENDS, headers_and_wait_idle_show_a_ranks_progress)
{
    seen = test_shared(sizeof(*seen));
    struct cast *cast = cast_open(mode, 2, NULL);

    for (enum mode driver = mode; driver <= last_driver(mode); driver++)
        follow_a_failure(cast, driver);
    play_to(cast, RANK(0), act_get_header, 2, CORDEE_ERR_INVALID);
    cast_close(cast);
}
