/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The calls that are not collective. For sends and receives each block has its own pipe to each
 * twin, and carries one piece of every transfer; lane i of its clerk steers transfer i.
 */
#ifndef CORDEE_KERNELS_CUDA_TRANSFER_CUH
#define CORDEE_KERNELS_CUDA_TRANSFER_CUH

#include "frame.cuh"
#include "plan.h"

namespace cd
{

static_assert(CORDEE_MAX_TRANSFERS <= WARP, "a lane for each transfer");

struct Transfers {
    /* One transfer's piece, as its lane steers it. */
    struct Steering {
        Call &call;
        const cd_transfer &transfer;
        char *next;
        uint64_t left;
        uint64_t *count; /* slots that have passed through the pipe, in this direction */
        uint64_t slot;

        CD_INLINE Steering(Call &call, const cd_transfer &transfer) : call(call), transfer(transfer)
        {
            uint64_t piece = cd_piece(transfer.bytes, call.block.count),
                     start = piece * call.block.index;

            next = static_cast<char *>(transfer.buffer) + start;
            left = cd_window(transfer.bytes, start, piece);
            count = &call.block.lane->slots[call.block.index][transfer.sending][transfer.peer];
        }

        CD_INLINE cd_pipe_mark *mark(uint32_t owner, uint32_t writer) const
        {
            return &call.inbox(owner)->pipe_marks[writer][call.block.index];
        }

        CD_INLINE bool can_move()
        {
            const cd_pipe_mark *told = mark(call.rank, transfer.peer);

            slot = peek(count);
            return transfer.sending ? slot - acquire(&told->emptied) < CD_PIPE_SLOTS
                                    : acquire(&told->filled) != slot;
        }

        CD_INLINE Move prepare()
        {
            uint32_t i = uint32_t(slot % CD_PIPE_SLOTS),
                     bytes = uint32_t(cd_least(left, CD_PIPE_BYTES));
            uint32_t sender = transfer.sending ? call.rank : transfer.peer;
            uint32_t receiver = transfer.sending ? transfer.peer : call.rank;
            char *data = call.block.wiring.inboxes[receiver] +
                         cd_pipe_at(call.ranks, sender, call.block.index, i);
            cd_signature own = cd_transfer_signature(&call.command, &transfer);
            cd_signature *sent = &mark(receiver, sender)->signatures[i];

            if (transfer.sending) {
                *sent = own;
                return {data, next, bytes};
            }
            if (!cd_signatures_agree(sent, &own)) {
                if (call.block.raise(CORDEE_FAULT_MISMATCH, UNJUDGED_PAIR, sender)) {
                    call.block.signatures[0] = *sent;
                    call.block.signatures[1] = own;
                }
                call.ok = false;
            }
            return {next, data, bytes};
        }

        /* True once the piece is through. Even an empty one takes a slot, for its signature. */
        CD_INLINE bool commit()
        {
            cd_pipe_mark *tell = mark(transfer.peer, call.rank);
            uint64_t bytes = cd_least(left, CD_PIPE_BYTES);

            /* With the barrier before it, this orders the block's copy before the handover. */
            release(transfer.sending ? &tell->filled : &tell->emptied, slot + 1);
            poke(count, slot + 1);
            next += bytes;
            left -= bytes;
            return !left;
        }
    };

    /* The clerk waits until any transfer can move. True in the lanes of those that can. */
    CD_INLINE static bool await_any(Call &call, Steering &steering, bool unfinished)
    {
        uint32_t busy = __ballot_sync(ALL_LANES, unfinished), after = steering.transfer.after;
        bool current = unfinished && !(after && busy >> (after - 1) & 1), ready;
        uint32_t missing = __reduce_or_sync(ALL_LANES, current ? 1u << steering.transfer.peer : 0);
        Waiter waiter;
        uint32_t polls = 0;

        do {
            ready = current && steering.can_move();
            if (__any_sync(ALL_LANES, ready))
                break;
            if (polls < FAST_POLLS)
                polls++;
            else if (lane_id() == 0)
                call.ok &= waiter.endure(call.block, call.command, call.round, missing);
        } while (__all_sync(ALL_LANES, call.ok));
        waiter.finish(call.block);
        return ready;
    }

    CD_INLINE static void run(Call &call, const cd_operands &operands, bool)
    {
        Block &block = call.block;
        const cd_command &command = call.command;
        bool unfinished = is_clerk() && lane_id() < command.transfers;

        if (!command.transfers)
            return;
        Steering steering(call, operands.transfers[unfinished ? lane_id() : 0]);

        for (; __syncthreads_or(unfinished); call.round++) {
            bool ready = is_clerk() && await_any(call, steering, unfinished);

            if (is_clerk())
                block.moves[lane_id()] = ready ? steering.prepare() : Move{};
            if (threadIdx.x == 0)
                call.ok = peek(&block.lane->wiring.mode) == CD_MODE_RUN;
            if (!call.agree())
                break;
            for (uint32_t i = 0; i < command.transfers; i++)
                if (block.moves[i].bytes)
                    copy(block.moves[i].to, block.moves[i].from, block.moves[i].bytes,
                         all_threads());
            __syncthreads();
            if (ready)
                unfinished = !steering.commit();
        }
    }
};

struct Signals {
    CD_INLINE static void run(Call &call, const cd_operands &operands, bool)
    {
        if (call.command.signature.op == CORDEE_OP_PUT)
            put(call, operands.signal);
        else if (threadIdx.x == 0)
            wait(call, operands.signal);
    }

  private:
    CD_INLINE static uint64_t next_tally(const Call &call, const cd_signal &signal)
    {
        return cd_next_tally(peek(signal.tally), call.block.wiring.generation);
    }

    CD_INLINE static void put(Call &call, const cd_signal &signal)
    {
        uint64_t start = call.block.index * call.command.piece;
        uint32_t last = call.block.count - 1;

        copy(static_cast<char *>(signal.target) + start,
             static_cast<const char *>(call.command.in) + start,
             cd_window(call.command.bytes, start, call.command.piece), all_threads());
        if (!call.agree() || threadIdx.x != 0)
            return;
        /* This fence and the release put every block's copy before the last block's signal. */
        fence();
        if (atomicInc(&call.block.lane->put_blocks, last) == last) {
            uint64_t tally = next_tally(call, signal);

            fence();
            poke(signal.word, tally);
            poke(signal.tally, tally);
        }
    }

    CD_INLINE static void wait(Call &call, const cd_signal &signal)
    {
        uint64_t tally = next_tally(call, signal);

        if (call.await_rank(signal.peer,
                            [&] { return int64_t(acquire(signal.word) - tally) >= 0; }))
            poke(signal.tally, tally);
    }
};

} // namespace cd

#endif
