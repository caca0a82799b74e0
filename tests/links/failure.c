/* SPDX-License-Identifier: Apache-2.0 */
/* A GPU that fails under its peers' accesses, and the memory that a dead rank leaves on one. */
#include <stdio.h>
#include <unistd.h>

#include "kernels/cuda/driver.h"
#include "tests/links/rig.h"
#include "tests/support/layer.h"

struct scene {
    uint32_t notes;
    bool peer_fails;
};

static void await_lost_context(const struct rank *rank)
{
    while (cd_cu.cuStreamQuery(rank->stream) == CUDA_ERROR_NOT_READY)
        cd_sleep(CORDEE_MS(1));
}

/* Rank 0's kernel meets the failure first. Rank 1's GPU shows it only afterwards, if at all. */
static void lose_link(struct rank *rank, void *context)
{
    struct scene *scene = context;
    int culprit = scene->peer_fails;

    expect_ok(rank_join(rank));
    if (rank->index == 0) {
        SIMULATOR(sim_spoil_links)("0>1:failed");
        rank_prepare(rank, issue_barrier, NULL);
        rank_start(rank);
        await_lost_context(rank);
        note_post(&scene->notes);
    } else if (scene->peer_fails) {
        note_await(&scene->notes, 1);
        /* Longer than rank 0's monitor takes to look. */
        cd_sleep(CORDEE_MS(300));
        expect_ok(cordee_poison(rank->group, "its GPU is lost"));
    }
    while (cordee_check(rank->group) == CORDEE_OK)
        cd_sleep(CORDEE_MS(1));
    ck_assert_int_eq(rank_fault(rank).culprit, culprit);
    while (rank->index == 0 && cordee_check(rank->group) != CORDEE_FAULT_DEVICE)
        cd_sleep(CORDEE_MS(1));
    note_post(&scene->notes);
    note_await(&scene->notes, 3);
}

static void run_loss(enum mode mode, bool peer_fails)
{
    struct scene *scene = test_shared(sizeof(*scene));
    struct ranks ranks;

    need_simulated_gpus(2);
    scene->peer_fails = peer_fails;
    ranks_start(&ranks, mode, 2, NULL, lose_link, scene);
    ranks_finish(&ranks);
}

TEST_IN(ON_STREAM, a_rank_that_a_failed_gpu_takes_down_is_not_blamed)
{
    run_loss(mode, true);
}

TEST_IN(ON_STREAM, a_links_error_that_no_peer_owns_is_still_a_fault)
{
    run_loss(mode, false);
}

static cordee_status issue_gather(struct rank *rank, const cordee_call *call, void *context)
{
    const struct load *load = context;

    return cordee_allgather(rank->group, load->in[rank->index], load->out[rank->index],
                            load->bytes / 2, CORDEE_U8, call);
}

/* Rows of 1 KiB, whose q is the front of the output. Any finite weights will do. */
static cordee_status issue_fp8(struct rank *rank, const cordee_call *call, void *context)
{
    const struct load *load = context;
    char *out = (char *)load->out[rank->index];
    const cordee_norm norm = {.size = sizeof(norm),
                              .type = CORDEE_F32,
                              .rows = load->bytes / KIB(1),
                              .width = 256,
                              .in = load->in[rank->index],
                              .weight = load->in[rank->index],
                              .scaling = CORDEE_SCALING_ROW,
                              .q = out,
                              .scales = out + load->bytes / 4};

    return cordee_allreduce_norm(rank->group, &norm, call);
}

static struct layer layers[2];

static cordee_status issue_dispatch(struct rank *rank, const cordee_call *call, void *unused)
{
    const struct layer *layer = &layers[rank->index];

    (void)unused;
    return cordee_dispatch(rank->group, &layer->plan, &layer->routing, call);
}

/* Rank 1's GPU has sent all its flags when rank 0 first reads from it, and gets ones. */
static void die_late(enum mode mode, int ranks, size_t bytes, bool symmetric, issue_fn *issue)
{
    struct team *team = team_create(mode, ranks, &(cordee_options){.link_gbs = 1, .max_blocks = 2});
    struct load load = load_of(team, bytes);
    struct rank *reader = team->ranks;
    cordee_symmetric handles[3];

    test_context("%d ranks, %zu bytes%s", ranks, bytes, symmetric ? ", symmetric" : "");
    if (symmetric)
        share_buffers(team, bytes, (void **)load.in, handles);
    expect(sum_is_right(team, &load), "a sum is wrong");
    for (int r = 0; r < ranks && issue == issue_dispatch; r++) {
        gpu_use(r);
        layers[r] = layer_open(&team->ranks[r], bytes / sizeof(float));
    }
    SIMULATOR(sim_spoil_links)("0>1:dying");
    for (int r = 0; r < ranks; r++) {
        rank_prepare(&team->ranks[r], issue, &load);
        rank_start(&team->ranks[r]);
    }
    for (int r = 1; r < ranks; r++)
        expect_ok(rank_finish(&team->ranks[r]));
    expect_ok(cordee_set_timeout(reader->group, CORDEE_MS(100)));
    expect_status(rank_finish(reader), CORDEE_FAULT_TIMEOUT);
    ck_assert_int_eq(rank_fault(reader).culprit, 1);
    ck_assert(issue == issue_dispatch
                  ? buffer_is_all(mode, layers->routing.out_ids, 0xff,
                                  sizeof(int32_t) * 2 * 2 * layers->routing.slots)
                  : buffer_is_all(mode, load.out[0], 0, issue == issue_fp8 ? bytes / 4 : bytes));
    SIMULATOR(sim_spoil_links)("");
    team_destroy(team);
}

TEST_IN(ON_STREAM, ones_from_a_gpu_that_has_fallen_off_the_bus_are_no_result)
{
    need_simulated_gpus(3);
    die_late(mode, 3, KIB(40), false, issue_sum);
    die_late(mode, 3, KIB(40), false, issue_fp8);
    die_late(mode, 2, KIB(20), true, issue_sum);
    die_late(mode, 2, KIB(40), true, issue_sum);
    die_late(mode, 2, KIB(40), true, issue_gather);
    die_late(mode, 2, KIB(80), false, issue_dispatch); /* too long for packets */
}

#define BYTES KIB(6 * 1024)

static int gpu_behind(const void *pointer)
{
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
    int ordinal = -1;

    expect_ok(
        CD_CU(cuPointerGetAttributes, 1, &attribute, (void *[]){&ordinal}, (CUdeviceptr)pointer));
    return ordinal;
}

static void outlive(struct rank *rank, void *notes)
{
    const cordee_mem_options options = {
        .size = sizeof(options), .backend = CORDEE_BACKEND_CUDA, .device = rank->index};
    const cordee_shape shape = {
        .size = sizeof(shape), .type = CORDEE_U8, .dims = 1, .extents = {BYTES}};
    cordee_symmetric handles[2] = {0};
    cordee_group *groups[2];
    struct group_name second;
    char *buffer, *peers = NULL;
    bool newcomer = rank->options.flags;

    snprintf(second.text, sizeof(second.text), "%.60s-2", rank->name.text);
    for (int i = 0; i < 2; i++, rank->options.name = second.text)
        expect_ok(cordee_create(&rank->options, &groups[i]));
    expect_ok(cordee_mem_alloc(&options, BYTES, (void **)&buffer));
    buffer_fill(rank->mode, buffer, 0x60 + rank->index, 64);
    for (int i = 0; i < 2 && !newcomer; i++)
        expect_ok(cordee_rendezvous(groups[i], buffer, &shape, &handles[i]));
    if (rank->index == 0)
        expect_ok(cordee_symmetric_get_buffer(handles[0], 1, NULL, 0, (void **)&peers));
    if (!newcomer)
        note_meet(notes, 2);
    while (rank->index == 1 && !newcomer)
        pause();

    expect_ok(cordee_replace(&groups[0], 1, 0));
    test_context("while the second group may be reading it");
    ck_assert(newcomer || (gpu_behind(peers) == 1 && buffer_is_all(rank->mode, peers, 0x61, 64)));
    expect_ok(cordee_replace(&groups[1], 1, 0));
    test_context("once both have replaced the rank");
    if (!newcomer) {
        ck_assert(gpu_behind(peers) == 0 && gpu_behind(peers + BYTES - 1) == 0);
        buffer_fill(rank->mode, peers + BYTES - 64, 0x62, 64);
        ck_assert(buffer_is_all(rank->mode, peers + BYTES - 64, 0x62, 64));
        ck_assert(buffer_is_all(rank->mode, buffer, 0x60, 64));
    }
    note_meet(notes, 2);
    for (int i = 0; i < 2; i++) {
        expect_ok(cordee_symmetric_close(handles[i]));
        cordee_destroy(groups[i]);
    }
    ck_assert(newcomer || gpu_behind(peers + BYTES - 1) < 0);
}

TEST_IN(ON_RESIDENT, a_replace_releases_the_dead_ranks_memory_and_leaves_its_addresses)
{
    uint32_t *notes = test_shared(sizeof(*notes));
    struct ranks ranks;

    need_gpus(2);
    ranks_start(&ranks, mode, 2, NULL, outlive, notes);
    note_await(notes, 2);
    ranks_kill(&ranks, 1);
    ranks.options.flags = CORDEE_REPLACEMENT;
    ranks_spawn(&ranks, 1, outlive, notes);
    ranks_finish(&ranks);
}
