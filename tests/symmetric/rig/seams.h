/* SPDX-License-Identifier: Apache-2.0 */
/* Making the calls that take resources fail, and counting what is held. */
#ifndef CORDEE_TESTS_SYMMETRIC_SEAMS_H
#define CORDEE_TESTS_SYMMETRIC_SEAMS_H

#include "tests/support/test.h"

/* Puts the seams into the CUDA driver's table. Call it once, before a group is made. */
void seams_open(enum mode mode);

/* Makes this thread's nth such call from now on fail. 0 makes none. */
void seams_fail(int nth);

/* The function that has failed since then, or NULL. */
const char *seams_failed(void);

struct holdings {
    int fds;
    int mappings;
    int device; /* physical allocations, address ranges and mappings */
};

struct holdings holdings(void);

#endif
