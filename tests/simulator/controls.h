/* SPDX-License-Identifier: Apache-2.0 */
/* What a test can change in a simulator that has been initialised. It finds these with dlsym(). */
#ifndef CORDEE_TESTS_SIMULATOR_CONTROLS_H
#define CORDEE_TESTS_SIMULATOR_CONTROLS_H

#include "tests/simulator/threads.h"

#pragma GCC visibility push(default)

/* Takes the place of SIMULATED_LINKS. */
void sim_spoil_links(const char *text);

/* The rest need weak memory. They last as long as the process, which a violation ends. */

/* Stores to these bytes from outside their GPU land only once an order forces them to. */
void sim_hold_stores(const void *start, size_t bytes);

/* It is asked each time that a store lands or a job ends, and may read any memory. */
void sim_assert(bool (*holds)(void));

enum sim_focus {
    SIM_STALE,   /* no load sees a store until it is ordered after it, not even the host's */
    SIM_NO_RACES /* plain loads must be ordered with stores, and peers' stores after the owner's */
};

/* For one run of aligned words. */
void sim_focus(enum sim_focus kind, const void *start, size_t bytes);

#pragma GCC visibility pop

#endif
