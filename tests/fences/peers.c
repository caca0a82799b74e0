/* SPDX-License-Identifier: Apache-2.0 */
/* What one GPU hands to another: rounds, pipes, puts, offers, and scratch that it has wiped. */
#include "tests/fences/rig.h"

extern const char barriers_image[];

static void *symmetric[2];
static cordee_symmetric handles[2];

TEST_IN(ON_STREAM, a_round_follows_its_data)
{
    open_team(mode, 3, BULK);
    expect_rounds(issue_sum, &load, 7, 1);
}

static cordee_status issue_send(struct rank *rank, const cordee_call *call, void *unused)
{
    (void)unused;
    return transfer(rank->index, rank->index ? CORDEE_SEND : CORDEE_RECEIVE, *call);
}

TEST_IN(ON_STREAM, a_slot_follows_its_data)
{
    open_team(mode, 2, KIB(100));
    expect_rounds(issue_send, NULL, 1 << 1, 1);
}

static cordee_status issue_put(struct rank *rank, const cordee_call *call, void *unused)
{
    (void)unused;
    if (rank->index)
        return cordee_symmetric_put(handles[1], 0, 0, load.in[1], BULK, 0, call);
    expect_ok(cordee_symmetric_wait(handles[0], 1, 0, call));
    gpu_use(0);
    gpu_copy_on(rank->stream, load.out[0], symmetric[0], BULK);
    return CORDEE_OK;
}

TEST_IN(ON_STREAM, a_signal_follows_every_blocks_put)
{
    open_team(mode, 2, BULK);
    share_buffers(team, BULK, symmetric, handles);
    expect_rounds(issue_put, NULL, 1 << 1, 1);
}

/* The second call offers what the first has just written. */
static cordee_status issue_chain(struct rank *rank, const cordee_call *call, void *reduction)
{
    int r = rank->index;

    expect_ok(cordee_allreduce(rank->group, load.in[r], symmetric[r], BULK / 4, CORDEE_F32,
                               CORDEE_SUM, call));
    return cordee_allreduce(rank->group, symmetric[r], load.out[r], BULK / 4, CORDEE_F32,
                            *(const cordee_reduction *)reduction, call);
}

TEST_IN(ON_STREAM, an_offer_follows_its_source)
{
    open_team(mode, 2, BULK);
    share_buffers(team, BULK, symmetric, handles);
    /* A sum has a kernel of its own. */
    expect_rounds(issue_chain, &(cordee_reduction){CORDEE_SUM}, 3, 2);
    expect_rounds(issue_chain, &(cordee_reduction){CORDEE_AVG}, 3, 1);
}

static cordee_status issue_two(struct rank *rank, const cordee_call *call, void *unused)
{
    (void)unused;
    expect_ok(cordee_barrier(rank->group, call));
    return issue_sum(rank, call, &load);
}

/* The sum has been taken from the ring before the window is written, and runs afterwards. */
TEST_IN(ON_RESIDENT, a_windows_id_follows_its_bases)
{
    slow_down();
    open_team(mode, 2, BULK);
    share_buffers(team, BULK, symmetric, handles);
    SIMULATOR(sim_focus)(SIM_NO_RACES, &cuda->state->windows[0].bytes, 8);
    start_alone(issue_two, NULL);
    cd_cuda_publish_window(&cuda->base, 0);
    start(1, issue_two, NULL);
    team_finish(team, CORDEE_OK);
}

TEST_IN(ON_STREAM, a_scrub_comes_before_the_peers_next_packet)
{
    const uint64_t sequences[CORDEE_MAX_CHANNELS] = {CD_SCRUB_PERIOD - 1};
    cordee_device_handle device_handles[2];
    int calls = 3; /* of which two scrub */

    open_team(mode, 2, 4);
    void *kernel = gpu_load(barriers_image, "barriers");
    struct cd_inbox *inbox = (struct cd_inbox *)cuda->scratch[0].on_device;

    for (int r = 0; r < 2; r++) {
        expect_ok(cd_cuda_arm(team->groups[r]->backend, sequences));
        expect_ok(cordee_get_device_handle(team->groups[r], 0, CORDEE_DEVICE_PROTOCOL,
                                           &device_handles[r]));
    }
    SIMULATOR(sim_focus)(SIM_NO_RACES, &inbox->marks[0][1][0], sizeof(struct cd_mark));
    for (int r = 0; r < 2; r++)
        gpu_launch(team->ranks[r].stream, kernel, 1, 64, (void *[]){&device_handles[r], &calls});
    team_finish(team, CORDEE_OK);
}
