/* SPDX-License-Identifier: Apache-2.0 */
/* Agreeing on what the links between a group's GPUs can carry, which its calls are planned from. */
#include "service/group/group.h"

#include <string.h>

#include "service/topology/topology.h"
#include "service/watch/notifier.h"
#include "shm/atomic.h"
#include "shm/clock.h"
#include "shm/error.h"

/* Long enough that the ranks' floods overlap, though they leave a meeting one by one. */
#define FLOOD_TIME CORDEE_MS(5)

struct report {
    struct cd_link link;
    uint32_t wish; /* the caller's speed in GB/s, or 0 */
};

static bool share_gpu(const struct cd_region *region, int one, int other)
{
    return !memcmp(cd_slot(region, one)->uuid, cd_slot(region, other)->uuid, 16);
}

/* The worst of each figure, so that all ranks come to the same. */
static void take_worst(struct report *worst, const struct report *its)
{
    struct cd_link *link = &worst->link;

    link->latency = (uint32_t)cd_max(link->latency, its->link.latency);
    link->speed = (uint32_t)cd_min(link->speed, its->link.speed);
    link->sm_read = (uint32_t)cd_min(link->sm_read, its->link.sm_read);
    link->sm_write = (uint32_t)cd_min(link->sm_write, its->link.sm_write);
    worst->wish = its->wish ? (uint32_t)cd_min(worst->wish, its->wish) : worst->wish;
}

/* The slowest rank's MB/s, while each floods its own `peers`. */
static cordee_status flood_together(struct cordee_group *group, struct cd_meeting *meeting,
                                    uint64_t peers, uint64_t bytes, uint32_t *slowest)
{
    uint32_t own = 0, all[CORDEE_MAX_RANKS];
    cordee_status status = group->backend->ops->flood(group->backend, peers, bytes, &own);

    CD_TRY(cd_meeting_share(meeting, status, &own, sizeof(own), all));
    *slowest = own;
    for (int rank = 0; rank < group->region.world_size; rank++)
        *slowest = (uint32_t)cd_min(*slowest, all[rank]);
    return CORDEE_OK;
}

/* What each rank gets of links that they may share, given the *speed that it has alone. */
static cordee_status measure_loaded(struct cordee_group *group, struct cd_meeting *meeting,
                                    uint32_t *speed)
{
    uint64_t next = cd_bit((group->config.rank + 1) % group->region.world_size);

    return flood_together(group, meeting, next, *speed * FLOOD_TIME / 1000, speed);
}

/* Behind a PCIe switch or root, all ranks writing to all can be far slower than each to one. */
static cordee_status choose_order(struct cordee_group *group, struct cd_meeting *meeting,
                                  struct cd_link *link)
{
    int rank = group->config.rank, ranks = group->region.world_size;
    uint64_t bytes = link->speed * FLOOD_TIME / 1000;
    uint32_t in_ring = link->speed, at_once;

    CD_TRY(measure_loaded(group, meeting, &in_ring));
    CD_TRY(flood_together(group, meeting, cd_all_ranks(ranks) & ~cd_bit(rank), bytes, &at_once));
    link->in_ring = at_once < in_ring / 3 * 2;
    return CORDEE_OK;
}

cordee_status cd_survey_links(struct cordee_group *group, struct cd_meeting *meeting,
                              cordee_transport transport, struct cd_survey *survey)
{
    const struct cd_region *region = &group->region;
    struct cd_backend *backend = group->backend;
    struct report worst = {{0, UINT32_MAX, UINT32_MAX, UINT32_MAX, 0, 0}, UINT32_MAX};
    int ranks = region->world_size;

    *survey = (struct cd_survey){.slowest.speed = UINT32_MAX};
    /* Captured graphs hold their plans, so the figures never change, not even for a replacement. */
    if (!backend->ops->measure || ranks == 1 || region->header->link.latency)
        return CORDEE_OK;
    bool spans = cd_spans_gpus(region, CD_EVERY_RANK);
    uint64_t rated = spans ? (uint64_t)(cd_nvlink_gbs(backend->uuid) * 1000) : 0;

    /* In each turn, every rank measures the way to the one so many places after it. */
    for (int turn = 1; turn < (spans ? ranks : 2); turn++) {
        struct report mine = {.wish = group->config.link_gbs}, all[CORDEE_MAX_RANKS];
        int peer = (backend->rank + turn) % ranks;
        cordee_status status = backend->ops->measure(backend, peer, &mine.link);

        /* A short burst can seem faster than the link is, since the way there has buffers. */
        if (rated && !share_gpu(region, backend->rank, peer))
            mine.link.speed = (uint32_t)cd_min(mine.link.speed, rated);
        CD_TRY(cd_meeting_share(meeting, status, &mine, sizeof(mine), all));
        for (int from = 0; from < ranks; from++) {
            int to = (from + turn) % ranks;

            take_worst(&worst, &all[from]);
            if (!share_gpu(region, from, to) && all[from].link.speed < survey->slowest.speed)
                survey->slowest = (struct cd_way){from, to, all[from].link.speed};
        }
    }
    struct cd_link *link = &survey->link;

    *link = worst.link;
    if (spans && ranks > 2 && transport == CORDEE_TRANSPORT_DIRECT)
        CD_TRY(choose_order(group, meeting, link));
    /* Staged calls are paced by this. */
    if (transport == CORDEE_TRANSPORT_STAGED)
        CD_TRY(measure_loaded(group, meeting, &link->speed));
    link->speed = worst.wish == UINT32_MAX ? link->speed : worst.wish * 1000;
    link->sm_budget =
        cd_sm_budget(link->speed / 1e3, ranks, link->sm_read / 1e3, link->sm_write / 1e3);
    return CORDEE_OK;
}

cordee_status cd_adopt_survey(struct cordee_group *group, struct cd_meeting *meeting,
                              const struct cd_survey *survey)
{
    if (!survey->link.latency)
        return CORDEE_OK;
    if (group->config.rank == 0)
        group->region.header->link = survey->link;
    if (group->config.rank == 0 && survey->link.in_ring)
        cd_log_notice(&group->config, "large sums go to one peer at a time, since the links slow "
                                      "down when all ranks write to all");
    return cd_meeting_agree(meeting, CORDEE_OK);
}
