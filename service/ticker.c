/* SPDX-License-Identifier: Apache-2.0 */
#include "service/ticker.h"

#include <errno.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "shm/clock.h"
#include "shm/error.h"
#include "shm/share.h"

/* Otherwise a sleeping watchdog counts as waiting for a disk, and an idle server looks busy. */
static unsigned wait_flags(const struct io_uring *ring)
{
    return IORING_ENTER_GETEVENTS |
           (ring->features & IORING_FEAT_NO_IOWAIT ? IORING_ENTER_NO_IOWAIT : 0);
}

static bool sleep_on_ring(struct io_uring *ring, uint64_t time)
{
    struct timespec until = cd_timespec(time);
    struct __kernel_timespec expiry = {until.tv_sec, until.tv_nsec};
    struct io_uring_sqe *sqe = io_uring_get_sqe(ring);
    struct io_uring_cqe *cqe;
    long result;

    if (!sqe)
        return false;
    io_uring_prep_timeout(sqe, &expiry, 0, IORING_TIMEOUT_ABS);
    if (io_uring_submit(ring) != 1)
        return false;
    /* Signals are blocked here, but a stop and continue still ends the wait early. */
    do
        result = syscall(SYS_io_uring_enter, ring->ring_fd, 0, 1, wait_flags(ring), NULL, 0);
    while ((result >= 0 || errno == EINTR) && !io_uring_cq_ready(ring));
    if (io_uring_peek_cqe(ring, &cqe) < 0)
        return false;
    bool expired = cqe->res == -ETIME;
    io_uring_cqe_seen(ring, cqe);
    return expired;
}

static void leave_ring(struct cd_ticker *ticker)
{
    if (ticker->on_ring)
        io_uring_queue_exit(&ticker->ring);
    ticker->on_ring = false;
}

cordee_status cd_ticker_open(struct cd_ticker *ticker)
{
    /* Made in any case: a seccomp filter can come later, when descriptors have run out. */
    ticker->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    if (ticker->timer < 0)
        return cd_fail_errno("cannot make the watchdog's timer");
    /* Some sandboxes make a ring and have no timeouts, so the test is to fire one. */
    ticker->on_ring = io_uring_queue_init(2, &ticker->ring, 0) == 0;
    if (ticker->on_ring && !sleep_on_ring(&ticker->ring, cd_now()))
        leave_ring(ticker);
    return CORDEE_OK;
}

void cd_ticker_sleep_until(struct cd_ticker *ticker, uint64_t time)
{
    struct itimerspec expiry = {.it_value = cd_timespec(time)};
    uint64_t expiries;

    if (ticker->on_ring && sleep_on_ring(&ticker->ring, time))
        return;
    leave_ring(ticker);
    if (timerfd_settime(ticker->timer, TFD_TIMER_ABSTIME, &expiry, NULL) < 0 ||
        read(ticker->timer, &expiries, sizeof(expiries)) < 0)
        cd_sleep(cd_since(cd_now(), time));
}

void cd_ticker_close(struct cd_ticker *ticker)
{
    leave_ring(ticker);
    cd_close(&ticker->timer);
}
