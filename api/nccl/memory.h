/* SPDX-License-Identifier: Apache-2.0 */
/* NCCL's windows, on symmetric memory. */
#ifndef CORDEE_API_NCCL_MEMORY_H
#define CORDEE_API_NCCL_MEMORY_H

#include "api/nccl/comm.h"

/* Deregisters those that the caller has not. */
void cn_forget_windows(ncclComm_t comm);

#endif
