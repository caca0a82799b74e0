/* SPDX-License-Identifier: Apache-2.0 */
#include "shm/thread.h"

#include <errno.h>
#include <signal.h>

#include "shm/clock.h"
#include "shm/error.h"

cordee_status cd_thread_start(struct cd_thread *thread, const char *name, void *(*run)(void *),
                              void *argument)
{
    sigset_t all, old;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    int error = pthread_create(&thread->handle, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    if (error) {
        errno = error;
        return cd_fail_errno("cannot start the thread %s", name);
    }
    pthread_setname_np(thread->handle, name);
    thread->running = true;
    return CORDEE_OK;
}

void cd_thread_join(struct cd_thread *thread)
{
    if (thread->running)
        pthread_join(thread->handle, NULL);
    thread->running = false;
}

bool cd_thread_join_by(struct cd_thread *thread, uint64_t deadline)
{
    struct timespec until = cd_timespec(deadline);

    if (thread->running && !pthread_clockjoin_np(thread->handle, NULL, CLOCK_MONOTONIC, &until))
        thread->running = false;
    return !thread->running;
}
