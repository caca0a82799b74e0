/* SPDX-License-Identifier: Apache-2.0 */
/* All-reduce with residual add and RMSNorm. A warp takes one chunk of a row at a time. */
#ifndef CORDEE_KERNELS_CUDA_NORM_CUH
#define CORDEE_KERNELS_CUDA_NORM_CUH

#include "allreduce.cuh"

namespace cd
{

CD_INLINE float fold_in_halves(float sum)
{
#pragma unroll
    for (int half = WARP / 2; half; half /= 2)
        sum = cd_fadd(sum, __shfl_xor_sync(ALL_LANES, sum, half));
    return sum;
}

/* The arithmetic for one type. With TIDY rows are whole, aligned words. TYPE 0 is norm.type. */
template <unsigned TYPE, bool TIDY>
struct NormOps {
    const cordee_norm &norm;

    CD_INLINE unsigned type() const
    {
        return TYPE ? TYPE : norm.type;
    }

    /* The word at byte `at` of the row at `start`. Past the row's end it is zero, and not written.
     */
    CD_INLINE uint64_t read(const void *matrix, uint64_t start, uint32_t at) const
    {
        uint32_t bytes = cd_norm_row_bytes(&norm);

        return at < bytes
                   ? load<1, TIDY>(static_cast<const char *>(matrix) + start, at, bytes).words[0]
                   : 0;
    }

    CD_INLINE void write(void *matrix, uint64_t start, uint32_t at, uint64_t word) const
    {
        uint32_t bytes = cd_norm_row_bytes(&norm);

        if (at < bytes)
            store<TIDY>(static_cast<char *>(matrix) + start, at, bytes, Unit<1>{word});
    }

    /* The whole warp. Gives r, and its chunk's sum of squares. */
    CD_INLINE uint64_t add_residual(uint64_t sum, uint64_t residual, float &squares) const
    {
        squares = 0;
        uint64_t r = cd_add_residual(type(), sum, residual, &squares);

        squares = fold_in_halves(squares);
        return r;
    }

    CD_INLINE uint64_t scaled(uint64_t r, uint64_t weight, float scale) const
    {
        return cd_scale_word(type(), r, weight, scale, norm.bias);
    }
};

/* Calls body() with a NormOps that has the type as a constant. */
template <class Body>
CD_INLINE void with_tidy_ops(const cordee_norm &norm, Body body)
{
    if (norm.type == CORDEE_BF16)
        body(NormOps<CORDEE_BF16, true>{norm});
    else if (norm.type == CORDEE_F16)
        body(NormOps<CORDEE_F16, true>{norm});
    else
        body(NormOps<CORDEE_F32, true>{norm});
}

/*
 * Few rows: several blocks share a row, each word stays in its thread's registers throughout, and
 * the blocks swap their chunks' sums of squares as packets through this rank's own scratch.
 */
template <bool TIDY>
struct WideNorm : Collective {
    static constexpr uint32_t D = CD_WIDE_DEPTH;

    struct Ahead {
        uint32_t leader; /* the row's first block */
        uint32_t start;  /* of the row */
        uint32_t at;     /* this thread's first word in it */
        uint32_t end;    /* of the block's chunks in it */
        uint64_t in[D], residual[D], weight[D];

        /* Calls body(i, at) for the warp's chunks. */
        template <uint32_t DEPTH, class Body>
        CD_INLINE void each(Body body) const
        {
#pragma unroll
            for (uint32_t i = 0; i < DEPTH; i++)
                if (i == 0 || at + i * workers() * 8 < end)
                    body(i, at + i * workers() * 8);
        }
    };

    template <class Start>
    CD_INLINE static Ahead ahead(const cd_command &command, const cd_operands &operands,
                                 uint32_t block, Start start)
    {
        const cordee_norm &norm = operands.norm;
        uint32_t row = block / command.parts;
        uint32_t leader = row * command.parts, each = uint32_t(command.piece) * CD_NORM_CHUNK;
        Ahead held = {leader, row * cd_norm_row_bytes(&norm),
                      (block - leader) * each + threadIdx.x * 8,
                      min((block - leader + 1) * each, cd_norm_chunks(&norm) * CD_NORM_CHUNK)};
        NormOps<0, TIDY> ops = {norm};

        keep(held.start);
        keep(held.at);
        keep(held.end);
        start();
        held.template each<D>(
            [&](uint32_t i, uint32_t at) { held.in[i] = ops.read(norm.in, held.start, at); });
        return held;
    }

    CD_INLINE static void run(Call &call, const cd_operands &operands, Ahead held)
    {
        if (held.at >= held.end)
            return;
        if (TIDY && CD_LIKELY(call.command.piece * WARP <= workers()))
            run_to<1>(call, operands.norm, held);
        else
            run_to<D>(call, operands.norm, held);
    }

  private:
    template <uint32_t DEPTH>
    CD_INLINE static void run_to(Call &call, const cordee_norm &norm, Ahead &held)
    {
        if constexpr (TIDY) {
            with_sum(call.ranks,
                     [&](auto sum) { add_ranks<DEPTH, decltype(sum)>(call, norm, held); });
            with_tidy_ops(norm, [&](auto ops) { normalise<DEPTH>(call, ops, held); });
        } else {
            add_ranks<DEPTH, Sum<MAX_RANKS>>(call, norm, held);
            normalise<DEPTH>(call, NormOps<0, false>{norm}, held);
        }
    }

    /* Words past the row's end are zeros on every rank, and travel like the rest. */
    template <uint32_t DEPTH, class Fold>
    CD_INLINE static void add_ranks(Call &call, const cordee_norm &norm, Ahead &held)
    {
        PacketWire wire(call);
        auto slot = [](uint32_t i) { return (threadIdx.x + i * workers()) * 8; };

        held.template each<DEPTH>([&](uint32_t i, uint32_t) {
            put_to_peers<Fold::RANKS>(wire, 0, slot(i), Unit<1>{held.in[i]});
        });
        held.template each<DEPTH>([&](uint32_t i, uint32_t at) {
            held.residual[i] = NormOps<0, TIDY>{norm}.read(norm.residual, held.start, at);
            held.weight[i] = NormOps<0, TIDY>{norm}.read(norm.weight, 0, at);
        });
        held.template each<DEPTH>([&](uint32_t i, uint32_t) {
            Column<Fold, PacketWire> column = {{}, {held.in[i]}};

            if (call.ok)
                wire.get(call.peers(), 0, slot(i), column.units);
            held.in[i] = column.result(call).words[0];
        });
    }

    template <uint32_t DEPTH, class Ops>
    CD_INLINE static void normalise(Call &call, Ops ops, Ahead &held)
    {
        const cordee_norm &norm = ops.norm;
        uint64_t *to = sums_for(call, held.leader + lane_id());

        if (!(call.ok = __all_sync(ALL_LANES, call.ok)))
            return;
        held.template each<DEPTH>([&](uint32_t i, uint32_t at) {
            float squares;

            held.in[i] = ops.add_residual(held.in[i], held.residual[i], squares);
            if (lane_id() < call.command.parts)
                poke(to + at / CD_NORM_CHUNK, join(call.epoch, cd_float_bits(squares)));
            ops.write(norm.residual_out, held.start, at, held.in[i]);
        });
        float total = add_up(call, cd_norm_chunks(&norm));
        float scale = cd_norm_scale(&norm, fold_in_halves(total));

        held.template each<DEPTH>([&](uint32_t i, uint32_t at) {
            ops.write(norm.out, held.start, at, ops.scaled(held.in[i], held.weight[i], scale));
        });
    }

    CD_INLINE static uint64_t *sums_for(Call &call, uint32_t reader)
    {
        return reinterpret_cast<uint64_t *>(
            PacketWire(call, reader).slot(call.rank, call.rank, 0, 0));
    }

    /* This lane's part of the row's total, two chunks at a time. */
    CD_INLINE static float add_up(Call &call, uint32_t chunks)
    {
        const uint64_t *sums = sums_for(call, call.index);
        float total = 0;

        for (uint32_t i = lane_id(); i < chunks && call.ok; i += 2 * WARP) {
            uint64_t first, second;

            call.await([&] {
                first = peek(&sums[i]);
                second = i + WARP < chunks ? peek(&sums[i + WARP]) : join(call.epoch, 0);
                return high(first) == call.epoch && high(second) == call.epoch ? 0
                                                                               : 1u << call.rank;
            });
            total = cd_fadd(cd_fadd(total, cd_float(uint32_t(first))), cd_float(uint32_t(second)));
        }
        return total;
    }
};

/* Many rows: a block's piece is whole rows, which it all-reduces into `out` and then normalises. */
struct TallNorm {
    CD_INLINE static void run(Call &call, const cd_operands &operands, bool)
    {
        __shared__ float sums[CD_NORM_MAX_CHUNKS];
        const cordee_norm &norm = operands.norm;

        if (cd_is_tidy_norm(&norm))
            with_tidy_ops(norm, [&](auto ops) { normalise<5>(call, ops, sums); });
        else
            normalise<1>(call, NormOps<0, false>{norm}, sums);
    }

  private:
    /*
     * A team of warps takes each row, and as many rows as there are teams go side by side. A warp
     * works on D chunks at once.
     */
    template <uint32_t D, class Ops>
    CD_INLINE static void normalise(const Call &call, Ops ops, float *all_sums)
    {
        const cordee_norm &norm = ops.norm;
        uint32_t bytes = cd_norm_row_bytes(&norm), chunks = cd_norm_chunks(&norm),
                 warps = blockDim.x / WARP;
        uint32_t each = uint32_t(call.command.piece / bytes);
        uint32_t teams =
            1u << (31 - __clz(int(min(min(each, warps), CD_NORM_MAX_CHUNKS / chunks))));
        uint32_t size = blockDim.x / teams, team = threadIdx.x / size, step = size * 8;
        uint64_t first = uint64_t(call.index) * each, end = cd_least(first + each, norm.rows);
        float *sums = all_sums + team * chunks;

        for (; first < end; first += teams) {
            uint32_t span = first + team < end ? chunks * CD_NORM_CHUNK : 0;
            uint64_t start = (first + team) * bytes;
            auto sweep = [&](const void *a, const void *b, uint64_t b_start, auto use) {
#pragma unroll 1
                for (uint32_t at = threadIdx.x % size * 8; at < span; at += D * step) {
                    uint64_t words[D][2];

#pragma unroll
                    for (uint32_t i = 0; i < D; i++) {
                        words[i][0] = ops.read(a, start, at + i * step);
                        words[i][1] = ops.read(b, b_start, at + i * step);
                    }
#pragma unroll
                    for (uint32_t i = 0; i < D; i++)
                        use(at + i * step, words[i][0], words[i][1]);
                }
            };
            float total = 0;

            sweep(norm.out, norm.residual, start,
                  [&](uint32_t at, uint64_t sum, uint64_t residual) {
                      float squares;

                      ops.write(norm.residual_out, start, at,
                                ops.add_residual(sum, residual, squares));
                      if (lane_id() == 0 && at < span)
                          sums[at / CD_NORM_CHUNK] = squares;
                  });
            __syncthreads();
            for (uint32_t i = lane_id(); i < span / CD_NORM_CHUNK; i += WARP)
                total = cd_fadd(total, sums[i]);
            float scale = cd_norm_scale(&norm, fold_in_halves(total));
            sweep(norm.residual_out, norm.weight, 0, [&](uint32_t at, uint64_t r, uint64_t weight) {
                ops.write(norm.out, start, at, ops.scaled(r, weight, scale));
            });
            __syncthreads();
        }
    }
};

} // namespace cd

#endif
