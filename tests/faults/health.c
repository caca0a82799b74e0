/* SPDX-License-Identifier: Apache-2.0 */
/* What a rank says of itself: its health, its steps and its headers. */
#include "tests/faults/rig/world.h"

#define expect_health(world, index, wanted)                                                        \
    ck_assert_uint_eq(ask(world, index, do_get_health, 0), CORDEE_HEALTH_##wanted)

TEST(health_follows_progress)
{
    struct world *world = world_open(mode, 2, NULL);

    expect_health(world, 0, STARTING);
    run_on(world, EVERYONE, do_ready, 0);
    eventually(cd_load(&cd_slot(&world->region, 0)->progressed));
    cd_sleep(SHORT_TIMEOUT);
    eventually(ask(world, 0, do_get_health, 0) == CORDEE_HEALTH_IDLE);

    run_on(world, RANK(0), do_step_begin, 0);
    expect_on(world, RANK(0), do_step_begin, 0, CORDEE_ERR_STATE);
    expect_health(world, 0, WORKING);
    run_on(world, RANK(0), do_lease, TEST_TIMEOUT);
    expect_health(world, 0, BUSY);
    run_on(world, RANK(0), do_release_lease, 0);
    run_on(world, RANK(0), do_step_end, 0);
    expect_health(world, 0, IDLE);

    start_alone(world, 0);
    expect_health(world, 0, WORKING);
    run_on(world, RANK(1), do_cancel, 0);
    expect_health(world, 0, FAULTED);
    expect_health(world, 1, FAULTED);
    expect_on(world, RANK(0), do_finish, 0, CORDEE_FAULT_CANCELLED);
    world_recover(world);
    eventually(ask(world, 0, do_get_health, 0) == CORDEE_HEALTH_IDLE);
    world_close(world);
}

static cordee_cause cause_of(struct world *world, int culprit)
{
    cordee_fault fault = expect_fault(world, RANK(0), CORDEE_FAULT_TIMEOUT, culprit);

    expect_health(world, 0, FAULTED);
    return fault.cause;
}

TEST(each_kind_of_hang_has_its_own_cause)
{
    struct world *world = world_open(mode, 2, NULL);

    /* Rank 1's main thread blocks, while its watchdog beats on. */
    start_alone(world, 0);
    run_on(world, RANK(0), do_set_timeout, SHORT_TIMEOUT);
    ck_assert_int_eq(cause_of(world, 1), CORDEE_CAUSE_ABSENT);
    world_recover(world);

    /* It is stopped, while nobody is waiting for it. */
    ranks_stop(&world->ranks, 1);
    run_on(world, RANK(0), do_set_timeout, SHORT_TIMEOUT);
    ck_assert_int_eq(cause_of(world, 1), CORDEE_CAUSE_STOPPED);
    ranks_continue(&world->ranks, 1);
    world_recover(world);

    /* Both stall in a step, outside any collective. */
    uint64_t begun = cd_now();
    run_on(world, RANK(0), do_step_begin, 0);
    run_on(world, RANK(1), do_step_begin, SHORT_TIMEOUT);
    ck_assert_int_eq(cause_of(world, 1), CORDEE_CAUSE_STEP);
    ck_assert_uint_ge(world->mailboxes[0].fault.time, begun + SHORT_TIMEOUT);
    world_recover(world);

    /* The reset has ended those steps. This one runs out in a wait, which is its peer's doing. */
    start_alone(world, 0);
    run_on(world, RANK(0), do_step_begin, SHORT_TIMEOUT);
    ck_assert_int_eq(cause_of(world, 1), CORDEE_CAUSE_ABSENT);
    world_close(world);
}

TEST(a_step_that_ends_or_is_leased_does_not_run_out)
{
    struct world *world = world_open(mode, 2, NULL);

    run_on(world, RANK(1), do_lease, TEST_TIMEOUT);
    run_on(world, RANK(0), do_step_begin, SHORT_TIMEOUT / 2);
    cd_sleep(SHORT_TIMEOUT);
    run_on(world, RANK(0), do_step_end, 0);
    run_on(world, RANK(1), do_release_lease, 0);
    cd_sleep(SHORT_TIMEOUT);
    run_on(world, EVERYONE, do_check, 0);
    world_close(world);
}

static cordee_header *seen;

static cordee_status do_get_header(struct rank *rank, struct mailbox *mailbox)
{
    seen->size = sizeof(*seen);
    return cordee_get_header(rank->group, (int)mailbox->argument, 0, seen);
}

/* Rank 0's header, as its peer reads it. */
static cordee_header header(struct world *world)
{
    run_on(world, RANK(1), do_get_header, 0);
    return *seen;
}

static void follow_a_failure(struct world *world, enum mode driver)
{
    world_prepare(world, driver, 3, 1000);
    run_on(world, EVERYONE, do_wait_idle, 0);
    cordee_header before = header(world);

    world_step(world);
    run_on(world, EVERYONE, do_wait_idle, 0);
    cordee_header idle = header(world);
    ck_assert_uint_eq(idle.epoch, before.epoch + 3);
    ck_assert_uint_eq(idle.completed, before.completed + 3);
    ck_assert(!idle.in_flight && !idle.first_failed && idle.error == CORDEE_OK);

    start_alone(world, 0);
    expect_on(world, RANK(0), do_wait_idle, SHORT_TIMEOUT, CORDEE_ERR_DEADLINE);
    /* On a busy GPU its kernel may not have had a turn yet. */
    for (uint64_t until = cd_now() + TEST_TIMEOUT / 2; header(world).epoch == idle.epoch;)
        expect(cd_now() < until, "the call never began");
    ck_assert_uint_eq(header(world).in_flight, driver == MODE_GRAPH ? 1 : 3);
    ck_assert_uint_eq(header(world).epoch, idle.epoch + 1);

    run_on(world, RANK(1), do_cancel, 0);
    expect_on(world, RANK(0), do_wait_idle, 0, CORDEE_FAULT_CANCELLED);
    cordee_header failed = header(world);
    ck_assert_int_eq(failed.error, CORDEE_FAULT_CANCELLED);
    ck_assert_uint_eq(failed.first_failed, idle.epoch + 1);
    ck_assert_uint_eq(failed.completed, idle.completed);
    ck_assert_uint_eq(failed.in_flight, 0);
    run_on(world, EVERYONE, do_reset, 0);
}

TEST_IN(BOTH_BACKENDS, headers_and_wait_idle_show_a_ranks_progress)
{
    seen = test_shared(sizeof(*seen));
    struct world *world = world_open(mode, 2, NULL);

    for (enum mode driver = mode; driver <= last_driver(mode); driver++)
        follow_a_failure(world, driver);
    expect_on(world, RANK(0), do_get_header, 2, CORDEE_ERR_INVALID);
    world_close(world);
}
