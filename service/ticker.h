/* SPDX-License-Identifier: Apache-2.0 */
/* The watchdog's timer: an io_uring timeout, or a timerfd where io_uring is denied or lacks them.
 */
#ifndef CORDEE_SERVICE_TICKER_H
#define CORDEE_SERVICE_TICKER_H

#include <liburing.h>

#include "shm/cordee_types.h"

/* From Linux 6.15, and so missing from older headers. */
#ifndef IORING_FEAT_NO_IOWAIT
#define IORING_FEAT_NO_IOWAIT (1U << 17)
#define IORING_ENTER_NO_IOWAIT (1U << 7)
#endif

struct cd_ticker {
    struct io_uring ring;
    bool on_ring;
    int timer;
};

/* Call all three on one thread. */
cordee_status cd_ticker_open(struct cd_ticker *ticker);
void cd_ticker_sleep_until(struct cd_ticker *ticker, uint64_t time);
void cd_ticker_close(struct cd_ticker *ticker);

#endif
