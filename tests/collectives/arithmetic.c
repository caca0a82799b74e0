/* SPDX-License-Identifier: Apache-2.0 */
/* The promised bits: for every type, reduction, value, instruction set and floating-point mode. */
#include <fenv.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "tests/collectives/rig/batch.h"

#define PATTERNS 65536

static const cordee_dtype narrow_types[] = {CORDEE_F16, CORDEE_BF16};

static struct job *add_reduction(struct batch *batch, enum form form, cordee_dtype type,
                                 cordee_reduction reduction, size_t count, bool special)
{
    static uint64_t seed;
    struct spec spec = spec_of(form, 1, ++seed);

    spec.type = type;
    spec.reduction = reduction;
    spec.count = count;
    spec.special = special;
    return batch_add(batch, spec);
}

static void add_types_and_reductions(struct batch *batch, size_t count)
{
    static const enum form others[] = {FORM_REDUCE, FORM_REDUCESCATTER, FORM_REDUCESCATTERV};

    for (cordee_dtype type = CORDEE_F32; type <= CORDEE_F8E5M2; type++)
        for (cordee_reduction how = CORDEE_SUM; how <= last_reduction(type); how++) {
            enum form other = others[(type + how) % COUNT_OF(others)];

            add_reduction(batch, FORM_ALLREDUCE, type, how, count, false);
            add_reduction(batch, FORM_ALLREDUCE, type, how, count, true);
            if (type == CORDEE_F16 || type == CORDEE_BF16)
                add_reduction(batch, FORM_CAST, type, how, count, how % 2);
            if (is_offered(other, batch->team->ranks[0].mode))
                add_reduction(batch, other, type, how, count / 3, how % 2);
        }
}

/* Rank 0 holds every pattern. The others hold -0, which changes no sum, or every pattern too. */
static void add_patterns(struct batch *batch, cordee_dtype type, cordee_reduction how, bool alone)
{
    struct job *job = add_reduction(batch, FORM_ALLREDUCE, type, how, PATTERNS, false);

    for (int r = 0; r < batch->ranks; r++)
        for (uint64_t i = 0; i < PATTERNS; i++)
            ref_set_bits(type, job->operands[r].in, i,
                         r && alone ? 0x8000 : i * (1 + 20946 * (uint64_t)r));
}

/* The f32 values at, just below and just above the midpoint of every two neighbours. */
static void add_midpoints(struct batch *batch, cordee_dtype type)
{
    struct job *job = add_reduction(batch, FORM_CAST, type, CORDEE_SUM, 3 * PATTERNS, false);
    void *in = job->operands[0].in;

    for (size_t i = 0; i < 3 * PATTERNS; i++) {
        uint16_t pair[2] = {(uint16_t)(i / 3), (uint16_t)(i / 3 + 1)};
        bool largest = type == CORDEE_F16 && (pair[0] & 0x7fff) == 0x7bff;
        double low = ref_get(type, pair, 0);

        ref_set(CORDEE_F32, in, i,
                largest ? low / 65504 * 65520 : low / 2 + ref_get(type, pair, 1) / 2);
        ref_set_bits(CORDEE_F32, in, i, ref_bits(CORDEE_F32, in, i) + i % 3 - 1);
        for (int r = 1; r < batch->ranks; r++)
            ref_set(CORDEE_F32, job->operands[r].in, i, -0.0);
    }
}

static void add_edges(struct batch *batch)
{
    for (size_t t = 0; t < COUNT_OF(narrow_types); t++) {
        add_patterns(batch, narrow_types[t], CORDEE_SUM, true);
        for (cordee_reduction how = CORDEE_SUM; how <= CORDEE_PRODUCT; how++)
            add_patterns(batch, narrow_types[t], how, false);
        add_midpoints(batch, narrow_types[t]);
    }
}

TEST_WITHIN(300, BOTH_BACKENDS, every_type_and_reduction_is_exact)
{
    static const int world_sizes[] = {1, 2, 3, 8};

    for (size_t w = 0; w < COUNT_OF(world_sizes); w++) {
        struct batch *batch = batch_open(mode, world_sizes[w], NULL);

        for (enum mode driver = mode; driver < MODE_COUNT; driver = next_driver(driver)) {
            batch_use(batch, driver);
            add_types_and_reductions(batch, 333);
            if (batch->ranks == 3 && driver != MODE_GRAPH)
                add_edges(batch);
            if (batch->ranks == 3 && driver == mode)
                add_types_and_reductions(batch, 70001);
        }
        batch_close(batch);
    }
}

/* Ranks 0 and 1 hold every pair of patterns. A third brings in ties that a pair cannot reach. */
static void add_byte_pairs(struct batch *batch, cordee_dtype type, cordee_reduction how)
{
    struct job *job = add_reduction(batch, FORM_ALLREDUCE, type, how, PATTERNS, false);

    for (int r = 0; r < batch->ranks; r++)
        for (uint64_t i = 0; i < PATTERNS; i++)
            ref_set_bits(type, job->operands[r].in, i, r < 2 ? i >> 8 * r : i * 40503 >> 8);
}

TEST_WITHIN(300, BOTH_BACKENDS, every_pair_of_bytes_is_reduced_exactly)
{
    static const cordee_dtype types[] = {CORDEE_F8E4M3, CORDEE_F8E5M2, CORDEE_I8};

    for (int ranks = 1; ranks <= 3; ranks++) {
        struct batch *batch = batch_open(mode, ranks, NULL);

        for (size_t t = 0; t < COUNT_OF(types); t++)
            for (cordee_reduction how = CORDEE_SUM; how <= last_reduction(types[t]); how++)
                add_byte_pairs(batch, types[t], how);
        batch_close(batch);
    }
}

/* The reference decides the tests above, so it is held to the values that OCP's standard lists. */
TEST(the_reference_knows_fp8)
{
    static const struct {
        cordee_dtype type;
        uint8_t bits;
        double value, rounds_to_it;
    } known[] = {
        {CORDEE_F8E4M3, 0x7e, 448, 1e9},           {CORDEE_F8E4M3, 0xb8, -1, -1.0625},
        {CORDEE_F8E4M3, 0x08, 0x1p-6, 0x1.ep-7},   {CORDEE_F8E4M3, 0x01, 0x1p-9, 0x1.1p-10},
        {CORDEE_F8E5M2, 0xfb, -57344, -INFINITY},  {CORDEE_F8E5M2, 0x3e, 1.5, 1.375},
        {CORDEE_F8E5M2, 0x04, 0x1p-14, 0x1.cp-15}, {CORDEE_F8E5M2, 0x01, 0x1p-16, 0x1.1p-17},
    };

    for (size_t i = 0; i < COUNT_OF(known); i++) {
        uint8_t bits;

        ref_set(known[i].type, &bits, 0, known[i].rounds_to_it);
        expect(bits == known[i].bits && ref_get(known[i].type, &bits, 0) == known[i].value,
               "%g became %#x, which reads as %g", known[i].rounds_to_it, bits,
               ref_get(known[i].type, &bits, 0));
    }
}

static void check_instruction_set(const char *name)
{
    struct batch *batch = batch_open_alone(MODE_HOST, 3);
    cordee_status status;
    uint64_t seed = 0;

    setenv("CORDEE_SIMD", name, 1);
    status = team_try_create(MODE_HOST, batch->ranks, NULL, &batch->team);
    if (status == CORDEE_ERR_UNSUPPORTED && strcmp(name, "portable") != 0)
        test_skip("%s", cordee_last_error());
    expect_ok(status);
    add_types_and_reductions(batch, 333);
    add_edges(batch);
    /* Every length of a vector loop's tail. */
    for (size_t count = 0; count < 3 * 70; count++)
        add_reduction(batch, FORM_ALLREDUCE, (cordee_dtype)(CORDEE_F32 + count % 3), CORDEE_SUM,
                      count / 3, false);
    for (size_t bytes = 100; bytes < KIB(100); bytes *= 10)
        batch_add_forms(batch, bytes, &seed);
    batch_close(batch);
}

TEST(portable_code_is_exact)
{
    check_instruction_set("portable");
}

TEST(avx2_is_exact)
{
    check_instruction_set("avx2");
}

TEST(avx512_is_exact)
{
    check_instruction_set("avx512");
}

/* Rounds towards zero and, where we know how, flushes subnormals. Threads inherit this. */
static void spoil_floating_point(void)
{
    fesetround(FE_TOWARDZERO);
#if defined(__x86_64__)
    _mm_setcsr(_mm_getcsr() | 0x8040);
#endif
}

static bool is_spoilt(void)
{
    volatile float one = 1, nearly_an_ulp = 0x1.fp-24f;

    return one + nearly_an_ulp == one;
}

static cordee_status issue_spoilt(struct rank *rank, const cordee_call *call, void *batch)
{
    cordee_status status = issue_batch(rank, call, batch);

    expect(is_spoilt(), "a call changed its caller's floating-point mode");
    return status;
}

TEST(callers_floating_point_mode_is_ignored_and_kept)
{
    static const enum form computing[] = {FORM_ALLREDUCE, FORM_CAST,   FORM_NORM,  FORM_REDUCE,
                                          FORM_MARGIN,    FORM_MARKOV, FORM_LOGITS};
    uint64_t seed = 0;

    for (int ranks = 1; ranks <= 3; ranks += 2) {
        struct batch *batch;

        spoil_floating_point();
        batch = batch_open_here(mode, ranks, NULL);
        fesetenv(FE_DFL_ENV);
        for (int round = 0; round < 8; round++) {
            for (size_t i = 0; i < 4 * COUNT_OF(computing); i++) {
                struct spec spec = spec_of(computing[i / 4], 2000, ++seed);

                spec.special = i % 2 && spec.form != FORM_NORM;
                batch_add(batch, spec);
            }
            batch->blocking = round % 2;
            batch_load(batch);
            spoil_floating_point();
            if (ranks == 1 && batch->blocking)
                expect_ok(issue_spoilt(batch->team->ranks, NULL, batch));
            else
                batch_execute(batch, CORDEE_OK);
            fesetenv(FE_DFL_ENV);
            batch_check(batch);
            batch_clear(batch);
        }
        batch_close(batch);
    }
}
