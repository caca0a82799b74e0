/* SPDX-License-Identifier: Apache-2.0 */
/* The fused norm's quantiser. As in norm.cuh, a warp takes one chunk of a row at a time. */
#ifndef CORDEE_KERNELS_CUDA_FP8_CUH
#define CORDEE_KERNELS_CUDA_FP8_CUH

#include "norm.cuh"

namespace cd
{

/* From a chunk of y to its part of q. */
struct Quantiser {
    static constexpr bool FP8 = true;

    cd_scale given; /* the static one */

    CD_INLINE void load(const cordee_norm &norm)
    {
        given.value = norm.scaling == CORDEE_SCALING_STATIC ? *norm.scale : 1;
    }

    /* Apart from load(), so that it need not hold up a push. */
    CD_INLINE void invert()
    {
        given = cd_scale_of(given.value);
        keep(given.inverse);
    }

    CD_INLINE bool admits(Call &call) const
    {
        if (CD_LIKELY(cd_is_good_scale(given.value)))
            return true;
        call.misuse(CD_MISUSE_SCALE);
        return false;
    }

    /* Whether a scale depends on chunks that other warps have: a row's, or that of 128 f32. */
    template <class Ops>
    CD_INLINE static bool spans_chunks(Ops ops)
    {
        return ops.norm.scaling == CORDEE_SCALING_ROW ||
               ops.norm.group * cd_type_size(ops.type()) > CD_NORM_CHUNK;
    }

    /* The whole warp. largest_of(chunk) gives what was noted of another. */
    template <class Ops, class Largest>
    CD_INLINE static uint32_t largest_around(Ops ops, uint32_t at, Largest largest_of)
    {
        bool by_row = ops.norm.scaling == CORDEE_SCALING_ROW;
        uint32_t first = by_row ? 0 : at / CD_NORM_CHUNK / 2 * 2, largest = 0;

#pragma unroll 1
        for (uint32_t i = lane_id(); i < (by_row ? cd_norm_chunks(&ops.norm) : 2); i += WARP)
            largest = max(largest, largest_of(first + i));
        return __reduce_max_sync(ALL_LANES, largest);
    }

    /*
     * The whole warp, for D words of a row that lie `step` apart, and up to `end`. They go side by
     * side, which hides each one's latencies. `largest` comes filled in where a scale spans chunks.
     */
    template <uint32_t D, class Ops>
    CD_INLINE void write(Ops ops, uint64_t row, uint32_t at, uint32_t step, uint32_t end,
                         const uint64_t (&y)[D], uint32_t (&largest)[D]) const
    {
        const cordee_norm &norm = ops.norm;
        uint32_t size = cd_type_size(ops.type()), group = norm.group, packed[D];
        char *q = static_cast<char *>(norm.q) + row * norm.width;
        cd_scale scales[D] = {};
        auto each = [&](auto body) {
#pragma unroll
            for (uint32_t i = 0; i < D; i++)
                body(i, (at + i * step) / size);
        };

        if (group && !spans_chunks(ops))
            fold_groups(ops, y, largest);
        if (norm.scaling == CORDEE_SCALING_STATIC) {
            each([&](uint32_t i, uint32_t) {
                packed[i] = cd_quantise_word(ops.type(), y[i], given, false);
            });
        } else if (cd_has_exact_scales(&norm)) {
            each([&](uint32_t i, uint32_t) {
                scales[i] = i == 0 || group ? cd_exact_scale(&norm, largest[i]) : scales[0];
            });
            each([&](uint32_t i, uint32_t) {
                packed[i] = cd_quantise_word(ops.type(), y[i], scales[i], true);
            });
        } else {
            each([&](uint32_t i, uint32_t) {
                scales[i] = cd_power_scale(largest[i]);
                packed[i] = cd_quantise_word(ops.type(), y[i], scales[i], false);
            });
        }
        end = min(end / size, uint32_t(norm.width));
        each([&](uint32_t i, uint32_t first) {
            if (first < end && Ops::IS_WHOLE)
                cd_store_element(q + first, 0, 8 / size, packed[i]);
            else if (first < end)
                store_ragged(q + first, min(end - first, 8 / size), packed[i]);
        });
        /* A group is a power of two, or 0 for the whole row. Its first lane writes its scale. */
        if (norm.scaling != CORDEE_SCALING_STATIC)
            each([&](uint32_t i, uint32_t first) {
                if (first < end && !(first & (group - 1)))
                    cd_write_scale(&norm, row, first >> (__ffs(int(group | 1u << 31)) - 1),
                                   scales[i].value);
            });
    }

    template <uint32_t D, class Ops>
    CD_INLINE static void fold_groups(Ops ops, const uint64_t (&y)[D], uint32_t (&largest)[D])
    {
        uint32_t lanes = ops.norm.group * cd_type_size(ops.type()) / 8;

#pragma unroll
        for (uint32_t i = 0; i < D; i++)
            largest[i] = cd_largest_in(ops.type(), y[i]);
        if (lanes == WARP) {
#pragma unroll
            for (uint32_t i = 0; i < D; i++)
                largest[i] = __reduce_max_sync(ALL_LANES, largest[i]);
            return;
        }
#pragma unroll 1
        for (uint32_t half = lanes / 2; half; half /= 2)
#pragma unroll
            for (uint32_t i = 0; i < D; i++)
                largest[i] = max(largest[i], __shfl_xor_sync(ALL_LANES, largest[i], half));
    }

    /* WideNorm's end. Blocks swap their largest magnitudes as they did their sums of squares. */
    template <uint32_t DEPTH, class Ops, class Held>
    CD_INLINE void finish(Call &call, Ops ops, const Held &held, const uint64_t (&y)[DEPTH]) const
    {
        auto notes_for = [&](uint32_t reader) {
            return reinterpret_cast<uint64_t *>(
                PacketWire(call, reader).slot(call.rank, call.rank, 4 * CD_NORM_MAX_CHUNKS));
        };
        uint32_t largest[DEPTH] = {};

        if (spans_chunks(ops))
            held.template each<DEPTH>([&](uint32_t i, uint32_t at) {
                uint32_t own = __reduce_max_sync(ALL_LANES, cd_largest_in(ops.type(), y[i]));

                if (lane_id() < call.command.parts)
                    poke(notes_for(held.leader + lane_id()) + at / CD_NORM_CHUNK,
                         join(call.epoch, own));
            });
#pragma unroll 1
        for (uint32_t i = 0, at = held.at; spans_chunks(ops) && i < DEPTH && at < held.end;
             i += ops.norm.group ? 1 : DEPTH, at += data_threads() * 8) {
            uint32_t found = largest_around(ops, at, [&](uint32_t chunk) {
                uint64_t note;

                call.await_rank(call.rank, [&] {
                    return high(note = peek(notes_for(call.index) + chunk)) == call.epoch;
                });
                return uint32_t(note);
            });

#pragma unroll
            for (uint32_t k = 0; k < DEPTH; k++)
                largest[k] = k == i ? found : largest[k];
        }
        write(ops, held.row, held.at, data_threads() * 8, held.end, y, largest);
    }
};

/* Few rows. */
template <bool WHOLE, int N = ANY, unsigned TYPE = ANY>
using WideFp8 = WideNorm<WHOLE, N, TYPE, Quantiser>;

} // namespace cd

#endif
