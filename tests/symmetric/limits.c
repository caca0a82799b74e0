/* SPDX-License-Identifier: Apache-2.0 */
/* The checker under load, and at the ends of its rings, cells and locks. */
#include "tests/symmetric/rig/stage.h"

static const struct step handshake[] = {
    {.block = 0, .deed = STORE},
    {.block = 0, .deed = ADD, .word = 1, .order = CORDEE_RELEASE, .scope = CORDEE_SCOPE_DEVICE},
    {.block = 1, .deed = ADD, .word = 1, .order = CORDEE_ACQUIRE, .scope = CORDEE_SCOPE_DEVICE},
    {.block = 1, .deed = LOAD},
};

/* A right handshake, in the middle of which the producer makes other releases. */
static void shake_hands(struct stage *stage, int releases)
{
    struct step steps[MAX_STEPS] = {handshake[0], handshake[1]};

    for (int i = 0; i < releases; i++) {
        steps[2 + i] = handshake[1];
        steps[2 + i].word = 2;
    }
    memcpy(&steps[2 + releases], &handshake[2], 2 * sizeof(*steps));
    stage_next_scene(stage);
    stage_play(stage, steps, 4 + releases);
}

TEST_IN(BOTH_BACKENDS, blocks_that_run_side_by_side_pass_a_counter_barrier)
{
    uint32_t rounds = on_gpu(mode) ? 20 : 200;
    struct stage stage = stage_open(mode, 1, NULL);

    ck_assert_uint_eq(stage_crowd(&stage, STAGE_BLOCKS, 128, rounds, CORDEE_ACQ_REL), 0);
    stage_expect(&stage, CORDEE_VERDICT_CLEAN, NULL);
    test_context("the barrier has no acquire");
    stage.scene = STAGE_WORDS / 2;
    stage_crowd(&stage, STAGE_BLOCKS, 128, 2, CORDEE_RELEASE);
    stage_expect(&stage, CORDEE_VERDICT_RACY, NULL);
    stage_close(&stage);
}

TEST_IN(BOTH_BACKENDS, a_million_releases_do_not_overflow)
{
    /* A GPU thread is slow, so there they come from several blocks of one kernel. */
    uint32_t blocks = on_gpu(mode) ? STAGE_BLOCKS : 1, rounds = 1000000 / blocks;
    struct stage stage = stage_open(mode, 1, &(cordee_race_config){.ranks = 1});
    struct step unordered[] = {handshake[0], handshake[3]};

    stage.scene = STAGE_WORDS / 2;
    stage_crowd(&stage, blocks, 1, rounds, ONLY_RELEASE);
    ck_assert_uint_eq(
        word_load(mode, (uint32_t *)stage.checked.buffers[0] + stage.scene + CROWD_DATA), rounds);
    stage.scene = 0;
    shake_hands(&stage, 0);
    stage_expect(&stage, CORDEE_VERDICT_CLEAN, NULL);
    stage_next_scene(&stage);
    stage_play(&stage, unordered, 2);
    stage_expect(&stage, CORDEE_VERDICT_RACY, NULL);
    stage_close(&stage);
}

TEST_IN(BOTH_BACKENDS, an_overrun_ring_is_inconclusive)
{
    struct stage stage = stage_open(mode, 1, &(cordee_race_config){.ring = 8});

    shake_hands(&stage, 7);
    stage_expect(&stage, CORDEE_VERDICT_CLEAN, NULL);
    shake_hands(&stage, 8);
    stage_expect(&stage, CORDEE_VERDICT_INCONCLUSIVE, "CORDEE_RACE_RING");
    stage_close(&stage);
}

TEST_IN(BOTH_BACKENDS, a_lock_that_is_never_given_back_is_inconclusive)
{
    struct stage stage = stage_open(mode, 1, &(cordee_race_config){.lock_timeout = CORDEE_MS(50)});
    struct cd_cell *cells = info_of(stage.checked.buffers[0]).shadow;
    struct step steps[] = {
        {.deed = STORE, .value = 5}, {.deed = LOAD}, {.deed = WAIT, .word = 1, .value = 1}};

    /* What a process leaves that is killed in the middle of an access. */
    word_store(mode, &cells->lock, CD_LOCK_HELD);
    stage_play(&stage, steps, 3);
    expect(steps[1].result == 5, "the accesses were not made");
    expect(!steps[2].result, "a wait for a word that nobody set succeeded");
    stage_expect(&stage, CORDEE_VERDICT_INCONCLUSIVE, "dead or stopped");
    stage_close(&stage);
}

/* Every block reads a word, and then one writes it. Gives the readers that are reported. */
static uint64_t sample_readers(uint64_t seed)
{
    struct stage stage =
        stage_open(MODE_HOST, 1, &(cordee_race_config){.blocks = 32, .seed = seed});
    struct step steps[MAX_STEPS];
    cordee_race_report report;
    uint64_t readers = 0;

    for (uint32_t i = 0; i < MAX_STEPS; i++)
        steps[i] = (struct step){.block = i, .deed = i + 1 < MAX_STEPS ? LOAD : STORE};
    stage_play(&stage, steps, MAX_STEPS);
    while (stage_report(&stage, &report))
        readers |= UINT64_C(1) << report.earlier.block;
    ck_assert_int_eq(__builtin_popcountll(readers), 4);
    ck_assert_uint_eq(stage_summary(&stage, 0).sampled, MAX_STEPS - 5);
    stage_close(&stage);
    return readers;
}

TEST(the_seed_decides_which_of_many_readers_are_kept)
{
    uint64_t first = sample_readers(1), ever = first;

    ck_assert_uint_eq(sample_readers(1), first);
    for (uint64_t seed = 2; seed <= 16; seed++)
        ever |= sample_readers(seed);
    expect(__builtin_popcountll(ever) > 20, "sixteen seeds kept only the readers %#llx",
           (unsigned long long)ever);
}

TEST(a_full_ring_of_reports_keeps_the_first_and_counts_the_rest)
{
    struct stage stage = stage_open(mode, 1, NULL);
    cordee_race_report report;
    int taken = 0;

    for (uint32_t i = 0; i <= 300; i++)
        stage_play(&stage,
                   &(struct step){.block = i % 3 + i / 3 % 2 * 3,
                                  .deed = i / 6 % 2 ? STORE : WRITE_BYTES,
                                  .value = 4},
                   1);
    cordee_race_summary summary = stage_summary(&stage, 0);
    while (stage_report(&stage, &report))
        expect(taken++ || report.later.block == 1, "the oldest report was lost");
    ck_assert_int_eq(taken, 256);
    ck_assert_uint_eq(summary.races, 300);
    ck_assert_uint_eq(summary.dropped, 44);
    stage_play(&stage, &(struct step){.block = 7, .deed = LOAD}, 1);
    expect(stage_report(&stage, &report), "the ring took no report after it was emptied");
    stage_close(&stage);
}
