/* SPDX-License-Identifier: Apache-2.0 */
/* Posted transfers move with no further call, and pair up in order however they were batched. */
#include <stdlib.h>

#include "service/group/group.h"
#include "tests/calls/rig.h"
#include "tests/support/ranks.h"

#define BOTH_DRIVERS (ON_HOST | ON_STREAM)

TEST_IN(BOTH_DRIVERS, either_end_moves_with_no_further_call_from_its_poster)
{
    struct team *team = team_create(mode, 2, NULL);

    for (int waiter = 0; waiter < 2; waiter++) {
        struct words words[2] = {words_of(mode, LARGE, 5), words_of(mode, LARGE, 0)};
        const cordee_direction ways[2] = {CORDEE_SEND, CORDEE_RECEIVE};
        cordee_ticket idle = post(&team->ranks[!waiter], ways[!waiter], waiter, words[!waiter]);

        /* Whatever the post started has parked by now. */
        cd_sleep(CORDEE_MS(50));
        expect_ok(cordee_wait(team->groups[waiter],
                              post(&team->ranks[waiter], ways[waiter], !waiter, words[waiter])));
        expect_ok(cordee_wait(team->groups[!waiter], idle));
        expect_words(words[1], 5, 1);
    }
    team_destroy(team);
}

/* Two processes, whose context is a note. */
static void run_pair(enum mode mode, ranks_fn *body)
{
    struct ranks ranks;

    ranks_start(&ranks, mode, 2, &(cordee_options){.timeout = CORDEE_SECONDS(10)}, body,
                test_shared(sizeof(uint32_t)));
    ranks_finish(&ranks);
}

#define QUEUES 4

static void send_behind_a_replay(struct rank *rank, void *replays)
{
    expect_ok(rank_join(rank));
    uint32_t *word = gpu_alloc(ALLOC_PINNED, sizeof(*word));
    struct words sum = words_of(rank->mode, 64, 1);

    gpu_capture_begin(gpu_stream(0));
    expect_ok(sum_on(rank, sum, call_on(rank, gpu_stream(0), 0, NULL)));
    gpu_store(gpu_stream(0), word, 1); /* it waits in the queue, and holds up what follows */
    void *graph = gpu_capture_end(gpu_stream(0));

    /* One of these streams shares its queue with the one that the monitor uses. */
    for (uint32_t i = 0; i < QUEUES; i++) {
        struct words large = words_of(rank->mode, LARGE, rank->index ? 0 : 5);

        if (rank->index)
            note_await(replays, i + 1);
        cordee_ticket ticket =
            post(rank, rank->index ? CORDEE_RECEIVE : CORDEE_SEND, !rank->index, large);

        if (rank->index)
            expect_ok(cordee_wait(rank->group, ticket));
        else
            cd_sleep(CORDEE_MS(50)); /* longer than any one kernel stays for it */
        gpu_replay(gpu_stream((int)i), graph);
        if (!rank->index)
            note_post(replays);
        gpu_drain(gpu_stream((int)i));
        expect_ok(cordee_check(rank->group));
        expect_ok(cordee_wait(rank->group, ticket));
        expect_words(large, 5, 1);
    }
    expect_words(sum, 1 << QUEUES, 1 << QUEUES);
    gpu_graph_free(graph);
}

/* With one queue, no launch can get past the replay. */
TEST_IN(ON_STREAM, a_replay_that_waits_for_a_posts_receiver_does_not_hold_the_post_up)
{
    static const char *const queues[] = {"4", "1"};

    for (size_t i = 0; i < COUNT_OF(queues); i++) {
        test_choose_queues(queues[i]);
        run_pair(mode, send_behind_a_replay);
    }
}

/* Each of these may wait for the replay, and keep the monitor out of the driver meanwhile. */
enum blocker {
    FREE_MEMORY,
    LOAD_KERNEL,
    FREE_GRAPH,
    BLOCKERS
};

static void send_while_the_driver_is_held(struct rank *rank, void *replays)
{
    expect_ok(rank_join(rank));
    for (enum blocker blocker = 0; blocker < BLOCKERS; blocker++) {
        struct words sum = words_of(rank->mode, 64, 1);
        struct words large = words_of(rank->mode, LARGE, rank->index ? 0 : 5);
        void *spare = gpu_alloc(ALLOC_PLAIN, 1 << 22);

        test_context("blocker %d", blocker);
        gpu_capture_begin(rank->stream);
        expect_ok(sum_on(rank, sum, call_on(rank, rank->stream, 0, NULL)));
        void *graph = gpu_capture_end(rank->stream);

        if (rank->index) {
            note_await(replays, blocker + 1);
            /* The first is longer than a kernel stays for a replay that has not begun. */
            cd_sleep(blocker ? LATE : CORDEE_MS(1300));
            expect_ok(cordee_wait(rank->group, post(rank, CORDEE_RECEIVE, 0, large)));
        } else {
            gpu_delay(rank->stream, CORDEE_MS(50));
            post(rank, CORDEE_SEND, 1, large);
            gpu_delay(rank->stream, CORDEE_MS(50));
            note_post(replays);
        }
        gpu_replay(rank->stream, graph);
        if (blocker == LOAD_KERNEL)
            gpu_run_new_kernel();
        if (blocker != FREE_MEMORY)
            gpu_graph_free(graph);
        gpu_free(ALLOC_PLAIN, spare, 1 << 22);
        expect_ok(cordee_flush(rank->group));
        expect_words(large, 5, 1);
        expect_words(sum, 2, 2);
        if (blocker == FREE_MEMORY)
            gpu_graph_free(graph);
    }
}

TEST_IN(ON_STREAM, a_post_moves_while_its_process_waits_in_the_driver_for_a_replay)
{
    run_pair(mode, send_while_the_driver_is_held);
}

static void send_from_before_the_first_capture(struct rank *rank, void *unused)
{
    (void)unused;
    expect_ok(rank_join(rank));
    struct words sum = words_of(rank->mode, 64, 1);
    struct words large = words_of(rank->mode, LARGE, rank->index ? 0 : 5);
    void *spare = gpu_alloc(ALLOC_PLAIN, 1 << 22), *other = gpu_stream(2);

    if (rank->index) {
        cd_sleep(2 * LATE);
        expect_ok(cordee_wait(rank->group, post(rank, CORDEE_RECEIVE, 0, large)));
    } else {
        gpu_delay(rank->stream, LATE); /* so the monitor finds nothing to do while it still can */
        post(rank, CORDEE_SEND, 1, large);
    }
    gpu_capture_begin(other);
    expect_ok(sum_on(rank, sum, call_on(rank, other, 0, NULL)));
    gpu_replay(other, gpu_capture_end(other));
    gpu_free(ALLOC_PLAIN, spare, 1 << 22);
    expect_ok(cordee_flush(rank->group));
    expect_words(large, 5, 1);
    expect_words(sum, 2, 2);
}

TEST_IN(ON_STREAM, so_does_a_post_from_before_the_first_capture)
{
    run_pair(mode, send_from_before_the_first_capture);
}

#define ROUNDS 24

/* The stream's wait brings a second kernel, which moves the first post and leaves after it. */
static void receive_two_while_the_driver_is_held(struct rank *rank, void *replays)
{
    expect_ok(rank_join(rank));
    cordee_direction way = rank->index ? CORDEE_SEND : CORDEE_RECEIVE;
    struct words sum = words_of(rank->mode, 64, 1);
    void *other = gpu_stream(2);

    gpu_capture_begin(rank->stream);
    expect_ok(sum_on(rank, sum, call_on(rank, rank->stream, 0, NULL)));
    void *graph = gpu_capture_end(rank->stream);

    for (uint32_t round = 1; round <= ROUNDS; round++) {
        struct words first = words_of(rank->mode, LARGE, rank->index ? 5 : 0);
        struct words second = words_of(rank->mode, LARGE, rank->index ? 9 : 0);
        void *spare = gpu_alloc(ALLOC_PLAIN, 1 << 22);

        if (rank->index) {
            note_await(replays, round);
            cd_sleep(CORDEE_MS(20));
        }
        cordee_ticket early = post(rank, way, !rank->index, first);
        cordee_ticket late = post(rank, way, !rank->index, second);

        if (rank->index)
            expect_ok(cordee_wait(rank->group, late));
        else
            expect_ok(cordee_stream_wait(rank->group, early, other));
        gpu_replay(rank->stream, graph);
        if (!rank->index)
            note_post(replays);
        gpu_free(ALLOC_PLAIN, spare, 1 << 22);
        expect_ok(cordee_flush(rank->group));
        expect_words(first, 5, 1);
        expect_words(second, 9, 1);
    }
    expect_words(sum, 1 << ROUNDS, 1 << ROUNDS);
    gpu_graph_free(graph);
}

TEST_IN(ON_STREAM, so_does_a_post_behind_one_that_a_stream_waits_for)
{
    run_pair(mode, receive_two_while_the_driver_is_held);
}

TEST_IN(BOTH_DRIVERS, a_pair_that_is_stuck_holds_up_no_other)
{
    struct team *team = team_create(mode, 3, NULL);
    struct rank *ranks = team->ranks;
    struct words large = words_of(mode, LARGE, 1), small = words_of(mode, 64, 9);
    struct words in[3] = {words_of(mode, LARGE, 0), words_of(mode, 64, 0), words_of(mode, 64, 0)};

    post(&ranks[0], CORDEE_SEND, 2, large);
    expect_ok(cordee_wait(ranks[0].group, post(&ranks[0], CORDEE_SEND, 1, small)));
    expect_ok(cordee_wait(ranks[1].group, post(&ranks[1], CORDEE_RECEIVE, 0, in[1])));
    post(&ranks[1], CORDEE_SEND, 2, in[1]);
    expect_ok(cordee_wait(ranks[2].group, post(&ranks[2], CORDEE_RECEIVE, 1, in[2])));
    expect_ok(cordee_wait(ranks[2].group, post(&ranks[2], CORDEE_RECEIVE, 0, in[0])));
    expect_words(in[2], 9, 1);
    expect_words(in[0], 1, 1);
    team_destroy(team);
}

/* A failed reset leaves a rank in this state, with no addresses of its peers' scratch. */
TEST_IN(BOTH_DRIVERS, a_post_on_a_rank_that_a_reset_has_stranded_fails_with_zeros)
{
    struct team *team = team_create(mode, 2, NULL);
    struct rank *rank = &team->ranks[0];
    struct cd_backend *backend = rank->group->backend;
    struct words in = words_of(mode, LARGE, 7);

    expect_ok(backend->ops->disarm(backend, CD_MODE_FAILED));
    expect_ok(cordee_abort(team->groups[1], "the reset failed"));
    for (cordee_direction way = CORDEE_SEND; way <= CORDEE_RECEIVE; way++) {
        cordee_transfer transfer = transfer_of(way, 1, in);
        cordee_ticket ticket;
        cordee_call call = call_on(rank, rank->stream, CORDEE_ASYNC, &ticket);

        expect_status(cordee_sendrecv(rank->group, &transfer, 1, &call), CORDEE_FAULT_ABORTED);
        if (rank->stream)
            gpu_drain(rank->stream);
    }
    expect_words(in, 0, 0);
    team_destroy(team);
}

/* Rank 0 posts all its sends and then all its receives in one call, and rank 1 in one call each. */
static void exchange_many(enum mode mode, int count, size_t bytes)
{
    struct team *team = team_create(mode, 2, NULL);
    static cordee_transfer transfers[2][600];
    static struct words words[2][600];
    cordee_ticket last[2];
    void *graphs[2];

    for (int i = 0; i < 4 * count; i++) {
        int r = i % 2, at = i / 2;

        words[r][at] = words_of(mode, bytes, at < count ? 1 + 1000 * (uint32_t)i : 0);
        transfers[r][at] = transfer_of(at < count ? CORDEE_SEND : CORDEE_RECEIVE, !r, words[r][at]);
    }
    for (int r = 0; r < 2; r++) {
        struct rank *rank = &team->ranks[r];
        cordee_call call = call_on(rank, rank->stream, CORDEE_ASYNC, &last[r]);

        if (mode == MODE_GRAPH)
            gpu_capture_begin(rank->stream);
        for (int i = 0, each = r ? 1 : 2 * count; i < 2 * count; i += each)
            expect_ok(cordee_sendrecv(rank->group, &transfers[r][i], each, &call));
        if (mode != MODE_HOST)
            expect_ok(cordee_stream_wait(rank->group, last[r], rank->stream));
        if (mode == MODE_GRAPH)
            graphs[r] = gpu_capture_end(rank->stream);
    }
    for (int r = 0; r < 2 && mode == MODE_GRAPH; r++)
        gpu_replay(team->ranks[r].stream, graphs[r]);
    for (int r = 0; r < 2; r++) {
        if (mode == MODE_HOST)
            expect_ok(cordee_wait(team->groups[r], last[r]));
        else
            gpu_drain(team->ranks[r].stream);
        for (int i = 0; i < count; i++)
            expect_words(words[r][count + i], 1 + 1000 * (uint32_t)(2 * i + !r), 1);
    }
    team_destroy(team);
}

TEST_IN(BOTH_DRIVERS | ON_GRAPH, any_number_of_transfers_arrive_however_they_are_batched)
{
    exchange_many(mode, 20, LARGE / 4);
    exchange_many(mode, 150, 12);
}

/* One end makes batches and replays, and the other posts. Then they trade ways. */
TEST_IN(BOTH_DRIVERS | ON_GRAPH, posts_and_batches_pair_up_in_the_order_that_they_were_made)
{
    struct team *team = team_create(mode, 2, NULL);
    struct words words[2][6];
    void *graphs[2][6] = {0};

    for (int i = 0; i < 12; i++) {
        struct rank *rank = &team->ranks[i % 2];
        struct words *own = &words[i % 2][i / 2];

        *own = words_of(mode, i / 2 % 3 ? 256 : LARGE, i % 2 ? 0 : 1000 * (uint32_t)i + 1);
        cordee_transfer transfer =
            transfer_of(i % 2 ? CORDEE_RECEIVE : CORDEE_SEND, !(i % 2), *own);
        cordee_call call = call_on(rank, rank->stream, 0, NULL);

        if (mode != MODE_GRAPH || (i / 2 + i % 2) % 2)
            continue;
        gpu_capture_begin(rank->stream);
        expect_ok(cordee_sendrecv(rank->group, &transfer, 1, &call));
        graphs[i % 2][i / 2] = gpu_capture_end(rank->stream);
    }
    for (int i = 0; i < 12; i++) {
        struct rank *rank = &team->ranks[i / 6];
        int turn = i % 6;
        void *stream = mode == MODE_HOST ? NULL : gpu_stream(2 * (i / 6) + turn % 2);
        cordee_transfer transfer =
            transfer_of(i / 6 ? CORDEE_RECEIVE : CORDEE_SEND, !(i / 6), words[i / 6][turn]);
        cordee_ticket ticket;
        cordee_call call = call_on(rank, stream, (turn + i / 6) % 2 ? CORDEE_ASYNC : 0, &ticket);

        if (stream && turn < 2)
            gpu_delay(stream, turn == i / 6 ? CORDEE_MS(50) : 0);
        if (graphs[i / 6][turn])
            gpu_replay(stream, graphs[i / 6][turn]);
        else
            expect_ok(cordee_sendrecv(rank->group, &transfer, 1, &call));
    }
    for (int r = 0; r < 2; r++)
        expect_ok(cordee_flush(team->groups[r]));
    for (uint32_t turn = 0; turn < 6; turn++)
        expect_words(words[1][turn], 2000 * turn + 1, 1);
    team_destroy(team);
}

TEST_IN(BOTH_DRIVERS, a_transfers_timeout_starts_when_somebody_waits)
{
    struct team *team = team_create(mode, 3, &(cordee_options){.timeout = CORDEE_MS(200)});
    struct rank *rank = &team->ranks[0];
    struct words in = words_of(mode, 64, 0);
    cordee_ticket ticket = post(rank, CORDEE_RECEIVE, 2, in);

    cd_sleep(CORDEE_MS(600));
    expect_status(cordee_test(rank->group, ticket), CORDEE_AGAIN);
    expect_ok(cordee_check(rank->group));
    if (mode == MODE_STREAM) {
        expect_ok(cordee_stream_wait(rank->group, ticket, rank->stream));
        gpu_drain(rank->stream);
    }
    expect_status(cordee_wait(rank->group, ticket), CORDEE_FAULT_TIMEOUT);
    cordee_fault fault = rank_fault(rank);

    ck_assert_int_eq(fault.culprit, 2);
    ck_assert_int_eq(fault.cause, CORDEE_CAUSE_ABSENT);
    ck_assert_int_eq(fault.op, CORDEE_OP_SENDRECV);
    expect_words(in, 0, 0);
    team_destroy(team);
}

TEST_IN(BOTH_DRIVERS, ranks_that_also_wait_for_each_other_name_the_one_that_is_absent)
{
    struct team *team = team_create(mode, 3, &(cordee_options){.timeout = CORDEE_MS(500)});
    struct words in[2][2];
    cordee_ticket last = 0;

    for (int r = 0; r < 2; r++)
        for (int i = 0; i < 2; i++) {
            in[r][i] = words_of(mode, 64, 0);
            last = post(&team->ranks[r], CORDEE_RECEIVE, i ? 2 : 1 - r, in[r][i]);
            expect_status(cordee_wait_for(team->groups[r], last, CORDEE_MS(1)), CORDEE_AGAIN);
        }
    expect_status(cordee_wait(team->groups[1], last), CORDEE_FAULT_TIMEOUT);
    cordee_fault fault = rank_fault(&team->ranks[1]);

    ck_assert_int_eq(fault.cause, CORDEE_CAUSE_ABSENT);
    ck_assert_int_eq(fault.culprit, 2);
    team_destroy(team);
}

TEST_IN(BOTH_DRIVERS, posts_that_differ_in_size_are_a_mismatch)
{
    struct team *team = team_create(mode, 2, NULL);
    struct words out = words_of(mode, 128, 1), in = words_of(mode, 64, 0);

    post(&team->ranks[0], CORDEE_SEND, 1, out);
    expect_status(cordee_wait(team->groups[1], post(&team->ranks[1], CORDEE_RECEIVE, 0, in)),
                  CORDEE_FAULT_MISMATCH);
    expect_contains(cordee_last_error(), "128 bytes");
    expect_words(in, 0, 0);
    team_destroy(team);
}

TEST_IN(ON_STREAM, a_post_that_waits_for_its_peer_holds_up_no_synchronisation)
{
    struct team *team = team_create(mode, 2, NULL);
    struct words out = words_of(mode, LARGE, 1), in = words_of(mode, LARGE, 0);

    /* Once there is a graph, kernels linger. */
    for (int graphs = 0; graphs < 2; graphs++) {
        cordee_ticket ticket = post(&team->ranks[1], CORDEE_RECEIVE, 0, in);

        gpu_synchronize();
        gpu_run_new_kernel();
        gpu_free(ALLOC_PLAIN, gpu_alloc(ALLOC_PLAIN, 1 << 22), 1 << 22);
        post(&team->ranks[0], CORDEE_SEND, 1, out);
        expect_ok(cordee_wait(team->groups[1], ticket));
        expect_words(in, 1, 1);
        team->ranks[0].mode = MODE_GRAPH;
        rank_prepare(team->ranks, issue_barrier, NULL);
        team->ranks[0].mode = mode;
    }
    team_destroy(team);
}
