/* SPDX-License-Identifier: Apache-2.0 */
/* Jobs: what streams and graph launches give the GPUs to do, and what each waits for. */
#ifndef CORDEE_TESTS_SIMULATOR_JOB_H
#define CORDEE_TESTS_SIMULATOR_JOB_H

#include <sys/queue.h>

#include "tests/simulator/simulator.h"

/* Pointers in the order of their adding. */
struct list {
    void **items;
    size_t count;
};

void sim_list_add(struct list *list, void *item);
bool sim_list_has(const struct list *list, const void *item);
bool sim_list_remove(struct list *list, const void *item);
void sim_list_clear(struct list *list);

/* Adds those of `items` that it lacks. */
void sim_list_merge(struct list *list, void *const *items, size_t count);

struct work {
    enum {
        NOTHING,
        KERNEL,
        COPY,
        FILL,
        AWAIT,  /* until the word at `from` has reached `word` */
        RECORD, /* of the event `to` */
        WAIT,   /* for the event `to` */
        RELEASE /* of the executable graph `to`, whose launch this ends */
    } kind;
    struct sim_launch launch;
    void *to;
    const void *from;
    size_t bytes;
    uint32_t word;
    size_t extra_bytes;
};

struct job {
    struct work work;
    TAILQ_ENTRY(job) unended, running;
    unsigned references, unmet;
    bool started;
    uint64_t serial, submit_time;
    uint64_t end_time; /* 0 until it has ended */
    CUcontext context;
    struct list followers;
    struct job *next_in_queue;
    struct sim_grid *grid;
    struct sim_history *history;
    unsigned turns;            /* that it has waited to begin */
    _Alignas(16) char extra[]; /* a kernel's arguments, or a copy of pageable memory */
};

/* One lock guards all jobs, streams, events and graphs. A function that enters holds it. */
int sim_lock(void);
void sim_unlock(const int *held);
#define SIM_ENTER()                                                                                \
    SIM_TRY(sim_ready());                                                                          \
    __attribute__((cleanup(sim_unlock), unused)) const int held = sim_lock()

/* The job has one reference, which sim_submit() takes over. `extra` may be NULL. */
struct job *sim_new_job(const struct work *work, const void *extra);

/* Moves a counted reference from one job to another. Either may be NULL. */
void sim_point(struct job **reference, struct job *job);

/* Makes a job that is not yet submitted wait for the end of another, or of NULL. */
void sim_follow(struct job *job, struct job *earlier);

/* Hardware queues are dealt out in turn. */
unsigned sim_next_queue(CUcontext context);
void sim_submit(struct job *job, CUcontext context, unsigned queue);

/* These let go of the lock while they wait: for a job or NULL, and for all submitted so far. */
CUresult sim_await(struct job *job);
CUresult sim_await_context(CUcontext context);

/* As that, but meanwhile other threads get no further than sim_await_holders(). */
CUresult sim_hold_context(CUcontext context);
void sim_await_holders(CUcontext context);

/* Runs a user object's destructor on a thread of its own, which may not call the driver. */
void sim_call_back(CUhostFn function, void *argument);

/* graph.c */
void sim_release_executable(CUgraphExec executable);

#endif
