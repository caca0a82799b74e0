/* SPDX-License-Identifier: Apache-2.0 */
/* What a supervisor needs before it starts a rank: a name of its own, and a report folder. */
#ifndef CORDEE_SUPERVISOR_PREMISES_H
#define CORDEE_SUPERVISOR_PREMISES_H

#include <limits.h>

#include "service/supervisor/supervisor.h"

struct cd_premises {
    char report_dir[PATH_MAX];
    char lock_path[PATH_MAX + CORDEE_MAX_NAME + 8];
    int lock; /* -1 if there is none */
};

/* Makes up a name if the plan has none, and refuses one that is in use. */
cordee_status cd_premises_open(struct cd_plan *plan, struct cd_premises *premises);

/* Takes half-opened premises too. */
void cd_premises_close(struct cd_premises *premises);

#endif
