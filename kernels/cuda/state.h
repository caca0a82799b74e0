/* SPDX-License-Identifier: Apache-2.0 */
/* A rank's state in the CUDA backend, and the parts of which backend.c makes its table. */
#ifndef CORDEE_KERNELS_CUDA_STATE_H
#define CORDEE_KERNELS_CUDA_STATE_H

#include "kernels/backend.h"
#include "kernels/cuda/channel.h"
#include "kernels/cuda/memory.h"
#include "kernels/cuda/nodes.h"
#include "kernels/cuda/probe_job.h"
#include "kernels/cuda/residence.h"
#include "shm/thread.h"

/* All that a rank keeps in device memory, apart from scratch. */
struct cd_device_state {
    struct cd_device_window windows[CD_MAX_WINDOWS];
    struct cd_device_channel channels[];
};

/* Pinned memory: set-up's buffers, what is on its way to the device, and rings' operands. */
struct cd_pinned {
    char trial[CD_COMMON_BYTES];
    struct cd_span spans[CD_PROBE_KINDS][CD_PROBE_TRIES][CD_MAX_BLOCKS];
    struct cd_device_window windows[CD_MAX_WINDOWS];
    CUdeviceptr waited;
    struct {
        struct cd_descriptor descriptor;
        struct cd_cursor cursors[CD_MAX_BLOCKS];
        uint64_t operands[CORDEE_MAX_QUEUED][CD_OPERAND_BYTES / 8];
        struct cd_board board;
        struct cd_hold hold;
        uint32_t gate; /* see cd_order_gate() */
    } channels[];
};

struct cd_cuda {
    struct cd_backend base;
    struct cd_cuda *next; /* in this process: see progress.c */
    const struct cd_device *device;
    CUstream control; /* for small copies, which never wait for a kernel */
    size_t streams;   /* that it has reserved */
    struct cd_device_state *state;
    struct cd_pinned *pinned;
    char *region; /* its address on the device */
    struct cd_terms terms;
    uint32_t sharers; /* ranks on this GPU, this one included */
    bool staged;      /* the scratch is; terms.staged may be older */
    bool spans_gpus;
    bool has_windows;

    struct cd_scratch {
        void *memory;
        char *on_device;
    } scratch[CORDEE_MAX_GPU_RANKS];

    bool used_streams; /* calls may be in flight that no ring shows */
    bool exposed;      /* a device handle may outlive the group */
    bool stuck;        /* the last drain did not finish */

    struct cd_thread monitor;
    uint64_t bound; /* when it began */
    uint32_t monitor_bell;
    uint32_t closing;

    pthread_mutex_t drain_mutex;
    struct cd_thread drainer;
    CUresult drained;

    struct cd_node_pool pool;
    struct cd_cuda_channel channels[CORDEE_MAX_CHANNELS];
};

static inline struct cd_cuda *cd_cuda_of(struct cd_backend *backend)
{
    return (struct cd_cuda *)backend;
}

static inline struct cd_port *cd_cuda_port(const struct cd_cuda *cuda, int channel)
{
    return cd_port(cuda->base.region, cuda->base.rank, channel);
}

/* A part of the region, as kernels address it. */
static inline void *cd_on_device(const struct cd_cuda *cuda, const void *in_region)
{
    return cuda->region + ((const char *)in_region - (const char *)cuda->base.region->header);
}

/* Takes a channel's mutex, and makes the context current. The second passes `status` on. */
static inline bool cd_channel_lock(struct cd_cuda *cuda, int channel)
{
    pthread_mutex_lock(&cuda->channels[channel].mutex);
    return cd_device_enter(cuda->device);
}

static inline cordee_status cd_channel_unlock(struct cd_cuda *cuda, int channel, bool pushed,
                                              cordee_status status)
{
    cd_device_leave(pushed);
    pthread_mutex_unlock(&cuda->channels[channel].mutex);
    return status;
}

/* scratch.c */
cordee_status cd_cuda_make_scratch(struct cd_backend *backend, cordee_transport transport, int *fd);
cordee_status cd_cuda_map_scratch(struct cd_backend *backend, int owner, int fd);
void cd_cuda_drop_scratch(struct cd_backend *backend);
void *cd_cuda_spare_scratch(struct cd_backend *backend, int owner);

/* probe.c */
cordee_status cd_cuda_flood(struct cd_backend *backend, uint64_t peers, uint64_t bytes,
                            uint32_t *speed);
cordee_status cd_cuda_measure(struct cd_backend *backend, int peer, struct cd_link *link);

/* descriptor.c */
cordee_status cd_cuda_arm(struct cd_backend *backend, const uint64_t *sequences);
cordee_status cd_cuda_disarm(struct cd_backend *backend, enum cd_mode mode);
void cd_cuda_publish_window(struct cd_backend *backend, int index);

/* ring.c */
cordee_status cd_cuda_submit(struct cd_backend *backend, int channel, struct cd_work *work);

/* relaunch.c */
void cd_cuda_tend(struct cd_backend *backend, int channel);
bool cd_cuda_is_parked(const struct cd_cuda *cuda, int channel);

/*
 * Call this before a stream is made to wait for command `number`. Afterwards the command needs no
 * further launch, which could be stuck behind that wait in a shared hardware queue.
 */
void cd_cuda_hold(struct cd_cuda *cuda, int channel, uint64_t number);

/* launch.c */
cordee_status cd_cuda_launch(struct cd_backend *backend, int channel, struct cd_work *work,
                             void *stream, struct cd_stream_ticket *ticket);
cordee_status cd_cuda_mark(struct cd_backend *backend, int channel, uint64_t *number);
cordee_status cd_cuda_query(struct cd_backend *backend, int channel, uint64_t number);
cordee_status cd_cuda_join(struct cd_backend *backend, int channel, struct cd_stream_ticket ticket,
                           void *stream);
cordee_status cd_cuda_publish_refusals(struct cd_backend *backend, int channel);
cordee_status cd_cuda_expose(struct cd_backend *backend, int channel, cordee_device_handle *handle);

/* Notes what a drain will have to wait for. */
void cd_note_call(struct cd_cuda *cuda, const struct cd_command *command);

/* posts.c */
cordee_status cd_cuda_post(struct cd_backend *backend, int channel, const struct cd_batch *batch,
                           struct cd_posted **posted, struct cd_stream_ticket *ticket);
struct cd_post_state cd_cuda_inspect(const struct cd_posted *posted);
void cd_cuda_retire(struct cd_posted *posted);
void cd_cuda_advance(struct cd_posted *posted, uint64_t duration);
cordee_status cd_cuda_join_posted(struct cd_posted *posted, void *stream);

/* monitor.c */
void *cd_cuda_monitor(void *argument);
cordee_status cd_cuda_drain(struct cd_backend *backend, enum cd_drain scope, uint64_t deadline);

/* With the context current: copies the logs into the region, and waits for the control stream. */
cordee_status cd_cuda_settle(struct cd_cuda *cuda, uint64_t deadline);

/* loss.c. Poisons the rank, with this thread's error as the reason. */
cordee_status cd_cuda_give_up(struct cd_cuda *cuda);

/* A result as a status. An error here means that the context is lost, and poisons the rank. */
cordee_status cd_cuda_lost(struct cd_cuda *cuda, CUresult result, const char *function);

/* How long a few small copies may take before the device counts as stuck. */
#define CD_COPY_LIMIT CORDEE_SECONDS(10)

#endif
