/* SPDX-License-Identifier: Apache-2.0 */
/* Starts a group's ranks, watches them, and heals the group: the shell round policy.h. */
#ifndef CORDEE_SUPERVISOR_SUPERVISOR_H
#define CORDEE_SUPERVISOR_SUPERVISOR_H

#include "service/supervisor/policy.h"

/* Something that the supervisor saw or did. */
struct cd_event {
    const char *name; /* stable, such as "fault" */
    const char *group;
    const char *message;
    int priority; /* as syslog's */
    int restarts;
    const cordee_fault *fault; /* or NULL */
    const char *report;        /* its path, or NULL */
};

struct cd_plan {
    struct cd_rules rules;
    char name[CORDEE_MAX_NAME + 1]; /* "" to have one made up */
    char **command;
    char **environment;     /* NAME=VALUE for the ranks; ends with NULL */
    const char *report_dir; /* NULL for the default */
    bool ready_when_joined; /* for programs that never call cordee_ready() */
    void (*tell)(const struct cd_event *event);
};

struct cd_ending {
    enum cd_outcome outcome;
    int stop_signal; /* with CD_OUTCOME_STOPPED */
    bool not_found;  /* with CD_OUTCOME_UNSTARTABLE */
};

/* Fails only before any rank is started. It leaves the signals that it forwards blocked. */
cordee_status cd_supervise(const struct cd_plan *plan, struct cd_ending *ending);

#endif
