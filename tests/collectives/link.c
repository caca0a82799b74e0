/* SPDX-License-Identifier: Apache-2.0 */
/* Grids and algorithms follow the link that set-up measures, or that the caller names. */
#include "kernels/cuda/routines/plan.h"
#include "tests/collectives/rig/batch.h"

static const struct cd_link pcie = {.latency = 2000, .speed = 25000, .sm_budget = 4};
static const struct cd_link nvlink = {.latency = 1500, .speed = 400000, .sm_budget = 6};

static struct cd_command plan_sum(const struct cd_link *link, uint32_t ranks, size_t bytes)
{
    struct cd_terms terms = {.ranks = ranks, .max_blocks = CD_MAX_BLOCKS, .bulk_bytes = MIB(1)};
    struct cd_command command = {.signature.op = CORDEE_OP_ALLREDUCE};
    static const union cd_operands none;

    cd_fit_terms(&terms, link);
    cd_set_reduction(&command, NULL, NULL, bytes / 4, CORDEE_F32, CORDEE_F32, CORDEE_SUM);
    cd_plan(&command, &none, &terms, CORDEE_OP_ALLREDUCE);
    return command;
}

TEST(packets_give_way_sooner_on_a_slower_link)
{
    ck_assert_int_eq(plan_sum(&pcie, 2, 50000).algorithm, CD_PACKETS);
    ck_assert_int_eq(plan_sum(&pcie, 2, 50004).algorithm, CD_PACKETS_OR_PULL);
    ck_assert_int_eq(plan_sum(&pcie, 2, 100004).algorithm, CD_BULK);
    ck_assert_int_eq(plan_sum(&nvlink, 2, KIB(384)).algorithm, CD_PACKETS);
    ck_assert_int_eq(plan_sum(&pcie, 4, KIB(80)).algorithm, CD_PACKETS_OR_PULL);
    ck_assert_int_eq(plan_sum(&pcie, 5, KIB(80)).algorithm, CD_PACKETS_TWICE);
    ck_assert_int_eq(plan_sum(&nvlink, 4, KIB(80)).algorithm, CD_PACKETS);
    ck_assert_int_eq(plan_sum(&(struct cd_link){1, 1, 1, 1, 4, 0}, 2, KIB(10)).algorithm,
                     CD_PACKETS);
}

TEST(a_large_call_takes_only_the_blocks_that_fill_the_link)
{
    ck_assert_int_eq(plan_sum(&pcie, 2, MIB(16)).signature.blocks, 32);
    ck_assert_int_eq(plan_sum(&nvlink, 2, MIB(16)).signature.blocks, 48);
    ck_assert_int_eq(plan_sum(&nvlink, 8, MIB(16)).signature.blocks, CD_MAX_BLOCKS);
}

TEST(what_a_round_sends_fits_the_scratch)
{
    for (uint32_t ranks = 1; ranks <= CORDEE_MAX_GPU_RANKS; ranks++)
        for (size_t bytes = MIB(1); bytes < MIB(200); bytes += bytes / 28 * 4) {
            struct cd_command command = plan_sum(&nvlink, ranks, bytes);
            uint64_t area = (uint64_t)2 * command.slice * (ranks > 1 ? ranks - 1 : 1);

            ck_assert_uint_gt(command.longest, 0);
            ck_assert_uint_le(command.longest * (ranks > 2 ? ranks : 4), area);
            ck_assert_uint_le(command.longest * command.parts * 2, area);
        }
}

TEST(a_lean_group_has_room_for_the_most_experts)
{
    for (uint32_t ranks = 1; ranks <= CORDEE_MAX_GPU_RANKS; ranks++) {
        uint32_t peers = ranks > 1 ? ranks - 1 : 1;
        struct cd_terms terms = {.ranks = ranks,
                                 .max_blocks = CD_MAX_BLOCKS,
                                 .bulk_blocks = CD_MAX_BLOCKS,
                                 .bulk_bytes = CD_LEAN_BULK_BYTES / peers};
        union cd_operands operands = {.experts = {.plan = {.layout = CORDEE_LAYOUT_EXPERT,
                                                           .picks = CORDEE_MAX_PICKS,
                                                           .payload_bytes = {KIB(14)}},
                                                  .routing.slots = 64,
                                                  .fewest = CORDEE_MAX_EXPERTS / ranks}};
        struct cd_cargo cargo = cd_dispatch_cargo(&operands.experts);
        struct cd_command command = {0};

        cd_plan(&command, &operands, &terms, CORDEE_OP_DISPATCH);
        ck_assert_uint_ge((uint64_t)command.slice * peers, cargo.preface + cargo.label + CD_UNIT);
    }
}

static cordee_info agreed_info(const struct team *team)
{
    cordee_info first = {.size = sizeof(first)}, its = first;

    expect_ok(cordee_get_info(team->groups[0], &first));
    for (int rank = 1; rank < team->size; rank++) {
        expect_ok(cordee_get_info(team->groups[rank], &its));
        expect(its.link_latency == first.link_latency && its.link_gbs == first.link_gbs &&
                   its.sm_read_gbs == first.sm_read_gbs && its.sm_write_gbs == first.sm_write_gbs,
               "rank %d has other figures than rank 0", rank);
    }
    return first;
}

TEST_IN(BOTH_BACKENDS, a_gpu_group_measures_its_link_once)
{
    struct team *team = team_create(mode, 3, NULL);
    cordee_info first = agreed_info(team);

    ck_assert_int_eq(first.link_latency > 0, on_gpu(mode));
    ck_assert_int_eq(first.link_gbs > 0 && first.sm_read_gbs > 0 && first.sm_write_gbs > 0,
                     on_gpu(mode));
    expect_ok(cordee_suspend(team->groups, team->size, 0));
    expect_ok(cordee_resume(team->groups, team->size, 0));
    ck_assert_uint_eq(agreed_info(team).link_latency, first.link_latency);
    ck_assert_double_eq(agreed_info(team).link_gbs, first.link_gbs);
    team_destroy(team);
}

TEST_IN(ON_STREAM, results_are_right_at_any_speed_that_the_caller_names)
{
    static const uint32_t speeds[] = {1, 100000};
    static const enum form tried[] = {FORM_ALLREDUCE, FORM_NORM, FORM_ALLGATHER};
    uint64_t seed = 0;

    for (size_t i = 0; i < COUNT_OF(speeds); i++) {
        struct batch *batch = batch_open_here(mode, 3, &(cordee_options){.link_gbs = speeds[i]});

        ck_assert_double_eq(agreed_info(batch->team).link_gbs, speeds[i]);
        for (size_t bytes = KIB(5); bytes <= KIB(320); bytes *= 2)
            for (size_t form = 0; form < COUNT_OF(tried); form++)
                batch_add(batch, spec_of(tried[form], bytes, ++seed));
        batch_close(batch);
    }
}
