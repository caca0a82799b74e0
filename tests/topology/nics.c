/* SPDX-License-Identifier: Apache-2.0 */
/* RDMA NICs, from a sysfs in the test's folder. */
#include <cordee_topology.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/support/test.h"
#include "tests/topology/rig/machine.h"

#define ACTIVE "4: ACTIVE"
#define DOWN "1: DOWN"
#define NDR "400 Gb/sec (4X NDR)"
#define PORT "class/infiniband/mlx5_0/ports/1/"

static cordee_nic expect_nic(const char *name, cordee_link_state state, double gbs,
                             const char *reason)
{
    cordee_nic nic = {.size = sizeof(nic)};

    expect_ok(cordee_get_nic(test_directory(), name, &nic));
    expect(nic.state == state && (isnan(gbs) ? isnan(nic.gbs) : nic.gbs == gbs),
           "state %d at %g GB/s, not %d at %g: %s", nic.state, nic.gbs, state, gbs, nic.reason);
    expect_contains(nic.reason, reason);
    ck_assert(!*nic.reason == !*reason);
    return nic;
}

static void expect_unknown(const char *path, const char *const *texts, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        test_context("%s holds \"%s\"", path, texts[i]);
        machine_put(path, texts[i]);
        expect_nic(NULL, CORDEE_LINK_UNKNOWN, NAN, path);
    }
    machine_remove(path);
    expect_nic(NULL, CORDEE_LINK_UNKNOWN, NAN, "No such file");
}

TEST(only_active_ports_count)
{
    machine_port("mlx4_0", 1, DOWN, "10 Gb/sec (4X)");
    machine_port("mlx4_0", 2, ACTIVE, "56 Gb/sec (4X FDR)");
    cordee_nic nic = expect_nic("mlx4_0", CORDEE_LINK_UP, 7, "port 1 of mlx4_0 is DOWN");
    ck_assert(nic.ports == 2 && nic.active == 1);

    machine_port("mlx4_0", 1, ACTIVE, "40 Gb/sec (4X QDR)");
    expect_nic("mlx4_0", CORDEE_LINK_UP, 12, "");
    machine_port("rxe0", 1, ACTIVE, "2.5 Gb/sec (1X SDR)");
    expect_nic("rxe0", CORDEE_LINK_UP, 0.3125, "");
    /* The kernel may refuse to give the rate of a port that is down. */
    machine_port("mlx5_0", 1, "2: INIT", "");
    expect_nic("mlx5_0", CORDEE_LINK_DOWN, 0, "port 1 of mlx5_0 is INIT");
    machine_port("mlx5_0", 1, "5: ACTIVE_DEFER", NDR);
    expect_nic("mlx5_0", CORDEE_LINK_DOWN, 0, "ACTIVE_DEFER");
}

TEST(a_bond_has_the_speed_of_its_net_device)
{
    const char *const garbled[] = {"",        "-1\n",      "0\n", "4294967295\n",
                                   "65535\n", "800,000\n", "8e5"};

    machine_port("mlx5_0", 1, ACTIVE, NDR);
    machine_put(PORT "gid_attrs/ndevs/0", "uplink\n");
    machine_put("class/net/uplink/speed", "800000\n");
    expect_nic(NULL, CORDEE_LINK_UP, 50, "");
    machine_put("class/net/uplink/bonding/slaves", "eth0 eth1\n");
    expect_nic(NULL, CORDEE_LINK_UP, 100, "");

    machine_port("mlx5_0", 2, ACTIVE, NDR);
    machine_put("class/infiniband/mlx5_0/ports/2/gid_attrs/ndevs/0", "uplink\n");
    expect_nic(NULL, CORDEE_LINK_UP, 100, "");
    expect_unknown("class/net/uplink/speed", garbled, COUNT_OF(garbled));
}

TEST(a_bond_whose_net_device_is_hidden_is_not_given_half_its_speed)
{
    const char *path = "class/infiniband/mlx5_bond_0/ports/1/gid_attrs/ndevs/0";
    const char *const garbled[] = {"", "../net/bond0\n", "bond0\nbond1\n"};

    machine_port("mlx5_bond_0", 1, ACTIVE, NDR);
    machine_put("class/net/bond0/speed", "800000\n");
    machine_put(path, "bond0\n");
    expect_nic(NULL, CORDEE_LINK_UP, 100, "");
    expect_unknown(path, garbled, COUNT_OF(garbled));
}

TEST(the_default_nic_is_the_first_that_is_up)
{
    char names[3][CORDEE_MAX_NIC_NAME + 1] = {[2] = "untouched"};
    int count;

    machine_port("mlx5_0", 1, DOWN, NDR);
    ck_assert_str_eq(expect_nic(NULL, CORDEE_LINK_DOWN, 0, "DOWN").name, "mlx5_0");
    machine_port("mlx5_11", 1, "", NDR);
    ck_assert_str_eq(expect_nic(NULL, CORDEE_LINK_UNKNOWN, NAN, "is empty").name, "mlx5_11");
    machine_port("mlx5_10", 1, ACTIVE, NDR);
    machine_port("mlx5_2", 1, ACTIVE, "200 Gb/sec (4X HDR)");
    ck_assert_str_eq(expect_nic(NULL, CORDEE_LINK_UP, 25, "").name, "mlx5_2");
    expect_nic("mlx5_1", CORDEE_LINK_NONE, 0, "no RDMA NIC mlx5_1");

    expect_ok(cordee_list_nics(test_directory(), names, 2, &count));
    ck_assert_int_eq(count, 4);
    ck_assert_str_eq(names[0], "mlx5_0");
    ck_assert_str_eq(names[1], "mlx5_2");
    ck_assert_str_eq(names[2], "untouched");
}

TEST(no_nic_is_not_the_same_as_no_sysfs)
{
    int count = -1;

    ck_assert_int_eq(expect_nic(NULL, CORDEE_LINK_UNKNOWN, NAN, "cannot list").fast_atomics, -1);
    expect_status(cordee_list_nics(test_directory(), NULL, 0, &count), CORDEE_ERR_SYSTEM);
    machine_put("class/net/lo/mtu", "65536\n");
    ck_assert_int_eq(expect_nic(NULL, CORDEE_LINK_NONE, 0, "no RDMA NIC").fast_atomics, 0);
    expect_ok(cordee_list_nics(test_directory(), NULL, 0, &count));
    ck_assert_int_eq(count, 0);

    machine_model("mlx5_0", "MT4131");
    ck_assert_int_eq(expect_nic(NULL, CORDEE_LINK_UNKNOWN, NAN, "mlx5_0/ports").fast_atomics, 1);
    machine_put("class/infiniband/mlx5_0/ports/.hidden", "");
    expect_nic(NULL, CORDEE_LINK_UNKNOWN, NAN, "ports is empty");
}

TEST(fast_atomics_begin_with_connectx_8)
{
    static const struct {
        const char *model;
        int fast;
    } models[] = {
        {"MT4131", 1},   {"MT4133", 1},   {"MT4135", 1},  {"MT4129", 0},   {"MT41692", 0},
        {"MT4123", 0},   {"MT26428", 0},  {"MT4126", -1}, {"", -1},        {"MT", -1},
        {"MT413", -1},   {"MT4169", -1},  {"4131", -1},   {"MT4131x", -1}, {"MT41310", -1},
        {"MT-4131", -1}, {"MT 4131", -1}, {"\xff", -1},
    };

    machine_port("mlx5_0", 1, ACTIVE, NDR);
    cordee_nic nic = expect_nic(NULL, CORDEE_LINK_UP, 50, "");
    ck_assert_int_eq(nic.fast_atomics, -1);
    expect_contains(nic.atomics_reason, "hca_type: No such file");

    for (size_t i = 0; i < COUNT_OF(models); i++) {
        test_context("%s", models[i].model);
        machine_model("mlx5_0", models[i].model);
        nic = expect_nic(NULL, CORDEE_LINK_UP, 50, "");
        ck_assert_int_eq(nic.fast_atomics, models[i].fast);
        ck_assert(!*nic.atomics_reason == (models[i].fast >= 0));
    }
}

TEST(a_garbled_file_never_gives_a_number)
{
    const char *const rates[] = {
        "",
        "\n",
        "400",
        "40",
        "400 Gb",
        "400 Gb/sec (4X",
        "400 Mb/sec",
        "400 GB/sec",
        "0 Gb/sec",
        "-400 Gb/sec",
        "2,5 Gb/sec",
        "1.600 Gb/sec",
        "1 600 Gb/sec",
        "4e2 Gb/sec",
        "0x40 Gb/sec",
        "nan Gb/sec",
        "inf Gb/sec",
        "4294967696 Gb/sec",
        "40 Gb/sec (4X)\n10 Gb/sec (4X)",
        "\357\273\277400 Gb/sec",
        "400 Gb/sec                                                                  x",
    };
    const char *const states[] = {"",
                                  "4",
                                  "4: ACT",
                                  "ACTIVE",
                                  "1: ACTIVE",
                                  "4: DOWN",
                                  "4: INACTIVE",
                                  "14: ACTIVE",
                                  "4: ACTIVE\n1: DOWN"};
    char path[PATH_MAX];

    machine_port("mlx5_0", 1, ACTIVE, NDR);
    /* A healthy second port must not pass for the whole. */
    machine_port("mlx5_0", 2, ACTIVE, NDR "\r");
    expect_nic(NULL, CORDEE_LINK_UP, 100, "");
    machine_put_bytes(PORT "rate", "40 Gb/sec\0 (4X)", 15);
    expect_nic(NULL, CORDEE_LINK_UNKNOWN, NAN, "not one short line");
    expect_unknown(PORT "rate", rates, COUNT_OF(rates));
    expect_unknown(PORT "state", states, COUNT_OF(states));

    snprintf(path, sizeof(path), "%s/" PORT "state", test_directory());
    ck_assert_int_eq(mkfifo(path, 0600), 0);
    expect_nic(NULL, CORDEE_LINK_UNKNOWN, NAN, "state is empty");
}

TEST(bad_nic_arguments_are_refused)
{
    const char *const names[] = {"", "..", "../net", "mlx5_0/ports"};
    cordee_nic nic = {.size = sizeof(nic)};
    int count;

    for (size_t i = 0; i < COUNT_OF(names); i++)
        expect_status(cordee_get_nic(test_directory(), names[i], &nic), CORDEE_ERR_INVALID);
    expect_status(cordee_get_nic("", NULL, &nic), CORDEE_ERR_INVALID);
    expect_status(cordee_get_nic(test_directory(), NULL, NULL), CORDEE_ERR_INVALID);
    expect_status(cordee_list_nics(test_directory(), NULL, 1, &count), CORDEE_ERR_INVALID);
    expect_status(cordee_list_nics(test_directory(), NULL, -1, &count), CORDEE_ERR_INVALID);
    expect_status(cordee_list_nics(test_directory(), NULL, 0, NULL), CORDEE_ERR_INVALID);
}
