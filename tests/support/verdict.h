/* SPDX-License-Identifier: Apache-2.0 */
/* What a test's processes tell the runner. Only the harness includes this. */
#ifndef CORDEE_TESTS_SUPPORT_VERDICT_H
#define CORDEE_TESTS_SUPPORT_VERDICT_H

#include "tests/support/test.h"

#define CONTEXT_SIZE 512

enum outcome {
    PASSED,
    FAILED,
    SKIPPED,
    OUTCOME_COUNT
};

/* In shared memory, since Check has no skip and overlooks a failure in a test's child. */
struct verdict {
    uint32_t outcome; /* the first process to change it writes the message */
    char message[4096];
    char context[CONTEXT_SIZE]; /* the last that any process set */
};

extern struct verdict *verdict;

/* Makes this process's failures say which rank it is. */
void verdict_speak_for(int rank);

/* Give the next test a clean environment, and remove what it left. */
void sandbox_open(void);
void sandbox_close(void);

#endif
