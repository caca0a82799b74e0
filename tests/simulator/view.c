/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Which stores each block is ordered after. A block's threads share one view. It starts from the
 * jobs that its own follows and from what the host could know at the launch, and grows only by
 * acquiring what another has released, at a scope that includes both.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/simulator/weak.h"

struct sim_history {
    struct clock before, after;
};

static bool weak, strict;
static uint32_t epochs;
static struct clock performed, released;

/* Of `released`, for each owner of memory, if that has not changed since. */
static struct release *latest[SIM_HOST + 1];

/* Of each GPU's blocks that have ended. docs/protocol.md counts on it for a change of stream. */
static struct clock ended[SIM_MAX_GPUS];

static const char *weakened; /* part of an instruction's FILE:LINE:TEXT */
static enum sim_scope weakened_scope;

void sim_weak_configure(void)
{
    const char *seed = getenv("SIMULATED_SEED"), *narrowed = getenv("SIMULATED_NARROWED");

    weak = seed && *seed;
    strict = getenv("SIMULATED_STRICT");
    weakened = narrowed ? narrowed : getenv("SIMULATED_REMOVED");
    weakened_scope = narrowed ? SIM_GPU : SIM_NO_SCOPE;
    if (weak)
        sim_seed(strtoull(seed, NULL, 10));
}

static void join(struct clock *to, const struct clock *from)
{
    for (unsigned slot = 0; slot < SLOTS; slot++)
        to->at[slot] = to->at[slot] > from->at[slot] ? to->at[slot] : from->at[slot];
}

void refer(struct release **reference, struct release *release)
{
    if (release)
        release->references++;
    if (*reference && --(*reference)->references == 0)
        free(*reference);
    *reference = release;
}

static struct release *new_release(int gpu)
{
    struct release *release = sim_allocate(sizeof(*release));

    release->gpu = gpu;
    return release;
}

struct release *any_release(int owner)
{
    if (!latest[owner]) {
        refer(&latest[owner], new_release(owner));
        latest[owner]->near = latest[owner]->far = released;
        latest[owner]->flushed = true;
    }
    return latest[owner];
}

static void forget_latest(void)
{
    for (int owner = 0; owner <= SIM_HOST; owner++)
        refer(&latest[owner], NULL);
}

static void publish(const struct clock *clock, enum sim_scope scope)
{
    join(&released, clock);
    forget_latest();
    if (scope == SIM_SYSTEM)
        join(&performed, clock);
}

bool is_performed(struct stamp stamp)
{
    return covers(&performed, stamp);
}

bool is_in_l2(struct stamp stamp)
{
    return !strict && covers(&released, stamp);
}

struct stamp host_stamp(void)
{
    return (struct stamp){HOST_SLOT, performed.at[HOST_SLOT]};
}

void new_host_epoch(void)
{
    performed.at[HOST_SLOT] = released.at[HOST_SLOT] = ++epochs;
    forget_latest();
}

static struct release *release_from(struct sim_view *view, enum sim_scope scope)
{
    struct release *release = new_release(view->gpu);

    release->near = view->known;
    release->flushed = scope < SIM_SYSTEM;
    if (scope == SIM_SYSTEM)
        release->far = view->known;
    else if (view->fenced)
        release->far = view->fenced->far;
    publish(&view->known, scope);
    view->known.at[view->slot] = ++epochs;
    return release;
}

void carry(struct release **reference, struct release *earlier)
{
    struct sim_view *view = sim_actor.view;
    struct release *own = view->next ? view->next : view->fenced;

    if (own && earlier && own != earlier) {
        struct release *both = new_release(own->gpu);

        both->near = own->near;
        both->far = own->far;
        join(&both->near, earlier->gpu == own->gpu ? &earlier->near : &earlier->far);
        join(&both->far, &earlier->far);
        own = both;
    }
    refer(reference, own ? own : earlier);
    refer(&view->next, NULL);
}

void note_release(struct release *release)
{
    struct sim_view *view = sim_actor.view;

    refer(&view->read, release);
    if (!release || release->last_seen == view->serial)
        return;
    release->last_seen = view->serial;
    if (release->gpu == view->gpu)
        join(&view->near, &release->near);
    else
        join(&view->far, &release->far);
}

static void run_fence(struct sim_view *view, enum sim_scope scope)
{
    join(&view->known, &view->near);
    if (scope == SIM_SYSTEM)
        join(&view->known, &view->far);
    refer(&view->fenced, release_from(view, scope));
    if (scope == SIM_SYSTEM)
        flush(&view->fenced->far, true);
    view->fenced->flushed = true;
}

void sim_order(enum sim_order order, enum sim_scope scope, const char *instruction)
{
    if (order == SIM_FENCE)
        sim_yield();
    struct sim_view *view = sim_actor.view;

    if (weakened && strstr(instruction, weakened))
        scope = weakened_scope;
    if (!view || scope == SIM_NO_SCOPE)
        return;
    if (order == SIM_FENCE)
        run_fence(view, scope);
    else if (order == SIM_RELEASE)
        refer(&view->next, release_from(view, scope));
    else if (view->read && view->read->gpu == view->gpu)
        join(&view->known, &view->read->near);
    else if (view->read && scope == SIM_SYSTEM)
        join(&view->known, &view->read->far);
}

struct sim_view *sim_view_open(struct sim_history *history, int gpu)
{
    static uint64_t views;
    struct sim_view *view = history ? sim_allocate(sizeof(*view)) : NULL;

    if (!view)
        return NULL;
    view->history = history;
    view->serial = ++views;
    view->gpu = gpu;
    view->slot = HOST_SLOT + 1 + (unsigned)(views % (SLOTS - 1));
    view->known = history->before;
    join(&view->known, &ended[gpu]);
    view->known.at[view->slot] = ++epochs;
    return view;
}

void sim_view_close(struct sim_view *view)
{
    if (!view)
        return;
    join(&view->history->after, &view->known);
    if (!covers(&ended[view->gpu], stamp_of(view)))
        ended[view->gpu].at[view->slot] = stamp_of(view).epoch;
    refer(&view->fenced, NULL);
    refer(&view->next, NULL);
    refer(&view->read, NULL);
    free(view);
}

struct sim_history *sim_history_new(void)
{
    return weak ? sim_allocate(sizeof(struct sim_history)) : NULL;
}

void sim_history_submit(struct sim_history *history)
{
    join(&history->before, &performed);
}

void sim_history_end(struct sim_history *history)
{
    join(&history->after, &history->before);
    flush(&history->after, false);
    publish(&history->after, SIM_SYSTEM);
    check_invariant();
}

void sim_history_follow(struct sim_history *later, const struct sim_history *earlier)
{
    join(&later->before, &earlier->after);
}
