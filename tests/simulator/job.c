/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The thread that plays the GPUs. A job starts once those that it follows have ended. With
 * SIMULATED_QUEUES it also waits for the start of the one before it in its hardware queue, whatever
 * that one's stream.
 */
#include "tests/simulator/job.h"

#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define STUCK_AFTER UINT64_C(15000000000) /* ns */
#define MOST_REPORTED 24

/* Under weak memory. A launch takes longer than the last instructions of a block that is ending. */
#define LAUNCH_TURNS 16

TAILQ_HEAD(jobs, job);

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t started = PTHREAD_COND_INITIALIZER, ended = PTHREAD_COND_INITIALIZER;
static struct jobs running = TAILQ_HEAD_INITIALIZER(running);
static struct list unheard; /* jobs with a history that have just been submitted */
static uint64_t submitted;
static _Thread_local bool in_callback;

static struct {
    struct jobs unended;
    struct job *queues[SIM_MAX_QUEUES]; /* the last job of each */
    unsigned next_queue, holders;
} gpus[SIM_MAX_GPUS];

int sim_lock(void)
{
    if (in_callback)
        sim_misuse("a user object's destructor called the driver");
    return pthread_mutex_lock(&mutex);
}

void sim_unlock(const int *held)
{
    (void)held;
    pthread_mutex_unlock(&mutex);
}

struct job *sim_new_job(const struct work *work, const void *extra)
{
    struct job *job = sim_allocate(sizeof(*job) + work->extra_bytes);

    job->work = *work;
    job->references = job->unmet = 1;
    job->history = sim_history_new();
    if (extra)
        memcpy(job->extra, extra, work->extra_bytes);
    return job;
}

void sim_point(struct job **reference, struct job *job)
{
    if (job)
        job->references++;
    if (*reference && --(*reference)->references == 0) {
        free((*reference)->history);
        free(*reference);
    }
    *reference = job;
}

void sim_follow(struct job *job, struct job *earlier)
{
    if (!earlier || earlier->end_time)
        return;
    sim_list_add(&earlier->followers, job);
    job->unmet++;
}

static void meet_one_need(struct job *job)
{
    for (; job && --job->unmet == 0; job = job->next_in_queue) {
        job->started = true;
        TAILQ_INSERT_TAIL(&running, job, running);
        pthread_cond_signal(&started);
    }
}

unsigned sim_next_queue(CUcontext context)
{
    return sim_queues ? gpus[context->device].next_queue++ % sim_queues : 0;
}

void sim_submit(struct job *job, CUcontext context, unsigned queue)
{
    struct job **last = &gpus[context->device].queues[queue];

    job->context = context;
    job->serial = ++submitted;
    job->submit_time = sim_now();
    TAILQ_INSERT_TAIL(&gpus[context->device].unended, job, unended);
    if (job->history)
        sim_list_add(&unheard, job);
    if (*last && !(*last)->started) {
        (*last)->next_in_queue = job;
        job->unmet++;
    }
    if (sim_queues)
        sim_point(last, job);
    meet_one_need(job);
}

CUresult sim_await(struct job *job)
{
    struct job *kept = NULL;

    sim_point(&kept, job);
    while (kept && !kept->end_time)
        pthread_cond_wait(&ended, &mutex);
    sim_point(&kept, NULL);
    return sim_ready();
}

CUresult sim_await_context(CUcontext context)
{
    struct jobs *unended = &gpus[context->device].unended;

    for (uint64_t goal = submitted; !TAILQ_EMPTY(unended) && TAILQ_FIRST(unended)->serial <= goal;)
        pthread_cond_wait(&ended, &mutex);
    return sim_ready();
}

CUresult sim_hold_context(CUcontext context)
{
    gpus[context->device].holders++;
    CUresult result = sim_await_context(context);

    gpus[context->device].holders--;
    pthread_cond_broadcast(&ended);
    return result;
}

void sim_await_holders(CUcontext context)
{
    while (gpus[context->device].holders)
        pthread_cond_wait(&ended, &mutex);
}

/* The arguments' pointers are set only here, since a job may be a copy. */
static bool run_kernel(struct job *job)
{
    const size_t *sizes = job->work.launch.function.kernel->sizes;

    if (job->history && job->turns < LAUNCH_TURNS) {
        job->turns++;
        sim_stir();
        return false;
    }
    for (size_t i = 0, at = 0; !job->grid && sizes[i]; at += (sizes[i++] + 15) / 16 * 16)
        job->work.launch.arguments[i] = job->extra + at;
    if (!job->grid)
        job->grid = sim_grid_start(&job->work.launch, job->history);
    return sim_grid_run(job->grid);
}

static bool run(struct job *job)
{
    const struct work *work = &job->work;

    if (work->kind == KERNEL)
        return run_kernel(job);
    if (work->kind == AWAIT)
        return (int32_t)(__atomic_load_n((const uint32_t *)work->from, __ATOMIC_ACQUIRE) -
                         work->word) >= 0;
    if (work->kind == COPY)
        sim_copy(job->history, job->context->gpu, work->to, work->from ? work->from : job->extra,
                 work->bytes);
    if (work->kind == FILL)
        sim_fill(job->history, job->context->gpu, work->to, work->word, work->bytes / 4);
    return true;
}

static void end_history(const struct job *job)
{
    /* Whoever stored the word is taken to have released it. */
    if (job->work.kind == AWAIT)
        sim_history_submit(job->history);
    sim_history_end(job->history);
    for (size_t i = 0; i < job->followers.count; i++)
        sim_history_follow(((struct job *)job->followers.items[i])->history, job->history);
}

static void end(struct job *job)
{
    if (job->history && sim_ready() == CUDA_SUCCESS)
        end_history(job);
    job->end_time = sim_now();
    TAILQ_REMOVE(&running, job, running);
    TAILQ_REMOVE(&gpus[job->context->device].unended, job, unended);
    for (size_t i = 0; i < job->followers.count; i++)
        meet_one_need(job->followers.items[i]);
    sim_list_clear(&job->followers);
    if (job->work.kind == RELEASE)
        sim_release_executable(job->work.to);
    sim_point(&job, NULL);
    sim_stir();
    pthread_cond_broadcast(&ended);
}

static void give_each_a_turn(void)
{
    for (struct job *job = TAILQ_FIRST(&running), *next; job; job = next) {
        if (job->history)
            sim_weak_tend();
        while (unheard.count)
            sim_history_submit(((struct job *)unheard.items[--unheard.count])->history);
        pthread_mutex_unlock(&mutex);
        bool over = sim_ready() != CUDA_SUCCESS || run(job);
        pthread_mutex_lock(&mutex);
        next = TAILQ_NEXT(job, running);
        if (over)
            end(job);
    }
}

/* What a deadlock looks like is otherwise hard to see. Tests show it only if they fail. */
static void report_if_stuck(void)
{
    static const char *const kinds[] = {"graph launch", "kernel",       "copy",       "store",
                                        "word wait",    "event record", "event wait", "graph end"};
    static bool reported;
    const struct job *job;

    for (int gpu = 0; gpu < SIM_MAX_GPUS && !reported; gpu++) {
        job = TAILQ_FIRST(&gpus[gpu].unended);
        if (!job || sim_now() - job->submit_time < STUCK_AFTER)
            continue;
        reported = true;
        fprintf(stderr, "simulated GPU %d of process %d has these jobs left:\n", gpu, getpid());
        for (int i = 0; job && i < MOST_REPORTED; job = TAILQ_NEXT(job, unended), i++)
            fprintf(stderr, "  %" PRIu64 " %s%s\n", job->serial,
                    job->work.kind == KERNEL ? job->work.launch.function.kernel->name
                                             : kinds[job->work.kind],
                    job->started ? ", running" : "");
    }
}

static void *play(void *unused)
{
    sim_reach_device_memory();
    pthread_mutex_lock(&mutex);
    for (unsigned quiet = 0;; quiet = sim_was_stirred() ? 0 : quiet + 1) {
        while (TAILQ_EMPTY(&running))
            pthread_cond_wait(&started, &mutex);
        give_each_a_turn();
        report_if_stuck();
        /* The kernels all wait for something, which needs a CPU too. */
        if (quiet > 16) {
            pthread_mutex_unlock(&mutex);
            usleep(20);
            pthread_mutex_lock(&mutex);
        }
    }
    return unused;
}

static void start_thread(void *(*body)(void *), void *argument)
{
    sigset_t all, before;
    pthread_t thread;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, body, argument) || pthread_detach(thread))
        sim_break(CUDA_ERROR_OPERATING_SYSTEM);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void sim_start_player(void)
{
    for (int i = 0; i < SIM_MAX_GPUS; i++)
        TAILQ_INIT(&gpus[i].unended);
    start_thread(play, NULL);
}

struct callback {
    CUhostFn function;
    void *argument;
};

static void *call_back(void *given)
{
    struct callback *callback = given;

    in_callback = true;
    callback->function(callback->argument);
    free(callback);
    return NULL;
}

void sim_call_back(CUhostFn function, void *argument)
{
    struct callback *callback = sim_allocate(sizeof(*callback));

    *callback = (struct callback){function, argument};
    start_thread(call_back, callback);
}
