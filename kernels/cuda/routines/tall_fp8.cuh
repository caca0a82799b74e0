/* SPDX-License-Identifier: Apache-2.0 */
/* The fused norm with FP8, for many rows. */
#ifndef CORDEE_KERNELS_CUDA_TALL_FP8_CUH
#define CORDEE_KERNELS_CUDA_TALL_FP8_CUH

#include "bulk.cuh"
#include "fp8.cuh"

namespace cd
{

struct RaggedSum : AnyGroupSum {
    static constexpr bool WHOLE = false;
};

/*
 * A block's piece is whole rows, of which it takes a batch at a time, as bulk.cuh does a stretch.
 * But the caller may have given no buffer for the sums. So they stay in their owners' scratch until
 * the residual is added, and two members add their inputs only then.
 */
template <bool WHOLE>
struct TallBatch {
    Call &call;
    const cordee_norm &norm;
    uint64_t first;
    uint32_t rows;
    bool splits = call.member_count() > 2;
    uint32_t bytes = rows * cd_norm_row_bytes(&norm);
    uint32_t share = splits ? share_among(call.member_count()) : bytes;

    /* The data warps. */
    CD_INLINE void scatter() const
    {
        copy_for_peers<ANY, WHOLE, false, false>(call, [&](uint32_t peer) {
            return Move{BulkWire(call).outgoing(peer), at_batch(norm.in) + start_of(peer),
                        bytes_of(peer)};
        });
    }

    /* Likewise, if it splits. */
    template <class Fold>
    CD_INLINE void add_up() const
    {
        BulkWire wire(call);

        reduce<Fold>(call, {first * cd_norm_row_bytes(&norm) + start_of(call.rank),
                            wire.offset_of(call.round - 1), wire.slot(call.rank, 0, call.round),
                            nullptr, bytes_of(call.rank)});
    }

    /* The data warps. Writes r where the kernel that follows will find it. */
    template <bool SPLITS, class Ops>
    CD_INLINE void add_residual(Ops ops) const
    {
        constexpr uint32_t D = SPLITS ? 8 : 6;
        const Unit<2> none = {cd_negative_zeros(ops.type()), cd_negative_zeros(ops.type())};
        const char *own = at_batch(norm.in);
        const char *residual = norm.residual ? at_batch(norm.residual) : nullptr;
        char *to = at_batch(norm.residual_out ? norm.residual_out : norm.out);
        uint32_t step = data_threads() * 16;

#pragma unroll 1
        for (uint32_t start = first_byte(16); start < bytes; start += D * step) {
            Unit<2> terms[D][3];

#pragma unroll
            for (uint32_t k = 0, at = start; k < D; k++, at += step) {
                terms[k][0] =
                    call.peers && at < bytes ? load<2, true>(arrival(at, SPLITS), 0, 0) : none;
                terms[k][1] = !SPLITS && at < bytes ? load<2, true>(own, at, 0) : none;
                terms[k][2] = residual && at < bytes ? load<2, true>(residual, at, 0) : none;
            }
#pragma unroll
            for (uint32_t k = 0, at = start; k < D && at < bytes; k++, at += step) {
                Unit<2> r = terms[k][0];

#pragma unroll
                for (uint32_t w = 0; w < 2; w++) {
                    if (!SPLITS)
                        r.words[w] = add_pair(ops, r.words[w], terms[k][1].words[w]);
                    r.words[w] = add_pair(ops, r.words[w], terms[k][2].words[w]);
                }
                store<true>(to, at, 0, r);
            }
        }
    }

    /* The whole block. As in TallNorm, a team of warps takes each row. */
    template <class Ops>
    CD_INLINE void normalise(Ops ops, Quantiser quantiser, uint32_t *all_notes) const
    {
        uint32_t chunks = cd_norm_chunks(&norm);
        uint32_t most = min(min(rows, blockDim.x / WARP), CD_NORM_MAX_CHUNKS / chunks);
        uint32_t teams = 1u << (31 - __clz(int(most))), size = blockDim.x / teams;
        uint32_t team = threadIdx.x / size, *notes = all_notes + team * chunks;

#pragma unroll 1
        for (uint32_t i = team; i - team < rows; i += teams)
            normalise_row(ops, quantiser, i, {threadIdx.x % size, size}, notes,
                          i < rows ? chunks * CD_NORM_CHUNK : 0);
    }

  private:
    enum Pass {
        SQUARES,
        LARGEST,
        RESULTS
    };

    /* No word of a row may lie in two shares. */
    CD_INLINE uint32_t share_among(uint32_t members) const
    {
        uint32_t row = cd_norm_row_bytes(&norm);

        return row % 8 ? (rows + members - 1) / members * row
                       : (bytes + 128 * members - 1) / (128 * members) * 128;
    }

    CD_INLINE uint32_t start_of(uint32_t owner) const
    {
        return splits ? call.place_of(owner) * share : 0;
    }

    CD_INLINE uint32_t bytes_of(uint32_t owner) const
    {
        return uint32_t(cd_window(bytes, start_of(owner), share));
    }

    CD_INLINE char *at_batch(const void *matrix) const
    {
        return static_cast<char *>(const_cast<void *>(matrix)) + first * cd_norm_row_bytes(&norm);
    }

    /* Of the batch's byte `at`: in the sums if they are `split`, or else in the peer's input. */
    CD_INLINE const char *arrival(uint32_t at, bool split) const
    {
        BulkWire wire(call);

        return split ? wire.slot(call.member(at / share), 0, call.round - 1) + at % share
                     : wire.incoming(call.after(1)) + at;
    }

    template <class Ops>
    CD_INLINE uint64_t add_pair(Ops, uint64_t one, uint64_t other) const
    {
        return Ops::Pair::word(call.command.signature, {one, other}, 0);
    }

    template <class Ops>
    CD_INLINE uint64_t sum_at(Ops ops, uint32_t i, uint32_t at) const
    {
        uint32_t start = i * ops.row_bytes();
        uint64_t own = splits ? 0 : ops.read(at_batch(norm.in), start, at);

        if (!call.peers || at >= ops.row_bytes())
            return own;
        uint64_t arrived = load<1>(arrival(start + at, splits), 0, ops.row_bytes() - at).words[0];

        return splits ? arrived : add_pair(ops, arrived, own);
    }

    /* Each pass works r out afresh, unless it has been written. Only the last overwrites `in`. */
    template <class Ops>
    CD_INLINE void normalise_row(Ops ops, Quantiser quantiser, uint32_t i, ThreadSet team,
                                 uint32_t *notes, uint32_t span) const
    {
        uint64_t start = (first + i) * ops.row_bytes();
        uint32_t step = team.threads * 8, largest[1] = {};
        bool spans = Quantiser::spans_chunks(ops);
        float scale = 0;

#pragma unroll 1
        for (uint32_t pass = SQUARES; pass <= RESULTS; pass += pass == SQUARES && !spans ? 2 : 1) {
            bool written = pass != SQUARES && norm.residual_out;

#pragma unroll 1
            for (uint32_t at = team.thread * 8; at < span; at += step) {
                uint64_t weight = ops.read(pass == SQUARES ? nullptr : norm.weight, 0, at);
                uint64_t residual = ops.read(written ? nullptr : norm.residual, start, at);
                uint64_t sum =
                    written ? ops.read(norm.residual_out, start, at) : sum_at(ops, i, at);
                float squares = 0;
                uint64_t r = cd_add_residual(ops.type(), sum, residual, &squares);

                if (pass == SQUARES) {
                    ops.write(norm.residual_out, start, at, r);
                    note(notes, at, cd_float_bits(fold_in_halves(squares)));
                } else if (uint64_t y[] = {ops.scaled(r, weight, scale)}; pass == LARGEST) {
                    note(notes, at, __reduce_max_sync(ALL_LANES, cd_largest_in(ops.type(), *y)));
                } else {
                    if (spans && (norm.group || at == team.thread * 8))
                        *largest = Quantiser::largest_around(
                            ops, at, [&](uint32_t chunk) { return notes[chunk]; });
                    ops.write(norm.out, start, at, *y);
                    quantiser.write(ops, first + i, at, 0, span, y, largest);
                }
            }
            __syncthreads();
            if (pass == SQUARES) {
                float total = 0;

                for (uint32_t chunk = lane_id(); chunk < span / CD_NORM_CHUNK; chunk += WARP)
                    total = cd_fadd(total, cd_float(notes[chunk]));
                scale = cd_norm_scale(&norm, fold_in_halves(total), cd_norm_per_element(&norm));
                if (spans)
                    __syncthreads();
            }
        }
    }

    CD_INLINE static void note(uint32_t *notes, uint32_t at, uint32_t value)
    {
        if (lane_id() == 0)
            notes[at / CD_NORM_CHUNK] = value;
    }
};

/* A sum of squares, and then a largest magnitude, for each chunk of the rows under way. */
CD_INLINE uint32_t *chunk_notes()
{
    __shared__ uint32_t notes[CD_NORM_MAX_CHUNKS];

    return notes;
}

enum BatchStep {
    SCATTER,
    ADD_UP,
    ADD_RESIDUAL,
    NORMALISE
};

/*
 * Each step is a function of its own. In one loop, the addresses of all would be worked out ahead
 * and take every register. The command and the operands must be in shared memory.
 */
template <bool WHOLE, BatchStep STEP>
CD_OUTLINE void run_step(Block &block, const cd_command &command, const cordee_norm &norm,
                         uint32_t first, uint32_t rows, uint32_t round)
{
    __builtin_assume(__isShared(&block) && __isShared(&command) && __isShared(&norm));
    Call call(block, command);
    TallBatch<WHOLE> batch = {call, norm, first, rows};

    call.round = round;
    if constexpr (STEP == SCATTER) {
        batch.scatter();
    } else if constexpr (STEP == ADD_UP && WHOLE) {
        with_type<ANY>(norm.type, [&](auto type) {
            call.ranks <= 4 ? batch.template add_up<Sum<4, decltype(type)::VALUE>>()
                            : batch.template add_up<Sum<8, decltype(type)::VALUE>>();
        });
    } else if constexpr (STEP == ADD_UP) {
        batch.template add_up<RaggedSum>();
    } else if constexpr (STEP == ADD_RESIDUAL) {
        auto add = [&](auto ops) {
            batch.splits ? batch.template add_residual<true>(ops)
                         : batch.template add_residual<false>(ops);
        };

        norm.type == CORDEE_BF16 ? add(NormOps<CORDEE_BF16, true>{norm})
                                 : add(NormOps<CORDEE_F16, true>{norm});
    } else {
        Quantiser quantiser;

        quantiser.load(norm);
        quantiser.invert();
        with_ops<ANY, WHOLE, true>(
            norm, [&](auto ops) { batch.normalise(ops, quantiser, chunk_notes()); });
    }
}

/*
 * LEAN is for the resident kernel. It has no loops for aligned rows, and so compiles sooner, and
 * leaves nothing to a second kernel.
 */
template <bool LEAN>
struct TallFp8 : NoPrefetch {
    static constexpr bool PLAIN = true, EXTRA = true;

    CD_INLINE static void run(Call &call, const cd_operands &operands, Ahead)
    {
        const cd_command &command = call.command;
        const cordee_norm &norm = operands.norm;
        uint32_t first = uint32_t(cd_least(call.index * command.piece, norm.rows));
        bool splits = call.member_count() > 2;
        uint32_t most =
            command.slice / cd_norm_row_bytes(&norm) * (splits ? call.member_count() : 1);
        Quantiser quantiser;

        quantiser.load(norm);
        if (!quantiser.admits(call))
            return;
        if (splits)
            BulkWire(call).set_sources(norm.in);
#pragma unroll 1
        for (uint32_t left = uint32_t(cd_window(norm.rows, first, command.piece)); left;) {
            uint32_t rows = min(left, most);

            if ((call.peers && !share<SCATTER>(call, norm, first, rows)) ||
                (splits && !share<ADD_UP>(call, norm, first, rows)))
                return;
            normalise(call, norm, first, rows);
            first += rows;
            left -= rows;
        }
        if (splits)
            check_links(call);
    }

  private:
    template <BatchStep STEP>
    CD_INLINE static bool share(Call &call, const cordee_norm &norm, uint32_t first, uint32_t rows)
    {
        if (!is_control_warp() && !LEAN && cd_is_aligned_fp8(&norm))
            run_step<!LEAN, STEP>(call.block, call.command, norm, first, rows, call.round);
        else if (!is_control_warp())
            run_step<false, STEP>(call.block, call.command, norm, first, rows, call.round);
        return call.exchange_flags(call.peers);
    }

    CD_INLINE static void normalise(Call &call, const cordee_norm &norm, uint32_t first,
                                    uint32_t rows)
    {
        if (LEAN || !cd_fp8_rows(&norm))
            run_step<false, NORMALISE>(call.block, call.command, norm, first, rows, call.round);
        else if constexpr (!LEAN)
            if (!is_control_warp())
                run_step<true, ADD_RESIDUAL>(call.block, call.command, norm, first, rows,
                                             call.round);
    }
};

} // namespace cd

#endif
