/* SPDX-License-Identifier: Apache-2.0 */
/* Starting calls: through the ring to the resident kernel, or as a launch on the caller's stream.
 */
#include "kernels/cuda/backend.h"

#include "kernels/cuda/residence.h"
#include "shm/ring.h"
#include "shm/wait.h"

static bool is_symmetric(const struct cd_cuda *cuda, const struct cd_command *command)
{
    uint64_t id;

    return cd_load(&cuda->has_windows) && command->in != command->out &&
           cd_find_window(&cuda->base, cd_source_of(command, (uint32_t)cuda->base.rank), &id);
}

/*
 * What picks an all-reduce's kernel and how it treats the next. No result depends on these, so they
 * may differ between ranks, and go stale in a graph.
 *
 * A long sum gains little from its successor's early start, and where several ranks share the GPU
 * it loses.
 */
static uint16_t hints_for(const struct cd_cuda *cuda, const struct cd_command *command)
{
    uint64_t bytes = (command->bytes + command->out_bytes) * cuda->sharers;
    bool symmetric = is_symmetric(cuda, command), fleeting = bytes > cuda->device->cache_bytes;
    bool crowded = cuda->sharers > 2 && (fleeting || !symmetric);

    return (symmetric ? CD_SYMMETRIC : 0) | (fleeting ? CD_FLEETING : 0) |
           (crowded ? CD_CROWDED : 0);
}

static void plan(struct cd_cuda *cuda, int channel, struct cd_work *work)
{
    if (work->command.signature.op == CORDEE_OP_ALLREDUCE)
        work->command.flags |= hints_for(cuda, &work->command);
    cd_plan(&work->command, &work->operands, &cuda->terms, work->command.signature.op);
    work->command.id = ++cuda->channels[channel].last_id;
}

static CUresult launch(const struct cd_cuda *cuda, CUfunction kernel, unsigned blocks,
                       unsigned threads, CUstream stream, bool dependent, void **arguments)
{
    CUlaunchAttribute pdl = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                             .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig config = {blocks, 1, 1,      threads, 1,
                             1,      0, stream, &pdl,    dependent && cuda->device->has_pdl};

    return cd_cu.cuLaunchKernelEx(&config, kernel, arguments, NULL);
}

bool cd_cuda_is_parked(const struct cd_cuda *cuda, int channel)
{
    return cd_acquire(&cd_cuda_port(cuda, channel)->parked) ==
           cd_acquire(&cuda->channels[channel].launches);
}

static void relaunch(struct cd_cuda *cuda, int channel)
{
    struct cd_cuda_channel *state = &cuda->channels[channel];
    struct cd_port *port = cd_cuda_port(cuda, channel);
    struct cd_residence stay = {
        .lane = &cuda->state->lanes[channel],
        .port = cd_on_device(cuda, port),
        .operands = (void *)cuda->pinned->lanes[channel].operands,
        .first = cd_ring_ended(port) + 1,
        .launch = state->launches + 1,
    };

    cd_release(&state->launches, stay.launch);
    bool pushed = cd_device_enter(cuda->device);
    CUresult result = launch(cuda, cuda->device->resident, cuda->terms.max_blocks + 1,
                             CD_MAX_THREADS, state->stream, false, (void *[]){&stay});
    cd_device_leave(pushed);
    if (result != CUDA_SUCCESS)
        cd_cuda_lost(cuda, result, "launching the resident kernel");
    cd_futex_ring(&cuda->keeper_bell);
}

static bool needs_launch(const struct cd_cuda *cuda, int channel)
{
    return cd_cuda_is_parked(cuda, channel) && cd_ring_pending(cd_cuda_port(cuda, channel));
}

/*
 * A kernel parks without a last look at the ring, so a command can just miss it. Whoever waits for
 * the command comes here again, and so does the keeper, which sleeps only when the kernel is parked
 * and the ring empty. No launch is ever spare: one that queued behind a waiting kernel could block
 * a hardware queue that another rank's stream shares.
 */
void cd_cuda_tend(struct cd_backend *backend, int channel)
{
    struct cd_cuda *cuda = cd_cuda_of(backend);
    uint32_t *launching = &cuda->channels[channel].launching, unlocked = 0;

    while (needs_launch(cuda, channel) && cd_cas(launching, &unlocked, 1)) {
        if (needs_launch(cuda, channel))
            relaunch(cuda, channel);
        cd_release(launching, 0);
        /* Whoever found the lock taken has stored its head by now, and counts on this look. */
        cd_fence();
    }
}

cordee_status cd_cuda_submit(struct cd_backend *backend, int channel, struct cd_work *work)
{
    struct cd_cuda *cuda = cd_cuda_of(backend);
    struct cd_port *port = cd_cuda_port(cuda, channel);

    plan(cuda, channel, work);
    work->command.flags |= work->command.gate || work->command.done ? CD_FAR : 0;
    work->command.flags |= cd_ring_pending(port) ? CD_QUEUED : 0;
    memcpy(cuda->pinned->lanes[channel].operands[(port->head + 1) % CORDEE_MAX_QUEUED],
           &work->operands, work->command.operand_bytes);
    cd_ring_put(port, &work->command);
    /* Pairs with the keeper's fence: it sees this head, or this thread sees the kernel parked. */
    cd_fence();
    cd_cuda_tend(backend, channel);
    return CORDEE_OK;
}

cordee_status cd_cuda_launch(struct cd_backend *backend, int channel, struct cd_work *work,
                             void *stream)
{
    struct cd_cuda *cuda = cd_cuda_of(backend);
    struct cd_command *command = &work->command;
    struct cd_lane *lane = &cuda->state->lanes[channel];
    struct cd_port *port = cd_cuda_port(cuda, channel);
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    bool pushed = cd_device_enter(cuda->device);
    CUresult result = cd_cu.cuStreamIsCapturing(stream, &capture);
    bool captured = capture != CU_STREAM_CAPTURE_STATUS_NONE;

    plan(cuda, channel, work);
    /* A graph outlives the fault of the moment. */
    command->flags = captured ? command->flags & ~CD_DOOMED : command->flags | CD_LAUNCHED;
    cd_store(&cuda->used_streams, true);
    if (captured)
        cd_store(&cuda->exposed, true);
    unsigned sum = cd_sum_index(cuda->terms.ranks, command->signature.type);
    if (result == CUDA_SUCCESS)
        result =
            launch(cuda, cuda->device->routines[command->routine][sum], command->signature.blocks,
                   32u * command->warps, stream, true, (void *[]){&lane, work});
    cd_device_leave(pushed);
    if (result == CUDA_SUCCESS && !captured)
        cd_store(&port->launched, port->launched + 1);
    return cd_cuda_status(result, "the launch on call.stream");
}

void cd_cuda_expose(struct cd_backend *backend, int channel, cordee_device_handle *handle)
{
    struct cd_cuda *cuda = cd_cuda_of(backend);

    cd_store(&cuda->used_streams, true);
    cd_store(&cuda->exposed, true);
    /* Above the ids of stream and resident calls. */
    *handle =
        (cordee_device_handle){&cuda->state->lanes[channel], cuda->terms.max_blocks, 1u << 16};
}
