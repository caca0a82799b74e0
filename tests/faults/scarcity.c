/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Each allocation and system call of a control operation runs out of memory in turn. The operation
 * either gets over it, or ends at once in one verdict, leaks nothing and works when tried again.
 */
#include <string.h>
#include <unistd.h>

#include "tests/faults/rig/libc.h"
#include "tests/faults/rig/system.h"

#define RANKS 3
#define NEWCOMER 2

struct drill {
    struct cast *cast;
    act_fn *operation;
    uint64_t actors;
    void (*before)(struct cast *cast); /* or NULL; `after` must undo it and the operation */
    void (*after)(struct cast *cast);
    bool spares_notes; /* another drill fails the same sends and receives */

    int victim;
    bool victim_is_hub;
    int function;
    uint32_t nth;

    uint32_t unspent; /* of the countdown */
    int64_t blocks[RANKS];
};

/* Shared with the ranks. */
static struct drill *drill;

/* Keeps count of the heap blocks that an act leaves. */
static cordee_status metered(act_fn *act, struct rank *rank, struct part *part)
{
    int64_t before = libc_blocks();
    cordee_status status = act(rank, part);

    drill->blocks[rank->index] += libc_blocks() - before;
    return status;
}

static cordee_status act_operate(struct rank *rank, struct part *part)
{
    return metered(drill->operation, rank, part);
}

static cordee_status act_operate_badly(struct rank *rank, struct part *part)
{
    libc_sabotage(drill->function, drill->nth, rank->options.name);
    cordee_status status = act_operate(rank, part);

    drill->unspent = libc_restore();
    return status;
}

static cordee_status act_leave(struct rank *rank, struct part *part)
{
    return metered(act_destroy, rank, part);
}

static cordee_status act_rejoin(struct rank *rank, struct part *part)
{
    rank->options.flags = CORDEE_REPLACEMENT;
    return act_join(rank, part);
}

static void start_in_order(struct cast *cast)
{
    uint64_t others = drill->actors & ~RANK(drill->victim);

    for (int turn = 0; turn < 2; turn++) {
        if (turn == !drill->victim_is_hub)
            cue(cast, RANK(drill->victim), act_operate_badly, 0);
        else
            cue(cast, others, act_operate, 0);
        eventually(turn || count_files(test_directory()) ||
                   (drill->victim_is_hub && has_answered(cast, drill->victim)));
    }
}

/* Peers that the victim never met go on waiting, so each rank that fails tries again by itself. */
static bool finish_with_retries(struct cast *cast)
{
    uint64_t waiting = drill->actors, failed = 0, began = cd_now();
    struct part verdict = {0};

    for (; waiting; cd_sleep(CD_US(300))) {
        expect(cd_now() - began < PROMPTLY, "ranks %#x still wait; the verdict was: %s",
               (unsigned)waiting, verdict.error);
        CD_EACH_RANK(rank, waiting) {
            const struct part *part = &cast->parts[rank];

            if (!has_answered(cast, rank))
                continue;
            if (part->status == CORDEE_OK) {
                waiting &= ~RANK(rank);
                continue;
            }
            verdict = failed ? verdict : *part;
            expect(!(failed & RANK(rank)), "rank %d failed again: %s", rank, part->error);
            expect(part->status == CORDEE_ERR_MEMORY && strstr(part->error, "memory"),
                   "rank %d hides the cause: %s", rank, part->error);
            ck_assert_str_eq(part->error, verdict.error);
            failed |= RANK(rank);
            cue(cast, RANK(rank), act_operate, 0);
        }
    }
    expect(!failed || failed & RANK(drill->victim), "only its peers failed: %s", verdict.error);
    return failed;
}

/* Gives whether the operation had to be tried again. */
static bool rehearse(struct cast *cast)
{
    if (drill->before)
        drill->before(cast);
    test_context("call %u of %s() on rank %d, as a %s", drill->nth, libc_functions[drill->function],
                 drill->victim, drill->victim_is_hub ? "hub" : "guest");
    start_in_order(cast);
    bool failed = finish_with_retries(cast);

    drill->after(cast);
    return failed;
}

static bool is_spared(const char *function)
{
    return drill->spares_notes && strstr(function, "msg");
}

/* Gives the number of calls whose failure was fatal. */
static int fail_each_call(int victim, bool as_hub)
{
    struct cast *cast = drill->cast;
    struct usage usage[RANKS];
    int64_t blocks[RANKS];
    int regions = count_regions(cast->crew.name.text), failures = 0;

    drill->victim = victim;
    drill->victim_is_hub = as_hub;
    memcpy(blocks, drill->blocks, sizeof(blocks));
    for (int rank = 0; rank < RANKS; rank++)
        usage[rank] = usage_of(cast->crew.pids[rank]);
    for (drill->function = 0; libc_functions[drill->function]; drill->function++) {
        const char *function = libc_functions[drill->function];

        drill->unspent = is_spared(function);
        for (drill->nth = 1; !drill->unspent; drill->nth++)
            failures += rehearse(cast);
        test_context("after failures of %s() on rank %d", function, victim);
        for (int rank = 0; rank < RANKS; rank++) {
            expect_usage(cast->crew.pids[rank], usage[rank]);
            ck_assert_int_eq(drill->blocks[rank], blocks[rank]);
        }
        ck_assert_int_eq(count_regions(cast->crew.name.text), regions);
        ck_assert_int_eq(count_files(test_directory()), 0);
    }
    return failures;
}

static void ignore_fault(const cordee_fault *fault, void *context)
{
    (void)fault, (void)context;
}

static struct cast *open_drill(struct drill plan)
{
    drill = test_shared(sizeof(*drill));
    *drill = plan;
    /* A callback needs one more thread. */
    drill->cast = cast_open(MODE_HOST, RANKS, &(cordee_options){.on_fault = ignore_fault});
    return drill->cast;
}

static void step(struct cast *cast)
{
    cast_stage(cast, MODE_HOST, 1, 100);
    cast_step(cast);
}

static void step_and_leave(struct cast *cast)
{
    step(cast);
    play(cast, EVERYONE, act_leave, 0);
}

TEST_WITHIN(300, ON_HOST, set_up_survives_each_call_failing)
{
    struct cast *cast = open_drill((struct drill){
        .operation = act_join, .actors = cd_all_ranks(RANKS), .after = step_and_leave});

    play(cast, EVERYONE, act_destroy, 0);
    ck_assert_int_gt(fail_each_call(0, true), 30);
    ck_assert_int_gt(fail_each_call(1, false), 25);
    cast_close(cast);
}

TEST_WITHIN(300, ON_HOST, a_reset_survives_each_call_failing)
{
    struct cast *cast = open_drill(
        (struct drill){.operation = act_reset, .actors = cd_all_ranks(RANKS), .after = step});

    ck_assert_int_gt(fail_each_call(2, true), 8);
    ck_assert_int_gt(fail_each_call(0, false), 6);
    cast_close(cast);
}

static void suspend(struct cast *cast)
{
    play(cast, EVERYONE, act_suspend, 0);
}

TEST_WITHIN(300, ON_HOST, a_resume_survives_each_call_failing)
{
    struct cast *cast = open_drill((struct drill){.operation = act_resume,
                                                  .actors = cd_all_ranks(RANKS),
                                                  .before = suspend,
                                                  .after = step,
                                                  .spares_notes = true});

    ck_assert_int_gt(fail_each_call(1, true), 15);
    cast_close(cast);
}

static void vacate(struct cast *cast)
{
    play(cast, RANK(NEWCOMER), act_leave, 0);
}

static cordee_status act_come_back(struct rank *rank, struct part *part)
{
    return metered(act_rejoin, rank, part);
}

static void vacate_and_rejoin(struct cast *cast)
{
    vacate(cast);
    play(cast, RANK(NEWCOMER), act_come_back, 0);
}

static cordee_status act_take_back(struct rank *rank, struct part *part)
{
    return metered(act_replace, rank, part);
}

static void replace(struct cast *cast)
{
    play(cast, EVERYONE, act_take_back, 0);
    step(cast);
}

TEST_WITHIN(300, ON_HOST, a_replacement_survives_each_call_failing)
{
    struct cast *cast = open_drill((struct drill){
        .operation = act_rejoin, .actors = RANK(NEWCOMER), .before = vacate, .after = replace});

    ck_assert_int_gt(fail_each_call(NEWCOMER, true), 10);
    drill->operation = act_replace;
    drill->actors = cd_all_ranks(RANKS);
    drill->before = vacate_and_rejoin;
    drill->after = step;
    drill->spares_notes = true;
    ck_assert_int_gt(fail_each_call(NEWCOMER, false), 12);
    cast_close(cast);
}

/* A rank that fails before it has met the others must not leave them waiting for it. */
TEST(ranks_of_one_thread_fail_together)
{
    struct usage usage = usage_of(getpid());
    struct group_name name = test_group_name();
    cordee_options options[2];
    int failures = 0;

    for (int rank = 0; rank < 2; rank++)
        options[rank] = (cordee_options){.size = sizeof(*options),
                                         .name = name.text,
                                         .rank = rank,
                                         .world_size = 2,
                                         .backend = CORDEE_BACKEND_HOST,
                                         .setup_timeout = 2 * PROMPTLY};
    for (int function = 0; libc_functions[function]; function++) {
        uint32_t unspent = strstr(libc_functions[function], "msg") != NULL;

        for (uint32_t nth = 1; !unspent; nth++) {
            cordee_group *groups[2] = {NULL};

            test_context("call %u of %s()", nth, libc_functions[function]);
            int64_t blocks = libc_blocks();
            uint64_t began = cd_now();

            libc_sabotage(function, nth, name.text);
            cordee_status status = cordee_create_all(options, 2, groups);
            unspent = libc_restore();
            failures += status != CORDEE_OK;
            expect(status == CORDEE_OK || (status == CORDEE_ERR_MEMORY && !groups[0] && !groups[1]),
                   "%s", cordee_last_error());
            cordee_destroy(groups[0]);
            cordee_destroy(groups[1]);
            expect(libc_blocks() == blocks, "heap memory leaks");
            ck_assert_uint_lt(cd_now() - began, PROMPTLY);
            expect_usage(getpid(), usage);
            ck_assert_int_eq(count_regions(name.text) + count_files(test_directory()), 0);
        }
    }
    ck_assert_int_gt(failures, 40);
}
