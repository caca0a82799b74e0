/* SPDX-License-Identifier: Apache-2.0 */
/* What the host keeps for one channel of the CUDA backend. It starts zeroed. */
#ifndef CORDEE_KERNELS_CUDA_CHANNEL_H
#define CORDEE_KERNELS_CUDA_CHANNEL_H

#include <pthread.h>

#include "kernels/cuda/driver.h"
#include "kernels/cuda/routines/queues.h"
#include "shm/atomic.h"

/* Where the channel's last call is. See order.c. */
struct cd_order {
    CUevent event;
    uint64_t stream; /* that call's, by its id; 0 once it is known to have ended */
    uint64_t ring;   /* the last submitted command that it follows */
    bool recorded;   /* the event is behind it */
    uint32_t credit; /* calls that will still record the event, after a change of stream */
    uint32_t gates;  /* made so far, to hold submitted commands back */
};

/* The events of the tickets after `ended`, up to `last`, each at its number modulo `room`. */
struct cd_ticket_events {
    pthread_mutex_t mutex;
    CUevent *events;
    uint64_t room, ended, last;
};

/* The graphs that hold calls of the channel. It lasts until they and the channel have all gone. */
struct cd_graphs {
    uint32_t references;
    uint32_t ordered; /* graphs that wait for the channel's event, and record it */
    uint32_t batches; /* graphs that send or receive */
    uint32_t captured;
    struct cd_capture *captures;
};

/* One directed pair's posts. Counts are as cd_transfer.behind has them. */
struct cd_pair_queue {
    struct cd_node *oldest, *newest; /* kernels follow the last one that ended to the next */
    uint32_t oldest_count;
    uint32_t posts;
    uint32_t batched;
};

/* As many as a context has hardware queues by default. */
#define CD_BACKGROUNDS 8

/* The most that a channel makes: those, `stream`, `own` and `beside`. */
#define CD_CHANNEL_STREAMS (CD_BACKGROUNDS + 3)

struct cd_cuda_channel {
    CUstream stream CD_LINE; /* the resident kernel's */
    uint64_t launches;       /* of that kernel */
    uint32_t launching;      /* a try-lock */
    uint16_t last_id;

    /* For the rest. It is held while work is enqueued, which may block. */
    pthread_mutex_t mutex;
    struct cd_order order;
    struct cd_ticket_events tickets;
    struct cd_graphs *graphs;
    CUevent fork;    /* from a caller's stream to one of these, which are made when first needed */
    CUstream own;    /* for asynchronous calls */
    CUstream beside; /* for the progress kernels that callers start */
    CUstream backgrounds[CD_BACKGROUNDS]; /* and for the monitor's */
    CUstream background;                  /* the one last used */
    uint64_t background_launched;

    /* As last written to the device. */
    uint32_t rejected;
    struct cd_pair_totals totals[CD_PAIRS];

    struct cd_pair_queue queues[CD_PAIRS]; /* under the node pool's mutex too */
    uint32_t posted;                       /* batches that have not been retired */
    uint32_t serials;                      /* of batches, and of dismissals */
};

/* Whether a stream call or a replay may be in flight. */
static inline bool cd_has_stream_calls(const struct cd_cuda_channel *state)
{
    return cd_load(&state->order.stream) || cd_acquire(&state->graphs->ordered);
}

#endif
