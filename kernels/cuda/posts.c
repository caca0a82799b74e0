/* SPDX-License-Identifier: Apache-2.0 */
/* Posted transfers: putting them in their queues, waiting for them, and taking them out. */
#include "kernels/cuda/state.h"

#include <stdlib.h>

#include "kernels/cuda/capture.h"
#include "kernels/cuda/order.h"
#include "kernels/cuda/progress.h"
#include "kernels/cuda/streams.h"
#include "shm/clock.h"
#include "shm/wait.h"

struct cd_posted {
    struct cd_cuda *cuda;
    int channel;
    uint32_t serial;
    uint32_t pairs;
    uint32_t goals[CD_PAIRS]; /* the count of its last post on each */
    uint32_t *ready;
};

static void enqueue(struct cd_posted *posted, const struct cd_batch *batch,
                    union cd_pinned_block *chain)
{
    struct cd_cuda *cuda = posted->cuda;
    struct cd_node_lists *lists = &cuda->pinned->channels[posted->channel].board.posted;

    posted->ready = &cd_next_block(&chain)->ready;
    pthread_mutex_lock(&cuda->pool.mutex);
    for (const struct cd_transfer *next = batch->transfers; next < batch->transfers + batch->count;
         next++) {
        uint32_t pair = cd_pair_of(next->peer, next->sending);
        struct cd_pair_queue *queue = &cuda->channels[posted->channel].queues[pair];
        struct cd_node *node = &cd_next_block(&chain)->node;

        *node = (struct cd_node){NULL, posted->ready, batch->command->signature.tag, *next};
        node->transfer.behind = queue->batched;
        cd_link_node(&lists->first[pair], &queue->newest, node);
        posted->goals[pair] = (queue->posts + 1) | CD_COUNTED;
        posted->pairs |= 1u << pair;
        cd_release(&queue->posts, posted->goals[pair]);
        if (!queue->oldest) {
            queue->oldest = node;
            queue->oldest_count = queue->posts;
        }
    }
    pthread_mutex_unlock(&cuda->pool.mutex);
    cd_progress_count(cuda, posted->channel, 1);
}

/* A replay's transfers are not counted, so where there are any, a post starts in the channel's
 * order. */
static cordee_status release_among_replays(const struct cd_posted *posted, CUstream stream)
{
    struct cd_cuda *cuda = posted->cuda;
    struct cd_cuda_channel *state = &cuda->channels[posted->channel];

    CD_TRY(cd_fork(cuda, posted->channel, stream, &state->own));
    CD_TRY(cd_order_enter(cuda, posted->channel, state->own));
    CD_TRY(cd_write_word(state->own, posted->ready, 1));
    CD_TRY(cd_order_leave(cuda, posted->channel, state->own));
    return cd_order_publish(cuda, posted->channel);
}

static cordee_status start(const struct cd_posted *posted, const struct cd_batch *batch)
{
    struct cd_cuda *cuda = posted->cuda;
    struct cd_cuda_channel *state = &cuda->channels[posted->channel];
    bool among_replays = cd_acquire(&state->graphs->batches);

    CD_TRY(among_replays ? release_among_replays(posted, batch->stream)
                         : cd_write_word(batch->stream, posted->ready, 1));
    CD_TRY(
        cd_fork(cuda, posted->channel, among_replays ? state->own : batch->stream, &state->beside));
    return cd_progress_start(cuda, posted->channel, batch->command->flags & CD_ALREADY_FAILED);
}

static cordee_status post(struct cd_cuda *cuda, int channel, const struct cd_batch *batch,
                          struct cd_posted **result, struct cd_stream_ticket *ticket)
{
    struct cd_cuda_channel *state = &cuda->channels[channel];
    struct cd_frontier frontier;
    union cd_pinned_block *chain;

    CD_TRY(cd_frontier_of(batch->stream, &frontier));
    cd_note_call(cuda, batch->command);
    if (frontier.status != CU_STREAM_CAPTURE_STATUS_NONE) {
        cd_progress_expect_replays(cuda, channel);
        return cd_capture_post(cuda, channel, &frontier, batch, ticket);
    }
    CD_TRY(cd_own_stream(cuda->device, &state->beside));
    CD_TRY(cd_own_stream(cuda->device, &state->backgrounds[0]));
    /* A stream of another context fails here, while nothing has been queued. */
    CD_TRY(CD_CU(cuEventRecord, state->fork, batch->stream));
    struct cd_posted *posted = malloc(sizeof(*posted));
    cordee_status status = posted ? cd_pool_take(&cuda->pool, batch->count + 1, &chain)
                                  : cd_fail(CORDEE_ERR_MEMORY, "out of memory for a post");

    if (status != CORDEE_OK) {
        free(posted);
        return status;
    }
    *posted = (struct cd_posted){cuda, channel, .serial = cd_add(&state->serials, 1) + 1};
    enqueue(posted, batch, chain);
    *result = posted;
    /* It is in its queue for good, and if it never starts, nothing behind it can. */
    if (start(posted, batch) != CORDEE_OK)
        cd_cuda_give_up(cuda);
    return CORDEE_OK;
}

cordee_status cd_cuda_post(struct cd_backend *backend, int channel, const struct cd_batch *batch,
                           struct cd_posted **posted, struct cd_stream_ticket *ticket)
{
    struct cd_cuda *cuda = cd_cuda_of(backend);
    bool pushed = cd_channel_lock(cuda, channel);

    return cd_channel_unlock(cuda, channel, pushed, post(cuda, channel, batch, posted, ticket));
}

struct cd_post_state cd_cuda_inspect(const struct cd_posted *posted)
{
    const struct cd_board *board = &posted->cuda->pinned->channels[posted->channel].board;
    struct cd_post_state state = {.waited = cd_load(&board->waited[posted->serial % CD_SERIALS]) ==
                                            posted->serial};
    bool ready = cd_acquire(posted->ready);

    CD_EACH_RANK(pair, posted->pairs) {
        if (cd_posts_ended(posted->cuda, posted->channel, (uint32_t)pair, posted->goals[pair])) {
            state.failed |= !cd_posts_succeeded(posted->cuda, posted->channel, (uint32_t)pair,
                                                posted->goals[pair]);
            continue;
        }
        state.awaited |= cd_bit(pair / 2);
        uint32_t lost = cd_load(&board->lost[pair]);

        state.lost |= lost && cd_counted_to(posted->goals[pair], lost) ? cd_bit(pair / 2) : 0;
        state.progress += cd_load(&board->slots[pair]);
    }
    /* Even an empty batch keeps its word until its stream has written it. */
    state.ended = ready && !state.awaited;
    state.awaited = ready ? state.awaited : 0;
    return state;
}

void cd_cuda_retire(struct cd_posted *posted)
{
    struct cd_cuda *cuda = posted->cuda;

    pthread_mutex_lock(&cuda->pool.mutex);
    CD_EACH_RANK(pair, posted->pairs) {
        struct cd_pair_queue *queue = &cuda->channels[posted->channel].queues[pair];

        while (queue->oldest != queue->newest &&
               cd_posts_ended(cuda, posted->channel, (uint32_t)pair, queue->oldest_count + 1)) {
            struct cd_node *passed = queue->oldest;

            queue->oldest = passed->next;
            queue->oldest_count++;
            cd_pool_give(&cuda->pool, passed);
        }
    }
    cd_pool_give(&cuda->pool, posted->ready);
    pthread_mutex_unlock(&cuda->pool.mutex);
    cd_progress_count(cuda, posted->channel, -1);
    free(posted);
}

/* The monitor's kernels move it. */
void cd_cuda_advance(struct cd_posted *posted, uint64_t duration)
{
    for (struct cd_pace pace = {0}; pace.waited < duration && !cd_cuda_inspect(posted).ended;)
        cd_doze(&pace);
}

static cordee_status join(const struct cd_posted *posted, CUstream stream)
{
    struct cd_cuda *cuda = posted->cuda;
    struct cd_frontier frontier;
    struct cd_escorts escorts;

    CD_TRY(cd_frontier_of(stream, &frontier));
    if (frontier.status != CU_STREAM_CAPTURE_STATUS_NONE)
        return CORDEE_AGAIN;
    struct cd_progress job = cd_progress_job(cuda, posted->channel);

    memcpy(job.goals, posted->goals, sizeof(job.goals));
    job.pairs = posted->pairs;
    job.waits = true;
    job.serial = posted->serial;
    cd_escort(cuda, posted->channel, stream, true, &escorts);
    cordee_status status = cd_progress_launch(cuda, &job, stream);

    cd_dismiss(&escorts, stream);
    return status;
}

cordee_status cd_cuda_join_posted(struct cd_posted *posted, void *stream)
{
    if (cd_cuda_inspect(posted).ended)
        return CORDEE_OK;
    bool pushed = cd_channel_lock(posted->cuda, posted->channel);

    return cd_channel_unlock(posted->cuda, posted->channel, pushed, join(posted, stream));
}
