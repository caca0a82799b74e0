/* SPDX-License-Identifier: Apache-2.0 */
#include "service/calls/call.h"

#include "service/calls/posts.h"
#include "service/calls/tickets.h"
#include "service/watch/peers.h"
#include "shm/error.h"
#include "shm/latch.h"
#include "shm/ring.h"

#define REFUSED_TAG UINT64_MAX

static void refuse(struct cordee_group *group, int channel, uint16_t *total)
{
    struct cd_backend *backend = group->backend;
    struct cd_kept_error refusal = cd_keep_error();

    cd_add(total, 1);
    /* A replay that did not learn of it could pair with a call that it was not meant for. */
    if (backend->ops->publish_refusals &&
        backend->ops->publish_refusals(backend, channel) != CORDEE_OK)
        cd_raise_own(group, CORDEE_FAULT_MISUSE, refusal.text);
    cd_set_error("%s", refusal.text);
}

void cd_refuse_call(struct cordee_group *group, int channel)
{
    refuse(group, channel, &group->backend->refusals[channel].calls);
}

void cd_refuse_transfer(struct cordee_group *group, int channel, bool sending, int peer)
{
    refuse(group, channel, &group->backend->refusals[channel].transfers[sending][peer]);
}

void cd_capture_refusal(struct cordee_group *group, int channel, const struct cd_command *refused,
                        uint32_t pairs, void *stream)
{
    bool transfers = refused->signature.op == CORDEE_OP_SENDRECV;
    struct cd_kept_error refusal = cd_keep_error();
    struct cd_work work;

    work.command = (struct cd_command){
        .signature = {.op = transfers ? CORDEE_OP_SENDRECV : CORDEE_OP_BARRIER, .tag = REFUSED_TAG},
        .flags = CD_REFUSED | (refused->flags & (CD_UNORDERED | CD_SERIAL))};
    CD_EACH_RANK(pair, pairs)
        work.operands.transfers[work.command.transfers++] =
            (struct cd_transfer){.peer = (uint8_t)(pair / 2), .sending = pair % 2};
    work.command.operand_bytes = work.command.transfers * sizeof(struct cd_transfer);
    /* If this fails the stream is bad or its capture ruined, and there will be no graph. */
    group->backend->ops->launch(group->backend, channel, &work, stream, NULL);
    cd_set_error("%s", refusal.text);
}

void cd_channel_renew(struct cordee_group *group, int channel)
{
    struct cd_channel *state = &group->channels[channel];
    struct cd_refusals *refusals = &group->backend->refusals[channel];

    /* The self-test's commands have gone through the ring too. */
    cd_store(&state->issued[CD_TICKET_RING], cd_own_port(group, channel)->head);
    cd_store(&state->expired[CD_TICKET_RING], state->issued[CD_TICKET_RING]);
    cd_store(&state->expired[CD_TICKET_STREAM], state->issued[CD_TICKET_STREAM]);
    cd_posts_renew(group, channel);
    cd_store(&refusals->calls, 0);
    for (int i = 0; i < 2 * CORDEE_MAX_RANKS; i++)
        cd_store(&refusals->transfers[i % 2][i / 2], 0);
}

static cordee_status regrouping(void)
{
    return cd_fail(CORDEE_ERR_STATE, "the rank is in a reset, replace, suspend or resume");
}

static void raise_overlap(struct cordee_group *group, int channel, const struct cd_work *work,
                          uint32_t generation)
{
    cordee_fault fault = cd_fault_of(CORDEE_FAULT_MISUSE, group->config.rank, generation);

    fault.channel = channel;
    fault.op = (cordee_op)work->command.signature.op;
    fault.sequence = cd_load(&cd_own_port(group, channel)->log.sequence);
    cd_copy_text(fault.reason, sizeof(fault.reason), "two threads used the channel at once");
    cd_latch_raise(&group->region, group->config.rank, &fault);
}

static void let_go(struct cordee_group *group, int channel)
{
    cd_release(&group->channels[channel].holder, CD_HELD_BY_NOBODY);
}

/* The other thread's call is bounded, and so is this wait. */
static cordee_status await_turn(struct cordee_group *group, int channel, const struct cd_work *work)
{
    struct cd_patience patience = {.duration = CD_FOREVER};
    uint32_t generation = cd_generation(&group->region);

    if (work->command.flags & CD_UNORDERED)
        raise_overlap(group, channel, work, generation);
    for (;; cd_doze(&patience.pace)) {
        uint32_t held = CD_HELD_BY_NOBODY;

        if (cd_cas(&group->channels[channel].holder, &held, CD_HELD_BY_CALL))
            break;
        if (held == CD_HELD_BY_REGROUP)
            return regrouping();
        CD_TRY(cd_endure(group, &patience));
    }
    if (cd_generation(&group->region) == generation)
        return CORDEE_OK;
    let_go(group, channel);
    return regrouping();
}

/* Completes a command and its transfers. *fault is the fault that it will meet, if any. */
static cordee_status admit(struct cordee_group *group, int channel, struct cd_command *command,
                           struct cd_transfer *transfers, size_t count, cordee_status *fault)
{
    const struct cd_refusals *refusals = &group->backend->refusals[channel];

    CD_TRY(cd_check_open(group));
    for (size_t i = 0; i < count; i++)
        if (transfers[i].sending)
            cd_check_receiver(group, channel, transfers[i].peer);
    *fault = cd_check(group);
    if (cd_load(&group->slot->state) == CD_RANK_SUSPENDED)
        return cd_fail(CORDEE_ERR_STATE, "the group is suspended; call cordee_resume()");
    /* No watchdog times a muted call, so it must not wait. */
    if (cd_load(&group->slot->state) == CD_RANK_MUTED)
        command->gate = NULL;
    if (*fault != CORDEE_OK)
        command->flags |= CD_ALREADY_FAILED;
    if (cd_is_collective(command->signature.op))
        command->signature.rejected = cd_load(&refusals->calls);
    for (struct cd_transfer *transfer = transfers; transfer < transfers + count; transfer++)
        if (transfer->peer != CD_ANY_PEER)
            transfer->rejected = cd_load(&refusals->transfers[transfer->sending][transfer->peer]);
    return CORDEE_OK;
}

static cordee_status hold(struct cordee_group *group, int channel, struct cd_work *work,
                          cordee_status *fault)
{
    uint32_t held = CD_HELD_BY_NOBODY;

    if (!cd_cas(&group->channels[channel].holder, &held, CD_HELD_BY_CALL))
        CD_TRY(held == CD_HELD_BY_REGROUP ? regrouping() : await_turn(group, channel, work));
    cordee_status status = admit(group, channel, &work->command, work->operands.transfers,
                                 work->command.transfers, fault);

    if (status != CORDEE_OK)
        let_go(group, channel);
    /* A call that returns a fault gives no ticket, so nothing of it may run behind the caller. */
    else if (*fault != CORDEE_OK)
        work->command.flags &= (uint16_t)~CD_ASYNC;
    return status;
}

/* A call that could not be enqueued leaves this rank out of step, as a refused one does. */
static cordee_status conclude(struct cordee_group *group, int channel, unsigned op,
                              const struct cd_transfer *transfers, size_t count,
                              cordee_status status, cordee_status fault)
{
    if (status != CORDEE_OK && status != CORDEE_AGAIN && !CORDEE_IS_FAULT(status)) {
        if (op != CORDEE_OP_SENDRECV)
            cd_refuse_call(group, channel);
        for (size_t i = 0; i < count; i++)
            if (transfers[i].peer != CD_ANY_PEER)
                cd_refuse_transfer(group, channel, transfers[i].sending, transfers[i].peer);
    }
    return fault == CORDEE_OK ? status : cd_call_failure(group, cd_generation(&group->region));
}

static cordee_status finish(struct cordee_group *group, int channel, const struct cd_work *work,
                            cordee_status status, cordee_status fault)
{
    status = conclude(group, channel, work->command.signature.op, work->operands.transfers,
                      work->command.transfers, status, fault);
    let_go(group, channel);
    return status;
}

/*
 * The backend holds a submitted call behind the stream's with a gate. This is for one that has a
 * gate already, or that blocks anyway: its timeout then does not run while other work is ahead.
 */
static cordee_status follow_streams(struct cordee_group *group, int channel,
                                    struct cd_patience *patience)
{
    uint64_t number = 0;

    CD_TRY(group->backend->ops->mark(group->backend, channel, &number));
    return number ? cd_await_stream(group, channel, number, patience) : CORDEE_OK;
}

static cordee_status run_resident(struct cordee_group *group, int channel, struct cd_work *work,
                                  uint64_t *ticket)
{
    struct cd_backend *backend = group->backend;
    struct cd_patience patience = {.duration = CD_FOREVER};
    uint64_t *issued = &group->channels[channel].issued[CD_TICKET_RING], number = *issued + 1;
    uint64_t pending = cd_since(cd_ring_ended(cd_own_port(group, channel)), *issued);
    bool async = work->command.flags & CD_ASYNC, blocks = !ticket && !async;

    if (blocks && !pending && !work->command.gate && backend->ops->run) {
        cordee_status status = backend->ops->run(backend, channel, work);

        return CORDEE_IS_FAULT(status) ? cd_call_failure(group, cd_generation(&group->region))
                                       : status;
    }
    if (pending >= CORDEE_MAX_QUEUED && !async) {
        patience.duration = blocks ? CD_FOREVER : 0;
        cordee_status status = cd_await_ring(group, channel, number - CORDEE_MAX_QUEUED, &patience);

        if (status == CORDEE_AGAIN)
            cd_set_error("channel %d has %d calls queued; wait for one", channel,
                         CORDEE_MAX_QUEUED);
        CD_TRY(status);
        patience.duration = CD_FOREVER;
    }
    if (backend->ops->mark && (blocks || work->command.gate) &&
        !(work->command.flags & CD_UNORDERED))
        CD_TRY(follow_streams(group, channel, &patience));
    CD_TRY(backend->ops->submit(backend, channel, work));
    cd_release(issued, number);
    if (ticket)
        *ticket = cd_ticket(channel, CD_TICKET_RING, number);
    return blocks ? cd_ring_outcome(group, channel, number, &patience) : CORDEE_OK;
}

cordee_status cd_call_resident(struct cordee_group *group, int channel, struct cd_work *work,
                               uint64_t *ticket)
{
    cordee_status fault;

    CD_TRY(hold(group, channel, work, &fault));
    work->command.flags |= ticket && fault == CORDEE_OK ? CD_SUBMITTED : 0;
    cordee_status status = run_resident(group, channel, work, fault == CORDEE_OK ? ticket : NULL);
    return finish(group, channel, work, status, fault);
}

cordee_status cd_call_stream(struct cordee_group *group, int channel, struct cd_work *work,
                             void *stream, uint64_t *ticket)
{
    struct cd_stream_ticket place = {0};
    cordee_status fault;

    CD_TRY(hold(group, channel, work, &fault));
    ticket = fault == CORDEE_OK ? ticket : NULL;
    cordee_status status =
        group->backend->ops->launch(group->backend, channel, work, stream, ticket ? &place : NULL);

    if (status == CORDEE_OK && ticket) {
        if (!place.captured)
            cd_release(&group->channels[channel].issued[CD_TICKET_STREAM], place.number);
        *ticket = cd_ticket(channel, place.captured ? CD_TICKET_CAPTURED : CD_TICKET_STREAM,
                            place.number);
    }
    return finish(group, channel, work, status, fault);
}

cordee_status cd_call_post(struct cordee_group *group, int channel, const struct cd_batch *batch,
                           uint64_t *ticket)
{
    struct cd_channel *state = &group->channels[channel];
    struct cd_stream_ticket captured = {0};
    cordee_status fault = CORDEE_OK;
    uint64_t number = 0;

    /* A regroup takes the channel and then tries this lock, so one of the two sees the other. */
    pthread_mutex_lock(&state->posts.posting);
    cd_fence();
    cordee_status status =
        cd_load(&state->holder) == CD_HELD_BY_REGROUP
            ? regrouping()
            : admit(group, channel, batch->command, batch->transfers, batch->count, &fault);
    bool admitted = status == CORDEE_OK;

    if (admitted)
        status = cd_posts_add(group, channel, batch, &number, &captured);
    pthread_mutex_unlock(&state->posts.posting);
    if (!admitted)
        return status;
    uint64_t own = number ? cd_ticket(channel, CD_TICKET_POST, number)
                          : cd_ticket(channel, CD_TICKET_CAPTURED, captured.number);

    bool ends_here = fault != CORDEE_OK || (!ticket && !(batch->command->flags & CD_ASYNC));

    if (status == CORDEE_OK && ends_here)
        status = group->backend->ops->join
                     ? cd_ticket_join(group, own, batch->stream)
                     : cd_post_outcome(group, channel, number,
                                       &(struct cd_patience){.duration = CD_FOREVER});
    else if (status == CORDEE_OK && ticket)
        *ticket = own;
    return conclude(group, channel, CORDEE_OP_SENDRECV, batch->transfers, batch->count, status,
                    fault);
}
