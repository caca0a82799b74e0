/* SPDX-License-Identifier: Apache-2.0 */
/* Ranks that share a GPU and take the paths for several, so that one GPU can check those too. */
#include <string.h>

#include "service/group/group.h"
#include "tests/links/rig.h"
#include "tests/support/links.h"

__typeof__(cd_adopt_survey) __real_cd_adopt_survey, __wrap_cd_adopt_survey;

static bool forces_ring;

cordee_status __wrap_cd_adopt_survey(struct cordee_group *group, struct cd_meeting *meeting,
                                     const struct cd_survey *survey)
{
    struct cd_survey adopted = *survey;

    adopted.link.in_ring |= forces_ring;
    return __real_cd_adopt_survey(group, meeting, &adopted);
}

static void expect_sums(struct team *team, struct load *load)
{
    for (enum mode mode = MODE_RESIDENT; mode <= MODE_GRAPH; mode++) {
        for (int r = 0; r < team->size; r++)
            team->ranks[r].mode = mode;
        expect(sum_is_right(team, load), "a sum of %zu bytes is wrong on %s", load->bytes,
               mode_name(mode));
    }
}

TEST_IN(ON_STREAM, the_trial_of_reads_the_survey_and_the_fenced_offer_work)
{
    links_pretend();
    struct team *team = team_create(mode, 3, &(cordee_options){.link_gbs = 1});
    struct load load = load_of(team, KIB(40));
    cordee_symmetric handles[3];

    ck_assert_str_eq(info_of(team->groups[0]).fallback, "");
    share_buffers(team, load.bytes, (void **)load.in, handles);
    expect_sums(team, &load);
    /* The sums that outgrow the cache have kernels of their own. */
    load = load_of(team, gpu_cache_bytes() / 4);
    share_buffers(team, load.bytes, (void **)load.in, handles);
    expect_sums(team, &load);
    team_destroy(team);
}

TEST_IN(ON_STREAM, sums_in_a_ring_are_right)
{
    links_pretend();
    forces_ring = true;
    log_keep();
    struct team *team = team_create(mode, 3, &(cordee_options){.link_gbs = 1});
    struct load load = load_of(team, KIB(100));

    ck_assert(strstr(log_read(), "one peer at a time"));
    expect_sums(team, &load);
    load = load_of(team, gpu_cache_bytes() / 4);
    expect_sums(team, &load);
    team_destroy(team);
    forces_ring = false;
}

TEST_IN(ON_STREAM, the_trial_of_reads_works_when_staged)
{
    links_pretend();
    struct team *team =
        team_create(mode, 2, &(cordee_options){.transport = CORDEE_TRANSPORT_STAGED});
    struct load load = load_of(team, 64);

    expect_sums(team, &load);
    team_destroy(team);
}
