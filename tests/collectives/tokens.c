/* SPDX-License-Identifier: Apache-2.0 */
/* The order of tokens, in rows whose answers are worked out by hand, and its limits. */
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "tests/collectives/rig/batch.h"

#define RANKS 2
#define INF INFINITY
#define NEXT (1 + FLT_EPSILON)

/* Rank 0 owns ids 0 to 2, and rank 1 owns 3 to 7. */
#define VOCAB 8
static const int offsets[RANKS + 1] = {0, 3, VOCAB};

static const struct example {
    const char *name;
    float logits[VOCAB];
    struct ref_token answer;
} examples[] = {
    {"a tie across shards", {0, 0, 5, 5, 0, 0, 0, 0}, {2, 0, false}},
    {"a tie within a shard", {0, 0, 0, 1, 5, 0, 5, 0}, {4, 0, false}},
    {"a gap of one ulp, upwards", {1, 0, 0, 0, 0, 0, 0, NEXT}, {7, FLT_EPSILON, false}},
    {"a gap of one ulp, downwards", {0, NEXT, 0, 1, 0, 0, 0, 0}, {1, FLT_EPSILON, false}},
    {"the best two on one shard", {1, 0, 0, 0, 7, 0, 9, 0}, {6, 2, false}},
    {"-0 before +0", {-1, -0.0f, -1, 0, -1, -1, -1, -1}, {1, 0, false}},
    {"a subnormal gap", {0, 0, 0, 0, FLT_TRUE_MIN, 0, 0, 0}, {4, FLT_TRUE_MIN, false}},
    {"negatives beside zero padding", {-9, -8, -7, -6, -5, -2, -3, -4}, {5, 1, false}},
    {"two infinities", {0, INF, 0, 0, 0, INF, 0, 0}, {1, 0, false}},
    {"one candidate", {-INF, -INF, -INF, -INF, -INF, -INF, -3, -INF}, {6, INF, false}},
    {"no candidate", {-INF, -INF, -INF, -INF, -INF, -INF, -INF, -INF}, {0, 0, true}},
    {"nothing but NaN", {NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN}, {0, 0, true}},
    {"a shard of NaN", {NAN, NAN, NAN, 1, 4, 0, 0, 0}, {4, 3, true}},
    {"a NaN beside the winner", {2, 0, 0, NAN, 3, NAN, NAN, NAN}, {4, 1, true}},
    {"a good row after bad ones", {0, 3, 0, 0, 0, 0, 1, 0}, {1, 2, false}},
};

#define ROWS COUNT_OF(examples)

/* As a caller's kernel would: the shard's best two, with any NaN last. */
static void offer_top2(struct operands *o, size_t row, const float *shard, int width)
{
    float *top2 = (float *)o->in + 2 * row;
    int best = 0, second = -1;

    for (int i = 1; i < width; i++)
        if (shard[i] > shard[best] || isnan(shard[best]))
            second = best, best = i;
        else if (second < 0 || shard[i] > shard[second] || isnan(shard[second]))
            second = i;
    top2[0] = shard[best];
    top2[1] = shard[second];
    o->index[row] = best;
}

static void fill_examples(struct job *job)
{
    for (int r = 0; r < RANKS; r++) {
        struct operands *o = &job->operands[r];
        int width = offsets[r + 1] - offsets[r];

        o->tokens.vocab = VOCAB;
        o->tokens.offset = offsets[r];
        o->count = (size_t)width;
        o->row_stride = VOCAB;
        for (size_t row = 0; row < ROWS; row++) {
            const float *shard = examples[row].logits + offsets[r];

            if (job->spec.form == FORM_MARGIN)
                offer_top2(o, row, shard, width);
            for (int i = 0; i < VOCAB && job->spec.form == FORM_LOGITS; i++)
                ((float *)o->in)[row * VOCAB + (size_t)i] = i < width ? shard[i] : 0;
        }
    }
}

static void check_examples(struct batch *batch, enum form form)
{
    struct job *job = batch_add(
        batch, (struct spec){.form = form, .type = CORDEE_F32, .rows = ROWS, .count = VOCAB});
    cordee_tokens t = job->operands[RANKS - 1].tokens;
    const int64_t *ids = image_seen(&batch->image, t.out + t.column);
    const float *margins = image_seen(&batch->image, t.margin + t.column);
    const uint8_t *invalid = image_seen(&batch->image, t.invalid);

    fill_examples(job);
    batch_run(batch);
    for (size_t row = 0; row < ROWS; row++) {
        const struct ref_token *answer = &examples[row].answer;
        size_t at = row * (size_t)t.columns;

        expect(ids[at] == answer->id && margins[at] == answer->margin && !signbit(margins[at]) &&
                   invalid[row] == answer->invalid,
               "%s gave id %" PRId64 ", margin %a, invalid %d", examples[row].name, ids[at],
               margins[at], invalid[row]);
    }
}

static void add_many_rows(struct batch *batch, uint64_t *seed)
{
    static const size_t row_counts[] = {1, 4, 32, 33, 257, 4097, CORDEE_MAX_ROWS};

    for (enum form form = FORM_ARGMAX; is_exchange(form); form++)
        for (size_t i = 0; i < 2 * COUNT_OF(row_counts); i++) {
            struct spec spec = spec_of(form, 16, ++*seed);

            spec.rows = row_counts[i / 2];
            spec.count = spec.rows > 300 ? 5 : 127;
            spec.special = i % 2;
            batch_add(batch, spec);
        }
}

/* A real vocabulary, in which a row is too long for one block. */
static void add_wide_logits(struct batch *batch, uint64_t *seed)
{
    for (size_t rows = 1; rows <= 9; rows *= 3) {
        struct spec spec = spec_of(FORM_LOGITS, 16, ++*seed);

        spec.rows = rows;
        spec.count = 64768;
        batch_add(batch, spec);
    }
}

TEST_WITHIN(300, BOTH_BACKENDS, ties_gaps_and_nans_follow_the_order)
{
    struct batch *batch = batch_open(mode, RANKS, NULL), *odd = batch_open(mode, 3, NULL);
    uint64_t seed = 0;

    for (enum mode driver = mode; driver < MODE_COUNT; driver = next_driver(driver)) {
        batch_use(batch, driver);
        check_examples(batch, FORM_MARGIN);
        check_examples(batch, FORM_LOGITS);
        add_wide_logits(batch, &seed);
        batch_run(batch);
        batch_use(odd, driver);
        add_many_rows(odd, &seed);
        batch_run(odd);
    }
    batch_close(odd);
    batch_close(batch);
}

/* Makes the last row's candidate on rank 1 the given global id, with a value that loses. */
static void offer_id(struct job *job, int64_t id)
{
    struct operands *o = &job->operands[1];
    const cordee_partials *p = &o->partials;
    int64_t local = (int64_t)((uint64_t)id - (uint64_t)o->tokens.offset);
    size_t row = job->spec.rows - 1;

    if (job->spec.form != FORM_MARKOV) {
        size_t per_row = job->spec.form == FORM_MARGIN ? 2 : 1;

        o->index[row] = local;
        for (size_t i = 0; i < per_row; i++)
            ((float *)o->in)[row * per_row + i] = -INF;
        return;
    }
    for (size_t i = 0; i < p->cached; i++)
        ((int64_t *)p->cached_ids)[row * p->cached + i] = local;
    for (size_t i = 0; i < p->uncached; i++)
        ((int64_t *)p->uncached_ids)[row * p->uncached + i] = local;
}

static void check_bad_id(struct batch *batch, enum form form, size_t variant)
{
    struct spec spec = {.form = form, .type = CORDEE_F32, .count = 9, .seed = variant};
    struct job *job;

    spec.rows = variant % 2 ? 3 : 1000;
    job = batch_add(batch, spec);
    /* The last two look valid if they are cut to 32 bits. */
    offer_id(job, (int64_t[]){job->operands[0].tokens.vocab, -1, INT64_C(1) << 32,
                              INT64_MIN / 2}[variant]);
    job->failed = UINT64_MAX;
    batch_load(batch);
    batch_execute(batch, CORDEE_FAULT_BAD_ID);
    for (int r = 0; r < batch->ranks; r++) {
        cordee_fault fault = batch_fault(batch, r);

        ck_assert_int_eq(fault.culprit, 1);
        ck_assert_int_eq(fault.op, forms[form].op);
    }
    batch_check(batch);
    batch_clear(batch);
    batch_reset(batch);
}

TEST_IN(BOTH_BACKENDS, an_id_outside_the_vocabulary_names_its_sender)
{
    struct batch *batch = batch_open(mode, 3, NULL);

    for (size_t variant = 0; variant < 4; variant++) {
        if (on_gpu(mode))
            batch_use(batch, MODE_RESIDENT + variant);
        for (enum form form = FORM_ARGMAX; form <= FORM_MARKOV; form++)
            check_bad_id(batch, form, variant);
    }
    batch_close(batch);
}
