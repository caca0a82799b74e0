/* SPDX-License-Identifier: Apache-2.0 */
/* Communicators that go to the real NCCL. Another host is another runtime directory. */
#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>

#include "api/nccl/comm.h"
#include "service/group/group.h"
#include "service/watch/verdict.h"
#include "tests/nccl/double/notes.h"
#include "tests/nccl/rig.h"

#define DOUBLE built_library("nccl-double/libnccl.so.2")
#define OF_DOUBLE(name) ((__typeof__(name) *)dlsym(dlopen(DOUBLE, RTLD_NOW), #name))

static struct double_notes *use_double(void)
{
    setenv("CORDEE_NCCL_LIBRARY", DOUBLE, 1);
    set_environment(MODE_HOST);
    return OF_DOUBLE(double_notes)();
}

static void expect_no_files(void)
{
    char pattern[PATH_MAX];
    glob_t found;

    for (int nested = 0; nested < 2; nested++) {
        snprintf(pattern, sizeof(pattern), "%s/%s*.ranks", test_directory(), nested ? "*/" : "");
        ck_assert_int_eq(glob(pattern, 0, NULL, &found), GLOB_NOMATCH);
    }
}

static void use_directly(ncclComm_t world)
{
    int32_t word = 1;
    void *memory;

    check_sum(MODE_HOST, world);
    expect_nccl(ncclGroupStart());
    expect_nccl(ncclAllReduce(&word, &word, 1, ncclInt32, ncclSum, world, NULL));
    expect_nccl(ncclGroupEnd());
    expect_result(ncclAllReduce(&word, &word, 2, ncclInt32, ncclSum, world, NULL),
                  ncclInvalidArgument, "NCCL: the double refuses");
    expect_result(ncclSend(&word, 1, ncclInt32, 0, world, NULL), ncclInvalidUsage,
                  "ncclSend needs the real NCCL here: this release lacks");
    expect_nccl(ncclMemAlloc(&memory, 8));
    ck_assert_uint_gt(OF_DOUBLE(double_notes)()->blocks, 0);
    expect_nccl(ncclMemFree(memory));
}

static void split(ncclComm_t parent, int color, int key, ncclComm_t *child)
{
    ncclResult_t result = ncclCommSplit(parent, color, key, child, NULL);

    expect_nccl(result == ncclInProgress ? settled(parent) : result);
}

/* For how long a peer's GPU may keep a call from starting. */
static uint64_t patience_of(ncclComm_t comm)
{
    return cd_halt_limit(&comm->group->region, comm->terms.rank);
}

static void span_two_hosts(struct rank *rank, void *id)
{
    ncclConfig_t config = default_config();
    ncclComm_t alone, world, within, across;
    char directory[PATH_MAX];
    int place;

    snprintf(directory, sizeof(directory), "%s/host-%d", test_directory(), rank->index / 2);
    setenv("CORDEE_RUNTIME_DIR", directory, 1);
    unsetenv("CORDEE_TIMEOUT");
    expect_nccl(ncclCommInitAll(&alone, 1, NULL));
    ck_assert_uint_eq(patience_of(alone), CORDEE_SECONDS(8));
    config.blocking = rank->index % 2;
    expect_result(ncclCommInitRankConfig(&world, 4, *(ncclUniqueId *)id, rank->index, &config),
                  config.blocking ? ncclSuccess : ncclInProgress, "");
    expect_nccl(settled(world));
    use_directly(world);

    split(world, rank->index / 2, -rank->index, &within);
    split(world, rank->index % 2 ? NCCL_SPLIT_NOCOLOR : 0, rank->index, &across);
    expect_nccl(ncclCommUserRank(within, &place));
    ck_assert_int_eq(place, 1 - rank->index % 2);
    check_sum(MODE_HOST, within);
    ck_assert_uint_eq(patience_of(alone), CORDEE_SECONDS(600));
    ck_assert_uint_eq(patience_of(within), CORDEE_SECONDS(600));
    expect_nccl(ncclCommDestroy(alone));
    ck_assert_int_eq(!across, rank->index % 2);
    if (across)
        check_sum(MODE_HOST, across);
    expect_nccl(ncclCommDestroy(across));
    expect_nccl(ncclCommDestroy(within));
    expect_nccl(ncclCommDestroy(world));
}

TEST(what_spans_hosts_goes_to_nccl_and_a_split_within_one_comes_back)
{
    const struct double_notes *notes = use_double();
    struct ranks ranks;
    ncclUniqueId id;

    expect_nccl(ncclGetUniqueId(&id));
    ranks_start(&ranks, mode, 4, NULL, span_two_hosts, &id);
    ranks_finish(&ranks);
    /* Four over the world and two across hosts. None within a host. */
    ck_assert_uint_eq(notes->sums, 6);
    ck_assert_uint_eq(notes->grouped_sums, 4);
    ck_assert_uint_eq(notes->made, 10);
    ck_assert_uint_eq(notes->ended, 10);
    ck_assert_uint_eq(notes->blocks, 0);
    expect_no_files();
}

static void come_late(struct rank *rank, void *id)
{
    ncclComm_t comm;

    if (rank->index == 1)
        note_await(&OF_DOUBLE(double_notes)()->waiting, 1);
    expect_nccl(ncclCommInitRank(&comm, 2, *(ncclUniqueId *)id, rank->index));
    check_sum(rank->mode, comm);
    expect_nccl(ncclCommDestroy(comm));
}

/* The double refuses, as NCCL does ranks that share a GPU. */
TEST(a_late_rank_on_this_host_is_still_cordees)
{
    struct double_notes *notes = use_double();
    struct ranks ranks;
    ncclUniqueId id;

    notes->refuses = 1;
    expect_nccl(ncclGetUniqueId(&id));
    ranks_start(&ranks, mode, 2, NULL, come_late, &id);
    ranks_finish(&ranks);
    ck_assert_uint_eq(notes->waiting, 2);
    ck_assert_uint_eq(notes->sums, 0);
    expect_no_files();
}

TEST(ranks_that_come_together_never_start_nccl)
{
    const struct double_notes *notes = use_double();
    struct world world = {.mode = mode, .size = 2};
    ncclUniqueId id;
    int version;

    expect_nccl(ncclGetVersion(&version));
    ck_assert_int_eq(version, DOUBLE_VERSION);
    expect_nccl(ncclGetUniqueId(&id));
    expect_nccl(ncclGroupStart());
    for (int r = 0; r < 2; r++)
        expect_nccl(ncclCommInitRank(&world.comms[r], 2, id, r));
    expect_nccl(ncclGroupEnd());
    world_check(&world);
    world_destroy(&world);
    ck_assert_uint_eq(notes->waiting, 0);
    expect_no_files();
}

TEST(nccl_takes_its_own_ids_and_more_ranks_than_cordee_can)
{
    struct double_notes *notes = use_double();
    ncclUniqueId id;
    ncclComm_t comm;

    expect_nccl(OF_DOUBLE(ncclGetUniqueId)(&id));
    expect_nccl(ncclCommInitRank(&comm, 1, id, 0));
    use_directly(comm);
    expect_nccl(ncclCommDestroy(comm));
    ck_assert_uint_eq(notes->sums, 1);
    ck_assert_uint_eq(notes->ended, 1);

    /* NCCL would wait for the others for ever. */
    setenv("CORDEE_SETUP_TIMEOUT", "50ms", 1);
    expect_nccl(ncclGetUniqueId(&id));
    expect_result(ncclCommInitRank(&comm, 65, id, 0), ncclRemoteError, "ranks came in 50 ms");
    note_await(&notes->waiting, 2);
}

TEST(an_abort_ends_nccls_set_up_too)
{
    struct double_notes *notes = use_double();
    ncclConfig_t config = default_config();
    struct usage before = usage_now();
    ncclUniqueId id;
    ncclComm_t comm;

    config.blocking = 0;
    expect_nccl(ncclGetUniqueId(&id));
    expect_result(ncclCommInitRankConfig(&comm, 65, id, 0, &config), ncclInProgress, "");
    note_await(&notes->waiting, 1);
    expect_nccl(ncclCommAbort(comm));
    ck_assert_uint_eq(notes->aborted, 1);
    expect_usage(before);
}

struct meeting {
    ncclUniqueId id;
    uint32_t has_id;
};

static void join_and_leave(struct rank *rank, void *context)
{
    struct meeting *meeting = context;
    ncclComm_t comm;

    note_await(&meeting->has_id, 1);
    expect_nccl(ncclCommInitRank(&comm, 1, meeting->id, rank->index));
    expect_nccl(ncclCommDestroy(comm));
}

static void make_and_destroy(int id_count)
{
    ncclUniqueId ids[2];
    ncclComm_t comm;

    for (int i = 0; i < id_count; i++)
        expect_nccl(ncclGetUniqueId(&ids[i]));
    expect_nccl(ncclCommInitRankScalable(&comm, 1, 0, id_count, ids, NULL));
    expect_nccl(ncclCommDestroy(comm));
}

TEST(ids_leave_no_thread_or_socket_in_the_installed_nccl)
{
    struct meeting *meeting = test_shared(sizeof(*meeting));
    struct ranks ranks;

    use_installed_nccl(mode);
    /* Before NCCL's thread starts: a child would inherit the locks that it holds in ASan. */
    ranks_start(&ranks, mode, 1, NULL, join_and_leave, meeting);
    expect_nccl(ncclGetUniqueId(&meeting->id));
    struct usage one_id = usage_now();

    /* Its maker is none of its ranks, and finds out when it makes the next. */
    note_post(&meeting->has_id);
    ranks_finish(&ranks);
    for (int i = 0; i < 20; i++)
        make_and_destroy(1 + i % 2);
    expect_usage((struct usage){one_id.threads - 1, one_id.descriptors - 1});
    expect_no_files();
}

/* As ctypes reaches it, which LD_PRELOAD does not change. */
TEST(the_installed_nccl_refuses_a_handle_of_cordees)
{
    __typeof__(ncclAllReduce) *sum = dlsym(use_installed_nccl(mode), "ncclAllReduce");
    struct world world = world_create(mode, 1);
    int32_t word = 1;

    ck_assert_int_eq(sum(&word, &word, 1, ncclInt32, ncclSum, world.comms[0], NULL),
                     ncclInvalidArgument);
    world_check(&world);
    world_destroy(&world);
}

/* Rank 0 makes the id, since a process that has used CUDA cannot fork ranks. */
static void come_after_two_seconds(struct rank *rank, void *context)
{
    struct meeting *meeting = context;
    ncclComm_t comm;

    gpu_start();
    if (rank->index == 0)
        expect_nccl(ncclGetUniqueId(&meeting->id));
    note_meet(&meeting->has_id, 2);
    cd_sleep(CORDEE_SECONDS(2) * (uint64_t)rank->index);
    expect_nccl(ncclCommInitRank(&comm, 2, meeting->id, rank->index));
    check_sum(rank->mode, comm);
    expect_nccl(ncclCommDestroy(comm));
}

TEST_IN(ON_STREAM, a_late_rank_is_cordees_though_the_installed_nccl_refuses_a_shared_gpu)
{
    struct ranks ranks;

    if (getenv("SIMULATED_GPUS"))
        test_skip("NCCL does not run on the simulator");
    use_installed_nccl(mode);
    ranks_start(&ranks, mode, 2, NULL, come_after_two_seconds, test_shared(sizeof(struct meeting)));
    ranks_finish(&ranks);
}
