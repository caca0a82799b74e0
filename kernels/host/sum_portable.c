/* SPDX-License-Identifier: Apache-2.0 */
#define SUM cd_sum_portable
#define LANES 4
#define TARGET
#define EACH_LANE(convert, v) convert((v)[0]), convert((v)[1]), convert((v)[2]), convert((v)[3])
#define WIDEN_F16(v) ((floats){EACH_LANE(cd_from_f16, v)})
#define NARROW_F16(v) ((halves){EACH_LANE(cd_to_f16, v)})

#include "kernels/host/sum.h"
