/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A group of real processes that a test directs: it starts an action on some ranks, and learns how
 * it ended. A scenario then reads from top to bottom, and is the same on both backends. The test's
 * own process never joins and never uses CUDA, so it can start a rank at any time.
 */
#ifndef CORDEE_TESTS_FAULTS_RIG_WORLD_H
#define CORDEE_TESTS_FAULTS_RIG_WORLD_H

#include "shm/atomic.h"
#include "shm/region.h"
#include "tests/support/ranks.h"

#define MAX_WORLD 8

/* Sets of ranks. EVERYONE leaves out those that have ended. */
#define RANK(index) cd_bit(index)
#define EVERYONE UINT64_MAX

/* For what must run out. Tests set it only once the wait has begun, so load cannot trip it. */
#define SHORT_TIMEOUT CORDEE_MS(200)

/* Bounds what should take no time. It only has to tell that from a wait for TEST_TIMEOUT. */
#define PROMPTLY CORDEE_SECONDS(10)

/* A step is some all-reduces, each on its own slice of a pair of buffers. Calls count from 1. */
struct workload {
    enum mode mode;
    int caller; /* 0 or 1: each has its own buffers, stream and graph */
    uint32_t channel;
    int calls;
    size_t count;
    uint32_t salt; /* of the inputs */
    uint64_t timeout;
    uint32_t flags; /* of each call */
    bool tagged;
    bool blocking; /* resident calls take no ticket */
    bool gated;    /* by a gate that stays closed */
    int stalled;   /* the rank stalls before this call: see STALL */
    int skipped;   /* it leaves this call out */
    int botched;   /* it makes this call with a bad argument, and carries on */
};

struct mailbox;
typedef cordee_status action_fn(struct rank *rank, struct mailbox *mailbox);

/* What the test and one rank share. */
struct mailbox {
    uint32_t requested;
    uint32_t answered;
    action_fn *action;
    uint64_t argument;
    struct workload workload;

    cordee_status status;
    char error[CD_ERROR_SIZE];
    uint64_t took;
    pid_t pid;      /* as the rank sees it */
    int right;      /* calls of the last step whose results are right; the rest are zeroed */
    uint32_t steps; /* that do_loop() has finished */
    uint64_t value; /* an action's own result */
    cordee_fault fault;
    cordee_info info;
};

struct world {
    struct ranks ranks;
    struct workload workload; /* each start_on() takes a copy */
    struct mailbox *mailboxes;
    struct cd_region region;
};

/* Starts the processes. world_join() makes them a group, and prepares and runs a small step. */
struct world *world_start(enum mode mode, int size, const cordee_options *base);
void world_join(struct world *world);
struct world *world_open(enum mode mode, int size, const cordee_options *base);

/* The ranks that are left destroy their handles and must exit with 0, or else are killed. */
void world_close(struct world *world);
void world_abandon(struct world *world);

/*
 * Kills a rank between calls. It is reaped only once its peers have looked, since not every kernel
 * tells them afterwards how it ended. Returns whether they could tell, and so raised the fault.
 */
bool world_kill_idle(struct world *world, int index);

/* Starts a rank's process. */
void world_spawn(struct world *world, int index);

/* Starts a process in the place of one that has ended. It will join as a replacement. */
void world_spawn_replacement(struct world *world, int index);

void start_on(struct world *world, uint64_t ranks, action_fn *action, uint64_t argument);
bool has_answered(const struct world *world, int index);
cordee_status answer_of(struct world *world, int index);

#define expect_end(world, ranks, wanted) world_expect_end(__FILE__, __LINE__, world, ranks, wanted)
void world_expect_end(const char *file, int line, struct world *world, uint64_t ranks,
                      cordee_status wanted);

#define expect_on(world, ranks, action, argument, wanted)                                          \
    (start_on(world, ranks, action, argument), expect_end(world, ranks, wanted))
#define run_on(world, ranks, action, argument) expect_on(world, ranks, action, argument, CORDEE_OK)

/* Runs an action that leaves a value, on one rank. */
#define ask(world, index, action, argument)                                                        \
    (run_on(world, RANK(index), action, argument), (world)->mailboxes[index].value)

/* Prepares a plain step on every rank, which in MODE_GRAPH captures it. */
void world_prepare(struct world *world, enum mode mode, int calls, size_t count);

/* Runs the prepared step on fresh inputs. Every result must be right. */
#define world_step(world) ((world)->workload.salt++, run_on(world, EVERYONE, do_step, 0))

/* Restores the timeouts, resets the group and runs the prepared step. */
void world_recover(struct world *world);

/* Its first half. Calls report a fault even while they are captured, so a new graph comes after. */
void world_reset(struct world *world);

/* Replaces ranks that have ended, and runs the prepared step. Only the newcomers prepare it. */
void world_replace(struct world *world, uint64_t ranks);

/* Waits until all ranks are idle, and gives the last sequence number on the workload's channel. */
uint64_t world_sequence(struct world *world);

/* Waits until a rank is waiting on the workload's channel, in call `sequence` or a later one. */
void await_waiting(struct world *world, int index, uint64_t sequence);

/* Starts the step on one rank, and returns once it waits for a peer. */
void start_alone(struct world *world, int index);

/* Waits for the group's fault. Each of `ranks`, which must be free, must hold the same record. */
#define expect_fault(world, ranks, kind, culprit)                                                  \
    world_fault(__FILE__, __LINE__, world, ranks, kind, culprit)
cordee_fault world_fault(const char *file, int line, struct world *world, uint64_t ranks,
                         cordee_status kind, int culprit);

/* A test in BOTH_BACKENDS tries the drivers from its mode to this one, on the same processes. */
static inline enum mode last_driver(enum mode mode)
{
    return on_gpu(mode) ? MODE_GRAPH : MODE_HOST;
}

/* One of those drivers, for a test that takes them in turn. */
static inline enum mode nth_driver(enum mode mode, int n)
{
    return on_gpu(mode) ? (enum mode)(MODE_RESIDENT + n % 3) : MODE_HOST;
}

/* ---- step.c ---- */

#define STEP_CAPACITY ((size_t)1 << 20) /* elements, over all its calls */

/* How long a stream stalls. A rank on the resident driver stalls until the group is faulted. */
#define STALL CORDEE_MS(1500)

/*
 * Starting fills the inputs and never waits for a peer, unless the workload blocks or overfills the
 * ring. Finishing gives the step's status, having checked that the results are right up to some
 * call and zeros from there; with CORDEE_OK, all must be right. do_step() does both.
 */
action_fn do_prepare, do_start, do_finish, do_step;

/* Waits for the step's stream, and checks that all outputs are zeros. It needs no group. */
action_fn do_expect_zeros;

/* Starts and ends the step, as do_step() does, but expects zeros for results. */
action_fn do_muted_step;

/* Runs steps until one fails, or as many as a non-zero argument says. */
action_fn do_loop;

/* do_step() on a thread of the caller's own, and the wait for its status. */
action_fn do_step_aside, do_collect;

/* ---- actions.c: each makes the call that it is named after. The argument is a duration. ---- */

#define ABORT_REASON "out of memory: tried to allocate 2.00 GiB"
#define LEASE_REASON "compiling"

action_fn do_join, do_revoke, do_destroy, do_get_info, do_get_fault, do_get_health, do_check,
    do_cancel, do_abort, do_set_timeout, do_ready, do_lease, do_release_lease, do_step_begin,
    do_step_end, do_wait_idle, do_reset, do_replace, do_suspend, do_resume, do_barrier;

/* The argument is the address of a constant string. */
action_fn do_poison;

/* Calls _exit() with the argument, and so never answers. */
action_fn do_exit;

/* Waits for all work in the rank's CUDA context, if it has one. */
action_fn do_synchronize;

/* Sends the rank's stderr to a file, whose text log_of() gives until its next call. */
action_fn do_keep_log;
const char *log_of(int index);

#endif
