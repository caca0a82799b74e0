/* SPDX-License-Identifier: Apache-2.0 */
#include "shm/life.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shm/atomic.h"
#include "shm/error.h"

unsigned cd_forks;

/*
 * The thread gets a robust list of its own, whose one entry is private and reaches the shared word
 * through futex_offset. A pthread mutex would put glibc's layout and pointers into the format.
 */
void cd_life_begin(struct cd_life *life, uint32_t *word)
{
    size_t size;

    *life = (struct cd_life){.word = word};
    life->head.list.next = &life->entry;
    life->entry.next = &life->head.list;
    life->head.futex_offset = (long)((uintptr_t)word - (uintptr_t)&life->entry);
    syscall(SYS_get_robust_list, 0, &life->previous, &size);
    syscall(SYS_set_robust_list, &life->head, sizeof(life->head));
    cd_release(word, (uint32_t)syscall(SYS_gettid));
}

void cd_life_end(struct cd_life *life)
{
    cd_release(life->word, 0);
    syscall(SYS_set_robust_list, life->previous, sizeof(life->head));
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct cd_lock *locks;

static void lock_list(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock_list(void)
{
    pthread_mutex_unlock(&mutex);
}

/* A child that kept the descriptors would keep its dead parent's places held. */
static void leave_parent(void)
{
    for (; locks; locks = locks->next) {
        close(locks->fd);
        locks->held = false;
    }
    cd_forks++;
    unlock_list();
}

static void watch_forks(void)
{
    pthread_atfork(lock_list, unlock_list, leave_parent);
}

static struct flock place_of(int rank)
{
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = rank, .l_len = 1};
}

static cordee_status take(struct cd_lock *lock, const struct cd_region *region, int rank)
{
    struct flock place = place_of(rank);
    char path[32];

    /* The lock belongs to an open file description, and region->fd's is shared by all ranks. */
    snprintf(path, sizeof(path), "/proc/self/fd/%d", region->fd);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? CORDEE_OK : cd_fail_errno("cannot reopen the control region");
    if (fcntl(fd, F_OFD_SETLK, &place) < 0) {
        bool taken = errno == EAGAIN || errno == EACCES;

        close(fd);
        return taken ? CORDEE_AGAIN : CORDEE_OK;
    }
    *lock = (struct cd_lock){fd, locks, true};
    locks = lock;
    return CORDEE_OK;
}

cordee_status cd_lock_take(struct cd_lock *lock, const struct cd_region *region, int rank)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, watch_forks);
    lock_list();
    cordee_status status = take(lock, region, rank);
    unlock_list();
    return status;
}

void cd_lock_drop(struct cd_lock *lock)
{
    if (!lock->held)
        return;
    lock_list();
    struct cd_lock **link = &locks;
    while (*link != lock)
        link = &(*link)->next;
    *link = lock->next;
    close(lock->fd);
    lock->held = false;
    unlock_list();
}

bool cd_rank_died(const struct cd_region *region, int rank)
{
    return cd_acquire(&cd_slot(region, rank)->life) & FUTEX_OWNER_DIED;
}

bool cd_rank_held(const struct cd_region *region, int rank)
{
    const struct cd_slot *slot = cd_slot(region, rank);
    struct flock place = place_of(rank);

    if (cd_load(&slot->locked) && fcntl(region->fd, F_OFD_GETLK, &place) == 0)
        return place.l_type != F_UNLCK;
    /* Without /proc or file locks, the futex is all there is. */
    return region->fd >= 0 && cd_load(&slot->life) && !cd_rank_died(region, rank);
}

bool cd_rank_lives(const struct cd_region *region, int rank)
{
    return cd_acquire(&cd_slot(region, rank)->state) != CD_RANK_CLOSED &&
           !cd_rank_died(region, rank) && cd_rank_held(region, rank);
}

bool cd_region_lives(const struct cd_region *region)
{
    for (int rank = 0; rank < region->world_size; rank++)
        if (cd_rank_lives(region, rank))
            return true;
    return false;
}
