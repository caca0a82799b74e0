/* SPDX-License-Identifier: Apache-2.0 */
/* Combining arrays on a CPU. */
#ifndef CORDEE_KERNELS_HOST_FOLD_H
#define CORDEE_KERNELS_HOST_FOLD_H

#include "kernels/rules/signature.h"

/* `count` elements from each of `ranks` sources, into `out`, which may be one of them. */
struct cd_fold {
    const struct cd_signature *signature; /* for its types and reduction */
    const char *sources[CORDEE_MAX_RANKS];
    int ranks;
    char *out;
    size_t count;
};

/* A sum of f32, f16 or bf16, in whole vectors. Returns how many elements it has done. */
typedef size_t cd_sum_fn(const struct cd_fold *fold);
cd_sum_fn cd_sum_portable, cd_sum_avx2, cd_sum_avx512;

/* The widest that this CPU has, unless CORDEE_SIMD names one. */
cordee_status cd_choose_sum(cd_sum_fn **sum);

void cd_fold(const struct cd_fold *fold, cd_sum_fn *sum);

/* Sets round-to-nearest with subnormals and no traps. Returns the caller's mode, to be put back. */
uint64_t cd_enter_ieee(void);
void cd_leave_ieee(uint64_t mode);

#endif
