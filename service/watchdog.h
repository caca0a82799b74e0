/* SPDX-License-Identifier: Apache-2.0 */
/* A rank's watchdog thread. It calls nothing that can block, apart from its timer. */
#ifndef CORDEE_SERVICE_WATCHDOG_H
#define CORDEE_SERVICE_WATCHDOG_H

#include "service/group.h"

/* Returns once the thread has tied the rank's life to its own. */
cordee_status cd_watchdog_start(struct cordee_group *group, struct cd_watchdog **result);
void cd_watchdog_stop(struct cd_watchdog *watchdog);

/* Raises any rank's death or poison. After another fault, that escalates the remedy. */
void cd_check_peers(const struct cordee_group *group);

#endif
