/* SPDX-License-Identifier: Apache-2.0 */
/* A control region with no group behind it, which a test fills in by hand. */
#ifndef CORDEE_TESTS_UNIT_MODEL_H
#define CORDEE_TESTS_UNIT_MODEL_H

#include "shm/region.h"
#include "tests/support/test.h"

#define FIRST_PID 4700

/* Every rank is active and has pid FIRST_PID + rank. It lasts as long as the process. */
struct cd_region model_region(int ranks, int channels);

#endif
