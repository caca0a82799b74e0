/* SPDX-License-Identifier: Apache-2.0 */
/* What the accessors are timed on. */
#ifndef CORDEE_TESTS_BENCH_LOOPS_H
#define CORDEE_TESTS_BENCH_LOOPS_H

#include "cordee_race.h"

struct loop {
    cordee_actor actor;
    uint32_t *in;
    uint32_t *out;
    uint32_t count;
    uint32_t handshakes; /* 0: out = in + 1. Otherwise one thread releases and acquires a word. */
};

#ifndef __CUDACC__
void loop_plain(struct loop loop);
void loop_off(struct loop loop);
void loop_on(struct loop loop);
#endif

#endif
