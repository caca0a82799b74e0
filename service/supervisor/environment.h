/* SPDX-License-Identifier: Apache-2.0 */
/* The variables that tell a rank who it is. */
#ifndef CORDEE_SUPERVISOR_ENVIRONMENT_H
#define CORDEE_SUPERVISOR_ENVIRONMENT_H

#include "service/supervisor/supervisor.h"

struct cd_identity {
    const struct cd_plan *plan;
    int rank;
    int restarts;
    int port; /* for torch.distributed's store */
    bool replacement;
};

/* Changes this process's environment. `identity` is a struct cd_identity. */
void cd_assume_identity(const void *identity);

/* A port on the loopback interface that was free a moment ago. */
int cd_free_port(void);

#endif
