/* SPDX-License-Identifier: Apache-2.0 */
/* The collectives of one step. They are the same on both backends; only `call` differs. */
#include "drafter.h"

static cordee_status draft_position(const struct rank *rank, struct tensors *t, int position,
                                    const cordee_call *call)
{
    cordee_tokens tokens = {
        .size = sizeof(tokens),
        .rows = BATCH,
        .vocab = VOCAB,
        .offset = rank->index == 0 ? 0 : SPLIT,
        .out = t->out.draft[0],
        .columns = POSITIONS,
        .column = position,
    };
    /* Each token follows the one in the column before, which never has to reach the host. */
    cordee_partials partials = {
        .size = sizeof(partials),
        .prev = position == 0 ? t->in.accepted : &t->out.draft[0][position - 1],
        .prev_stride = position == 0 ? 1 : POSITIONS,
        .slot_of_token = t->in.slot_of_token,
        .cached = CACHED,
        .cached_values = t->in.maxima[position].cached_values[0],
        .cached_ids = t->in.maxima[position].cached_ids[0],
        .uncached = UNCACHED,
        .uncached_values = t->in.maxima[position].uncached_values[0],
        .uncached_ids = t->in.maxima[position].uncached_ids[0],
    };

    return cordee_markov(rank->group, &tokens, &partials, call);
}

cordee_status enqueue_step(const struct rank *rank, struct tensors *tensors,
                           const cordee_call *call)
{
    cordee_status status = CORDEE_OK;

    for (int i = 0; i < ALLREDUCES && status == CORDEE_OK; i++)
        status = cordee_allreduce(rank->group, tensors->in.partial_sums[i], tensors->out.hidden[i],
                                  BATCH * WIDTH, CORDEE_F32, CORDEE_SUM, call);
    for (int position = 0; position < POSITIONS && status == CORDEE_OK; position++)
        status = draft_position(rank, tensors, position, call);
    return status;
}
