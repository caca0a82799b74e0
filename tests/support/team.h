/* SPDX-License-Identifier: Apache-2.0 */
/* A rank that makes calls in any mode, and a team of them that one thread drives. */
#ifndef CORDEE_TESTS_SUPPORT_TEAM_H
#define CORDEE_TESTS_SUPPORT_TEAM_H

#include "tests/support/test.h"

/* Unless a test sets one. Long enough for a loaded machine, and shorter than a test's limit. */
#define TEST_TIMEOUT CORDEE_SECONDS(20)

struct rank;

/* Makes one or more calls with `call`, and returns the first status that is not CORDEE_OK. */
typedef cordee_status issue_fn(struct rank *rank, const cordee_call *call, void *context);

struct rank {
    int index;
    int world_size;
    enum mode mode;         /* may change between calls, within a backend */
    cordee_options options; /* may be changed before rank_join() */
    cordee_call call;       /* what calls start from: set its channel, tag, timeout or gate */
    cordee_group *group;
    void *stream; /* NULL on the host */
    struct group_name name;

    /* Between rank_prepare() and rank_finish(). */
    issue_fn *issue;
    void *context;
    void *graph;
    cordee_ticket ticket;
    cordee_status issued;
};

/*
 * Fills in a rank. `base` may be NULL; its zero fields get a test's defaults, except the name.
 * Where there are several GPUs to use, it moves on to the rank's. A new team leaves GPU 0 in use.
 */
void rank_init(struct rank *rank, enum mode mode, int index, int world_size,
               const cordee_options *base);

/* Returns what cordee_create() does. */
cordee_status rank_join(struct rank *rank);

/* Frees the graph and destroys the group, if there are any. */
void rank_leave(struct rank *rank);

/*
 * A call in three steps, which lets one thread drive several ranks. Preparing captures the graph in
 * MODE_GRAPH, and so synchronises. Starting never waits for a peer, and may be repeated to queue or
 * replay. Finishing waits, and returns a refusal, or else how the last call ended. In MODE_DEVICE
 * `issue` launches its own kernel on call->stream.
 */
void rank_prepare(struct rank *rank, issue_fn *issue, void *context);
void rank_start(struct rank *rank);
cordee_status rank_finish(struct rank *rank);

/* All three, for a rank that has a thread or a process to itself. */
cordee_status rank_run(struct rank *rank, issue_fn *issue, void *context);

cordee_status issue_barrier(struct rank *rank, const cordee_call *call, void *unused);

struct fault_text {
    char text[1024];
};

/* The group's fault, and the same as a sentence for a failure's message. */
cordee_fault rank_fault(const struct rank *rank);
struct fault_text rank_fault_text(const struct rank *rank);
struct fault_text fault_text(cordee_fault fault);

struct team {
    int size;
    cordee_group *groups[CORDEE_MAX_RANKS]; /* for cordee_reset() and its like */
    struct rank ranks[];
};

/* `base` is as for rank_init(). The second returns the status in place of asserting success. */
struct team *team_create(enum mode mode, int size, const cordee_options *base);
cordee_status team_try_create(enum mode mode, int size, const cordee_options *base,
                              struct team **created);
void team_destroy(struct team *team);

/* Runs a call on every rank, and asserts that each ends with `wanted`. */
void team_run(struct team *team, issue_fn *issue, void *context, cordee_status wanted);

/* Its last step alone, for ranks that the test has started. */
void team_finish(struct team *team, cordee_status wanted);

#endif
