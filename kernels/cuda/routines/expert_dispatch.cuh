/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Expert dispatch. Every peer gets a token's label, with a unit for each pick, and those that hold
 * a pick get its payloads too. So each rank checks every id, and none waits for a row that does not
 * come.
 */
#ifndef CORDEE_KERNELS_CUDA_EXPERT_DISPATCH_CUH
#define CORDEE_KERNELS_CUDA_EXPERT_DISPATCH_CUH

#include "expert_tokens.cuh"
#include "window.cuh"

namespace cd
{

/*
 * In packets a rank pushes everything. In bulk it pushes only counts and labels, for which a buffer
 * has a place for each sender. Its rows it writes once, into its own buffer, and peers pull them.
 */
template <RowKind KIND>
struct DispatchWire : RowWire<KIND> {
    using RowWire<KIND>::call, RowWire<KIND>::in_packets;

    /* Of the counts or the label at `at`, each rank's having so many `bytes`. */
    CD_INLINE char *place_at(uint32_t peer, uint32_t at, uint32_t bytes) const
    {
        return in_packets() ? this->outgoing(peer) + at
                            : BulkWire(call).buffer(peer, call.round) + (at + call.rank * bytes);
    }

    CD_INLINE const char *place_of(uint32_t peer, uint32_t at, uint32_t bytes) const
    {
        return in_packets()
                   ? this->incoming(peer) + at
                   : BulkWire(call).buffer(call.rank, call.round - 1) + (at + peer * bytes);
    }

    /* The ranks into whose scratch a row goes, if `owners` hold its picks. */
    CD_INLINE uint32_t holders(uint32_t owners) const
    {
        return in_packets() ? owners & call.peers : uint32_t(!!(owners & call.peers)) << call.rank;
    }

    CD_INLINE char *rows_at(uint32_t holder) const
    {
        return in_packets() ? this->outgoing(holder) : BulkWire(call).buffer(holder, call.round);
    }

    CD_INLINE const char *rows_of(uint32_t peer) const
    {
        return in_packets() ? this->incoming(peer) : BulkWire(call).buffer(peer, call.round - 1);
    }
};

/*
 * In the expert layout a token's row depends on every earlier token, whichever block has it. So
 * each block counts all of its rank's picks, and its twins add up the counts that they are sent.
 */
struct Census {
    /* As [rank][its expert]. First this rank's counts: all above, those before this block below.
     * Then, for each source, where its rows of a local expert start. */
    uint32_t table[CORDEE_MAX_EXPERTS + MAX_RANKS];

    CD_INLINE uint32_t &at(const cd_experts &x, uint32_t rank, uint32_t expert)
    {
        return table[rank * cd_experts_at(&x, 0) + expert];
    }

    /* The data warps. Writes the terms of the block's tokens, as do the others that share them. */
    CD_INLINE void take(const cd_experts &x, const cd_tile &whole, uint32_t live, uint32_t members)
    {
        uint32_t picks = x.plan.picks;
        auto entry = [&](int32_t id, uint32_t owner) {
            return &at(x, owner, uint32_t(id) - cd_first_expert(&x, owner));
        };

        for (uint32_t i = threadIdx.x; i < x.ranks * cd_experts_at(&x, 0); i += data_threads())
            table[i] = 0;
        sync_data_warps();
#pragma unroll 1
        for (uint32_t i = threadIdx.x; i < live * picks; i += data_threads()) {
            uint32_t pick = i % picks, owner = cd_member_owning(&x, x.routing.ids[i], members);

            if (owner != CD_NO_RANK && cd_first_pick(x.routing.ids + (i - pick), pick) == pick)
                atomicAdd(entry(x.routing.ids[i], owner), (1u << 16) + (i < whole.token * picks));
        }
        sync_data_warps();
#pragma unroll 1
        for (uint32_t token = whole.token;
             threadIdx.x < WARP && token < min(whole.token + whole.tokens, x.routing.tokens);
             token++) {
            uint32_t pick = lane_id(), i = token * picks + pick;
            int32_t id = pick < picks && token < live ? x.routing.ids[i] : -1;
            cd_term term = {uint8_t(cd_member_owning(&x, id, members)), 0, CD_NO_POSITION, 0};

            if (term.rank != CD_NO_RANK) {
                term.copy = uint8_t(cd_first_pick(x.routing.ids + (i - pick), pick));
                term.weight = x.routing.weights[i];
                if (term.copy == pick)
                    term.position = uint16_t((*entry(id, term.rank))++);
            }
            if (pick < picks)
                x.term_table[i] = term;
            __syncwarp();
        }
        sync_data_warps();
    }

    /* A thread has the same column of the table here and in gather(), so they need no barrier. */
    CD_INLINE void send(const DispatchWire<ANY_ROWS> &wire, const cd_experts &x)
    {
#pragma unroll 1
        for (uint32_t i = 1; i < wire.call.member_count(); i++) {
            uint32_t peer = wire.call.after(i);
            char *to = wire.place_at(peer, 0, cd_dispatch_cargo(&x).preface);

            for (uint32_t e = threadIdx.x; e < cd_experts_at(&x, peer); e += data_threads())
                wire.put(to + e * CD_UNIT, {at(x, peer, e) >> 16, 0});
        }
    }

    CD_INLINE void gather(const DispatchWire<ANY_ROWS> &wire, const cd_experts &x)
    {
        const Call &call = wire.call;

#pragma unroll 1
        for (uint32_t e = threadIdx.x; e < x.plan.local_experts; e += data_threads()) {
            uint32_t total = 0;

#pragma unroll 1
            for (uint32_t source = 0; source < call.ranks; source++) {
                const char *from =
                    wire.place_of(source, e * CD_UNIT, cd_dispatch_cargo(&x).preface);
                uint32_t count =
                    uint32_t(wire.get_one(source, from, call.is_peer(source)).words[0]);

                count = source == call.rank ? at(x, source, e) >> 16 : count;
                at(x, source, e) = total;
                total += min(count, x.routing.slots);
            }
            if (call.index == 0)
                x.routing.counts[e] = int32_t(total);
        }
        sync_data_warps();
    }
};

/* One round, as a data warp sees it. */
template <RowKind KIND>
struct DispatchRound : Tokens {
    static constexpr bool ALIGNED = RowWire<KIND>::ALIGNED;
    static constexpr uint32_t D = ALIGNED ? 16 : 2;

    DispatchWire<KIND> wire;
    const cd_walk &walk;

    CD_INLINE void send() const
    {
        const Call &call = wire.call;

        each_span(walk.now, walk.now.tokens, [&](uint32_t item, uint32_t start, uint32_t end) {
            uint32_t token = walk.now.token + item;
            Pick pick = own_pick(token);

            each_piece(start, end, [&](uint32_t column, uint32_t stop) {
                Source own = payload_at(x.routing.payloads, token, column);
                Unit<2> units[D];

                /* Before the pick is used, so that its load and these overlap. */
#pragma unroll
                for (uint32_t i = 0, at = 0; i < D; i++, at += WARP_BYTES)
                    units[i] = column + at < stop && token < live
                                   ? load<2, ALIGNED>(own.from, at, own.bytes)
                                   : Unit<2>{};
                Owners owners = owners_of(pick, call.members());

                if (column == walk.now.column + lane_id() * CD_UNIT)
                    send_label(token, pick.label(owners.ranks));
#pragma unroll 1
                for (uint32_t left = wire.holders(owners.ranks); left; left &= left - 1) {
                    char *to =
                        wire.rows_at(__ffs(int(left)) - 1) + cd_row_at(&walk, token, 0, column);

#pragma unroll
                    for (uint32_t i = 0, at = 0; i < D; i++, at += WARP_BYTES)
                        if (column + at < stop)
                            wire.put(to + at, units[i]);
                }
                if (column == lane_id() * CD_UNIT && token < x.routing.tokens)
                    note_owners(token, owners);
            });
            return true;
        });
    }

    CD_INLINE void receive(Census &census, BadPick &bad) const
    {
        const Call &call = wire.call;
        uint32_t items = walk.now.tokens * call.ranks;

        each_span(walk.now, items, [&](uint32_t item, uint32_t start, uint32_t end) {
            /* Its own tokens come first, since they need no wait. An absent rank's are empty. */
            uint32_t source = call.rank + item / walk.now.tokens;

            source -= source >= call.ranks ? call.ranks : 0;
            uint32_t token = walk.now.token + item % walk.now.tokens;
            uint32_t at = cd_label_at(&walk, token) + lane_id() * CD_UNIT;
            Pick pick =
                source == call.rank
                    ? own_pick(token)
                    : read_pick(wire, source, wire.place_of(source, at, x.plan.picks * CD_UNIT));

            if (!__all_sync(ALL_LANES, call.ok))
                return false;
            if (cd_is_bad_pick(&x, pick.id, call.members()))
                bad = {source, token, pick.id};
            uint32_t row = row_for(census, source, token, pick);
            uint32_t copies = __ballot_sync(ALL_LANES, row != CD_NO_ROW);

            if (start == 0)
                note_rows(source, token, pick, row, copies);
            if (copies)
                each_piece(start, end, [&](uint32_t column, uint32_t stop) {
                    deliver(source, token, row, copies, column, stop);
                });
            return true;
        });
    }

  private:
    /* As each_step(), and gives each step's end, since none goes on into the second payload. */
    template <class Body>
    CD_INLINE void each_piece(uint32_t start, uint32_t end, Body body) const
    {
        uint32_t split = cd_in_units(x.plan.payload_bytes[0]);

#pragma unroll 1
        for (uint32_t stop; start < end; start = stop) {
            stop = min(start + D * WARP_BYTES, start < split ? min(end, split) : end);
            body(start + lane_id() * CD_UNIT, stop);
        }
    }

    CD_INLINE void send_label(uint32_t token, Unit<2> label) const
    {
        uint32_t at = cd_label_at(&walk, token) + lane_id() * CD_UNIT;

#pragma unroll 1
        for (uint32_t left = wire.call.peers; left && lane_id() < x.plan.picks; left &= left - 1)
            wire.put(wire.place_at(__ffs(int(left)) - 1, at, x.plan.picks * CD_UNIT), label);
    }

    /* This lane's copy. A label can arrive before a mismatch shows, so nothing in it is trusted. */
    CD_INLINE uint32_t row_for(Census &census, uint32_t source, uint32_t token, Pick pick) const
    {
        uint32_t expert = uint32_t(pick.id) - x.plan.first_expert, slots = x.routing.slots;

        if (!cd_is_by_expert(&x))
            return rank_row(source, token, pick);
        return expert < x.plan.local_experts && pick.position < slots
                   ? expert * x.ranks * slots + census.at(x, source, expert) + pick.position
                   : CD_NO_ROW;
    }

    CD_INLINE void deliver(uint32_t source, uint32_t token, uint32_t own_row, uint32_t copies,
                           uint32_t column, uint32_t end) const
    {
        Source first = source == wire.call.rank
                           ? payload_at(x.routing.payloads, token, column)
                           : Source{wire.rows_of(source) + cd_row_at(&walk, token, 0, column),
                                    D * WARP_BYTES, source};
        Source sources[D];
        Unit<2> units[D];

#pragma unroll
        for (uint32_t i = 0, at = 0; i < D; i++, at += WARP_BYTES)
            sources[i] = {first.from + at,
                          column + at < end ? (ALIGNED ? CD_UNIT : first.bytes - at) : 0, source};
        wire.get(sources, units);
#pragma unroll 1
        for (; copies; copies &= copies - 1) {
            uint32_t row = __shfl_sync(ALL_LANES, own_row, __ffs(int(copies)) - 1);
            Source to = payload_at(x.routing.out_payloads, row, column);

#pragma unroll
            for (uint32_t i = 0, at = 0; i < D; i++, at += WARP_BYTES)
                if (column + at < end)
                    store<ALIGNED>(const_cast<char *>(to.from), at, to.bytes, units[i]);
        }
    }
};

struct ExpertDispatch : ExpertRoutine {
    struct Turn {
        uint64_t last;
        uint32_t live;

        CD_INLINE static Turn of(const cd_experts &x)
        {
            return {peek(&state_of(x)->turn),
                    x.routing.live_tokens ? uint32_t(*x.routing.live_tokens) : x.routing.tokens};
        }
    };

    struct Ahead {
        Turn turn;
        cd_walk walk;
    };

    template <class Start>
    CD_INLINE static Ahead ahead(const cd_command &command, const cd_operands &operands,
                                 uint32_t block, Start start)
    {
        cd_walk walk = kept(walk_for(command, operands.experts, block));

        start();
        return {Turn::of(operands.experts), walk};
    }

    CD_INLINE static void run(Call &call, const cd_operands &operands, Ahead held)
    {
        __shared__ Census census;
        const cd_experts &x = operands.experts;
        cd_walk walk = is_control_warp() ? walk_for(call.command, x, call.index) : held.walk;
        bool in_bulk = call.command.algorithm == CD_BULK;
        BadPick bad;

        if (!is_control_warp())
            begin(call, x, held.turn);
        if (!is_control_warp() && call.ok && cd_is_by_expert(&x)) {
            census.take(x, walk.whole, held.turn.live, call.members());
            census.send({{call}}, x);
        }
        if (in_bulk && cd_is_aligned_dispatch(&x))
            move<ALIGNED_BULK>(call, x, walk, held.turn.live, census, bad);
        else
            move<ANY_ROWS>(call, x, walk, held.turn.live, census, bad);
        if (in_bulk)
            check_links(call);
        end(call, x, bad);
    }

  protected:
    CD_INLINE static void begin(Call &call, const cd_experts &x, Turn held)
    {
        uint64_t turn = turn_of(call, true);

        if (held.live > x.routing.tokens)
            return call.misuse(CD_MISUSE_LIVE_TOKENS);
        if (!cd_is_in_turn(turn, held.last))
            return call.misuse(CD_MISUSE_SECOND_DISPATCH);
        if (call.index == 0 && threadIdx.x == 0) {
            poke(&state_of(x)->turn, turn);
            state_of(x)->dispatch = turn;
            state_of(x)->shape = x.shape;
        }
    }

    /* A bad id counts only if the signatures agree, which the barrier waits to know. */
    CD_INLINE static void end(Call &call, const cd_experts &x, BadPick bad)
    {
        if (call.agree() && bad.sender != CD_NO_RANK) {
            /* The latch of a pair's mismatch has room for the token and the id. */
            if (call.block.raise(CORDEE_FAULT_BAD_ID, UNJUDGED_PAIR, bad.sender))
                call.block.signatures[0] = call.block.signatures[1] =
                    cd_bad_pick(&x, bad.token, bad.id);
            call.ok = false;
        }
    }

  private:
    /* See DispatchWire. */
    CD_INLINE static cd_walk walk_for(const cd_command &command, const cd_experts &x,
                                      uint32_t block)
    {
        cd_cargo cargo = cd_dispatch_cargo(&x);
        uint32_t places = command.algorithm == CD_BULK ? x.ranks : 1;

        cargo.preface *= places;
        cargo.label *= places;
        return walk_of(command, x, cargo, block, max(x.ranks - 1, 1u));
    }

    template <RowKind KIND>
    CD_INLINE static void move(Call &call, const cd_experts &x, cd_walk &walk, uint32_t live,
                               Census &census, BadPick &bad)
    {
        DispatchRound<KIND> round = {{x, live}, {{call}}, walk};
        bool counting = cd_is_by_expert(&x);

        in_rounds(
            call, walk, false, [&] { round.send(); },
            [&] {
                if (counting)
                    census.gather({{call}}, x);
                counting = false;
                round.receive(census, bad);
            });
    }
};

} // namespace cd

#endif
