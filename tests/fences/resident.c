/* SPDX-License-Identifier: Apache-2.0 */
/* The resident kernel, which has no kernel boundary to order its commands and their news. */
#include "tests/fences/rig.h"

static const uint32_t *held;
static struct cd_hold *hold;
static _Atomic bool has_asked;

static void open_resident(size_t bytes)
{
    slow_down();
    open_team(MODE_RESIDENT, 2, bytes);
    hold = &cuda->pinned->channels[0].hold;
}

TEST_IN(ON_RESIDENT, a_command_follows_its_input)
{
    open_resident(64);
    expect_rounds(issue_sum, &load, 3, 1);
}

TEST_IN(ON_RESIDENT, a_gate_follows_its_input)
{
    uint32_t input[16];

    open_resident(sizeof(input));
    uint32_t *gate = memset(pinned(4), 0, 4);

    gpu_copy(input, load.in[0], sizeof(input));
    load.in[0] = pinned(sizeof(input));
    SIMULATOR(sim_focus)(SIM_STALE, load.in[0], sizeof(input));
    team->ranks[0].call.gate = gate;
    team->ranks[0].call.gate_value = 1;
    start(0, issue_sum, &load);
    start(1, issue_sum, &load);
    cd_sleep(CORDEE_MS(20));
    memcpy(load.in[0], input, sizeof(input));
    cd_release(gate, 1);
    team_finish(team, CORDEE_OK);
    expect(holds(load.out[0], 3), "a wrong sum");
}

/* Block 0 of the second call reads what block 1 of the first wrote. */
static cordee_status issue_chain(struct rank *rank, const cordee_call *call, void *unused)
{
    int r = rank->index;

    (void)unused;
    expect_ok(issue_sum(rank, call, &load));
    return cordee_allreduce(rank->group, load.out[r] + BULK / 4 - 4, load.in[r], 4, CORDEE_F32,
                            CORDEE_SUM, call);
}

TEST_IN(ON_RESIDENT, a_queued_command_follows_the_one_before)
{
    open_resident(BULK);
    SIMULATOR(sim_focus)(SIM_NO_RACES, load.out[0], BULK);
    start_alone(issue_chain, NULL);
    start(1, issue_chain, NULL);
    team_finish(team, CORDEE_OK);
}

/* The stores are held, and the invariant asked, from when rank 0's kernel is waiting in the call.
 */
static void run_holding(issue_fn *issue, const void *word, size_t bytes, bool (*invariant)(void))
{
    start_alone(issue, &load);
    SIMULATOR(sim_hold_stores)(word, bytes);
    SIMULATOR(sim_assert)(invariant);
    start(1, issue, &load);
    team_finish(team, CORDEE_OK);
}

static bool completion_follows_word(void)
{
    return port->succeeded < port->head || *held != PINNED_WORD;
}

static void complete_with_held(const uint32_t *word)
{
    held = word;
    run_holding(issue_sum, held, 4, completion_follows_word);
}

TEST_IN(ON_RESIDENT, a_completion_follows_the_outputs)
{
    open_resident(16);
    complete_with_held(load.out[0] = pinned(16));
}

TEST_IN(ON_RESIDENT, a_completion_follows_the_done_word)
{
    open_resident(8);
    complete_with_held(team->ranks[0].call.done = pinned(4));
}

static bool parking_follows_completion(void)
{
    return !cd_cuda_is_parked(cuda, 0) || port->succeeded == port->head;
}

TEST_IN(ON_RESIDENT, parking_follows_every_completion)
{
    open_resident(8);
    gpu_synchronize();
    run_holding(issue_barrier, &port->succeeded, 8, parking_follows_completion);
    gpu_synchronize();
}

/* Plays cd_cuda_hold() at the last moment at which that finds the kernel staying. */
static bool stays_once_asked(void)
{
    if (!has_asked && hold->leaving == cuda->channels[0].launches) {
        hold->awaited = port->head + 1;
        has_asked = true;
    }
    return !cd_cuda_is_parked(cuda, 0);
}

TEST_IN(ON_RESIDENT, a_kernel_that_a_stream_counts_on_stays)
{
    open_resident(8);
    gpu_synchronize();
    run_holding(issue_barrier, &hold->leaving, 8, stays_once_asked);
    eventually(has_asked);
    cd_sleep(CORDEE_MS(100));
}

/* The stream's barrier is put behind the command, and its copy behind both. */
static void *copy_behind_command(cordee_status wanted)
{
    void *copy = buffer_alloc(MODE_STREAM, load.bytes);
    cordee_call call = stream_call(0);

    start_alone(issue_sum, &load);
    expect_ok(cordee_barrier(team->groups[0], &call));
    gpu_copy_on(call.stream, copy, load.out[0], load.bytes);
    start(1, issue_sum, &load);
    team_finish(team, wanted);
    call.stream = team->ranks[1].stream;
    expect_status(cordee_barrier(team->groups[1], &call), wanted);
    gpu_drain(team->ranks[0].stream);
    return copy;
}

TEST_IN(ON_RESIDENT, a_stream_call_follows_a_commands_output)
{
    open_resident(64);
    expect(holds(copy_behind_command(CORDEE_OK), 3), "the stream did not see the sum");
}

TEST_IN(ON_RESIDENT, a_stream_call_follows_a_commands_zeros)
{
    open_resident(64);
    load.out[0] = load.in[0];
    team->ranks[1].call.tag = 1;
    expect(holds_zeros(copy_behind_command(CORDEE_FAULT_MISMATCH)), "the stream did not see zeros");
}
