/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The table of operations. Shared code tests an operation's traits, and calls its family by pasting
 * the family's name, so a family that lacks one of these does not compile:
 *
 *     cd_sign_FAMILY, cd_output_FAMILY   families.h      what ranks agree on; what a failure zeroes
 *     cd_plan_FAMILY                     routines/plan.h the grid, and the kernel
 *     cd::run_FAMILY                     dispatch.cuh    the routine on a GPU
 *     cd_host_FAMILY                     kernels/host/   the routine on a CPU
 */
#ifndef CORDEE_KERNELS_RULES_OPS_H
#define CORDEE_KERNELS_RULES_OPS_H

#include "types.h"

enum cd_trait {
    CD_COLLECTIVE = 1, /* every rank takes part, and it has a sequence number */
    CD_REDUCES = 2,
    CD_ROOTED = 4,
    CD_PAIRWISE = 8,  /* only the two ends know what passes between them, in bytes */
    CD_GATHERS = 16,  /* a rank sends every peer the same bytes, which may lie in its output */
    CD_IN_PLACE = 32, /* peers can read its input where it is, if that is symmetric */
    CD_WHOLE = 64,    /* every rank gets the whole result, which may replace its input */
};

enum cd_drivers {
    CD_RESIDENT = 1,
    CD_STREAM = 2,
    CD_DEVICE = 4,
    CD_HOST_DRIVERS = CD_RESIDENT | CD_STREAM, /* those that the host calls */
    CD_EVERY_DRIVER = CD_HOST_DRIVERS | CD_DEVICE
};

/*
 * Every kernel can zero the outputs of the core families. Only its own kernels and the resident one
 * have any code of an extra family, so one more of those leaves the rest as they were.
 */
#define CD_CORE_FAMILIES(X)                                                                        \
    X(sum) X(barrier) X(norm) X(tokens) X(reduce) X(move) X(transfer) X(signal)
#define CD_EXTRA_FAMILIES(X) X(dispatch) X(combine) X(fp8)
#define CD_FAMILIES(X) CD_CORE_FAMILIES(X) CD_EXTRA_FAMILIES(X)

/* id, its name in JSON and flags, its name in sentences, family, traits, drivers */
/* clang-format off */
#define CD_OPS(X)                                                                                  \
    X(BARRIER, "barrier", "barrier", barrier, CD_COLLECTIVE, CD_EVERY_DRIVER)                      \
    X(ALLREDUCE, "allreduce", "all-reduce", sum,                                                   \
      CD_COLLECTIVE | CD_REDUCES | CD_IN_PLACE | CD_WHOLE, CD_EVERY_DRIVER)                        \
    X(ALLREDUCE_NORM, "allreduce-norm", "all-reduce with norm", norm,                              \
      CD_COLLECTIVE | CD_IN_PLACE | CD_WHOLE, CD_HOST_DRIVERS)                                     \
    X(REDUCE, "reduce", "reduce", reduce,                                                          \
      CD_COLLECTIVE | CD_REDUCES | CD_IN_PLACE | CD_ROOTED, CD_HOST_DRIVERS)                       \
    X(REDUCESCATTER, "reducescatter", "reduce-scatter", reduce,                                    \
      CD_COLLECTIVE | CD_REDUCES | CD_IN_PLACE, CD_HOST_DRIVERS)                                   \
    X(ALLGATHER, "allgather", "all-gather", move,                                                  \
      CD_COLLECTIVE | CD_GATHERS | CD_IN_PLACE, CD_HOST_DRIVERS)                                   \
    X(BROADCAST, "broadcast", "broadcast", move,                                                   \
      CD_COLLECTIVE | CD_GATHERS | CD_IN_PLACE | CD_ROOTED, CD_HOST_DRIVERS)                       \
    X(ALLTOALL, "alltoall", "all-to-all", move, CD_COLLECTIVE | CD_IN_PLACE, CD_HOST_DRIVERS)      \
    X(ALLTOALLV, "alltoallv", "uneven all-to-all", move,                                           \
      CD_COLLECTIVE | CD_PAIRWISE, CD_HOST_DRIVERS)                                                \
    X(SENDRECV, "sendrecv", "send/receive", transfer, CD_PAIRWISE, CD_HOST_DRIVERS)                \
    X(ARGMAX, "argmax", "argmax exchange", tokens, CD_COLLECTIVE, CD_EVERY_DRIVER)                 \
    X(MARGIN, "margin", "margin exchange", tokens, CD_COLLECTIVE, CD_EVERY_DRIVER)                 \
    X(MARKOV, "markov", "markov exchange", tokens, CD_COLLECTIVE, CD_EVERY_DRIVER)                 \
    X(LOGITS, "logits", "logits exchange", tokens, CD_COLLECTIVE, CD_EVERY_DRIVER)                 \
    X(PUT, "put", "put", signal, CD_PAIRWISE, CD_HOST_DRIVERS)                                     \
    X(WAIT_SIGNAL, "wait-signal", "signal wait", signal, CD_PAIRWISE, CD_HOST_DRIVERS)             \
    X(DISPATCH, "dispatch", "expert dispatch", dispatch, CD_COLLECTIVE, CD_HOST_DRIVERS)           \
    X(COMBINE, "combine", "expert combine", combine, CD_COLLECTIVE, CD_HOST_DRIVERS)               \
    X(ALLREDUCE_NORM_FP8, "allreduce-norm-fp8", "all-reduce with norm and FP8", fp8,               \
      CD_COLLECTIVE | CD_WHOLE, CD_HOST_DRIVERS)
/* clang-format on */

#define CD_ROW(family) CD_FAMILY_##family,
enum cd_family {
    CD_FAMILIES(CD_ROW)
};
#undef CD_ROW

CD_RULE uint32_t cd_ops_with(unsigned wanted)
{
#define CD_ROW(id, key, name, family, traits, drivers)                                             \
    | (uint32_t)(((traits)&wanted) == wanted) << CORDEE_OP_##id
    return 0 CD_OPS(CD_ROW);
#undef CD_ROW
}

/* Whether an operation has all of `traits`. */
CD_RULE bool cd_op_has(unsigned op, unsigned traits)
{
    return cd_is_in(cd_ops_with(traits), op);
}

CD_RULE bool cd_op_is(unsigned op, enum cd_family wanted)
{
#define CD_ROW(id, key, name, family, traits, drivers)                                             \
    | (uint32_t)(CD_FAMILY_##family == wanted) << CORDEE_OP_##id
    return cd_is_in(0 CD_OPS(CD_ROW), op);
#undef CD_ROW
}

CD_RULE bool cd_op_runs_on(unsigned op, enum cd_drivers driver)
{
#define CD_ROW(id, key, name, family, traits, drivers)                                             \
    | (uint32_t)(((drivers)&driver) != 0) << CORDEE_OP_##id
    return cd_is_in(0 CD_OPS(CD_ROW), op);
#undef CD_ROW
}

/* A record that names no operation, or one that is unknown, reads as a collective's. */
CD_RULE bool cd_is_collective(unsigned op)
{
    return !cd_is_in(cd_ops_with(0) & ~cd_ops_with(CD_COLLECTIVE), op);
}

#endif
