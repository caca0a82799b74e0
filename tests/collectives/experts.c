/* SPDX-License-Identifier: Apache-2.0 */
/* Dispatch and combine: their plan, their limits and their faults. table.c has the usual shapes. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/collectives/rig/batch.h"
#include "tests/support/buffer.h"

#define RANKS 3
#define EACH_LAYOUT() for (enum form form = FORM_BY_RANK; form <= FORM_BY_EXPERT; form++)

/* Long enough for a simulated GPU on a busy machine. */
static const cordee_options patient = {.timeout = CORDEE_SECONDS(60)};

/* ---- Plans ---- */

struct planner {
    cordee_group *group;
    cordee_plan plan;
    cordee_status status;
    char error[256];
};

static void *make_plan(void *context)
{
    struct planner *planner = context;

    planner->status = cordee_plan_experts(planner->group, &planner->plan, 0);
    snprintf(planner->error, sizeof(planner->error), "%s", cordee_last_error());
    return NULL;
}

static void make_plans(const struct team *team, cordee_plan common, cordee_plan last,
                       struct planner *planners)
{
    pthread_t threads[RANKS];

    for (int r = 0; r < RANKS; r++) {
        planners[r] = (struct planner){team->groups[r], .plan = r == RANKS - 1 ? last : common};
        expect(!pthread_create(&threads[r], NULL, make_plan, &planners[r]), "no thread");
    }
    for (int r = 0; r < RANKS; r++)
        pthread_join(threads[r], NULL);
}

static void expect_all(const struct planner *planners, int count, cordee_status status,
                       const char *words)
{
    for (int r = 0; r < count; r++) {
        ck_assert_int_eq(planners[r].status, status);
        expect_contains(planners[r].error, words);
        ck_assert_uint_eq(planners[r].plan.state_bytes, 0);
    }
}

TEST_IN(BOTH_BACKENDS, ranks_agree_on_a_plan_or_all_are_refused)
{
    const cordee_plan good = {sizeof(good), CORDEE_LAYOUT_RANK, .experts = 8,
                              .picks = 2,   .max_tokens = 4,    .payload_bytes = {6},
                              .width = 3,   .type = CORDEE_BF16};
    static const uint32_t firsts[] = {0, 3, 6, 8};
    struct team *team = team_create(mode, RANKS, &patient);
    struct planner planners[RANKS];
    cordee_plan odd = good;

    odd.width = 5;
    make_plans(team, good, odd, planners);
    expect_all(planners, RANKS, CORDEE_ERR_REFUSED, "plan.width is 3 on rank 0 and 5 on rank 2");

    odd = good;
    odd.picks = CORDEE_MAX_PICKS + 1;
    make_plans(team, good, odd, planners);
    expect_all(planners, RANKS, CORDEE_ERR_REFUSED, "plan.picks is 2 on rank 0 and 33 on rank 2");
    make_plans(team, odd, odd, planners);
    expect_all(planners, RANKS, CORDEE_ERR_INVALID, "plan.picks is 33; it must be from 1 to 32");

    odd.size = 0;
    make_plans(team, good, odd, planners);
    expect_all(planners, RANKS - 1, CORDEE_ERR_REFUSED, "rank 2 has a plan");
    expect_all(&planners[RANKS - 1], 1, CORDEE_ERR_INVALID, "plan.size");

    make_plans(team, good, good, planners);
    for (int r = 0; r < RANKS; r++) {
        expect_ok(planners[r].status);
        ck_assert_uint_eq(planners[r].plan.first_expert, firsts[r]);
        ck_assert_uint_eq(planners[r].plan.local_experts, firsts[r + 1] - firsts[r]);
        ck_assert_uint_gt(planners[r].plan.state_bytes, 0);
    }
    team_destroy(team);
}

/* ---- Shapes ---- */

static struct spec layer(enum form form, cordee_dtype type, size_t slots, size_t width,
                         uint32_t experts, uint32_t picks)
{
    return (struct spec){.form = form,
                         .type = type,
                         .count = width,
                         .rows = slots,
                         .seed = 2 + slots + width,
                         .experts = experts,
                         .picks = picks};
}

TEST_WITHIN(300, BOTH_BACKENDS, layers_are_right_at_every_limit)
{
    struct batch *batch = batch_open(mode, RANKS, &patient);

    EACH_LAYOUT() {
        struct spec widest = layer(form, CORDEE_F32, 1, CORDEE_MAX_ROW_BYTES / 4, 4, 3);

        widest.second_payload = CORDEE_MAX_ROW_BYTES;
        batch_add(batch, widest);
        batch_add(batch, layer(form, CORDEE_F16, 3, 1, CORDEE_MAX_EXPERTS, CORDEE_MAX_PICKS));
        batch_add(batch, layer(form, CORDEE_BF16, 2, 4100, 2, CORDEE_MAX_PICKS));
        batch_add(batch, layer(form, CORDEE_BF16, CORDEE_MAX_TOKENS, 1, 1, 1));
        batch_add(batch, layer(form, CORDEE_F32, 0, 8, CORDEE_MAX_EXPERTS, 1));
    }
    batch_close(batch);
}

/* Of 8 ranks with 2 blocks, each block has 575 KiB a round for each peer. */
TEST_WITHIN(300, ON_HOST | ON_STREAM, rows_and_tokens_may_exceed_the_scratch)
{
    cordee_options options = patient;
    struct batch *batch;

    options.max_blocks = 2;
    batch = batch_open(mode, 8, &options);
    batch_add(batch, layer(FORM_BY_EXPERT, CORDEE_F32, 2, 4700, 3, CORDEE_MAX_PICKS));
    batch_add(batch, layer(FORM_BY_RANK, CORDEE_F32, 5, 50000, 3, 1));
    batch_close(batch);
}

/* On a stream these have routines of their own, which must pair with the resident kernel's. */
TEST_WITHIN(300, ON_STREAM, a_few_aligned_tokens_are_right_whichever_routine_each_rank_takes)
{
    static const int sizes[] = {1, 2, 3, 8};
    cordee_options options = patient;

    options.max_blocks = 2;
    options.link_gbs = 1000;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct batch *batch = batch_open(mode, sizes[i], &options);

        for (size_t k = 0; k < 6; k++) {
            struct spec spec = layer(FORM_BY_RANK, (cordee_dtype)(CORDEE_F32 + k % 3), 1 + k % 2,
                                     k < 3 ? 264 : 2048, 16, k < 2 ? CORDEE_MAX_PICKS : 3);

            spec.second_payload = k % 3 ? 48 : 0;
            spec.padded = k == 3;
            batch->team->ranks[sizes[i] - 1].mode = k < 4 ? mode : MODE_RESIDENT;
            batch_add(batch, spec);
            batch_run(batch);
        }
        batch_close(batch);
    }
}

TEST_WITHIN(900, ON_GRAPH, a_real_model_is_right)
{
    static const size_t tokens[] = {1, 8, 32, 128};

    for (int ranks = 2; ranks <= 8; ranks *= 2) {
        struct batch *batch = batch_open(mode, ranks, &patient);

        for (size_t i = 0; i < COUNT_OF(tokens); i++) {
            struct spec spec = layer(FORM_BY_RANK, CORDEE_BF16, tokens[i], 7168, 256, 8);

            spec.seed = 2 + i;
            spec.second_payload = i % 2 ? 7168 / 128 * sizeof(float) : 0;
            batch_add(batch, spec);
        }
        batch_add(batch, layer(FORM_BY_EXPERT, CORDEE_BF16, 1, 7168, 256, 8));
        batch_add(batch, layer(FORM_BY_EXPERT, CORDEE_BF16, 16, 7168, 16, 8));
        batch_close(batch);
    }
}

TEST_WITHIN(300, ON_GRAPH, layers_are_right_through_host_memory)
{
    cordee_options options = patient;
    struct batch *batch;

    options.transport = CORDEE_TRANSPORT_STAGED;
    batch = batch_open(mode, RANKS, &options);
    EACH_LAYOUT()
        for (cordee_dtype type = CORDEE_F32; type <= CORDEE_BF16; type++) {
            batch_add(batch, layer(form, type, 1, 24, 7, 3));
            batch_add(batch, layer(form, type, 3, 1000 + type % 2, 7, 3));
            batch_add(batch, layer(form, type, 2, 3200, 5, 6));
        }
    batch_close(batch);
}

/* ---- A plan's calls, one by one ---- */

static cordee_status issue_dispatch(struct rank *rank, const cordee_call *call, void *job)
{
    struct operands operands = job_placed(job, rank->index);

    return layer_dispatch(rank->group, &operands, call);
}

static cordee_status issue_combine(struct rank *rank, const cordee_call *call, void *job)
{
    struct operands operands = job_placed(job, rank->index);

    return layer_combine(rank->group, &operands, call);
}

static struct job *add_small(struct batch *batch, enum form form)
{
    struct spec spec = layer(form, CORDEE_BF16, 4, 40, 7, 3);

    spec.root = 1; /* which has a token in every slot */
    return batch_add(batch, spec);
}

/* The second layer runs in the middle of the first, and then the first's inputs are overwritten. */
TEST_IN(ON_HOST | ON_STREAM, a_combine_needs_only_its_own_plan)
{
    struct batch *batch = batch_open_here(mode, 2, &patient);
    struct job *jobs[] = {add_small(batch, FORM_BY_EXPERT), add_small(batch, FORM_BY_RANK)};

    batch_load(batch);
    for (int i = 0; i < 2; i++)
        team_run(batch->team, issue_dispatch, jobs[i], CORDEE_OK);
    for (int i = 0; i < 2; i++) {
        const cordee_routing *routing = &jobs[i]->operands[1].routing;
        const void *inputs[] = {routing->ids, routing->weights};
        size_t bytes = sizeof(float) * routing->tokens * jobs[i]->operands[1].plan.picks;

        for (int k = 0; k < 2; k++)
            buffer_fill(mode, image_placed(&batch->image, inputs[k]), 0, bytes);
        team_run(batch->team, issue_combine, jobs[i], CORDEE_OK);
        for (int k = 0; k < 2; k++)
            buffer_copy(mode, image_placed(&batch->image, inputs[k]), inputs[k], bytes);
    }
    batch_check(batch);
    batch_clear(batch);
    batch_close(batch);
}

TEST_IN(ON_GRAPH, a_replay_routes_by_the_ids_and_the_count_that_it_finds)
{
    struct batch *batch = batch_open_here(mode, 2, &patient);

    EACH_LAYOUT() {
        struct spec spec = layer(form, CORDEE_BF16, 4, 40, 7, 3);

        spec.padded = true;
        const cordee_routing *routing = &batch_add(batch, spec)->operands[0].routing;

        batch_load(batch);
        for (int r = 0; r < 2; r++)
            rank_prepare(&batch->team->ranks[r], issue_batch, batch);
        for (int32_t replay = 0; replay < 3; replay++) {
            *(int32_t *)routing->live_tokens = 4 - 2 * replay;
            for (int32_t i = 0; i < 12; i++)
                ((int32_t *)routing->ids)[i] = (i * (replay + 2)) % 8 - 1;
            buffer_copy(mode, batch->image.placed.start, batch->image.before, batch->image.used);
            for (int r = 0; r < 2; r++)
                rank_start(&batch->team->ranks[r]);
            team_finish(batch->team, CORDEE_OK);
            batch_check(batch);
        }
        batch_clear(batch);
    }
    batch_close(batch);
}

/* ---- Faults ---- */

static void expect_fault(struct batch *batch, int culprit, const char *words)
{
    for (int r = 0; r < batch->ranks; r++) {
        cordee_fault fault = batch_fault(batch, r);

        expect(culprit < 0 || fault.culprit == culprit, "%s", fault_text(fault).text);
        expect_contains(fault_text(fault).text, words);
    }
    batch_reset(batch);
}

/* The batch's one layer fails on every rank, and delivers nothing. */
static void expect_failure(struct batch *batch, cordee_status kind, const char *words)
{
    batch->jobs[0].failed = UINT64_MAX;
    batch_load(batch);
    batch_execute(batch, kind);
    batch_check(batch);
    batch_clear(batch);
    expect_fault(batch, 1, words);
}

TEST_IN(EVERY_DRIVER, a_bad_id_is_named_with_its_sender_and_token)
{
    struct batch *batch = batch_open(mode, 2, &patient);

    ((int32_t *)add_small(batch, FORM_BY_RANK)->operands[1].routing.ids)[3 * 2 + 1] = 7;
    expect_failure(batch, CORDEE_FAULT_BAD_ID,
                   "sent a bad expert id during expert dispatch #1 on channel 0: its token 2 picks "
                   "expert 7, which the plan does not have");
    ((int32_t *)add_small(batch, FORM_BY_EXPERT)->operands[1].routing.ids)[3 * 3 + 2] = -2;
    expect_failure(batch, CORDEE_FAULT_BAD_ID, "its token 3 picks expert -2");
    add_small(batch, FORM_BY_RANK);
    batch_close(batch);
}

TEST_IN(ON_HOST | ON_STREAM, a_live_count_beyond_the_tokens_is_a_misuse)
{
    struct batch *batch = batch_open(mode, 2, &patient);

    EACH_LAYOUT() {
        struct spec spec = layer(form, CORDEE_BF16, 4, 40, 7, 3);

        spec.padded = true;
        const cordee_routing *routing = &batch_add(batch, spec)->operands[1].routing;

        *(int32_t *)routing->live_tokens = form == FORM_BY_RANK ? (int32_t)routing->tokens + 1 : -1;
        expect_failure(batch, CORDEE_FAULT_MISUSE, "live_tokens");
    }
    batch_close(batch);
}

static void expect_zeros(enum mode mode, const struct job *job)
{
    for (const struct operands *o = job->operands; o < job->operands + job->ranks; o++)
        ck_assert(buffer_is_all(mode, image_placed(job->image, o->out), 0,
                                (size_t)o->routing.tokens * o->plan.width * 2));
}

TEST_IN(BOTH_BACKENDS, dispatch_and_combine_must_alternate)
{
    struct batch *batch = batch_open_here(mode, 2, &patient);
    struct team *team = batch->team;
    struct job *job = add_small(batch, FORM_BY_RANK);

    batch_load(batch);
    team_run(team, issue_combine, job, CORDEE_FAULT_MISUSE);
    expect_zeros(mode, job);
    expect_fault(batch, -1, "the plan has no dispatch to answer");

    team_run(team, issue_dispatch, job, CORDEE_OK);
    team_run(team, issue_dispatch, job, CORDEE_FAULT_MISUSE);
    expect_fault(batch, -1, "the plan's last dispatch has not been combined");

    /* That dispatch belongs to an earlier generation. */
    team_run(team, issue_combine, job, CORDEE_FAULT_MISUSE);
    expect_fault(batch, -1, "no dispatch to answer");

    team_run(team, issue_job, job, CORDEE_OK);
    team_run(team, issue_combine, job, CORDEE_FAULT_MISUSE);
    expect_fault(batch, -1, "no dispatch to answer");

    team_run(team, issue_dispatch, job, CORDEE_OK);
    job->operands[1].routing.tokens--;
    team_run(team, issue_combine, job, CORDEE_FAULT_MISUSE);
    expect_zeros(mode, job);
    expect_fault(batch, 1, "its dispatch had another plan, tokens or slots");

    job->operands[1].routing.tokens++;
    batch_close(batch);
}

static cordee_status combine_own(struct rank *rank, const cordee_call *call, void *jobs)
{
    return issue_combine(rank, call, (struct job *)jobs + rank->index);
}

TEST_IN(ON_HOST | ON_STREAM, ranks_that_answer_different_dispatches_are_a_mismatch)
{
    struct batch *batch = batch_open_here(mode, 2, &patient);

    add_small(batch, FORM_BY_RANK);
    add_small(batch, FORM_BY_RANK);
    batch_load(batch);
    for (int i = 0; i < 2; i++)
        team_run(batch->team, issue_dispatch, &batch->jobs[i], CORDEE_OK);
    team_run(batch->team, combine_own, batch->jobs, CORDEE_FAULT_MISMATCH);
    expect_fault(batch, 1, "it answers another dispatch than rank 0 does");
    batch_close(batch);
}

/* Rank 1, which is excluded, holds experts 3 and 4. */
TEST_IN(ON_HOST | ON_STREAM, a_pick_on_an_absent_rank_is_a_bad_id_unless_the_plan_drops_it)
{
    struct batch *batch = batch_open(
        mode, RANKS, &(cordee_options){.flags = CORDEE_SHRINKABLE, .timeout = patient.timeout});

    batch->absent = 1 << 1;
    batch_shrink(batch);
    EACH_LAYOUT() {
        struct spec spec = layer(form, CORDEE_F32, 40, 2000, 7, 4);

        spec.padded = true;
        batch_add(batch, spec);
        batch_run(batch);
        for (int bad = 0; bad < 2; bad++) {
            spec = layer(form, CORDEE_F32, 4, 9, 7, 1);
            spec.root = 2;
            struct job *job = batch_add(batch, spec);

            for (int r = 0; r < RANKS; r++) {
                job->operands[r].plan.flags = 0;
                for (uint32_t t = 0; t < job->operands[r].routing.tokens; t++)
                    ((int32_t *)job->operands[r].routing.ids)[t] = t % 2 ? 5 : 2;
            }
            ((int32_t *)job->operands[2].routing.ids)[3] -= bad;
            job->failed = bad ? UINT64_MAX : 0;
            batch_load(batch);
            batch_execute(batch, bad ? CORDEE_FAULT_BAD_ID : CORDEE_OK);
            batch_check(batch);
            batch_clear(batch);
        }
        ck_assert_int_eq(batch_fault(batch, 0).culprit, 2);
        expect_contains(fault_text(batch_fault(batch, 0)).text,
                        "its token 3 picks expert 4, which is on an absent rank");
        batch_shrink(batch);
    }
    batch_close(batch);
}

static void expect_invalid(cordee_status status, const char *words)
{
    expect_status(status, CORDEE_ERR_INVALID);
    expect_contains(cordee_last_error(), words);
}

/* arguments.c has those of a dispatch, which checks the plan in the same way. */
TEST(a_combine_refuses_bad_arguments_by_name)
{
    struct batch *batch = batch_open_here(mode, 1, NULL);
    const struct operands *o = add_small(batch, FORM_BY_EXPERT)->operands;
    cordee_group *group = batch->team->groups[0];
    const cordee_plan *plan = &o->plan;

    expect_invalid(cordee_plan_experts(group, NULL, 0), "plan is NULL");
    expect_invalid(cordee_dispatch(group, plan, NULL, NULL), "routing is NULL");
    expect_invalid(cordee_combine(group, NULL, o->in, o->out, 4, 4, NULL), "plan is NULL");
    expect_invalid(cordee_combine(group, plan, NULL, o->out, 4, 4, NULL), "in is NULL");
    expect_invalid(cordee_combine(group, plan, o->in, NULL, 4, 4, NULL), "out is NULL");
    expect_invalid(cordee_combine(group, plan, o->in, o->in, 4, 4, NULL), "out and in overlap");
    expect_invalid(cordee_combine(group, plan, o->in, plan->state, 1, 4, NULL), "plan.state and");
    expect_invalid(cordee_combine(group, plan, o->in, o->out, 5, 4, NULL), "tokens is 5");
    expect_invalid(cordee_combine(group, plan, o->in, o->out, 4, 6, NULL), "slots is 6");
    batch_close(batch);
}
