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
    const uint32_t pair;
    cd_transfer transfer = {};
    uint64_t tag = 0;
    uint64_t at = 0, left = 0; /* in its buffer, for this block */
    uint64_t slot = 0;

    CD_INLINE explicit Pipe(Block &block) : block(block), pair(lane_id() % CD_PAIRS)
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
        uint64_t piece = cd_piece(transfer.bytes, block.count), start = piece * block.index;

        at = start + moved;
        left = cd_window(transfer.bytes, start, piece) - moved;
    }

    CD_INLINE uint32_t slot_bytes() const
    {
        return uint32_t(cd_least(left, CD_PIPE_BYTES));
    }

    /* Also true of a pipe to an absent rank, which prepare() then refuses. */
    CD_INLINE bool can_move()
    {
        const cd_pipe_mark *told = mark(block.descriptor.rank, peer());

        if (is_absent())
            return true;
        slot = peek(&end()->slots);
        return sends() ? slot - acquire(&told->emptied) < CD_PIPE_SLOTS
                       : acquire(&told->filled) != slot;
    }

    /* The next slot's copy. False after a fault, which it raises. */
    CD_INLINE bool prepare(Move &move)
    {
        if (is_absent()) {
            block.raise(CORDEE_FAULT_MISUSE, block.descriptor.rank, CD_MISUSE_ABSENT);
            return false;
        }
        uint32_t i = uint32_t(slot % CD_PIPE_SLOTS), rank = block.descriptor.rank;
        uint32_t sender = sends() ? rank : peer(), receiver = sends() ? peer() : rank;
        char *data = block.descriptor.inboxes[receiver] +
                     cd_pipe_at(block.descriptor.ranks, sender, block.index, i);
        char *next = static_cast<char *>(transfer.buffer) + at;
        cd_signature own = cd_transfer_signature(&transfer, tag);
        cd_signature *sent = &mark(receiver, sender)->signatures[i];

        if (sends()) {
            *sent = own;
        } else if (!cd_signatures_agree(sent, &own)) {
            if (block.raise(CORDEE_FAULT_MISMATCH, UNJUDGED_PAIR, sender)) {
                block.signatures[0] = *sent;
                block.signatures[1] = own;
            }
            return false;
        }
        move = {sends() ? data : next, sends() ? next : data, slot_bytes()};
        return true;
    }

    /* True once the piece is through. Even an empty one takes a slot, for its signature. */
    CD_INLINE bool commit()
    {
        cd_pipe_mark *tell = mark(peer(), block.descriptor.rank);

        poke(&end()->slots, slot + 1);
        /* With the barrier, orders the block's copy and that count before all that follows. */
        fence();
        poke(sends() ? &tell->filled : &tell->emptied, slot + 1);
        at += slot_bytes();
        left -= slot_bytes();
        return !left;
    }
};

/* The whole block, between two barriers. */
CD_INLINE void make_moves(const Block &block)
{
    for (uint32_t pair = 0; pair < 2 * block.descriptor.ranks; pair++) {
        const Move &move = block.moves[pair];

        if (move.bytes)
            copy(move.to, move.from, move.bytes, all_threads());
    }
}

} // namespace cd

#endif
