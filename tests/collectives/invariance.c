/* SPDX-License-Identifier: Apache-2.0 */
/* A row's result does not depend on the batch round it, on the driver, or much on the backend. */
#include <inttypes.h>
#include <string.h>

#include "tests/collectives/rig/batch.h"

#define WIDTH 1536
#define RANKS 3

static const cordee_dtype types[] = {CORDEE_F32, CORDEE_F16, CORDEE_BF16};

static void repeat_first_row(void *matrix, size_t rows, size_t row_bytes)
{
    for (size_t row = 1; row < rows; row++)
        memcpy((char *)matrix + row * row_bytes, matrix, row_bytes);
}

/* Two ranks nearly cancel, so the sum is mostly rounding and any other order gives other bits. */
static void fill_cancelling(struct job *job, size_t rows)
{
    cordee_dtype type = job->spec.type;
    size_t row_bytes = WIDTH * ref_size(type);
    void *first = job->operands[0].in, *last = job->operands[RANKS - 1].in;
    uint64_t random = 1;

    random_fill(&random, type, first, WIDTH, false);
    random_fill(&random, type, job->operands[1].in, WIDTH, false);
    for (size_t i = 0; i < WIDTH; i++) {
        ref_set(type, first, i, ref_get(type, first, i) * (type == CORDEE_F16 ? 0x1p12 : 0x1p20));
        ref_set(type, last, i, -ref_get(type, first, i));
    }
    for (const struct operands *o = job->operands; o < job->operands + RANKS; o++) {
        random = 2;
        repeat_first_row(o->in, rows, row_bytes);
        if (job->spec.form != FORM_NORM)
            continue;
        random_fill(&random, type, (void *)o->norm.weight, WIDTH, false);
        random_fill(&random, type, (void *)o->norm.residual, WIDTH, false);
        repeat_first_row((void *)o->norm.residual, rows, row_bytes);
    }
}

/* Runs the batch, and returns rank 0's output of its one job. It lasts until the next run. */
static const char *output_of(struct batch *batch, const struct job *job)
{
    const struct operands *o = job->operands;
    const char *out = image_seen(&batch->image, job->spec.form == FORM_NORM ? o->norm.out : o->out);

    batch_run(batch);
    return out;
}

static void check_batch_sizes(struct batch *batch, enum form form, cordee_dtype type)
{
    static const size_t batch_sizes[] = {1, 7, 512};
    size_t row_bytes = WIDTH * ref_size(type);
    char model[WIDTH * sizeof(float)];

    for (size_t b = 0; b < COUNT_OF(batch_sizes); b++) {
        size_t rows = batch_sizes[b];
        struct spec spec = {.form = form, .type = type, .reduction = CORDEE_SUM, .rows = rows};
        struct job *job;
        const char *out;

        if (on_gpu(batch->image.mode))
            batch_use(batch, MODE_RESIDENT + (type + b) % 3);
        spec.count = form == FORM_NORM ? WIDTH : rows * WIDTH;
        spec.skewed = rows == 7;
        job = batch_add(batch, spec);
        fill_cancelling(job, rows);
        out = output_of(batch, job);
        if (b == 0)
            memcpy(model, out, row_bytes);
        for (size_t row = 0; row < rows; row++)
            expect(!memcmp(out + row * row_bytes, model, row_bytes),
                   "row %zu of %zu differs from the same row on its own", row, rows);
    }
}

TEST_WITHIN(300, BOTH_BACKENDS, batch_size_changes_no_bit)
{
    struct batch *batch = batch_open(mode, RANKS, NULL);

    for (size_t t = 0; t < COUNT_OF(types); t++) {
        check_batch_sizes(batch, FORM_ALLREDUCE, types[t]);
        check_batch_sizes(batch, FORM_NORM, types[t]);
    }
    batch_close(batch);
}

TEST_IN(ON_STREAM, norm_is_within_an_ulp_of_the_host_backend)
{
    struct batch *gpu = batch_open(mode, 2, NULL), *host = batch_open(MODE_HOST, 2, NULL);

    for (uint64_t seed = 0; seed < 40; seed++) {
        struct spec spec = spec_of(FORM_NORM, KIB(140), seed);
        const char *on_host = output_of(host, batch_add(host, spec));
        const char *on_device = output_of(gpu, batch_add(gpu, spec));

        for (size_t i = 0; i < spec.rows * spec.count; i++) {
            uint64_t a = ref_bits(spec.type, on_host, i), b = ref_bits(spec.type, on_device, i);

            expect(a == b || ref_ulps(spec.type, a, b) <= 1,
                   "out[%zu] is %#" PRIx64 " on the host and %#" PRIx64 " on the GPU", i, a, b);
        }
    }
    batch_close(host);
    batch_close(gpu);
}
