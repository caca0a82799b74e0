/* SPDX-License-Identifier: Apache-2.0 */
/* What only a GPU can do to a group: block its host, queue work unseen, and break for good. */
#include <stdlib.h>

#include "kernels/backend.h"
#include "kernels/cuda/routines/device_channel.h"
#include "tests/faults/rig/world.h"
#include "tests/support/gpu.h"

enum blocker {
    DEVICE_SYNC,
    DEVICE_FREE,
    FIRST_LAUNCH,
    BLOCKER_COUNT
};

/* Each of these waits for every kernel that is running. */
static cordee_status do_block(struct rank *rank, struct mailbox *mailbox)
{
    (void)rank;
    if (mailbox->argument == DEVICE_SYNC)
        gpu_synchronize();
    else if (mailbox->argument == DEVICE_FREE)
        gpu_free(ALLOC_PLAIN, gpu_alloc(ALLOC_PLAIN, 4 << 20), 4 << 20);
    else
        gpu_run_new_kernel();
    return CORDEE_OK;
}

TEST_IN(ON_RESIDENT, blocking_cuda_calls_pass_an_idle_engine_and_an_abort_frees_them)
{
    struct world *world = world_open(mode, 2, NULL);

    for (uint64_t blocker = 0; blocker < BLOCKER_COUNT; blocker++) {
        world_step(world);
        run_on(world, RANK(0), do_block, blocker);
        ck_assert_uint_lt(world->mailboxes[0].took, PROMPTLY);

        start_alone(world, 0);
        start_on(world, RANK(0), do_block, blocker);
        cd_sleep(SHORT_TIMEOUT);
        run_on(world, RANK(1), do_abort, 0);
        expect_end(world, RANK(0), CORDEE_OK);
        ck_assert_uint_lt(world->mailboxes[0].took, PROMPTLY);
        expect_on(world, RANK(0), do_finish, 0, CORDEE_FAULT_ABORTED);
        world_recover(world);
    }
    world_close(world);
}

TEST_IN(ON_GRAPH, a_replay_behind_long_compute_never_pairs_across_a_reset)
{
    struct world *world = world_open(mode, 2, NULL);

    world->workload.stalled = 1;
    run_on(world, RANK(0), do_prepare, 0);
    /* The same calls on another stream, which the replay does not hold up. */
    world->workload.stalled = 0;
    world->workload.caller = 1;
    run_on(world, EVERYONE, do_prepare, 0);

    world->workload.caller = 0;
    run_on(world, RANK(0), do_start, 0);
    run_on(world, EVERYONE, do_reset, 0);

    world->workload.caller = 1;
    start_alone(world, 1);
    world->workload.caller = 0;
    run_on(world, RANK(0), do_expect_zeros, 0);
    world->workload.caller = 1;
    run_on(world, RANK(0), do_step, 0);
    run_on(world, RANK(1), do_finish, 0);
    world_close(world);
}

static cordee_status do_digest_inbox(struct rank *rank, struct mailbox *mailbox)
{
    cordee_device_handle handle;
    struct cd_descriptor descriptor;

    expect_ok(cordee_get_device_handle(rank->group, 0, CORDEE_DEVICE_PROTOCOL, &handle));
    gpu_copy(&descriptor, handle.channel, sizeof(descriptor));
    size_t bytes = cd_inbox_bytes(descriptor.ranks, descriptor.bulk_bytes);
    uint64_t *copy = test_alloc(bytes);

    gpu_copy(copy, descriptor.inboxes[rank->index], bytes);
    mailbox->value = 0;
    for (size_t i = 0; i < bytes / sizeof(*copy); i++)
        mailbox->value = cd_mix(mailbox->value, copy[i]);
    free(copy);
    return CORDEE_OK;
}

/* A stopped process's kernels run on, so a slow reader cannot be staged: look at its memory. */
TEST_IN(ON_GRAPH, a_rank_that_has_failed_sends_nothing)
{
    const size_t counts[] = {1000, 300000};
    struct world *world = world_open(mode, 2, NULL);

    for (size_t c = 0; c < COUNT_OF(counts); c++) {
        /* Captured while all is well, so only the kernels know better at the second replay. */
        world_prepare(world, mode, 3, counts[c]);
        uint64_t untouched = ask(world, 1, do_digest_inbox, 0);
        start_alone(world, 0);
        run_on(world, RANK(0), do_cancel, 0);
        expect_on(world, RANK(0), do_finish, 0, CORDEE_FAULT_CANCELLED);
        uint64_t digest = ask(world, 1, do_digest_inbox, 0);
        ck_assert_uint_ne(digest, untouched);

        world->workload.salt++;
        expect_on(world, RANK(0), do_step, 0, CORDEE_FAULT_CANCELLED);
        ck_assert_uint_eq(ask(world, 1, do_digest_inbox, 0), digest);
        world_recover(world);
    }
    world_close(world);
}

/* A build without CUDA has no such image, and runs no test that needs it. */
extern const char trap_image[] __attribute__((weak));

static cordee_status do_trap(struct rank *rank, struct mailbox *mailbox)
{
    (void)mailbox;
    gpu_launch(rank->stream, gpu_load(trap_image, "trap"), 1, 1, NULL);
    return CORDEE_OK;
}

static cordee_status do_blocking_barrier(struct rank *rank, struct mailbox *mailbox)
{
    (void)mailbox;
    return cordee_barrier(rank->group, NULL);
}

TEST_IN(ON_RESIDENT, a_sticky_error_poisons_its_process_and_names_the_gpu)
{
    struct world *world = world_open(mode, 2, NULL);

    start_alone(world, 0);
    run_on(world, RANK(1), do_trap, 0);
    expect_on(world, RANK(0), do_finish, 0, CORDEE_FAULT_DEVICE);
    ck_assert_uint_lt(world->mailboxes[0].took, PROMPTLY);
    cordee_fault fault = expect_fault(world, EVERYONE, CORDEE_FAULT_DEVICE, 1);
    ck_assert_int_eq(fault.remedy, CORDEE_REMEDY_RESTART);
    expect_contains(fault.reason, cd_uuid(cd_slot(&world->region, 1)->uuid).text);

    expect_on(world, RANK(1), do_blocking_barrier, 0, CORDEE_FAULT_DEVICE);
    expect_contains(world->mailboxes[1].error, "restart the worker");
    expect_on(world, EVERYONE, do_reset, 0, CORDEE_FAULT_DEVICE);
    run_on(world, RANK(1), do_destroy, 0);
    ck_assert_uint_lt(world->mailboxes[1].took, PROMPTLY);

    ranks_kill(&world->ranks, 1);
    world_replace(world, RANK(1));
    world_close(world);
}
