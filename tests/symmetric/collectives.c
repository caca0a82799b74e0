/* SPDX-License-Identifier: Apache-2.0 */
/* Collectives that read their peers' symmetric buffers in place. */
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/routines/device_channel.h"
#include "service/group/group.h"
#include "service/group/window.h"
#include "tests/support/layer.h"
#include "tests/symmetric/rig/memory.h"

/* Enough for the bulk path. The second count leaves every share ragged. */
static const size_t counts[] = {200000, 200001};

#define HALF (7 * MIB)

enum form {
    ALLREDUCE,
    ALLREDUCE_IN_PLACE,
    REDUCE,
    REDUCESCATTER,
    ALLGATHER,
    ALLGATHER_IN_PLACE,
    BROADCAST_IN_PLACE,
    ALLTOALL,
    COMBINE,
    FORMS
};

struct trial {
    struct spread spread;
    enum form form;
    size_t half; /* of a buffer: inputs lie in the first, and outputs in the second */
    size_t count;
    size_t skew; /* each rank's buffers start this much later than the one before's */
    struct layer layers[CORDEE_MAX_GPU_RANKS];
};

/* Small whole numbers, so that any order of summing gives the same. */
static float input_of(int rank, size_t i)
{
    return (float)((i * 7 + (size_t)rank * 131) % 1021);
}

static float *in_of(const struct trial *trial, int rank)
{
    return offset_by(trial->spread.buffers[rank], trial->skew * (size_t)rank);
}

static float *out_of(const struct trial *trial, int rank)
{
    bool in_place = trial->form == ALLREDUCE_IN_PLACE || trial->form == ALLGATHER_IN_PLACE ||
                    trial->form == BROADCAST_IN_PLACE;

    return offset_by(in_of(trial, rank), in_place ? 0 : trial->half);
}

static cordee_status issue(struct rank *rank, const cordee_call *call, void *context)
{
    const struct trial *trial = context;
    float *in = in_of(trial, rank->index), *out = out_of(trial, rank->index);
    size_t count = trial->count;
    const struct layer *layer = &trial->layers[rank->index];

    switch (trial->form) {
    case COMBINE:
        expect_ok(cordee_dispatch(rank->group, &layer->plan, &layer->routing, call));
        return cordee_combine(rank->group, &layer->plan, in, out, layer->routing.tokens,
                              layer->routing.slots, call);
    case REDUCE:
        return cordee_reduce(rank->group, in, out, count, CORDEE_F32, CORDEE_SUM, 1, call);
    case REDUCESCATTER:
        return cordee_reducescatter(rank->group, in, out, count, CORDEE_F32, CORDEE_SUM, call);
    case ALLGATHER:
        return cordee_allgather(rank->group, in, out, count, CORDEE_F32, call);
    case ALLGATHER_IN_PLACE:
        return cordee_allgather(rank->group, in + count * (size_t)rank->index, out, count,
                                CORDEE_F32, call);
    case BROADCAST_IN_PLACE:
        return cordee_broadcast(rank->group, in, out, count, CORDEE_F32, 1, call);
    case ALLTOALL:
        return cordee_alltoall(rank->group, in, out, count, CORDEE_F32, call);
    default:
        return cordee_allreduce(rank->group, in, out, count, CORDEE_F32, CORDEE_SUM, call);
    }
}

static size_t outputs_of(const struct trial *trial, int rank)
{
    if (trial->form == ALLGATHER || trial->form == ALLGATHER_IN_PLACE || trial->form == ALLTOALL)
        return trial->count * (size_t)trial->spread.count;
    return trial->form == REDUCE && rank != 1 ? 0 : trial->count;
}

static float expected(const struct trial *trial, int rank, size_t i)
{
    size_t own = trial->count * (size_t)rank, within = i % trial->count;
    int sender = (int)(i / trial->count);
    float sum = 0;

    if (trial->form == ALLGATHER || trial->form == ALLTOALL)
        return input_of(sender, trial->form == ALLTOALL ? own + within : within);
    if (trial->form == ALLGATHER_IN_PLACE || trial->form == BROADCAST_IN_PLACE)
        return input_of(trial->form == BROADCAST_IN_PLACE ? 1 : sender, i);
    for (int peer = 0; peer < trial->spread.count; peer++)
        sum += input_of(peer, trial->form == REDUCESCATTER || trial->form == COMBINE ? own + i : i);
    return sum;
}

/* Says how many outputs were wrong, over all ranks. */
static size_t run(struct team *team, struct trial *trial)
{
    enum mode mode = team->ranks->mode;
    size_t total = trial->count * (size_t)(trial->form <= REDUCE ? 1 : team->size), wrong = 0;
    float *values = calloc(total, sizeof(*values));

    ck_assert_ptr_nonnull(values);
    test_context("form %d of %zu elements, skew %zu, %d ranks, in %s", trial->form, trial->count,
                 trial->skew, team->size, mode_name(mode));
    for (int rank = 0; rank < team->size; rank++) {
        for (size_t i = 0; i < total; i++)
            values[i] = input_of(rank, i);
        buffer_fill(mode, out_of(trial, rank), 0xff, total * sizeof(*values));
        buffer_copy(mode, in_of(trial, rank), values, total * sizeof(*values));
        if (trial->form == COMBINE)
            trial->layers[rank] = layer_open(&team->ranks[rank], trial->count);
    }
    team_run(team, issue, trial, CORDEE_OK);
    for (int rank = 0; rank < team->size; rank++) {
        size_t outputs = outputs_of(trial, rank);

        buffer_copy(mode, values, out_of(trial, rank), total * sizeof(*values));
        for (size_t i = 0; i < outputs; i++)
            wrong += values[i] != expected(trial, rank, i);
        if (trial->form == COMBINE)
            layer_close(&team->ranks[rank], &trial->layers[rank]);
    }
    free(values);
    return wrong;
}

TEST_IN(BOTH_BACKENDS, every_form_is_right_in_place_and_when_offsets_differ)
{
    static const int sizes[] = {2, 3, 8};

    for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
        struct team *team = team_create(mode, sizes[i], NULL);
        struct trial trial = {.spread = spread_open(team->ranks, sizes[i], 0, 2 * HALF),
                              .half = HALF};

        for (int variant = 0; variant < 3 * FORMS; variant++) {
            trial.form = variant % FORMS;
            trial.count = counts[variant / FORMS == 1];
            trial.skew = variant / FORMS == 2 ? 256 : 0;
            for (int rank = 0; rank < team->size && on_gpu(mode); rank++)
                team->ranks[rank].mode = (variant + rank) % 2 ? MODE_STREAM : mode;
            ck_assert_uint_eq(run(team, &trial), 0);
        }
        spread_close(&trial.spread);
        team_destroy(team);
    }
}

/* On so slow a link, MIDDLING elements lie between one shot of packets and bulk. */
static const cordee_options slow_link = {.link_gbs = 1};
#define MIDDLING 6000

static void sum_in_every_way(enum mode mode, int ranks, const cordee_options *options, size_t count)
{
    struct team *team = team_create(mode, ranks, options);
    size_t half = (count / MIB + 1) * MIB * sizeof(float);
    struct trial trial = {.spread = spread_open(team->ranks, ranks, 0, 2 * half), .half = half};

    for (int variant = 0; variant < 8; variant++) {
        trial.form = variant % 2 ? ALLREDUCE_IN_PLACE : ALLREDUCE;
        trial.count = count + (variant / 2 == 2);
        trial.skew = variant / 2 == 3 ? 256 : 0;
        for (int rank = 0; rank < ranks && on_gpu(mode); rank++)
            team->ranks[rank].mode = (variant / 2 + rank) % 2 ? MODE_STREAM : mode;
        ck_assert_uint_eq(run(team, &trial), 0);
    }
    spread_close(&trial.spread);
    team_destroy(team);
}

TEST_IN(BOTH_BACKENDS, a_middling_sum_is_right_whether_or_not_it_is_pulled)
{
    for (int ranks = 1; ranks <= 5; ranks++)
        sum_in_every_way(mode, ranks, &slow_link, MIDDLING);
}

/* Long enough for every place in the scratch to be used again. */
TEST_WITHIN(120, BOTH_BACKENDS, a_long_sum_is_right)
{
    for (int ranks = 1; ranks <= 3; ranks++)
        sum_in_every_way(mode, ranks, NULL, 9 * MIB);
}

/* Each rank is told that a decoy is its peer's buffer. Only a call that skips staging can notice.
 */
TEST_IN(BOTH_BACKENDS, no_form_is_staged)
{
    struct team *team = team_create(mode, 2, &slow_link);
    struct trial trial = {
        .spread = spread_open(team->ranks, 2, 0, 2 * HALF), .half = HALF, .count = counts[0]};
    char *decoy = buffer_alloc(mode, 2 * HALF);
    uint32_t id = (uint32_t)team->groups[0]->backend->windows[0].id;

    buffer_fill(mode, decoy, 0, 2 * HALF);
    for (int rank = 0; rank < 2; rank++) {
        char *bases[2] = {decoy, decoy};

        bases[rank] = trial.spread.buffers[rank];
        cd_window_remove(team->groups[rank], id);
        cd_window_add(team->groups[rank], id, bases, 2 * HALF);
    }
    /* The host's combine is always staged. */
    for (trial.form = 0; trial.form < (on_gpu(mode) ? FORMS : COMBINE); trial.form++)
        ck_assert_uint_gt(run(team, &trial), trial.count / 2);
    trial.form = ALLREDUCE;
    trial.count = on_gpu(mode) ? MIDDLING : trial.count;
    ck_assert_uint_gt(run(team, &trial), trial.count / 2);
    spread_close(&trial.spread);
    buffer_free(mode, decoy);
    team_destroy(team);
}

/* As if the next rank had failed after its last flag. quitting.c has the host's case for real. */
static void plant_quit(const struct team *team, int rank)
{
    enum mode mode = team->ranks[rank].mode;
    cordee_device_handle handle;
    struct cd_descriptor descriptor;

    expect_ok(cordee_get_device_handle(team->groups[rank], 0, CORDEE_DEVICE_PROTOCOL, &handle));
    buffer_copy(mode, &descriptor, handle.channel, sizeof(descriptor));
    struct cd_inbox *inbox = (struct cd_inbox *)descriptor.inboxes[rank];

    buffer_fill(mode, &inbox->quit[(rank + 1) % team->size], 1, sizeof(inbox->quit[0]));
}

TEST_IN(ON_STREAM, no_rank_succeeds_with_what_it_read_from_one_that_quit)
{
    static const struct {
        int ranks;
        enum form form;
        size_t count;
    } cases[] = {{2, ALLREDUCE, 200000}, {2, ALLREDUCE_IN_PLACE, 200000}, {2, ALLGATHER, 200000},
                 {2, COMBINE, 200000},   {3, ALLREDUCE, 200000},          {3, ALLREDUCE, MIDDLING}};

    for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
        struct team *team = team_create(mode, cases[i].ranks, &slow_link);
        struct trial trial = {.spread = spread_open(team->ranks, team->size, 0, 2 * HALF),
                              .form = cases[i].form,
                              .half = HALF,
                              .count = cases[i].count};

        ck_assert_uint_eq(run(team, &trial), 0);
        for (int rank = 0; rank < team->size; rank++) {
            if (trial.form == COMBINE)
                trial.layers[rank] = layer_open(&team->ranks[rank], trial.count);
            plant_quit(team, rank);
            expect_ok(cordee_set_timeout(team->groups[rank], CORDEE_MS(200)));
        }
        team_run(team, issue, &trial, CORDEE_FAULT_TIMEOUT);
        for (int rank = 0; rank < team->size; rank++)
            ck_assert(buffer_is_all(mode, out_of(&trial, rank), 0, trial.count * sizeof(float)));
        spread_close(&trial.spread);
        team_destroy(team);
    }
}
