/* SPDX-License-Identifier: Apache-2.0 */
/* The one interface between a group and its data plane. */
#ifndef CORDEE_KERNELS_BACKEND_H
#define CORDEE_KERNELS_BACKEND_H

#include "kernels/rules/command.h"
#include "shm/region.h"

#define CD_TRIAL_BYTES ((size_t)2 * 1024 * 1024)

/* A symmetric buffer, as this rank maps it. */
struct cd_window {
    uint64_t id; /* 0 for a free entry; written last */
    uint64_t bytes;
    const char *bases[CORDEE_MAX_RANKS];
};

/* One rank's data plane. Each backend's own state starts with this. */
struct cd_backend {
    const struct cd_backend_ops *ops;

    /* Set by open(). */
    uint8_t uuid[16];
    uint32_t capacity; /* how many of the largest blocks the device holds at once */

    /* Set by the group before bind(). */
    const struct cd_region *region;
    int rank;
    bool fail_stop;

    /* Set by bind(): CD_TRIAL_BYTES for the self-test, which host and executor can both use. */
    void *trial;

    uint32_t generation; /* set by the group before arm(): grows with each regroup */
    uint64_t scratch_bytes;

    /* Kept by the group, which calls publish_window() after each change. */
    struct cd_window windows[CD_MAX_WINDOWS];
};

enum cd_reach {
    CD_REACH_NONE,
    CD_REACH_NEAR, /* the device's own memory */
    CD_REACH_FAR,  /* pinned, managed or a peer's */
};

enum cd_drain {
    CD_DRAIN_OWN,   /* the backend's own streams */
    CD_DRAIN_CALLS, /* the whole context, if a call was ever made outside those */
    CD_DRAIN_ALL,   /* the whole context */
};

/* Calls that take a channel are made by one thread at a time; the rest, with all channels idle. */
struct cd_backend_ops {
    /* Loads all that a call could need later. */
    cordee_status (*open)(int device, struct cd_backend **backend);
    /* Prepares the channels, muted. */
    cordee_status (*bind)(struct cd_backend *backend);
    /* Takes a half-built backend too. False if something is stuck, and still needs the region. */
    bool (*close)(struct cd_backend *backend);

    /* Every rank makes its scratch, then maps everyone's, its own too. The caller closes fds. */
    cordee_status (*make_scratch)(struct cd_backend *backend, cordee_transport transport, int *fd);
    cordee_status (*map_scratch)(struct cd_backend *backend, int owner, int fd);
    void (*drop_scratch)(struct cd_backend *backend);

    /* Optional: times accesses to the next rank's scratch, which may be overwritten. */
    cordee_status (*measure)(struct cd_backend *backend, struct cd_link *link);

    /* Wipes this rank's scratch and lets calls run, the next being sequences[channel] + 1. */
    cordee_status (*arm)(struct cd_backend *backend, const uint64_t *sequences);
    /* Keeps calls, and replayed graphs, away from the scratch. */
    cordee_status (*disarm)(struct cd_backend *backend, enum cd_mode mode);

    /* Optional: tells the executors of a change to windows[index]. They may be running. */
    void (*publish_window)(struct cd_backend *backend, int index);

    /* Optional: where a range lies, for the executor. `stream` is NULL for a resident call. */
    enum cd_reach (*reach)(struct cd_backend *backend, const void *start, size_t bytes,
                           void *const *stream);

    /* Appends to the channel's ring, which has room. */
    cordee_status (*submit)(struct cd_backend *backend, int channel, struct cd_work *work);
    /* Optional: called while someone waits on the ring. Any thread. */
    void (*tend)(struct cd_backend *backend, int channel);
    /* Optional: runs a call on this thread, with the ring empty. True if it succeeded. */
    bool (*run)(struct cd_backend *backend, int channel, const struct cd_work *work);
    /* Optional: the stream driver and the device driver. */
    cordee_status (*launch)(struct cd_backend *backend, int channel, struct cd_work *work,
                            void *stream);
    void (*expose)(struct cd_backend *backend, int channel, cordee_device_handle *handle);

    /* Optional, with the rings empty: waits for what they do not show, and updates the logs. */
    cordee_status (*drain)(struct cd_backend *backend, enum cd_drain scope, uint64_t deadline);
};

extern const struct cd_backend_ops cd_host_backend;

/* These two say why, if this build or machine has no CUDA. */
cordee_status cd_find_backend(cordee_backend kind, const struct cd_backend_ops **ops);
cordee_status cd_count_devices(int *count);

/* The window that holds all of `source`, or NULL. *id is its id as it was read. */
const struct cd_window *cd_find_window(const struct cd_backend *backend, struct cd_source source,
                                       uint64_t *id);

/* The most blocks in one call, given how many channels of this group wait on one device. */
uint32_t cd_block_cap(uint32_t capacity, uint32_t lanes);

struct cd_uuid_text {
    char text[41];
};

/* "GPU-8d0b...", as nvidia-smi writes it. */
struct cd_uuid_text cd_uuid(const uint8_t uuid[16]);

#endif
