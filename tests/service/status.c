/* SPDX-License-Identifier: Apache-2.0 */
/* Looking on from outside: status, health, trace, abort and clean. */
#include "tests/service/rig.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void expect_unhealthy(const char *cause, const char *says)
{
    char filter[128];

    eventually(look()->diagnosis.group == CD_FAULTED);
    expect_contains(expect_exit(1, "cordee health $GROUP")->out, says);
    snprintf(filter, sizeof(filter), ".healthy == false and .fault.cause == \"%s\"", cause);
    expect_json(expect_exit(1, "cordee health $GROUP --json"), filter);
}

TEST(a_blocked_main_thread_is_unhealthy)
{
    start_workers(3, "", "");
    order("hang", 1);
    await_standstill();
    expect_status_json(".healthy and .ranks[0].channels[0].waits_for == [1] and "
                       ".ranks[1].channels[0].waits_for == [] and "
                       ".ranks[0].channels[0].epoch == .ranks[1].channels[0].epoch + 1 and "
                       "all(.calls[]; .first_divergence | not)");
    expect_contains(expect_exit(0, "cordee status $GROUP")->out, "waits for rank 1 in allreduce #");
    order("hurry", 0);
    expect_unhealthy("absent", "did not arrive in time");
    expect_status_json(
        ".fault.sequence as $n | [.calls[] | select(.first_divergence)] | "
        "length == 1 and .[0].sequence == $n and .[0].ranks[1].result == \"missing\"");
}

TEST(a_stopped_rank_is_unhealthy)
{
    start_workers(2, "", "idle");
    kill(rank_pid(1), SIGSTOP);
    eventually(look()->diagnosis.group == CD_STOPPED);
    expect_sequence(expect_exit(1, "cordee health $GROUP")->out, "stopped: rank 1", "no heartbeat");
    order("hurry", 0);
    expect_unhealthy("stopped", "stopped running");
}

TEST(ranks_that_all_stall_in_a_step_are_unhealthy)
{
    start_workers(2, "", "idle");
    order("stall", 0);
    order("stall", 1);
    expect_unhealthy("step", "overran its step");
}

TEST(idle_and_leased_groups_are_healthy)
{
    start_workers(2, "", "idle");
    order("hurry", 0);
    order("hurry", 1);
    cd_sleep(CORDEE_MS(2200)); /* more than ten timeouts */
    expect_contains(expect_exit(0, "cordee health --ready $GROUP")->out, ": idle\n");
    order("lease", 1);
    eventually(look()->diagnosis.group == CD_BUSY);
    expect_contains(expect_exit(0, "cordee health $GROUP")->out, ": compiling \"it\"  [2J\n");
    expect_status_json(".ranks[1].lease_reason == \"compiling \\\"it\\\"\\n\\u001b[2J\"");
}

TEST(a_starting_group_is_healthy_but_not_ready)
{
    struct program *run = supervise("-n 2 service-worker unready");

    await_work(run, 2, 0, 1);
    expect_contains(expect_exit(0, "cordee health $GROUP")->out, "starting");
    expect_contains(expect_exit(1, "cordee health $GROUP --ready")->out, "not declared itself");
    stop(run);
    expect_contains(expect_exit(1, "cordee health $GROUP")->err, "there is no group named");
    expect_json(expect_exit(1, "cordee health $GROUP --json"), ".state == \"missing\"");
}

TEST(a_group_with_nobody_left_to_elect_a_fault_is_dead)
{
    start_workers(1, "", "");
    kill(rank_pid(0), SIGKILL);
    eventually(look()->diagnosis.group == CD_DEAD);
    expect_sequence(expect_exit(1, "cordee health $GROUP")->out, "dead: rank 0", "died", "restart");
    expect_status_json(".fault.inferred and .faults == 0");
    expect_contains(expect_exit(1, "cordee abort $GROUP")->err, "no living rank");
}

TEST(the_first_divergence_is_marked)
{
    start_workers(3, "", "");
    order("differ", 2);
    eventually(look()->diagnosis.group == CD_FAULTED);
    expect_sequence(expect_exit(0, "cordee status $GROUP")->out, "rank 2", "made a different call",
                    "reset the group", "\n> ", "DIFFERS", "all-reduce of 256 f32 (sum)",
                    "<- first divergence\n", "rank 2: all-reduce of 257 f32 (sum)");
    expect_status_json(".calls[] | select(.first_divergence) | "
                       "[.ranks[].differs] == [false, false, true]");
}

TEST(status_says_when_io_uring_is_denied)
{
    start_workers(2, "", "sandboxed");
    expect_status_json("[.ranks[].timer] == [\"timerfd\", \"timerfd\"]");
    expect_contains(expect_exit(0, "cordee status $GROUP")->out, " timerfd ");
}

TEST(watching_follows_a_group_as_it_comes_and_fails)
{
    struct program *watch =
        keep(program_start("exec cordee status %s --interval 20ms --calls 0 2>&1", group_name()));

    program_await(watch, "there is no group");
    start_workers(1, "", "idle");
    program_await(watch, ": idle\n");
    expect_exit(0, "cordee abort $GROUP");
    program_await(watch, ": faulted\n");
}

TEST(abort_ends_a_wait_and_a_reset_recovers)
{
    struct program *run = supervise("-n 2 --grace 60s service-worker resets");

    await_work(run, 2, 0, 1);
    order("block", 1);
    await_standstill();
    expect_json(expect_exit(0, "cordee abort $GROUP -r 'stuck, \"again\"' --json"),
                ".aborted and .fault.culprit == -1 and .fault.reason == \"stuck, \\\"again\\\"\"");
    await_work(run, 2, 0, 2);
    expect_contains(run->out, "rank 0 sees: an operator aborted the group: stuck, \"again\"");
    stop(run);
}

TEST(the_trace_has_every_ranks_calls_and_the_fault)
{
    start_workers(2, "", "");
    eventually(cd_port(&look()->snapshot.region, 1, 0)->log.succeeded > CD_RECORDS);
    order("differ", 1);
    eventually(look()->diagnosis.group == CD_FAULTED &&
               cd_port(&look()->snapshot.region, 0, 0)->log.failed &&
               cd_port(&look()->snapshot.region, 1, 0)->log.failed);
    /* The times agree: no rank can finish a call before the other has begun it. */
    expect_json(expect_exit(0, "cordee trace $GROUP -o $TMPDIR/trace && cat $TMPDIR/trace"),
                ".traceEvents | (map(select(.ph == \"X\")) | group_by(.args.sequence) | "
                "length == 32 and all(length == 2 and .[0].pid != .[1].pid and "
                "(.[0].args.result != \"ok\" or .[0].ts + .[0].dur + 0.01 >= .[1].ts))) and "
                "(map(select(.ph == \"i\") | .name) == [\"mismatch\"])");
    expect_contains(expect_exit(1, "cordee trace $GROUP -o /dev/full")->err, "cannot write");
}

TEST(clean_removes_only_what_has_no_living_rank)
{
    make_private("/dev/shm");
    expect_contains(expect_exit(0, "cordee status")->out, "There are no groups");
    start_workers(1, "", "idle");
    expect_exit(0, "for start in 1 2; do CORDEE_GROUP=gone CORDEE_RANK=0 CORDEE_WORLD_SIZE=1 "
                   "service-worker brief untidy; done; "
                   "echo junk >/dev/shm/cordee.0.junk; echo >/dev/shm/other");
    struct program *hubs[2];
    for (int i = 0; i < 2; i++) {
        hubs[i] = keep(program_start(
            "CORDEE_GROUP=hub%d CORDEE_RANK=0 CORDEE_WORLD_SIZE=2 exec service-worker", i));
        expect_exit(0, "until test -S $TMPDIR/hub%d.sock; do sleep 0.01; done", i);
    }
    kill(hubs[0]->pid, SIGKILL);
    program_finish(hubs[0], 128 + SIGKILL);
    expect_exit(1, "cordee clean $GROUP");
    expect_json(expect_exit(0, "cordee clean --json"),
                "map(select(.removed) | .name) == [\"gone\", \"gone\", \"junk\"]");
    expect_json(expect_exit(0, "cordee status --json"), "map(.name) == [env.GROUP]");
    expect_exit(0, "test -e /dev/shm/other && cordee health $GROUP");
    ck_assert_str_eq(expect_exit(0, "cordee clean >/dev/null; ls $TMPDIR")->out, "hub1.sock\n");
}

TEST(root_sees_other_users_groups)
{
    char bin[PATH_MAX];

    if (geteuid() != 0)
        test_skip("it takes root");
    need_program("setpriv");
    make_private("/dev/shm");
    /* The build folder may be closed to other users. */
    test_sibling("", bin);
    expect_exit(0, "cp %s/cordee %s/service-worker /dev/shm", bin, bin);
    for (int user = 60001; user <= 60002; user++) {
        program_await(program_start("exec setpriv --reuid %d --regid %d --clear-groups "
                                    "--pdeathsig KILL env CORDEE_RUNTIME_DIR=/dev/shm/run%d "
                                    "CORDEE_GROUP=theirs CORDEE_RANK=0 CORDEE_WORLD_SIZE=1 "
                                    "/dev/shm/service-worker",
                                    user, user, user),
                      "works");
        expect_exit(user == 60001 ? 0 : 2, "cordee health theirs");
    }
    expect_json(expect_exit(0, "cordee status --json"), "map(.user) == [60001, 60002]");
    expect_exit(0, "cordee abort theirs --user 60002");
    expect_exit(0, "cordee health theirs --user 60001");
    expect_json(expect_exit(0, "setpriv --reuid 60002 --regid 60002 --clear-groups "
                               "/dev/shm/cordee status --json"),
                "map([.user, .state]) == [[60002, \"faulted\"]]");
}
