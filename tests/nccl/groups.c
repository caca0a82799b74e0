/* SPDX-License-Identifier: Apache-2.0 */
/* Group calls, and the order of calls on several streams. */
#include "tests/nccl/rig.h"

#define MAX_RANKS 20

struct exchange {
    int ranks;
    int messages; /* between each pair, each way */
    size_t words; /* in each */
    int32_t *in[MAX_RANKS], *out[MAX_RANKS];
};

/* All the sends come first, and odd ranks take the peers backwards. */
static void exchange(int rank, ncclComm_t comm, cudaStream_t stream, void *context)
{
    const struct exchange *e = context;
    int total = e->ranks * e->messages;

    expect_nccl(ncclGroupStart());
    for (int i = 0; i < 2 * total; i++) {
        int turn = i % total / e->messages, peer = rank % 2 ? e->ranks - 1 - turn : turn;
        size_t at = (size_t)(peer * e->messages + i % e->messages) * e->words;

        if (i < total)
            expect_nccl(ncclSend(e->in[rank] + at, e->words, ncclInt32, peer, comm, stream));
        else
            expect_nccl(ncclRecv(e->out[rank] + at, e->words, ncclInt32, peer, comm, stream));
    }
    expect_nccl(ncclGroupEnd());
}

static void check_exchange(const struct world *world, int messages, size_t words, bool in_place)
{
    struct exchange e = {.ranks = world->size, .messages = messages, .words = words};
    size_t share = (size_t)messages * words, all = share * (size_t)e.ranks;

    test_context("%d messages of %zu words, in place %d", messages, words, in_place);
    for (int r = 0; r < e.ranks; r++) {
        e.in[r] = words_from(world->mode, (int32_t)all * r, all);
        e.out[r] = in_place ? e.in[r] : words_from(world->mode, INT32_MIN, all);
    }
    world_run(world, exchange, &e);
    for (int r = 0; r < e.ranks; r++) {
        for (int from = 0; from < e.ranks; from++)
            expect_words(world->mode, e.out[r] + (size_t)from * share,
                         (int32_t)all * from + (int32_t)share * r, share);
        buffer_free(world->mode, e.in[r]);
        buffer_free(world->mode, in_place ? NULL : e.out[r]);
    }
}

/* Larger than a pipe, so that no send ends before its receive has begun. */
static size_t unbuffered_words(enum mode mode)
{
    return on_gpu(mode) ? 270000 : 35000;
}

TEST_IN(EVERY_WAY, sends_and_receives_make_progress_together)
{
    struct world world = world_create(mode, 2);

    check_exchange(&world, 1, 1000, true);
    check_exchange(&world, 1, unbuffered_words(mode), false);
    check_exchange(&world, 1, unbuffered_words(mode), true);
    world_destroy(&world);
}

TEST_IN(EVERY_WAY, more_transfers_than_a_batch_holds_do_not_deadlock)
{
    struct world world = world_create(mode, 3);

    check_exchange(&world, 7, on_gpu(mode) ? 500 : unbuffered_words(mode), false);
    check_exchange(&world, 13, 100, true);
    world_destroy(&world);
}

TEST(more_peers_than_a_batch_holds_do_not_deadlock)
{
    struct world world = world_create(mode, 17);

    check_exchange(&world, 1, 100, true);
    world_destroy(&world);
}

#define CALLS 100 /* more than a ring holds */

/* The send is written before the sums and runs after them. */
static void sum_and_pass_on(int rank, ncclComm_t comm, cudaStream_t stream, void *words)
{
    int32_t *own = ((int32_t **)words)[rank];

    if (rank == 0)
        expect_nccl(ncclSend(own, CALLS, ncclInt32, 1, comm, stream));
    for (int i = 0; i < CALLS; i++)
        expect_nccl(ncclAllReduce(own + i, own + i, 1, ncclInt32, ncclMax, comm, stream));
    if (rank == 1)
        expect_nccl(ncclRecv(own + CALLS, CALLS, ncclInt32, 0, comm, stream));
}

TEST_IN(EAGERLY, one_thread_may_queue_all_of_one_ranks_calls_first)
{
    struct world world = world_create(mode, 2);
    int32_t *words[] = {words_from(mode, 0, 2 * CALLS), words_from(mode, 1000, 2 * CALLS)};

    world_run(&world, sum_and_pass_on, words);
    expect_words(mode, words[1] + CALLS, 1000, CALLS);
    for (int r = 0; r < 2; r++) {
        expect_words(mode, words[r], 1000, CALLS);
        buffer_free(mode, words[r]);
    }
    world_destroy(&world);
}

TEST(only_the_last_end_runs_a_group_and_a_refusal_fails_it)
{
    struct world world = world_create(mode, 1);
    int32_t in = 7, out = 0;

    for (int spoiled = 1; spoiled >= 0; spoiled--) {
        expect_nccl(ncclGroupStart());
        expect_nccl(ncclGroupStart());
        expect_nccl(ncclAllGather(&in, &out, 1, ncclInt32, world.comms[0], NULL));
        if (spoiled)
            expect_result(ncclSend(&in, 1, ncclInt32, 1, world.comms[0], NULL), ncclInvalidArgument,
                          "no rank 1");
        expect_nccl(ncclGroupEnd());
        ck_assert_int_eq(out, 0);
        expect_result(ncclGroupEnd(), spoiled ? ncclInvalidArgument : ncclSuccess, "");
        ck_assert_int_eq(out, spoiled ? 0 : 7);
    }
    expect_result(ncclGroupEnd(), ncclInvalidUsage, "no group is open");

    expect_nccl(ncclGroupStart());
    expect_nccl(ncclAllGather(&(int32_t){8}, &out, 1, ncclInt32, world.comms[0], NULL));
    expect_result(ncclGroupSimulateEnd(NULL), ncclInvalidUsage, "SimulateEnd is not supported");
    ck_assert_int_eq(out, 7);
    expect_result(ncclGroupEnd(), ncclInvalidUsage, "no group is open");
    world_destroy(&world);
}

TEST(a_group_that_fails_half_way_does_not_leave_its_start_waiting)
{
    struct world world = world_create(mode, 2);
    int32_t words[2][3] = {0};

    expect_nccl(ncclGroupStart());
    for (int r = 0; r < 2; r++)
        expect_nccl(
            ncclAllReduce(words[r], words[r] + r, 2, ncclInt32, ncclSum, world.comms[r], NULL));
    expect_result(ncclGroupEnd(), ncclInvalidArgument, "overlap");
    expect_contains(ncclGetLastError(world.comms[0]), "aborted");
    expect_contains(ncclGetLastError(world.comms[0]), "overlap");
    world_destroy(&world);
}

TEST_IN(ON_STREAM, calls_on_several_streams_run_in_order)
{
    struct world world = world_create(mode, 1);
    ncclComm_t comm = world.comms[0];
    int32_t *words = words_from(mode, 1, 6);

    /* A word is passed along. Each step would overtake the one before if it did not wait. */
    gpu_delay(gpu_stream(0), CORDEE_MS(50));
    expect_nccl(ncclAllGather(words, words + 1, 1, ncclInt32, comm, gpu_stream(0)));
    expect_nccl(ncclAllGather(words + 1, words + 2, 1, ncclInt32, comm, gpu_stream(1)));
    gpu_drain(gpu_stream(1));
    expect_words(mode, words + 2, 1, 1);

    /* A batch waits for each of its streams, and each of them for it. */
    gpu_delay(gpu_stream(2), CORDEE_MS(50));
    gpu_copy_on(gpu_stream(2), words + 3, words, 4);
    expect_nccl(ncclGroupStart());
    expect_nccl(ncclRecv(words + 4, 1, ncclInt32, 0, comm, gpu_stream(1)));
    expect_nccl(ncclSend(words + 3, 1, ncclInt32, 0, comm, gpu_stream(2)));
    expect_nccl(ncclGroupEnd());
    gpu_copy_on(gpu_stream(2), words + 5, words + 4, 4);
    gpu_drain(gpu_stream(2));
    expect_words(mode, words + 5, 1, 1);
    world_destroy(&world);
    buffer_free(mode, words);
}
