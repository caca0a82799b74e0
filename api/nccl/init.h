/* SPDX-License-Identifier: Apache-2.0 */
/* Making a communicator from a unique id, which a grown one's newcomers do too. */
#ifndef CORDEE_API_NCCL_INIT_H
#define CORDEE_API_NCCL_INIT_H

#include "api/nccl/report.h"

/* Whether an id is not this library's. False for NULL. */
bool cn_is_foreign(const ncclUniqueId *id);

/* The first id must not be foreign. */
ncclResult_t cn_init(const char *what, ncclComm_t *comm, int ranks, int rank, int id_count,
                     const ncclUniqueId *ids, const ncclConfig_t *config);

#endif
