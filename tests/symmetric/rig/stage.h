/* SPDX-License-Identifier: Apache-2.0 */
/* Ranks that share checked memory, and run programs on rank 0's. */
#ifndef CORDEE_TESTS_SYMMETRIC_STAGE_H
#define CORDEE_TESTS_SYMMETRIC_STAGE_H

#include "tests/symmetric/rig/programs.h"

#include "tests/symmetric/rig/memory.h"

#define STAGE_RANKS 3
#define STAGE_BLOCKS 8
#define STAGE_WORDS 65536
#define MAX_STEPS 32
#define SCENE_WORDS 4

struct stage {
    enum mode mode;
    struct team *team;  /* NULL if the ranks are processes */
    struct rank *ranks; /* those of this process */
    int count;
    struct spread checked, turn;
    cordee_actor actors[STAGE_RANKS];
    uint32_t turns;
    uint32_t scene; /* the first of the words that steps use */
    struct step *pinned;
    void *play_kernel, *crowd_kernel;
};

/* `config` may be NULL, and its zero fields get a small layout. A GPU can be one rank only. */
struct stage stage_open(enum mode mode, int ranks, const cordee_race_config *config);

/* For a process of a crew. It joins the group. */
struct stage stage_join(struct rank *rank);

void stage_close(struct stage *stage);

/* Moves on to SCENE_WORDS words that nobody has touched. */
void stage_next_scene(struct stage *stage);

bool stage_has(const struct stage *stage, uint32_t rank);

/* Every process gives all the steps, and runs those of its own ranks. */
void stage_play(struct stage *stage, struct step *steps, int count);

/* Runs run_crowd() on one rank, and gives its count of mistakes. */
uint32_t stage_crowd(struct stage *stage, uint32_t blocks, uint32_t threads, uint32_t rounds,
                     uint32_t order);

/* Takes the next report of any of this process's ranks. */
bool stage_report(const struct stage *stage, cordee_race_report *report);
cordee_race_summary stage_summary(const struct stage *stage, int rank);
void stage_expect(const struct stage *stage, cordee_verdict verdict, const char *doubt);

/* The line of programs.h on which a deed is done, whichever process did it. */
uint32_t line_of(enum deed deed);

#endif
