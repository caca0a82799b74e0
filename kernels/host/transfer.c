/* SPDX-License-Identifier: Apache-2.0 */
/* Batched send and receive on the host: a pipe of a few slots for each directed pair. */
#include "kernels/host/host.h"

#include "shm/atomic.h"

struct batch {
    struct cd_host_call *call;
    uint64_t moved[CORDEE_MAX_TRANSFERS];
    uint64_t unfinished; /* a bit per transfer */
};

static struct cd_pipe *pipe_of(const struct cd_host_call *call, int owner, int peer)
{
    return &call->lane->outboxes[owner]->pipes[peer];
}

/* It is unfinished, and first in line on its directed pair. */
static bool is_current(const struct batch *batch, int i)
{
    unsigned after = batch->call->operands->transfers[i].after;

    return batch->unfinished & cd_bit(i) && !(after && batch->unfinished & cd_bit((int)after - 1));
}

static bool can_move(const struct cd_host_call *call, const struct cd_transfer *transfer)
{
    const struct cd_pipe *mine = pipe_of(call, call->rank, transfer->peer);
    const struct cd_pipe *theirs = pipe_of(call, transfer->peer, call->rank);

    return transfer->sending ? mine->sent - cd_acquire(&theirs->taken) < CD_HOST_PIPE_SLOTS
                             : cd_acquire(&theirs->sent) != mine->taken;
}

static uint64_t poll_batch(void *context)
{
    const struct batch *batch = context;
    uint64_t awaited = 0;

    for (int i = 0; i < batch->call->command->transfers; i++) {
        const struct cd_transfer *transfer = &batch->call->operands->transfers[i];

        if (!is_current(batch, i))
            continue;
        if (can_move(batch->call, transfer))
            return 0;
        awaited |= cd_bit(transfer->peer);
    }
    return awaited;
}

static bool move_slot(struct batch *batch, int i)
{
    struct cd_host_call *call = batch->call;
    const struct cd_transfer *transfer = &call->operands->transfers[i];
    struct cd_signature signature = cd_transfer_signature(call->command, transfer);
    struct cd_pipe *mine = pipe_of(call, call->rank, transfer->peer);
    size_t bytes = cd_window(transfer->bytes, batch->moved[i], CD_HOST_PIPE_BYTES);

    /* Each release orders the copy before the count that hands the slot over. */
    if (transfer->sending) {
        size_t slot = mine->sent % CD_HOST_PIPE_SLOTS;

        mine->signatures[slot] = signature;
        cd_host_copy(mine->slots[slot], 0, transfer->buffer, batch->moved[i], bytes);
        cd_release(&mine->sent, mine->sent + 1);
    } else {
        const struct cd_pipe *theirs = pipe_of(call, transfer->peer, call->rank);
        size_t slot = mine->taken % CD_HOST_PIPE_SLOTS;

        if (!cd_signatures_agree(&theirs->signatures[slot], &signature)) {
            call->failure =
                cd_judge_pair(transfer->peer, &theirs->signatures[slot], call->rank, &signature);
            return false;
        }
        cd_host_copy(transfer->buffer, batch->moved[i], theirs->slots[slot], 0, bytes);
        cd_release(&mine->taken, mine->taken + 1);
    }
    cd_wake(call->waiter.region, call->rank, call->lane->channel, cd_bit(transfer->peer));
    batch->moved[i] += bytes;
    if (batch->moved[i] == transfer->bytes)
        batch->unfinished &= ~cd_bit(i);
    return true;
}

bool cd_host_transfer(struct cd_host_call *call)
{
    struct batch batch = {.call = call, .unfinished = cd_bit(call->command->transfers) - 1};

    call->waiter.any = true;
    for (; batch.unfinished; call->round++) {
        if (!cd_host_wait(call, poll_batch, &batch))
            return false;
        for (int i = 0; i < call->command->transfers; i++)
            if (is_current(&batch, i) && can_move(call, &call->operands->transfers[i]) &&
                !move_slot(&batch, i))
                return false;
    }
    return true;
}
