/* SPDX-License-Identifier: Apache-2.0 */
/* Writing what kernels find in device memory: the descriptors and the windows. */
#include "kernels/cuda/state.h"

#include "shm/atomic.h"
#include "shm/clock.h"

static cordee_status upload(const struct cd_cuda *cuda, const void *to, const void *pinned,
                            size_t bytes)
{
    return CD_CU(cuMemcpyAsync, cd_address(to), cd_address(pinned), bytes, cuda->control);
}

static cordee_status fill(const struct cd_cuda *cuda, const void *to, uint32_t word, size_t bytes)
{
    return CD_CU(cuMemsetD32Async, cd_address(to), word, bytes / 4, cuda->control);
}

static enum cd_path path_of(const struct cd_cuda *cuda)
{
    if (cuda->staged)
        return CD_PATH_STAGED;
    if (!cuda->spans_gpus)
        return CD_PATH_LOCAL;
    return cuda->base.region->header->link.in_ring ? CD_PATH_RING : CD_PATH_LINKS;
}

static cordee_status describe(struct cd_cuda *cuda, int channel, enum cd_mode mode)
{
    const struct cd_backend *backend = &cuda->base;
    const struct cd_terms *terms = &cuda->terms;
    struct cd_descriptor *descriptor = &cuda->pinned->channels[channel].descriptor;
    uint64_t members = cd_backend_members(backend);

    *descriptor = (struct cd_descriptor){
        .port = cd_on_device(cuda, cd_cuda_port(cuda, channel)),
        .alarm = cd_on_device(cuda, &backend->region->header->alarm),
        .heartbeat = cd_on_device(cuda, &cd_slot(backend->region, backend->rank)->heartbeat),
        .rank = (uint8_t)backend->rank,
        .ranks = (uint8_t)terms->ranks,
        .peers = (uint8_t)(members & ~cd_bit(backend->rank)),
        .mode = mode,
        .fail_stop = backend->fail_stop,
        .packet_limit = terms->packet_limit,
        .path = path_of(cuda),
        .index = (uint8_t)channel,
        .channels = (uint8_t)backend->region->channels,
        .bulk_bytes = terms->bulk_bytes,
        .generation = backend->generation,
        .windows = cuda->has_windows && !cuda->staged ? cuda->state->windows : NULL,
    };
    CD_EACH_RANK(rank, members) {
        descriptor->member_list |= (uint32_t)rank << 4 * descriptor->member_count++;
        if (mode == CD_MODE_RUN)
            descriptor->inboxes[rank] =
                cuda->scratch[rank].on_device +
                (size_t)channel * cd_inbox_bytes(terms->ranks, terms->bulk_bytes);
    }
    return upload(cuda, &cuda->state->channels[channel].descriptor, descriptor,
                  sizeof(*descriptor));
}

/*
 * Packets get an epoch that has just passed, and so will not come again before they are scrubbed.
 */
static cordee_status wipe_inbox(struct cd_cuda *cuda, int channel, uint32_t epoch)
{
    const struct cd_scratch *own = &cuda->scratch[cuda->base.rank];
    size_t start = (size_t)channel * cd_inbox_bytes(cuda->terms.ranks, cuda->terms.bulk_bytes);
    size_t marks = offsetof(struct cd_inbox, marks), end = cd_pipes_at(cuda->terms.ranks, 0);

    if (own->memory) {
        uint32_t *words = (uint32_t *)((char *)own->memory + start);

        for (size_t i = 0; i < end / 4; i++)
            words[i] = i < marks / 4 ? 0 : epoch;
        return CORDEE_OK;
    }
    CD_TRY(fill(cuda, own->on_device + start, 0, marks));
    return fill(cuda, own->on_device + start + marks, epoch, end - marks);
}

/* Every post has been retired, which leaves each pair its last node. */
static void clear_queues(struct cd_cuda *cuda, int channel)
{
    struct cd_cuda_channel *state = &cuda->channels[channel];

    pthread_mutex_lock(&cuda->pool.mutex);
    for (int pair = 0; pair < CD_PAIRS; pair++)
        if (state->queues[pair].oldest)
            cd_pool_give(&cuda->pool, state->queues[pair].oldest);
    memset(state->queues, 0, sizeof(state->queues));
    memset(state->totals, 0, sizeof(state->totals));
    state->rejected = 0;
    memset(&cuda->pinned->channels[channel].board, 0, sizeof(struct cd_board));
    pthread_mutex_unlock(&cuda->pool.mutex);
}

static cordee_status arm_channel(struct cd_cuda *cuda, int channel, uint64_t sequence)
{
    struct cd_device_channel *on_device = &cuda->state->channels[channel];
    struct cd_cursor *cursors = cuda->pinned->channels[channel].cursors;
    uint32_t speed = cuda->base.region->header->link.speed;

    clear_queues(cuda, channel);
    for (int block = 0; block < CD_MAX_BLOCKS; block++)
        cursors[block] = (struct cd_cursor){sequence, cd_cuda_port(cuda, channel)->log.begun};
    CD_TRY(upload(cuda, on_device->cursors, cursors, sizeof(on_device->cursors)));
    CD_TRY(upload(cuda, &on_device->log.sequence, &cursors->sequence, sizeof(sequence)));
    CD_TRY(
        fill(cuda, &on_device->claim, 0,
             offsetof(struct cd_device_channel, log) - offsetof(struct cd_device_channel, claim)));
    CD_TRY(fill(cuda, &on_device->pace, speed ? (1000u << 20) / speed : 0, sizeof(uint32_t)));
    CD_TRY(wipe_inbox(cuda, channel, (uint32_t)sequence));
    return describe(cuda, channel, CD_MODE_RUN);
}

static uint32_t count_sharers(const struct cd_backend *backend)
{
    uint32_t count = 0;

    for (int rank = 0; rank < backend->region->world_size; rank++)
        count +=
            !memcmp(cd_slot(backend->region, rank)->uuid, backend->uuid, sizeof(backend->uuid));
    return count;
}

static cordee_status set_mode(struct cd_cuda *cuda, enum cd_mode mode, const uint64_t *sequences)
{
    const struct cd_header *header = cuda->base.region->header;
    uint32_t first = cd_load(&header->first_transport);
    bool pushed = cd_device_enter(cuda->device);
    cordee_status status = CORDEE_OK;

    cuda->terms.staged = first ? first == CORDEE_TRANSPORT_STAGED : cuda->staged;
    cd_fit_terms(&cuda->terms, &header->link);
    cuda->sharers = count_sharers(&cuda->base);
    cuda->spans_gpus = cd_spans_gpus(cuda->base.region, CD_EVERY_RANK);
    for (int channel = 0; channel < cuda->base.region->channels && status == CORDEE_OK; channel++)
        status = sequences ? arm_channel(cuda, channel, sequences[channel])
                           : describe(cuda, channel, mode);
    if (status == CORDEE_OK)
        status = cd_cuda_settle(cuda, cd_now() + CD_COPY_LIMIT);
    cd_device_leave(pushed);
    return status;
}

cordee_status cd_cuda_arm(struct cd_backend *backend, const uint64_t *sequences)
{
    return set_mode(cd_cuda_of(backend), CD_MODE_RUN, sequences);
}

cordee_status cd_cuda_disarm(struct cd_backend *backend, enum cd_mode mode)
{
    return set_mode(cd_cuda_of(backend), mode, NULL);
}

static cordee_status publish(struct cd_cuda *cuda, int index)
{
    struct cd_device_window *copy = &cuda->pinned->windows[index],
                            *to = &cuda->state->windows[index];

    memcpy(copy, &cuda->base.windows[index], sizeof(*copy));
    /* Kernels may be looking, so the id, which makes the entry count, goes last. */
    CD_TRY(upload(cuda, &to->bytes, &copy->bytes, sizeof(*copy) - sizeof(copy->id)));
    CD_TRY(upload(cuda, &to->id, &copy->id, sizeof(copy->id)));
    for (int channel = 0; channel < cuda->base.region->channels && !cuda->has_windows; channel++) {
        struct cd_descriptor *descriptor = &cuda->pinned->channels[channel].descriptor;

        descriptor->windows = cuda->staged ? NULL : cuda->state->windows;
        CD_TRY(upload(cuda, &cuda->state->channels[channel].descriptor.windows,
                      &descriptor->windows, sizeof(void *)));
    }
    cd_store(&cuda->has_windows, true);
    return cd_cuda_settle(cuda, cd_now() + CD_COPY_LIMIT);
}

void cd_cuda_publish_window(struct cd_backend *backend, int index)
{
    struct cd_cuda *cuda = cd_cuda_of(backend);
    bool pushed = cd_device_enter(cuda->device);

    /* A kernel that kept a stale window would read memory that is no longer mapped. */
    if (publish(cuda, index) != CORDEE_OK)
        cd_cuda_give_up(cuda);
    cd_device_leave(pushed);
}
