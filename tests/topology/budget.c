/* SPDX-License-Identifier: Apache-2.0 */
/* The SM budget and the domains. */
#include <cordee_topology.h>
#include <math.h>

#include "tests/support/team.h"

TEST(the_sm_budget_fills_the_link)
{
    static const struct {
        double link;
        int ranks;
        double read, write;
        uint32_t sms;
    } cases[] = {
        {430.30, 8, 0, 0, 4},     {430.30, 2, 0, 0, 6},         {430.30, 1, 0, 0, 10},
        {540, 2, 0, 0, 6},        {540.1, 2, 0, 0, 8},          {0, 2, 0, 0, 4},
        {900, 2, 10, 0, 46},      {1800, 1, 0, 1000, 10},       {900, 2, 100, 50, 10},
        {0.1 * 3, 1, 0.05, 1, 6}, {1e300, 1, 1e-300, 0, 65536},
    };
    uint32_t sms;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        expect_ok(
            cordee_sm_budget(cases[i].link, cases[i].ranks, cases[i].read, cases[i].write, &sms));
        expect(sms == cases[i].sms, "case %zu gives %u, not %u", i, sms, cases[i].sms);
    }
    expect_status(cordee_sm_budget(NAN, 2, 0, 0, &sms), CORDEE_ERR_INVALID);
    expect_status(cordee_sm_budget(400, 0, 0, 0, &sms), CORDEE_ERR_INVALID);
    expect_status(cordee_sm_budget(400, 2, -1, 0, &sms), CORDEE_ERR_INVALID);
    expect_status(cordee_sm_budget(400, 2, 0, INFINITY, &sms), CORDEE_ERR_INVALID);
    expect_status(cordee_sm_budget(400, 2, 0, 0, NULL), CORDEE_ERR_INVALID);
}

static void expect_domains(const struct team *team, int size, int hybrid, const int wanted[4])
{
    cordee_domains got = {.size = sizeof(got)};

    expect_ok(cordee_get_domains(team->groups[0], size, hybrid, &got));
    expect(got.rdma == wanted[0] && got.nvlink == wanted[1] && got.scale_out == wanted[2] &&
               got.scale_up == wanted[3],
           "%d ranks give (%d, %d) and (%d, %d)", size, got.rdma, got.nvlink, got.scale_out,
           got.scale_up);
}

TEST_IN(BOTH_BACKENDS, domains_follow_who_reaches_whom)
{
    struct team *team = team_create(mode, 4, NULL);
    cordee_domains domains = {.size = sizeof(domains)};

    expect_domains(team, 4, 1, (int[]){1, 4, 1, 4});
    expect_domains(team, 32, 1, (int[]){8, 4, 8, 4});
    expect_domains(team, 32, 0, (int[]){8, 4, 1, 32});
    expect_status(cordee_get_domains(team->groups[0], 0, 1, &domains), CORDEE_ERR_INVALID);
    expect_status(cordee_get_domains(team->groups[0], 6, 1, &domains), CORDEE_ERR_INVALID);
    expect_contains(cordee_last_error(), "multiple of 4");
    team_destroy(team);

    team = team_create(mode, 2, &(cordee_options){.transport = CORDEE_TRANSPORT_STAGED});
    expect_domains(team, 6, 1, on_gpu(mode) ? (int[]){6, 1, 6, 1} : (int[]){3, 2, 3, 2});
    team_destroy(team);
}
