/* SPDX-License-Identifier: Apache-2.0 */
/* The methods of _cordee.Handle that take numbers and make one call into the library. */
#ifndef CORDEE_PYTHON_OPERATIONS_H
#define CORDEE_PYTHON_OPERATIONS_H

#include <Python.h>

#include <stdbool.h>

#include <cordee.h>

/* A letter for each argument: how the call runs, a number, a count for each rank, or transfers. */
#define OPERATIONS(X)                                                                              \
    X(barrier, "h")                                                                                \
    X(allreduce, "hnnnnn")                                                                         \
    X(allreduce_cast, "hnnnnn")                                                                    \
    X(reduce, "hnnnnnn")                                                                           \
    X(reducescatterv, "hnncnn")                                                                    \
    X(allgatherv, "hnncn")                                                                         \
    X(broadcast, "hnnnn")                                                                          \
    X(alltoall, "hnnnn")                                                                           \
    X(alltoallv, "hncncn")                                                                         \
    X(sendrecv, "ht")                                                                              \
    X(test, "n")                                                                                   \
    X(wait, "n")                                                                                   \
    X(wait_for, "nn")                                                                              \
    X(stream_wait, "nn")

struct operands {
    cordee_call call;
    cordee_ticket ticket;
    uint64_t numbers[6];
    size_t counts[2][CORDEE_MAX_RANKS];
    cordee_transfer transfers[CORDEE_MAX_TRANSFERS];
    int transfer_count;
};

/* Runs without the GIL. */
typedef cordee_status operation_fn(cordee_group *group, const struct operands *operands);

struct operation {
    const char *name;
    const char *format;
    operation_fn *run;
};

#define DECLARE_OPERATION(name, format) operation_fn run_##name;
OPERATIONS(DECLARE_OPERATION)

/* A program that relies on NCCL_LAUNCH_ORDER_IMPLICIT gets that order from every binding. */
void read_launch_order(void);

/* Returns false with an exception set. */
bool parse_operands(const struct operation *operation, PyObject *const *args, Py_ssize_t given,
                    struct operands *operands);

#endif
