/* SPDX-License-Identifier: Apache-2.0 */
/* The order in which a group's operations are launched. */
#ifndef CORDEE_API_NCCL_PLAN_H
#define CORDEE_API_NCCL_PLAN_H

#include "api/nccl/launch.h"

/*
 * Fills in the plan of ops[0] and of the later operations on its communicator.
 *
 * Lanes take turns, so that no rank's queue fills while it waits for a rank that the same thread
 * has yet to start. As in NCCL, a lane's collectives come first, and then its transfers together.
 */
ncclResult_t cn_plan_lane(struct cn_op *ops, size_t count, uint32_t lane);

/* By round, then lane, then the caller's order. */
void cn_plan_sort(struct cn_op *ops, size_t count);

/* The bytes of input that a staged operation has. */
size_t cn_staged_bytes(const struct cn_op *op);

#endif
