/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Whether a rank's process lives, told in two ways. The kernel marks a robust futex as soon as its
 * thread ends, before the process's memory is torn down. A lock on one byte of the region's file
 * goes only when the process has let go of everything, so it says "surely gone". Both work across
 * PID namespaces, and observers only look.
 */
#ifndef CORDEE_SHM_LIFE_H
#define CORDEE_SHM_LIFE_H

#include <linux/futex.h>

#include "shm/region.h"

struct cd_life {
    struct robust_list_head head;
    struct robust_list entry;
    struct robust_list_head *previous;
    uint32_t *word;
};

/* Ties `word` to the calling thread, which must use no robust mutex until cd_life_end(). */
void cd_life_begin(struct cd_life *life, uint32_t *word);
void cd_life_end(struct cd_life *life);

struct cd_lock {
    int fd;
    struct cd_lock *next;
    bool held;
};

/*
 * Takes a rank's lock, which forked children drop. CORDEE_AGAIN if someone else has it. Where the
 * system has no such locks it succeeds, and `held` stays false.
 */
cordee_status cd_lock_take(struct cd_lock *lock, const struct cd_region *region, int rank);
void cd_lock_drop(struct cd_lock *lock);

/* The rank's process ended without closing. No system call. */
bool cd_rank_died(const struct cd_region *region, int rank);

/* Some process still holds the rank's place. One system call, which does not block. */
bool cd_rank_held(const struct cd_region *region, int rank);

/* The rank has neither closed nor died. */
bool cd_rank_lives(const struct cd_region *region, int rank);
bool cd_region_lives(const struct cd_region *region);

/* Changes in the child at each fork(), so a handle can tell that it was inherited. */
extern unsigned cd_forks;

#endif
