/* SPDX-License-Identifier: Apache-2.0 */
/* Combining one unit from each rank. A result cast from f32 fills only the unit's first half. */
#ifndef CORDEE_KERNELS_CUDA_FOLD_CUH
#define CORDEE_KERNELS_CUDA_FOLD_CUH

#include "../../rules/norm.h"
#include "access.cuh"
#include "plan.h"

namespace cd
{

/* Sums of f32, f16 and bf16, for at most N ranks, on buffers of whole, aligned units. */
template <int N>
struct Sum {
    static constexpr int RANKS = N;
    static constexpr bool WHOLE = true;

    template <unsigned TYPE, unsigned OUT_TYPE>
    CD_INLINE static uint64_t sum(const uint64_t (&words)[N], uint32_t ranks)
    {
        constexpr unsigned ELEMENTS = TYPE == CORDEE_F32 ? 2 : 4;
        float totals[ELEMENTS];
        uint64_t result = 0;

#pragma unroll
        for (uint32_t rank = 0; rank < N; rank++) {
#pragma unroll
            for (unsigned i = 0; i < ELEMENTS; i++) {
                float value = cd_word_element(TYPE, words[rank], i);

                if (rank < ranks)
                    totals[i] = rank ? cd_fadd(totals[i], value) : value;
            }
        }
#pragma unroll
        for (unsigned i = 0; i < ELEMENTS; i++)
            result |= cd_element_word(OUT_TYPE, totals[i], i);
        return result;
    }

    CD_INLINE static uint64_t word(const cd_signature &how, const uint64_t (&words)[N],
                                   uint32_t ranks)
    {
        if (how.type == CORDEE_BF16)
            return sum<CORDEE_BF16, CORDEE_BF16>(words, ranks);
        if (how.type == CORDEE_F16)
            return sum<CORDEE_F16, CORDEE_F16>(words, ranks);
        uint64_t wide = sum<CORDEE_F32, CORDEE_F32>(words, ranks);
        if (how.out_type == CORDEE_F32)
            return wide;
        return cd_narrow(how.out_type, cd_float(uint32_t(wide))) |
               cd_narrow(how.out_type, cd_float(high(wide))) << 16;
    }
};

/* Every other reduction, and every other buffer, shares this. */
struct AnyReduction {
    static constexpr int RANKS = MAX_RANKS;
    static constexpr bool WHOLE = false;

    CD_INLINE static uint64_t word(const cd_signature &how, const uint64_t (&words)[RANKS],
                                   uint32_t ranks)
    {
        if (cd_is_plain_sum(&how))
            return Sum<RANKS>::word(how, words, ranks);
        unsigned type = how.type, out_type = how.out_type, reduction = how.reduction;
        unsigned bits = 8 * cd_type_size(type), out_bits = 8 * cd_type_size(out_type);
        uint64_t result = 0;

#pragma unroll 1
        for (unsigned at = 0, out_at = 0; at < 64; at += bits, out_at += out_bits) {
            uint64_t total = 0;

#pragma unroll 1
            for (uint32_t rank = 0; rank < ranks; rank++) {
                uint64_t value = words[0];

                /* Selecting, where indexing would move the array out of registers. */
#pragma unroll
                for (uint32_t i = 1; i < RANKS; i++)
                    value = i == rank ? words[i] : value;
                value = cd_begin(type, value >> at);
                total = rank ? cd_combine(type, reduction, total, value) : value;
            }
            total = cd_finish(type, out_type, reduction, total, int(ranks));
            result |= (total & ~uint64_t(0) >> (64 - out_bits)) << out_at;
        }
        return result;
    }
};

CD_INLINE bool is_cast(const cd_signature &how)
{
    return how.type != how.out_type;
}

/* `own` stands in for units[rank]. */
template <class Fold, int WORDS>
CD_INLINE Unit<WORDS> fold(const cd_signature &how, const Unit<WORDS> (&units)[Fold::RANKS],
                           Unit<WORDS> own, uint32_t rank, uint32_t ranks)
{
    Unit<WORDS> result = {};

#pragma unroll(Fold::WHOLE ? WORDS : 1)
    for (int i = 0; i < WORDS; i++) {
        uint64_t words[Fold::RANKS];

#pragma unroll
        for (uint32_t from = 0; from < Fold::RANKS; from++)
            words[from] = from == rank ? own.word(i) : units[from].word(i);
        result.words[WORDS - 1] = Fold::word(how, words, ranks);
        result.words[0] = i ? result.words[0] : result.words[WORDS - 1];
    }
    if (WORDS == 2 && is_cast(how))
        result.words[0] |= result.words[WORDS - 1] << 32;
    return result;
}

/* Stores the result for byte `at` of an input of `bytes`, into the output that goes with it. */
template <class Fold, int WORDS>
CD_INLINE void store_result(const cd_signature &how, char *out, uint32_t at, uint32_t bytes,
                            Unit<WORDS> result)
{
    if (!is_cast(how))
        store<Fold::WHOLE>(out, at, bytes, result);
    else if (WORDS == 2)
        store<Fold::WHOLE>(out, at / 2, bytes / 2, Unit<1>{result.words[0]});
    else if (Fold::WHOLE)
        *reinterpret_cast<uint32_t *>(out + at / 2) = uint32_t(result.words[0]);
    else
        store_ragged(out + at / 2, min(bytes - at, 8u) / 2, result.words[0]);
}

} // namespace cd

#endif
