/* SPDX-License-Identifier: Apache-2.0 */
#ifdef __x86_64__
#include <immintrin.h>

#define SUM cd_sum_avx2
#define LANES 8
#define TARGET __attribute__((target("avx2,f16c")))
#define WIDEN_F16(v) ((floats)_mm256_cvtph_ps((__m128i)(v)))
#define NARROW_F16(v) ((halves)_mm256_cvtps_ph((__m256)(v), _MM_FROUND_TO_NEAREST_INT))

#include "kernels/host/sum.h"
#endif
