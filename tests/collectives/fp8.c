/* SPDX-License-Identifier: Apache-2.0 */
/* The norm with FP8: each scaling on each routine, extreme values, and a bad scale. */
#include <math.h>
#include <string.h>

#include "kernels/rules/fp8.h"
#include "tests/collectives/rig/batch.h"

/* Long enough for a simulated GPU on a busy machine. */
static const cordee_options patient = {.timeout = CORDEE_SECONDS(60), .max_blocks = 4};

static const struct {
    cordee_scaling scaling;
    uint32_t group;
} modes[] = {
    {CORDEE_SCALING_STATIC, 0},  {CORDEE_SCALING_ROW, 0},           {CORDEE_SCALING_GROUP, 64},
    {CORDEE_SCALING_GROUP, 128}, {CORDEE_SCALING_POWER_OF_TWO, 32}, {CORDEE_SCALING_PACKED, 128},
};

static struct spec fp8_spec(size_t mode, cordee_dtype type, size_t rows, size_t width)
{
    return (struct spec){.form = FORM_FP8,
                         .type = type,
                         .count = width,
                         .rows = rows,
                         .seed = mode + 8 * (rows + width + type),
                         .scaling = modes[mode].scaling,
                         .group = modes[mode].group};
}

/* On a GPU, blocks share a row while there are no more rows than blocks. */
TEST_WITHIN(300, ON_HOST | ON_STREAM, every_scaling_is_right_for_few_rows_and_many)
{
    for (int ranks = 1; ranks <= 3; ranks++) {
        struct batch *batch = batch_open(mode, ranks, &patient);

        for (size_t i = 0; i < 2 * COUNT_OF(modes); i++) {
            cordee_dtype type = (cordee_dtype)(CORDEE_F32 + (i / 2 + (size_t)ranks) % 3);
            struct spec spec = fp8_spec(i / 2, type, i % 2 ? 9 : 2, i % 2 ? 640 : 2688);

            spec.in_place = (i + (size_t)ranks) % 3 == 0;
            spec.padded = (i + (size_t)ranks) % 4 == 0;
            spec.skewed = (i + (size_t)ranks) % 5 == 0;
            batch_add(batch, spec);
        }
        batch_close(batch);
    }
}

/* A GPU holds a row of up to 32 KiB in registers. Two ranks swap rows, and more split them. */
TEST_WITHIN(300, ON_STREAM, many_rows_are_right_at_each_width_that_registers_hold)
{
    static const size_t widths[] = {5120, 5248, 16384, 16512};

    for (int ranks = 2; ranks <= 5; ranks += ranks - 1) {
        struct batch *batch =
            batch_open(mode, ranks, &(cordee_options){.timeout = patient.timeout, .max_blocks = 2});

        for (size_t i = 0; i < COUNT_OF(modes); i++) {
            size_t turn = i + (size_t)ranks;
            struct spec spec = fp8_spec(i, turn % 3 ? CORDEE_BF16 : CORDEE_F16, 5,
                                        widths[turn % COUNT_OF(widths)]);

            spec.in_place = turn % 2;
            batch_add(batch, spec);
        }
        batch_close(batch);
    }
}

/* Where a row ends within a word, ranks share out whole rows, and some may get none. */
TEST_WITHIN(300, ON_STREAM, many_rows_are_right_at_odd_widths)
{
    for (int ranks = 2; ranks <= 4; ranks++) {
        struct batch *batch = batch_open(mode, ranks, &patient);

        batch_add(batch, fp8_spec(0, CORDEE_BF16, 9, 333));
        batch_add(batch, fp8_spec(1, CORDEE_F16, 19, 70));
        batch_add(batch, fp8_spec(1, CORDEE_F32, 5, 129));
        batch_add(batch, fp8_spec(0, CORDEE_BF16, 22, 100));
        batch_close(batch);
    }
}

/* The host takes 256 KiB of rows at a time. */
TEST(the_widest_rows_are_right)
{
    struct batch *batch = batch_open(mode, 3, &patient);

    batch_add(batch, fp8_spec(1, CORDEE_F32, 3, 65536));
    batch_add(batch, fp8_spec(5, CORDEE_BF16, 70, 4096));
    batch_close(batch);
}

/* The most rows are more than the scratch holds at once. */
TEST_WITHIN(900, ON_GRAPH, a_real_model_is_right)
{
    static const size_t rows[] = {1, 8, 32, 700};

    for (int ranks = 2; ranks <= 8; ranks *= 2) {
        struct batch *batch =
            batch_open(mode, ranks, &(cordee_options){.timeout = patient.timeout});

        for (size_t i = 0; i < COUNT_OF(rows); i++)
            batch_add(batch,
                      fp8_spec((i + (size_t)ranks) % COUNT_OF(modes), CORDEE_BF16, rows[i], 7168));
        batch_close(batch);
    }
}

/* Weights make one group all zeros and one tiny, and put a NaN and an infinity into others. */
TEST_WITHIN(300, BOTH_BACKENDS, zeros_nans_and_infinities_are_quantised_by_the_rules)
{
    struct batch *batch = batch_open(mode, 2, &patient);

    for (size_t i = 0; i < 2 * COUNT_OF(modes); i++) {
        struct spec spec = fp8_spec(i / 2, CORDEE_BF16, i % 2 ? 5 : 1, 512);

        spec.seed *= 2; /* no bias */
        struct job *job = batch_add(batch, spec);

        for (const struct operands *o = job->operands; o < job->operands + job->ranks; o++) {
            void *weight = (void *)o->norm.weight;
            bool all = spec.scaling == CORDEE_SCALING_ROW && i % 2;

            for (size_t k = 0; k < (all ? 512 : 256); k++)
                ref_set(spec.type, weight, k, k < 128 ? 0 : 1e-12);
            ref_set(spec.type, weight, 300, NAN);
            ref_set(spec.type, weight, 400, all ? 0 : -INFINITY);
        }
    }
    batch_close(batch);
}

static void expect_quotient(float y, struct cd_scale scale, bool divides)
{
    float quotient = y / scale.value;
    uint8_t wanted, got = (uint8_t)cd_quantise_word(CORDEE_F32, cd_float_bits(y), scale, divides);

    ref_set(CORDEE_F8E4M3, &wanted, 0, quotient);
    if (got != wanted)
        ck_abort_msg("%a / %a gave %#x, not %#x", y, scale.value, got, wanted);
}

/* The kernels multiply by an inverse, which alone would tip some of these over. */
TEST(quotients_next_to_a_tie_are_those_of_a_true_division)
{
    const cordee_norm norm = {.scaling = CORDEE_SCALING_GROUP};
    uint64_t random = 1;

    for (int i = 0; i < 20000; i++) {
        uint32_t largest = (uint32_t)random_below(&random, CD_F32_INF);

        /* Every other is 448 times a power of two, or next to that. */
        largest = i % 2 ? largest : (largest & CD_F32_INF) + 0x5fffff + largest % 3;
        struct cd_scale exact = cd_exact_scale(&norm, largest), power = cd_power_scale(largest);
        float least = fmaxf(cd_float(largest) / 448, 1e-10f);
        float tie = ldexpf(17 + 2 * (float)random_below(&random, 8), -1 - i % 9);

        ck_assert(power.value >= least && power.value / 2 < least);
        for (int off = -1; off <= 1; off++) {
            expect_quotient(cd_float(cd_float_bits(tie * exact.value) + off), exact, true);
            expect_quotient(-cd_float(cd_float_bits(tie * power.value) + off), power, false);
        }
        expect_quotient(-0.0f, exact, true);
    }
}

TEST_IN(ON_HOST | ON_GRAPH, a_static_scale_that_is_not_positive_and_finite_is_a_misuse)
{
    static const float scales[] = {0, -1, INFINITY, NAN};
    struct batch *batch = batch_open(mode, 2, &patient);

    for (size_t i = 0; i < COUNT_OF(scales); i++) {
        struct job *job = batch_add(batch, fp8_spec(0, CORDEE_BF16, i % 2 ? 5 : 1, 64));

        *(float *)job->operands[1].fp8.scale = scales[i];
        job->failed = UINT64_MAX;
        batch_load(batch);
        batch_execute(batch, CORDEE_FAULT_MISUSE);
        batch_check(batch);
        batch_clear(batch);
        ck_assert_int_eq(batch_fault(batch, 0).culprit, 1);
        expect_contains(fault_text(batch_fault(batch, 0)).text, "not positive and finite");
        batch_reset(batch);
    }
    batch_close(batch);
}

TEST_IN(ON_HOST | ON_STREAM, ranks_that_differ_in_the_scaling_are_a_mismatch)
{
    static const size_t pairs[][2] = {{0, 1}, {2, 3}, {3, 5}};
    struct batch *batch = batch_open(mode, 2, &patient);

    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        for (int rank = 0; rank < 2; rank++) {
            struct spec spec = fp8_spec(pairs[i][rank], CORDEE_BF16, 1 + 2 * i, 256);

            spec.seed = i;
            struct job *job = batch_add(batch, spec);

            job->absent = 2 >> rank;
            job->failed = UINT64_MAX;
        }
        batch_load(batch);
        batch_execute(batch, CORDEE_FAULT_MISMATCH);
        batch_check(batch);
        batch_clear(batch);
        expect_contains(fault_text(batch_fault(batch, 0)).text, "norm and FP8");
        batch_reset(batch);
    }
    batch_close(batch);
}

TEST(a_norm_from_the_first_release_has_no_fp8)
{
    struct batch *batch = batch_open(mode, 1, NULL);
    cordee_norm *norm = &batch_add(batch, spec_of(FORM_NORM, 500, 1))->operands->norm;

    norm->size = 72;
    memset((char *)norm + norm->size, 0xff, sizeof(*norm) - norm->size);
    batch_close(batch);
}
