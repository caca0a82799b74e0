/* SPDX-License-Identifier: Apache-2.0 */
#include "api/nccl/group.h"

#include <stdlib.h>

struct pending {
    ncclResult_t error;
    struct cn_job *jobs, **last_job;
    struct cn_op *ops;
    size_t op_count, op_room;
};

static _Thread_local int depth;
static _Thread_local struct pending pending;

/* Runs a job, and the later ones on its communicator. */
static void *run_chain(void *argument)
{
    struct cn_job *first = argument;

    for (struct cn_job *job = first; job; job = job->next)
        if (job->comm == first->comm)
            job->result = job->run(job);
    return NULL;
}

static bool heads_a_chain(const struct cn_job *jobs, const struct cn_job *job)
{
    while (jobs->comm != job->comm)
        jobs = jobs->next;
    return jobs == job;
}

/* Each may wait for a rank that another of them stands for, so they need a thread apiece. */
static void run_jobs(struct cn_job *jobs)
{
    for (struct cn_job *job = jobs->next; job; job = job->next)
        if (heads_a_chain(jobs, job))
            cn_helper_result(cd_thread_start(&job->thread, "cordee-nccl", run_chain, job));
    run_chain(jobs);
    for (struct cn_job *job = jobs; job; job = job->next)
        cd_thread_join(&job->thread);
}

static ncclResult_t finish_jobs(struct cn_job *jobs, ncclResult_t result)
{
    for (struct cn_job *job = jobs, *next; job; job = next) {
        next = job->next;
        result = cn_first_error(result, job->result);
        if (job->result != ncclSuccess)
            cn_comm_release(job->child);
        free(job);
    }
    return result;
}

static ncclResult_t run(const struct pending *taken)
{
    if (taken->jobs && taken->error == ncclSuccess)
        run_jobs(taken->jobs);
    ncclResult_t result = finish_jobs(taken->jobs, taken->error);

    if (result == ncclSuccess)
        result = cn_launch(taken->ops, taken->op_count);
    else
        cn_forgo(taken->ops, taken->op_count);
    free(taken->ops);
    return result;
}

ncclResult_t cn_defer(struct cn_job *job)
{
    cn_group_start();
    job->result = ncclSystemError; /* until it has run */
    *pending.last_job = job;
    pending.last_job = &job->next;
    return cn_group_end();
}

ncclResult_t cn_enqueue(struct cn_op *op)
{
    if (!depth)
        return cn_launch(op, 1);
    if (pending.op_count == pending.op_room) {
        size_t room = pending.op_room ? 2 * pending.op_room : 8;
        struct cn_op *ops = reallocarray(pending.ops, room, sizeof(*ops));

        if (!ops) {
            cn_forgo(op, 1);
            return cn_spoil_group(cn_out_of_memory());
        }
        pending.ops = ops;
        pending.op_room = room;
    }
    pending.ops[pending.op_count++] = *op;
    return ncclSuccess;
}

ncclResult_t cn_spoil_group(ncclResult_t result)
{
    if (depth)
        pending.error = cn_first_error(pending.error, result);
    return result;
}

void cn_group_start(void)
{
    if (depth++)
        return;
    pending = (struct pending){.last_job = &pending.jobs};
    cn_real_expect_group();
}

ncclResult_t cn_group_end(void)
{
    if (--depth)
        return ncclSuccess;
    /* The real NCCL may come back here, and start a group of its own. */
    const struct pending taken = pending;
    bool has_real = cn_real_leave_group();
    ncclResult_t result = run(&taken);

    pending = (struct pending){0};
    return has_real ? cn_first_error(result, CN_FORWARD(ncclGroupEnd)) : result;
}

ncclResult_t ncclGroupStart(void)
{
    cn_group_start();
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    return depth ? cn_group_end() : cn_fail(ncclInvalidUsage, "%s: no group is open", __func__);
}

/* It ends the group and runs nothing. Only the real NCCL has a model to estimate with. */
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *info)
{
    if (depth != 1)
        return ncclGroupEnd();
    ncclResult_t result =
        cn_real_leave_group() ? CN_FORWARD(ncclGroupSimulateEnd, info) : ncclSuccess;

    if (pending.jobs || pending.op_count)
        result = cn_unsupported();
    cn_spoil_group(result);
    return cn_group_end();
}
