/* SPDX-License-Identifier: Apache-2.0 */
/* The CUDA backend's life cycle. */
#include "kernels/cuda/state.h"

#include <stdlib.h>

#include "kernels/cuda/capture.h"
#include "kernels/cuda/order.h"
#include "kernels/cuda/progress.h"
#include "kernels/cuda/streams.h"
#include "kernels/cuda/tickets.h"
#include "shm/ring.h"
#include "shm/wait.h"

static cordee_status cuda_open(int ordinal, struct cd_backend **backend)
{
    const struct cd_device *device;

    CD_TRY(cd_device_get(ordinal, &device));
    struct cd_cuda *cuda = aligned_alloc(_Alignof(struct cd_cuda), sizeof(*cuda));
    if (!cuda)
        return cd_fail(CORDEE_ERR_MEMORY, "out of memory for the CUDA backend");
    *cuda = (struct cd_cuda){.base = {.ops = &cd_cuda_backend, .capacity = device->capacity},
                             .device = device,
                             .drain_mutex = PTHREAD_MUTEX_INITIALIZER};
    memcpy(cuda->base.uuid, device->uuid, sizeof(device->uuid));
    *backend = &cuda->base;
    return CORDEE_OK;
}

static cordee_status open_channel(const struct cd_device *device, struct cd_cuda_channel *state)
{
    if (!(state->graphs = malloc(sizeof(*state->graphs))))
        return cd_fail(CORDEE_ERR_MEMORY, "out of memory for a channel");
    *state->graphs = (struct cd_graphs){.references = 1};
    CD_TRY(cd_own_stream(device, &state->stream));
    CD_TRY(CD_CU(cuEventCreate, &state->order.event, CU_EVENT_DISABLE_TIMING));
    return CD_CU(cuEventCreate, &state->fork, CU_EVENT_DISABLE_TIMING);
}

static cordee_status allocate(struct cd_cuda *cuda)
{
    const struct cd_region *region = cuda->base.region;
    size_t channels = (size_t)region->channels;
    size_t state_bytes = sizeof(*cuda->state) + channels * sizeof(cuda->state->channels[0]);
    size_t pinned_bytes = sizeof(*cuda->pinned) + channels * sizeof(cuda->pinned->channels[0]);
    size_t streams = 1 + channels * CD_CHANNEL_STREAMS;
    CUdeviceptr state;

    CD_TRY(cd_streams_reserve(cuda->device, streams));
    cuda->streams = streams;
    CD_TRY(cd_own_stream(cuda->device, &cuda->control));
    for (size_t channel = 0; channel < channels; channel++)
        CD_TRY(open_channel(cuda->device, &cuda->channels[channel]));
    CD_TRY(cd_pool_grow(&cuda->pool, 0));
    CD_TRY(cd_pin(region->header, region->bytes, (void **)&cuda->region));
    CD_TRY(CD_CU(cuMemHostAlloc, (void **)&cuda->pinned, pinned_bytes, CU_MEMHOSTALLOC_DEVICEMAP));
    memset(cuda->pinned, 0, pinned_bytes);
    cuda->base.trial = cuda->pinned->trial;
    CD_TRY(CD_CU(cuMemAlloc, &state, state_bytes));
    cuda->state = cd_pointer(state);
    CD_TRY(CD_CU(cuMemsetD32Async, state, 0, state_bytes / 4, cuda->control));
    cuda->pinned->waited = cuda->device->waited;
    for (size_t channel = 0; channel < channels; channel++)
        CD_TRY(CD_CU(cuMemcpyAsync, cd_address(&cuda->state->channels[channel].waited),
                     cd_address(&cuda->pinned->waited), sizeof(CUdeviceptr), cuda->control));
    return CORDEE_OK;
}

static cordee_status cuda_bind(struct cd_backend *backend)
{
    struct cd_cuda *cuda = cd_cuda_of(backend);
    const struct cd_header *header = backend->region->header;
    uint32_t ranks = (uint32_t)backend->region->world_size;
    uint32_t bulk = header->lean ? CD_LEAN_BULK_BYTES : CD_BULK_BYTES;

    if (header->max_blocks < 1 || header->max_blocks > CD_MAX_BLOCKS)
        return cd_invalid("the control region's header is damaged");
    cuda->terms = (struct cd_terms){
        .ranks = ranks,
        .max_blocks = header->max_blocks,
        .bulk_bytes = bulk / (ranks > 1 ? ranks - 1 : 1) / 128 * 128,
        .slot_bytes = cd_slot_bytes(header->max_blocks),
    };
    bool pushed = cd_device_enter(cuda->device);
    cordee_status status = allocate(cuda);
    cd_device_leave(pushed);
    CD_TRY(status);
    CD_TRY(cd_cuda_disarm(backend, CD_MODE_MUTED));
    cuda->bound = cd_now();
    cd_progress_enrol(cuda);
    return cd_thread_start(&cuda->monitor, "cordee-keeper", cd_cuda_monitor, cuda);
}

static enum cd_reach cuda_reach(struct cd_backend *backend, const void *start, size_t bytes,
                                void *const *stream)
{
    const struct cd_device *device = cd_cuda_of(backend)->device;
    enum cd_reach reach = cd_device_reach(device, start, bytes);

    return reach == CD_REACH_NONE && stream && cd_may_be_graph_memory(device, start, *stream)
               ? CD_REACH_NEAR
               : reach;
}

/* Whether a graph or a caller's kernel may yet make a call. */
static bool is_outlived(const struct cd_cuda *cuda)
{
    bool outlived = cuda->exposed;

    for (int channel = 0; channel < CORDEE_MAX_CHANNELS; channel++)
        outlived |= cd_graphs_live(cuda->channels[channel].graphs);
    return outlived;
}

/* Whether no kernel can still touch what is about to be freed. A lost context runs none. */
static bool quiesce(struct cd_cuda *cuda)
{
    struct cd_backend *backend = &cuda->base;

    if (!cuda->state)
        return true;
    if (cd_cu.cuStreamQuery(cuda->control) > CUDA_ERROR_NOT_READY)
        return cd_thread_join_by(&cuda->drainer, cd_now() + CORDEE_SECONDS(1));
    for (int channel = 0; channel < backend->region->channels; channel++)
        if (cd_ring_pending(cd_cuda_port(cuda, channel)))
            return false;
    if (cuda->stuck ||
        cd_cuda_drain(backend, CD_DRAIN_OWN, cd_now() + CORDEE_SECONDS(1)) != CORDEE_OK)
        return false;
    return !is_outlived(cuda) || cd_cuda_disarm(backend, CD_MODE_GONE) == CORDEE_OK;
}

static void close_channel(const struct cd_device *device, struct cd_cuda_channel *state)
{
    cd_drop_stream(device, state->stream);
    cd_drop_stream(device, state->own);
    cd_drop_stream(device, state->beside);
    for (int i = 0; i < CD_BACKGROUNDS; i++)
        cd_drop_stream(device, state->backgrounds[i]);
    if (state->order.event && !cd_graphs_live(state->graphs))
        cd_cu.cuEventDestroy(state->order.event);
    if (state->fork)
        cd_cu.cuEventDestroy(state->fork);
    cd_tickets_free(&state->tickets);
    cd_graphs_drop(state->graphs);
}

static void release(struct cd_cuda *cuda)
{
    bool has_batches = false;

    cd_cuda_drop_scratch(&cuda->base);
    /* A graph that is replayed later finds the channels, which say that the group is gone. */
    if (cuda->state && !is_outlived(cuda))
        cd_cu.cuMemFree(cd_address(cuda->state));
    if (cuda->pinned)
        cd_cu.cuMemFreeHost(cuda->pinned);
    if (cuda->region)
        cd_cu.cuMemHostUnregister(cuda->base.region->header);
    for (int channel = 0; channel < CORDEE_MAX_CHANNELS; channel++) {
        struct cd_cuda_channel *state = &cuda->channels[channel];

        has_batches |= state->graphs && cd_acquire(&state->graphs->batches);
        close_channel(cuda->device, state);
    }
    /* Such a replay zeroes the buffers that its nodes name. */
    if (!has_batches)
        cd_pool_free(&cuda->pool);
    cd_drop_stream(cuda->device, cuda->control);
    cd_streams_release(cuda->device, cuda->streams);
}

static bool cuda_close(struct cd_backend *backend)
{
    struct cd_cuda *cuda = cd_cuda_of(backend);

    cd_release(&cuda->closing, 1);
    cd_futex_ring(&cuda->monitor_bell);
    if (!cd_thread_join_by(&cuda->monitor, cd_now() + CORDEE_SECONDS(2)) ||
        !cd_progress_withdraw(cuda, cd_now() + CORDEE_SECONDS(2)))
        return false;
    /* A garbage collector may close a group while any thread captures. */
    CUstreamCaptureMode mode = cd_swap_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
    bool pushed = cd_device_enter(cuda->device), quiet = quiesce(cuda);
    if (quiet)
        release(cuda);
    cd_device_leave(pushed);
    cd_swap_capture_mode(mode);
    if (quiet)
        free(cuda);
    return quiet;
}

const struct cd_backend_ops cd_cuda_backend = {
    .open = cuda_open,
    .bind = cuda_bind,
    .close = cuda_close,
    .make_scratch = cd_cuda_make_scratch,
    .map_scratch = cd_cuda_map_scratch,
    .drop_scratch = cd_cuda_drop_scratch,
    .measure = cd_cuda_measure,
    .flood = cd_cuda_flood,
    .spare_scratch = cd_cuda_spare_scratch,
    .arm = cd_cuda_arm,
    .disarm = cd_cuda_disarm,
    .publish_window = cd_cuda_publish_window,
    .publish_refusals = cd_cuda_publish_refusals,
    .reach = cuda_reach,
    .submit = cd_cuda_submit,
    .tend = cd_cuda_tend,
    .post = cd_cuda_post,
    .inspect = cd_cuda_inspect,
    .retire = cd_cuda_retire,
    .advance = cd_cuda_advance,
    .launch = cd_cuda_launch,
    .mark = cd_cuda_mark,
    .query = cd_cuda_query,
    .join = cd_cuda_join,
    .join_posted = cd_cuda_join_posted,
    .expose = cd_cuda_expose,
    .drain = cd_cuda_drain,
};
