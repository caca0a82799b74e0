/* SPDX-License-Identifier: Apache-2.0 */
#ifdef __x86_64__
#include <immintrin.h>

#define SUM cd_sum_avx512
#define LANES 16
#define TARGET __attribute__((target("avx512f")))
#define WIDEN_F16(v) ((floats)_mm512_cvtph_ps((__m256i)(v)))
#define NARROW_F16(v) ((halves)_mm512_cvtps_ph((__m512)(v), _MM_FROUND_TO_NEAREST_INT))

#include "kernels/host/sum.h"
#endif
