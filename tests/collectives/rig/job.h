/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A job is one call on every rank: its buffers, their contents and what they must become.
 *
 * Jobs are planned in an image of all ranks' memory, with guard bytes round each buffer. The image
 * is copied to the backend, and afterwards compared, whole, with a second that the reference has
 * worked on. So any stray write shows, to an input or a guard alike.
 */
#ifndef CORDEE_TESTS_COLLECTIVES_RIG_JOB_H
#define CORDEE_TESTS_COLLECTIVES_RIG_JOB_H

#include "cordee_experts.h"
#include "tests/collectives/rig/random.h"
#include "tests/support/gpu.h"

#define KIB(n) ((size_t)(n) << 10)
#define MIB(n) ((size_t)(n) << 20)

enum form {
    FORM_BARRIER,
    FORM_ALLREDUCE,
    FORM_CAST,
    FORM_NORM,
    FORM_REDUCE,
    FORM_REDUCESCATTER,
    FORM_REDUCESCATTERV,
    FORM_ALLGATHER,
    FORM_ALLGATHERV,
    FORM_BROADCAST,
    FORM_ALLTOALL,
    FORM_ALLTOALLV,
    FORM_ARGMAX,
    FORM_MARGIN,
    FORM_MARKOV,
    FORM_LOGITS,
    FORM_FP8,     /* the norm with FP8, and then without */
    FORM_BY_RANK, /* a dispatch and its combine, in each layout */
    FORM_BY_EXPERT,
    FORM_RING, /* each rank sends to the next */
    FORM_MESH, /* several messages to each of several peers, and to itself */
    FORM_PAIR, /* the first rank sends to the last, and the others make no call */
    FORM_COUNT,
};

struct spec {
    enum form form;
    cordee_dtype type; /* of the output, in a cast */
    cordee_reduction reduction;
    size_t count; /* elements in a share or a row; uneven ones have about as many */
    size_t rows;
    int root; /* modulo the number of ranks */
    bool in_place;
    bool skewed;  /* buffers have only their elements' alignment, and matrices have strides */
    bool special; /* see random_fill() */
    bool padded;  /* it has live_rows or live_tokens, with garbage beyond; or no residual */
    uint64_t seed;
    uint32_t experts, picks, second_payload; /* drawn from the seed if 0; `rows` are the slots */
    cordee_scaling scaling;
    uint32_t group;
};

/* The type takes every reduction up to this one. */
cordee_reduction last_reduction(cordee_dtype type);

/* Changes the type, and the reduction to a sum if the type does not take it. */
void spec_set_type(struct spec *spec, cordee_dtype type);

/* A valid call of about `bytes` a buffer or share, with the rest drawn from the seed. */
struct spec spec_of(enum form form, size_t bytes, uint64_t seed);

struct spec_text {
    char text[224];
};

struct spec_text spec_text(const struct spec *spec);

/* One rank's arguments. Pointers lead into the image, and a test may change anything here. */
struct operands {
    void *in, *out;
    int64_t *index;
    size_t count, row_stride;
    cordee_dtype type;
    cordee_reduction reduction;
    int root, transfer_count;
    size_t counts[CORDEE_MAX_RANKS], receive_counts[CORDEE_MAX_RANKS];
    cordee_norm norm, fp8;
    cordee_tokens tokens;
    cordee_partials partials;
    cordee_plan plan;
    cordee_routing routing;
    cordee_transfer transfers[CORDEE_MAX_TRANSFERS];
};

/* What a failure leaves in an output. */
enum aftermath {
    ZEROS,
    ALL_ONES,
    ANYTHING,
    ALWAYS_ANYTHING /* as does a success */
};

/* A buffer, or the elements of one that a call writes. */
struct span {
    const char *name;
    int rank;
    cordee_dtype type;
    void *first;
    size_t count, stride;
    bool written;
    unsigned ulps; /* allowed from the reference; ranks must still agree with each other */
    enum aftermath failure;
};

struct image {
    char *before, *expected, *seen; /* on the host */
    size_t used;
    enum mode mode;
    enum allocator allocator; /* for the next upload */

    /* The copy in the backend's memory. */
    struct {
        char *start;
        size_t bytes;
        enum allocator allocator;
    } placed;
};

struct job {
    struct spec spec;
    struct image *image;
    int ranks;
    uint64_t random;
    uint64_t absent, failed; /* the ranks whose outputs must be untouched, and zeroed */
    struct operands *operands;
    struct span *spans;
    size_t span_count, begin, end;
};

/* The table: what the tests know about each form. */
struct form_info {
    const char *name;
    cordee_op op;
    void (*plan)(struct job *job);
    void (*solve)(const struct job *job); /* reads `before` and writes `expected` */
    bool on_device;                       /* the device driver offers it */
    bool in_place;
};

extern const struct form_info forms[FORM_COUNT];

static inline bool is_exchange(enum form form)
{
    return form >= FORM_ARGMAX && form <= FORM_LOGITS;
}

static inline bool is_layer(enum form form)
{
    return form == FORM_BY_RANK || form == FORM_BY_EXPERT;
}

static inline bool is_offered(enum form form, enum mode mode)
{
    return mode != MODE_DEVICE || forms[form].on_device;
}

/* Makes the call through the C API. */
cordee_status form_call(enum form form, cordee_group *group, const struct operands *operands,
                        const cordee_call *call);

/* ---- image.c ---- */

/* If it is `shared`, processes that are forked later have the same `before` and `seen`. */
void image_open(struct image *image, enum mode mode, bool shared);
void image_close(struct image *image);
void image_upload(struct image *image);
void image_download(struct image *image);

/* For one of several processes: writes to `seen` only the bytes that its copy has changed. */
void image_download_changes(struct image *image);

/* The same place as a pointer into `before`, in another copy. Other pointers stay as they are. */
void *image_placed(const struct image *image, const void *pointer);
void *image_expected(const struct image *image, const void *pointer);
void *image_seen(const struct image *image, const void *pointer);

/* ---- job.c ---- */

/* The group has gone on without the ranks in `absent`. */
void job_plan(struct job *job, struct image *image, int ranks, uint64_t absent,
              const struct spec *spec);
void job_free(struct job *job);

static inline bool job_lacks(const struct job *job, int rank)
{
    return job->absent >> rank & 1;
}

/* A rank's arguments as the backend needs them. */
struct operands job_placed(const struct job *job, int rank);

/* For planners: a buffer of guard bytes, one of random data, and the elements that a call writes.
 */
void *job_buffer(struct job *job, int rank, const char *name, cordee_dtype type, size_t count);
void *job_input(struct job *job, int rank, const char *name, cordee_dtype type, size_t count);
struct span *job_writes(struct job *job, int rank, const char *name, cordee_dtype type, void *first,
                        size_t count);
void *job_output(struct job *job, int rank, const char *name, cordee_dtype type, size_t count);

/* An output of the spec's type, which lies at `alias` if the call is in place. */
void *job_result(struct job *job, int rank, const char *name, void *alias, size_t count);

/* The span that one of those has just added. */
static inline struct span *job_last(struct job *job)
{
    return &job->spans[job->span_count - 1];
}

/* About spec.count, and often 0 or odd. */
size_t job_uneven(struct job *job);

/* Compares `seen` with the reference. Says where they first differ, if they do. */
bool job_is_right(const struct job *job, char *complaint, size_t size);

/* ---- Planners and solvers ---- */

void plan_reduction(struct job *job), solve_reduction(const struct job *job);
void plan_norm(struct job *job), solve_norm(const struct job *job);
void plan_fp8(struct job *job), solve_fp8(const struct job *job);
void plan_scatter(struct job *job), solve_scatter(const struct job *job);
void plan_gather(struct job *job), solve_gather(const struct job *job);
void plan_broadcast(struct job *job), solve_broadcast(const struct job *job);
void plan_alltoall(struct job *job), solve_alltoall(const struct job *job);
void plan_transfers(struct job *job), solve_transfers(const struct job *job);
void plan_exchange(struct job *job), solve_exchange(const struct job *job);
void plan_layer(struct job *job), solve_layer(const struct job *job);

/* A layer's two calls. */
cordee_status layer_dispatch(cordee_group *group, const struct operands *o,
                             const cordee_call *call);
cordee_status layer_combine(cordee_group *group, const struct operands *o, const cordee_call *call);

#endif
