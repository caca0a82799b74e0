/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The threads that make CUDA calls on a rank's behalf, so that its watchdog never has to. The
 * monitor relaunches parked kernels, copies the logs into the region, and so probes for a sticky
 * error.
 */
#include "kernels/cuda/state.h"

#include "kernels/cuda/progress.h"
#include "shm/ring.h"
#include "shm/wait.h"

#define PROBE_PERIOD CORDEE_MS(50)
#define IDLE_PROBE_PERIOD CORDEE_MS(250)
#define TEND_PERIOD CD_US(250)

static cordee_status undrained(const struct cd_cuda *cuda)
{
    return cd_fail(CORDEE_ERR_DEADLINE, "%s does not drain", cd_uuid(cuda->base.uuid).text);
}

static CUresult copy_logs(const struct cd_cuda *cuda)
{
    CUresult result = CUDA_SUCCESS;

    for (int channel = 0; channel < cuda->base.region->channels && result == CUDA_SUCCESS;
         channel++)
        result = cd_cu.cuMemcpyAsync(cd_address(&cd_cuda_port(cuda, channel)->log),
                                     cd_address(&cuda->state->channels[channel].log),
                                     sizeof(struct cd_log), cuda->control);
    return result;
}

static cordee_status await_stream(struct cd_cuda *cuda, CUstream stream, uint64_t deadline)
{
    CUstreamCaptureMode mode = cd_swap_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
    struct cd_pace pace = {0};
    CUresult result;

    while ((result = cd_cu.cuStreamQuery(stream)) == CUDA_ERROR_NOT_READY && cd_now() < deadline)
        cd_doze(&pace);
    cd_swap_capture_mode(mode);
    if (result == CUDA_ERROR_NOT_READY)
        return undrained(cuda);
    return cd_cuda_lost(cuda, result, "a kernel or copy");
}

cordee_status cd_cuda_settle(struct cd_cuda *cuda, uint64_t deadline)
{
    CD_TRY(cd_cuda_lost(cuda, copy_logs(cuda), "a kernel or copy"));
    return await_stream(cuda, cuda->control, deadline);
}

/* Says whether any kernel is resident, or any transfer posted. */
static bool tend_all(struct cd_cuda *cuda)
{
    bool active = false;

    for (int channel = 0; channel < cuda->base.region->channels; channel++) {
        cd_cuda_tend(&cuda->base, channel);
        bool parked = cd_cuda_is_parked(cuda, channel);

        /* Pairs with the fence in cd_cuda_submit(). */
        cd_fence();
        active |= cd_progress_tend(cuda, channel) || !parked ||
                  cd_ring_pending(cd_cuda_port(cuda, channel));
    }
    return active;
}

/* Replays pass no function of the library, so only this tells a stuck one from a missing one. */
static void note_replays(const struct cd_cuda *cuda)
{
    for (int channel = 0; channel < cuda->base.region->channels; channel++)
        cd_store(&cd_cuda_port(cuda, channel)->replaying, cd_is_replaying(cuda, channel));
}

static bool is_idle(const struct cd_cuda *cuda)
{
    const struct cd_slot *slot = cd_slot(cuda->base.region, cuda->base.rank);

    return cd_since(cd_max(cd_load(&slot->progressed), cuda->bound), cd_now()) > CORDEE_MS(500);
}

void *cd_cuda_monitor(void *argument)
{
    struct cd_cuda *cuda = argument;
    uint64_t next_probe = 0;

    cd_cu.cuCtxSetCurrent(cuda->device->context);
    cd_swap_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
    for (;;) {
        uint32_t bell = cd_acquire(&cuda->monitor_bell);

        if (cd_acquire(&cuda->closing))
            return NULL;
        bool active = tend_all(cuda);
        if (cd_now() >= next_probe) {
            CUresult result = cd_cu.cuStreamQuery(cuda->control);

            if (result != CUDA_ERROR_NOT_READY &&
                cd_cuda_lost(cuda, result == CUDA_SUCCESS ? copy_logs(cuda) : result,
                             "a kernel or copy") == CORDEE_FAULT_DEVICE)
                return NULL;
            note_replays(cuda);
            next_probe = cd_now() + (is_idle(cuda) ? IDLE_PROBE_PERIOD : PROBE_PERIOD);
        }
        cd_futex_wait(&cuda->monitor_bell, bell,
                      active ? TEND_PERIOD : cd_since(cd_now(), next_probe));
    }
}

static void *synchronise(void *argument)
{
    struct cd_cuda *cuda = argument;

    cd_cu.cuCtxSetCurrent(cuda->device->context);
    cuda->drained = cd_cu.cuCtxSynchronize();
    return NULL;
}

/* The driver has no bounded form of this wait, so a helper thread makes it. */
static cordee_status drain_context(struct cd_cuda *cuda, uint64_t deadline)
{
    /* One left over from an earlier try does not cover the work that came since. */
    if (cd_thread_join_by(&cuda->drainer, deadline)) {
        CD_TRY(cd_thread_start(&cuda->drainer, "cordee-drain", synchronise, cuda));
        if (cd_thread_join_by(&cuda->drainer, deadline))
            return cd_cuda_lost(cuda, cuda->drained, "cuCtxSynchronize");
    }
    return undrained(cuda);
}

static cordee_status drain(struct cd_cuda *cuda, enum cd_drain scope, uint64_t deadline)
{
    if (!cd_progress_settle(deadline))
        return undrained(cuda);
    if (scope == CD_DRAIN_ALL || (scope == CD_DRAIN_CALLS && cd_load(&cuda->used_streams)))
        CD_TRY(drain_context(cuda, deadline));
    for (int channel = 0; channel < cuda->base.region->channels; channel++)
        CD_TRY(await_stream(cuda, cuda->channels[channel].stream, deadline));
    return cd_cuda_settle(cuda, deadline);
}

cordee_status cd_cuda_drain(struct cd_backend *backend, enum cd_drain scope, uint64_t deadline)
{
    struct cd_cuda *cuda = cd_cuda_of(backend);
    struct timespec until = cd_timespec(deadline);

    if (pthread_mutex_clocklock(&cuda->drain_mutex, CLOCK_MONOTONIC, &until))
        return undrained(cuda);
    CUstreamCaptureMode mode = cd_swap_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
    bool pushed = cd_device_enter(cuda->device);
    cordee_status status = drain(cuda, scope, deadline);
    cuda->stuck = status == CORDEE_ERR_DEADLINE;
    cd_device_leave(pushed);
    cd_swap_capture_mode(mode);
    pthread_mutex_unlock(&cuda->drain_mutex);
    return status;
}
