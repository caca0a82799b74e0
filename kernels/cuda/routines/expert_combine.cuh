/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Expert combine. Both ends know from the dispatch which rows travel, so they need no label. A warp
 * takes one token at a time, with a lane for each of its rows or terms.
 */
#ifndef CORDEE_KERNELS_CUDA_EXPERT_COMBINE_CUH
#define CORDEE_KERNELS_CUDA_EXPERT_COMBINE_CUH

#include "fold.cuh"
#include "rows.cuh"
#include "window.cuh"

namespace cd
{

/* A unit's elements in fp32. */
template <unsigned TYPE>
struct Totals {
    static constexpr unsigned PER_WORD = TYPE == CORDEE_F32 ? 2 : 4;

    float values[2][4];

    CD_INLINE static Totals of(float start)
    {
        return {{{start, start, start, start}, {start, start, start, start}}};
    }

    CD_INLINE void add(float weight, Unit<2> unit)
    {
#pragma unroll
        for (unsigned i = 0; i < 2 * PER_WORD; i++) {
            float &total = values[i / PER_WORD][i % PER_WORD];

            total = cd_ffma(weight, cd_word_element(TYPE, unit.words[i / PER_WORD], i % PER_WORD),
                            total);
        }
    }

    CD_INLINE Unit<2> rounded() const
    {
        return {cd_word_of(TYPE, values[0]), cd_word_of(TYPE, values[1])};
    }
};

/* One round, as a data warp sees it. */
template <RowKind KIND>
struct CombineRound {
    static constexpr bool ALIGNED = RowWire<KIND>::ALIGNED;
    /* Units of a row that a thread has in flight as it sends and adds, and rows added at once. */
    static constexpr uint32_t SENT = ALIGNED ? 16 : 2, D = ALIGNED ? 4 : 1, GROUP = ALIGNED ? 2 : 4;

    RowWire<KIND> wire;
    const cd_experts &x;
    const cd_walk &walk;
    bool in_place;

    CD_INLINE void send() const
    {
        const Call &call = wire.call;
        uint32_t items = walk.now.tokens * (call.member_count() - 1);

        each_span(walk.now, items, [&](uint32_t item, uint32_t start, uint32_t end) {
            uint32_t peer = call.after(1 + item / walk.now.tokens);
            uint32_t token = walk.now.token + item % walk.now.tokens;
            uint32_t own_row =
                lane_id() < x.copies ? cd_rows_of(&x, peer, token)[lane_id()] : CD_NO_ROW;
            char *to = wire.outgoing(peer);

#pragma unroll 1
            for (uint32_t copies = __ballot_sync(ALL_LANES, own_row < x.rows); copies;
                 copies &= copies - 1) {
                uint32_t copy = __ffs(int(copies)) - 1;
                const char *row = row_at(__shfl_sync(ALL_LANES, own_row, copy));

                each_step<SENT>(start, end, [&](uint32_t column) {
                    char *place = to + cd_row_at(&walk, token, copy, column);

                    move_units<SENT, ALIGNED>(
                        row + column, cd_combined_bytes(&x) - column, 0, WARP_BYTES,
                        max(end, column) - column,
                        [&](uint32_t at, Unit<2> unit) { wire.put(place + at, unit); });
                });
            }
            return true;
        });
    }

    template <unsigned TYPE>
    CD_INLINE void receive() const
    {
        uint32_t tokens = uint32_t(cd_window(x.routing.tokens, walk.now.token, walk.now.tokens));

        each_span(walk.now, tokens, [&](uint32_t item, uint32_t start, uint32_t end) {
            uint32_t token = walk.now.token + item, bytes = cd_combined_bytes(&x);
            Term term = term_of(token);
            uint32_t terms = __ballot_sync(ALL_LANES, term.row != nullptr);
            char *out = static_cast<char *>(wire.call.command.out) + uint64_t(token) * bytes;

            each_step<D>(start, end, [&](uint32_t column) {
                Totals<TYPE> totals[D];

#pragma unroll
                for (uint32_t i = 0; i < D; i++)
                    totals[i] = Totals<TYPE>::of(cd_sum_start(&x, terms));
#pragma unroll 1
                for (uint32_t left = terms; left;)
                    add_group(totals, term, left, column, end);
#pragma unroll
                for (uint32_t i = 0, at = 0; i < D; i++, at += WARP_BYTES)
                    if (column + at < end)
                        store<ALIGNED>(out + column, at, bytes - column, totals[i].rounded());
            });
            return ALIGNED || __all_sync(ALL_LANES, wire.call.ok);
        });
    }

  private:
    struct Term {
        const char *row; /* where the round's part of it starts, or null */
        uint32_t rank;
        float weight;
    };

    CD_INLINE const char *row_at(uint32_t row) const
    {
        return static_cast<const char *>(wire.call.command.in) +
               uint64_t(row) * cd_combined_bytes(&x);
    }

    /* This lane's. The state is in the caller's memory, so no address rests on it unchecked. */
    CD_INLINE Term term_of(uint32_t token) const
    {
        cd_term term =
            lane_id() < x.terms ? x.term_table[token * x.terms + lane_id()] : cd_term{CD_NO_RANK};

        if (!wire.call.is_member(term.rank) || term.copy >= x.copies)
            return {};
        if (in_place) {
            uint64_t row = wire.call.rank * x.routing.slots + token;

            return {wire.call.block.sources[term.rank] + row * cd_combined_bytes(&x) +
                        walk.now.column,
                    term.rank, term.weight};
        }
        if (term.rank != wire.call.rank)
            return {wire.incoming(term.rank) + cd_row_at(&walk, token, term.copy, walk.now.column),
                    term.rank, term.weight};
        uint32_t row = cd_rows_of(&x, term.rank, token)[term.copy];

        return {row < x.rows ? row_at(row) + walk.now.column : nullptr, term.rank, term.weight};
    }

    /* Adds the next terms of those `left`, and takes them away. */
    template <unsigned TYPE>
    CD_INLINE void add_group(Totals<TYPE> (&totals)[D], Term own, uint32_t &left, uint32_t column,
                             uint32_t end) const
    {
        Source sources[GROUP * D];
        Unit<2> units[GROUP * D];
        float weights[GROUP];

#pragma unroll
        for (uint32_t g = 0; g < GROUP; g++, left &= left - 1) {
            int lane = left ? __ffs(int(left)) - 1 : 0;
            const char *row =
                reinterpret_cast<const char *>(__shfl_sync(ALL_LANES, uint64_t(own.row), lane));
            uint32_t rank = ALIGNED ? 0 : __shfl_sync(ALL_LANES, own.rank, lane);

            weights[g] = __shfl_sync(ALL_LANES, own.weight, lane);
#pragma unroll
            for (uint32_t i = 0, at = 0; i < D; i++, at += WARP_BYTES) {
                uint32_t bytes = ALIGNED ? CD_UNIT : cd_combined_bytes(&x) - column - at;

                sources[g * D + i] = {row + (column - walk.now.column) + at,
                                      left && column + at < end ? bytes : 0, rank};
            }
        }
        wire.get(sources, units);
#pragma unroll
        for (uint32_t i = 0; i < GROUP * D; i++)
            if (sources[i].bytes)
                totals[i % D].add(weights[i / D], units[i]);
    }
};

struct ExpertCombine : ExpertRoutine {
    struct Ahead {
        cd_expert_state state;
        cd_walk walk;
    };

    CD_INLINE static void scout(Block &block, const cd_device_channel *channel,
                                const cd_command &command, const cd_operands &operands)
    {
        const cd_experts &x = operands.experts;

        if (may_read_in_place(command, x))
            find_window(block, channel->descriptor, [&](uint32_t) {
                return cd_source{static_cast<const char *>(command.in),
                                 uint64_t(x.rows) * cd_combined_bytes(&x), false};
            });
    }

    template <class Start>
    CD_INLINE static Ahead ahead(const cd_command &command, const cd_operands &operands,
                                 uint32_t block, Start start)
    {
        cd_walk walk = kept(walk_for(command, operands.experts, block));

        start();
        return {state_now(operands.experts), walk};
    }

    CD_INLINE static void run(Call &call, const cd_operands &operands, Ahead held)
    {
        const cd_command &command = call.command;
        const cd_experts &x = operands.experts;
        cd_walk walk = is_control_warp() ? walk_for(command, x, call.index) : held.walk;
        bool is_fast = command.algorithm == CD_BULK && cd_is_aligned_combine(&command, &x);

        begin(call, x, held.state);
        bool in_place = may_read_in_place(command, x) && agree_on_scouted(call);

        walk.now = in_place ? walk.whole : walk.now;
        if (is_fast)
            move<ALIGNED_BULK>(call, x, walk, in_place);
        else
            move<ANY_ROWS>(call, x, walk, in_place);
        if (in_place)
            finish_reading(call);
    }

  protected:
    CD_INLINE static cd_expert_state state_now(const cd_experts &x)
    {
        const cd_expert_state *state = state_of(x);

        return {peek(&state->turn), state->dispatch, state->shape};
    }

    /* A rank that is out of turn names no dispatch, so its peers cannot succeed. */
    CD_INLINE static void begin(Call &call, const cd_experts &x, cd_expert_state held)
    {
        uint64_t turn = turn_of(call, false);

        if (is_control_warp())
            return compare_dispatches(call, state_of(x)->dispatch);
        if (!cd_is_in_turn(turn, held.turn))
            return call.misuse(CD_MISUSE_NO_DISPATCH);
        if (held.shape != x.shape)
            return call.misuse(CD_MISUSE_OTHER_SHAPE);
        if (call.is_peer(threadIdx.x))
            Packets::send(call.mark(threadIdx.x, call.rank)->dispatch, call.epoch, held.dispatch);
        if (call.index == 0 && threadIdx.x == 0)
            poke(&state_of(x)->turn, turn);
    }

  private:
    CD_INLINE static cd_walk walk_for(const cd_command &command, const cd_experts &x,
                                      uint32_t block)
    {
        return walk_of(command, x, cd_combine_cargo(&x), block, 1);
    }

    /* By rank, a reader knows where its rows lie. */
    CD_INLINE static bool may_read_in_place(const cd_command &command, const cd_experts &x)
    {
        return command.algorithm == CD_BULK && !cd_is_by_expert(&x);
    }

    template <RowKind KIND>
    CD_INLINE static void move(Call &call, const cd_experts &x, cd_walk &walk, bool in_place)
    {
        CombineRound<KIND> round = {{call}, x, walk, in_place};

        in_rounds(
            call, walk, in_place, [&] { round.send(); },
            [&] {
                with_type<ANY>(x.plan.type,
                               [&](auto type) { round.template receive<decltype(type)::VALUE>(); });
            });
    }

    /* Plans of one shape have one signature, so ranks also compare which dispatch they answer. */
    CD_INLINE static void compare_dispatches(Call &call, uint64_t own)
    {
        uint32_t peer = lane_id();
        Packets got;

        if (call.ok && call.is_peer(peer) &&
            call.await_rank(peer,
                            [&] {
                                got = Packets::read(call.mark(call.rank, peer)->dispatch);
                                return got.are_of(call.epoch);
                            }) &&
            got.payload() != own) {
            call.block.raise(CORDEE_FAULT_MISMATCH, max(peer, call.rank), min(peer, call.rank));
            call.ok = false;
        }
    }
};

} // namespace cd

#endif
