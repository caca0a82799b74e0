/* SPDX-License-Identifier: Apache-2.0 */
/* Calls and waits, with the copies that expose one that runs too early or ends too late. */
#include <stdlib.h>

#include "tests/programs/process.h"

static bool is_on_stream(const struct step *step)
{
    return step->driver == CORDEE_DRIVER_STREAM || step->action == STREAM_WAIT ||
           step->action == REPLAY;
}

void *stream_of(const struct process *process, const struct step *step)
{
    if (step->stream < OWN_STREAMS)
        return process->streams[step->stream];
    return step->stream == PER_THREAD_STREAM ? GPU_STREAM_PER_THREAD : NULL;
}

static char *buffer_of(const struct process *process, int operand, int run, enum buffer buffer)
{
    return process->memory + process->offsets[operand] +
           values_offset(&process->program->operands[operand], run, buffer);
}

/* In the step's stream, or at once for a step that has none. */
static void copy(const struct process *process, const struct step *step, int operand, int to_run,
                 enum buffer to, int from_run, enum buffer from)
{
    size_t bytes = values_room(&process->program->operands[operand]);
    void *target = buffer_of(process, operand, to_run, to);
    const void *source = buffer_of(process, operand, from_run, from);

    if (is_on_stream(step))
        gpu_copy_on(stream_of(process, step), target, source, bytes);
    else
        buffer_copy(process->program->mode, target, source, bytes);
}

/* A graph has one IN and one OUT, so each replay moves the sources and the results up by one. */
static void shift(const struct process *process, const struct step *step, int operand,
                  enum buffer buffer)
{
    for (int run = 1; process->capturing && run < process->program->operands[operand].runs; run++)
        copy(process, step, operand, run - 1, buffer, run, buffer);
}

static void stage(const struct process *process, const struct step *call)
{
    for (int i = call->first_operand; i < call->first_operand + call->operands; i++)
        if (process->program->operands[i].staged) {
            copy(process, call, i, process->run, IN, process->run, SOURCE);
            shift(process, call, i, SOURCE);
        }
}

/* What `step` does once it knows that `call` has ended, which returns the buffers to the caller. */
static void collect(const struct process *process, const struct step *step, const struct step *call)
{
    for (int i = call->first_operand; i < call->first_operand + call->operands; i++) {
        const struct operand *operand = &process->program->operands[i];

        if (!operand->collected)
            continue;
        shift(process, step, i, RESULT);
        copy(process, step, i, process->capturing ? operand->runs - 1 : process->run, RESULT,
             process->run, OUT);
        copy(process, step, i, process->run, IN, process->run, OUT);
    }
}

static void *data_of(const struct process *process, int operand, enum buffer buffer)
{
    return buffer_of(process, operand, process->run, buffer) +
           process->program->operands[operand].skew;
}

static cordee_status transfer(const struct process *process, const struct step *step,
                              const cordee_call *call)
{
    cordee_transfer *transfers = test_alloc((size_t)step->operands * sizeof(*transfers));
    cordee_status status;

    for (int i = 0; i < step->operands; i++) {
        const struct operand *end = &process->program->operands[step->first_operand + i];

        transfers[i] = (cordee_transfer){
            end->sending ? CORDEE_SEND : CORDEE_RECEIVE, end->peer,
            data_of(process, step->first_operand + i, end->sending ? IN : OUT), end->count};
    }
    status = cordee_sendrecv(process->groups[step->group], transfers, step->operands, call);
    free(transfers);
    return status;
}

static cordee_status issue(const struct process *process, const struct step *step,
                           const cordee_call *call)
{
    const struct operand *it = &process->program->operands[step->first_operand];
    void *in = data_of(process, step->first_operand, IN);
    void *out = data_of(process, step->first_operand, OUT);
    cordee_group *group = process->groups[step->group];

    switch (it->op) {
    case CORDEE_OP_ALLREDUCE:
        return cordee_allreduce(group, in, out, it->count, it->type, it->reduction, call);
    case CORDEE_OP_REDUCE:
        return cordee_reduce(group, in, out, it->count, it->type, it->reduction, it->peer, call);
    case CORDEE_OP_REDUCESCATTER:
        return cordee_reducescatter(group, in, out, it->count, it->type, it->reduction, call);
    case CORDEE_OP_ALLGATHER:
        return cordee_allgather(group, in, out, it->count, it->type, call);
    case CORDEE_OP_BROADCAST:
        return cordee_broadcast(group, in, out, it->count, it->type, it->peer, call);
    case CORDEE_OP_ALLTOALL:
        return cordee_alltoall(group, in, out, it->count, it->type, call);
    case CORDEE_OP_SENDRECV:
        return transfer(process, step, call);
    default:
        return cordee_barrier(group, call);
    }
}

void make_call(struct process *process, int index)
{
    const struct step *step = &process->program->steps[index];
    cordee_call call = {.size = sizeof(call),
                        .channel = step->channel,
                        .driver = step->driver,
                        .flags =
                            step->flags | (process->program->variant == UNORDERED ? CORDEE_UNORDERED
                                                                                  : CORDEE_SERIAL),
                        .stream = is_on_stream(step) ? stream_of(process, step) : NULL,
                        .tag = step->tag,
                        .ticket = step->ticketed ? &process->tickets[index] : NULL};
    cordee_status status;

    if (process->program->operands[step->first_operand].peer == CORDEE_ANY_RANK)
        call.source = &process->senders[step->first_operand];
    process->tickets[index] = 0;
    stage(process, step);
    /* A full ring empties by itself. */
    while ((status = issue(process, step, &call)) == CORDEE_AGAIN && !is_on_stream(step) &&
           !(call.flags & CORDEE_ASYNC))
        cd_sleep(CD_US(100));
    check_status(process, index, status, step->action == CALL ? CORDEE_OK : CORDEE_ERR_INVALID);
    if (!process->capturing)
        set_doubt(process, step, process->run,
                  status != CORDEE_OK || step->ticketed || is_on_stream(step));
    expect(!step->ticketed || status != CORDEE_OK || process->tickets[index], "there is no ticket");
    /* A call that returns a fault has no ticket either. */
    if (step->action == CALL && !process->tickets[index])
        collect(process, step, step);
}

static cordee_status await(const struct process *process, const struct step *step)
{
    cordee_group *group = process->groups[process->program->steps[step->target].group];
    cordee_ticket ticket = process->tickets[step->target];
    cordee_status status;

    switch (step->action) {
    case WAIT:
        return cordee_wait(group, ticket);
    case WAIT_BRIEFLY:
        return cordee_wait_for(group, ticket, CD_US(300));
    case POLL:
        return cordee_test(group, ticket);
    case STREAM_WAIT:
        return cordee_stream_wait(group, ticket, stream_of(process, step));
    default:
        status = cordee_flush(group);
        /* A fault ends a flush before it ends the calls. */
        return status == CORDEE_FAULT_CANCELLED ? cordee_wait(group, ticket) : status;
    }
}

void wait_for_call(struct process *process, int index)
{
    const struct step *step = &process->program->steps[index];
    const struct step *call = &process->program->steps[step->target];
    cordee_status status;

    if (!process->tickets[step->target])
        return;
    while ((status = await(process, step)) == CORDEE_AGAIN &&
           (step->action == WAIT_BRIEFLY || step->action == POLL))
        cd_sleep(CD_US(100));
    check_status(process, index, status, CORDEE_OK);
    if (step->action != STREAM_WAIT)
        set_doubt(process, call, process->run, status != CORDEE_OK);
    collect(process, step, call);
}
