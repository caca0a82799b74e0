/* SPDX-License-Identifier: Apache-2.0 */
/* On the host backend a step is a plain loop of calls. With a ticket, none of them blocks. */
#include "drafter.h"

static void start(struct rank *rank)
{
    cordee_call call = {.size = sizeof(call), .ticket = &rank->last_call};
    cordee_status status = enqueue_step(rank, &rank->host, &call);

    if (!CORDEE_IS_FAULT(status)) /* a fault is left for cordee_check() to report */
        must(status);
}

static void finish(struct rank *rank)
{
    cordee_status status = cordee_wait(rank->group, rank->last_call);

    if (!CORDEE_IS_FAULT(status))
        must(status);
}

static void nothing(struct rank *rank)
{
    (void)rank;
}

const struct runner host_runner = {nothing, nothing, start, finish, nothing};
