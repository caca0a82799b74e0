/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Each block has its own pipe to each twin, and carries one piece of every transfer. Lane p of its
 * control warp steers pair p, and the whole block copies.
 */
#ifndef CORDEE_KERNELS_CUDA_PIPE_CUH
#define CORDEE_KERNELS_CUDA_PIPE_CUH

#include "call.cuh"
#include "plan.h"

namespace cd
{

static_assert(CD_PAIRS <= WARP, "a lane for each pair");

/* The host may have written it since this multiprocessor last read the line. */
CD_INLINE cd_node load_node(const cd_node *from)
{
    uint64_t words[sizeof(cd_node) / 8];
    cd_node node;

#pragma unroll
    for (uint32_t i = 0; i < sizeof(cd_node) / 8; i++)
        words[i] = peek(reinterpret_cast<const uint64_t *>(from) + i);
    memcpy(&node, words, sizeof(node));
    return node;
}

CD_INLINE const cd_node *load_link(cd_node *const *link)
{
    return reinterpret_cast<const cd_node *>(acquire(reinterpret_cast<const uint64_t *>(link)));
}

/* One lane's pipe, and the transfer that has it. */
struct Pipe {
    Block &block;
    const uint32_t pair, slot_bytes;
    cd_transfer transfer = {};
    uint64_t tag = 0;
    uint64_t at = 0, left = 0; /* in its buffer, for this block */
    uint64_t slot = 0;
    uint32_t slots = 0;  /* that can move now */
    bool begins = false; /* a piece's first slot carries its signature */

    CD_INLINE Pipe(Block &block, uint32_t slot_bytes, uint32_t pair = lane_id() % CD_PAIRS)
        : block(block), pair(pair), slot_bytes(slot_bytes)
    {
    }

    CD_INLINE bool exists() const
    {
        return is_control_warp() && lane_id() < 2 * block.descriptor.ranks;
    }

    CD_INLINE uint32_t peer() const
    {
        return pair / 2;
    }

    CD_INLINE bool sends() const
    {
        return pair % 2;
    }

    CD_INLINE bool is_absent() const
    {
        return !(cd_members_of(&block.descriptor) >> peer() & 1);
    }

    CD_INLINE cd_pipe_end *end() const
    {
        return &block.channel->pipe_ends[block.index][pair];
    }

    CD_INLINE cd_pipe_mark *mark(uint32_t owner, uint32_t writer) const
    {
        return &reinterpret_cast<cd_inbox *>(block.descriptor.inboxes[owner])
                    ->pipe_marks[writer][block.index];
    }

    /* Goes to this block's piece of the transfer, of which it has `moved` so much. */
    CD_INLINE void seek(uint64_t moved)
    {
        uint64_t each = (transfer.bytes + block.count - 1) >> __popc(block.count - 1);
        uint64_t piece = cd_round_up(each, 128), start = piece * block.index;

        at = start + moved;
        left = cd_window(transfer.bytes, start, piece) - moved;
        begins = !moved;
    }

    /* Also true of a pipe to an absent rank, which prepare() then refuses. */
    CD_INLINE bool can_move()
    {
        const cd_pipe_mark *told = mark(block.descriptor.rank, peer());

        if (is_absent())
            return true;
        slot = peek(&end()->slots);
        uint64_t limit = acquire(sends() ? &told->emptied : &told->filled);

        slots = uint32_t(limit - slot) + (sends() ? CD_PIPE_SLOTS : 0);
        return slots;
    }

    /* The next copy. False after a fault, which it raises. */
    CD_INLINE bool prepare(Move &move)
    {
        if (is_absent()) {
            block.raise(CORDEE_FAULT_MISUSE, block.descriptor.rank, CD_MISUSE_ABSENT);
            return false;
        }
        uint32_t i = uint32_t(slot % CD_PIPE_SLOTS);
        char *data =
            block.descriptor.inboxes[receiver()] + (cd_pipes_at(block.descriptor.ranks, sender()) +
                                                    (block.index * CD_PIPE_SLOTS + i) * slot_bytes);
        char *next = static_cast<char *>(transfer.buffer) + at;

        /* Half the pipe, so that the other end can work on the rest. */
        static_assert(CD_PIPE_SLOTS == 4, "");
        slots = slots > 1 && i + 1 < CD_PIPE_SLOTS && left > slot_bytes ? 2 : 1;
        move = {sends() ? data : next, sends() ? next : data, moving()};
        if (sends() && begins)
            plain_at(signature()) = cd_transfer_signature(&transfer, tag);
        return true;
    }

    /* What check() needs. The copy need not wait for it. */
    CD_INLINE cd_signature load_signature() const
    {
        uint64_t words[4] = {};
        cd_signature sent;

        if (!sends() && begins) {
            peek_pair(signature(), words[0], words[1]);
            peek_pair(reinterpret_cast<const uint64_t *>(signature()) + 2, words[2], words[3]);
        }
        memcpy(&sent, words, sizeof(sent));
        return sent;
    }

    /* False after a fault, which it raises. */
    CD_INLINE bool check(const cd_signature &sent) const
    {
        cd_signature own = cd_transfer_signature(&transfer, tag);

        if (sends() || !begins || cd_signatures_agree(&sent, &own))
            return true;
        if (block.raise(CORDEE_FAULT_MISMATCH, UNJUDGED_PAIR, sender())) {
            block.signatures[0] = sent;
            block.signatures[1] = own;
        }
        return false;
    }

    CD_INLINE uint32_t moving() const
    {
        return uint32_t(cd_least(left, slots * slot_bytes));
    }

    /*
     * True once the piece is through. Even an empty one takes a slot, for its signature. A receiver
     * hands over no data with its slots, so it fences only if others on its rank need that.
     */
    CD_INLINE bool commit(bool receiver_fences)
    {
        cd_pipe_mark *tell = mark(peer(), block.descriptor.rank);

        poke(&end()->slots, slot + slots);
        if (!sends())
            poke(&tell->emptied, slot + slots);
        /* With the barrier, orders the block's copy and that count before all that follows. */
        if (sends() || receiver_fences)
            fence();
        if (sends())
            poke(&tell->filled, slot + slots);
        at += moving();
        left -= moving();
        begins = false;
        return !left;
    }

  private:
    CD_INLINE uint32_t sender() const
    {
        return sends() ? block.descriptor.rank : peer();
    }

    CD_INLINE uint32_t receiver() const
    {
        return sends() ? peer() : block.descriptor.rank;
    }

    CD_INLINE cd_signature *signature() const
    {
        return &mark(receiver(), sender())->signatures[slot % CD_PIPE_SLOTS];
    }
};

/* The whole block, between two barriers. Its warps are dealt out among the moves. */
CD_INLINE void make_moves(const Block &block)
{
    uint32_t left = __ballot_sync(ALL_LANES, lane_id() < 2 * block.descriptor.ranks &&
                                                 block.moves[lane_id() % CD_PAIRS].bytes);
    uint32_t count = __popc(left), shift = (count > 1) + (count > 2) + (count > 4);
    uint32_t warp = threadIdx.x / WARP;
    ThreadSet set = {(warp >> shift) * WARP + lane_id(), uint32_t(CD_MAX_THREADS) >> shift};

#pragma unroll 1
    for (uint32_t i = 0; left; left &= left - 1, i++) {
        const Move &move = block.moves[__ffs(int(left)) - 1];

        if (!((i ^ warp) & ((1u << shift) - 1)))
            copy(move.to, move.from, move.bytes, set);
    }
}

} // namespace cd

#endif
