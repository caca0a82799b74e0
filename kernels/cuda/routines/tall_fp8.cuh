/* SPDX-License-Identifier: Apache-2.0 */
/* The fused norm with FP8, for many rows. */
#ifndef CORDEE_KERNELS_CUDA_TALL_FP8_CUH
#define CORDEE_KERNELS_CUDA_TALL_FP8_CUH

#include "fp8.cuh"
#include "rows.cuh"

namespace cd
{

/*
 * A block's piece is whole rows, of which it takes a batch at a time. Two members swap theirs. More
 * take two shots: each sums a share of every row, and sends that to all. The sums stay in scratch,
 * since the caller may have given no buffer for them, in the first half of each peer's place. This
 * rank's own lie in the second half of one.
 */
template <bool WHOLE>
struct TallBatch {
    Call &call;
    const cordee_norm &norm;
    uint64_t first;
    uint32_t rows;
    bool splits = call.member_count() > 2;
    uint32_t share = cd_fp8_share(&norm, splits ? call.member_count() : 1);

    CD_INLINE uint32_t start_of(uint32_t owner) const
    {
        return splits ? call.place_of(owner) * share : 0;
    }

    CD_INLINE const char *input(uint32_t i, uint32_t owner) const
    {
        return static_cast<const char *>(norm.in) + (first + i) * cd_norm_row_bytes(&norm) +
               start_of(owner);
    }

    CD_INLINE uint32_t bytes_of(uint32_t owner) const
    {
        return uint32_t(cd_window(cd_norm_row_bytes(&norm), start_of(owner), share));
    }

    CD_INLINE char *sums_of(uint32_t owner, uint32_t round) const
    {
        bool own = owner == call.rank;

        return BulkWire(call).slot(call.rank, own ? call.after(1) : owner, round) +
               (own ? call.command.slice / 2 : 0);
    }

    /* The data warps. */
    CD_INLINE void scatter() const
    {
        constexpr uint32_t D = WHOLE ? 10 : 1;

        each_span({0, 0, 0, share}, rows * (call.member_count() - 1),
                  [&](uint32_t item, uint32_t start, uint32_t end) {
                      uint32_t peer = call.after(1 + item / rows), bytes = bytes_of(peer);
                      const char *from = input(item % rows, peer);
                      char *to = BulkWire(call).outgoing(peer) + item % rows * share;

                      each_step<D>(start, end, [&](uint32_t column) {
                          move_units<D, WHOLE>(
                              from, bytes, column, WARP_BYTES, min(end, bytes),
                              [&](uint32_t at, Unit<2> unit) { store<true>(to, at, 0, unit); });
                      });
                      return true;
                  });
    }

    /* Likewise, if it splits. A thread has about 8 loads in flight. */
    template <class Fold>
    CD_INLINE void add_up() const
    {
        constexpr uint32_t N = Fold::RANKS, D = MAX_RANKS / N;
        const cd_signature &how = call.command.signature;
        uint32_t bytes = bytes_of(call.rank);
        BulkWire wire(call);
        char *to[N];

#pragma unroll
        for (uint32_t rank = 0; rank < N; rank++)
            to[rank] = rank == call.rank ? sums_of(rank, call.round) : wire.outgoing(rank);
        auto add = [&](uint32_t i, uint32_t column, uint32_t end) {
            /* Left undefined, these would hold registers in all of the resident kernel. */
            Column<Fold, 2> columns[D] = {};

#pragma unroll
            for (uint32_t k = 0, at = column; k < D; k++, at += WARP_BYTES) {
                if (at >= end)
                    continue;
                columns[k] = Column<Fold, 2>::of(how, call.rank,
                                                 load<2, WHOLE>(input(i, call.rank), at, bytes));
                wire.get<Fold>(i * share + at, columns[k].units);
            }
#pragma unroll
            for (uint32_t k = 0, at = column; k < D; k++, at += WARP_BYTES) {
                Unit<2> sum = columns[k].fold(how, call.members());

#pragma unroll
                for (uint32_t rank = 0; rank < N; rank++)
                    if (at < end && call.is_member(rank))
                        store<true>(to[rank], i * share + at, 0, sum);
            }
        };

        each_span({0, 0, 0, bytes}, rows, [&](uint32_t i, uint32_t start, uint32_t end) {
            each_step<D>(start, end, [&](uint32_t column) { add(i, column, end); });
            return true;
        });
    }

    /* The data warps. Writes r where the kernel that follows will find it. */
    template <unsigned TYPE>
    CD_INLINE void add_residual() const
    {
        constexpr uint32_t D = 5;
        NormOps<TYPE, true> ops = {norm};
        const Unit<2> none = {cd_negative_zeros(TYPE), cd_negative_zeros(TYPE)};
        auto add = [&](uint32_t item, uint32_t start, uint32_t end) {
            uint32_t i = item % rows, owner = splits ? call.member(item / rows) : call.after(1);
            uint64_t place = (first + i) * ops.row_bytes() + start_of(owner);
            const char *arrived = call.peers ? sums_of(owner, call.round - 1) + i * share : nullptr;
            const char *own = splits ? nullptr : input(i, owner);
            const char *residual =
                norm.residual ? static_cast<const char *>(norm.residual) + place : nullptr;
            char *to =
                static_cast<char *>(norm.residual_out ? norm.residual_out : norm.out) + place;

            end = min(end, bytes_of(owner));
            each_step<D>(start, end, [&](uint32_t column) {
                Unit<2> terms[D][3];

#pragma unroll
                for (uint32_t k = 0, at = column; k < D; k++, at += WARP_BYTES) {
                    terms[k][0] = arrived && at < end ? load<2, true>(arrived, at, 0) : none;
                    terms[k][1] = own && at < end ? load<2, true>(own, at, 0) : none;
                    terms[k][2] = residual && at < end ? load<2, true>(residual, at, 0) : none;
                }
#pragma unroll
                for (uint32_t k = 0, at = column; k < D && at < end; k++, at += WARP_BYTES) {
                    Unit<2> r;

#pragma unroll
                    for (uint32_t w = 0; w < 2; w++)
                        r.words[w] =
                            add_pair(ops, add_pair(ops, terms[k][0].words[w], terms[k][1].words[w]),
                                     terms[k][2].words[w]);
                    store<true>(to, at, 0, r);
                }
            });
            return true;
        };

        each_span({0, 0, 0, share}, rows * (splits ? call.member_count() : 1), add);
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

    /* Of the sum, if it splits, and otherwise of the peer's word. */
    CD_INLINE const char *arrival(uint32_t i, uint32_t at) const
    {
        uint32_t place = at / share;

        return sums_of(splits ? call.member(place) : call.after(1), call.round - 1) +
               ((i - place) * share + at);
    }

    template <class Ops>
    CD_INLINE uint64_t add_pair(Ops, uint64_t one, uint64_t other) const
    {
        return Ops::Pair::word(call.command.signature, {one, other}, 0);
    }

    template <class Ops>
    CD_INLINE uint64_t sum_at(Ops ops, uint32_t i, uint32_t at) const
    {
        uint64_t own = splits ? 0 : ops.read(input(i, call.rank), 0, at);

        if (!call.peers || at >= ops.row_bytes())
            return own;
        /* A share is whole chunks, and its last unit has zeros past the row's end. */
        uint64_t arrived = load<1, true>(arrival(i, at), 0, 0).words[0];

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
        call.ranks <= 4 ? batch.template add_up<Sum<4, ANY>>()
                        : batch.template add_up<AnyGroupSum>();
    } else if constexpr (STEP == ADD_UP) {
        batch.template add_up<AnyGroupSum>();
    } else if constexpr (STEP == ADD_RESIDUAL) {
        norm.type == CORDEE_BF16 ? batch.template add_residual<CORDEE_BF16>()
                                 : batch.template add_residual<CORDEE_F16>();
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
        /* A rank that is alone needs no scratch. */
        uint32_t most = max(command.slice / 2 / cd_fp8_share(&norm, call.member_count()), 1u);
        Quantiser quantiser;

        quantiser.load(norm);
        if (!quantiser.admits(call))
            return;
#pragma unroll 1
        for (uint32_t left = uint32_t(cd_window(norm.rows, first, command.piece)); left;) {
            uint32_t rows = min(left, most);

            if ((call.peers && !share<SCATTER>(call, norm, first, rows)) ||
                (call.member_count() > 2 && !share<ADD_UP>(call, norm, first, rows)))
                return;
            normalise(call, norm, first, rows);
            first += rows;
            left -= rows;
        }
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
