/* SPDX-License-Identifier: Apache-2.0 */
/* Faults that a caller raises, and how a caller is told of one. */
#include <signal.h>
#include <string.h>

#include "tests/faults/rig/seams.h"

TEST(an_abort_reaches_waiting_peers_with_its_reason)
{
    struct cast *cast = cast_open(mode, 3, NULL);

    cue(cast, RANK(0) | RANK(1), act_step, 0);
    await_waiting(cast, 0, 0);
    await_waiting(cast, 1, 0);
    play(cast, RANK(2), act_abort, 0);
    hear(cast, RANK(0) | RANK(1), CORDEE_FAULT_ABORTED);
    ck_assert_uint_lt(cast->parts[0].took, PROMPTLY);
    expect_contains(cast->parts[0].error, "rank 2");
    expect_contains(cast->parts[1].error, ABORT_REASON);

    /* The first fault stays. */
    play(cast, RANK(0), act_cancel, 0);
    cordee_fault fault = expect_fault(cast, EVERYONE, CORDEE_FAULT_ABORTED, 2);
    ck_assert_str_eq(fault.reason, ABORT_REASON);
    cast_recover(cast);
    cast_close(cast);
}

static cordee_group *interrupted;

/* NOLINTBEGIN(bugprone-signal-handler,cert-sig30-c): that these are safe is what is tested */
static void on_signal(int number)
{
    if (number == SIGUSR1)
        cordee_cancel(interrupted);
    else
        cordee_abort(interrupted, "on a signal");
}
/* NOLINTEND(bugprone-signal-handler,cert-sig30-c) */

static cordee_status act_catch_signals(struct rank *rank, struct part *part)
{
    struct sigaction action = {.sa_handler = on_signal};

    (void)part;
    interrupted = rank->group;
    ck_assert(!sigaction(SIGUSR1, &action, NULL) && !sigaction(SIGUSR2, &action, NULL));
    return CORDEE_OK;
}

TEST(a_signal_handler_can_end_the_call_that_it_interrupts)
{
    struct cast *cast = cast_open(mode, 2, NULL);

    cast->script.blocking = true;
    play(cast, EVERYONE, act_prepare, 0);
    play(cast, RANK(1), act_catch_signals, 0);
    cue(cast, RANK(1), act_step, 0);
    await_waiting(cast, 1, 0);
    kill(cast->crew.pids[1], SIGUSR1);
    hear(cast, RANK(1), CORDEE_FAULT_CANCELLED);
    cast_recover(cast);

    /* Now at any point of a call. */
    for (uint64_t round = 0; round < 30; round++) {
        cue(cast, EVERYONE, act_loop, 0);
        cd_sleep(CD_US(50) * round);
        kill(cast->crew.pids[1], SIGUSR2);
        hear(cast, EVERYONE, CORDEE_FAULT_ABORTED);
        ck_assert_str_eq(expect_fault(cast, EVERYONE, CORDEE_FAULT_ABORTED, 1).reason,
                         "on a signal");
        cast_recover(cast);
    }
    cast_close(cast);
}

TEST(poison_is_permanent_and_keeps_its_first_reason)
{
    static act_fn *const refused[] = {act_step,  act_check, act_reset,      act_suspend,
                                      act_ready, act_lease, act_step_begin, act_wait_idle};
    struct cast *cast = cast_open(mode, 2, NULL);

    start_alone(cast, 0);
    play(cast, RANK(1), act_poison, (uintptr_t) "first");
    play(cast, RANK(1), act_poison, (uintptr_t) "second");
    play_to(cast, RANK(0), act_finish, 0, CORDEE_FAULT_POISONED);
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        play_to(cast, RANK(1), refused[i], TEST_TIMEOUT, CORDEE_FAULT_POISONED);
        expect_contains(cast->parts[1].error, "(first); restart the worker");
    }
    play_to(cast, RANK(0), act_reset, 0, CORDEE_FAULT_POISONED);

    cordee_fault fault = expect_fault(cast, EVERYONE, CORDEE_FAULT_POISONED, 1);
    ck_assert_int_eq(fault.remedy, CORDEE_REMEDY_RESTART);
    ck_assert_str_eq(fault.reason, "first");
    cast_close(cast);
}

struct listener {
    uint32_t faults;
    uint32_t returns;
    cordee_fault last;
    bool resets;
};

/* Each process has its own. */
static struct listener *listener;
static cordee_group *listened_to;

static void on_fault(const cordee_fault *fault, void *context)
{
    ck_assert_ptr_eq(context, &listener);
    listener->last = *fault;
    note_post(&listener->faults);
    if (listener->resets)
        expect_ok(cordee_reset(&listened_to, 1, 0));
    note_post(&listener->returns);
}

static cordee_status act_listen(struct rank *rank, struct part *part)
{
    listener = (struct listener *)(uintptr_t)part->argument + rank->index;
    listened_to = rank->group;
    return CORDEE_OK;
}

static struct cast *open_with_listeners(enum mode mode, struct listener **listeners)
{
    *listeners = test_shared(2 * sizeof(**listeners));
    struct cast *cast =
        cast_open(mode, 2, &(cordee_options){.on_fault = on_fault, .on_fault_context = &listener});

    play(cast, EVERYONE, act_listen, (uintptr_t)*listeners);
    return cast;
}

static cordee_status act_cancel_and_leave(struct rank *rank, struct part *part)
{
    CD_TRY(act_cancel(rank, part));
    return act_destroy(rank, part);
}

TEST(the_callback_runs_once_for_each_fault)
{
    struct listener *listeners;
    struct cast *cast = open_with_listeners(mode, &listeners);

    play(cast, RANK(1), act_abort, 0);
    cordee_fault fault = expect_fault(cast, EVERYONE, CORDEE_FAULT_ABORTED, 1);
    cd_sleep(SHORT_TIMEOUT);
    cast_recover(cast);
    for (int r = 0; r < 2; r++) {
        note_await(&listeners[r].returns, 1);
        ck_assert_uint_eq(listeners[r].faults, 1);
        ck_assert_mem_eq(&listeners[r].last, &fault, sizeof(fault));
    }

    /* Also for one that is over, and one whose rank has left, before any watchdog has ticked. */
    play(cast, EVERYONE, act_hold_watchdog, true);
    play(cast, EVERYONE, act_reset, 0);
    note_await(&listeners[0].returns, 2);
    play(cast, EVERYONE, act_hold_watchdog, false);
    play(cast, RANK(0), act_cancel_and_leave, 0);
    ck_assert_uint_eq(listeners[0].faults, 3);
    note_await(&listeners[1].returns, 3);
    cast_close(cast);
    ck_assert_uint_eq(listeners[1].faults, 3);
}

TEST(the_callback_may_reset)
{
    struct listener *listeners;
    struct cast *cast = open_with_listeners(mode, &listeners);

    listeners[0].resets = listeners[1].resets = true;
    cast_stage(cast, mode, 1, 1000);
    cast->script.blocking = true;
    play(cast, EVERYONE, act_prepare, 0);
    for (uint32_t round = 1; round <= 5; round++) {
        cue(cast, RANK(0), act_step, 0);
        await_waiting(cast, 0, 0);
        play(cast, RANK(1), act_abort, 0);
        hear(cast, RANK(0), CORDEE_FAULT_ABORTED);
        note_await(&listeners[0].returns, round);
        note_await(&listeners[1].returns, round);
        cast_step(cast);
    }
    cast_close(cast);
    ck_assert(listeners[0].faults == 5 && listeners[1].faults == 5);
}

static cordee_status act_abort_rudely(struct rank *rank, struct part *part)
{
    (void)part;
    return cordee_abort(rank->group, "\"quoted\" %s%n\ncordee: forged\x1b[2J");
}

TEST(a_reason_stays_one_line_of_the_log)
{
    struct cast *cast = cast_open(mode, 2, &(cordee_options){.log = CORDEE_LOG_STDERR});

    play(cast, EVERYONE, act_keep_log, 0);
    play(cast, RANK(1), act_abort_rudely, 0);
    cast_close(cast);

    const char *log = log_of(0);
    expect_contains(log, "\"quoted\" %s%n cordee: forged [2J; reset the group");
    ck_assert_ptr_eq(strchr(log, '\n'), log + strlen(log) - 1);
}
