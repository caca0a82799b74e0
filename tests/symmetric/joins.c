/* SPDX-License-Identifier: Apache-2.0 */
/* The orderings that no accessor sees: a device's join, the handle's barrier and its signals. */
#include "tests/symmetric/rig/stage.h"

/* Gives the races that the access finds, or 0 if it is another process's. */
static uint32_t access_by(struct stage *stage, uint32_t rank, uint32_t block, enum deed deed)
{
    struct step step = {.rank = rank, .block = block, .deed = deed};

    stage_play(stage, &step, 1);
    return step.races;
}

TEST_IN(BOTH_BACKENDS, a_join_orders_a_devices_blocks)
{
    struct stage stage = stage_open(mode, 1, NULL);

    access_by(&stage, 0, 0, STORE);
    expect_ok(cordee_race_join(backend_of(mode), 0, stage.ranks->stream));
    ck_assert_uint_eq(access_by(&stage, 0, STAGE_BLOCKS - 1, LOAD), 0);
    expect_ok(cordee_race_join(backend_of(mode), 0, stage.ranks->stream));
    ck_assert_uint_eq(access_by(&stage, 0, 1, STORE), 0);
    stage_expect(&stage, CORDEE_VERDICT_CLEAN, NULL);
    test_context("a join orders nothing that comes after it");
    ck_assert_uint_eq(access_by(&stage, 0, 2, LOAD), 1);
    stage_close(&stage);
}

static cordee_status issue_handle_barrier(struct rank *rank, const cordee_call *call, void *handle)
{
    (void)rank;
    return cordee_symmetric_barrier(*(cordee_symmetric *)handle, call);
}

static cordee_status issue_signal(struct rank *rank, const cordee_call *call, void *context)
{
    cordee_symmetric handle = *(cordee_symmetric *)context;

    return rank->index == 0 ? cordee_symmetric_put(handle, 1, 0, NULL, 0, 3, call)
                            : cordee_symmetric_wait(handle, 0, 3, call);
}

static void run(struct rank *rank, enum mode mode, issue_fn *issue, cordee_symmetric handle)
{
    rank->mode = mode;
    expect_ok(mode <= MODE_RESIDENT ? issue(rank, NULL, &handle) : rank_run(rank, issue, &handle));
}

static void hand_over(struct rank *rank, void *done)
{
    struct stage stage = stage_join(rank);
    cordee_symmetric handle = stage.checked.handles[0];
    uint32_t waiter = rank->index == 1;
    cordee_ticket ticket;

    for (enum mode mode = stage.mode; mode <= (on_gpu(stage.mode) ? MODE_GRAPH : MODE_HOST);
         mode++) {
        test_context("a barrier, in %s", mode_name(mode));
        stage_next_scene(&stage);
        access_by(&stage, 0, 1, STORE);
        run(rank, mode, issue_handle_barrier, handle);
        ck_assert_uint_eq(access_by(&stage, 1, 2, STORE), 0);
        run(rank, mode, issue_handle_barrier, handle);
        ck_assert_uint_eq(access_by(&stage, 0, 3, STORE), 0);

        test_context("a signal, in %s", mode_name(mode));
        run(rank, mode, issue_signal, handle);
        ck_assert_uint_eq(access_by(&stage, 1, 4, STORE), 0);
        test_context("a signal orders one way only, in %s", mode_name(mode));
        ck_assert_uint_eq(access_by(&stage, 0, 3, LOAD), !waiter);

        test_context("a barrier orders nothing that comes after it, in %s", mode_name(mode));
        stage_next_scene(&stage);
        run(rank, mode, issue_handle_barrier, handle);
        access_by(&stage, 0, 0, STORE);
        ck_assert_uint_eq(access_by(&stage, 1, 0, LOAD), waiter);
    }
    stage_expect(&stage, CORDEE_VERDICT_RACY, NULL);
    expect_invalid(
        cordee_symmetric_wait(handle, 0, 0,
                              &(cordee_call){.size = sizeof(cordee_call), .ticket = &ticket}),
        "cannot be used on a checked buffer");
    note_meet(done, 2);
    stage_close(&stage);
}

TEST_IN(BOTH_BACKENDS, barriers_and_signals_order_processes)
{
    struct crew crew;

    crew_start(&crew, mode, 2, NULL, hand_over, test_shared(sizeof(uint32_t)));
    crew_finish(&crew);
}
