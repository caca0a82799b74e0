/* SPDX-License-Identifier: Apache-2.0 */
/* Every operation on a group that has gone on without some ranks, against the reference. */
#include "shm/atomic.h"
#include "tests/collectives/rig/batch.h"

/* On so slow a link, these go in one shot of packets, in two, and in bulk. */
#define ONE_SHOT 600
#define TWO_SHOTS KIB(18)
#define BULK (KIB(33) + 8)

static struct batch *open_shrinkable(enum mode mode, int ranks, cordee_transport transport)
{
    const cordee_options options = {.flags = CORDEE_SHRINKABLE,
                                    .transport = transport,
                                    .link_gbs = 1,
                                    .timeout = CORDEE_SECONDS(60)};

    return batch_open(mode, ranks, &options);
}

/* A graph is captured before the shrink, and replayed after it. */
static void shrink_and_run(struct batch *batch)
{
    batch_load(batch);
    batch_prepare(batch);
    batch_shrink(batch);
    batch_play(batch, CORDEE_OK);
    batch_check(batch);
    batch_clear(batch);
}

static void try_forms(struct batch *batch, uint64_t absent, size_t bytes, uint64_t *seed)
{
    batch->absent = absent;
    batch_add_forms(batch, bytes, seed);
    shrink_and_run(batch);
}

TEST_WITHIN(300, EVERY_MODE, every_operation_is_right_without_a_rank)
{
    struct batch *batch = open_shrinkable(mode, 3, 0);
    uint64_t seed = 1000 * (uint64_t)mode, first = cd_bit((int)mode % 3);

    try_forms(batch, first, ONE_SHOT, &seed);
    try_forms(batch, first, BULK, &seed);
    try_forms(batch, 7 & ~cd_bit(((int)mode + 1) % 3), ONE_SHOT, &seed);
    batch_close(batch);
}

/* The sums' own kernels, and the general one, for each way to send. */
static void add_sums(struct batch *batch, uint64_t *seed)
{
    static const size_t sizes[] = {ONE_SHOT, TWO_SHOTS, BULK};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct spec sum = {FORM_ALLREDUCE, CORDEE_BF16, CORDEE_SUM, .count = sizes[i] / 16 * 8};
        struct spec mean = {FORM_ALLREDUCE, CORDEE_I32, CORDEE_AVG, sizes[i] / 4, .skewed = true};
        struct spec norm = {FORM_NORM, CORDEE_BF16, CORDEE_SUM, sizes[i] / 32 * 8, .rows = 2};

        sum.seed = mean.seed = norm.seed = ++*seed;
        sum.special = true;
        sum.in_place = *seed % 2;
        batch_add(batch, sum);
        batch_add(batch, mean);
        batch_add(batch, norm);
    }
    /* Too many rows for each to have a block. */
    batch_add(batch, (struct spec){FORM_FP8, CORDEE_BF16, CORDEE_SUM, 640, .rows = 65,
                                   .seed = ++*seed, .scaling = CORDEE_SCALING_ROW});
}

TEST_WITHIN(300, ON_HOST | ON_GRAPH, sums_are_shared_out_among_whoever_is_left)
{
    static const struct {
        int ranks;
        uint64_t absent[3];
    } histories[] = {{2, {0x1}}, {4, {0x4, 0x5}}, {5, {0x1, 0xb, 0x1b}}};
    uint64_t seed = 0;

    for (size_t h = 0; h < COUNT_OF(histories); h++) {
        struct batch *batch = open_shrinkable(mode, histories[h].ranks, 0);

        for (size_t i = 0; i < 3 && histories[h].absent[i]; i++) {
            batch->absent = histories[h].absent[i];
            add_sums(batch, &seed);
            shrink_and_run(batch);
        }
        batch_close(batch);
    }
}

TEST_WITHIN(900, ON_GRAPH, eight_ranks_go_one_by_one_with_messages_beyond_the_scratch)
{
    static const cordee_transport transports[] = {CORDEE_TRANSPORT_DIRECT, CORDEE_TRANSPORT_STAGED};
    static const int victims[] = {0, 5, 2, 7, 3, 6, 1};
    uint64_t seed = 0;

    for (size_t t = 0; t < COUNT_OF(transports); t++) {
        struct batch *batch = open_shrinkable(mode, 8, transports[t]);

        for (size_t i = 0; i < COUNT_OF(victims); i++) {
            struct spec sum = {FORM_ALLREDUCE, CORDEE_F32, CORDEE_SUM, MIB(1) + 4, .seed = ++seed};
            /* Its rows are so wide that a block's slice holds only one. */
            struct spec fp8 = {FORM_FP8,
                               CORDEE_F32,
                               CORDEE_SUM,
                               16384,
                               .rows = 65,
                               .seed = seed,
                               .scaling = CORDEE_SCALING_ROW};

            batch->absent |= cd_bit(victims[i]);
            batch_shrink(batch);
            batch_add_forms(batch, i % 2 ? ONE_SHOT : KIB(5), &seed);
            batch_add(batch, victims[i] == 6 ? fp8 : sum);
            batch_run(batch);
        }
        batch_close(batch);
    }
}
