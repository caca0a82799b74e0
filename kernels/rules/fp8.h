/* SPDX-License-Identifier: Apache-2.0 */
/* Quantising the norm's result to FP8, one 8-byte word of a row at a time. */
#ifndef CORDEE_KERNELS_RULES_FP8_H
#define CORDEE_KERNELS_RULES_FP8_H

#include "norm.h"

#define CD_FP8_LARGEST 448.0f

/* A norm without FP8 passes only the fields that it has had from the start. */
#define CD_PLAIN_NORM_BYTES offsetof(cordee_norm, scaling)

CD_RULE bool cd_is_good_scale(float scale)
{
    return cd_float_bits(scale) - 1 < CD_F32_INF - 1;
}

/* The elements that share a scale. */
CD_RULE uint32_t cd_group_of(const cordee_norm *norm)
{
    return norm->group ? norm->group : (uint32_t)norm->width;
}

/* Of one element of `scales`. */
CD_RULE uint32_t cd_scale_bytes(const cordee_norm *norm)
{
    return norm->scaling == CORDEE_SCALING_POWER_OF_TWO ? 1 : 4;
}

/* The elements of `scales` that a row has. */
CD_RULE uint32_t cd_scale_columns(const cordee_norm *norm)
{
    uint32_t groups = (uint32_t)norm->width / cd_group_of(norm);

    if (norm->scaling == CORDEE_SCALING_STATIC)
        return 0;
    return norm->scaling == CORDEE_SCALING_PACKED ? (groups + 3) / 4 : groups;
}

/* The bits of the largest magnitude in a word, ignoring NaN. They order as integers. */
CD_RULE uint32_t cd_largest_in(unsigned type, uint64_t word)
{
    float largest = 0;

    for (unsigned i = 0; i < 8 / cd_type_size(type); i++) {
        float magnitude = fabsf(cd_word_element(type, word, i));

        largest = magnitude > largest ? magnitude : largest;
    }
    return cd_float_bits(largest);
}

struct cd_scale {
    float value, inverse;
};

CD_RULE struct cd_scale cd_scale_of(float value)
{
    struct cd_scale scale = {value, cd_fdiv(1, value)};

    return scale;
}

/* By row, or by group. */
CD_RULE struct cd_scale cd_exact_scale(const cordee_norm *norm, uint32_t largest)
{
    bool by_row = norm->scaling == CORDEE_SCALING_ROW;
    float magnitude = cd_float(largest), least = 1 / (CD_FP8_LARGEST * 512);
    float scale = cd_fdiv(by_row || magnitude > 1e-10f ? magnitude : 1e-10f, CD_FP8_LARGEST);

    return cd_scale_of(by_row && scale < least ? least : scale);
}

/* With no division: 448 is 1.75 x 2^8, and 1e-10 rounds up to 2^-33. */
CD_RULE struct cd_scale cd_power_scale(uint32_t largest)
{
    uint32_t least = 127 - 33 + 8, exponent = (largest + 0x1fffff) >> 23;
    uint32_t bits = ((exponent > least ? exponent : least) - 8) << 23;
    struct cd_scale scale = {cd_float(largest == CD_F32_INF ? largest : bits),
                             cd_float(largest == CD_F32_INF ? 0 : (254u << 23) - bits)};

    return scale;
}

CD_RULE bool cd_has_exact_scales(const cordee_norm *norm)
{
    return norm->scaling == CORDEE_SCALING_ROW || norm->scaling == CORDEE_SCALING_GROUP;
}

/* Whoever writes a row's last exponent also zeroes the rest of its word. */
CD_RULE void cd_write_scale(const cordee_norm *norm, uint64_t row, uint32_t group, float scale)
{
    bool packed = norm->scaling == CORDEE_SCALING_PACKED;
    uint64_t index =
        row * norm->scales_row_stride + (packed ? group / 4 : group) * norm->scales_group_stride;
    uint8_t *bytes = (uint8_t *)norm->scales + index * cd_scale_bytes(norm);

    if (norm->scaling < CORDEE_SCALING_POWER_OF_TWO) {
        ((float *)norm->scales)[index] = scale;
        return;
    }
    bytes[packed ? group % 4 : 0] = (uint8_t)(cd_float_bits(scale) >> 23);
    for (uint32_t i = group % 4 + 1; packed && i < 4 && (group + 1) * norm->group == norm->width;
         i++)
        bytes[i] = 0;
}

CD_RULE uint32_t cd_to_e4m3_pair(float first, float second)
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    uint16_t pair;

    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
    return pair;
#else
    return cd_to_fp8(CORDEE_F8E4M3, first) | (uint32_t)cd_to_fp8(CORDEE_F8E4M3, second) << 8;
#endif
}

/*
 * A byte for each element of `word`, times the scale's inverse. If it `divides`, one correction
 * makes that product the correctly rounded quotient.
 */
CD_RULE uint32_t cd_quantise_word(unsigned type, uint64_t word, struct cd_scale scale, bool divides)
{
    float scaled[4] = {0}, finite = scale.inverse ? scale.value : 0;

    for (unsigned i = 0; i < 4; i++)
        if (i < 8 / cd_type_size(type)) {
            float y = cd_word_element(type, word, i), q = cd_fmul(y, scale.inverse);

            scaled[i] = divides ? cd_ffma(-cd_ffma(q, finite, -y), scale.inverse, q) : q;
        }
    return cd_to_e4m3_pair(scaled[0], scaled[1]) |
           (type == CORDEE_F32 ? 0 : cd_to_e4m3_pair(scaled[2], scaled[3]) << 16);
}

#endif
