/* SPDX-License-Identifier: Apache-2.0 */
/* What a waiting call tells the host, and what a failing one does before its zeros. */
#include "tests/fences/rig.h"

#define ODD_TIMEOUT (TEST_TIMEOUT + 1)

static uint32_t *marker;
static const uint64_t *quit;

static void fail_alone(issue_fn *issue, void *context)
{
    start_alone(issue, context);
    expect_ok(cordee_cancel(team->groups[0]));
    expect_status(rank_finish(&team->ranks[0]), CORDEE_FAULT_CANCELLED);
}

static bool wait_is_whole(void)
{
    return !port->wait.awaited || port->wait.timeout == ODD_TIMEOUT;
}

TEST_IN(ON_STREAM, a_wait_is_published_whole)
{
    open_team(mode, 2, 4);
    team->ranks[0].call.timeout = ODD_TIMEOUT;
    SIMULATOR(sim_hold_stores)(&port->wait.timeout, 8);
    SIMULATOR(sim_assert)(wait_is_whole);
    fail_alone(issue_barrier, NULL);
}

static bool latch_is_whole(void)
{
    return !(port->latch.op || port->latch.kind) || port->latch.sequence;
}

/* Readers test either of its first words, so each must come after the rest by itself. */
static void fail_with_one_held(const uint32_t *word)
{
    SIMULATOR(sim_hold_stores)(word, 4);
    SIMULATOR(sim_hold_stores)(&port->latch.sequence, 8);
    SIMULATOR(sim_assert)(latch_is_whole);
    team->ranks[1].call.tag = 1;
    team_run(team, issue_barrier, NULL, CORDEE_FAULT_MISMATCH);
}

TEST_IN(ON_STREAM, a_latchs_op_follows_the_rest)
{
    open_team(mode, 2, 4);
    fail_with_one_held(&port->latch.kind);
}

TEST_IN(ON_STREAM, a_latchs_kind_follows_the_rest)
{
    open_team(mode, 2, 4);
    fail_with_one_held(&port->latch.op);
}

static bool zeros_follow_quit(void)
{
    return *load.out[0] || *quit;
}

TEST_IN(ON_STREAM, zeros_follow_the_quit_words)
{
    void *symmetric[2];
    cordee_symmetric handles[2];

    open_team(mode, 2, 8);
    share_buffers(team, BULK, symmetric, handles);
    load.out[0] = pinned(8);
    quit = ((struct cd_inbox *)cuda->scratch[1].on_device)->quit;
    SIMULATOR(sim_hold_stores)(quit, 8);
    SIMULATOR(sim_hold_stores)(&port->latch, sizeof(port->latch));
    SIMULATOR(sim_hold_stores)(&port->wait, sizeof(port->wait));
    SIMULATOR(sim_assert)(zeros_follow_quit);
    start(0, issue_sum, &load);
    cd_sleep(CORDEE_MS(50));
    expect_ok(cordee_cancel(team->groups[0]));
    expect_status(rank_finish(&team->ranks[0]), CORDEE_FAULT_CANCELLED);
    expect(holds_zeros(load.out[0]), "the output is not zeros");
}

/* In packets, which have no fence of their own. */
TEST_IN(ON_STREAM, zeros_follow_every_blocks_loads)
{
    open_team(mode, 2, KIB(4));
    load.out[0] = load.in[0];
    SIMULATOR(sim_focus)(SIM_NO_RACES, load.in[0], load.bytes);
    fail_alone(issue_sum, &load);
    expect(holds_zeros(load.out[0]), "the output is not zeros");
}

static bool end_follows_latch(void)
{
    return *marker != 1 || port->latch.kind;
}

/* The kernel that finds the mismatch stays, for a post that its stream never reaches. */
TEST_IN(ON_STREAM, a_call_ends_after_another_kernels_latch)
{
    open_team(mode, 2, 4);
    marker = pinned(4);
    block_monitor();
    SIMULATOR(sim_hold_stores)(&port->latch, sizeof(port->latch));
    SIMULATOR(sim_hold_stores)(&cuda->pinned->channels[0].board, sizeof(struct cd_board));
    SIMULATOR(sim_assert)(end_follows_latch);
    start_alone(issue_barrier, NULL);
    gpu_store(team->ranks[0].stream, marker, 1);
    post(0, CORDEE_RECEIVE, spare_stream(0));
    gpu_drain(cuda->channels[0].beside);
    cordee_ticket never = post(0, CORDEE_RECEIVE, cuda->channels[0].backgrounds[0]);

    expect_ok(cordee_stream_wait(team->groups[0], never, spare_stream(0)));
    team->ranks[1].call.tag = 1;
    post(1, CORDEE_SEND, team->ranks[1].stream);
    expect_status(rank_finish(&team->ranks[0]), CORDEE_FAULT_MISMATCH);
}

/* The waiter sees nothing of its peer's signature until it has heard of the close. */
TEST_IN(ON_STREAM, a_close_follows_all_that_was_sent)
{
    open_team(mode, 2, 4);
    struct cd_inbox *inbox = (struct cd_inbox *)cuda->scratch[0].on_device;

    SIMULATOR(sim_focus)(SIM_STALE, &inbox->marks[1][1][0], sizeof(struct cd_mark));
    start_alone(issue_barrier, NULL);
    expect_ok(rank_run(&team->ranks[1], issue_barrier, NULL));
    rank_leave(&team->ranks[1]);
    expect_ok(rank_finish(&team->ranks[0]));
}
