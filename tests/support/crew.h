/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A group whose ranks are real processes, which the test can kill, stop and continue. Start it
 * before the test's own process uses CUDA or makes a group. Ranks and the test share notes in
 * test_shared() memory. No rank outlives the test.
 */
#ifndef CORDEE_TESTS_SUPPORT_CREW_H
#define CORDEE_TESTS_SUPPORT_CREW_H

#include <sys/types.h>

#include "tests/support/team.h"

/* A rank's life. `rank` is filled in but has not joined. Returning calls rank_leave() and exits. */
typedef void crew_fn(struct rank *rank, void *context);

struct crew {
    enum mode mode;
    int size;
    cordee_options options;
    struct group_name name;
    pid_t pids[CORDEE_MAX_RANKS]; /* 0 before crew_spawn() and once reaped */
};

/* Names a group and starts no process. `base` is as for rank_init(). */
void crew_init(struct crew *crew, enum mode mode, int size, const cordee_options *base);

/* Starts one rank, which may be a replacement for one that was reaped. */
void crew_spawn(struct crew *crew, int index, crew_fn *body, void *context);

/* crew_init(), then crew_spawn() for every rank. */
void crew_start(struct crew *crew, enum mode mode, int size, const cordee_options *base,
                crew_fn *body, void *context);

/* Killing reaps the rank. Stopping returns once it has stopped. */
void crew_kill(struct crew *crew, int index);
void crew_stop(struct crew *crew, int index);
void crew_continue(struct crew *crew, int index);

/* Waits for a rank to end, and returns its status as waitpid() gives it. */
int crew_reap(struct crew *crew, int index);

/* Waits for every rank that is left, and asserts that each exited with 0. */
void crew_finish(struct crew *crew);

/*
 * Sync points, on a word of test_shared() memory. note_await() returns once `count` notes have been
 * posted. Like every wait here, it fails after a minute, or once any rank has failed or crashed.
 */
void note_post(uint32_t *note);
void note_await(const uint32_t *note, uint32_t count);

/* Posts, then waits for a multiple of `parties` notes: a barrier that can be used again. */
void note_meet(uint32_t *note, uint32_t parties);

#endif
