/* SPDX-License-Identifier: Apache-2.0 */
/* Allocation, registration and sleep. */
#include "tests/nccl/rig.h"

#define WORDS 20000

static void take_maximum(int rank, ncclComm_t comm, cudaStream_t stream, void *buffers)
{
    void *buffer = ((void **)buffers)[rank];

    expect_nccl(ncclAllReduce(buffer, buffer, WORDS, ncclInt32, ncclMax, comm, stream));
}

static void register_windows(const struct world *world, void **buffers, ncclWindow_t *windows)
{
    expect_nccl(ncclGroupStart());
    for (int r = 0; r < 2; r++)
        expect_nccl(ncclCommWindowRegister(world->comms[r], buffers[r], WORDS * 4, &windows[r], 1));
    expect_nccl(ncclGroupEnd());
}

TEST_IN(EAGERLY, a_window_on_allocated_memory_is_symmetric)
{
    struct world world = world_create(mode, 2);
    ncclWindow_t windows[2] = {0}, again[2] = {0};
    void *buffers[2] = {0}, *pointer;

    for (int r = 0; r < 2; r++) {
        int32_t *words = words_from(mode, r * WORDS, WORDS);

        expect_nccl(ncclMemAlloc(&buffers[r], WORDS * 4));
        ck_assert_uint_eq((uintptr_t)buffers[r] % NCCL_WIN_REQUIRED_ALIGNMENT, 0);
        buffer_copy(mode, buffers[r], words, WORDS * 4);
        buffer_free(mode, words);
    }
    register_windows(&world, buffers, windows);
    register_windows(&world, buffers, again);
    expect_nccl(ncclCommWindowDeregister(world.comms[0], again[0]));
    expect_result(ncclCommWindowDeregister(world.comms[0], windows[1]), ncclInvalidArgument,
                  "no such window");

    expect_nccl(ncclWinGetUserPtr(world.comms[1], windows[1], &pointer));
    ck_assert_ptr_eq(pointer, buffers[1]);
    expect_nccl(ncclGetPeerDevicePointer(windows[0], 8, 1, &pointer));
    expect_words(mode, pointer, WORDS + 2, WORDS - 2);
    expect_result(ncclGetLsaDevicePointer(windows[0], WORDS * 4, 1, &pointer), ncclInvalidArgument,
                  "do not fit");
    expect_result(ncclGetLsaMultimemDevicePointer(windows[0], 0, &pointer), ncclInvalidUsage,
                  "not supported");
    world_run(&world, take_maximum, buffers);
    world_destroy(&world);
    for (int r = 0; r < 2; r++) {
        expect_words(mode, buffers[r], WORDS, WORDS);
        expect_nccl(ncclMemFree(buffers[r]));
    }
    expect_result(ncclMemFree(buffers[0]), ncclInvalidArgument, "ncclMemFree");
    expect_nccl(ncclMemFree(NULL));
}

TEST_IN(EAGERLY, any_memory_can_be_registered)
{
    struct world world = world_create(mode, 2);
    void *buffers[] = {words_from(mode, 0, WORDS), words_from(mode, 9, WORDS)}, *handle;
    ncclWindow_t windows[2] = {0};

    register_windows(&world, buffers, windows);
    expect_result(ncclGetPeerDevicePointer(windows[0], 0, 1, &handle), ncclInvalidUsage,
                  "could not map");
    expect_nccl(ncclCommRegister(world.comms[0], buffers[0], WORDS * 4, &handle));
    world_run(&world, take_maximum, buffers);
    expect_nccl(ncclCommDeregister(world.comms[0], handle));
    for (int r = 0; r < 2; r++) {
        expect_words(mode, buffers[r], 9, WORDS);
        expect_nccl(ncclCommWindowDeregister(world.comms[r], windows[r]));
        buffer_free(mode, buffers[r]);
    }
    world_destroy(&world);
}

static uint64_t statistic(ncclComm_t comm, ncclCommMemStat_t stat)
{
    uint64_t value = UINT64_MAX;

    expect_nccl(ncclCommMemStats(comm, stat, &value));
    return value;
}

TEST_IN(EAGERLY, a_communicator_sleeps_and_wakes)
{
    struct world world = world_create(mode, 2);
    uint64_t bytes = statistic(world.comms[0], ncclStatGpuMemTotal);

    ck_assert_uint_gt(bytes, 0);
    for (int asleep = 1; asleep >= 0; asleep--) {
        expect_nccl(ncclGroupStart());
        for (int r = 0; r < 2; r++)
            expect_nccl(asleep ? ncclCommSuspend(world.comms[r], NCCL_SUSPEND_MEM)
                               : ncclCommResume(world.comms[r]));
        expect_nccl(ncclGroupEnd());
        ck_assert_uint_eq(statistic(world.comms[0], ncclStatGpuMemSuspended), asleep);
        ck_assert_uint_eq(statistic(world.comms[0], ncclStatGpuMemSuspend), bytes);
        for (int r = 0; r < 2 && asleep; r++)
            expect_result(ncclBcast(NULL, 0, ncclInt8, 0, world.comms[r], NULL), ncclInvalidUsage,
                          "suspended");
    }
    world_check(&world);
    world_destroy(&world);
}
