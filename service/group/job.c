/* SPDX-License-Identifier: Apache-2.0 */
#include "service/group/job.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "service/watch/chain.h"
#include "shm/clock.h"
#include "shm/error.h"
#include "shm/latch.h"
#include "shm/share.h"
#include "shm/wait.h"

/* For a program to say that it will call cordee_ready(), after its framework has made a group. */
#define ASSUMPTION_DELAY CORDEE_SECONDS(1)

/* One rank of a job, with a handle on each of its groups. A process usually has one. */
struct cd_member {
    struct cd_job_place place;
    int handles;
    bool ready;
    bool expects_ready;
    uint64_t assume_at; /* 0 until a set-up has ended */
    uint32_t assumed;

    /* Shared by its watchdogs, without the lock. */
    uint32_t waiting; /* groups */
    struct cd_wait_end end;
};

/* The lock is held over no call that can block, since watchdogs take it. */
static struct {
    pthread_mutex_t lock;
    struct cordee_group *groups;
    int count;
    int faulted;
    int fault_fd;
    uint32_t succession;
    uint64_t wave;
} job = {.lock = PTHREAD_MUTEX_INITIALIZER, .fault_fd = -1};

#define EACH_GROUP(each)                                                                           \
    for (struct cordee_group * (each) = job.groups; each; (each) = (each)->next)

static void take_lock(void)
{
    pthread_mutex_lock(&job.lock);
}

static void unlock(void)
{
    pthread_mutex_unlock(&job.lock);
}

static void forget_parent(void)
{
    if (job.fault_fd >= 0)
        close(job.fault_fd);
    job.groups = NULL;
    job.count = job.faulted = 0;
    job.fault_fd = -1;
    unlock();
}

static void watch_forks(void)
{
    pthread_atfork(take_lock, unlock, forget_parent);
}

static void lock(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, watch_forks);
    take_lock();
}

/* The one member that this process is in groups of that size or more, if it is one. */
static const struct cd_member *sole_member(const char *group_name, int least_size)
{
    const struct cd_member *member = NULL;

    EACH_GROUP(each) {
        if (each->config.world_size < least_size)
            continue;
        /* With a handle on this group already, the process is several ranks. */
        if ((member && each->member != member) || !strcmp(each->config.name, group_name))
            return NULL;
        member = each->member;
    }
    return member;
}

struct cd_job_claim cd_job_propose(const struct cd_config *config)
{
    struct cd_job_claim claim = {.pid = getpid(), .parent = config->parent};

    cd_copy_text(claim.place.name, sizeof(claim.place.name), config->name);
    claim.place.rank = config->rank;
    lock();
    /* A group of one rank has had no peers to tell it from. */
    const struct cd_member *agreed = sole_member(config->name, 2);
    const struct cd_member *member = agreed ? agreed : sole_member(config->name, 1);

    claim.place = member ? member->place : claim.place;
    unlock();
    claim.settled = agreed && (!*config->job || !strcmp(config->job, claim.place.name));
    if (*config->job)
        cd_copy_text(claim.place.name, sizeof(claim.place.name), config->job);
    if (!claim.settled && config->launched_rank >= 0)
        claim.place.rank = config->launched_rank;
    return claim;
}

static void make_ready(struct cd_slot *slot)
{
    /* Peers may have waited through this rank's warm-up; the short timeout must not count that. */
    if (!cd_load(&slot->ready))
        cd_store(&slot->readied, cd_now());
    cd_release(&slot->ready, 1);
}

static void publish_lease(const struct cordee_group *group)
{
    const struct cordee_group *longest = group;
    uint64_t now = cd_now();

    EACH_GROUP(each)
        if (each->member == group->member && each->lease.end > longest->lease.end)
            longest = each;
    EACH_GROUP(each) {
        struct cd_slot *slot = each->slot;

        if (each->member != group->member)
            continue;
        if (longest->lease.end > now)
            cd_copy_words(slot->lease_reason, longest->lease.reason, sizeof(slot->lease_reason));
        else if (cd_load(&slot->lease_end) > now)
            cd_store(&slot->lease_released, now);
        /* Orders the time of release before the end of the lease, so patience has no gap. */
        cd_release(&slot->lease_end, longest->lease.end > now ? longest->lease.end : 0);
    }
}

static struct cd_member *find_member(const struct cordee_group *group,
                                     const struct cd_job_place *place)
{
    struct cd_member *member = NULL;

    EACH_GROUP(each)
        if (each->member->place.rank == place->rank &&
            !strcmp(each->member->place.name, place->name))
            member = each->member;
    /* A process that a launcher gave one number may still drive several ranks of a group. */
    EACH_GROUP(each)
        if (each->member == member && each->region.header->id == group->region.header->id)
            return NULL;
    return member;
}

cordee_status cd_job_enter(struct cordee_group *group)
{
    struct cd_job_place place = {.rank = cd_job_rank(&group->region, group->config.rank)};
    struct cd_member *spare = calloc(1, sizeof(*spare));

    if (!spare)
        return cd_fail(CORDEE_ERR_MEMORY, "out of memory for a rank of the job");
    cd_copy_text(place.name, sizeof(place.name), cd_job_name(&group->region));
    spare->place = place;
    lock();
    struct cd_member *member = find_member(group, &place);
    group->member = member = member ? member : spare;
    member->handles++;
    member->expects_ready |= !group->config.implicit;
    group->next = job.groups;
    job.groups = group;
    job.count++;
    if (member->ready && group->config.implicit)
        make_ready(group->slot);
    EACH_GROUP(each)
        if (each->member == member && each->lease.end > cd_now())
            publish_lease(each);
    unlock();
    if (member != spare)
        free(spare);
    return CORDEE_OK;
}

bool cd_job_uses_gpu(const uint8_t uuid[16])
{
    bool uses = false;

    lock();
    EACH_GROUP(each)
        uses |= cd_load(&each->formed) && each->config.backend == CORDEE_BACKEND_CUDA &&
                !memcmp(each->slot->uuid, uuid, sizeof(each->slot->uuid));
    unlock();
    return uses;
}

static void count_fault(struct cordee_group *group, bool faulted)
{
    eventfd_t ignored;

    cd_add(&job.faulted, faulted - (int)group->counted);
    if (job.fault_fd >= 0 && faulted && !group->counted)
        eventfd_write(job.fault_fd, 1);
    else if (job.fault_fd >= 0 && !job.faulted)
        eventfd_read(job.fault_fd, &ignored);
    cd_store(&group->counted, faulted);
}

void cd_job_leave(struct cordee_group *group)
{
    struct cd_member *member = group->member;

    if (!member)
        return;
    lock();
    if (group->lease.end) {
        group->lease.end = 0;
        publish_lease(group);
    }
    count_fault(group, false);
    cd_add(&member->waiting, -(uint32_t)group->waiting);
    for (struct cordee_group **link = &job.groups; *link; link = &(*link)->next)
        if (*link == group) {
            *link = group->next;
            break;
        }
    job.count--;
    bool last = !--member->handles;
    unlock();
    if (last)
        free(member);
}

static bool is_faulted(const struct cordee_group *group)
{
    return (cd_word_kind(cd_fault_word(&group->region)) != CORDEE_OK ||
            cd_is_absent(&group->region, group->config.rank)) &&
           !cd_load(&group->revoked);
}

void cd_job_note_fault(struct cordee_group *group)
{
    lock();
    count_fault(group, is_faulted(group));
    unlock();
}

cordee_status cd_job_fault_fd(int *fd)
{
    cd_reserve_standard_fds();
    lock();
    if (job.fault_fd < 0)
        job.fault_fd = eventfd(job.faulted > 0, EFD_CLOEXEC | EFD_NONBLOCK);
    int made = job.fault_fd;
    unlock();
    if (made < 0)
        return cd_fail_errno("cannot make the fault descriptor");
    *fd = made;
    return CORDEE_OK;
}

bool cd_job_has_fault(void)
{
    return cd_load(&job.faulted);
}

static bool has_recovering_rank(const struct cd_region *region)
{
    for (int rank = 0; rank < region->world_size; rank++) {
        const struct cd_slot *slot = cd_slot(region, rank);
        bool counts = !cd_is_absent(region, rank) ||
                      (cd_load(&slot->state) == CD_RANK_MUTED && !cd_rank_died(region, rank));

        if (counts && cd_load(&slot->replaces) & CD_RECOVERS)
            return true;
    }
    return false;
}

bool cd_job_is_summoned(const struct cordee_group *group, cordee_fault *fault)
{
    /* This is read first, so that no fault below is one that a recovery has yet to get to. */
    if (cd_acquire(&group->slot->replaces) & CD_RECOVERS || !cd_load(&job.faulted))
        return false;
    fault->kind = CORDEE_OK;
    lock();
    EACH_GROUP(each)
        if (fault->kind == CORDEE_OK && is_faulted(each) && cd_load(&each->formed) &&
            cd_load(&each->slot->state) != CD_RANK_MUTED && has_recovering_rank(&each->region))
            *fault = cd_latch_read(&each->region);
    unlock();
    return fault->kind != CORDEE_OK;
}

static void consider_ready(struct cordee_group *group, uint64_t now)
{
    struct cd_member *member = group->member;

    if (!cd_load(&member->assumed) && group->config.implicit && cd_load(&group->formed) &&
        !cd_load(&member->expects_ready)) {
        lock();
        if (!member->assume_at || cd_load(&group->slot->lease_end) > now)
            member->assume_at = now + ASSUMPTION_DELAY;
        cd_store(&member->assumed, now >= member->assume_at && !member->expects_ready);
        unlock();
    }
    cd_store(&group->slot->assumed, cd_load(&member->assumed));
}

/* Of a rank that waits in several groups, peers hear the worst news that is still fresh. */
static void share_wait(struct cordee_group *group, const struct cd_wait_end *end, uint64_t now)
{
    struct cd_member *member = group->member;
    struct cd_wait_end known;
    bool waiting = end != NULL;

    cd_copy_words(&known, &member->end, sizeof(known));
    if (waiting && cd_is_fresh(end, now) &&
        (cd_is_halted(end) || !cd_is_halted(&known) || cd_since(known.seen, now) > CORDEE_MS(50)))
        cd_copy_words(&member->end, end, sizeof(*end));
    cd_add(&member->waiting, (uint32_t)(waiting - group->waiting));
    group->waiting = waiting;
    cd_copy_words(&group->slot->elsewhere, &member->end, sizeof(*end));
    cd_release(&group->slot->waits_elsewhere, cd_load(&member->waiting) > waiting);
}

void cd_job_tick(struct cordee_group *group, const struct cd_wait_end *end, uint64_t now)
{
    share_wait(group, end, now);
    consider_ready(group, now);
    if (is_faulted(group) != cd_load(&group->counted))
        cd_job_note_fault(group);
}

void cd_job_ready(struct cordee_group *group)
{
    lock();
    group->member->ready = true;
    EACH_GROUP(each)
        if (each == group || (each->member == group->member && each->config.implicit))
            make_ready(each->slot);
    unlock();
}

void cd_job_expect_ready(struct cordee_group *group)
{
    lock();
    cd_store(&group->member->expects_ready, true);
    unlock();
}

void cd_job_lease(struct cordee_group *group, uint64_t end, const char *reason)
{
    lock();
    group->lease = (struct cd_lease){.end = end};
    cd_copy_text(group->lease.reason, sizeof(group->lease.reason), reason);
    publish_lease(group);
    unlock();
}

cordee_status cd_job_hold(struct cd_held **held, int *count)
{
    lock();
    *held = calloc((size_t)job.count + 1, sizeof(**held));
    *count = 0;
    EACH_GROUP(each)
        if (*held && cd_acquire(&each->formed) && !cd_load(&each->revoked)) {
            each->holders++;
            (*held)[(*count)++].group = each;
        }
    unlock();
    return *held ? CORDEE_OK : cd_fail(CORDEE_ERR_MEMORY, "out of memory for a list of groups");
}

void cd_job_drop(struct cordee_group *group)
{
    lock();
    group->holders--;
    unlock();
}

uint64_t cd_job_wave(void)
{
    return cd_load(&job.wave);
}

void cd_job_set_wave(uint64_t wave)
{
    cd_store(&job.wave, wave);
}

void cd_job_await_holders(const struct cordee_group *group)
{
    for (lock(); group->holders; lock()) {
        unlock();
        cd_sleep(CORDEE_MS(1));
    }
    unlock();
}

enum cd_succession cd_job_succession(void)
{
    return cd_load(&job.succession);
}

void cd_job_advance(enum cd_succession succession)
{
    lock();
    cd_store(&job.succession, (uint32_t)cd_max(job.succession, succession));
    unlock();
}
