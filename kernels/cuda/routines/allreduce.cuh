/* SPDX-License-Identifier: Apache-2.0 */
/* The routines of all-reduce, which choose between packets and bulk. */
#ifndef CORDEE_KERNELS_CUDA_ALLREDUCE_CUH
#define CORDEE_KERNELS_CUDA_ALLREDUCE_CUH

#include "bulk.cuh"
#include "packets.cuh"

namespace cd
{

/* A sum of whole, aligned units, in packets. A barrier is one of no bytes. */
template <int N = ANY, unsigned TYPE = ANY>
struct SmallSum : Collective {
    using Ahead = Piece;

    template <class Start>
    CD_INLINE static Ahead ahead(const cd_command &command, const cd_operands &, uint32_t block,
                                 Start start)
    {
        return Piece::of<true>(command, block, start);
    }

    CD_INLINE static void run(Call &call, const cd_operands &, const Piece &piece)
    {
        with_sum<N, TYPE>(call.ranks,
                          [&](auto sum) { allreduce_packets<decltype(sum)>(call, piece); });
    }

    CD_INLINE static void greet(Call &call)
    {
        if (N <= CD_MOST_PULLERS && !CD_LIKELY(call.command.algorithm != CD_PACKETS_OR_PULL))
            offer_window(call, lane_id(), 0);
    }
};

/* A sum of whole, aligned units, in bulk. */
template <int N, unsigned TYPE>
struct BulkSum : NoPrefetch {
    static constexpr bool PLAIN = true;

    CD_INLINE static void scout(Block &block, const cd_device_channel *channel,
                                const cd_command &command, const cd_operands &)
    {
        find_window(block, channel->descriptor, command);
    }

    CD_INLINE static void run(Call &call, const cd_operands &, Ahead)
    {
        bool in_place = agree_on_scouted(call);

        if (N > CD_MOST_PULLERS || call.command.algorithm == CD_BULK)
            sum_bulk<N, TYPE>(call, in_place);
        else if (CD_LIKELY(in_place))
            pull<Sum<N, TYPE>>(call);
        else if (!is_control_warp() && call.ok)
            allreduce_packets<Sum<N, TYPE>>(call,
                                            Piece::of<true>(call.command, call.index, AtOnce()));
    }
};

/* A sum that exceeds L2. As a branch of BulkSum it would raise that kernel's register count. */
template <int N, unsigned TYPE>
struct HugeSum : BulkSum<N, TYPE> {
    CD_INLINE static void run(Call &call, const cd_operands &, NoPrefetch::Ahead)
    {
        sum_bulk<N, TYPE, true>(call, agree_on_scouted(call));
    }
};

struct SumInBulk {
    CD_INLINE static void run(Call &call, const cd_operands &, bool in_place)
    {
        sum_bulk<ANY, ANY>(call, in_place);
    }
};

struct InBulk {
    CD_INLINE static void run(Call &call, const cd_operands &, bool in_place)
    {
        allreduce_bulk<ANY, false>(call, in_place, is_cast(call.command.signature),
                                   [](auto body) { body(AnyReduction()); });
    }
};

struct SumInPackets {
    CD_INLINE static void run(Call &call, const cd_operands &operands, bool)
    {
        if (!is_control_warp() && call.ok)
            SmallSum<>::run(call, operands, Piece::of<true>(call.command, call.index, AtOnce()));
    }
};

struct InPackets {
    CD_INLINE static void run(Call &call, const cd_operands &, bool)
    {
        if (!is_control_warp() && call.ok)
            allreduce_packets<AnyReduction>(call,
                                            Piece::of<false>(call.command, call.index, AtOnce()));
    }
};

/* Any all-reduce. LEAN leaves out the sums' loops, so that a caller's kernel compiles sooner. */
template <bool LEAN>
struct Allreduce : NoPrefetch {
    CD_INLINE static void run(Call &call, const cd_operands &operands, Ahead)
    {
        unsigned algorithm = call.command.algorithm;
        bool in_place =
            (algorithm == CD_BULK || algorithm == CD_PACKETS_OR_PULL) && reads_in_place(call);
        bool bulk = algorithm == CD_BULK || in_place;

        if constexpr (!LEAN)
            if (cd_is_aligned_sum(&call.command, bulk))
                return bulk ? outline<SumInBulk>(call, operands, in_place)
                            : outline<SumInPackets>(call, operands);
        return bulk ? outline<InBulk>(call, operands, in_place)
                    : outline<InPackets>(call, operands);
    }
};

} // namespace cd

#endif
