/* SPDX-License-Identifier: Apache-2.0 */
/* The argument of the kernel in caller.cu. */
#ifndef CORDEE_TESTS_COLLECTIVES_RIG_CALLER_H
#define CORDEE_TESTS_COLLECTIVES_RIG_CALLER_H

#include "cordee_types.h"

#define CALLER_THREADS 256
#define CALLER_CALLS 12 /* so that they fit in a kernel's 4 KiB of parameters */

struct caller_call {
    cordee_op op;
    uint32_t casts;
    cordee_dtype type;
    cordee_reduction reduction;
    const void *in;
    void *out;
    const int64_t *index;
    size_t count, row_stride;
    cordee_tokens tokens;
    cordee_partials partials;
};

struct caller_script {
    cordee_device_handle handle;
    uint32_t *returns; /* counts the calls that returned false, then true, in each block */
    uint64_t tag;
    uint64_t lag; /* for how long the last block idles before its first call */
    int count;
    struct caller_call calls[CALLER_CALLS];
};

#endif
