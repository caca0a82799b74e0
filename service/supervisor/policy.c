/* SPDX-License-Identifier: Apache-2.0 */
#include "service/supervisor/policy.h"

#include "shm/atomic.h"
#include "shm/clock.h"

struct council {
    const struct cd_rules *rules;
    struct cd_course *course;
    const struct cd_facts *facts;
    uint64_t all;
};

static const struct cd_order wait_on = {.step = CD_STEP_WAIT};

static struct cd_order enter(const struct council *council, enum cd_phase phase, uint64_t duration,
                             enum cd_step step, uint64_t ranks)
{
    council->course->phase = phase;
    council->course->deadline = duration ? council->facts->now + duration : 0;
    return (struct cd_order){.step = step, .ranks = ranks};
}

static bool is_due(const struct council *council)
{
    return council->facts->now >= council->course->deadline;
}

static struct cd_order end(const struct council *council, enum cd_goal goal, uint64_t victims)
{
    council->course->goal = goal;
    council->course->victims = victims;
    council->course->killed = false;
    return enter(council, CD_PHASE_ENDING, council->rules->stop_timeout, CD_STEP_TERMINATE,
                 victims);
}

static struct cd_order quit(const struct council *council, enum cd_outcome outcome)
{
    council->course->outcome = outcome;
    return end(council, CD_GOAL_EXIT, council->all);
}

static struct cd_order restart_instead(const struct council *council, const char *why)
{
    struct cd_order order = end(council, CD_GOAL_RESTART, council->all);

    order.why = why;
    return order;
}

static uint64_t gone(const struct council *council)
{
    return (council->facts->lost | ~council->facts->running) & council->all;
}

static struct cd_order replace(const struct council *council, uint64_t victims)
{
    if (!council->facts->replaceable)
        return restart_instead(council, "the processes have not formed a group of their number");
    if (!victims)
        return restart_instead(council, "no one rank is to blame");
    if ((victims | council->course->newcomers) == council->all)
        return restart_instead(council, "no rank survives");
    return end(council, CD_GOAL_REPLACE, victims);
}

static struct cd_order remedy(const struct council *council)
{
    const cordee_fault *fault = &council->facts->fault;
    uint64_t victims = gone(council);

    if (council->rules->on_fault == CD_GOAL_EXIT)
        return quit(council, CD_OUTCOME_FAULT);
    if (council->course->streak >= council->rules->max_restarts)
        return quit(council, CD_OUTCOME_LIMIT);
    council->course->streak++;
    if (council->rules->on_fault == CD_GOAL_RESTART)
        return end(council, CD_GOAL_RESTART, council->all);
    /* A rank that held the others up and has not come to a reset is as good as dead. */
    if (fault->kind == CORDEE_FAULT_TIMEOUT && fault->cause != CORDEE_CAUSE_CYCLE &&
        fault->culprit >= 0)
        victims |= cd_bit(fault->culprit);
    return replace(council, victims);
}

/* A rank left, and for all we know it is only the first to finish. */
static bool is_departure(const struct cd_facts *facts)
{
    return !facts->failed && facts->fault.remedy != CORDEE_REMEDY_RESTART &&
           (facts->fault.kind == CORDEE_FAULT_PEER_DEAD ||
            facts->fault.kind == CORDEE_FAULT_PEER_CLOSED);
}

static bool is_late(const struct council *council)
{
    return council->rules->start_timeout && !council->course->was_ready && is_due(council) &&
           !council->facts->lease_end;
}

static bool is_troubled(const struct council *council)
{
    const struct cd_facts *facts = council->facts;
    bool winding_up = is_departure(facts) && facts->deserted && facts->running != council->all;

    return facts->failed || (facts->fault.kind != CORDEE_OK && !winding_up);
}

static struct cd_order wait_out(const struct council *council)
{
    const struct cd_facts *facts = council->facts;
    struct cd_course *course = council->course;
    bool renewed = facts->fault.generation != course->generation && !facts->failed;
    bool over = renewed || !is_troubled(council);
    bool urgent = facts->failed || facts->fault.remedy == CORDEE_REMEDY_RESTART || is_due(council);

    if (over) {
        course->phase = CD_PHASE_RUNNING;
        course->deadline = facts->now + council->rules->start_timeout;
        return (struct cd_order){.step = course->announced ? CD_STEP_RECOVERED : CD_STEP_WAIT};
    }
    if (!course->announced && (urgent || !is_departure(facts))) {
        course->announced = true;
        return (struct cd_order){.step = CD_STEP_FAULT};
    }
    return urgent ? remedy(council) : wait_on;
}

static struct cd_order watch(const struct council *council)
{
    const struct cd_facts *facts = council->facts;
    struct cd_course *course = council->course;

    course->was_ready |= facts->ready;
    if (is_troubled(council)) {
        course->generation = facts->fault.generation;
        course->announced = false;
        course->healthy_since = 0;
        enter(council, CD_PHASE_GRACE, council->rules->grace, CD_STEP_WAIT, 0);
        return wait_out(council);
    }
    if (is_late(council))
        return remedy(council);
    if (facts->formed && !course->healthy_since)
        course->healthy_since = facts->now;
    if (facts->formed && facts->now - course->healthy_since >= council->rules->stable_after)
        course->streak = 0;
    return wait_on;
}

static uint64_t backoff_of(const struct cd_rules *rules, int streak)
{
    uint64_t pause = rules->backoff, longest = cd_max(rules->backoff, CD_LONGEST_BACKOFF);

    for (int i = 1; i < streak && pause && pause < longest; i++)
        pause *= 2;
    return cd_min(pause, longest);
}

static struct cd_order see_out(const struct council *council)
{
    struct cd_course *course = council->course;
    uint64_t left = council->facts->running & course->victims;

    if (!left && course->goal == CD_GOAL_EXIT)
        return (struct cd_order){.step = CD_STEP_FINISH};
    if (!left)
        return enter(council, CD_PHASE_PAUSED, backoff_of(council->rules, course->streak),
                     CD_STEP_BACK_OFF, course->victims);
    if (!is_due(council))
        return wait_on;
    if (course->killed) {
        course->outcome = CD_OUTCOME_UNKILLABLE;
        return (struct cd_order){.step = CD_STEP_FINISH, .ranks = left};
    }
    course->killed = true;
    return enter(council, CD_PHASE_ENDING, CD_KILL_LIMIT, CD_STEP_KILL, left);
}

static struct cd_order resume(const struct council *council)
{
    struct cd_course *course = council->course;

    if (!is_due(council))
        return wait_on;
    if (course->goal == CD_GOAL_RESTART) {
        course->starts++;
        course->newcomers = 0;
        course->healthy_since = 0;
        course->was_ready = false;
        return enter(council, CD_PHASE_RUNNING, council->rules->start_timeout, CD_STEP_START,
                     council->all);
    }
    if (gone(council) & ~(course->victims | course->newcomers))
        return replace(council, course->victims | (gone(council) & ~course->newcomers));
    course->newcomers |= course->victims;
    course->generation = council->facts->fault.generation;
    return enter(council, CD_PHASE_HEALING, council->rules->replace_timeout, CD_STEP_REPLACE,
                 course->victims);
}

static struct cd_order heal(const struct council *council)
{
    const struct cd_facts *facts = council->facts;
    struct cd_course *course = council->course;
    /* Until a newcomer has taken its place, that place still shows as lost. */
    uint64_t fallen = gone(council) & ~course->newcomers;

    if (facts->fault.generation > course->generation) {
        course->newcomers = 0;
        return enter(council, CD_PHASE_RUNNING, council->rules->start_timeout, CD_STEP_HEALED, 0);
    }
    if (course->newcomers & ~facts->running)
        return restart_instead(council, "a replacement ended before it had joined");
    if (fallen)
        return replace(council, fallen);
    if (is_due(council) && !facts->lease_end)
        return restart_instead(council, "the group did not heal in time");
    return wait_on;
}

struct cd_order cd_decide(const struct cd_rules *rules, struct cd_course *course,
                          const struct cd_facts *facts)
{
    const struct council council = {rules, course, facts, cd_all_ranks(rules->ranks)};
    bool at_work = course->phase == CD_PHASE_RUNNING || course->phase == CD_PHASE_GRACE;

    if (course->goal != CD_GOAL_EXIT && facts->stop_signal)
        return quit(&council, CD_OUTCOME_STOPPED);
    if (course->goal != CD_GOAL_EXIT && facts->unstartable)
        return quit(&council, CD_OUTCOME_UNSTARTABLE);
    if (at_work && !facts->running && !facts->failed)
        return (struct cd_order){.step = CD_STEP_FINISH};

    /* What was waiting for a lease gets a little longer, to show that it has got there. */
    if (facts->lease_end && course->deadline &&
        (course->phase == CD_PHASE_RUNNING || course->phase == CD_PHASE_HEALING))
        course->deadline = cd_max(course->deadline, facts->now + rules->grace);

    switch (course->phase) {
    case CD_PHASE_PAUSED:
        return resume(&council);
    case CD_PHASE_RUNNING:
        return watch(&council);
    case CD_PHASE_GRACE:
        return wait_out(&council);
    case CD_PHASE_ENDING:
        return see_out(&council);
    default:
        return heal(&council);
    }
}
