/* SPDX-License-Identifier: Apache-2.0 */
/* The resident driver: its ring, gates and done words, and an engine that parks. */
#include "tests/collectives/rig/batch.h"
#include "tests/support/buffer.h"

#define RANKS 2

/* Long enough for a call that wrongly went ahead to have ended, and for an engine to park. */
#define A_WHILE CORDEE_MS(30)

struct words {
    uint32_t gate, done;
};

static struct job *add_sum(struct batch *batch, size_t count, uint64_t seed)
{
    return batch_add(batch, (struct spec){.form = FORM_ALLREDUCE,
                                          .type = CORDEE_F32,
                                          .reduction = CORDEE_SUM,
                                          .count = count,
                                          .seed = seed});
}

static void start_rank(struct batch *batch, int index)
{
    struct rank *rank = &batch->team->ranks[index];

    rank_prepare(rank, issue_batch, batch);
    rank_start(rank);
}

static void conclude(struct batch *batch, cordee_status wanted)
{
    team_finish(batch->team, wanted);
    batch_check(batch);
    batch_clear(batch);
}

/* Makes no call to the library, which must therefore get on by itself. */
static void await_word(enum mode mode, const uint32_t *word, uint32_t value)
{
    for (uint64_t start = cd_now(); word_load(mode, word) != value; cd_sleep(CD_US(200)))
        expect(cd_now() - start < TEST_TIMEOUT, "the done word is %u, and never became %u",
               word_load(mode, word), value);
}

/* Starts a sum in which rank 0 is behind a closed gate, with the wrong input in place. */
static struct job *start_gated(struct batch *batch, struct words *words, uint32_t closed,
                               uint32_t gate_value)
{
    enum mode mode = batch->image.mode;
    struct rank *gated = &batch->team->ranks[0];
    struct job *job = add_sum(batch, 3000, gate_value);

    batch_load(batch);
    test_context("a gate at %#x that opens at %#x", closed, gate_value);
    buffer_copy(mode, words, &(struct words){.gate = closed}, sizeof(*words));
    buffer_fill(mode, job_placed(job, 0).in, 0xff, job->spec.count * sizeof(float));
    gated->call.gate = &words->gate;
    gated->call.gate_value = gate_value;
    gated->call.done = &words->done;
    gated->call.done_value = ~gate_value;
    for (int r = 0; r < RANKS; r++)
        start_rank(batch, r);
    return job;
}

static void give_input(const struct job *job)
{
    buffer_copy(job->image->mode, job_placed(job, 0).in, job->operands[0].in,
                job->spec.count * sizeof(float));
}

static void check_gate(struct batch *batch, struct words *words, uint32_t closed, uint32_t value,
                       uint32_t opened)
{
    enum mode mode = batch->image.mode;
    struct job *job = start_gated(batch, words, closed, value);

    cd_sleep(A_WHILE);
    for (int r = 0; r < RANKS; r++)
        expect_status(cordee_test(batch->team->groups[r], batch->team->ranks[r].ticket),
                      CORDEE_AGAIN);
    ck_assert_uint_eq(word_load(mode, &words->done), 0);
    give_input(job);
    word_store(mode, &words->gate, opened);
    await_word(mode, &words->done, ~value);
    conclude(batch, CORDEE_OK);
}

/* One stream produces the input, opens the gate, waits for the done word and takes the output. */
static void check_producer_and_consumer(struct batch *batch, struct words *words)
{
    const size_t bytes = 3000 * sizeof(float);
    char *staged = buffer_alloc(MODE_RESIDENT, 2 * bytes), *taken = staged + bytes;
    void *stream = batch->team->ranks[0].stream, *out;
    struct job *job;

    /* The driver may copy with a kernel, which it could not load while a rank waits. */
    gpu_copy(taken, staged, bytes);
    job = start_gated(batch, words, 0, 1);
    out = job_placed(job, 0).out;
    gpu_copy(staged, job->operands[0].in, bytes);
    gpu_delay(stream, CORDEE_MS(3));
    gpu_copy_on(stream, job_placed(job, 0).in, staged, bytes);
    gpu_store(stream, &words->gate, 1);
    gpu_await(stream, &words->done, ~1u);
    gpu_copy_on(stream, taken, out, bytes);
    gpu_drain(stream);
    team_finish(batch->team, CORDEE_OK);
    /* What the consumer took is what gets checked. */
    gpu_copy(out, taken, bytes);
    conclude(batch, CORDEE_OK);
    buffer_free(MODE_RESIDENT, staged);
}

static void check_gate_that_stays_closed(struct batch *batch, struct words *words)
{
    struct job *job;

    for (int r = 0; r < RANKS; r++)
        batch->team->ranks[r].call.timeout = CORDEE_MS(100);
    job = start_gated(batch, words, 0, 9);
    job->failed = UINT64_MAX;
    give_input(job);
    await_word(batch->image.mode, &words->done, ~9u);
    conclude(batch, CORDEE_FAULT_TIMEOUT);
}

TEST_IN(BOTH_BACKENDS, gates_hold_a_call_and_done_words_end_it)
{
    struct batch *batch = batch_open_here(mode, RANKS, NULL);
    struct words *words = buffer_alloc(mode, sizeof(*words));

    check_gate(batch, words, 0, 1, 1);
    check_gate(batch, words, 6, 7, 100);
    check_gate(batch, words, UINT32_MAX - 1, 2, 3);
    check_gate(batch, words, INT32_MAX, 0x80000001, 0x80000001);
    if (on_gpu(mode))
        check_producer_and_consumer(batch, words);
    check_gate_that_stays_closed(batch, words);
    batch_close(batch);
    buffer_free(mode, words);
}

TEST_IN(BOTH_BACKENDS, a_full_ring_says_again)
{
    struct team *team = team_create(mode, RANKS, NULL);
    cordee_ticket tickets[RANKS][CORDEE_MAX_QUEUED], spare = 0;
    cordee_call call = {.size = sizeof(call)};

    /* Again and again, so that the ring wraps and a call that was put off leaves no trace. */
    for (int lap = 0; lap < 3; lap++) {
        for (int r = 0; r < RANKS; r++) {
            for (int i = 0; i < CORDEE_MAX_QUEUED; i++) {
                call.ticket = &tickets[r][i];
                expect_ok(cordee_barrier(team->groups[r], &call));
            }
            if (r > 0)
                continue;
            call.ticket = &spare;
            expect_status(cordee_barrier(team->groups[0], &call), CORDEE_AGAIN);
            expect_status(cordee_test(team->groups[0], tickets[0][0]), CORDEE_AGAIN);
        }
        for (int r = 0; r < RANKS; r++) {
            expect_ok(cordee_wait(team->groups[r], tickets[r][CORDEE_MAX_QUEUED - 1]));
            for (int i = 0; i < CORDEE_MAX_QUEUED; i++)
                expect_ok(cordee_test(team->groups[r], tickets[r][i]));
        }
        team_run(team, issue_barrier, NULL, CORDEE_OK);
    }
    team_destroy(team);
}

/* Submits each job a little later after the last than the one before. */
static void sweep_gaps(struct batch *batch, uint64_t first_gap, uint64_t step)
{
    for (uint64_t i = 0; i < BATCH_JOBS; i++)
        add_sum(batch, 500, first_gap + i * step);
    batch_load(batch);
    for (int i = 0; i < batch->count; i++) {
        uint64_t gap = batch->jobs[i].spec.seed, ended = cd_now();

        test_context("a call %.3f ms after the last", (double)gap / 1e6);
        while (cd_now() - ended < gap)
            continue;
        team_run(batch->team, issue_job, &batch->jobs[i], CORDEE_OK);
    }
    conclude(batch, CORDEE_OK);
}

/* Rank 0's engine outstays its welcome in the first call, with the rest still in its ring. */
static void work_unattended(struct batch *batch, uint32_t *done)
{
    enum mode mode = batch->image.mode;

    for (uint64_t i = 0; i < BATCH_JOBS; i++)
        add_sum(batch, 2000, i);
    batch_load(batch);
    test_context("work that nobody waits for");
    buffer_fill(mode, done, 0, RANKS * sizeof(*done));
    for (int r = 0; r < RANKS; r++) {
        struct rank *rank = &batch->team->ranks[r];

        cd_sleep(A_WHILE);
        rank->call.done = &done[r];
        for (int i = 0; i < batch->count; i++) {
            rank->call.done_value = (uint32_t)i + 1;
            rank_prepare(rank, issue_job, &batch->jobs[i]);
            rank_start(rank);
        }
        rank->call.done = NULL;
    }
    for (int r = 0; r < RANKS; r++)
        await_word(mode, &done[r], BATCH_JOBS);
    conclude(batch, CORDEE_OK);
}

TEST_IN(BOTH_BACKENDS, an_engine_that_parks_loses_no_work)
{
    struct batch *batch = batch_open_here(mode, RANKS, NULL);
    uint32_t *done = buffer_alloc(mode, RANKS * sizeof(*done));

    /* Coarsely from nothing, then finely round the millisecond for which an idle engine lingers. */
    sweep_gaps(batch, 0, CD_US(40));
    for (uint64_t i = 0; i < 4; i++)
        sweep_gaps(batch, CD_US(940 + 30 * i), 625);

    add_sum(batch, 500, 0);
    batch_load(batch);
    test_context("calls without a break, for many times the engine's residence");
    for (uint64_t start = cd_now(); cd_now() - start < CORDEE_MS(150);)
        team_run(batch->team, issue_batch, batch, CORDEE_OK);
    conclude(batch, CORDEE_OK);

    work_unattended(batch, done);
    batch_close(batch);
    buffer_free(mode, done);
}
