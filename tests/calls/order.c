/* SPDX-License-Identifier: Apache-2.0 */
/* A channel's calls pair up in the order in which they were made, however they are driven. */
#include <pthread.h>
#include <stdlib.h>

#include "shm/atomic.h"
#include "tests/calls/rig.h"

#define SMALL 64

enum way {
    EAGER,
    REPLAY,
    ASYNC,
    SUBMIT,
    WAYS
};

struct pending {
    enum way way;
    void *stream, *graph;
    struct words words;
};

static void capture(struct rank *rank, struct pending *call)
{
    gpu_capture_begin(call->stream);
    expect_ok(sum_on(rank, call->words, call_on(rank, call->stream, 0, NULL)));
    call->graph = gpu_capture_end(call->stream);
}

static void start(struct rank *rank, const struct pending *call)
{
    cordee_ticket ticket;

    if (call->way == REPLAY)
        gpu_replay(call->stream, call->graph);
    else if (call->way == SUBMIT)
        expect_ok(sum_on(rank, call->words, call_on(rank, NULL, 0, &ticket)));
    else
        expect_ok(sum_on(rank, call->words,
                         call_on(rank, call->stream, call->way == ASYNC ? CORDEE_ASYNC : 0, NULL)));
}

/* Each rank is late on a different stream, so any call that overtook would pair with the other. */
static void race(struct team *team, enum way first, enum way second)
{
    struct pending calls[2][2];

    test_context("ways %d and %d", first, second);
    for (int i = 0; i < 4; i++) {
        struct pending *call = &calls[i / 2][i % 2];

        *call = (struct pending){i % 2 ? second : first, gpu_stream(i), NULL,
                                 words_of(MODE_STREAM, SMALL, 100 * (i % 2) + 1 + i / 2)};
        if (call->way == REPLAY)
            capture(&team->ranks[i / 2], call);
    }
    for (int rank = 0; rank < 2; rank++) {
        gpu_delay(calls[rank][rank].stream, CORDEE_MS(30));
        start(&team->ranks[rank], &calls[rank][0]);
        start(&team->ranks[rank], &calls[rank][1]);
    }
    for (int rank = 0; rank < 2; rank++)
        expect_ok(cordee_flush(team->groups[rank]));
    for (int i = 0; i < 4; i++) {
        expect_words(calls[i / 2][i % 2].words, i % 2 ? 203 : 3, 2);
        if (calls[i / 2][i % 2].graph)
            gpu_graph_free(calls[i / 2][i % 2].graph);
    }
}

TEST_IN(ON_STREAM, no_call_overtakes_one_on_another_stream_or_driver)
{
    for (enum way first = 0; first < WAYS; first++) {
        struct team *team = team_create(mode, 2, NULL);

        for (enum way second = 0; second < WAYS; second++)
            race(team, first, second);
        team_destroy(team);
    }
}

TEST_IN(ON_STREAM, a_call_follows_one_whose_stream_is_gone)
{
    struct team *team = team_create(mode, 2, NULL);
    struct words x[2] = {words_of(mode, SMALL, 1), words_of(mode, SMALL, 2)};
    struct words y[2] = {words_of(mode, SMALL, 101), words_of(mode, SMALL, 102)};

    for (int i = 0; i < 2; i++) {
        for (int turn = 0; turn < 2; turn++) {
            void *stream = gpu_stream_create();

            gpu_delay(stream, turn == i ? LATE : 0);
            expect_ok(sum_on(&team->ranks[i], turn ? y[i] : x[i],
                             call_on(&team->ranks[i], stream, 0, NULL)));
            gpu_stream_destroy(stream);
        }
    }
    for (int i = 0; i < 2; i++) {
        expect_ok(cordee_flush(team->groups[i]));
        expect_words(x[i], 3, 2);
        expect_words(y[i], 203, 2);
    }
    team_destroy(team);
}

/* A norm of many rows is two kernels. The first leaves sums in `out`, and the second zeros. */
TEST_IN(ON_STREAM | ON_GRAPH, a_call_follows_all_of_a_norm_on_another_stream)
{
    const size_t rows = 1024, width = 512, bytes = rows * width * sizeof(float);
    struct team *team = team_create(mode, 1, NULL);
    struct rank *rank = team->ranks;
    void *zeros = buffer_alloc(mode, bytes), *copy = buffer_alloc(mode, width);
    cordee_norm norm = {.size = sizeof(norm),
                        .type = CORDEE_F32,
                        .rows = rows,
                        .width = width,
                        .in = words_of(mode, bytes, 0x40000000).at,
                        .residual = zeros,
                        .weight = zeros,
                        .residual_out = words_of(mode, bytes, 0).at,
                        .out = words_of(mode, bytes, 0).at};
    cordee_call first = call_on(rank, gpu_stream(0), 0, NULL);
    cordee_call second = call_on(rank, gpu_stream(1), 0, NULL);

    buffer_fill(mode, zeros, 0, bytes);
    buffer_fill(mode, copy, 0xff, width);
    if (mode == MODE_GRAPH)
        gpu_capture_begin(first.stream);
    gpu_follow(second.stream, first.stream);
    gpu_delay(first.stream, CORDEE_MS(30));
    expect_ok(cordee_allreduce_norm(rank->group, &norm, &first));
    expect_ok(cordee_allreduce(rank->group, offset_by(norm.out, bytes - width), copy, width,
                               CORDEE_U8, CORDEE_SUM, &second));
    gpu_follow(first.stream, second.stream);
    if (mode == MODE_GRAPH)
        gpu_replay(first.stream, gpu_capture_end(first.stream));
    gpu_drain(first.stream);
    ck_assert(buffer_is_all(mode, copy, 0, width));
    team_destroy(team);
}

TEST_IN(ON_GRAPH, the_branches_of_a_graph_keep_the_order_of_their_capture)
{
    struct team *team = team_create(mode, 2, NULL);

    for (uint32_t flags = 0; flags <= CORDEE_UNORDERED; flags += CORDEE_UNORDERED) {
        struct words x[2] = {words_of(mode, SMALL, 1), words_of(mode, SMALL, 2)};
        struct words y[2] = {words_of(mode, SMALL, 101), words_of(mode, SMALL, 102)};
        void *graphs[2];

        for (int i = 0; i < 2; i++) {
            struct rank *rank = &team->ranks[i];
            void *branch = gpu_stream(2 + i);

            gpu_capture_begin(rank->stream);
            gpu_follow(branch, rank->stream);
            gpu_delay(i ? branch : rank->stream, CORDEE_MS(50));
            expect_ok(sum_on(rank, x[i], call_on(rank, rank->stream, flags, NULL)));
            expect_ok(sum_on(rank, y[i], call_on(rank, branch, flags, NULL)));
            gpu_follow(rank->stream, branch);
            graphs[i] = gpu_capture_end(rank->stream);
        }
        for (int i = 0; i < 2; i++)
            gpu_replay(team->ranks[i].stream, graphs[i]);
        for (int i = 0; i < 2; i++) {
            expect_ok(cordee_flush(team->groups[i]));
            expect_words(x[i], 3, 2);
            expect_words(y[i], 203, 2);
        }
        for (int i = 0; i < 2; i++)
            gpu_graph_free(graphs[i]);
    }
    team_destroy(team);
}

struct caller {
    pthread_t thread;
    struct rank *rank;
    struct words words;
};

static void *call_and_block(void *argument)
{
    struct caller *caller = argument;

    expect_ok(sum_on(caller->rank, caller->words, call_on(caller->rank, NULL, 0, NULL)));
    return NULL;
}

TEST_IN(BOTH_BACKENDS, a_second_thread_waits_its_turn)
{
    struct team *team = team_create(mode, 2, NULL);
    struct caller callers[2];
    struct words theirs[2] = {words_of(mode, SMALL, 2), words_of(mode, SMALL, 102)};
    cordee_header header = {.size = sizeof(header)};

    for (int i = 0; i < 2; i++)
        callers[i] = (struct caller){0, team->ranks, words_of(mode, SMALL, 1 + 100 * (uint32_t)i)};
    for (int i = 0; i < 2; i++) {
        ck_assert(!pthread_create(&callers[i].thread, NULL, call_and_block, &callers[i]));
        while (!header.in_flight)
            expect_ok(cordee_get_header(team->groups[0], 0, 0, &header));
    }
    cd_sleep(CORDEE_MS(50));
    for (int i = 0; i < 2; i++)
        call_and_block(&(struct caller){0, &team->ranks[1], theirs[i]});
    for (int i = 0; i < 2; i++) {
        pthread_join(callers[i].thread, NULL);
        expect_words(callers[i].words, i ? 203 : 3, 2);
    }
    team_destroy(team);
}

TEST_IN(ON_STREAM, a_stream_that_waits_for_a_gated_call_does_not_block_its_relaunch)
{
    test_choose_queues("1");
    struct team *team = team_create(mode, 1, NULL);
    struct rank *rank = &team->ranks[0];
    uint32_t *gate = gpu_alloc(ALLOC_PINNED, sizeof(*gate));
    cordee_ticket ticket;
    cordee_call gated = call_on(rank, NULL, 0, &ticket),
                later = call_on(rank, rank->stream, 0, NULL);

    gated.gate = gate;
    gated.gate_value = *gate + 1;
    expect_ok(cordee_barrier(rank->group, &gated));
    expect_ok(cordee_barrier(rank->group, &later));
    cd_sleep(LATE);
    ck_assert(!gpu_is_drained(rank->stream));
    cd_release(gate, gated.gate_value);
    expect_ok(cordee_wait(rank->group, ticket));
    gpu_drain(rank->stream);
    expect_ok(cordee_check(rank->group));
    team_destroy(team);
}
