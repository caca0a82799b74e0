/* SPDX-License-Identifier: Apache-2.0 */
#include "tests/collectives/rig/batch.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shm/atomic.h"

/* A batch that has grown past this runs, which keeps its three images in the cache. */
#define FULL MIB(4)

struct facts facts_of(const struct rank *rank)
{
    struct facts facts = {{.size = sizeof(cordee_info)},
                          on_gpu(rank->mode) ? gpu_cache_bytes() : 0};

    expect_ok(cordee_get_info(rank->group, &facts.info));
    return facts;
}

static struct batch *new_batch(enum mode mode, int ranks, bool shared)
{
    struct batch *batch = test_alloc(sizeof(*batch));

    batch->ranks = ranks;
    batch->driven = cd_all_ranks(ranks);
    image_open(&batch->image, mode, shared);
    return batch;
}

struct batch *batch_open_alone(enum mode mode, int ranks)
{
    struct batch *batch = new_batch(mode, ranks, false);

    /* The image has all ranks' buffers. */
    if (on_gpu(mode) && gpu_count() > 1)
        gpu_open_to_peers();
    return batch;
}

static struct batch *open_team(enum mode mode, int ranks, const cordee_options *base, bool here)
{
    struct batch *batch = here ? batch_open_alone(mode, ranks) : new_batch(mode, ranks, true);
    cordee_options options = base ? *base : (cordee_options){0};

    /* A real GPU is not slowed by a busy machine, and a hang there should cost little. */
    if (on_gpu(mode) && !options.timeout)
        options.timeout = CORDEE_SECONDS(getenv("SIMULATED_GPUS") ? 60 : 5);
    test_context("creating %d ranks", ranks);
    if (here) {
        batch->team = team_create(mode, ranks, &options);
        batch->facts = facts_of(batch->team->ranks);
    } else {
        processes_start(batch, &options);
    }
    return batch;
}

struct batch *batch_open(enum mode mode, int ranks, const cordee_options *base)
{
    return open_team(mode, ranks, base, !getenv("CORDEE_TEST_PROCESSES") || ranks > MOST_PROCESSES);
}

struct batch *batch_open_here(enum mode mode, int ranks, const cordee_options *base)
{
    return open_team(mode, ranks, base, true);
}

/* Takes a step wherever the ranks are. */
static void take(struct batch *batch, batch_step *step)
{
    if (batch->processes)
        processes_run(batch, step);
    else
        step(batch);
}

void batch_close(struct batch *batch)
{
    int wrong;

    batch_run(batch);
    wrong = batch->wrong;
    test_context("destroying %d ranks", batch->ranks);
    if (batch->processes)
        processes_finish(batch);
    if (batch->team)
        team_destroy(batch->team);
    image_close(&batch->image);
    free(batch);
    expect(!wrong, "%d jobs were wrong; the first of each kind is shown above", wrong);
}

enum mode next_driver(enum mode mode)
{
    return on_gpu(mode) ? mode + 1 : MODE_COUNT;
}

void batch_use(struct batch *batch, enum mode mode)
{
    batch_run(batch);
    for (int r = 0; r < batch->ranks; r++)
        batch->team->ranks[r].mode = mode;
}

/* Those that this copy of the batch drives. */
static uint64_t members_of(const struct batch *batch)
{
    return batch->driven & ~batch->absent;
}

static int list_members(const struct batch *batch, cordee_group **groups)
{
    int count = 0;

    CD_EACH_RANK(r, members_of(batch))
        groups[count++] = batch->team->groups[r];
    return count;
}

static void shrink(struct batch *batch)
{
    cordee_group *groups[CORDEE_MAX_RANKS];

    if (members_of(batch))
        expect_ok(cordee_shrink(groups, list_members(batch, groups), batch->absent, 0));
}

void batch_shrink(struct batch *batch)
{
    take(batch, shrink);
}

static void reset(struct batch *batch)
{
    cordee_group *groups[CORDEE_MAX_RANKS];

    expect_ok(cordee_reset(groups, list_members(batch, groups), 0));
}

void batch_reset(struct batch *batch)
{
    take(batch, reset);
}

cordee_fault batch_fault(const struct batch *batch, int rank)
{
    return batch->processes ? processes_fault(batch, rank) : rank_fault(&batch->team->ranks[rank]);
}

struct job *batch_add(struct batch *batch, struct spec spec)
{
    if (batch->team && (batch->count == BATCH_JOBS || batch->image.used > FULL))
        batch_run(batch);
    job_plan(&batch->jobs[batch->count], &batch->image, batch->ranks, batch->absent, &spec);
    return &batch->jobs[batch->count++];
}

void batch_add_forms(struct batch *batch, size_t bytes, uint64_t *seed)
{
    for (enum form form = 0; form < FORM_COUNT; form++)
        if (is_offered(form, batch->team->ranks[0].mode))
            batch_add(batch, spec_of(form, bytes, ++*seed));
}

static cordee_status issue_jobs(struct rank *rank, const cordee_call *call, const struct job *jobs,
                                int count)
{
    cordee_status first = CORDEE_OK;

    if (rank->mode == MODE_DEVICE)
        return device_launch(rank, call, jobs, count);
    for (const struct job *job = jobs; job < jobs + count; job++) {
        struct operands operands = job_placed(job, rank->index);
        cordee_status status = CORDEE_OK;

        if (!job_lacks(job, rank->index))
            status = form_call(job->spec.form, rank->group, &operands, call);
        expect(status == CORDEE_OK || CORDEE_IS_FAULT(status), "rank %d: %s: '%s': %s", rank->index,
               spec_text(&job->spec).text, cordee_status_name(status), cordee_last_error());
        if (first == CORDEE_OK)
            first = status;
    }
    return first;
}

cordee_status issue_job(struct rank *rank, const cordee_call *call, void *job)
{
    return issue_jobs(rank, call, job, 1);
}

cordee_status issue_batch(struct rank *rank, const cordee_call *call, void *context)
{
    struct batch *batch = context;

    return issue_jobs(rank, call, batch->jobs, batch->count);
}

static enum mode mode_of(const struct batch *batch, int rank)
{
    return batch->team ? batch->team->ranks[rank].mode : batch->image.mode;
}

/* Such as "3 ranks, cuda-graph and cuda-stream, blocking". */
static struct spec_text batch_text(const struct batch *batch)
{
    struct spec_text text;
    enum mode first = mode_of(batch, 0), other = first;

    for (int r = 1; r < batch->ranks && other == first; r++)
        other = mode_of(batch, r);
    snprintf(text.text, sizeof(text.text), "%d ranks, %s%s%s%s", batch->ranks, mode_name(first),
             other == first ? "" : " and ", other == first ? "" : mode_name(other),
             batch->blocking ? ", blocking" : "");
    return text;
}

static void describe(const struct batch *batch)
{
    test_context("%s: %d jobs, from (%s) to (%s)", batch_text(batch).text, batch->count,
                 spec_text(&batch->jobs[0].spec).text,
                 spec_text(&batch->jobs[batch->count - 1].spec).text);
}

static void load(struct batch *batch)
{
    describe(batch);
    if (mode_of(batch, __builtin_ctzll(batch->driven)) == MODE_DEVICE)
        device_load();
    image_upload(&batch->image);
}

void batch_load(struct batch *batch)
{
    take(batch, load);
}

static void *block(void *context)
{
    struct rank *rank = context;

    rank->issued = rank->issue(rank, &rank->call, rank->context);
    return NULL;
}

static void start(struct batch *batch)
{
    pthread_t threads[CORDEE_MAX_RANKS];
    int started = 0;

    for (int i = 0; i < batch->ranks; i++) {
        struct rank *rank = &batch->team->ranks[(batch->first_rank + i) % batch->ranks];

        if (!(members_of(batch) & cd_bit(rank->index)))
            continue;
        if (i == batch->ranks - 1 && batch->lateness)
            cd_sleep(batch->lateness);
        if (batch->blocking && rank->mode <= MODE_RESIDENT)
            expect(!pthread_create(&threads[started++], NULL, block, rank), "no thread");
        else
            rank_start(rank);
    }
    while (started)
        pthread_join(threads[--started], NULL);
}

static void prepare(struct batch *batch)
{
    CD_EACH_RANK(r, members_of(batch))
        rank_prepare(&batch->team->ranks[r], issue_batch, batch);
}

void batch_prepare(struct batch *batch)
{
    take(batch, prepare);
}

static void play(struct batch *batch)
{
    cordee_status statuses[CORDEE_MAX_RANKS];

    start(batch);
    CD_EACH_RANK(r, members_of(batch))
        statuses[r] = rank_finish(&batch->team->ranks[r]);
    CD_EACH_RANK(r, members_of(batch)) {
        if (statuses[r] == batch->wanted)
            continue;
        /* The first job that this reports is the one that failed, and the rest follow from it. */
        if (batch->driven == cd_all_ranks(batch->ranks))
            batch_check(batch);
        ck_abort_msg("rank %d ended with '%s', not '%s' (%s)", r, cordee_status_name(statuses[r]),
                     cordee_status_name(batch->wanted),
                     rank_fault_text(&batch->team->ranks[r]).text);
    }
    if (members_of(batch) && mode_of(batch, __builtin_ctzll(members_of(batch))) == MODE_DEVICE)
        device_expect_returns(batch->wanted != CORDEE_OK);
}

void batch_play(struct batch *batch, cordee_status wanted)
{
    batch->wanted = wanted;
    take(batch, play);
}

void batch_execute(struct batch *batch, cordee_status wanted)
{
    batch_prepare(batch);
    batch_play(batch, wanted);
}

static void download_changes(struct batch *batch)
{
    image_download_changes(&batch->image);
}

static void download(struct batch *batch)
{
    if (!batch->processes) {
        image_download(&batch->image);
        return;
    }
    describe(batch);
    memcpy(batch->image.seen, batch->image.before, batch->image.used);
    processes_run(batch, download_changes);
}

void batch_check(struct batch *batch)
{
    uint64_t *reported = &batch->reported[mode_of(batch, 0)];
    char complaint[256];

    download(batch);
    for (const struct job *job = batch->jobs; job < batch->jobs + batch->count; job++) {
        if (job_is_right(job, complaint, sizeof(complaint)))
            continue;
        batch->wrong++;
        if (!(*reported >> job->spec.form & 1))
            printf("wrong %s: %s%s:\n      %s\n", batch_text(batch).text,
                   spec_text(&job->spec).text, job->failed ? ", failing" : "", complaint);
        *reported |= UINT64_C(1) << job->spec.form;
        if (batch->team && !job->failed &&
            batch_fault(batch, __builtin_ctzll(members_of(batch))).kind != CORDEE_OK)
            break;
    }
}

void batch_clear(struct batch *batch)
{
    while (batch->count)
        job_free(&batch->jobs[--batch->count]);
    batch->image.used = 0;
}

void batch_run(struct batch *batch)
{
    if (!batch->count)
        return;
    batch_load(batch);
    batch_execute(batch, CORDEE_OK);
    batch_check(batch);
    batch_clear(batch);
}
