/* SPDX-License-Identifier: Apache-2.0 */
#include "service/group/membership.h"

#include "service/watch/chain.h"
#include "service/watch/notifier.h"
#include "service/watch/sentence.h"
#include "shm/clock.h"
#include "shm/error.h"
#include "shm/latch.h"

/* A fault if its process has gone, or must go before the place can be filled. */
static cordee_status loss_of(const struct cd_region *region, int rank)
{
    const struct cd_slot *slot = cd_slot(region, rank);

    if (!cd_rank_lives(region, rank))
        return CORDEE_FAULT_PEER_DEAD;
    /* In this order: a newcomer leaves its state only after it has become a member. */
    if (cd_load(&slot->poisoned) || (!cd_is_newcomer(slot) && cd_is_absent(region, rank)))
        return CORDEE_FAULT_POISONED;
    return CORDEE_OK;
}

uint64_t cd_unavailable(const struct cordee_group *group)
{
    const struct cd_region *region = &group->region;
    uint64_t ranks = 0;

    for (int rank = 0; group->config.shrinkable && rank < region->world_size; rank++) {
        const struct cd_slot *slot = cd_slot(region, rank);
        bool warms_up = cd_is_newcomer(slot) && !(cd_load(&slot->replaces) & CD_RECOVERS);

        ranks |= warms_up || loss_of(region, rank) != CORDEE_OK ? cd_bit(rank) : 0;
    }
    return ranks & ~cd_bit(group->config.rank);
}

cordee_status cd_check_covered(const struct cordee_group *group, uint64_t absent)
{
    const struct cd_region *region = &group->region;

    CD_EACH_RANK(rank, cd_all_ranks(region->world_size) & ~absent) {
        cordee_status loss = loss_of(region, rank);

        if (loss != CORDEE_OK)
            return cd_fail(loss, "rank %d of group %s %s, so the shrink must exclude it too", rank,
                           group->config.name,
                           loss == CORDEE_FAULT_POISONED ? "is poisoned" : "has gone");
    }
    return CORDEE_OK;
}

uint64_t cd_stalled_in_shrink(const struct cd_region *region, uint64_t absent)
{
    uint64_t ranks = 0, now = cd_now();

    CD_EACH_RANK(rank, absent) {
        const struct cd_slot *slot = cd_slot(region, rank);

        if (cd_load(&slot->shrinking) && cd_rank_lives(region, rank) &&
            cd_since(cd_load(&slot->heartbeat.time), now) > CD_FREEZE)
            ranks |= cd_bit(rank);
    }
    return ranks;
}

/*
 * Two meetings may each exclude a rank of the other. Only a member writes the word, and only a
 * newcomer's bit is cleared, so the first meeting wins.
 */
static bool may_commit(const struct cordee_group *group, uint64_t old, uint64_t absent)
{
    CD_EACH_RANK(rank, old & ~absent & cd_all_ranks(group->region.world_size))
        if (!cd_is_newcomer(cd_slot(&group->region, rank)))
            return false;
    return !(old & cd_bit(group->config.rank));
}

static bool swap_absent(const struct cordee_group *group, uint64_t absent)
{
    uint64_t *word = &group->region.header->absent, old = cd_acquire(word);

    while (old != absent && may_commit(group, old, absent))
        if (cd_cas(word, &old, absent))
            return true;
    return false;
}

static bool has_survivor(const struct cd_region *region)
{
    CD_EACH_RANK(rank, cd_members(region))
        if (loss_of(region, rank) == CORDEE_OK)
            return true;
    return false;
}

cordee_status cd_commit_members(struct cordee_group *group, struct cd_meeting *meeting,
                                uint64_t absent)
{
    const struct cd_region *region = &group->region;

    if (swap_absent(group, absent))
        cd_log_notice(&group->config, "the group goes on %s %s", absent ? "without" : "with",
                      absent ? cd_ranks(absent).text : "all its ranks");
    CD_TRY(cd_meeting_agree(meeting, CORDEE_OK));
    if (cd_absent(region) == absent)
        return CORDEE_OK;
    if (!cd_is_newcomer(group->slot))
        CD_TRY(cd_check(group));
    if (!has_survivor(region))
        return cd_fail(CORDEE_ERR_STATE, "group %s has no survivor; restart it",
                       group->config.name);
    return cd_fail(CORDEE_ERR_REFUSED,
                   "group %s has meanwhile gone on without some of the ranks that came",
                   group->config.name);
}

void cd_ask_to_join(const struct cordee_group *group)
{
    const struct cd_region *region = &group->region;
    cordee_fault cancel =
        cd_fault_of(CORDEE_FAULT_CANCELLED, group->config.rank, cd_generation(region));

    if (!cd_is_newcomer(group->slot) || !cd_is_absent(region, group->config.rank))
        return;
    cd_copy_text(cancel.reason, sizeof(cancel.reason), "it is a replacement, and ready to join");
    cd_latch_raise_as_is(region, group->config.rank, &cancel);
}
