/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Running jobs on a team. They run in batches, each queued whole on one rank before the next rank
 * starts, so every test also tries calls back to back and a rank that is far ahead.
 */
#ifndef CORDEE_TESTS_COLLECTIVES_RIG_BATCH_H
#define CORDEE_TESTS_COLLECTIVES_RIG_BATCH_H

#include "tests/collectives/rig/job.h"
#include "tests/support/team.h"

#define BATCH_JOBS 48

/* What rank 0 finds once it has joined. */
struct facts {
    cordee_info info;
    size_t cache_bytes; /* of its GPU's L2 */
};

struct facts facts_of(const struct rank *rank);

struct batch {
    struct team *team;           /* NULL if the test starts the ranks itself */
    struct processes *processes; /* if set, the team has only each rank's mode and call */
    int ranks;
    uint64_t driven; /* the ranks that this copy of the batch starts */
    struct facts facts;
    struct image image;
    struct job jobs[BATCH_JOBS];
    int count;
    uint64_t absent; /* ranks that new jobs go without, and that are not started */

    bool blocking;     /* resident ranks get a thread each, and make calls that block */
    int first_rank;    /* to start; the others follow in a circle */
    uint64_t lateness; /* of the last */
    cordee_status wanted;

    int wrong;
    uint64_t reported[MODE_COUNT]; /* a bit per form */
};

/*
 * Makes a team too, as team_create() does. With CORDEE_TEST_PROCESSES set, the first gives each
 * rank a process. The second never does, and is for tests that use the groups or the placed image.
 */
struct batch *batch_open(enum mode mode, int ranks, const cordee_options *base);
struct batch *batch_open_here(enum mode mode, int ranks, const cordee_options *base);
struct batch *batch_open_alone(enum mode mode, int ranks);

/* Runs what is left, and fails the test if any job was wrong. */
void batch_close(struct batch *batch);

/* The driver after `mode` on its backend, or MODE_COUNT. */
enum mode next_driver(enum mode mode);

/* Runs what is left, then moves every rank to another driver. */
void batch_use(struct batch *batch, enum mode mode);

/* Makes the team go on without the ranks in batch->absent. */
void batch_shrink(struct batch *batch);

void batch_reset(struct batch *batch);
cordee_fault batch_fault(const struct batch *batch, int rank);

/* Plans a job, which the test may alter until the next is added. Runs a full batch first. */
struct job *batch_add(struct batch *batch, struct spec spec);

/* Adds every form that the ranks' driver offers, at one size. */
void batch_add_forms(struct batch *batch, size_t bytes, uint64_t *seed);

/* The four steps below, for a batch that must succeed. */
void batch_run(struct batch *batch);

void batch_load(struct batch *batch);
void batch_execute(struct batch *batch, cordee_status wanted);

/* Its two halves. In MODE_GRAPH the first captures, and the second replays. */
void batch_prepare(struct batch *batch);
void batch_play(struct batch *batch, cordee_status wanted);

/*
 * Reports wrong jobs and carries on, so that one run on a GPU shows all that is wrong. The results
 * stay in image.seen until the next check.
 */
void batch_check(struct batch *batch);
void batch_clear(struct batch *batch);

/* Make a batch's calls, and a job's, except those from which the rank is absent. */
issue_fn issue_batch, issue_job;

/* ---- processes.c ---- */

#define MOST_PROCESSES CORDEE_MAX_GPU_RANKS

typedef void batch_step(struct batch *batch);

void processes_start(struct batch *batch, const cordee_options *options);
void processes_finish(struct batch *batch);

/* Returns once every rank has taken the step. */
void processes_run(struct batch *batch, batch_step *step);

/* As of the rank's last step. */
cordee_fault processes_fault(const struct batch *batch, int rank);

/* ---- device.c ---- */

/* Loads the kernel that calls the device driver. Synchronises. */
void device_load(void);
cordee_status device_launch(struct rank *rank, const cordee_call *call, const struct job *jobs,
                            int count);

/* Fails unless, since the last time, the kernel's calls returned false exactly if `failed`. */
void device_expect_returns(bool failed);

#endif
