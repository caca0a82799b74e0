/* SPDX-License-Identifier: Apache-2.0 */
/* NVLink, from the tests' NVML. */
#include <cordee_topology.h>
#include <dlfcn.h>
#include <math.h>
#include <string.h>

#include "service/topology/topology.h"
#include "tests/support/team.h"
#include "tests/topology/rig/machine.h"

static const char *const four[] = {UUID(0), UUID(1), UUID(2), UUID(3)};

static cordee_nvlink expect_nvlink(const char *uuid, cordee_link_state state, double gbs,
                                   const char *reason)
{
    cordee_nvlink nvlink = {.size = sizeof(nvlink)};

    expect_ok(cordee_get_nvlink(uuid, 0, &nvlink));
    expect(nvlink.state == state &&
               (isnan(gbs) ? isnan(nvlink.gbs) : fabs(nvlink.gbs - gbs) < 0.005),
           "state %d at %g GB/s, not %d at %g: %s", nvlink.state, nvlink.gbs, state, gbs,
           nvlink.reason);
    expect_contains(nvlink.reason, reason);
    ck_assert(!*nvlink.reason == !*reason);
    return nvlink;
}

static cordee_nvlink_mesh expect_mesh(const char *const *uuids, int count, cordee_link_state state,
                                      int first, int second, const char *reason)
{
    cordee_nvlink_mesh mesh = {.size = sizeof(mesh)};

    expect_ok(cordee_get_nvlink_mesh(uuids, count, &mesh));
    expect(mesh.state == state && mesh.first == first && mesh.second == second,
           "state %d for %d and %d, not %d for %d and %d: %s", mesh.state, mesh.first, mesh.second,
           state, first, second, mesh.reason);
    expect_contains(mesh.reason, reason);
    ck_assert(!*mesh.reason == !*reason);
    return mesh;
}

TEST(active_links_are_summed_for_the_gpu_that_is_named)
{
    struct fake_nvml *nvml = machine_gpus(2);
    struct fake_gpu *gpu = &nvml->gpus[1];

    gpu->links = 6;
    gpu->states[1] = gpu->states[4] = 0;
    for (int link = 0; link < 6; link++)
        gpu->speeds[link] = 25781;

    for (int kind = 0; kind < 3; kind++) {
        nvml->gpus[0].old = gpu->old = kind == 1;
        nvml->gpus[0].wide = gpu->wide = kind == 2;
        ck_assert_uint_eq(expect_nvlink(UUID(0), CORDEE_LINK_UP, 430.30, "").active, 18);
        cordee_nvlink some = expect_nvlink(UUID(1), CORDEE_LINK_UP, 92.81, "2 of the 6 NVLinks");
        ck_assert(some.links == 6 && some.active == 4);
    }
    ck_assert_int_eq(nvml->held, 0);
}

TEST(each_link_has_its_own_speed_and_the_factor_applies)
{
    struct fake_gpu *gpu = machine_gpus(1)->gpus;
    cordee_nvlink nvlink = {.size = sizeof(nvlink)};

    *gpu = (struct fake_gpu){UUID(0), 4, {1, 2, 3, 1}, {50000, 25000, 50000, 5000}, .joined = 0};
    expect_ok(cordee_get_nvlink(UUID(0), 0.5, &nvlink));
    ck_assert_double_eq(nvlink.gbs, 40); /* the one asleep counts, and the one disabled does not */
    expect_nvlink("GPU-ABCDEF01-2345-6789-ABCD-EF0123456780", CORDEE_LINK_UP, 72, "1 of the 4");
}

TEST(none_down_and_unknown_are_told_apart)
{
    struct fake_nvml *nvml = machine_gpus(8);

    nvml->gpus[0].links = 0;
    expect_nvlink(UUID(0), CORDEE_LINK_NONE, 0, "has no NVLink");
    memset(nvml->gpus[1].states, 0, sizeof(nvml->gpus[1].states));
    expect_nvlink(UUID(1), CORDEE_LINK_DOWN, 0, "18 of the 18 NVLinks of " UUID(1) " are inactive");
    nvml->gpus[2].mig = true;
    expect_nvlink(UUID(2), CORDEE_LINK_NONE, 0, "MIG");
    memcpy(nvml->gpus[3].uuid, "MIG", 3);
    expect_nvlink(UUID(3), CORDEE_LINK_NONE, 0, "MIG");

    nvml->gpus[4].lost = true;
    expect_nvlink(UUID(4), CORDEE_LINK_UNKNOWN, NAN, "GPU is lost");
    nvml->gpus[5].speeds[7] = UINT32_MAX;
    expect_nvlink(UUID(5), CORDEE_LINK_UNKNOWN, NAN, "link 7 a speed of 4294967295");
    memset(nvml->gpus[6].speeds, 0, sizeof(nvml->gpus[6].speeds));
    expect_nvlink(UUID(6), CORDEE_LINK_UNKNOWN, NAN, "a speed of 0");
    nvml->gpus[7].states[17] = 9;
    expect_nvlink(UUID(7), CORDEE_LINK_UNKNOWN, NAN, "unknown state 9");
    expect_nvlink(UUID(f), CORDEE_LINK_UNKNOWN, NAN, "does not know " UUID(f));
    nvml->init_error = 9;
    expect_nvlink(UUID(0), CORDEE_LINK_UNKNOWN, NAN, "Driver Not Loaded");
    expect_mesh(four, 2, CORDEE_LINK_UNKNOWN, -1, -1, "Driver Not Loaded");
    ck_assert_int_eq(nvml->held, 0);
}

TEST(a_machine_without_nvml_cannot_tell)
{
    if (dlopen("libnvidia-ml.so.1", RTLD_NOW))
        test_skip("this machine has NVML");
    expect_nvlink(UUID(0), CORDEE_LINK_UNKNOWN, NAN, "NVML was not found");
    expect_mesh(four, 4, CORDEE_LINK_UNKNOWN, -1, -1, "NVML was not found");
}

TEST(set_up_gets_a_speed_only_from_links_that_are_up)
{
    uint8_t uuid[16] = {0xab, 0xcd, 0xef, 0x01, 0x23, 0x45, 0x67, 0x89,
                        0xab, 0xcd, 0xef, 0x01, 0x23, 0x45, 0x67, 0x80};
    struct fake_nvml *nvml = machine_gpus(1);

    ck_assert_double_eq_tol(cd_nvlink_gbs(uuid), 430.30, 0.005);
    nvml->gpus[0].lost = true;
    ck_assert_double_eq(cd_nvlink_gbs(uuid), 0);
}

TEST(the_mesh_names_the_pair_that_fails)
{
    const char *const shared[] = {UUID(1), UUID(1), UUID(0), UUID(3), UUID(3)};
    struct fake_nvml *nvml = machine_gpus(4);

    expect_mesh(four, 4, CORDEE_LINK_UP, -1, -1, "");
    expect_mesh(shared, 5, CORDEE_LINK_UP, -1, -1, "");
    nvml->gpus[1].joined = ~8u;
    nvml->gpus[3].joined = ~2u;
    ck_assert(!expect_mesh(four, 4, CORDEE_LINK_NONE, 1, 3, UUID(1) " and " UUID(3)).bridged);
    expect_mesh(shared, 5, CORDEE_LINK_NONE, 0, 3, UUID(1) " and " UUID(3));
    expect_mesh(four, 3, CORDEE_LINK_UP, -1, -1, "");

    memset(nvml->gpus[3].states, 0, sizeof(nvml->gpus[3].states));
    expect_mesh(four, 4, CORDEE_LINK_DOWN, 1, 3, "NVLinks of " UUID(3) " are inactive");
    nvml->gpus[1].links = 0;
    expect_mesh(four, 4, CORDEE_LINK_NONE, 1, 3, UUID(1) " has no NVLink");
    nvml->gpus[2].unsure = true;
    expect_mesh(four, 4, CORDEE_LINK_UNKNOWN, -1, -1, "does not know whether");
    nvml->gpus[0].mig = true;
    expect_mesh(four, 2, CORDEE_LINK_NONE, 0, 1, "NVLink does not join");
    ck_assert_int_eq(nvml->held, 0);
}

TEST(the_mesh_says_when_cards_are_bridged_in_pairs)
{
    struct fake_nvml *nvml = machine_gpus(4);

    for (int i = 0; i < 4; i++)
        nvml->gpus[i].joined = 1u << (i ^ 1);
    ck_assert(expect_mesh(four, 4, CORDEE_LINK_NONE, 0, 2, "only bridged in pairs").bridged);
    ck_assert(!expect_mesh(four + 2, 2, CORDEE_LINK_UP, -1, -1, "").bridged);
}

TEST(bad_nvlink_arguments_are_refused)
{
    const char *const uuids[] = {NULL, "", "0", "GPU-abcdef01", UUID(g), UUID(00), UUID_STEM};
    const double factors[] = {-0.1, 1.1, NAN};
    cordee_nvlink nvlink = {.size = sizeof(nvlink)};
    cordee_nvlink_mesh mesh = {.size = sizeof(mesh)};
    char uuid[CORDEE_MAX_UUID + 1];

    machine_gpus(4);
    for (size_t i = 0; i < COUNT_OF(uuids); i++) {
        expect_status(cordee_get_nvlink(uuids[i], 0, &nvlink), CORDEE_ERR_INVALID);
        expect_status(cordee_get_nvlink_mesh(uuids + i, 1, &mesh), CORDEE_ERR_INVALID);
        expect_contains(cordee_last_error(), "uuid is");
    }
    for (size_t i = 0; i < COUNT_OF(factors); i++)
        expect_status(cordee_get_nvlink(UUID(0), factors[i], &nvlink), CORDEE_ERR_INVALID);
    expect_status(cordee_get_nvlink(UUID(0), 0, NULL), CORDEE_ERR_INVALID);
    expect_status(cordee_get_nvlink(UUID(0), 0, &(cordee_nvlink){0}), CORDEE_ERR_INVALID);
    expect_status(cordee_get_nvlink_mesh(NULL, 1, &mesh), CORDEE_ERR_INVALID);
    expect_status(cordee_get_nvlink_mesh(four, 0, &mesh), CORDEE_ERR_INVALID);
    expect_status(cordee_get_nvlink_mesh(four, 65, &mesh), CORDEE_ERR_INVALID);
    expect_status(cordee_device_uuid(0, NULL), CORDEE_ERR_INVALID);
    expect_status(cordee_rank_uuid(NULL, 0, uuid), CORDEE_ERR_INVALID);
}

TEST_IN(BOTH_BACKENDS, a_rank_is_known_by_the_uuid_of_its_gpu)
{
    struct team *team = team_create(mode, 2, NULL);
    char peers[CORDEE_MAX_UUID + 1], own[CORDEE_MAX_UUID + 1];

    expect_status(cordee_rank_uuid(team->groups[0], 2, peers), CORDEE_ERR_INVALID);
    expect_status(cordee_rank_uuid(team->groups[0], 1, peers),
                  on_gpu(mode) ? CORDEE_OK : CORDEE_ERR_UNSUPPORTED);
    if (on_gpu(mode)) {
        expect_ok(cordee_device_uuid(0, own));
        ck_assert_str_eq(peers, own);
        expect_status(cordee_device_uuid(1000, own), CORDEE_ERR_INVALID);
    }
    team_destroy(team);
}
