/* SPDX-License-Identifier: Apache-2.0 */
/* The real NCCL, which serves the communicators that span hosts. */
#ifndef CORDEE_API_NCCL_REAL_H
#define CORDEE_API_NCCL_REAL_H

#include "api/nccl/report.h"

/* Whether new communicators may be handed to it. */
bool cn_real_is_available(void);

/* Whether it has served a communicator in this process. */
bool cn_real_is_in_use(void);
void cn_real_note_use(void);

/* One of its functions, or NULL with the last error set. */
#define CN_REAL(name)                                                                              \
    ({                                                                                             \
        static void *cache;                                                                        \
        (__typeof__(name) *)cn_real_find(&cache, #name);                                           \
    })
void *cn_real_find(void **cache, const char *name);

/* Takes its message for an error, and gives `result` back. */
ncclResult_t cn_real_result(ncclResult_t result);

/* Calls one of its functions, inside a group of its own while this thread has one open. */
#define CN_FORWARD(name, ...)                                                                      \
    ({                                                                                             \
        __typeof__(name) *function = CN_REAL(name);                                                \
        function ? (cn_real_join_group(), cn_real_result(function(__VA_ARGS__)))                   \
                 : ncclInvalidUsage;                                                               \
    })

/* Its group is started only once a call needs it. Leaving says whether one did, and must end. */
void cn_real_expect_group(void);
void cn_real_join_group(void);
bool cn_real_leave_group(void);

#endif
