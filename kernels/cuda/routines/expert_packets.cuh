/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Dispatch and combine of a few aligned tokens in the rank layout, as in decoding. A block has part
 * of one slot, and a thread takes the same unit for all ranks at once. They send what the general
 * routines would, so ranks need not choose alike.
 */
#ifndef CORDEE_KERNELS_CUDA_EXPERT_PACKETS_CUH
#define CORDEE_KERNELS_CUDA_EXPERT_PACKETS_CUH

#include "expert_combine.cuh"
#include "expert_dispatch.cuh"

namespace cd
{

using SmallWire = RowWire<ALIGNED_PACKETS>;

/* A block's columns of one slot. */
struct Slot {
    uint32_t token, part, start, end;

    CD_INLINE static Slot of(const cd_command &command, uint32_t row_bytes, uint32_t block)
    {
        uint32_t token = block / command.parts, part = block - token * command.parts;
        uint32_t piece = uint32_t(command.piece);
        Slot slot = {token, part, part * piece, min((part + 1) * piece, row_bytes)};

        keep(slot.token);
        keep(slot.part);
        keep(slot.start);
        keep(slot.end);
        return slot;
    }

    CD_INLINE uint32_t first_column() const
    {
        return start + threadIdx.x * CD_UNIT;
    }

    template <class Body>
    CD_INLINE void each_column(Body body) const
    {
#pragma unroll 1
        for (uint32_t column = first_column(); column < end; column += data_threads() * CD_UNIT)
            body(column);
    }
};

/* Waits for the unit at `at` from each of `senders`. */
template <int N>
CD_INLINE void gather(SmallWire wire, uint32_t senders, uint32_t at, Unit<2> (&units)[N])
{
    const char *middle = wire.incoming(N / 2) + at; /* an instruction's offset has 24 bits */
    const char *halves[] = {middle, middle + wire.call.command.slice / 2};
    uint32_t epoch = wire.call.epoch, late = senders;
    Packets got[N][2];

    keep(halves[0]);
    keep(halves[1]);
#pragma unroll
    for (uint32_t i = 0; i < 2 * N; i++)
        got[i / 2][i % 2] = Packets::of(epoch, 0);
    auto poll = [&] {
#pragma unroll
        for (int i = 0; i < 2 * N; i++)
            if (late >> i / 2 & 1)
                got[i / 2][i % 2] =
                    Packets::read(halves[i % 2] + (i / 2 - N / 2) * CD_PACKET_BYTES);
        late = 0;
#pragma unroll
        for (uint32_t peer = 0; peer < N; peer++)
            late |= got[peer][0].are_of(epoch) & got[peer][1].are_of(epoch) ? 0 : 1u << peer;
        return !late;
    };

    wire.call.await(poll, [&] { return late; });
#pragma unroll
    for (uint32_t peer = 0; peer < N; peer++)
        units[peer] = {got[peer][0].payload(), got[peer][1].payload()};
}

template <class Body>
CD_INLINE void with_ranks(const Call &call, Body body)
{
    with_sum<ANY, CORDEE_F32>(call.ranks, body);
}

struct SmallDispatch : ExpertDispatch {
    struct Ahead {
        Turn turn;
        Slot slot;
        Pick pick;
        Unit<2> first;
    };

    template <class Start>
    CD_INLINE static Ahead ahead(const cd_command &command, const cd_operands &operands,
                                 uint32_t block, Start start)
    {
        const cd_experts &x = operands.experts;
        Slot slot = Slot::of(command, cd_dispatch_cargo(&x).row, block);
        Tokens all = {x, x.routing.tokens};
        const char *from = all.payload_at(x.routing.payloads, slot.token, slot.first_column()).from;
        bool exists = slot.token < all.live && slot.first_column() < slot.end;

        keep(from);
        start();
        return {Turn::of(x), slot, all.own_pick(slot.token),
                exists ? load<2, true>(from, 0, 0) : Unit<2>{}};
    }

    CD_INLINE static void run(Call &call, const cd_operands &operands, Ahead held)
    {
        const cd_experts &x = operands.experts;
        BadPick bad;

        if (!is_control_warp())
            begin(call, x, held.turn);
        if (!is_control_warp() && call.ok)
            with_ranks(call, [&](auto sum) { move<decltype(sum)::RANKS>({call}, x, held, bad); });
        end(call, x, bad);
    }

  private:
    template <int N>
    CD_INLINE static void move(SmallWire wire, const cd_experts &x, const Ahead &held, BadPick &bad)
    {
        Call &call = wire.call;
        const Slot &slot = held.slot;
        Tokens tokens = {x, held.turn.live};
        Pick pick = slot.token < tokens.live ? held.pick : Pick{-1, 0, 0};
        Owners owners = tokens.owners_of(pick, call.members());
        /* The last warps have the fewest columns, so they take the labels. */
        uint32_t warps = data_threads() / WARP, helper = warps - 1 - threadIdx.x / WARP;
        uint32_t label = x.plan.picks * CD_UNIT;
        auto row_at = [&](uint32_t source, uint32_t column) {
            uint32_t row = source * x.routing.slots + slot.token;

            return const_cast<char *>(tokens.payload_at(x.routing.out_payloads, row, column).from);
        };

        static_assert(CD_DATA_WARPS >= MAX_RANKS - 1, "a warp for each peer's label");
        if (helper + 1 < call.member_count() && lane_id() < x.plan.picks)
            wire.put(wire.outgoing(call.after(helper + 1)) + lane_id() * CD_UNIT,
                     pick.label(owners.ranks));
        slot.each_column([&](uint32_t column) {
            Unit<2> unit = held.first;

            if (column != slot.first_column() && owners.ranks)
                unit = load<2, true>(tokens.payload_at(x.routing.payloads, slot.token, column).from,
                                     0, 0);
#pragma unroll
            for (uint32_t peer = 0; peer < N; peer++)
                if ((owners.ranks & call.peers) >> peer & 1)
                    wire.put(wire.outgoing(peer) + (label + column - slot.start), unit);
            if (owners.ranks >> call.rank & 1)
                store<true>(row_at(call.rank, column), 0, 0, unit);
        });
        if (slot.part == 0 && helper == 0 && slot.token < x.routing.tokens)
            tokens.note_owners(slot.token, owners);

        uint32_t senders =
            slot.first_column() - lane_id() * CD_UNIT < slot.end ? senders_of(wire) : 0;

        slot.each_column([&](uint32_t column) {
            Unit<2> units[N];

            gather(wire, senders, label + column - slot.start, units);
#pragma unroll
            for (uint32_t peer = 0; peer < N; peer++)
                if (senders >> peer & 1)
                    store<true>(row_at(peer, column), 0, 0, units[peer]);
        });
        /* Each label is read by just one of the slot's blocks. */
#pragma unroll 1
        for (uint32_t source = slot.part + helper * call.command.parts; source < call.ranks;
             source += warps * call.command.parts) {
            Pick its =
                source == call.rank
                    ? pick
                    : tokens.read_pick(wire, source, wire.incoming(source) + lane_id() * CD_UNIT);

            if (!__all_sync(ALL_LANES, call.ok))
                return;
            if (cd_is_bad_pick(&x, its.id, call.members()))
                bad = {source, slot.token, its.id};
            uint32_t row = tokens.rank_row(source, slot.token, its);

            tokens.note_rows(source, slot.token, its, row, __any_sync(ALL_LANES, row != CD_NO_ROW));
        }
    }

    /* The whole warp. The peers whose token comes here. */
    CD_INLINE static uint32_t senders_of(SmallWire wire)
    {
        uint32_t peer = lane_id() % MAX_RANKS;
        Unit<2> label = wire.get_one(peer, wire.incoming(peer), wire.call.is_peer(lane_id()));

        return __ballot_sync(ALL_LANES,
                             wire.call.ok && Pick::owners_in(label) >> wire.call.rank & 1);
    }
};

struct SmallCombine : ExpertCombine {
    struct Ahead {
        cd_expert_state state;
        Slot slot;
        bool has_row, is_term; /* for the rank of this lane's number */
    };

    CD_INLINE static void scout(Block &, const cd_device_channel *, const cd_command &,
                                const cd_operands &)
    {
    }

    template <class Start>
    CD_INLINE static Ahead ahead(const cd_command &command, const cd_operands &operands,
                                 uint32_t block, Start start)
    {
        const cd_experts &x = operands.experts;
        Slot slot = Slot::of(command, cd_combined_bytes(&x), block);
        uint32_t rank = lane_id();

        start();
        return {state_now(x), slot, rank < x.ranks && *cd_rows_of(&x, rank, slot.token) < x.rows,
                rank < x.ranks && slot.token < x.routing.tokens &&
                    x.term_table[slot.token * x.ranks + rank].rank == rank};
    }

    CD_INLINE static void run(Call &call, const cd_operands &operands, Ahead held)
    {
        const cd_experts &x = operands.experts;

        begin(call, x, held.state);
        if (!is_control_warp() && call.ok)
            with_ranks(call, [&](auto sum) { move<decltype(sum)::RANKS>({call}, x, held); });
    }

  private:
    template <int N>
    CD_INLINE static void move(SmallWire wire, const cd_experts &x, const Ahead &held)
    {
        const Call &call = wire.call;
        const Slot &slot = held.slot;
        uint32_t rows = __ballot_sync(ALL_LANES, held.has_row) & call.peers;
        uint32_t terms = __ballot_sync(ALL_LANES, held.is_term) & call.members();
        uint64_t start = uint64_t(slot.token) * cd_combined_bytes(&x);
        uint64_t stride = uint64_t(x.routing.slots) * cd_combined_bytes(&x);
        const char *in = static_cast<const char *>(call.command.in) + start;

        slot.each_column([&](uint32_t column) {
            Unit<2> units[N];

#pragma unroll
            for (uint32_t peer = 0; peer < N; peer++)
                units[peer] =
                    rows >> peer & 1 ? load<2, true>(in + peer * stride, column, 0) : Unit<2>{};
#pragma unroll
            for (uint32_t peer = 0; peer < N; peer++)
                if (rows >> peer & 1)
                    wire.put(wire.outgoing(peer) + (column - slot.start), units[peer]);
        });
        if (slot.token >= x.routing.tokens)
            return;
        slot.each_column([&](uint32_t column) {
            Unit<2> units[N], own = terms >> call.rank & 1
                                        ? load<2, true>(in + call.rank * stride, column, 0)
                                        : Unit<2>{};

            gather(wire, terms & call.peers, column - slot.start, units);
            with_type<ANY>(x.plan.type, [&](auto type) {
                auto totals = Totals<decltype(type)::VALUE>::of(cd_sum_start(&x, terms));

#pragma unroll
                for (uint32_t rank = 0; rank < N; rank++)
                    if (terms >> rank & 1)
                        totals.add(1, rank == call.rank ? own : units[rank]);
                store<true>(static_cast<char *>(call.command.out) + start, column, 0,
                            totals.rounded());
            });
        });
    }
};

} // namespace cd

#endif
