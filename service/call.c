/* SPDX-License-Identifier: Apache-2.0 */
/* Handing a call to the backend, and waiting for it. */
#include "service/group.h"

#include <stdio.h>

#include "shm/error.h"
#include "shm/latch.h"
#include "shm/ring.h"
#include "shm/wait.h"

/* How long after a fault a submitted call may take to end before the device is given up. */
#define DRAIN_LIMIT CORDEE_SECONDS(10)

#define TICKET_CHANNEL_BITS 8

static struct cd_port *port_of(const struct cordee_group *group, int channel)
{
    return cd_port(&group->region, group->config.rank, channel);
}

static void tend(struct cordee_group *group, int channel)
{
    if (group->backend->ops->tend)
        group->backend->ops->tend(group->backend, channel);
}

static cordee_status regrouping(void)
{
    return cd_fail(CORDEE_ERR_STATE, "the rank is in a reset, replace, suspend or resume");
}

/* The fault ends the other call. This one then takes its turn, to fail and zero its outputs. */
static cordee_status contend(struct cordee_group *group, int channel, const struct cd_work *work)
{
    uint32_t generation = cd_word_generation(cd_fault_word(&group->region));
    cordee_fault fault = cd_fault_of(CORDEE_FAULT_MISUSE, group->config.rank, generation);
    uint32_t *holder = &group->channels[channel].holder;

    fault.channel = channel;
    fault.op = (cordee_op)work->command.signature.op;
    fault.sequence = cd_load(&port_of(group, channel)->log.sequence);
    cd_copy_text(fault.reason, sizeof(fault.reason), "two threads used the channel at once");
    cd_latch_raise(&group->region, group->config.rank, &fault);

    for (struct cd_pace pace = {0};; cd_doze(&pace)) {
        uint32_t held = CD_HELD_BY_NOBODY;

        if (cd_cas(holder, &held, CD_HELD_BY_CALL))
            break;
        if (held == CD_HELD_BY_REGROUP)
            return regrouping();
    }
    if (cd_word_generation(cd_fault_word(&group->region)) == generation)
        return CORDEE_OK;
    cd_release(holder, CD_HELD_BY_NOBODY);
    return regrouping();
}

static void let_go(struct cordee_group *group, int channel)
{
    cd_release(&group->channels[channel].holder, CD_HELD_BY_NOBODY);
}

/* Takes the channel and completes the command. *doom is the fault that it will meet, if any. */
static cordee_status hold(struct cordee_group *group, int channel, struct cd_work *work,
                          cordee_status *doom)
{
    struct cd_channel *state = &group->channels[channel];
    uint32_t held = CD_HELD_BY_NOBODY;

    if (!cd_cas(&state->holder, &held, CD_HELD_BY_CALL))
        CD_TRY(held == CD_HELD_BY_REGROUP ? regrouping() : contend(group, channel, work));
    *doom = cd_check(group);
    if (cd_load(&group->slot->state) == CD_RANK_SUSPENDED) {
        let_go(group, channel);
        return cd_fail(CORDEE_ERR_STATE, "the group is suspended; call cordee_resume()");
    }
    /* No watchdog times a muted call, so it must not wait. */
    if (cd_load(&group->slot->state) == CD_RANK_MUTED)
        work->command.gate = NULL;
    work->command.flags |= *doom != CORDEE_OK ? CD_DOOMED : 0;
    if (cd_is_collective(work->command.signature.op))
        work->command.signature.rejected = cd_load(&state->rejected);
    for (int i = 0; i < work->command.transfers; i++) {
        struct cd_transfer *transfer = &work->operands.transfers[i];

        transfer->rejected =
            transfer->after ? 0 : state->pair_rejected[transfer->sending][transfer->peer];
    }
    return CORDEE_OK;
}

/* The status of a failed call. Its latch is there, but another thread may still be electing it. */
static cordee_status failure(struct cordee_group *group, uint32_t generation)
{
    for (struct cd_pace pace = {0}; pace.waited < CORDEE_SECONDS(1); cd_doze(&pace)) {
        if (cd_word_generation(cd_fault_word(&group->region)) != generation)
            break;
        CD_TRY(cd_check(group));
    }
    return cd_fail(CORDEE_FAULT_CANCELLED, "the call failed, and the group has been reset since");
}

static cordee_status give_up_device(struct cordee_group *group)
{
    char reason[128];

    snprintf(reason, sizeof(reason), "%s does not drain", cd_uuid(group->backend->uuid).text);
    cd_latch_poison(&group->region, group->config.rank, CORDEE_FAULT_DEVICE, reason);
    return cd_check(group);
}

/* Waits until command `number` has ended. Before a fault, the watchdog bounds this. */
static cordee_status await_end(struct cordee_group *group, int channel, uint64_t number)
{
    const struct cd_port *port = port_of(group, channel);
    uint64_t healthy_until = 0;

    for (struct cd_pace pace = {0}; cd_ring_ended(port) < number; cd_doze(&pace)) {
        tend(group, channel);
        if (cd_word_kind(cd_fault_word(&group->region)) == CORDEE_OK)
            healthy_until = pace.waited;
        else if (cd_load(&group->slot->poisoned) == CORDEE_FAULT_DEVICE ||
                 (pace.waited - healthy_until > DRAIN_LIMIT && group->backend->ops->drain))
            return give_up_device(group);
    }
    return CORDEE_OK;
}

static cordee_status outcome(struct cordee_group *group, int channel, uint64_t number, bool wait)
{
    const struct cd_port *port = port_of(group, channel);
    uint32_t generation = cd_word_generation(cd_fault_word(&group->region));

    if (wait) {
        CD_TRY(await_end(group, channel, number));
    } else if (cd_ring_ended(port) < number) {
        tend(group, channel);
        return cd_load(&group->slot->poisoned) == CORDEE_FAULT_DEVICE ? cd_check(group)
                                                                      : CORDEE_AGAIN;
    }
    /* A later generation's successes say nothing of this command, so look at those first. */
    bool succeeded = cd_acquire(&port->succeeded) >= number;
    if (succeeded && cd_acquire(&group->channels[channel].expired) < number &&
        (cd_load(&group->slot->state) != CD_RANK_REGROUPING || cd_load(&port->failed) < number))
        return CORDEE_OK;
    return failure(group, generation);
}

static cordee_status run_resident(struct cordee_group *group, int channel, struct cd_work *work,
                                  uint64_t *ticket)
{
    struct cd_backend *backend = group->backend;
    const struct cd_port *port = port_of(group, channel);
    uint64_t pending = cd_ring_pending(port), number = port->head + 1;

    if (!ticket && !pending && !work->command.gate && backend->ops->run) {
        if (backend->ops->run(backend, channel, work))
            return CORDEE_OK;
        return failure(group, cd_word_generation(cd_fault_word(&group->region)));
    }
    if (pending >= CORDEE_MAX_QUEUED) {
        if (ticket) {
            tend(group, channel);
            return cd_fail(CORDEE_AGAIN, "channel %d has %d calls queued; wait for one", channel,
                           CORDEE_MAX_QUEUED);
        }
        CD_TRY(await_end(group, channel, number - CORDEE_MAX_QUEUED));
    }
    CD_TRY(backend->ops->submit(backend, channel, work));
    if (!ticket)
        return outcome(group, channel, number, true);
    *ticket = number << TICKET_CHANNEL_BITS | (uint64_t)channel;
    return CORDEE_OK;
}

/*
 * Only the next call carries a refusal. A running total would be baked into every graph captured
 * afterwards, and could never match a replacement's.
 */
static void forget_refusals(struct cd_channel *state, const struct cd_work *work)
{
    if (work->command.signature.rejected)
        cd_add(&state->rejected, (uint16_t)-work->command.signature.rejected);
    for (int i = 0; i < work->command.transfers; i++)
        state
            ->pair_rejected[work->operands.transfers[i].sending][work->operands.transfers[i].peer] =
            0;
}

static cordee_status finish(struct cordee_group *group, int channel, const struct cd_work *work,
                            cordee_status status, cordee_status doom)
{
    if (status == CORDEE_OK)
        forget_refusals(&group->channels[channel], work);
    /* A call that could not be enqueued leaves this rank out of step, as a refused one does. */
    else if (status != CORDEE_AGAIN && !CORDEE_IS_FAULT(status))
        cd_add(&group->channels[channel].rejected, 1);
    if (doom != CORDEE_OK)
        status = failure(group, cd_word_generation(cd_fault_word(&group->region)));
    let_go(group, channel);
    return status;
}

cordee_status cd_call_resident(struct cordee_group *group, int channel, struct cd_work *work,
                               uint64_t *ticket)
{
    cordee_status doom;

    CD_TRY(hold(group, channel, work, &doom));
    cordee_status status = run_resident(group, channel, work, doom == CORDEE_OK ? ticket : NULL);
    return finish(group, channel, work, status, doom);
}

cordee_status cd_call_stream(struct cordee_group *group, int channel, struct cd_work *work,
                             void *stream)
{
    cordee_status doom;

    CD_TRY(hold(group, channel, work, &doom));
    return finish(group, channel, work,
                  group->backend->ops->launch(group->backend, channel, work, stream), doom);
}

cordee_status cd_ticket_status(struct cordee_group *group, uint64_t ticket, bool wait)
{
    uint64_t number = ticket >> TICKET_CHANNEL_BITS;
    int channel = (int)(ticket % (1 << TICKET_CHANNEL_BITS));

    if (channel >= group->region.channels || !number ||
        number > cd_load(&port_of(group, channel)->head))
        return cd_invalid("the ticket is not one that this handle gave out");
    if (number <= cd_load(&group->channels[channel].expired))
        return cd_invalid("the ticket has expired: it is from an earlier generation");
    return outcome(group, channel, number, wait);
}

cordee_status cd_wait_idle(struct cordee_group *group, enum cd_drain scope, uint64_t deadline)
{
    struct cd_backend *backend = group->backend;

    for (int channel = 0; channel < group->region.channels; channel++) {
        for (struct cd_pace pace = {0};; cd_doze(&pace)) {
            if (cd_load(&group->slot->poisoned) == CORDEE_FAULT_DEVICE)
                return cd_check(group);
            if (cd_acquire(&group->channels[channel].holder) != CD_HELD_BY_CALL &&
                !cd_ring_pending(port_of(group, channel)))
                break;
            if (cd_now() > deadline)
                return cd_fail(CORDEE_ERR_DEADLINE, "channel %d still has calls in flight on %s",
                               channel,
                               backend->ops->drain ? cd_uuid(backend->uuid).text : "the host");
            tend(group, channel);
        }
    }
    return backend->ops->drain ? backend->ops->drain(backend, scope, deadline) : CORDEE_OK;
}
