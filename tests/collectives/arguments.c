/* SPDX-License-Identifier: Apache-2.0 */
/* A bad argument is refused by name, touches nothing, and leaves the group usable. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/collectives/rig/batch.h"
#include "tests/support/buffer.h"

#define RANKS 2
#define ROWS 4
#define COUNT 64

struct arguments {
    struct operands o;
    cordee_call call;
};

/* A change that makes a good call bad, and a word that the message must have. */
struct flaw {
    const char *text;
    const char *word;
    enum form form;
    size_t offset, size;
    int64_t value;
    ptrdiff_t base; /* the offset of a pointer to which `value` is added, or -1 */
};

#define FIELD(name) offsetof(struct arguments, name), sizeof(((struct arguments *)0)->name)
#define SET(form, name, value, word)                                                               \
    {                                                                                              \
#name " = " #value, word, FORM_##form, FIELD(name), (int64_t)(value), -1                   \
    }
#define AIM(form, name, base, bytes, word)                                                         \
    {                                                                                              \
#name " = " #base " + " #bytes, word, FORM_##form, FIELD(name), bytes,                     \
            offsetof(struct arguments, base)                                                       \
    }

#define F32_NAN 0x7fc00000
#define F32_MINUS_ONE 0xbf800000
#define F32_TWO 0x40000000

/* NOLINTBEGIN(bugprone-sizeof-expression): FIELD does want the size of a pointer */
static const struct flaw flaws[] = {
    SET(BARRIER, call.size, 0, "size"),
    SET(BARRIER, call.driver, 7, "driver"),
    SET(BARRIER, call.channel, 1, "channel"),
    SET(BARRIER, call.flags, 16, "flags"),
    SET(BARRIER, call.timeout, UINT64_MAX, "timeout"),
    AIM(ALLREDUCE, call.gate, o.in, 1, "gate"),
    AIM(ALLREDUCE, call.done, o.in, 2, "done"),

    SET(ALLREDUCE, o.in, 0, "in"),
    SET(ALLREDUCE, o.out, 0, "out"),
    SET(ALLREDUCE, o.type, 0, "type"),
    SET(ALLREDUCE, o.type, CORDEE_F8E5M2 + 1, "type"),
    SET(ALLREDUCE, o.type, 256 + CORDEE_F32, "type"),
    SET(ALLREDUCE, o.reduction, 0, "reduction"),
    SET(ALLREDUCE, o.reduction, CORDEE_XOR + 1, "reduction"),
    SET(ALLREDUCE, o.reduction, CORDEE_AND, "integers"),
    SET(CAST, o.reduction, CORDEE_OR, "integers"),
    SET(REDUCE, o.reduction, CORDEE_XOR, "integers"),
    SET(REDUCESCATTER, o.reduction, CORDEE_AND, "integers"),
    SET(CAST, o.type, CORDEE_F8E4M3, "out_type"),
    SET(NORM, o.norm.type, CORDEE_F8E5M2, "type"),
    SET(ALLREDUCE, o.count, SIZE_MAX / 4 + 2, "count"),
    AIM(ALLREDUCE, o.in, o.in, 2, "align"),
    AIM(ALLREDUCE, o.out, o.out, 1, "align"),
    AIM(ALLREDUCE, o.out, o.in, 4, "overlap"),
    AIM(ALLREDUCE, o.in, o.out, 4 * (COUNT - 1), "overlap"),
    SET(CAST, o.type, CORDEE_F64, "out_type"),
    SET(CAST, o.type, CORDEE_F32, "out_type"),
    AIM(CAST, o.out, o.in, 0, "overlap"),

    SET(NORM, o.norm.size, 0, "size"),
    SET(NORM, o.norm.type, CORDEE_I32, "type"),
    SET(NORM, o.norm.rows, UINT64_C(1) << 62, "rows"),
    SET(NORM, o.norm.width, UINT64_C(1) << 62, "width"),
    SET(NORM, o.norm.in, 0, "in"),
    SET(NORM, o.norm.residual, 0, "residual"),
    SET(NORM, o.norm.weight, 0, "weight"),
    SET(NORM, o.norm.residual_out, 0, "residual_out"),
    SET(NORM, o.norm.out, 0, "out"),
    SET(NORM, o.norm.epsilon, F32_NAN, "epsilon"),
    SET(NORM, o.norm.epsilon, F32_MINUS_ONE, "epsilon"),
    SET(NORM, o.norm.bias, F32_TWO, "bias"),
    AIM(NORM, o.norm.out, o.norm.residual_out, 0, "overlap"),
    AIM(NORM, o.norm.out, o.norm.in, 4, "overlap"),
    AIM(NORM, o.norm.weight, o.norm.out, 0, "overlap"),
    AIM(NORM, o.norm.q, o.norm.out, 0, "scaling"),

    SET(FP8, o.fp8.scaling, CORDEE_SCALING_PACKED + 1, "scaling"),
    SET(FP8, o.fp8.scaling, CORDEE_SCALING_ROW, "group"),
    SET(FP8, o.fp8.group, 32, "64 or 128"),
    SET(FP8, o.fp8.group, 128, "divide"),
    SET(FP8, o.fp8.width, 0, "width"),
    SET(FP8, o.fp8.q, 0, "q"),
    SET(FP8, o.fp8.scales, 0, "scales"),
    SET(FP8, o.fp8.scales_row_stride, UINT64_MAX, "stride"),
    AIM(FP8, o.fp8.scales, o.fp8.scales, 2, "align"),
    AIM(FP8, o.fp8.q, o.fp8.in, 0, "overlap"),
    AIM(FP8, o.fp8.scales, o.fp8.q, 8, "overlap"),

    SET(REDUCE, o.root, -1, "root"),
    SET(REDUCE, o.root, RANKS, "root"),
    SET(REDUCE, o.in, 0, "in"),
    SET(BROADCAST, o.root, RANKS, "root"),
    SET(BROADCAST, o.root, 256, "root"),
    SET(BROADCAST, o.out, 0, "out"),
    SET(REDUCESCATTER, o.count, SIZE_MAX / 8 + 2, "count"),
    AIM(REDUCESCATTER, o.out, o.in, 4, "overlap"),
    SET(REDUCESCATTERV, o.counts[1], SIZE_MAX, "counts"),
    SET(ALLGATHER, o.out, 0, "out"),
    AIM(ALLGATHER, o.in, o.out, 4, "overlap"),
    SET(ALLGATHERV, o.counts[0], SIZE_MAX, "counts"),
    AIM(ALLTOALL, o.out, o.in, 0, "overlap"),
    SET(ALLTOALLV, o.counts[1], SIZE_MAX, "counts"),
    SET(ALLTOALLV, o.receive_counts[0], SIZE_MAX, "counts"),

    SET(RING, o.transfer_count, -1, "count"),
    SET(RING, o.transfer_count, CORDEE_MAX_TRANSFERS + 1, "count"),
    SET(RING, o.transfers[0].direction, 0, "direction"),
    SET(RING, o.transfers[0].peer, RANKS, "peer"),
    SET(RING, o.transfers[1].peer, -1, "peer"),
    SET(RING, o.transfers[1].buffer, 0, "buffer"),
    AIM(RING, o.transfers[1].buffer, o.transfers[0].buffer, 1, "overlap"),

    SET(ARGMAX, o.tokens.size, 0, "size"),
    SET(ARGMAX, o.tokens.rows, CORDEE_MAX_ROWS + 1, "rows"),
    SET(ARGMAX, o.tokens.vocab, 0, "vocab"),
    SET(ARGMAX, o.tokens.vocab, INT32_MAX + INT64_C(1), "vocab"),
    SET(ARGMAX, o.tokens.offset, -1, "offset"),
    SET(ARGMAX, o.tokens.offset, 100 * COUNT, "offset"),
    SET(ARGMAX, o.tokens.columns, 0, "column"),
    SET(ARGMAX, o.tokens.column, -1, "column"),
    SET(ARGMAX, o.tokens.column, 3, "column"),
    SET(ARGMAX, o.tokens.out, 0, "out"),
    SET(ARGMAX, o.tokens.out_row_stride, -1, "stride"),
    SET(ARGMAX, o.tokens.out_row_stride, INT64_MAX, "stride"),
    SET(ARGMAX, o.tokens.out_column_stride, -1, "stride"),
    SET(ARGMAX, o.in, 0, "value"),
    SET(ARGMAX, o.index, 0, "index"),
    AIM(ARGMAX, o.index, o.index, 4, "align"),
    AIM(ARGMAX, o.tokens.invalid, o.in, 0, "overlap"),
    SET(MARGIN, o.tokens.margin, 0, "margin"),
    SET(MARGIN, o.tokens.margin_row_stride, -2, "stride"),
    SET(MARGIN, o.in, 0, "top2"),
    SET(MARKOV, o.partials.size, 0, "size"),
    SET(MARKOV, o.partials.prev, 0, "prev"),
    SET(MARKOV, o.partials.prev_stride, -1, "prev_stride"),
    SET(MARKOV, o.partials.slot_of_token, 0, "slot_of_token"),
    SET(MARKOV, o.partials.cached_values, 0, "cached_values"),
    SET(MARKOV, o.partials.uncached_ids, 0, "uncached_ids"),
    SET(LOGITS, o.in, 0, "logits"),
    SET(LOGITS, o.type, CORDEE_F64, "type"),
    SET(LOGITS, o.count, SIZE_MAX, "row_stride"),
    SET(LOGITS, o.row_stride, COUNT - 1, "row_stride"),

    SET(BY_RANK, o.plan.size, 0, "size"),
    SET(BY_RANK, o.plan.layout, 3, "layout"),
    SET(BY_RANK, o.plan.flags, 2, "flags"),
    SET(BY_RANK, o.plan.experts, 0, "experts"),
    SET(BY_RANK, o.plan.experts, CORDEE_MAX_EXPERTS + 1, "experts"),
    SET(BY_RANK, o.plan.picks, 0, "picks"),
    SET(BY_RANK, o.plan.max_tokens, CORDEE_MAX_TOKENS + 1, "max_tokens"),
    SET(BY_RANK, o.plan.payload_bytes[0], 0, "payload_bytes[0]"),
    SET(BY_RANK, o.plan.payload_bytes[1], CORDEE_MAX_ROW_BYTES + 1, "payload_bytes[1]"),
    SET(BY_RANK, o.plan.type, CORDEE_F8E4M3, "type"),
    SET(BY_RANK, o.plan.width, CORDEE_MAX_ROW_BYTES / 4 + 1, "width"),
    SET(BY_RANK, o.plan.state, 0, "state"),
    AIM(BY_RANK, o.plan.state, o.plan.state, 4, "align"),
    SET(BY_RANK, o.routing.tokens, ROWS + 1, "tokens"),
    SET(BY_RANK, o.routing.slots, ROWS + 2, "slots"),
    SET(BY_RANK, o.routing.out_ids, 0, "out_ids"),
    AIM(BY_RANK, o.routing.out_weights, o.routing.out_ids, 4, "overlap"),
    AIM(BY_RANK, o.routing.live_tokens, o.routing.out_payloads[0], 8, "overlap"),
    SET(BY_EXPERT, o.routing.counts, 0, "counts"),
};

/* Pointers that, on a GPU, are set to host memory which it cannot reach. */
static const struct flaw unreachable[] = {
    SET(ALLREDUCE, o.in, 0, "in"),
    SET(ALLREDUCE, o.out, 0, "out"),
    SET(NORM, o.norm.weight, 0, "weight"),
    SET(ALLGATHER, o.out, 0, "out"),
    SET(RING, o.transfers[0].buffer, 0, "buffer"),
    SET(ARGMAX, o.tokens.live_rows, 0, "live_rows"),
    SET(ARGMAX, o.tokens.out, 0, "out"),
    SET(MARKOV, o.partials.slot_of_token, 0, "slot_of_token"),
    SET(LOGITS, o.in, 0, "logits"),
    SET(BY_RANK, o.plan.state, 0, "state"),
};
/* NOLINTEND(bugprone-sizeof-expression) */

static void apply(const struct flaw *flaw, struct arguments *arguments)
{
    uint64_t value = (uint64_t)flaw->value, base = 0;
    uint32_t narrow = (uint32_t)value;

    if (flaw->base >= 0)
        memcpy(&base, (char *)arguments + flaw->base, sizeof(base));
    value += base;
    memcpy((char *)arguments + flaw->offset, flaw->size == 4 ? (void *)&narrow : &value,
           flaw->size);
}

static struct job *add_good(struct batch *batch, enum form form)
{
    return batch_add(batch, (struct spec){.form = form,
                                          .type = form == FORM_CAST ? CORDEE_BF16 : CORDEE_F32,
                                          .reduction = CORDEE_SUM,
                                          .count = COUNT,
                                          .rows = ROWS,
                                          .scaling = CORDEE_SCALING_GROUP,
                                          .group = COUNT});
}

/* "in" must not be found in "invalid", though "align" is in "aligned". */
static bool names(const char *message, const char *word)
{
    size_t length = strlen(word);

    for (const char *at = message; (at = strstr(at, word)); at++)
        if (length > 3 || ((at == message || !isalpha(at[-1])) && !isalpha(at[length])))
            return true;
    return false;
}

static void expect_refusal(cordee_status status, const char *word)
{
    expect(status == CORDEE_ERR_INVALID, "the call gave '%s'", cordee_status_name(status));
    expect(names(cordee_last_error(), word), "\"%s\" does not name '%s'", cordee_last_error(),
           word);
}

static void check_flaw(struct batch *batch, const struct flaw *flaw)
{
    struct job *job = add_good(batch, flaw->form);

    batch_load(batch);
    test_context("%s, %s with %s", mode_name(batch->team->ranks[0].mode), forms[flaw->form].name,
                 flaw->text);
    for (int r = 0; r < RANKS; r++) {
        struct rank *rank = &batch->team->ranks[r];
        struct arguments arguments = {job_placed(job, r), rank->call};

        if (rank->mode == MODE_STREAM) {
            arguments.call.driver = CORDEE_DRIVER_STREAM;
            arguments.call.stream = rank->stream;
        } else {
            arguments.call.ticket = &rank->ticket;
        }
        apply(flaw, &arguments);
        expect_refusal(form_call(flaw->form, rank->group, &arguments.o, &arguments.call),
                       flaw->word);
    }
    job->absent = UINT64_MAX;
    batch_check(batch);
    job->absent = 0;
    batch_execute(batch, CORDEE_OK);
    batch_check(batch);
    batch_clear(batch);
}

TEST_IN(BOTH_BACKENDS, flaws_are_refused_by_name)
{
    struct batch *batch = batch_open_here(mode, RANKS, NULL);
    void *pageable = test_alloc(KIB(64));

    for (enum mode driver = mode; driver <= MODE_STREAM; driver = next_driver(driver)) {
        batch_use(batch, driver);
        for (size_t i = 0; on_gpu(mode) && i < COUNT_OF(unreachable); i++) {
            struct flaw flaw = unreachable[i];

            flaw.value = (int64_t)(uintptr_t)pageable;
            flaw.text = "pageable host memory";
            check_flaw(batch, &flaw);
        }
        for (size_t i = 0; i < COUNT_OF(flaws); i++)
            check_flaw(batch, &flaws[i]);
    }
    batch_close(batch);
    free(pageable);
}

/* An address with nothing behind it stands for what a graph will allocate when it is launched. */
TEST_IN(ON_STREAM, only_a_capture_accepts_memory_that_is_yet_to_be_mapped)
{
    struct team *team = team_create(mode, 1, NULL);
    cordee_group *group = team->groups[0];
    cordee_call call = {
        .size = sizeof(call), .driver = CORDEE_DRIVER_STREAM, .stream = team->ranks[0].stream};
    void *unmapped = mmap(NULL, KIB(4), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    float pageable[4] = {0}, *small = buffer_alloc(mode, KIB(4));

    ck_assert_ptr_ne(unmapped, MAP_FAILED);
    expect_refusal(cordee_allreduce(group, unmapped, unmapped, 4, CORDEE_F32, CORDEE_SUM, &call),
                   "in");
    gpu_capture_begin(call.stream);
    expect_ok(cordee_allreduce(group, unmapped, unmapped, 4, CORDEE_F32, CORDEE_SUM, &call));
    expect_refusal(cordee_allreduce(group, pageable, pageable, 4, CORDEE_F32, CORDEE_SUM, &call),
                   "host memory");
    expect_refusal(
        cordee_allreduce(group, small, small, MIB(1024) * 32, CORDEE_F32, CORDEE_SUM, &call), "in");
    gpu_graph_free(gpu_capture_end(call.stream));
    buffer_free(mode, small);
    munmap(unmapped, KIB(4));
    team_destroy(team);
}

TEST(missing_arguments_are_refused_by_name)
{
    struct batch *batch = batch_open_here(mode, 1, NULL);
    struct job *job = add_good(batch, FORM_MARKOV);
    const struct operands *o = job->operands;
    cordee_group *group = batch->team->groups[0];
    float in[1] = {0}, out[1];
    const size_t one = 1, none = 0;

    expect_refusal(cordee_barrier(NULL, NULL), "group");
    expect_refusal(cordee_allreduce_norm(group, NULL, NULL), "norm");
    expect_refusal(cordee_reducescatterv(group, in, out, NULL, CORDEE_F32, CORDEE_SUM, NULL),
                   "counts");
    expect_refusal(cordee_allgatherv(group, in, out, NULL, CORDEE_F32, NULL), "counts");
    expect_refusal(cordee_alltoallv(group, in, NULL, out, &one, CORDEE_F32, NULL), "send_counts");
    expect_refusal(cordee_alltoallv(group, in, &one, out, NULL, CORDEE_F32, NULL),
                   "receive_counts");
    expect_refusal(cordee_alltoallv(group, in, &one, out, &none, CORDEE_F32, NULL), "counts");
    expect_refusal(cordee_reduce(group, in, NULL, 1, CORDEE_F32, CORDEE_SUM, 0, NULL), "out");
    expect_refusal(cordee_broadcast(group, NULL, out, 1, CORDEE_F32, 0, NULL), "in");
    expect_refusal(cordee_sendrecv(group, NULL, 1, NULL), "transfers");
    expect_refusal(cordee_markov(group, NULL, &o->partials, NULL), "tokens");
    expect_refusal(cordee_markov(group, &o->tokens, NULL, NULL), "partials");
    expect_refusal(cordee_wait(group, 12345), "ticket");

    /* With nothing to point at, nothing is missing. */
    expect_ok(cordee_allreduce(group, NULL, NULL, 0, CORDEE_F32, CORDEE_SUM, NULL));
    expect_ok(cordee_allgather(group, NULL, NULL, 0, CORDEE_F32, NULL));
    batch_close(batch);
}

TEST(the_host_backend_refuses_the_drivers_of_a_gpu)
{
    struct team *team = team_create(mode, 1, NULL);
    cordee_call call = {.size = sizeof(call), .driver = CORDEE_DRIVER_STREAM};
    cordee_device_handle handle;

    expect_refusal(cordee_barrier(team->groups[0], &call), "driver");
    expect_status(cordee_get_device_handle(team->groups[0], 0, CORDEE_DEVICE_PROTOCOL, &handle),
                  CORDEE_ERR_UNSUPPORTED);
    expect_contains(cordee_last_error(), "cuda");
    team_destroy(team);
}

/* A kernel has no error to return, so there a flaw is a fault. */
TEST_IN(ON_DEVICE, a_flaw_in_a_kernel_is_a_misuse)
{
    static const enum form tried[] = {FORM_ALLREDUCE, FORM_ALLREDUCE, FORM_CAST, FORM_LOGITS,
                                      FORM_ARGMAX};
    struct batch *batch = batch_open_here(mode, RANKS, NULL);
    cordee_device_handle handle;

    expect_status(
        cordee_get_device_handle(batch->team->groups[0], 0, CORDEE_DEVICE_PROTOCOL + 1, &handle),
        CORDEE_ERR_UNSUPPORTED);
    expect_contains(cordee_last_error(), "protocol");
    for (size_t i = 0; i < COUNT_OF(tried); i++) {
        struct operands *o = &add_good(batch, tried[i])->operands[1];

        if (i == 0)
            o->reduction = CORDEE_XOR;
        else
            o->type = tried[i] == FORM_ALLREDUCE ? 0 : CORDEE_I32;
        if (tried[i] == FORM_ARGMAX)
            o->tokens.column = o->tokens.columns;
        batch_load(batch);
        batch_execute(batch, CORDEE_FAULT_MISUSE);
        ck_assert_int_eq(batch_fault(batch, 0).culprit, 1);
        batch_clear(batch);
        batch_reset(batch);
    }
    add_good(batch, FORM_ALLREDUCE);
    batch_close(batch);
}
