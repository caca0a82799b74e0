/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Cordee: collectives for the ranks of one Linux host, with every wait bounded.
 *
 * Conventions
 *   - A struct that starts with `size` may grow. Zero it and set size = sizeof, whether Cordee
 *     reads it or fills it. A zero field takes its default.
 *   - "Collective" means that every rank makes the call.
 *   - Any thread may call any function, but nothing may run beside or after cordee_destroy().
 *
 * Errors
 *   - A function that can fail returns a cordee_status, and cordee_last_error() then says why.
 *   - Any may give CORDEE_ERR_INVALID for an argument that is NULL or out of range or a struct of
 *     the wrong size, and CORDEE_ERR_STATE for a handle that a forked child inherited.
 *   - An operation is a function that takes a cordee_call. Any may give:
 *     CORDEE_ERR_INVALID for flags that do not suit the driver or backend, or a buffer that is
 *     misaligned, out of the device's reach or overlapping; CORDEE_ERR_STATE if the rank is
 *     suspended, revoked or in a recovery; CORDEE_AGAIN for a full ring; CORDEE_ERR_MEMORY,
 *     CORDEE_ERR_SYSTEM or CORDEE_ERR_CUDA if it could not be enqueued; or the fault.
 *   - "The fault" is the CORDEE_FAULT_ kind of the group's first fault.
 *   - A function's own comment lists any others that it has.
 */
#ifndef CORDEE_H
#define CORDEE_H

#include "cordee_types.h"

#define CORDEE_VERSION_MAJOR 0
#define CORDEE_VERSION_MINOR 2
#define CORDEE_VERSION_PATCH 0

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* One rank's handle on a group. */
typedef struct cordee_group cordee_group;

/* ---- Versions and errors ---- */

/* The running library's version, as "major.minor.patch". */
const char *cordee_version(void);

/* A short stable name for a status, such as "timeout". Never NULL. */
const char *cordee_status_name(cordee_status status);

/* A sentence on this thread's last failure. Valid until its next one. */
const char *cordee_last_error(void);

/*
 * Counts the GPUs.
 * Errors: CORDEE_ERR_UNSUPPORTED if the build has no CUDA, or the machine no driver that starts;
 * CORDEE_ERR_CUDA.
 */
cordee_status cordee_device_count(int *count);

/* ---- Groups ---- */

typedef enum cordee_policy {
    CORDEE_POLICY_REPORT = 1, /* calls fail and zero their outputs; the caller checks */
    /* For callers that never check. The fault is logged and the process exits with
     * CORDEE_FAIL_STOP_EXIT before any waiting call is released. */
    CORDEE_POLICY_FAIL_STOP = 2,
} cordee_policy;

#define CORDEE_FAIL_STOP_EXIT 70

typedef enum cordee_log {
    CORDEE_LOG_OFF = 1,
    CORDEE_LOG_AUTO = 2, /* stderr and the journal; only the journal if stderr leads there */
    CORDEE_LOG_STDERR = 3,
} cordee_log;

/* Flags of cordee_options. */
#define CORDEE_REPLACEMENT 1u    /* take a dead rank's place: see cordee_replace() */
#define CORDEE_NOTIFY_SYSTEMD 2u /* send READY=1, STATUS= and, while healthy, WATCHDOG=1 */

/*
 * For a framework that makes groups on behalf of a program that may know nothing of Cordee.
 *   - The rank is ready in this group once it is in any other.
 *   - If all its groups have the flag, onlookers take it for ready a second after the first has
 *     formed, unless it holds a lease or has called cordee_expect_ready(). No timeout changes.
 *   - While no timeout is set, a receive or a broadcast may wait for as long as its source runs.
 */
#define CORDEE_IMPLICIT 4u

/*
 * The group may go on without some ranks: see cordee_shrink(). All ranks must give it. It is for
 * the policy report, and rules symmetric memory out.
 */
#define CORDEE_SHRINKABLE 8u

/*
 * A `device` of 0 is meant. Without this, ranks that all leave `device` and `world_size` 0, and
 * would so all share one GPU of several, take one each: the calling thread's current device if it
 * has a context, and else the rank modulo the number of GPUs. cordee_info.device says which.
 */
#define CORDEE_EXACT_DEVICE 16u

/* Runs on a thread of Cordee's, once per fault. It may call anything but cordee_destroy(). */
typedef void cordee_fault_fn(const cordee_fault *fault, void *context);

/* A zero field takes the environment variable named beside it, and failing that the default. */
typedef struct cordee_options {
    uint32_t size;
    uint32_t flags; /* for the first two, a variable of the flag's name, set to 1 */
    /* CORDEE_GROUP. Letters, digits, '_', '-' and '.', starting with a letter or digit. */
    const char *name;
    /* If world_size is 0, both come from CORDEE_RANK and CORDEE_WORLD_SIZE, or else from the local
     * rank and size that torchrun, Open MPI or Slurm set. */
    int32_t rank;
    int32_t world_size;
    cordee_backend backend;     /* CORDEE_BACKEND; there is no default */
    int32_t device;             /* this rank's CUDA ordinal: see CORDEE_EXACT_DEVICE */
    uint32_t channels;          /* CORDEE_CHANNELS; 1 */
    uint32_t max_blocks;        /* CORDEE_MAX_BLOCKS; as many as stay resident, up to 64 */
    cordee_transport transport; /* CORDEE_TRANSPORT; auto */
    cordee_policy policy;       /* CORDEE_POLICY; report */
    cordee_log log;             /* CORDEE_LOG; auto */
    uint32_t link_gbs;          /* CORDEE_LINK_GBS; as measured. It sets grids and algorithms. */
    uint64_t timeout;           /* CORDEE_TIMEOUT; 10 minutes until all ranks are ready, then 2 s */
    uint64_t setup_timeout;     /* CORDEE_SETUP_TIMEOUT; 10 minutes */
    /* CORDEE_RUNTIME_DIR; $XDG_RUNTIME_DIR/cordee, or else /tmp/cordee-UID. Ranks meet here. */
    const char *runtime_dir;
    cordee_fault_fn *on_fault;
    void *on_fault_context;
} cordee_options;

/*
 * Joins a group. Collective, bounded by setup_timeout. `options` may be NULL. It returns when all
 * ranks have met, mapped each other's scratch and passed the self-test; otherwise all that came get
 * the same status and message, nothing is left behind, and they may try again.
 * Errors:
 *   - CORDEE_ERR_INVALID: a bad option or variable, or a replacement finds no such group.
 *   - CORDEE_ERR_UNSUPPORTED: no CUDA, no kernels for the GPU, more channels than it can keep
 *     resident, or a self-test that fails with no transport to fall back on.
 *   - CORDEE_ERR_REFUSED: ranks differ in release, size, backend, channels, transport or
 *     CORDEE_SHRINKABLE; the name or rank is taken; a rank left; a replacement finds no survivor.
 *   - CORDEE_ERR_DEADLINE: a rank did not come. For a replacement, the old process has not gone, or
 *     no survivor has called cordee_replace().
 *   - CORDEE_ERR_MEMORY, CORDEE_ERR_SYSTEM, CORDEE_ERR_CUDA, CORDEE_FAULT_DEVICE: on any rank.
 */
cordee_status cordee_create(const cordee_options *options, cordee_group **group);

/*
 * In a process that `cordee run` has started as a standby, waits until it is given a rank, and sets
 * RANK and the other variables as setenv() does. In any other it returns at once. cordee_create()
 * calls it, so only a program that reads those variables first need do so.
 * Errors: CORDEE_ERR_REFUSED if the supervisor has gone or the wait is interrupted;
 * CORDEE_ERR_SYSTEM.
 */
cordee_status cordee_standby(void);

/*
 * cordee_create() for `count` ranks driven by one thread. It makes all the handles or none.
 * Errors: those of cordee_create(), from the rank that failed first.
 */
cordee_status cordee_create_all(const cordee_options *options, int count, cordee_group **groups);

/*
 * Writes a fresh name that no other group has, for an application to pass round its ranks.
 * Errors: CORDEE_ERR_SYSTEM if the kernel gives no random bytes.
 */
cordee_status cordee_unique_name(char name[CORDEE_MAX_NAME + 1]);

/*
 * Waits, as cordee_flush() does, for the calls that this rank has made. Then it leaves the group
 * and frees the handle, which may be NULL. Peers finish the calls that this rank completed; one
 * that needs more gets CORDEE_FAULT_PEER_CLOSED. A graph replayed afterwards zeroes its outputs.
 * If the rank has used streams, this synchronises the context, so no thread may be capturing.
 *
 * A process that exits with 0 without it leaves in the same way, but its queued calls are lost, and
 * a peer that needs it gets CORDEE_FAULT_PEER_DEAD.
 */
void cordee_destroy(cordee_group *group);

/*
 * Gives this rank's calls up, on every thread: those that have not ended within a second fail, and
 * later ones return CORDEE_ERR_STATE. That is no fault unless a peer needs them, and
 * cordee_destroy() then waits for no peer. Local.
 */
cordee_status cordee_revoke(cordee_group *group);

typedef struct cordee_info {
    uint32_t size;
    int32_t rank;
    int32_t world_size;
    cordee_backend backend;
    int32_t device;
    uint32_t channels;
    uint32_t max_blocks;
    cordee_transport transport; /* the one in use */
    uint32_t generation;        /* from 1; grows with each reset, resume, replace and shrink */
    uint32_t io_uring;          /* 1 if the watchdog runs on io_uring, 0 if on timerfd */
    uint64_t timeout;           /* the one in force */
    uint64_t scratch_bytes;     /* of this rank, over all channels; 0 while suspended */
    uint64_t region_bytes;
    char name[CORDEE_MAX_NAME + 1];
    char fallback[CORDEE_MAX_REASON + 1]; /* why the group fell back to staging, or "" */
    /* The group's slowest link between GPUs, as set-up measured it. 0 on the host or for one rank.
     */
    uint64_t link_latency; /* from a store to a peer until a fence behind it has ended */
    double link_gbs;       /* or the least that a rank's options gave */
    double sm_read_gbs;    /* of one SM, over that link */
    double sm_write_gbs;
    /* The launch that the group belongs to, and this rank's number there. */
    char job[CORDEE_MAX_NAME + 1];
    int32_t job_rank;
    uint32_t reserved;
    uint64_t members; /* a bit for each rank, but for those that a shrink has excluded */
} cordee_info;

/* Describes the group as this rank sees it. */
cordee_status cordee_get_info(const cordee_group *group, cordee_info *info);

/* ---- Making a call ---- */

typedef enum cordee_driver {
    CORDEE_DRIVER_RESIDENT = 0, /* through the channel's ring, to a persistent kernel or a thread */
    CORDEE_DRIVER_STREAM = 1,   /* a launch on `stream`, which may be capturing; CUDA only */
} cordee_driver;

typedef uint64_t cordee_ticket;

/* Flags of cordee_call. */

/*
 * The call returns at once, for any number of calls, and holds nothing up. On the host it needs the
 * resident driver. On CUDA it needs the stream driver: it starts after the work that `stream` has
 * so far, and later work there does not wait for it. Its buffers are borrowed until it has ended.
 * Collectives keep the channel's order; for transfers, see cordee_sendrecv().
 */
#define CORDEE_ASYNC 1u

/*
 * The caller orders this call against the channel's others, so Cordee adds no event to its stream
 * or graph. A graph's calls still follow each other. Two that meet are CORDEE_FAULT_MISUSE.
 */
#define CORDEE_UNORDERED 2u

/* For cordee_sendrecv() on the host: transfers pair up by tag. Both ends must set it. */
#define CORDEE_MATCH_TAG 4u

/*
 * In a capture, the call also follows this thread's previous one with this flag on the same GPU,
 * whatever its channel or group. CUDA may otherwise start a graph's branches in any order.
 */
#define CORDEE_SERIAL 8u

/*
 * How an operation runs. NULL means channel 0, the resident driver, and a call that blocks.
 *
 * All ranks make the same operations in the same order on a channel; each may use either driver.
 * A call follows the channel's previous one, whatever its thread, stream or driver. A graph's calls
 * take their place when it is launched, in the order of their capture.
 *
 * Buffers are host memory on the host backend; on CUDA they are device, managed or pinned memory
 * from any allocator. They need only their elements' alignment, and a count may be 0. Buffers that
 * are written may overlap others only where an operation says so.
 *
 * Resident: inputs must be complete when the call is made, or be behind a gate. The call blocks,
 * unless it has a `ticket` or CORDEE_ASYNC. Stream: the call returns once it is enqueued. Before
 * trusting the outputs, wait for its ticket, or synchronise and then call cordee_check().
 *
 * The timeout bounds every wait for a peer. A call that fails returns the fault's kind and zeroes
 * its outputs, and so does each later one until the remedy is applied. A call that is refused with
 * CORDEE_ERR_INVALID touches nothing. After that, or if it could not be enqueued, the next one is a
 * mismatch unless the peers' call was refused too. A call that returns a fault gives no ticket, and
 * has ended or is on `stream`.
 */
typedef struct cordee_call {
    uint32_t size;
    uint32_t channel;
    cordee_driver driver;
    uint32_t flags;
    void *stream;     /* a cudaStream_t or CUstream */
    uint64_t tag;     /* ranks must agree on it; a step number here exposes a skipped call */
    uint64_t timeout; /* for this call, in place of the rank's */

    /* If set, it receives the call's ticket, which is never 0 and need not be waited for. A
     * resident call then only submits: without CORDEE_ASYNC, a full ring gives CORDEE_AGAIN. */
    cordee_ticket *ticket;

    /* These four are for the resident driver, without CORDEE_ASYNC. */

    /* If set, the call starts once (int32_t)(*gate - gate_value) >= 0. The timeout bounds this. */
    const uint32_t *gate;
    /* If set, it receives done_value when the call has ended, well or not. */
    uint32_t *done;
    uint32_t gate_value;
    uint32_t done_value;

    /* If set, it receives the sender of a receive from CORDEE_ANY_RANK, before that has ended. */
    int32_t *source;
} cordee_call;

/*
 * Waits for a call and returns its status. Any number of threads may. Tickets expire when the
 * generation changes. That of a captured call is only for cordee_stream_wait(), in that capture.
 * Errors:
 *   - The fault, if the call failed or, on the stream driver, may have.
 *   - CORDEE_ERR_INVALID: the ticket has expired, or is not this handle's.
 *   - CORDEE_ERR_STATE: the call was captured, or the rank has been revoked.
 *   - CORDEE_AGAIN: the wait was interrupted. See cordee_set_interrupt().
 *   - CORDEE_ERR_CUDA: the driver could not say whether the call has ended.
 */
cordee_status cordee_wait(cordee_group *group, cordee_ticket ticket);

/* As cordee_wait(), but returns CORDEE_AGAIN after `duration`. The call goes on. */
cordee_status cordee_wait_for(cordee_group *group, cordee_ticket ticket, uint64_t duration);

/* As cordee_wait(), but returns CORDEE_AGAIN if the call has not ended. */
cordee_status cordee_test(cordee_group *group, cordee_ticket ticket);

/*
 * Makes later work on `stream` wait for a call of the stream driver. It does not block, unless
 * `stream` is capturing and the call was not captured: it is then cordee_wait().
 * Errors: CORDEE_ERR_INVALID for a ticket that has expired or is not of the stream driver;
 * CORDEE_ERR_STATE for that of another capture; CORDEE_ERR_MEMORY; CORDEE_ERR_CUDA.
 */
cordee_status cordee_stream_wait(cordee_group *group, cordee_ticket ticket, void *stream);

/*
 * Waits for every call that this rank has enqueued and every graph of them that it has launched,
 * but not for a posted receive that nobody waits for. The timeout bounds their waits for peers;
 * work ahead of them on their streams may take any time. A fault ends the wait at once, while
 * calls may still be zeroing their outputs: cordee_wait_idle() waits for that.
 * Errors: those of cordee_check(); CORDEE_AGAIN if it is interrupted; CORDEE_ERR_MEMORY,
 * CORDEE_ERR_SYSTEM or CORDEE_ERR_CUDA if it could not wait.
 */
cordee_status cordee_flush(cordee_group *group);

/*
 * For a caller's own kernel. Use cordee::get_handle() in <cordee_device.cuh>, which calls this.
 * Errors: CORDEE_ERR_UNSUPPORTED on the host backend, or for another protocol; CORDEE_ERR_CUDA.
 */
cordee_status cordee_get_device_handle(cordee_group *group, uint32_t channel, uint32_t protocol,
                                       cordee_device_handle *handle);

/* ---- Dense collectives ----
 *
 * A bitwise reduction of floats is CORDEE_ERR_INVALID. Ranks that differ in the operation, a type,
 * the reduction, a count, the root or the tag get CORDEE_FAULT_MISMATCH.
 */

/* Ends once every rank has reached it. */
cordee_status cordee_barrier(cordee_group *group, const cordee_call *call);

/* Combines `count` elements of every rank's `in` into every rank's `out`, which may be `in`. */
cordee_status cordee_allreduce(cordee_group *group, const void *in, void *out, size_t count,
                               cordee_dtype type, cordee_reduction reduction,
                               const cordee_call *call);

/* An all-reduce of f32 whose result is rounded once to CORDEE_F16 or CORDEE_BF16. */
cordee_status cordee_allreduce_cast(cordee_group *group, const float *in, void *out, size_t count,
                                    cordee_dtype out_type, cordee_reduction reduction,
                                    const cordee_call *call);

/*
 * All-reduce, residual add and RMSNorm in one call. Per row, in fp32 with a fixed tree:
 *     r = round(round(sum of in) + residual)
 *     y = r * rsqrt(mean(r * r) + epsilon) * (weight + bias)
 * With norm.scaling it also quantises the rounded y, to nearest even and saturating at 448.
 * Ranks must agree on the width, bias, epsilon, scaling and group too, and on having a residual.
 * Errors:
 *   - CORDEE_ERR_INVALID: a row of more than 256 KiB, a bias other than 0 and 1, an epsilon that is
 *     negative or not finite, or a group that does not suit the scaling or divide the width.
 *   - CORDEE_FAULT_MISUSE: the static scale is not positive and finite.
 */
cordee_status cordee_allreduce_norm(cordee_group *group, const cordee_norm *norm,
                                    const cordee_call *call);

/* An all-reduce whose result only `root` gets. Other ranks' `out` is ignored. */
cordee_status cordee_reduce(cordee_group *group, const void *in, void *out, size_t count,
                            cordee_dtype type, cordee_reduction reduction, int root,
                            const cordee_call *call);

/*
 * `in` holds one share of `count` elements per rank, and rank r gets share r combined over all
 * ranks. `out` may be this rank's share of `in`. In the v form share r has counts[r] elements.
 */
cordee_status cordee_reducescatter(cordee_group *group, const void *in, void *out, size_t count,
                                   cordee_dtype type, cordee_reduction reduction,
                                   const cordee_call *call);
cordee_status cordee_reducescatterv(cordee_group *group, const void *in, void *out,
                                    const size_t *counts, cordee_dtype type,
                                    cordee_reduction reduction, const cordee_call *call);

/*
 * `out` receives every rank's `count` elements, in rank order. `in` may be this rank's share of
 * `out`. In the v form rank r gives counts[r] elements.
 */
cordee_status cordee_allgather(cordee_group *group, const void *in, void *out, size_t count,
                               cordee_dtype type, const cordee_call *call);
cordee_status cordee_allgatherv(cordee_group *group, const void *in, void *out,
                                const size_t *counts, cordee_dtype type, const cordee_call *call);

/*
 * Copies the root's `in` to every rank's `out`. Other ranks' `in` is ignored. The root's `out` may
 * be its `in`, which a failure then leaves as it was.
 */
cordee_status cordee_broadcast(cordee_group *group, const void *in, void *out, size_t count,
                               cordee_dtype type, int root, const cordee_call *call);

/*
 * Share r of `in` goes to rank r, and share r of `out` comes from rank r. Shares lie one after
 * another and have `count` elements, or in the v form send_counts[r] and receive_counts[r].
 */
cordee_status cordee_alltoall(cordee_group *group, const void *in, void *out, size_t count,
                              cordee_dtype type, const cordee_call *call);
cordee_status cordee_alltoallv(cordee_group *group, const void *in, const size_t *send_counts,
                               void *out, const size_t *receive_counts, cordee_dtype type,
                               const cordee_call *call);

/* ---- Point to point ---- */

typedef enum cordee_direction {
    CORDEE_SEND = 1,
    CORDEE_RECEIVE = 2,
    /* A receive that may idle, as a pipeline stage does. Its batch is bounded by the peers being
     * alive and running, not by the timeout. */
    CORDEE_RECEIVE_IDLE = 3,
} cordee_direction;

/* As the peer of a receive with CORDEE_MATCH_TAG. A call may have one such receive. */
#define CORDEE_ANY_RANK (-1)

typedef struct cordee_transfer {
    cordee_direction direction;
    int32_t peer;
    void *buffer;
    size_t bytes;
} cordee_transfer;

/*
 * Runs a batch of sends and receives, which make progress together. Only the ranks named take part.
 * Between two ranks, sends and receives pair up in the order in which they were made, however they
 * were batched, and must agree in size and tag. A send ends once its bytes have left the buffer,
 * which may be before they are received. A batch has up to CORDEE_MAX_TRANSFERS.
 *
 * With CORDEE_ASYNC up to CORDEE_MAX_POSTED are posted. Each joins its directed pair's queue, and
 * moves with no further call. Its timeout starts when somebody first waits for it. Posts are
 * outside the channel's order, except beside graphs: those captured one after another become one
 * batch, and while a graph that sends or receives exists, a post starts in the channel's order.
 *
 * With CORDEE_MATCH_TAG a batch is posted too, and then waited for if the call blocks. A receive
 * takes the oldest send that has its tag, and a send ends only after its receive has been made.
 * Transfers with the flag and without must not be in flight between two ranks on one channel.
 * Errors:
 *   - CORDEE_ERR_INVALID: a receive overlaps another transfer, or CORDEE_ANY_RANK is misused.
 *   - CORDEE_FAULT_MISMATCH: the two ends differ in size or tag. The receiver finds that.
 *   - CORDEE_FAULT_PEER_CLOSED, CORDEE_FAULT_PEER_DEAD: the peer has gone, however small a send.
 */
cordee_status cordee_sendrecv(cordee_group *group, const cordee_transfer *transfers, int count,
                              const cordee_call *call);

/* ---- Token exchanges ----
 *
 * Each rank offers a candidate per row from its shard of the vocabulary, and all ranks write the
 * winner's global id. The larger value wins; among equals the lower id; NaN never wins. A row with
 * no candidate above -inf gets id 0.
 *
 * An id outside the vocabulary is CORDEE_FAULT_BAD_ID. Ranks that differ in rows, live rows, vocab
 * or column get CORDEE_FAULT_MISMATCH.
 */

/* The candidate of row b is value[b], with local id index[b]. */
cordee_status cordee_argmax(cordee_group *group, const cordee_tokens *tokens, const float *value,
                            const int64_t *index, const cordee_call *call);

/* top2 holds each row's best and second best. Also writes the global best minus the second best. */
cordee_status cordee_margin(cordee_group *group, const cordee_tokens *tokens, const float *top2,
                            const int64_t *index, const cordee_call *call);

/* The candidate is the best cached partial if slot_of_token[prev] >= 0, else the best uncached. */
cordee_status cordee_markov(cordee_group *group, const cordee_tokens *tokens,
                            const cordee_partials *partials, const cordee_call *call);

/* Argmax and margin from `width` logits a row, in f32, f16 or bf16. A row_stride of 0 is width. */
cordee_status cordee_logits(cordee_group *group, const cordee_tokens *tokens, const void *logits,
                            cordee_dtype type, size_t width, size_t row_stride,
                            const cordee_call *call);

/* ---- Faults ---- */

/*
 * Says whether this rank's results can be trusted. It sees every failure of a call that has ended
 * here, and makes no system call while the group is healthy: call it before releasing a token.
 * Errors: the fault; on a poisoned rank, its own CORDEE_FAULT_POISONED or CORDEE_FAULT_DEVICE;
 * CORDEE_ERR_STATE once the rank has been revoked.
 */
cordee_status cordee_check(cordee_group *group);

/* Fills in the group's fault, whose kind is CORDEE_OK if there is none. */
cordee_status cordee_get_fault(cordee_group *group, cordee_fault *fault);

/*
 * Gives a descriptor that polls as readable while any group of this process has a fault, within
 * 10 ms of it. It is the library's: do not read or close it.
 * Errors: CORDEE_ERR_SYSTEM.
 */
cordee_status cordee_fault_fd(int *fd);

/* Writes a fault as a sentence with its remedy. Truncates and counts as snprintf() does. */
int cordee_format_fault(const cordee_fault *fault, char *text, size_t size);

/*
 * Faults the group, which ends every call on every rank. cordee_reset() recovers. Both are
 * async-signal-safe, and so leave cordee_last_error() alone.
 */
cordee_status cordee_cancel(cordee_group *group);
cordee_status cordee_abort(cordee_group *group, const char *reason);

/*
 * Returns non-zero to end the wait, and then goes on doing so until the call has returned. It must
 * not destroy the group that waits.
 */
typedef int cordee_interrupt_fn(void *context);

/*
 * For language bindings, whose signal handlers run on the thread that waits. While the calling
 * thread sleeps for a peer, `interrupted` is asked at least every 100 ms; NULL stops that. A
 * blocking operation on the host backend that is interrupted cancels the group. A create, recover,
 * reset, replace, suspend or resume that is interrupted fails with CORDEE_ERR_REFUSED. A wait for a
 * ticket or a flush returns CORDEE_AGAIN, and the calls go on.
 */
void cordee_set_interrupt(cordee_interrupt_fn *interrupted, void *context);

/* Faults the group and marks this rank unusable for good. The first reason stays. */
cordee_status cordee_poison(cordee_group *group, const char *reason);

/* ---- Time ----
 *
 * These are local, and work in a faulted group. A poisoned rank gets what cordee_check() gives.
 */

/* Sets this rank's timeout, for waits under way and captured graphs too. 0 restores the default. */
cordee_status cordee_set_timeout(cordee_group *group, uint64_t timeout);

/* Declares that this rank has warmed up. Once all have, the default timeout drops to 2 s. */
cordee_status cordee_ready(cordee_group *group);

/* Declares that cordee_ready() will follow, so that CORDEE_IMPLICIT does not anticipate it. */
cordee_status cordee_expect_ready(cordee_group *group);

/*
 * Declares that this rank will be busy: nothing times out in any of its groups for `duration`. A
 * new lease replaces the handle's last. After a release, timeouts count afresh. Death is still
 * reported at once. Errors: CORDEE_ERR_INVALID for a duration of 0.
 */
cordee_status cordee_lease(cordee_group *group, uint64_t duration, const char *reason);
cordee_status cordee_release_lease(cordee_group *group);

/*
 * Brackets a unit of the caller's work. Overrunning `limit` (0: the timeout) is a timeout fault.
 * Errors: CORDEE_ERR_STATE if a step has begun already. Steps do not nest.
 */
cordee_status cordee_step_begin(cordee_group *group, uint64_t limit);
cordee_status cordee_step_end(cordee_group *group);

/* ---- Looking on ---- */

/* This rank's health, which follows its progress. cordee_get_fault() explains a faulted one. */
cordee_status cordee_get_health(cordee_group *group, cordee_health *health);

typedef struct cordee_header {
    uint32_t size;
    cordee_status error;   /* the group's fault, if a call here has failed in this generation */
    uint64_t epoch;        /* the sequence number of the last collective that began */
    uint64_t in_flight;    /* calls enqueued or running; a replayed call counts once it runs */
    uint64_t first_failed; /* a sequence number, or 0 */
    uint64_t completed;    /* calls that succeeded, ever */
} cordee_header;

/*
 * The progress of any rank on a channel. A CUDA rank's figures are up to 50 ms old, or 250 ms if it
 * has been idle, except just after its cordee_wait_idle().
 */
cordee_status cordee_get_header(cordee_group *group, int rank, uint32_t channel,
                                cordee_header *header);

/*
 * Waits until this rank has nothing in flight. On CUDA that is all work in the device's context,
 * since graph replays cannot be told apart, so no stream may be capturing.
 * Errors: those of cordee_check(); CORDEE_ERR_DEADLINE, naming the device, after `timeout` (0: the
 * rank's); CORDEE_ERR_SYSTEM or CORDEE_ERR_CUDA if it could not wait.
 */
cordee_status cordee_wait_idle(cordee_group *group, uint64_t timeout);

/* ---- Recovery ---- */

/*
 * Applies whatever remedy the faults need, to every group of this process, and returns when all
 * are healthy. It cancels the healthy ones first, so every rank of the job meets a fault, and must
 * call it too. It waits for dead ranks' replacements, and goes on through further faults until
 * `timeout` (0: setup_timeout), which it may overrun by a second. No wait for this rank times out
 * meanwhile. With no fault it does nothing. Captured graphs stay valid, and a suspended group stays
 * so unless it has a fault.
 *
 * A replacement calls it once it has made all its groups and warmed up. A group that it has not
 * made, or that a peer has destroyed, is revoked on the other ranks, unless it can shrink.
 * Afterwards ranks must agree where to go on from: some may have ended a call that others failed.
 *
 * A shrinkable group waits for no replacement: it goes on without ranks that have gone or are
 * poisoned, and cordee_info.members says who is left. When a replacement calls this later, that
 * cancels the group, and the recovery that follows takes it back.
 * Errors:
 *   - CORDEE_ERR_DEADLINE: a rank did not come. It may be called again.
 *   - CORDEE_FAULT_POISONED, CORDEE_FAULT_DEVICE: this rank is beyond recovery, and should exit.
 *   - CORDEE_ERR_REFUSED: it was interrupted.
 *   - CORDEE_ERR_STATE: one of the groups is fail-stop, and nothing was done; another thread is in
 *     a reset, replace, suspend or resume; or a newcomer's shrunken group has lost its last member.
 *   - CORDEE_ERR_UNSUPPORTED, CORDEE_ERR_MEMORY, CORDEE_ERR_SYSTEM, CORDEE_ERR_CUDA: as in set-up.
 */
cordee_status cordee_recover(uint64_t timeout);

/* ---- One group's recovery, and sleep ----
 *
 * These are collective. Each takes all the ranks that the calling thread drives, usually one, and
 * first waits for them to be idle. `timeout` (0: setup_timeout) bounds the whole call. Captured
 * graphs stay valid.
 * Errors of all five:
 *   - CORDEE_ERR_DEADLINE: a rank did not come. The others may try again.
 *   - CORDEE_ERR_REFUSED: a rank left, or came for another of the five. One that shrinks, or brings
 *     absent ranks back, does not meet one that does not: both wait for the deadline.
 *   - CORDEE_ERR_STATE: the rank is revoked, another thread is in one of these, or a newcomer has
 *     called another before cordee_replace() or cordee_shrink().
 *   - The fault: this rank is poisoned, or a peer is lost and the call is not one of those two.
 *   - CORDEE_FAULT_DEVICE: this rank did not become idle in time, and is now poisoned. A suspend
 *     gives CORDEE_ERR_DEADLINE for that.
 *   - CORDEE_ERR_UNSUPPORTED, CORDEE_ERR_MEMORY, CORDEE_ERR_SYSTEM, CORDEE_ERR_CUDA: as in set-up.
 */

/*
 * Clears a fault whose remedy is a reset, and starts a new generation. A healthy group is cancelled
 * first.
 * Errors: CORDEE_ERR_STATE while the group is suspended.
 */
cordee_status cordee_reset(cordee_group *const *groups, int count, uint64_t timeout);

/*
 * Lets new processes take the places of ranks that have gone. A newcomer calls cordee_create() with
 * CORDEE_REPLACEMENT, which waits for the old process to be gone and for nobody else. Its calls are
 * then muted: they succeed at once with zeroed outputs, so that it can warm up and capture. The
 * newcomers and the survivors then all call cordee_replace().
 *
 * Where only the environment sets the flag, the program may know nothing of all this. So
 * cordee_create() also waits for a survivor to enter cordee_replace(), and calls are muted only
 * until cordee_ready(): after that they give the group's fault.
 */
cordee_status cordee_replace(cordee_group *const *groups, int count, uint64_t timeout);

/*
 * Resets a shrinkable group, and leaves out the ranks whose bits are set in `excluded`. All the
 * others call it, with the same set. That must cover every rank that has gone or is poisoned, also
 * in an earlier shrink, unless a newcomer has its place and calls this too. It may name ranks that
 * live: those are poisoned, and can alter no later result. cordee_replace() brings all back.
 *
 * Rank numbers, the world size and shapes stay. Reductions, barriers and token exchanges are over
 * the members, and CORDEE_AVG divides by their number. What an absent rank would have sent is
 * zeros. A call whose root or peer is absent is CORDEE_FAULT_MISUSE. Errors:
 *   - CORDEE_ERR_INVALID: the group is not shrinkable, or the set has the caller or no such rank.
 *   - CORDEE_ERR_REFUSED: the ranks gave different sets.
 *   - CORDEE_FAULT_PEER_DEAD, CORDEE_FAULT_POISONED: the set lacks a rank, which the sentence
 *     names. Add it, and call again.
 */
cordee_status cordee_shrink(cordee_group *const *groups, int count, uint64_t excluded,
                            uint64_t timeout);

/*
 * Gives the scratch back, and takes it again. In between, calls return CORDEE_ERR_STATE, and a
 * replayed graph zeroes its outputs and raises CORDEE_FAULT_MISUSE, which the resume clears.
 * Errors: CORDEE_ERR_STATE for a second suspend, or a resume without one; the fault, for a suspend
 * of a faulted group.
 */
cordee_status cordee_suspend(cordee_group *const *groups, int count, uint64_t timeout);
cordee_status cordee_resume(cordee_group *const *groups, int count, uint64_t timeout);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
