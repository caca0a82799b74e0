/* SPDX-License-Identifier: Apache-2.0 */
/* The library's own threads. They block every signal, so the caller's handlers never run there. */
#ifndef CORDEE_SHM_THREAD_H
#define CORDEE_SHM_THREAD_H

#include <pthread.h>
#include <stdbool.h>

#include "cordee_types.h"

struct cd_thread {
    pthread_t handle;
    bool running;
};

cordee_status cd_thread_start(struct cd_thread *thread, const char *name, void *(*run)(void *),
                              void *argument);

/* Does nothing to a zeroed thread. */
void cd_thread_join(struct cd_thread *thread);

/* For a thread that may be stuck in foreign code. On false it runs on, and can be joined later. */
bool cd_thread_join_by(struct cd_thread *thread, uint64_t deadline);

#endif
