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

/* Calls body() with the type as a constant. */
template <class Body>
CD_INLINE uint64_t with_type(unsigned type, Body body)
{
    if (type == CORDEE_BF16)
        return body(CORDEE_BF16);
    return type == CORDEE_F16 ? body(CORDEE_F16) : body(CORDEE_F32);
}

/* One thread's word of one row. Past the row's end it reads zeros and writes nothing. */
struct NormWord {
    const cordee_norm &norm;
    uint32_t row_bytes, at;
    uint64_t row_start;

    CD_INLINE NormWord(const cordee_norm &norm, uint64_t row, uint32_t chunk)
        : norm(norm), row_bytes(cd_norm_row_bytes(&norm)),
          at(chunk * CD_NORM_CHUNK + lane_id() * 8), row_start(row * row_bytes)
    {
    }

    CD_INLINE bool exists() const
    {
        return at < row_bytes;
    }

    CD_INLINE uint64_t weight() const
    {
        return exists() ? load<1>(norm.weight, at, row_bytes).words[0] : 0;
    }

    CD_INLINE uint64_t read(const void *matrix) const
    {
        return exists()
                   ? load<1>(static_cast<const char *>(matrix) + row_start, at, row_bytes).words[0]
                   : 0;
    }

    CD_INLINE void write(void *matrix, uint64_t word) const
    {
        if (exists())
            store(static_cast<char *>(matrix) + row_start, at, row_bytes, Unit<1>{word});
    }

    /* The whole warp. Gives r, and the chunk's sum of squares. */
    CD_INLINE uint64_t add_residual(uint64_t sum, uint64_t residual, float &squares) const
    {
        squares = 0;
        uint64_t r = with_type(norm.type, [&](unsigned type) {
            return cd_add_residual(type, sum, residual, &squares);
        });

        squares = fold_in_halves(squares);
        return r;
    }

    CD_INLINE void write_scaled(uint64_t r, uint64_t weight, float scale) const
    {
        write(norm.out, with_type(norm.type, [&](unsigned type) {
                  return cd_scale_word(type, r, weight, scale, norm.bias);
              }));
    }
};

/*
 * Few rows: several blocks share a row, each word stays in its thread's registers throughout, and
 * the blocks swap their chunks' sums of squares as packets through this rank's own scratch.
 */
struct WideNorm {
    struct Ahead {
        uint64_t in, residual, weight;
    };

    CD_INLINE static uint32_t chunk_of(const cd_command &command, uint32_t block)
    {
        uint32_t warp = threadIdx.x / WARP, each = uint32_t(command.piece);

        return warp < each ? block % command.parts * each + warp : CD_NORM_MAX_CHUNKS;
    }

    CD_INLINE static Ahead ahead(const cd_command &command, const cd_operands &operands,
                                 uint32_t block)
    {
        NormWord word(operands.norm, block / command.parts, chunk_of(command, block));

        return {word.read(operands.norm.in), word.read(operands.norm.residual), word.weight()};
    }

    CD_INLINE static void run(Call &call, const cd_operands &operands, Ahead ahead)
    {
        const cordee_norm &norm = operands.norm;
        uint32_t parts = call.command.parts, row = call.block.index / parts;
        uint32_t chunk = chunk_of(call.command, call.block.index), chunks = cd_norm_chunks(&norm);
        NormWord word(norm, row, chunk);
        PacketWire wire(call);
        uint64_t sum = 0;
        float squares;

        if (chunk >= chunks)
            return;
        if (word.exists())
            with_sum(call.ranks, [&](auto kind) {
                Column<decltype(kind), PacketWire> column;

                column.own = {ahead.in};
                put_to_peers<kind.RANKS>(wire, 0, threadIdx.x * 8, column.own);
                wire.get(call.peers(), 0, threadIdx.x * 8, column.units);
                sum = column.result(call).words[0];
            });
        if (!(call.ok = __all_sync(ALL_LANES, call.ok)))
            return;
        uint64_t r = word.add_residual(sum, ahead.residual, squares);
        if (lane_id() < parts)
            poke(sums_for(call, row * parts + lane_id()) + chunk,
                 join(call.epoch, cd_float_bits(squares)));
        word.write(norm.residual_out, r);

        squares = add_up(call, chunks);
        if ((call.ok = __all_sync(ALL_LANES, call.ok)))
            word.write_scaled(r, ahead.weight, cd_norm_scale(&norm, fold_in_halves(squares)));
    }

  private:
    CD_INLINE static uint64_t *sums_for(Call &call, uint32_t reader)
    {
        return reinterpret_cast<uint64_t *>(
            PacketWire(call, reader).slot(call.rank, call.rank, 0, 0));
    }

    /* This lane's part of the row's total, two chunks at a time. */
    CD_INLINE static float add_up(Call &call, uint32_t chunks)
    {
        const uint64_t *sums = sums_for(call, call.block.index);
        float total = 0;

        for (uint32_t i = lane_id(); i < chunks && call.ok; i += 2 * WARP) {
            uint64_t first, second;

            call.await([&] {
                first = peek(&sums[i]);
                second = i + WARP < chunks ? peek(&sums[i + WARP]) : join(call.epoch, 0);
                /* A sibling block is late only because a peer is. */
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
    static CD_OUTLINE void normalise(const cordee_norm &norm, uint64_t piece, uint32_t block)
    {
        __shared__ float sums[CD_NORM_MAX_CHUNKS];
        uint32_t chunks = cd_norm_chunks(&norm), batch = CD_NORM_MAX_CHUNKS / chunks;
        uint64_t each = piece / cd_norm_row_bytes(&norm),
                 end = cd_least((block + 1) * each, norm.rows);

        for (uint64_t first = block * each; first < end; first += batch) {
            uint32_t items = uint32_t(cd_least(batch, end - first)) * chunks;

            sweep(
                norm, first, items, [&](const NormWord &word) { return word.read(norm.out); },
                [&](const NormWord &word) { return word.read(norm.residual); },
                [&](const NormWord &word, uint32_t item, uint64_t sum, uint64_t residual) {
                    float squares;

                    word.write(norm.residual_out, word.add_residual(sum, residual, squares));
                    if (lane_id() == 0)
                        sums[item] = squares;
                });
            for (uint32_t row = threadIdx.x / WARP; row * chunks < items; row += blockDim.x / WARP)
                reduce_row(norm, sums + row * chunks, chunks);
            __syncthreads();
            sweep(
                norm, first, items,
                [&](const NormWord &word) { return word.read(norm.residual_out); },
                [&](const NormWord &word) { return word.weight(); },
                [&](const NormWord &word, uint32_t item, uint64_t r, uint64_t weight) {
                    word.write_scaled(r, weight, sums[item / chunks * chunks]);
                });
        }
    }

  private:
    /* Replaces a row's first sum with its scale. */
    CD_INLINE static void reduce_row(const cordee_norm &norm, float *sums, uint32_t chunks)
    {
        float total = 0;

        for (uint32_t i = lane_id(); i < chunks; i += WARP)
            total = cd_fadd(total, sums[i]);
        total = fold_in_halves(total);
        if (lane_id() == 0)
            sums[0] = cd_norm_scale(&norm, total);
    }

    /* Deals chunks out to the warps, each loading several before it uses any. Ends in a barrier. */
    template <class A, class B, class Use>
    CD_INLINE static void sweep(const cordee_norm &norm, uint64_t first, uint32_t items, A a, B b,
                                Use use)
    {
        constexpr uint32_t D = 4;
        uint32_t chunks = cd_norm_chunks(&norm), warps = blockDim.x / WARP;
        auto word = [&](uint32_t item) {
            return NormWord(norm, first + item / chunks, item % chunks);
        };

        for (uint32_t item = threadIdx.x / WARP; item < items; item += D * warps) {
            uint64_t held[D][2] = {};

#pragma unroll
            for (uint32_t i = 0; i < D; i++) {
                if (item + i * warps < items) {
                    held[i][0] = a(word(item + i * warps));
                    held[i][1] = b(word(item + i * warps));
                }
            }
#pragma unroll
            for (uint32_t i = 0; i < D; i++)
                if (item + i * warps < items)
                    use(word(item + i * warps), item + i * warps, held[i][0], held[i][1]);
        }
        __syncthreads();
    }
};

} // namespace cd

#endif
