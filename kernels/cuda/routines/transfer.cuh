/* SPDX-License-Identifier: Apache-2.0 */
/* The calls that are not collective: a batch of sends and receives, a put, and a signal wait. */
#ifndef CORDEE_KERNELS_CUDA_TRANSFER_CUH
#define CORDEE_KERNELS_CUDA_TRANSFER_CUH

#include "frame.cuh"
#include "pipe.cuh"

namespace cd
{

/* Its transfers are the operands, or else the cd_node_lists at command.in. */
struct Transfers : NoPrefetch {
    /* One pair's transfers, as its lane steers them. */
    struct Steering : Pipe {
        const cd_command &command;
        const cd_operands &operands;
        const cd_node *node = nullptr;
        uint64_t totals = 0; /* a cd_pair_totals, for a replay */
        uint32_t looked = 0; /* operands so far */
        bool unfinished = false;
        bool behind_posts = false;

        CD_INLINE Steering(Call &call, const cd_operands &operands)
            : Pipe(call.block, call.command.slice), command(call.command), operands(operands)
        {
            if (!exists())
                return;
            load_totals();
            if (command.in)
                node = load_link(&static_cast<const cd_node_lists *>(command.in)->first[pair]);
            begin_next();
        }

        /* For one that is alone on its pair. */
        CD_INLINE Steering(Call &call, const cd_operands &operands, const cd_transfer &only)
            : Pipe(call.block, call.command.slice, cd_pair_of(only.peer, only.sending)),
              command(call.command), operands(operands), behind_posts(true)
        {
            load_totals();
            transfer = only;
            tag = command.signature.tag;
            seek(0);
        }

        CD_INLINE void load_totals()
        {
            if (command.flags & CD_REPLAYED)
                totals =
                    peek(reinterpret_cast<const uint64_t *>(&block.channel->pair_totals[pair]));
        }

        CD_INLINE void begin_next()
        {
            unfinished = node;
            tag = command.signature.tag;
            if (node) {
                cd_node next = load_node(node);

                transfer = next.transfer;
                tag = next.tag;
                node = next.next;
            }
            while (!unfinished && looked < command.transfers) {
                transfer = operands.transfers[looked++];
                unfinished = cd_pair_of(transfer.peer, transfer.sending) == pair;
            }
            if (unfinished)
                seek(0);
            behind_posts = true;
        }

        CD_INLINE bool is_ready()
        {
            /* First, so that its loads are in flight with that of `totals`. */
            bool moves = can_move();

            if (!behind_posts)
                return moves;
            if (command.flags & CD_REPLAYED) {
                transfer.behind = uint32_t(totals);
                transfer.rejected = uint16_t(high(totals));
            }
            if (!transfer.behind) {
                behind_posts = false;
                return moves;
            }
            behind_posts = !cd_counted_to(uint32_t(acquire(&end()->posts)), transfer.behind);
            return !behind_posts && can_move();
        }

        /* True once the piece is through. */
        CD_INLINE bool end_move()
        {
            bool is_counted = !(command.flags & CD_REPLAYED);

            if (!commit(is_counted && moving() == left))
                return false;
            /* After commit()'s fence, so the post that is next finds the pipe as it was left. */
            add(is_counted ? &end()->batched : nullptr, 1);
            return true;
        }
    };

    /* The control warp waits until any pair can move. True in the lanes of those that can. */
    CD_INLINE static bool await_any(Call &call, Steering &steering)
    {
        uint32_t peer = 1u << steering.peer(), polls = 0;
        uint32_t missing = __reduce_or_sync(ALL_LANES, steering.unfinished ? peer : 0);
        Waiter waiter;
        bool ready;

        do {
            ready = steering.unfinished && steering.is_ready();
            if (__any_sync(ALL_LANES, ready))
                break;
            if (polls < FAST_POLLS) {
                polls++;
                continue;
            }
            /* A peer that has closed may have left all that the posts ahead of this need. */
            bool hopes =
                steering.unfinished && steering.behind_posts && !peek(&steering.end()->lost);

            waiter.closed &= ~__reduce_or_sync(ALL_LANES, hopes ? peer : 0);
            if (lane_id() == 0)
                call.ok &= waiter.endure(call.block, call.command, call.round, missing);
        } while (__all_sync(ALL_LANES, call.ok));
        waiter.finish(call.block);
        return ready;
    }

    CD_INLINE static void run(Call &call, const cd_operands &operands, Ahead)
    {
        Block &block = call.block;
        Steering steering(call, operands);

        for (; __syncthreads_or(steering.unfinished); call.round++) {
            bool ready = is_control_warp() && await_any(call, steering);
            Move move = {};

            if (ready)
                call.ok &= steering.prepare(move);
            if (steering.exists())
                block.moves[steering.pair] = move;
            if (!call.agree())
                break;
            /* Nothing that is copied counts before the commit, so the checks can run beside it. */
            uint32_t mode = ready ? peek(&block.channel->descriptor.mode) : uint32_t(CD_MODE_RUN);
            cd_signature sent = ready ? steering.load_signature() : cd_signature{};

            make_moves(block);
            call.ok = mode == CD_MODE_RUN && (!ready || steering.check(sent));
            if (!call.agree())
                break;
            if (ready && steering.end_move())
                steering.begin_next();
        }
    }
};

/*
 * A few transfers on different pairs, each of whose pieces fits in a slot. A warp sees each
 * through, which takes far fewer instructions than steering them. Peers see no difference.
 */
struct SmallTransfers : NoPrefetch {
    CD_INLINE static void run(Call &call, const cd_operands &operands, Ahead)
    {
        uint32_t warp = threadIdx.x / WARP;
        bool takes = warp < call.command.transfers;
        Transfers::Steering steering(call, operands, operands.transfers[takes ? warp : 0]);
        bool ready = takes && steering.is_ready();
        Move move = {};

        if (!CD_LIKELY(__syncthreads_and(!takes || !steering.behind_posts)))
            return Transfers::run(call, operands, {});
        if (!takes)
            return;
        if (!ready)
            call.await_rank(steering.peer(), [&] { return steering.can_move(); });
        if (!(call.ok = __all_sync(ALL_LANES, call.ok && steering.prepare(move))))
            return;
        uint32_t mode = peek(&call.block.channel->descriptor.mode);
        cd_signature sent = steering.load_signature();

        copy(move.to, move.from, move.bytes, {lane_id(), WARP});
        __syncwarp();
        call.ok = __all_sync(ALL_LANES, mode == CD_MODE_RUN && steering.check(sent));
        if (call.ok && lane_id() == 0)
            steering.end_move();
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
        return cd_next_tally(peek(signal.tally), call.block.descriptor.generation);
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
        if (atomicInc(&call.block.channel->put_blocks, last) == last) {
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
