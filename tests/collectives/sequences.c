/* SPDX-License-Identifier: Apache-2.0 */
/* Long runs of calls on one group, where whatever one call leaves in the scratch meets the next. */
#include <stdlib.h>
#include <string.h>

#include "tests/collectives/rig/batch.h"

/* As likely to be tiny as large. */
static size_t draw_bytes(uint64_t *random)
{
    return random_below(random, (size_t)2 << random_below(random, 18));
}

/* Ranks may differ in driver, except that the device driver's blocks must match. */
static void draw_drivers(struct batch *batch, uint64_t *random)
{
    if (random_below(random, 5) == 0)
        batch_use(batch, MODE_DEVICE);
    else
        for (int r = 0; r < batch->ranks; r++)
            batch->team->ranks[r].mode = MODE_RESIDENT + random_below(random, 3);
}

static void run_random_batch(struct batch *batch, uint64_t *random)
{
    uint32_t channel = (uint32_t)random_below(random, 2);
    uint64_t tag = random_next(random);

    if (on_gpu(batch->image.mode))
        draw_drivers(batch, random);
    for (int r = 0; r < batch->ranks; r++) {
        batch->team->ranks[r].call.channel = channel;
        batch->team->ranks[r].call.tag = tag;
    }
    batch->blocking = random_below(random, 4) == 0;
    batch->first_rank = (int)random_below(random, (size_t)batch->ranks);
    batch->lateness = random_below(random, 3) ? 0 : random_below(random, CORDEE_MS(3));
    for (size_t left = 1 + random_below(random, 12); left;) {
        enum form form = (enum form)random_below(random, FORM_COUNT);
        size_t bytes = draw_bytes(random);

        if (!is_offered(form, batch->team->ranks[0].mode))
            continue;
        batch_add(batch, spec_of(form, bytes, random_next(random) >> 32));
        left--;
    }
    batch_run(batch);
}

/* CORDEE_TEST_SEED chooses other sequences. */
TEST_WITHIN(300, BOTH_BACKENDS, random_sequences_match_the_reference)
{
    const char *seed = getenv("CORDEE_TEST_SEED");
    uint64_t random = seed ? strtoull(seed, NULL, 0) : 1;
    const int world_sizes[] = {2, 3, 4 + (int)random_below(&random, 4)};

    for (size_t w = 0; w < COUNT_OF(world_sizes); w++) {
        struct batch *batch = batch_open(mode, world_sizes[w], &(cordee_options){.channels = 2});

        for (int i = 0; i < 80; i++)
            run_random_batch(batch, &random);
        batch_close(batch);
    }
}

#define CHAIN 9

static cordee_status issue_chain(struct rank *rank, const cordee_call *call, void *job)
{
    for (int i = 0; i < CHAIN; i++)
        CD_TRY(issue_job(rank, call, job));
    return CORDEE_OK;
}

static void check_chain(struct batch *batch, cordee_dtype type, size_t count)
{
    struct job *job = batch_add(batch, (struct spec){.form = FORM_ALLREDUCE,
                                                     .type = type,
                                                     .reduction = CORDEE_SUM,
                                                     .count = count,
                                                     .in_place = true});

    batch_load(batch);
    team_run(batch->team, issue_chain, job, CORDEE_OK);
    /* Checking does the last link. */
    for (int i = 1; i < CHAIN; i++) {
        solve_reduction(job);
        for (const struct operands *o = job->operands; o < job->operands + job->ranks; o++)
            memcpy(o->in, image_expected(&batch->image, o->out), count * ref_size(type));
    }
    batch_check(batch);
    batch_clear(batch);
}

/* A launch may begin before the one before it has ended, and must not read ahead of it. */
TEST_IN(BOTH_BACKENDS, a_call_sees_the_output_of_the_last)
{
    struct batch *batch = batch_open_here(mode, 3, NULL);

    for (enum mode driver = mode; driver <= MODE_GRAPH; driver = next_driver(driver)) {
        batch_use(batch, driver);
        for (size_t count = 5; count < 100000; count *= 7) {
            check_chain(batch, CORDEE_BF16, count);
            check_chain(batch, CORDEE_U32, count);
        }
    }
    batch_close(batch);
}

/* Every word is an epoch that is soon to come, or was just used. */
static void fill_with_epochs(struct job *job, uint64_t epoch, size_t shift)
{
    for (const struct operands *o = job->operands; o < job->operands + job->ranks; o++)
        for (size_t i = 0; i < o->count; i++)
            ref_set_bits(o->type, o->in, i, epoch + (i / 4 + shift) % 64);
}

TEST_IN(BOTH_BACKENDS, payloads_never_pass_for_epochs)
{
    static const size_t sizes[] = {KIB(600), 64, KIB(40), KIB(4), KIB(10), 8};
    struct batch *batch = batch_open_here(mode, 2, NULL);

    /* The early rank polls scratch that the calls before have filled. */
    batch->lateness = CD_US(300);
    for (size_t i = 0; i < 30 * COUNT_OF(sizes); i++) {
        struct spec spec = {.form = i % 5 ? FORM_ALLREDUCE : FORM_ALLGATHER, .seed = i};
        cordee_header header = {.size = sizeof(header)};

        if (on_gpu(mode))
            batch_use(batch, i / 30 % 2 ? MODE_STREAM : MODE_RESIDENT);
        expect_ok(cordee_get_header(batch->team->groups[0], 0, 0, &header));
        spec.type = i % 7 < 5 ? CORDEE_U32 : CORDEE_U64;
        spec.reduction = i % 2 ? CORDEE_MAX : CORDEE_SUM;
        spec.count = sizes[i % COUNT_OF(sizes)] / ref_size(spec.type);
        /* A GPU's header may lag, but the calls made are a floor. */
        fill_with_epochs(batch_add(batch, spec), cd_max(header.epoch, i), i);
        batch->first_rank = (int)(i / 3);
        batch_run(batch);
    }
    batch_close(batch);
}

/* A batch with its own copy of the ranks, which hold its graphs. */
static struct batch *record(const struct team *team, enum mode mode, int calls, size_t count)
{
    struct batch *batch = batch_open_alone(mode, team->size);
    size_t bytes = sizeof(*team) + (size_t)team->size * sizeof(*team->ranks);

    for (int i = 0; i < calls; i++)
        batch_add(batch, (struct spec){.form = FORM_ALLREDUCE,
                                       .type = CORDEE_F32,
                                       .reduction = CORDEE_SUM,
                                       .count = count,
                                       .in_place = i % 2});
    batch->team = memcpy(test_alloc(bytes), team, bytes);
    batch_load(batch);
    for (int r = 0; r < team->size; r++) {
        batch->team->ranks[r].mode = mode;
        rank_prepare(&batch->team->ranks[r], issue_batch, batch);
    }
    return batch;
}

static void replay(struct batch *batch, uint64_t *random)
{
    int first = (int)random_below(random, (size_t)batch->ranks);

    for (const struct job *job = batch->jobs; job < batch->jobs + batch->count; job++)
        for (int r = 0; r < batch->ranks; r++)
            random_fill(random, CORDEE_F32, job->operands[r].in, job->spec.count, false);
    image_upload(&batch->image);
    for (int r = 0; r < batch->ranks; r++)
        rank_start(&batch->team->ranks[(first + r) % batch->ranks]);
    team_finish(batch->team, CORDEE_OK);
    batch_check(batch);
    expect(!batch->wrong, "the result is wrong");
}

static void erase(struct batch *batch)
{
    for (int r = 0; r < batch->ranks; r++) {
        batch->team->ranks[r].group = NULL;
        rank_leave(&batch->team->ranks[r]);
    }
    batch_clear(batch);
    batch_close(batch);
}

/* Odd and even numbers of calls, so that each graph starts on either of the two buffers. */
TEST_WITHIN(300, ON_GRAPH, ten_thousand_replays_are_right)
{
    struct team *team = team_create(mode, 2, &(cordee_options){.timeout = CORDEE_SECONDS(5)});
    struct batch *small = record(team, mode, 3, 129), *medium = record(team, mode, 2, 1280);
    struct batch *large = record(team, mode, 1, 200000), *eager = record(team, MODE_STREAM, 1, 700);
    uint64_t random = 1;

    for (int i = 0; i < 10000; i++) {
        size_t draw = random_below(&random, 200);

        test_context("replay %d", i);
        replay(draw == 0 ? large : draw < 70 ? medium : small, &random);
        if (draw % 8 == 1)
            replay(eager, &random);
    }
    erase(small);
    erase(medium);
    erase(large);
    erase(eager);
    team_destroy(team);
}
