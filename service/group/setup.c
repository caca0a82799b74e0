/* SPDX-License-Identifier: Apache-2.0 */
/* Joining a group: as one of its founders, or in a dead rank's place. */
#include "kernels/choose.h"
#include "service/group/group.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "service/group/blocks.h"
#include "service/group/job.h"
#include "service/group/placement.h"
#include "service/group/succession.h"
#include "service/topology/topology.h"
#include "service/watch/notifier.h"
#include "service/watch/watchdog.h"
#include "service/watch/xid.h"
#include "shm/atomic.h"
#include "shm/clock.h"
#include "shm/directory.h"
#include "shm/error.h"
#include "shm/names.h"
#include "shm/process.h"
#include "shm/share.h"
#include "shm/waiting.h"

/* What each rank brings to the first step. */
struct proposal {
    uint32_t backend;
    uint32_t channels;
    uint32_t transport;
    uint32_t max_blocks;
    uint32_t capacity;
    uint32_t shrinkable;
    uint32_t room;      /* the part of that which it offers this group */
    uint32_t undecided; /* it may take a GPU of its own, and `uuid` is that of its first */
    uint32_t is_later;  /* its process has another group on that GPU */
    uint8_t uuid[16];
    struct cd_job_claim job;
};

static cordee_status open_backend(struct cordee_group *group)
{
    const struct cd_backend_ops *ops;

    if (group->backend)
        return CORDEE_OK;
    CD_TRY(cd_find_backend(group->config.backend, &ops));
    return ops->open(group->config.device, &group->backend);
}

static cordee_status agree_on_gpus(const struct proposal *all, struct cd_header *terms)
{
    terms->max_blocks = UINT32_MAX;
    terms->lean = true;
    for (uint32_t rank = 0; rank < terms->world_size; rank++) {
        uint32_t channels = 0;

        terms->lean &= all[rank].is_later;
        for (uint32_t peer = 0; peer < terms->world_size; peer++)
            channels += memcmp(all[rank].uuid, all[peer].uuid, 16) ? 0 : terms->channels;
        uint32_t cap = cd_block_cap(all[rank].capacity, channels);
        if (!cap)
            return cd_fail(CORDEE_ERR_UNSUPPORTED,
                           "rank %u's GPU cannot keep %u channels of the ranks on it resident at "
                           "once; use fewer channels",
                           rank, channels);
        if (all[rank].max_blocks)
            cap = (uint32_t)cd_min(cap, all[rank].max_blocks);
        else if (channels < terms->world_size * terms->channels)
            cap = (uint32_t)cd_min(cap, cd_max(cd_block_cap(all[rank].room, terms->channels), 1));
        terms->max_blocks = (uint32_t)cd_min(terms->max_blocks, cap);
    }
    return CORDEE_OK;
}

/* A pure function of the proposals, so all ranks come to the same terms or the same refusal. */
static cordee_status agree(const struct proposal *all, struct cd_header *terms)
{
    uint32_t insistent = 0;

    terms->backend = all[0].backend;
    terms->channels = all[0].channels;
    terms->shrinkable = all[0].shrinkable;
    for (uint32_t rank = 0; rank < terms->world_size; rank++) {
        const struct proposal *its = &all[rank];

        if (its->backend != terms->backend)
            return cd_fail(CORDEE_ERR_REFUSED, "rank %u has backend %s but rank 0 has %s", rank,
                           cd_name(&cd_backends, its->backend),
                           cd_name(&cd_backends, terms->backend));
        if (its->channels != terms->channels)
            return cd_fail(CORDEE_ERR_REFUSED, "rank %u has %u channels but rank 0 has %u", rank,
                           its->channels, terms->channels);
        if (its->shrinkable != terms->shrinkable)
            return cd_fail(CORDEE_ERR_REFUSED, "rank %u has CORDEE_SHRINKABLE but rank %u has not",
                           its->shrinkable ? rank : 0, its->shrinkable ? 0 : rank);
        if (its->transport && terms->wish && its->transport != terms->wish)
            return cd_fail(CORDEE_ERR_REFUSED, "rank %u has transport %s but rank %u has %s", rank,
                           cd_name(&cd_transports, its->transport), insistent,
                           cd_name(&cd_transports, terms->wish));
        if (its->transport) {
            terms->wish = its->transport;
            insistent = rank;
        }
    }
    return terms->backend == CORDEE_BACKEND_CUDA ? agree_on_gpus(all, terms) : CORDEE_OK;
}

static cordee_status propose(struct cordee_group *group, struct cd_meeting *meeting,
                             cordee_status opened, struct proposal *mine, struct proposal *all)
{
    if (opened == CORDEE_OK && !mine->undecided) {
        mine->capacity = group->backend->capacity;
        mine->room = cd_blocks_offer(group);
        mine->is_later = cd_job_uses_gpu(group->backend->uuid);
        memcpy(mine->uuid, group->backend->uuid, sizeof(mine->uuid));
    }
    return cd_meeting_share(meeting, opened, mine, sizeof(*mine), all);
}

/* If any rank has named a GPU, or sees another as its first, the zeros were meant. */
static cordee_status decide(struct cordee_group *group, struct cd_meeting *meeting,
                            struct proposal *mine, struct proposal *all, struct cd_header *terms)
{
    bool any = false;

    terms->spread = true;
    for (int rank = 0; rank < group->config.world_size; rank++) {
        any |= all[rank].undecided;
        terms->spread &= all[rank].undecided && !memcmp(all[rank].uuid, all[0].uuid, 16);
    }
    if (!any)
        return CORDEE_OK;
    if (terms->spread && !group->backend)
        cd_take_own_gpu(&group->config);
    mine->undecided = false;
    return propose(group, meeting, open_backend(group), mine, all);
}

static cordee_status negotiate(struct cordee_group *group, struct cd_meeting *meeting,
                               cordee_status opened, struct cd_header *terms, int *job_rank)
{
    const struct cd_config *config = &group->config;
    struct proposal all[CORDEE_MAX_RANKS];
    struct cd_job_claim claims[CORDEE_MAX_RANKS];
    struct proposal mine = {.backend = config->backend,
                            .channels = config->channels,
                            .transport = config->transport,
                            .max_blocks = config->max_blocks,
                            .shrinkable = config->shrinkable,
                            .job = cd_job_propose(config)};

    mine.undecided = opened == CORDEE_OK && cd_may_take_own_gpu(config);
    if (mine.undecided)
        opened = cd_device_uuid(0, mine.uuid);
    CD_TRY(propose(group, meeting, opened, &mine, all));
    CD_TRY(decide(group, meeting, &mine, all, terms));
    terms->world_size = (uint32_t)config->world_size;
    terms->restarts = config->restarts;
    memcpy(terms->name, config->name, sizeof(terms->name));
    for (int rank = 0; rank < config->world_size; rank++)
        claims[rank] = all[rank].job;
    *job_rank = cd_number_ranks(claims, config, terms);
    return agree(all, terms);
}

/* Fills the slot, whose lock this rank holds, and starts the rank's threads. */
static cordee_status take_place(struct cordee_group *group, enum cd_rank_state state)
{
    const struct cd_config *config = &group->config;
    struct cd_backend *backend = group->backend;
    struct cd_slot *slot = group->slot = cd_slot(&group->region, config->rank);

    cd_store(&slot->pid_namespace, cd_pid_namespace());
    cd_store(&slot->pid, getpid());
    slot->device = config->backend == CORDEE_BACKEND_CUDA ? config->device : -1;
    memcpy(slot->uuid, backend->uuid, sizeof(slot->uuid));
    cd_store(&slot->locked, group->lock.held);
    cd_store(&slot->timeout, config->timeout);
    cd_store(&slot->heartbeat.time, cd_now());
    cd_store(&slot->replaced, state == CD_RANK_MUTED ? cd_now() : 0);
    cd_release(&slot->state, state);
    CD_TRY(cd_job_enter(group));

    backend->region = &group->region;
    backend->rank = config->rank;
    backend->fail_stop = config->fail_stop_exit != 0;
    CD_TRY(cd_notifier_start(group, &group->notifier));
    CD_TRY(cd_watchdog_start(group, &group->watchdog));
    CD_TRY(backend->ops->bind(backend));
    if (config->backend != CORDEE_BACKEND_CUDA)
        return CORDEE_OK;
    return cd_xid_watch_start(group, &group->xid_watch);
}

struct arrival {
    struct cordee_group *group;
    cordee_status status;
};

static void take_region(void *context, int owner, int fd)
{
    struct arrival *arrival = context;
    struct cd_region *region = &arrival->group->region;

    if (owner != 0 || region->header)
        return;
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    arrival->status = copy < 0 ? cd_fail_errno("cannot keep the control region")
                               : cd_region_map(copy, true, region);
}

static cordee_status settle(struct cordee_group *group, const struct cd_header *terms, int job_rank)
{
    const struct cd_region *region = &group->region;

    if (!region->header || region->world_size != group->config.world_size ||
        (uint32_t)region->channels != terms->channels)
        return cd_fail(CORDEE_ERR_REFUSED, "rank 0 did not send the region that was agreed on");
    cordee_status status = cd_lock_take(&group->lock, region, group->config.rank);
    if (status == CORDEE_AGAIN)
        return cd_fail(CORDEE_ERR_REFUSED, "another process has locked this rank's place");
    CD_TRY(status);
    cd_store(&cd_slot(region, group->config.rank)->job_rank, (uint32_t)job_rank);
    return take_place(group, CD_RANK_REGROUPING);
}

static cordee_status make_region(struct cordee_group *group, struct cd_header *terms)
{
    if (getrandom(&terms->id, sizeof(terms->id), 0) != sizeof(terms->id))
        return cd_fail_errno("cannot draw the group's id");
    terms->id |= 1;
    return cd_directory_create(terms, &group->region);
}

static cordee_status found(struct cordee_group *group, struct cd_meeting *meeting,
                           cordee_status opened)
{
    static const uint64_t sequences[CORDEE_MAX_CHANNELS];
    struct arrival arrival = {group, CORDEE_OK};
    struct cd_header terms = {0};
    int job_rank;

    CD_TRY(negotiate(group, meeting, opened, &terms, &job_rank));
    cordee_status status = group->config.rank == 0 ? make_region(group, &terms) : CORDEE_OK;
    CD_TRY(cd_meeting_trade(meeting, status, group->region.header ? group->region.fd : -1,
                            take_region, &arrival));
    CD_TRY(cd_meeting_agree(meeting, arrival.status == CORDEE_OK ? settle(group, &terms, job_rank)
                                                                 : arrival.status));
    CD_TRY(cd_connect(group, meeting, sequences));
    cd_release(&group->slot->state, CD_RANK_ACTIVE);
    cd_tell_of_sharing(group);
    return CORDEE_OK;
}

/* A newcomer that came while the old group's last rank lived has taken a place there. */
static cordee_status check_still_dead(void *old)
{
    return cd_region_lives(old) ? cd_fail(CORDEE_ERR_REFUSED, "the old group has a rank again")
                                : CORDEE_OK;
}

/* `old` is NULL, or the region of the same name whose ranks have all gone. */
static cordee_status meet_and_found(struct cordee_group *group, uint64_t deadline,
                                    struct cd_region *old)
{
    const struct cd_config *config = &group->config;
    struct cd_agenda agenda = {.directory = config->runtime_dir,
                               .name = config->name,
                               .purpose = CD_MEET_CREATE,
                               .rank = config->rank,
                               .world_size = config->world_size,
                               .deadline = deadline,
                               .give_up = old ? check_still_dead : NULL,
                               .context = old};
    struct cd_meeting *meeting = NULL;

    /* A rank whose backend failed still comes, so that its peers hear why. */
    cordee_status opened = cd_may_take_own_gpu(config) ? CORDEE_OK : open_backend(group);
    struct cd_kept_error failure = cd_keep_error();
    int sign = cd_waiting_show(*config->job ? config->job : config->name, config->name,
                               config->launched_rank);
    cordee_status status = cd_meeting_open(&agenda, &meeting);
    cd_close(&sign);
    if (opened != CORDEE_OK)
        cd_set_error("%s", failure.text);
    if (status != CORDEE_OK)
        return opened != CORDEE_OK ? opened : status;

    status = found(group, meeting, opened);
    if (status != CORDEE_OK && group->region.header)
        cd_directory_remove(&group->region);
    cd_meeting_close(meeting);
    return status;
}

static cordee_status succeed(struct cordee_group *group, uint64_t deadline)
{
    if (group->region.header->spread && !group->backend && cd_may_take_own_gpu(&group->config))
        cd_take_own_gpu(&group->config);
    CD_TRY(open_backend(group));
    CD_TRY(cd_claim_vacancy(group, deadline));
    CD_TRY(take_place(group, CD_RANK_MUTED));
    if (group->config.told_to_replace)
        cd_log_notice(
            &group->config,
            "this is a replacement; its calls give zeros until it calls cordee_recover()");
    cd_job_advance(CD_PLACE_TAKEN);
    return CORDEE_OK;
}

static cordee_status found_again(struct cordee_group *group, uint64_t deadline)
{
    struct cd_region old = group->region;
    bool dead = old.header && !cd_has_closed(group);

    group->region = (struct cd_region){0};
    cordee_status status = meet_and_found(group, deadline, dead ? &old : NULL);
    bool revived =
        status == CORDEE_ERR_REFUSED && dead && !group->region.header && cd_region_lives(&old);

    cd_region_unmap(&old);
    return revived ? CORDEE_AGAIN : status;
}

/*
 * CORDEE_REPLACEMENT speaks to all of a process's groups, and some have nothing to join: one of a
 * single rank, one whose members all died, and those that the job makes after its recovery.
 */
static cordee_status succeed_or_found(struct cordee_group *group, uint64_t deadline)
{
    const struct cd_config *config = &group->config;
    enum cd_succession succession = cd_job_succession();

    if (!config->replacement ||
        (config->told_to_replace && (config->world_size == 1 || succession == CD_RECOVERED)))
        return meet_and_found(group, deadline, NULL);
    for (;;) {
        bool vacant;
        cordee_status status = cd_find_vacancy(group, &vacant);

        if (!config->told_to_replace || succession != CD_PLACE_TAKEN || vacant)
            return status == CORDEE_OK ? succeed(group, deadline) : status;
        if ((status = found_again(group, deadline)) != CORDEE_AGAIN)
            return status;
    }
}

cordee_status cd_group_create(const struct cd_config *config, struct cordee_group **result)
{
    struct cordee_group *group = aligned_alloc(_Alignof(struct cordee_group), sizeof(*group));
    uint64_t deadline = cd_now() + config->setup_timeout;

    if (!group)
        return cd_fail(CORDEE_ERR_MEMORY, "out of memory for a group");
    cd_reserve_standard_fds();
    *group = (struct cordee_group){.config = *config, .forks = cd_forks};

    cordee_status status = succeed_or_found(group, deadline);
    if (status == CORDEE_OK) {
        cd_watchdog_catch_up(group->watchdog);
        cd_release(&group->formed, 1);
        *result = group;
        return CORDEE_OK;
    }
    struct cd_kept_error failure = cd_keep_error();
    cd_group_free(group);
    return cd_fail(status, "%s", failure.text);
}
