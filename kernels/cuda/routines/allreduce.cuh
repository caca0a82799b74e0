/* SPDX-License-Identifier: Apache-2.0 */
/* All-reduce. Each block takes one piece of the message through all its shots. */
#ifndef CORDEE_KERNELS_CUDA_ALLREDUCE_CUH
#define CORDEE_KERNELS_CUDA_ALLREDUCE_CUH

#include "fold.cuh"
#include "plan.h"
#include "wire.cuh"

namespace cd
{

/* A stretch of the input that fits the scratch, and where its result goes. */
struct Stretch {
    const char *in;
    char *out;
    uint32_t bytes;

    /* At most `limit` bytes, from `done` bytes into a block's piece. */
    CD_INLINE static Stretch of(const cd_command &command, uint32_t block, uint64_t done,
                                uint32_t limit)
    {
        uint64_t start = block * command.piece + done;

        return {static_cast<const char *>(command.in) + start,
                static_cast<char *>(command.out) + (start >> is_cast(command.signature)),
                uint32_t(cd_window(command.bytes, start, cd_window(command.piece, done, limit)))};
    }

    /* The part that each rank reduces in two shots. */
    CD_INLINE uint32_t share(uint32_t ranks) const
    {
        return ((bytes + ranks - 1) / ranks + 31) / 32 * 32;
    }
};

template <int N, class Wire>
CD_INLINE void put_to_peers(const Wire &wire, uint32_t shot, uint32_t at, typename Wire::Data data)
{
    /* With one peer there is nothing to choose. */
    if constexpr (N == 2) {
        if (CD_LIKELY(wire.call.ranks == 2))
            wire.put(wire.call.rank ^ 1, shot, at, data);
    } else {
#pragma unroll
        for (int peer = 0; peer < N; peer++)
            if (wire.call.peers() >> peer & 1)
                wire.put(peer, shot, at, data);
    }
}

/* One shot in packets: the latency path. `first` is this worker's first unit, loaded ahead. */
template <class Fold>
CD_INLINE void one_shot_packets(Call &call, Stretch stretch, Unit<1> first)
{
    const cd_signature &how = call.command.signature;
    uint32_t at = threadIdx.x * 8, step = workers() * 8;
    Unit<1> own = first, units[Fold::RANKS];
    PacketWire wire(call);

    if (at >= stretch.bytes)
        return;
    put_to_peers<Fold::RANKS>(wire, 0, at, own);
#pragma unroll 1
    for (uint32_t more = at + step; more < stretch.bytes; more += step)
        put_to_peers<Fold::RANKS>(wire, 0, more,
                                  load<1, Fold::WHOLE>(stretch.in, more, stretch.bytes));
#pragma unroll 1
    while (wire.get(call.peers(), 0, at, units)) {
        store_result<Fold>(how, stretch.out, at, stretch.bytes,
                           fold<Fold>(how, units, own, call.rank, call.ranks));
        if (CD_LIKELY((at += step) >= stretch.bytes))
            return;
        own = load<1, Fold::WHOLE>(stretch.in, at, stretch.bytes);
    }
}

/* Units that a worker has in flight for each rank, to keep the memory system busy. */
template <class Fold, class Wire>
constexpr uint32_t DEPTH = Wire::WORDS == 1 || !Fold::WHOLE ? 1 : 8 / Fold::RANKS;

/* Deals `bytes` out to the workers. Each does fetch() on D units before it does use() on any. */
template <uint32_t D, class Held, class Wire, class Fetch, class Use>
CD_INLINE void deal(const Wire &wire, uint32_t bytes, Fetch fetch, Use use)
{
    uint32_t step = workers() * Wire::Data::BYTES;

#pragma unroll 1
    for (uint32_t at = first_byte(Wire::Data::BYTES); at < bytes && wire.call.ok; at += D * step) {
        Held held[D] = {};

#pragma unroll
        for (uint32_t i = 0; i < D; i++)
            if (at + i * step < bytes)
                fetch(at + i * step, held[i]);
#pragma unroll
        for (uint32_t i = 0; i < D; i++)
            if (at + i * step < bytes && wire.call.ok)
                use(at + i * step, held[i]);
    }
}

/* A unit from each rank. */
template <class Fold, class Wire>
struct Column {
    typename Wire::Data units[Fold::RANKS];
    typename Wire::Data own;

    CD_INLINE typename Wire::Data result(const Call &call) const
    {
        return fold<Fold>(call.command.signature, units, own, call.rank, call.ranks);
    }
};

template <class Fold>
CD_INLINE void one_shot_bulk(const BulkWire &wire, Stretch stretch)
{
    using Held = Column<Fold, BulkWire>;
    Call &call = wire.call;
    uint32_t shot = call.round;

    deal<Fold::WHOLE ? 8 : 1, Unit<2>>(
        wire, stretch.bytes,
        [&](uint32_t at, Unit<2> &unit) {
            unit = load<2, Fold::WHOLE>(stretch.in, at, stretch.bytes);
        },
        [&](uint32_t at, Unit<2> &unit) { put_to_peers<Fold::RANKS>(wire, shot, at, unit); });
    wire.complete(call.peers());
    deal<DEPTH<Fold, BulkWire>, Held>(
        wire, stretch.bytes,
        [&](uint32_t at, Held &held) {
            held.own = load<2, Fold::WHOLE>(stretch.in, at, stretch.bytes);
            wire.get(call.peers(), shot, at, held.units);
        },
        [&](uint32_t at, Held &held) {
            store_result<Fold>(call.command.signature, stretch.out, at, stretch.bytes,
                               held.result(call));
        });
}

/* The peers whose share has a byte `at`. */
CD_INLINE uint32_t holders(const Call &call, Stretch stretch, uint32_t share, uint32_t at)
{
    uint32_t peers = call.peers();

    /* Only the last shares can be short, so this loop hardly ever turns. */
    while (peers && (31 - __clz(int(peers))) * share + at >= stretch.bytes)
        peers &= ~(0x80000000u >> __clz(int(peers)));
    return peers;
}

/* The second shot's end: fetch(from, at, units) gets the peers' reduced shares. */
template <class Fold, class Wire, class Fetch>
CD_INLINE void collect_shares(const Wire &wire, Stretch stretch, uint32_t share, Fetch fetch)
{
    using Held = Column<Fold, Wire>;
    const Call &call = wire.call;

    deal<DEPTH<Fold, Wire>, Held>(
        wire, share,
        [&](uint32_t at, Held &held) { fetch(holders(call, stretch, share, at), at, held.units); },
        [&](uint32_t at, Held &held) {
#pragma unroll
            for (uint32_t peer = 0; peer < Fold::RANKS; peer++)
                if (call.peers() >> peer & 1 && peer * share + at < stretch.bytes)
                    store_result<Fold>(call.command.signature, stretch.out, peer * share + at,
                                       stretch.bytes, held.units[peer]);
        });
}

/* Each rank reduces one share and hands the result round. */
template <class Fold, class Wire>
CD_INLINE void two_shot(const Wire &wire, Stretch stretch)
{
    using Held = Column<Fold, Wire>;
    constexpr uint32_t D = DEPTH<Fold, Wire>;
    Call &call = wire.call;
    uint32_t share = stretch.share(call.ranks), mine = call.rank * share, shot = call.round;

    deal<D, Held>(
        wire, share,
        [&](uint32_t at, Held &held) {
#pragma unroll
            for (uint32_t peer = 0; peer < Fold::RANKS; peer++)
                if (call.peers() >> peer & 1 && peer * share + at < stretch.bytes)
                    held.units[peer] = load<Wire::WORDS, Fold::WHOLE>(stretch.in, peer * share + at,
                                                                      stretch.bytes);
        },
        [&](uint32_t at, Held &held) {
#pragma unroll
            for (uint32_t peer = 0; peer < Fold::RANKS; peer++)
                if (call.peers() >> peer & 1 && peer * share + at < stretch.bytes)
                    wire.put(peer, shot, at, held.units[peer]);
        });
    wire.complete(call.peers());
    deal<D, Held>(
        wire, uint32_t(cd_window(stretch.bytes, mine, share)),
        [&](uint32_t at, Held &held) {
            held.own = load<Wire::WORDS, Fold::WHOLE>(stretch.in, mine + at, stretch.bytes);
            wire.get(call.peers(), shot, at, held.units);
        },
        [&](uint32_t at, Held &held) {
            auto result = held.result(call);

            put_to_peers<Fold::RANKS>(wire, shot + 1, at, result);
            store_result<Fold>(call.command.signature, stretch.out, mine + at, stretch.bytes,
                               result);
        });
    wire.complete(call.peers());
    collect_shares<Fold>(wire, stretch, share, [&](uint32_t from, uint32_t at, auto &units) {
        wire.get(from, shot + 1, at, units);
    });
}

/*
 * Two shots without staging: each rank reads its share straight from the peers' inputs, and leaves
 * the result in its own scratch for them to read. Nobody writes to another's buffers.
 */
template <class Fold>
CD_INLINE void two_shot_in_place(const BulkWire &wire, Stretch stretch)
{
    using Held = Column<Fold, BulkWire>;
    Call &call = wire.call;
    uint32_t share = stretch.share(call.ranks), mine = call.rank * share, shot = call.round;
    ptrdiff_t start = stretch.in - static_cast<const char *>(call.command.in);

    deal<DEPTH<Fold, BulkWire>, Held>(
        wire, uint32_t(cd_window(stretch.bytes, mine, share)),
        [&](uint32_t at, Held &held) {
#pragma unroll
            for (uint32_t rank = 0; rank < Fold::RANKS; rank++)
                if (rank < call.ranks)
                    held.units[rank] = load<2, Fold::WHOLE>(call.block.sources[rank] + start,
                                                            mine + at, stretch.bytes);
        },
        [&](uint32_t at, Held &held) {
            Unit<2> result =
                fold<Fold>(call.command.signature, held.units, Unit<2>{}, MAX_RANKS, call.ranks);

            *wire.slot(call.rank, 0, shot, at) = result;
            store_result<Fold>(call.command.signature, stretch.out, mine + at, stretch.bytes,
                               result);
        });
    call.exchange_flags(call.peers(), true);
    collect_shares<Fold>(wire, stretch, share, [&](uint32_t from, uint32_t at, auto &units) {
#pragma unroll
        for (uint32_t peer = 0; peer < Fold::RANKS; peer++)
            if (from >> peer & 1)
                units[peer] = *wire.slot(peer, 0, shot, at);
    });
}

/* All blocks do the same number of stretches, some perhaps empty. */
template <class Fold>
CD_INLINE void allreduce_bulk(Call &call, bool in_place)
{
    const cd_command &command = call.command;
    bool split = in_place || call.ranks > 2;
    uint32_t limit = command.slice * (split ? call.ranks : 1);
    uint64_t done = 0;
    BulkWire wire(call);

    do {
        Stretch stretch = Stretch::of(command, call.index, done, limit);

        if (in_place) {
            two_shot_in_place<Fold>(wire, stretch);
        } else if (split) {
            if constexpr (Fold::RANKS > 2)
                two_shot<Fold>(wire, stretch);
        } else if constexpr (Fold::RANKS == 2 || !Fold::WHOLE) {
            one_shot_bulk<Fold>(wire, stretch);
        }
        done += limit;
    } while (call.ok && done < command.piece);
}

/* A block's piece in packets, and a worker's first unit of it. */
struct Opening {
    Stretch stretch;
    Unit<1> first;

    template <bool WHOLE, class Start>
    CD_INLINE static Opening of(const cd_command &command, uint32_t block, Start wait)
    {
        /* All that travels in packets is small enough for 32 bits. */
        uint32_t piece = uint32_t(command.piece), total = uint32_t(command.bytes);
        uint32_t start = min(block * piece, total), at = threadIdx.x * 8;
        Stretch stretch = {static_cast<const char *>(command.in) + start,
                           static_cast<char *>(command.out) + (start >> is_cast(command.signature)),
                           min(total - start, piece)};

        keep(stretch.in);
        keep(stretch.out);
        keep(stretch.bytes);
        wait();
        return {stretch,
                at < stretch.bytes ? load<1, WHOLE>(stretch.in, at, stretch.bytes) : Unit<1>{}};
    }
};

/* The workers. */
template <class Fold>
CD_INLINE void allreduce_packets(Call &call, Opening opening)
{
    if constexpr (Fold::RANKS > 2)
        if (call.command.algorithm == CD_PACKETS_TWICE)
            return two_shot<Fold>(PacketWire(call), opening.stretch);
    one_shot_packets<Fold>(call, opening.stretch, opening.first);
}

/* Calls body() with the narrowest Sum that holds the group. */
template <class Body>
CD_INLINE void with_sum(uint32_t ranks, Body body)
{
    if (CD_LIKELY(ranks <= 2))
        body(Sum<2>());
    else if (ranks <= 4)
        body(Sum<4>());
    else
        body(Sum<8>());
}

/* A tidy sum in packets. A barrier is one of no bytes. */
struct SmallSum : Collective {
    using Ahead = Opening;

    template <class Start>
    CD_INLINE static Ahead ahead(const cd_command &command, const cd_operands &, uint32_t block,
                                 Start start)
    {
        return Opening::of<true>(command, block, start);
    }

    CD_INLINE static void run(Call &call, const cd_operands &, Ahead opening)
    {
        with_sum(call.ranks, [&](auto sum) { allreduce_packets<decltype(sum)>(call, opening); });
    }
};

template <class Fold>
struct InBulk {
    CD_INLINE static void run(Call &call, const cd_operands &, bool in_place)
    {
        allreduce_bulk<Fold>(call, in_place);
    }
};

struct InPackets {
    CD_INLINE static void run(Call &call, const cd_operands &, bool)
    {
        if (!is_clerk())
            allreduce_packets<AnyReduction>(call,
                                            Opening::of<false>(call.command, call.index, AtOnce()));
    }
};

/*
 * Any all-reduce. The folds differ in speed alone, so ranks need not choose the same. LEAN leaves
 * out some of them, which halves the time that a caller's kernel takes to compile.
 */
template <bool LEAN>
struct Allreduce : Unhurried {
    CD_INLINE static void run(Call &call, const cd_operands &operands, Ahead)
    {
        if (call.command.algorithm != CD_BULK)
            return outline<InPackets>(call, operands);
        bool in_place = reads_in_place(call);

        if constexpr (!LEAN)
            if (cd_is_tidy_sum(&call.command))
                return with_sum(call.ranks, [&](auto sum) {
                    outline<InBulk<decltype(sum)>>(call, operands, in_place);
                });
        outline<InBulk<AnyReduction>>(call, operands, in_place);
    }
};

} // namespace cd

#endif
