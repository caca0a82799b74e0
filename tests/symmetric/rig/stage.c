/* SPDX-License-Identifier: Apache-2.0 */
#include "tests/symmetric/rig/stage.h"

#include "shm/thread.h"

#if CD_HAVE_CUDA
extern const char program_image[];
#else
static const char program_image[1];
#endif

static void configure(cordee_race_config config)
{
    config.size = sizeof(config);
    config.ranks = config.ranks ? config.ranks : STAGE_RANKS;
    config.blocks = config.blocks ? config.blocks : STAGE_BLOCKS;
    /* A loaded machine can keep a lock's holder waiting for long. */
    config.lock_timeout = config.lock_timeout ? config.lock_timeout : PROGRAM_PATIENCE;
    expect_ok(cordee_race_configure(&config));
}

static struct stage furnish(struct team *team, struct rank *ranks, int count)
{
    struct stage stage = {.mode = ranks->mode, .team = team, .ranks = ranks, .count = count};

    if (on_gpu(stage.mode)) {
        stage.play_kernel = gpu_load(program_image, "play_kernel");
        stage.crowd_kernel = gpu_load(program_image, "crowd_kernel");
        stage.pinned = gpu_alloc(ALLOC_PINNED, MAX_STEPS * sizeof(struct step));
    }
    stage.checked = spread_open(ranks, count, CORDEE_MEM_CHECKED, STAGE_WORDS * sizeof(uint32_t));
    stage.turn = spread_open(ranks, count, 0, 2 * sizeof(uint32_t));
    for (int i = 0; i < count; i++)
        expect_ok(cordee_race_get_actor(backend_of(stage.mode),
                                        device_of(stage.mode, ranks[i].index), CORDEE_RACE_PROTOCOL,
                                        &stage.actors[i]));
    return stage;
}

struct stage stage_open(enum mode mode, int ranks, const cordee_race_config *config)
{
    struct team *team = team_create(mode, ranks, NULL);

    configure(config ? *config : (cordee_race_config){0});
    return furnish(team, team->ranks, ranks);
}

struct stage stage_join(struct rank *rank)
{
    configure((cordee_race_config){.devices = on_gpu(rank->mode), .device_ranks = {rank->index}});
    expect_ok(rank_join(rank));
    return furnish(NULL, rank, 1);
}

void stage_close(struct stage *stage)
{
    spread_close(&stage->checked);
    spread_close(&stage->turn);
    if (stage->pinned)
        gpu_free(ALLOC_PINNED, stage->pinned, 0);
    if (stage->team)
        team_destroy(stage->team);
    expect_ok(cordee_race_reset());
}

void stage_next_scene(struct stage *stage)
{
    stage->scene += SCENE_WORDS;
    expect(stage->scene + SCENE_WORDS <= STAGE_WORDS, "the stage has no words left");
}

bool stage_has(const struct stage *stage, uint32_t rank)
{
    return rank - (uint32_t)stage->ranks->index < (uint32_t)stage->count;
}

static struct play play_of(const struct stage *stage, int local, struct step *steps, int count)
{
    return (struct play){.actor = stage->actors[local],
                         .steps = steps,
                         .words =
                             (uint32_t *)buffer_of(stage->checked.handles[local], 0) + stage->scene,
                         .turn = buffer_of(stage->turn.handles[local], 0),
                         .first_turn = stage->turns,
                         .count = (uint32_t)count,
                         .rank = (uint32_t)stage->ranks[local].index};
}

void stage_play(struct stage *stage, struct step *steps, int count)
{
    expect(count <= MAX_STEPS, "%d steps are too many", count);
    for (int i = 0; i < count; i++)
        steps[i].line = 0;
    if (on_gpu(stage->mode)) {
        struct play play = play_of(stage, 0, stage->pinned, count);

        memcpy(stage->pinned, steps, (size_t)count * sizeof(*steps));
        gpu_launch(stage->ranks->stream, stage->play_kernel, STAGE_BLOCKS, 1, (void *[]){&play});
        gpu_drain(stage->ranks->stream);
        memcpy(steps, stage->pinned, (size_t)count * sizeof(*steps));
    }
    for (int i = 0; i < count; i++) {
        if (!stage_has(stage, steps[i].rank))
            continue;
        if (!on_gpu(stage->mode)) {
            struct play play =
                play_of(stage, (int)steps[i].rank - stage->ranks->index, steps, count);

            play.actor.block = steps[i].block;
            take_turn(play, (uint32_t)i);
        }
        expect(steps[i].line, "step %d never had its turn", i);
    }
    stage->turns += (uint32_t)count;
}

static void *run_member(void *argument)
{
    const struct crowd *crowd = argument;

    run_crowd(*crowd, crowd->actor.block, 0, 1);
    return NULL;
}

uint32_t stage_crowd(struct stage *stage, uint32_t blocks, uint32_t threads, uint32_t rounds,
                     uint32_t order)
{
    struct crowd crowd = {.actor = stage->actors[0],
                          .words = (uint32_t *)stage->checked.buffers[0] + stage->scene,
                          .mistakes = (uint32_t *)stage->turn.buffers[0] + 1,
                          .blocks = blocks,
                          .rounds = rounds,
                          .order = order};
    struct crowd members[STAGE_BLOCKS];
    struct cd_thread runners[STAGE_BLOCKS] = {0};

    if (on_gpu(stage->mode)) {
        gpu_launch(stage->ranks->stream, stage->crowd_kernel, blocks, threads, (void *[]){&crowd});
        gpu_drain(stage->ranks->stream);
    }
    for (uint32_t block = 0; block < blocks && !on_gpu(stage->mode); block++) {
        members[block] = crowd;
        members[block].actor.block = block;
        expect_ok(cd_thread_start(&runners[block], "block", run_member, &members[block]));
    }
    for (uint32_t block = 0; block < blocks; block++)
        cd_thread_join(&runners[block]);
    return word_load(stage->mode, crowd.mistakes);
}

bool stage_report(const struct stage *stage, cordee_race_report *report)
{
    for (int i = 0; i < stage->count; i++) {
        *report = (cordee_race_report){.size = sizeof(*report)};
        cordee_status status = cordee_race_next_report(
            backend_of(stage->mode), device_of(stage->mode, stage->ranks[i].index), report);

        if (status == CORDEE_OK)
            return true;
        expect_status(status, CORDEE_AGAIN);
    }
    return false;
}

cordee_race_summary stage_summary(const struct stage *stage, int rank)
{
    cordee_race_summary summary = {.size = sizeof(summary)};

    expect_ok(
        cordee_race_get_summary(backend_of(stage->mode), device_of(stage->mode, rank), &summary));
    return summary;
}

void stage_expect(const struct stage *stage, cordee_verdict verdict, const char *doubt)
{
    cordee_race_summary summary = stage_summary(stage, stage->ranks->index);
    cordee_race_report report;
    char text[1024] = "no report";

    if (summary.verdict != verdict && stage_report(stage, &report))
        cordee_race_format_report(&report, text, sizeof(text));
    expect(summary.verdict == verdict && (doubt || !*summary.doubt),
           "the verdict is %d, and %d was wanted (doubt: '%s'; %s)", summary.verdict, verdict,
           summary.doubt, text);
    expect(!summary.unchecked, "%d accesses were not checked", (int)summary.unchecked);
    if (doubt)
        expect_contains(summary.doubt, doubt);
}

uint32_t line_of(enum deed deed)
{
    struct step step = {.deed = deed};
    uint64_t word = 0;

    perform(&step, (cordee_actor){0}, (uint32_t *)&word);
    return step.line;
}
