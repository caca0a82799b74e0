/* SPDX-License-Identifier: Apache-2.0 */
/* All-reduce with residual add and RMSNorm. A warp takes one chunk of a row at a time. */
#ifndef CORDEE_KERNELS_CUDA_NORM_CUH
#define CORDEE_KERNELS_CUDA_NORM_CUH

#include "packets.cuh"

namespace cd
{

CD_INLINE float fold_in_halves(float sum)
{
#pragma unroll
    for (int half = WARP / 2; half; half /= 2)
        sum = cd_fadd(sum, __shfl_xor_sync(ALL_LANES, sum, half));
    return sum;
}

/* The arithmetic for one type. With WHOLE rows are whole, aligned words. With OPTIONAL a matrix may
 * be null: it then reads as no residual, and is not written. */
template <unsigned TYPE, bool WHOLE, bool OPTIONAL = false>
struct NormOps {
    using Pair = Sum<2, TYPE>;
    static constexpr bool IS_WHOLE = WHOLE;

    const cordee_norm &norm;

    CD_INLINE unsigned type() const
    {
        return TYPE == ANY ? norm.type : TYPE;
    }

    CD_INLINE uint32_t row_bytes() const
    {
        return uint32_t(norm.width) * (type() == CORDEE_F32 ? 4 : 2);
    }

    /*
     * The word at byte `at` of the row at `start`. Past the row's end it is zero, and not written.
     */
    CD_INLINE uint64_t read(const void *matrix, uint64_t start, uint32_t at) const
    {
        uint32_t bytes = row_bytes();

        if (OPTIONAL && !matrix)
            return cd_negative_zeros(type());
        return at < bytes
                   ? load<1, WHOLE>(static_cast<const char *>(matrix) + start, at, bytes).words[0]
                   : 0;
    }

    CD_INLINE void write(void *matrix, uint64_t start, uint32_t at, uint64_t word) const
    {
        uint32_t bytes = row_bytes();

        if (at < bytes && (!OPTIONAL || matrix))
            store<WHOLE>(static_cast<char *>(matrix) + start, at, bytes, Unit<1>{word});
    }

    /* The whole warp. Gives r, and its chunk's sum of squares. */
    CD_INLINE uint64_t add_residual(uint64_t sum, uint64_t residual, float &squares) const
    {
        static_assert(TYPE != ANY, "see with_ops()");
        squares = 0;
        uint64_t r = cd_add_residual(TYPE, sum, residual, &squares);

        squares = fold_in_halves(squares);
        return r;
    }

    CD_INLINE uint64_t scaled(uint64_t r, uint64_t weight, float scale) const
    {
        static_assert(TYPE != ANY, "see with_ops()");
        return cd_scale_word(TYPE, r, weight, scale, norm.bias);
    }
};

/*
 * Calls body() with a NormOps that has the type as a constant. Where elements are taken from a word
 * by shifts that depend on the type, ptxas 13.0 can put 0 in the place of the last.
 */
template <unsigned TYPE, bool WHOLE, bool OPTIONAL = false, class Body>
CD_INLINE void with_ops(const cordee_norm &norm, Body body)
{
    with_type<TYPE>(
        norm.type, [&](auto type) { body(NormOps<decltype(type)::VALUE, WHOLE, OPTIONAL>{norm}); });
}

/* As WideNorm's Finish, where fp8.cuh has another: y is all that there is to write. */
struct Unquantised {
    static constexpr bool FP8 = false;
};

/*
 * Few rows: several blocks share a row, each word stays in its thread's registers throughout, and
 * the blocks swap their chunks' sums of squares as packets through this rank's own scratch.
 */
template <bool WHOLE, int N = ANY, unsigned TYPE = ANY, class Finish = Unquantised>
struct WideNorm : Collective {
    static constexpr bool EXTRA = Finish::FP8;
    static constexpr uint32_t D = CD_WIDE_DEPTH;

    struct Ahead {
        uint32_t row;
        uint32_t leader; /* the row's first block */
        uint32_t start;  /* of the row */
        uint32_t at;     /* this thread's first word in it */
        uint32_t end;    /* of the block's chunks in it */
        Unit<1> in[D];
        uint64_t residual[D], weight[D];
        Finish finish;

        /* Calls body(i, at) for the warp's chunks. */
        template <uint32_t DEPTH, class Body>
        CD_INLINE void each(Body body) const
        {
#pragma unroll
            for (uint32_t i = 0; i < DEPTH; i++)
                if (i == 0 || at + i * data_threads() * 8 < end)
                    body(i, at + i * data_threads() * 8);
        }
    };

    template <class Start>
    CD_INLINE static Ahead ahead(const cd_command &command, const cd_operands &operands,
                                 uint32_t block, Start start)
    {
        const cordee_norm &norm = operands.norm;
        uint32_t row = block / command.parts;
        uint32_t leader = row * command.parts, each = uint32_t(command.piece) * CD_NORM_CHUNK;
        Ahead held = {row, leader, row * cd_norm_row_bytes(&norm),
                      (block - leader) * each + threadIdx.x * 8,
                      min((block - leader + 1) * each, cd_norm_chunks(&norm) * CD_NORM_CHUNK)};
        NormOps<TYPE, WHOLE> ops = {norm};

        keep(held.start);
        keep(held.at);
        keep(held.end);
        start();
        held.template each<D>(
            [&](uint32_t i, uint32_t at) { held.in[i] = {ops.read(norm.in, held.start, at)}; });
        if constexpr (Finish::FP8)
            held.finish.load(norm);
        return held;
    }

    CD_INLINE static void run(Call &call, const cd_operands &operands, Ahead held)
    {
        if constexpr (Finish::FP8)
            if (!held.finish.admits(call))
                return;
        if (held.at >= held.end)
            return;
        if (WHOLE && CD_LIKELY(call.command.piece * WARP <= data_threads()))
            run_to<1>(call, operands.norm, held);
        else
            run_to<D>(call, operands.norm, held);
    }

  private:
    template <uint32_t DEPTH>
    CD_INLINE static void run_to(Call &call, const cordee_norm &norm, Ahead &held)
    {
        if constexpr (WHOLE)
            with_sum<N, TYPE>(call.ranks,
                              [&](auto sum) { add_ranks<DEPTH, decltype(sum)>(call, norm, held); });
        else
            add_ranks<DEPTH, AnyGroupSum>(call, norm, held);
        with_ops<TYPE, WHOLE, Finish::FP8>(norm,
                                           [&](auto ops) { normalise<DEPTH>(call, ops, held); });
    }

    template <uint32_t DEPTH, class Fold>
    CD_INLINE static void add_ranks(Call &call, const cordee_norm &norm, Ahead &held)
    {
        if constexpr (Fold::RANKS > 2)
            if (call.command.algorithm == CD_WIDE_TWICE)
                return add_ranks_in<DEPTH, Fold, true>(call, norm, held);
        add_ranks_in<DEPTH, Fold, false>(call, norm, held);
    }

    /* Words past the row's end are zeros on every rank, and travel like the rest. */
    template <uint32_t DEPTH, class Fold, bool TWICE>
    CD_INLINE static void add_ranks_in(Call &call, const cordee_norm &norm, Ahead &held)
    {
        PacketWire wire(call);
        auto each = [&](auto body) {
            bool going = true;

            held.template each<DEPTH>([&](uint32_t i, uint32_t) {
                going = going && body((threadIdx.x + i * data_threads()) * 8, held.in[i]);
            });
        };

        send_units<Fold, TWICE>(wire, each);
        /* Loaded after the push, which would otherwise wait for a cache miss on the weight. */
        held.template each<DEPTH>([&](uint32_t i, uint32_t at) {
            held.residual[i] =
                NormOps<TYPE, WHOLE, Finish::FP8>{norm}.read(norm.residual, held.start, at);
            held.weight[i] = NormOps<TYPE, WHOLE>{norm}.read(norm.weight, 0, at);
        });
        if constexpr (Finish::FP8)
            held.finish.invert();
        receive_units<Fold, TWICE>(wire, each,
                                   [](uint32_t, Unit<1> &own, Unit<1> sum) { own = sum; });
    }

    /* A thread that has failed goes on with the rest of its warp. All that it writes is zeroed. */
    template <uint32_t DEPTH, class Ops>
    CD_INLINE static void normalise(Call &call, Ops ops, Ahead &held)
    {
        const cordee_norm &norm = ops.norm;
        uint64_t *to = sums_for(call, held.leader + lane_id()), r[DEPTH] = {};

        held.template each<DEPTH>([&](uint32_t i, uint32_t at) {
            uint64_t *place = to + place_of(at / CD_NORM_CHUNK);
            float squares;

            keep(place);
            r[i] = ops.add_residual(held.in[i].words[0], held.residual[i], squares);
            if (lane_id() < call.command.parts)
                poke(place, join(call.epoch, cd_float_bits(squares)));
            ops.write(norm.residual_out, held.start, at, r[i]);
        });
        float per_element = cd_norm_per_element(&norm);

        keep(per_element);
        float total = add_up(call, (ops.row_bytes() + CD_NORM_CHUNK - 1) / CD_NORM_CHUNK);
        float scale = cd_norm_scale(&norm, fold_in_halves(total), per_element);

        held.template each<DEPTH>([&](uint32_t i, uint32_t at) {
            ops.write(norm.out, held.start, at, r[i] = ops.scaled(r[i], held.weight[i], scale));
        });
        if constexpr (Finish::FP8)
            held.finish.finish(call, ops, held, r);
    }

    CD_INLINE static uint64_t *sums_for(Call &call, uint32_t reader)
    {
        return reinterpret_cast<uint64_t *>(PacketWire(call, reader).slot(call.rank, call.rank, 0));
    }

    /* The two sums that a lane reads together lie side by side. */
    CD_INLINE static uint32_t place_of(uint32_t chunk)
    {
        return chunk / (2 * WARP) * (2 * WARP) + chunk % WARP * 2 + chunk / WARP % 2;
    }

    /* This lane's part of the row's total, two chunks at a time. */
    CD_INLINE static float add_up(Call &call, uint32_t chunks)
    {
        const uint64_t *sums = sums_for(call, call.index);
        float total = 0;

#pragma unroll 1
        for (uint32_t i = lane_id(); i < chunks && call.ok; i += 2 * WARP) {
            bool lone = i + WARP >= chunks;
            Packets got;

            call.await_rank(call.rank, [&] {
                got = Packets::read(sums + place_of(i));
                return (high(got.first) == call.epoch) & (lone | (high(got.second) == call.epoch));
            });
            total = cd_fadd(cd_fadd(total, cd_float(uint32_t(got.first))),
                            cd_float(lone ? 0 : uint32_t(got.second)));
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

        if (cd_is_aligned_norm(&norm))
            with_ops<ANY, true>(norm, [&](auto ops) { normalise<5>(call, ops, sums); });
        else
            with_ops<ANY, false>(norm, [&](auto ops) { normalise<1>(call, ops, sums); });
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
            float scale = cd_norm_scale(&norm, fold_in_halves(total), cd_norm_per_element(&norm));
            sweep(norm.residual_out, norm.weight, 0, [&](uint32_t at, uint64_t r, uint64_t weight) {
                ops.write(norm.out, start, at, ops.scaled(r, weight, scale));
            });
            __syncthreads();
        }
    }
};

} // namespace cd

#endif
