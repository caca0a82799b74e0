/* SPDX-License-Identifier: Apache-2.0 */
/* Under weak memory results are right, and go wrong once a fence is narrowed or taken out. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/links/rig.h"

#define BYTES KIB(40) /* goes in bulk, and takes two blocks to put */
#define SOUND_ROUNDS 5
#define MOST_ROUNDS 500

static struct team *team;
static struct load load;
static void *symmetric[3];
static cordee_symmetric handles[3];

static void open_team(enum mode mode, int ranks, size_t bytes)
{
    need_simulated_gpus(ranks);
    setenv("SIMULATED_SEED", "1", 0);
    team = team_create(mode, ranks, &(cordee_options){.link_gbs = 1, .max_blocks = 2});
    load = load_of(team, bytes);
    share_buffers(team, bytes, symmetric, handles);
}

static void run(issue_fn *issue)
{
    load.salt++;
    for (int r = 0; r < team->size; r++)
        load_fill(&load, &team->ranks[r]);
    team_run(team, issue, &load, CORDEE_OK);
}

static bool all_hold(unsigned senders, unsigned times)
{
    bool right = true;

    for (int r = 0; r < team->size; r++)
        right &= load_holds(&load, &team->ranks[r], load.out[r], senders, times);
    return right;
}

/* The one line of a file in kernels/ that has this text. */
static int line_of(const char *file, const char *text)
{
    char path[PATH_MAX], line[256];
    int found = 0;

    snprintf(path, sizeof(path), KERNELS "/%s", file);
    FILE *source = fopen(path, "re");

    expect(source, "cannot read %s", path);
    for (int number = 1; fgets(line, sizeof(line), source); number++) {
        expect(!found || !strstr(line, text), "%s has \"%s\" twice", file, text);
        found = strstr(line, text) ? number : found;
    }
    fclose(source);
    expect(found, "%s has no \"%s\"", file, text);
    return found;
}

/* Each scope up to `widest` must be too narrow for the instruction `below` lines after the text. */
static void expect_needed(bool (*is_right)(void), const char *file, const char *text, int below,
                          enum sim_scope widest)
{
    int line = line_of(file, text) + below;

    for (enum sim_scope scope = SIM_NO_SCOPE; scope <= widest; scope++) {
        test_context("%s:%d, %s", file, line, scope ? "at GPU scope" : "taken out");
        SIMULATOR(sim_weaken)(file, line, scope);
        for (int round = 0; is_right(); round++)
            expect(round < MOST_ROUNDS, "no result went wrong");
    }
    test_context("%s:%d, as it is", file, line);
    SIMULATOR(sim_weaken)(NULL, 0, SIM_NO_SCOPE);
    for (int round = 0; round < SOUND_ROUNDS; round++)
        expect(is_right(), "a result went wrong");
}

static bool sums(void)
{
    return sum_is_right(team, &load);
}

TEST_IN(ON_STREAM, a_round_needs_its_fence_and_its_acquire)
{
    open_team(mode, 3, BYTES);
    expect_needed(sums, "cuda/routines/call.cuh", "fence();", 0, SIM_GPU);
    expect_needed(sums, "cuda/routines/call.cuh", "acquire(flag)", 0, SIM_GPU);
}

static cordee_status issue_send(struct rank *rank, const cordee_call *call, void *unused)
{
    const cordee_transfer transfers[] = {{CORDEE_RECEIVE, 1, load.out[0], load.bytes},
                                         {CORDEE_SEND, 0, load.in[1], load.bytes}};

    cordee_ticket ticket = 0;
    cordee_call ticketed = *call;

    (void)unused;
    ticketed.ticket = &ticket;
    expect_ok(cordee_sendrecv(rank->group, &transfers[rank->index], 1, &ticketed));
    return cordee_stream_wait(rank->group, ticket, rank->stream);
}

static bool sends(void)
{
    run(issue_send);
    return load_holds(&load, &team->ranks[0], load.out[0], 1 << 1, 1);
}

TEST_IN(ON_STREAM, a_pipe_needs_its_fence_and_its_acquire)
{
    open_team(mode, 2, KIB(100)); /* more than one move, since the last has other fences */
    expect_needed(sends, "cuda/routines/pipe.cuh", "fence();", 0, SIM_GPU);
    expect_needed(sends, "cuda/routines/pipe.cuh", "limit = acquire(", 0, SIM_GPU);
    /* Posted, so that the progress kernel moves them. */
    team->ranks[0].call.flags = team->ranks[1].call.flags = CORDEE_ASYNC;
    expect_needed(sends, "cuda/routines/pipe.cuh", "fence();", 0, SIM_GPU);
}

static cordee_status issue_put(struct rank *rank, const cordee_call *call, void *unused)
{
    (void)unused;
    if (rank->index)
        return cordee_symmetric_put(handles[1], 0, 0, load.in[1], BYTES, 0, call);
    expect_ok(cordee_symmetric_wait(handles[0], 1, 0, call));
    gpu_use(0);
    gpu_copy_on(rank->stream, load.out[0], symmetric[0], BYTES);
    return CORDEE_OK;
}

static bool puts_whole(void)
{
    run(issue_put);
    return load_holds(&load, &team->ranks[0], load.out[0], 1 << 1, 1);
}

/* GPU scope would do there, since the last block fences again. */
TEST_IN(ON_STREAM, a_put_needs_each_blocks_fence)
{
    open_team(mode, 2, BYTES);
    expect_needed(puts_whole, "cuda/routines/transfer.cuh", "every block's copy before", 1,
                  SIM_NO_SCOPE);
}

static cordee_reduction second_reduction;

/* The second call offers what the first has just written. */
static cordee_status issue_chain(struct rank *rank, const cordee_call *call, void *unused)
{
    int r = rank->index;

    (void)unused;
    expect_ok(cordee_allreduce(rank->group, load.in[r], symmetric[r], BYTES / 4, CORDEE_F32,
                               CORDEE_SUM, call));
    return cordee_allreduce(rank->group, symmetric[r], load.out[r], BYTES / 4, CORDEE_F32,
                            second_reduction, call);
}

static bool reads_in_place(void)
{
    run(issue_chain);
    return all_hold(3, second_reduction == CORDEE_SUM ? 2 : 1);
}

TEST_IN(ON_STREAM, an_offer_needs_its_fence_and_its_acquire)
{
    open_team(mode, 2, BYTES);
    second_reduction = CORDEE_SUM;
    expect_needed(reads_in_place, "cuda/routines/window.cuh", "what earlier kernels wrote", 0,
                  SIM_GPU);
    expect_needed(reads_in_place, "cuda/routines/window.cuh", "acquire(&words[0])", 0, SIM_GPU);
    second_reduction = CORDEE_AVG;
    expect_needed(reads_in_place, "cuda/routines/window.cuh", "the source's contents", 0, SIM_GPU);
}

/* The host looks as soon as it hears that the call has ended. */
static bool completes(void)
{
    float *seen = test_alloc(BYTES);
    bool right;

    load.salt++;
    for (int r = 0; r < 2; r++)
        load_fill(&load, &team->ranks[r]);
    for (int r = 0; r < 2; r++) {
        rank_prepare(&team->ranks[r], issue_sum, &load);
        rank_start(&team->ranks[r]);
    }
    expect_ok(rank_finish(&team->ranks[0]));
    memcpy(seen, load.out[0], BYTES);
    expect_ok(rank_finish(&team->ranks[1]));
    right = load_holds(&load, &team->ranks[0], seen, 3, 1);
    gpu_synchronize();
    free(seen);
    return right;
}

TEST_IN(ON_RESIDENT, a_completion_needs_the_tallys_release_and_its_own_fence)
{
    open_team(mode, 2, BYTES);
    gpu_use(0);
    load.out[0] = gpu_alloc(ALLOC_PINNED, BYTES);
    expect_needed(completes, "cuda/resident.cu", "add_release(", 0, SIM_NO_SCOPE);
    expect_needed(completes, "cuda/resident.cu", "if (failed || far)", 1, SIM_GPU);
}
