/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A batch whose ranks are processes. The test plans and judges, and never starts CUDA. Each rank
 * has a copy of the batch, in which it alone is driven, and takes the steps that it is told to.
 */
#include <errno.h>
#include <semaphore.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shm/atomic.h"
#include "tests/collectives/rig/batch.h"
#include "tests/support/ranks.h"

/* In shared memory. */
struct processes {
    struct ranks ranks;
    sem_t turns[MOST_PROCESSES];
    uint32_t done, asked;

    /* The test's, as of the step. NULL ends the processes. */
    batch_step *step;
    struct batch batch;
    struct rank callers[MOST_PROCESSES];
    struct operands operands[BATCH_JOBS][MOST_PROCESSES];

    cordee_fault faults[MOST_PROCESSES];
};

static void catch_up(struct batch *own, int rank, struct processes *shared)
{
    struct batch latest = shared->batch;

    latest.processes = NULL;
    latest.driven = cd_bit(rank);
    latest.image.placed = own->image.placed;
    for (int i = 0; i < latest.count; i++)
        latest.jobs[i].operands = shared->operands[i];
    *own = latest;
    for (int r = 0; r < own->ranks; r++) {
        own->team->ranks[r].mode = shared->callers[r].mode;
        own->team->ranks[r].call = shared->callers[r].call;
    }
}

static void serve(struct rank *given, void *context)
{
    struct batch *batch = context;
    struct processes *shared = batch->processes;
    struct rank *rank = &batch->team->ranks[given->index];

    *rank = *given;
    expect_ok(rank_join(rank));
    batch->team->groups[rank->index] = rank->group;
    if (rank->index == 0)
        shared->batch.facts = facts_of(rank);
    for (;;) {
        shared->faults[rank->index] = rank_fault(rank);
        note_post(&shared->done);
        ck_assert_int_eq(TEMP_FAILURE_RETRY(sem_wait(&shared->turns[rank->index])), 0);
        if (!shared->step)
            break;
        catch_up(batch, rank->index, shared);
        shared->step(batch);
    }
    rank_leave(rank);
}

static void await_all(struct processes *shared)
{
    note_await(&shared->done, shared->asked += (uint32_t)shared->ranks.size);
}

static void tell_all(struct processes *shared, batch_step *step)
{
    shared->step = step;
    for (int r = 0; r < shared->ranks.size; r++)
        ck_assert_int_eq(sem_post(&shared->turns[r]), 0);
}

void processes_start(struct batch *batch, const cordee_options *options)
{
    struct processes *shared = batch->processes = test_shared(sizeof(*shared));

    batch->team = test_alloc(sizeof(struct team) + (size_t)batch->ranks * sizeof(struct rank));
    batch->team->size = batch->ranks;
    for (int r = 0; r < batch->ranks; r++) {
        batch->team->ranks[r] =
            (struct rank){.index = r, .mode = batch->image.mode, .call.size = sizeof(cordee_call)};
        ck_assert_int_eq(sem_init(&shared->turns[r], 1, 0), 0);
    }
    ranks_start(&shared->ranks, batch->image.mode, batch->ranks, options, serve, batch);
    await_all(shared);
    batch->facts = shared->batch.facts;
}

void processes_run(struct batch *batch, batch_step *step)
{
    struct processes *shared = batch->processes;
    size_t ranks = (size_t)batch->ranks;

    shared->batch = *batch;
    memcpy(shared->callers, batch->team->ranks, ranks * sizeof(struct rank));
    for (int i = 0; i < batch->count; i++)
        memcpy(shared->operands[i], batch->jobs[i].operands, ranks * sizeof(struct operands));
    tell_all(shared, step);
    await_all(shared);
}

cordee_fault processes_fault(const struct batch *batch, int rank)
{
    return batch->processes->faults[rank];
}

void processes_finish(struct batch *batch)
{
    tell_all(batch->processes, NULL);
    ranks_finish(&batch->processes->ranks);
    munmap(batch->processes, sizeof(*batch->processes));
}
