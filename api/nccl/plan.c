/* SPDX-License-Identifier: Apache-2.0 */
#include "api/nccl/plan.h"

#include <stdlib.h>

#define FIRST_BATCH (UINT64_C(1) << 32) /* a round after every collective's */
#define STAGE_ALIGNMENT 256

#define EACH_OF_LANE(op, ops, count)                                                               \
    for (struct cn_op * (op) = (ops); (op) < (ops) + (count); (op)++)                              \
        if ((op)->comm == (ops)->comm)

/*
 * For more transfers than one batch holds. Both ends of a transfer must put it in the same batch,
 * or each could wait for the other, so it goes by what both know: how many came before it between
 * the two, and how far ahead of the sender the receiver is.
 */
static void cut_into_batches(struct cn_op *ops, size_t count)
{
    const struct cn_terms *terms = &ops->comm->terms;
    uint64_t earlier[2][CORDEE_MAX_RANKS] = {0};

    EACH_OF_LANE(op, ops, count)
    {
        if (!cn_is_transfer(op))
            continue;
        bool sends = op->kind == CN_SEND;
        int ahead = sends ? op->peer - terms->rank : terms->rank - op->peer;
        uint64_t place = earlier[sends][op->peer]++ * (uint64_t)terms->ranks +
                         (uint64_t)((ahead + terms->ranks) % terms->ranks);

        op->round = FIRST_BATCH + place / (CORDEE_MAX_TRANSFERS / 2);
    }
}

size_t cn_staged_bytes(const struct cn_op *op)
{
    return op->kind == CN_ALLTOALL ? op->bytes * (size_t)op->comm->terms.ranks : op->bytes;
}

static bool overwrites(const struct cn_op *writer, const struct cn_op *reader)
{
    uintptr_t out = (uintptr_t)writer->out, in = (uintptr_t)reader->in;

    return writer->bytes && reader->bytes && out < in + cn_staged_bytes(reader) &&
           in < out + cn_staged_bytes(writer);
}

/* NCCL accepts these in place, with no promise of the result. Here they are right. */
static bool needs_stage(const struct cn_op *op, struct cn_op *ops, size_t count)
{
    if (op->kind != CN_SEND)
        return op->kind == CN_ALLTOALL && overwrites(op, op);
    EACH_OF_LANE(other, ops, count)
    {
        if (other->kind == CN_RECEIVE && overwrites(other, op))
            return true;
    }
    return false;
}

static size_t room_for(const struct cn_op *op)
{
    return (cn_staged_bytes(op) + STAGE_ALIGNMENT - 1) / STAGE_ALIGNMENT * STAGE_ALIGNMENT;
}

static ncclResult_t share_stage(struct cn_op *ops, size_t count)
{
    size_t bytes = 0;
    char *next;

    EACH_OF_LANE(op, ops, count)
    {
        bytes += needs_stage(op, ops, count) ? room_for(op) : 0;
    }
    if (!bytes)
        return ncclSuccess;
    CN_TRY(cn_device_stage(&ops->comm->device, bytes, &next));
    EACH_OF_LANE(op, ops, count)
    {
        op->staged = needs_stage(op, ops, count) ? next : NULL;
        next += op->staged ? room_for(op) : 0;
    }
    return ncclSuccess;
}

ncclResult_t cn_plan_lane(struct cn_op *ops, size_t count, uint32_t lane)
{
    uint32_t collectives = 0, transfers = 0;

    EACH_OF_LANE(op, ops, count)
    {
        op->lane = lane;
        op->index = cn_is_transfer(op) ? transfers++ : collectives++;
        op->round = cn_is_transfer(op) ? FIRST_BATCH : op->index;
    }
    if (transfers > CORDEE_MAX_TRANSFERS)
        cut_into_batches(ops, count);
    return share_stage(ops, count);
}

static int compare(const void *left, const void *right)
{
    const struct cn_op *a = left, *b = right;

    if (a->round != b->round)
        return a->round < b->round ? -1 : 1;
    if (a->lane != b->lane)
        return a->lane < b->lane ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

void cn_plan_sort(struct cn_op *ops, size_t count)
{
    if (count > 1)
        qsort(ops, count, sizeof(*ops), compare);
}
