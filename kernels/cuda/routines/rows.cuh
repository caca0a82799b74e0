/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What dispatch and combine share. A block has the same bytes of the same tokens on every rank, and
 * takes them in rounds. In packets there is just one, with no barrier: a warp learns all that it
 * needs from the data that it waits for.
 */
#ifndef CORDEE_KERNELS_CUDA_ROWS_CUH
#define CORDEE_KERNELS_CUDA_ROWS_CUH

#include "plan.h"
#include "wire.cuh"

namespace cd
{

/* What a warp moves with one instruction. */
constexpr uint32_t WARP_BYTES = WARP * CD_UNIT;

/* Where a thread finds one unit. */
struct Source {
    const char *from;
    uint32_t bytes; /* from there to the end of its buffer; 0 if there is no unit */
    uint32_t rank;  /* a peer's are in scratch */
};

/* What is known of a call when its routine is compiled. Aligned rows are whole, aligned units. */
enum RowKind {
    ANY_ROWS,
    ALIGNED_BULK,
    ALIGNED_PACKETS
};

/*
 * Either wire, in units of 16 bytes. As packets a unit's two words go to the two halves of the
 * slice, so that each store of a warp is contiguous.
 */
template <RowKind KIND>
struct RowWire {
    static constexpr bool ALIGNED = KIND != ANY_ROWS;

    Call &call;

    CD_INLINE bool in_packets() const
    {
        return ALIGNED ? KIND == ALIGNED_PACKETS : call.command.algorithm != CD_BULK;
    }

    CD_INLINE char *outgoing(uint32_t peer) const
    {
        return in_packets() ? PacketWire(call).slot(peer, call.rank, 0)
                            : BulkWire(call).outgoing(peer);
    }

    CD_INLINE const char *incoming(uint32_t peer) const
    {
        return in_packets() ? PacketWire(call).slot(call.rank, peer, 0)
                            : BulkWire(call).incoming(peer);
    }

    CD_INLINE void put(char *to, Unit<2> unit) const
    {
        if (in_packets()) {
            Packets::send(to, call.epoch, unit.words[0]);
            Packets::send(to + call.command.slice / 2, call.epoch, unit.words[1]);
        } else {
            store<true>(to, 0, 0, unit);
        }
    }

    /* All the loads are in flight together. */
    template <uint32_t N>
    CD_INLINE void get(const Source (&sources)[N], Unit<2> (&units)[N]) const
    {
        auto polled = [&](uint32_t i) {
            return in_packets() && sources[i].bytes && sources[i].rank != call.rank;
        };
        uint32_t late = 0;

#pragma unroll
        for (uint32_t i = 0; i < N; i++)
            units[i] = sources[i].bytes && !polled(i)
                           ? load<2, ALIGNED>(sources[i].from, 0, sources[i].bytes)
                           : Unit<2>{};
        if (!in_packets())
            return;
        auto poll = [&] {
            Packets got[N][2];

#pragma unroll
            for (uint32_t i = 0; i < N; i++) {
                got[i][0] = Packets::of(call.epoch, units[i].words[0]);
                got[i][1] = Packets::of(call.epoch, units[i].words[1]);
                if (polled(i)) {
                    got[i][0] = Packets::read(sources[i].from);
                    got[i][1] = Packets::read(sources[i].from + call.command.slice / 2);
                }
            }
            late = 0;
#pragma unroll
            for (uint32_t i = 0; i < N; i++) {
                units[i] = {got[i][0].payload(), got[i][1].payload()};
                if (!(got[i][0].are_of(call.epoch) & got[i][1].are_of(call.epoch)))
                    late |= 1u << sources[i].rank;
            }
            return !late;
        };

        call.await(poll, [&] { return late; });
    }

    /* One unit that a peer has sent, or zeros if it is not `wanted`. */
    CD_INLINE Unit<2> get_one(uint32_t peer, const char *from, bool wanted) const
    {
        Source sources[1] = {{from, wanted ? CD_UNIT : 0, peer}};
        Unit<2> units[1];

        get(sources, units);
        return units[0];
    }
};

/*
 * Cuts the round's part of `items` rows into one run of lines for each data warp, so that a warp
 * seldom pays to find a row. Calls body(item, start, end) for the columns that this warp has of
 * each, while that gives true.
 */
template <class Body>
CD_INLINE void each_span(const cd_tile &tile, uint32_t items, Body body)
{
    uint32_t warps = data_threads() / WARP, lines = (tile.bytes + WARP_BYTES - 1) / WARP_BYTES;
    uint32_t run = (items * lines + warps - 1) / warps;
    uint32_t line = threadIdx.x / WARP * run, last = min(line + run, items * lines);

#pragma unroll 1
    for (uint32_t item = line / max(lines, 1u); line < last; line = ++item * lines) {
        uint32_t start = (line - item * lines) * WARP_BYTES;
        uint32_t end = min((last - item * lines) * WARP_BYTES, tile.bytes);

        if (!body(item, tile.column + start, tile.column + end))
            return;
    }
}

/* Calls body(this lane's first column) for DEPTH lines of a span at a time. */
template <uint32_t DEPTH, class Body>
CD_INLINE void each_step(uint32_t start, uint32_t end, Body body)
{
#pragma unroll 1
    for (; start < end; start += DEPTH * WARP_BYTES)
        body(start + lane_id() * CD_UNIT);
}

/* The base of both routines. */
struct ExpertRoutine : AnyRoutine {
    static constexpr bool PLAIN = true, DATA_WARPS_ONLY = false, EXTRA = true;

    /* In bulk, a round's buffer has so many `slices`. */
    CD_INLINE static cd_walk walk_of(const cd_command &command, const cd_experts &x, cd_cargo cargo,
                                     uint32_t block, uint32_t slices)
    {
        uint32_t each = uint32_t(command.longest), piece = uint32_t(command.piece);
        uint32_t token = block / command.parts * each, column = block % command.parts * piece;
        cd_tile tile = {token, min(x.routing.slots - token, each), column,
                        min(cargo.row - column, piece)};

        return cd_walk_of(
            tile, cargo, command.algorithm == CD_BULK ? command.slice * slices : command.slice / 2);
    }

    /* Before the wait for the predecessor, which hides the divisions that it takes. */
    CD_INLINE static cd_walk kept(cd_walk walk)
    {
        keep(walk.whole.token);
        keep(walk.whole.column);
        keep(walk.stretch);
        keep(walk.batch);
        return walk;
    }

    CD_INLINE static cd_expert_state *state_of(const cd_experts &x)
    {
        return static_cast<cd_expert_state *>(x.plan.state);
    }

    CD_INLINE static uint64_t turn_of(const Call &call, bool dispatch)
    {
        return cd_turn(call.block.descriptor.generation, call.block.descriptor.index,
                       call.block.cursor.sequence + 1, dispatch);
    }

    /* The whole block. The data warps call send() and receive() in each round, unless they fail.
     * Reading in place takes one receive() and nothing else. */
    template <class Send, class Receive>
    CD_INLINE static void in_rounds(Call &call, cd_walk &walk, bool in_place, Send send,
                                    Receive receive)
    {
        bool works = !is_control_warp() && call.ok;

#pragma unroll 1
        do {
            if (works && !in_place)
                send();
            if (call.command.algorithm == CD_BULK && !in_place && !call.exchange_flags(call.peers))
                return;
            if (works)
                receive();
        } while (cd_walk_on(&walk));
    }
};

} // namespace cd

#endif
