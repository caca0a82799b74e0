/* SPDX-License-Identifier: Apache-2.0 */
/* Posted transfers, which pass between the host, streams, batches and several progress kernels. */
#include "tests/fences/rig.h"

#define RECEIVES 2 /* rank 0's pair for those from rank 1 */

static struct cd_board *board;
static uint32_t *marker;

static void open_posts(size_t bytes)
{
    open_team(MODE_STREAM, 2, bytes);
    board = &cuda->pinned->channels[0].board;
    block_monitor();
}

/* Its kernel stays until the post has ended, and moves any other meanwhile. */
static void wait_on(int spare, cordee_ticket ticket)
{
    expect_ok(cordee_stream_wait(team->groups[0], ticket, spare_stream(spare)));
}

/* Posts a receive, and returns once only a wait on spare stream 0 is left to move it. */
static cordee_ticket leave_a_waiter(void)
{
    cordee_ticket ticket = post(0, CORDEE_RECEIVE, spare_stream(0));
    const uint32_t *serial = &cuda->channels[0].serials;

    gpu_drain(cuda->channels[0].beside);
    wait_on(0, ticket);
    eventually(cd_load(&board->waited[*serial % CD_SERIALS]) == *serial);
    return ticket;
}

static void peer_does(cordee_direction direction)
{
    expect_ok(transfer(1, direction, stream_call(1)));
    gpu_drain(team->ranks[1].stream);
}

static void expect_sent(void)
{
    peer_does(CORDEE_RECEIVE);
    expect(load_holds(&load, &team->ranks[1], load.out[1], 1 << 0, 1), "the peer got other data");
}

TEST_IN(ON_STREAM, a_link_follows_its_node)
{
    open_posts(KIB(1));
    leave_a_waiter();
    SIMULATOR(sim_focus)(SIM_STALE, cuda->pool.slabs, cuda->pool.total * sizeof(*cuda->pool.slabs));
    cd_sleep(CORDEE_MS(20));
    post(0, CORDEE_SEND, spare_stream(1));
    expect_sent();
}

TEST_IN(ON_STREAM, a_send_follows_its_streams_work)
{
    open_posts(KIB(1));
    void *buffer = buffer_alloc(mode, load.bytes), *input = load.in[0];

    leave_a_waiter();
    post(0, CORDEE_SEND, spare_stream(1));
    expect_sent();
    gpu_delay(spare_stream(1), CORDEE_MS(20));
    gpu_copy_on(spare_stream(1), buffer, input, load.bytes);
    load.in[0] = buffer;
    post(0, CORDEE_SEND, spare_stream(1));
    expect_sent();
}

TEST_IN(ON_STREAM, a_claim_follows_its_last_holder)
{
    open_posts(KIB(1));
    struct cd_pipe_end *end = &channel->pipe_ends[0][RECEIVES];

    SIMULATOR(sim_focus)(SIM_NO_RACES, &end->tag, sizeof(end->tag));
    wait_on(1, leave_a_waiter());
    cordee_ticket second = post(0, CORDEE_RECEIVE, spare_stream(2));

    wait_on(0, second);
    wait_on(1, second);
    wait_on(2, second);
    cd_sleep(CORDEE_MS(20));
    peer_does(CORDEE_SEND);
    cd_sleep(CORDEE_MS(20));
    peer_does(CORDEE_SEND);
    expect_ok(cordee_wait(team->groups[0], second));
}

static bool end_follows_zeros(void)
{
    return !board->ends[RECEIVES][0] || !*load.out[0];
}

TEST_IN(ON_STREAM, a_failed_posts_end_follows_its_zeros)
{
    open_posts(16);
    load.out[0] = pinned(16);
    SIMULATOR(sim_hold_stores)(load.out[0], 8);
    SIMULATOR(sim_assert)(end_follows_zeros);
    cordee_ticket ticket = leave_a_waiter();

    expect_ok(cordee_cancel(team->groups[0]));
    gpu_drain(spare_stream(0));
    expect_status(cordee_wait(team->groups[0], ticket), CORDEE_FAULT_CANCELLED);
}

static bool stream_follows_board(void)
{
    return (uint32_t)board->ends[RECEIVES][0] >= *marker;
}

/* The wait for a send that never ends moves some of the receives for their own waits. */
TEST_IN(ON_STREAM, a_streams_wait_ends_after_the_host_can_tell)
{
    open_posts(8);
    marker = memset(pinned(4), 0, 4);
    void *large = buffer_alloc(mode, CD_PAIR_BYTES);
    const cordee_transfer endless = {CORDEE_SEND, 1, large, CD_PAIR_BYTES};
    cordee_ticket ticket = 0;
    const cordee_call call = {.size = sizeof(call),
                              .driver = CORDEE_DRIVER_STREAM,
                              .flags = CORDEE_ASYNC,
                              .stream = spare_stream(0),
                              .ticket = &ticket};

    expect_ok(cordee_sendrecv(team->groups[0], &endless, 1, &call));
    wait_on(0, ticket);
    SIMULATOR(sim_hold_stores)(board->ends[RECEIVES], 8);
    SIMULATOR(sim_assert)(stream_follows_board);
    for (uint32_t count = 1; count <= 4 * ROUNDS; count++) {
        wait_on(1, post(0, CORDEE_RECEIVE, spare_stream(1)));
        gpu_store(spare_stream(1), marker, count);
        gpu_drain(cuda->channels[0].beside);
        peer_does(CORDEE_SEND);
        gpu_drain(spare_stream(1));
    }
}

/* The second of two receives must take the second message, and so know of the first's slot. */
static void expect_second_message(void)
{
    cd_sleep(CORDEE_MS(20));
    peer_does(CORDEE_SEND);
    cd_sleep(CORDEE_MS(20));
    load.salt++;
    load_fill(&load, &team->ranks[1]);
    peer_does(CORDEE_SEND);
    gpu_drain(team->ranks[0].stream);
    gpu_drain(spare_stream(0));
    expect(holds(load.out[0], 1 << 1), "the second receive got other data");
}

TEST_IN(ON_STREAM, a_batch_finds_the_pipe_as_a_post_left_it)
{
    open_posts(KIB(1));
    SIMULATOR(sim_focus)(SIM_STALE, &channel->pipe_ends[0][RECEIVES].slots, 8);
    leave_a_waiter();
    expect_ok(transfer(0, CORDEE_RECEIVE, stream_call(0)));
    expect_second_message();
}

TEST_IN(ON_STREAM, a_post_finds_the_pipe_as_a_batch_left_it)
{
    open_posts(KIB(1));
    SIMULATOR(sim_focus)(SIM_STALE, &channel->pipe_ends[0][RECEIVES].slots, 8);
    expect_ok(transfer(0, CORDEE_RECEIVE, stream_call(0)));
    leave_a_waiter();
    expect_second_message();
}

/* The waiter sees nothing of the message until it has heard of the close. */
TEST_IN(ON_STREAM, a_close_follows_all_that_was_sent)
{
    open_posts(KIB(1));
    struct cd_inbox *inbox = (struct cd_inbox *)cuda->scratch[0].on_device;

    SIMULATOR(sim_focus)(SIM_STALE, &inbox->pipe_marks[1][0].filled, 8);
    cordee_ticket ticket = leave_a_waiter();

    peer_does(CORDEE_SEND);
    rank_leave(&team->ranks[1]);
    expect_ok(cordee_wait(team->groups[0], ticket));
    expect(holds(load.out[0], 1 << 1), "the receive got other data");
}
