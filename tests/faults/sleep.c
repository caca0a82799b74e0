/* SPDX-License-Identifier: Apache-2.0 */
/* A healthy server that idles, sleeps, is frozen or is short of cores is left alone. */
#include <sched.h>
#include <stdlib.h>

#include "tests/faults/rig/system.h"
#include "tests/support/gpu.h"
#include "tests/support/links.h"

static cordee_status do_free_bytes(struct rank *rank, struct mailbox *mailbox)
{
    mailbox->value = on_gpu(rank->mode) ? gpu_free_bytes() : 0;
    return CORDEE_OK;
}

static void suspend(struct world *world)
{
    uint64_t free_bytes = ask(world, 0, do_free_bytes, 0);

    run_on(world, EVERYONE, do_get_info, 0);
    uint64_t scratch = world->mailboxes[0].info.scratch_bytes;
    ck_assert_uint_gt(scratch, 0);

    run_on(world, EVERYONE, do_suspend, 0);
    run_on(world, EVERYONE, do_get_info, 0);
    for (int r = 0; r < world->ranks.size; r++) {
        ck_assert_uint_eq(world->mailboxes[r].info.scratch_bytes, 0);
        ck_assert_int_eq(count_mappings(world->ranks.pids[r], "cordee-scratch"), 0);
        ck_assert_uint_eq(ask(world, r, do_get_health, 0), CORDEE_HEALTH_SUSPENDED);
    }
    /* Half of what two ranks gave back, since others may use the GPU too. */
    if (on_gpu(world->ranks.mode) && !uses_pcie())
        ck_assert_uint_ge(ask(world, 0, do_free_bytes, 0), free_bytes + scratch);
}

TEST_IN(ON_HOST | ON_GRAPH, a_suspended_group_gives_its_scratch_back_and_replays_afterwards)
{
    struct world *world = world_open(mode, 2, NULL);

    expect_on(world, RANK(0), do_resume, 0, CORDEE_ERR_STATE);
    expect_on(world, RANK(0), do_suspend, SHORT_TIMEOUT, CORDEE_ERR_DEADLINE);
    world_step(world);

    suspend(world);
    run_on(world, EVERYONE, do_set_timeout, SHORT_TIMEOUT / 2);
    cd_sleep(5 * SHORT_TIMEOUT);
    run_on(world, EVERYONE, do_set_timeout, TEST_TIMEOUT);
    run_on(world, EVERYONE, do_check, 0);
    expect_on(world, RANK(1), do_reset, 0, CORDEE_ERR_STATE);
    expect_on(world, RANK(1), do_resume, SHORT_TIMEOUT, CORDEE_ERR_DEADLINE);
    run_on(world, EVERYONE, do_resume, 0);
    world_step(world);

    /* A call can be refused. A replay cannot, and so is a fault. */
    suspend(world);
    expect_on(world, RANK(1), do_step, 0, on_gpu(mode) ? CORDEE_FAULT_MISUSE : CORDEE_ERR_STATE);
    ck_assert(!on_gpu(mode) || world->mailboxes[1].right == 0);
    run_on(world, EVERYONE, do_resume, 0);
    world_step(world);
    world_close(world);
}

TEST(a_death_is_seen_and_mended_while_suspended)
{
    struct world *world = world_open(mode, 2, NULL);

    suspend(world);
    ck_assert(world_kill_idle(world, 1));
    expect_fault(world, EVERYONE, CORDEE_FAULT_PEER_DEAD, 1);
    expect_on(world, RANK(0), do_resume, 0, CORDEE_FAULT_PEER_DEAD);
    world_replace(world, RANK(1));
    world_close(world);
}

TEST_IN(ON_HOST | ON_GRAPH, ranks_that_are_frozen_together_do_not_blame_each_other)
{
    const uint64_t timeout = CORDEE_SECONDS(2);
    struct world *world = world_open(mode, 2, NULL);

    start_alone(world, 0);
    run_on(world, EVERYONE, do_set_timeout, timeout);
    run_on(world, EVERYONE, do_step_begin, 0);
    ranks_stop(&world->ranks, 0);
    ranks_stop(&world->ranks, 1);
    cd_sleep(timeout + SHORT_TIMEOUT);

    /* The rank that waits wakes first, and finds its peer's heartbeat long stale. */
    ranks_continue(&world->ranks, 0);
    cd_sleep(CORDEE_MS(30));
    ranks_continue(&world->ranks, 1);
    run_on(world, RANK(1), do_step, 0);
    run_on(world, RANK(0), do_finish, 0);
    run_on(world, EVERYONE, do_step_end, 0);
    run_on(world, EVERYONE, do_check, 0);
    world_close(world);
}

static uint64_t cpu_time(pid_t pid)
{
    struct timespec time;
    clockid_t clock;

    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) != 0)
        test_skip("cannot read another process's CPU time");
    return CORDEE_SECONDS((uint64_t)time.tv_sec) + (uint64_t)time.tv_nsec;
}

/* CORDEE_TEST_IDLE=1min measures for longer. */
TEST_WITHIN(300, BOTH_BACKENDS, an_idle_rank_is_healthy_and_seldom_wakes)
{
    const char *wish = getenv("CORDEE_TEST_IDLE");
    uint64_t duration = CORDEE_SECONDS(3), used[2], sleeps[2];
    struct world *world = world_open(mode, 2, NULL);

    expect(!wish || cd_parse_duration(wish, &duration), "CORDEE_TEST_IDLE must be %s",
           CD_DURATION_SYNTAX);
    run_on(world, EVERYONE, do_ready, 0);
    run_on(world, EVERYONE, do_set_timeout, SHORT_TIMEOUT);
    cd_sleep(CORDEE_SECONDS(1));
    uint64_t start = cd_now();
    for (int r = 0; r < 2; r++) {
        used[r] = cpu_time(world->ranks.pids[r]);
        sleeps[r] = count_sleeps(world->ranks.pids[r]);
    }
    cd_sleep(duration);
    for (int r = 0; r < 2; r++) {
        used[r] = cpu_time(world->ranks.pids[r]) - used[r];
        sleeps[r] = count_sleeps(world->ranks.pids[r]) - sleeps[r];
    }
    duration = cd_now() - start;

    /* A resident kernel would hold this up for ever. */
    run_on(world, EVERYONE, do_synchronize, 0);
    ck_assert_uint_eq(ask(world, 0, do_get_health, 0), CORDEE_HEALTH_IDLE);
    run_on(world, EVERYONE, do_set_timeout, TEST_TIMEOUT);
    world_step(world);
    world_close(world);

    /* The watchdog wakes 111 times a second, and on CUDA the monitor and the driver some more. */
    uint64_t rate = cd_max(sleeps[0], sleeps[1]) * CORDEE_SECONDS(1) / duration;

    expect(rate < (on_gpu(mode) ? 300 : 140), "an idle rank woke %d times a second", (int)rate);
    /* A thread that spins never wakes. */
    expect(cd_max(used[0], used[1]) < duration / 5, "idle ranks used %s and %s in %s",
           cd_duration(used[0]).text, cd_duration(used[1]).text, cd_duration(duration).text);
}

/* The threads that the library starts afterwards inherit this. */
static cordee_status do_crowd(struct rank *rank, struct mailbox *mailbox)
{
    cpu_set_t cores;

    (void)rank, (void)mailbox;
    ck_assert_int_eq(sched_getaffinity(0, sizeof(cores), &cores), 0);
    for (int core = 0; CPU_COUNT(&cores) > 2; core++)
        CPU_CLR(core, &cores);
    ck_assert_int_eq(sched_setaffinity(0, sizeof(cores), &cores), 0);
    return CORDEE_OK;
}

TEST_WITHIN(180, BOTH_BACKENDS, eight_ranks_on_two_cores_keep_the_default_timeout)
{
    struct world *world = world_start(mode, 8, NULL);

    run_on(world, EVERYONE, do_crowd, 0);
    world_join(world);
    run_on(world, EVERYONE, do_set_timeout, 0);
    run_on(world, EVERYONE, do_ready, 0);
    world_prepare(world, mode, 4, 5120);
    run_on(world, EVERYONE, do_loop, on_gpu(mode) ? 5 : 100);
    run_on(world, EVERYONE, do_check, 0);
    world_close(world);
}
