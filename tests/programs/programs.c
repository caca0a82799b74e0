/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Random legal programs end, and give the reference's values. CORDEE_TEST_SEED is the first
 * program's seed, and CORDEE_TEST_PROGRAMS says how many follow from it.
 *
 * Ranks are processes, so each has its own hardware queues, and may synchronise or capture while
 * its peers wait for it.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/programs/program.h"
#include "tests/support/ranks.h"

/* Each program has a limit, which is longer than the timeout, so the test needs none. */
#define PROGRAM_SECONDS 40
#define NO_LIMIT 1000000

struct series {
    uint64_t first, count;
    enum variant variant;
    struct board board;
};

static uint64_t setting(const char *name, uint64_t usual)
{
    const char *text = getenv(name);
    char *end = NULL;
    uint64_t value = text ? strtoull(text, &end, 10) : usual;

    expect(value && (!end || !*end), "%s is \"%s\", not a number from 1", name, text);
    return value;
}

static void run_series(struct rank *rank, void *context)
{
    struct series *series = context;

    for (uint64_t i = 0; i < series->count; i++) {
        struct program *program =
            program_generate(series->first + i, rank->mode, rank->world_size, series->variant);

        alarm(PROGRAM_SECONDS);
        series->board.seed = program->seed;
        program_run(program, rank->index, &series->board);
        note_meet(&series->board.meetings, (uint32_t)rank->world_size);
        free(program);
    }
}

/* False if an UNORDERED program went wrong. */
static bool run(enum mode mode, uint64_t first, uint64_t count, enum variant variant)
{
    struct series *series = test_shared(sizeof(*series));
    int processes = on_gpu(mode) ? 3 : MAX_RANKS, status = 0;
    struct ranks ranks;

    series->first = setting("CORDEE_TEST_SEED", first);
    series->count = setting("CORDEE_TEST_PROGRAMS", count);
    series->variant = variant;
    /* A post can overtake a call that waits only if their streams have a hardware queue each. */
    test_choose_queues(variant == ONE_QUEUE ? "1" : "32");
    if (variant != ONE_QUEUE)
        unsetenv("SIMULATED_QUEUES"); /* it never gives a destroyed stream's queue to the next */
    series->board.name = test_group_name();
    ranks_start(&ranks, mode, processes, NULL, run_series, series);
    for (int left = processes; left > 0 && status == 0; left--)
        expect(wait(&status) > 0, "a rank is missing");
    if (status == 0 || (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_CAUGHT))
        return status == 0;
    program_print(program_generate(series->board.seed, mode, processes, series->variant),
                  series->board.reached, stderr);
    ck_abort_msg("a process %s in the program with CORDEE_TEST_SEED=%" PRIu64,
                 WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM ? "hung" : "crashed",
                 series->board.seed);
}

TEST_WITHIN(NO_LIMIT, ON_HOST | ON_STREAM, every_value_is_right)
{
    run(mode, 1, on_gpu(mode) ? 3 : 10, PLAIN);
}

TEST_WITHIN(NO_LIMIT, ON_HOST | ON_STREAM, a_cancel_leaves_right_values_or_zeros_until_the_reset)
{
    run(mode, 2001, on_gpu(mode) ? 2 : 5, CANCELLED);
}

/* Work that waits then holds up other streams' work, such as the launch of a parked kernel. */
TEST_WITHIN(NO_LIMIT, ON_STREAM, streams_may_share_a_hardware_queue)
{
    run(mode, 1001, 2, ONE_QUEUE);
}

TEST_WITHIN(NO_LIMIT, ON_STREAM, they_go_wrong_without_order)
{
    expect(!run(mode, 1, 4, UNORDERED), "the programs do not depend on Cordee's order");
}
