/* SPDX-License-Identifier: Apache-2.0 */
/* The order of a communicator's calls across streams and graphs, and at its end. */
#include "tests/nccl/rig.h"

#define DELAY CORDEE_MS(200)

static void run_pair(enum mode mode, ranks_fn *body)
{
    struct ranks ranks;
    ncclUniqueId id;

    set_environment(mode);
    expect_nccl(ncclGetUniqueId(&id));
    ranks_start(&ranks, mode, 2, NULL, body, &id);
    ranks_finish(&ranks);
}

static ncclComm_t join(const struct rank *rank, void *id)
{
    ncclComm_t comm;

    gpu_start();
    expect_nccl(ncclCommInitRank(&comm, 2, *(ncclUniqueId *)id, rank->index));
    return comm;
}

static void sum(ncclComm_t comm, const int32_t *in, int32_t *out, cudaStream_t stream)
{
    expect_nccl(ncclAllReduce(in, out, 1, ncclInt32, ncclSum, comm, stream));
}

static void *capture_sum(ncclComm_t comm, const int32_t *in, int32_t *out)
{
    gpu_capture_begin(gpu_stream(0));
    sum(comm, in, out, gpu_stream(0));
    return gpu_capture_end(gpu_stream(0));
}

static void replay_beside_a_call(struct rank *rank, void *id)
{
    ncclComm_t comm = join(rank, id);
    int32_t *x = words_from(rank->mode, 1 + rank->index, 2);
    int32_t *y = words_from(rank->mode, 100 + rank->index, 2);
    void *graph = capture_sum(comm, x, x + 1);

    for (int i = 0; i < 40; i++) {
        buffer_fill(rank->mode, x + 1, 0, 4);
        buffer_fill(rank->mode, y + 1, 0, 4);
        /* Left alone, each rank would then run the two in another order. */
        if (i < 2)
            gpu_delay(gpu_stream(rank->index), DELAY);
        if (i % 2)
            sum(comm, y, y + 1, gpu_stream(1));
        gpu_replay(gpu_stream(0), graph);
        if (i % 2 == 0)
            sum(comm, y, y + 1, gpu_stream(1));
        gpu_drain(gpu_stream(0));
        gpu_drain(gpu_stream(1));
        expect_words(rank->mode, x + 1, 3, 1);
        expect_words(rank->mode, y + 1, 201, 1);
    }
    expect_nccl(ncclCommDestroy(comm));
}

TEST_IN(ON_GRAPH, a_replay_and_a_call_on_another_stream_keep_their_order)
{
    run_pair(mode, replay_beside_a_call);
}

/* Longer than the second that an abort allows. Rank 0 has a call queued, and rank 1 a replay. */
static void destroy_behind_other_work(struct rank *rank, void *id)
{
    ncclComm_t comm = join(rank, id);
    int32_t *x = words_from(rank->mode, 1 + rank->index, 2);
    void *graph = capture_sum(comm, x, x + 1);

    gpu_delay(gpu_stream(0), CORDEE_MS(1300));
    if (rank->index)
        gpu_replay(gpu_stream(0), graph);
    else
        sum(comm, x, x + 1, gpu_stream(0));
    expect_nccl(ncclCommDestroy(comm));
    expect_words(rank->mode, x + 1, 3, 1);
}

TEST_IN(ON_GRAPH, a_destroy_lets_queued_calls_and_replays_end)
{
    run_pair(mode, destroy_behind_other_work);
}

static void finalize_behind_other_work(struct rank *rank, void *id)
{
    ncclComm_t comm = join(rank, id);
    int32_t *x = words_from(rank->mode, 1 + rank->index, 2);
    void *graph = capture_sum(comm, x, x + 1);

    gpu_delay(gpu_stream(0), DELAY);
    gpu_replay(gpu_stream(0), graph);
    expect_nccl(ncclCommFinalize(comm));
    expect_words(rank->mode, x + 1, 3, 1);
    expect_nccl(ncclCommDestroy(comm));
}

TEST_IN(ON_GRAPH, a_finalize_waits_for_a_replay)
{
    run_pair(mode, finalize_behind_other_work);
}

/* A word is passed along. Each step would overtake the one before if it did not wait. */
static void pass_along(ncclComm_t comm, int32_t *words)
{
    const int32_t one = 1;
    ncclRedOp_t scaled;

    gpu_delay(gpu_stream(0), CORDEE_MS(50));
    sum(comm, words, words + 1, gpu_stream(0));
    sum(comm, words + 1, words + 2, gpu_stream(1));
    /* These two do work of their own before and beside Cordee's calls. */
    expect_nccl(
        ncclRedOpCreatePreMulSum(&scaled, (void *)&one, ncclInt32, ncclScalarHostImmediate, comm));
    expect_nccl(ncclAllReduce(words + 2, words + 3, 1, ncclInt32, scaled, comm, gpu_stream(2)));
    expect_nccl(ncclGroupStart());
    for (int i = 0; i < 20; i++) {
        expect_nccl(ncclSend(words + 3, 1, ncclInt32, 0, comm, gpu_stream(3)));
        expect_nccl(ncclRecv(words + 24 - i, 1, ncclInt32, 0, comm, gpu_stream(3)));
    }
    expect_nccl(ncclGroupEnd());
    sum(comm, words + 5, words + 4, gpu_stream(4));
}

static void check_passing(enum mode mode)
{
    struct world world = world_create(mode, 1);
    int32_t *words = words_from(mode, 1, 25);

    if (mode == MODE_GRAPH)
        gpu_capture_begin(gpu_stream(5));
    for (int i = 0; i < 5; i++)
        gpu_follow(gpu_stream(i), gpu_stream(5));
    pass_along(world.comms[0], words);
    for (int i = 0; i < 5; i++)
        gpu_follow(gpu_stream(5), gpu_stream(i));
    if (mode == MODE_GRAPH)
        gpu_replay(gpu_stream(5), gpu_capture_end(gpu_stream(5)));
    gpu_drain(gpu_stream(5));
    expect_words(mode, words + 4, 1, 1);
    world_destroy(&world);
    buffer_free(mode, words);
}

TEST_IN(ON_STREAM | ON_GRAPH, calls_on_several_streams_run_in_order)
{
    check_passing(mode);
}

TEST_IN(ON_STREAM | ON_GRAPH, so_they_do_without_graph_mixing)
{
    setenv("NCCL_GRAPH_MIXING_SUPPORT", "0", 1);
    check_passing(mode);
}

/* The call waits behind a kernel that only the replay's end releases. */
TEST_IN(ON_GRAPH, without_graph_mixing_a_replay_waits_for_nothing)
{
    setenv("NCCL_GRAPH_MIXING_SUPPORT", "0", 1);
    struct world world = world_create(mode, 1);
    int32_t *words = words_from(mode, 0, 5);
    void *graph = capture_sum(world.comms[0], words + 1, words + 2);

    gpu_await(gpu_stream(1), (uint32_t *)words, 1);
    sum(world.comms[0], words + 3, words + 4, gpu_stream(1));
    gpu_replay(gpu_stream(0), graph);
    gpu_drain(gpu_stream(0));
    expect_words(mode, words + 2, 1, 1);
    expect_words(mode, words + 4, 4, 1);
    gpu_store(gpu_stream(0), (uint32_t *)words, 1);
    gpu_drain(gpu_stream(1));
    expect_words(mode, words + 4, 3, 1);
    world_destroy(&world);
    buffer_free(mode, words);
}

/* Two communicators pass a word along, in branches of a graph that nothing else orders. */
TEST_IN(ON_GRAPH, the_implicit_launch_order_holds_across_communicators)
{
    setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 1);
    struct world first = world_create(mode, 1), second = world_create(mode, 1);
    int32_t *words = words_from(mode, 1, 3);

    gpu_capture_begin(gpu_stream(0));
    gpu_follow(gpu_stream(1), gpu_stream(0));
    gpu_delay(gpu_stream(0), CORDEE_MS(50));
    sum(first.comms[0], words, words + 1, gpu_stream(0));
    sum(second.comms[0], words + 1, words + 2, gpu_stream(1));
    gpu_follow(gpu_stream(0), gpu_stream(1));
    gpu_replay(gpu_stream(0), gpu_capture_end(gpu_stream(0)));
    gpu_drain(gpu_stream(0));
    expect_words(mode, words + 2, 1, 1);
    world_destroy(&second);
    world_destroy(&first);
    buffer_free(mode, words);
}

TEST_IN(ON_STREAM, a_group_waits_for_each_of_its_streams_and_each_for_it)
{
    struct world world = world_create(mode, 1);
    ncclComm_t comm = world.comms[0];
    int32_t *words = words_from(mode, 1, 4);

    gpu_delay(gpu_stream(2), CORDEE_MS(50));
    gpu_copy_on(gpu_stream(2), words + 1, words, 4);
    expect_nccl(ncclGroupStart());
    expect_nccl(ncclRecv(words + 2, 1, ncclInt32, 0, comm, gpu_stream(1)));
    expect_nccl(ncclSend(words + 1, 1, ncclInt32, 0, comm, gpu_stream(2)));
    expect_nccl(ncclGroupEnd());
    gpu_copy_on(gpu_stream(2), words + 3, words + 2, 4);
    gpu_drain(gpu_stream(2));
    expect_words(mode, words + 3, 1, 1);
    world_destroy(&world);
    buffer_free(mode, words);
}
