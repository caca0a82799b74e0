/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A block's hold on a channel. A block talks only to its twins, the blocks of the same index on the
 * other ranks, through scratch that is theirs alone, so a call needs no barrier across its grid.
 *
 * The last warp is the clerk: it deals with the channel, signatures and flags. The rest are
 * workers.
 */
#ifndef CORDEE_KERNELS_CUDA_BLOCK_CUH
#define CORDEE_KERNELS_CUDA_BLOCK_CUH

#include "access.cuh"

namespace cd
{

CD_INLINE uint32_t workers()
{
    return blockDim.x - WARP;
}

CD_INLINE bool is_clerk()
{
    return threadIdx.x >= workers();
}

CD_INLINE uint32_t lane_id()
{
    return threadIdx.x % WARP;
}

/* A barrier that does not wait for the clerk, who may be waiting for a peer. */
CD_INLINE void sync_workers()
{
    if (!is_clerk())
        sync_some(workers());
}

/* One copy in a batch of sends and receives. */
struct Move {
    void *to;
    const void *from;
    uint32_t bytes;
};

/* Lives in shared memory. */
struct alignas(16) Block {
    cd_wiring wiring;
    cd_cursor cursor; /* as it was before the call under way */
    cd_lane *lane;
    uint64_t entry; /* what it added to the claim word */
    uint32_t index;
    uint32_t count;
    uint32_t entered; /* blocks of its call that came before it */
    bool overlaps;    /* another call holds the channel */

    /* Set if this block was the first to fail, and so owes the region a latch. */
    bool reports;
    uint8_t kind, culprit, other;

    cd_signature signatures[MAX_RANKS];
    const char *sources[MAX_RANKS]; /* peers' buffers, where they are read in place */
    union {
        cd_share shares[MAX_RANKS];
        Move moves[CORDEE_MAX_TRANSFERS];
    };

    /*
     * The claim word counts the blocks that run (bits 0 to 15) and that have entered (16 to 31),
     * and sums the call ids of the latter. The last block to enter takes the entries away as it
     * leaves, so the word is not 0 from a call's first entry to its last exit, and any block of
     * another call finds the wrong sum.
     *
     * The clerk does this, so that the workers' first loads overlap it. A barrier must follow.
     */
    CD_INLINE void enter(cd_lane *to, uint32_t block, uint32_t blocks, uint32_t id)
    {
        constexpr uint32_t WIRING = sizeof(cd_wiring) / 8, WORDS = WIRING + sizeof(cd_cursor) / 8;
        uint32_t i = lane_id();

        if (!is_clerk())
            return;
        uint64_t word =
            peek(reinterpret_cast<uint64_t *>(to) + (i < WIRING ? i : WIRING + 2 * block + i % 2));
        uint64_t before = fetch_add_if(i == 0, &to->claim + i, join(id, 1 << 16) + 1);

        if (i == 0) {
            lane = to;
            entry = join(id, 1 << 16);
            index = block;
            count = blocks;
            reports = false;
        }
        if (i < WORDS)
            reinterpret_cast<uint64_t *>(this)[i] = word;
        if (i == 0) {
            uint32_t earlier = uint32_t(before) >> 16;

            entered = earlier;
            overlaps = (high(before) != earlier * id) | (uint32_t(before) - 1 < 0xffff);
        }
    }

    /*
     * Ends every wait on the channel. Any thread may call it, and the first one's block reports the
     * failure once its call has ended. CORDEE_OK gives way to the group's fault. True for the
     * first.
     */
    CD_INLINE bool raise(cordee_status fault, uint32_t blamed = 0, uint32_t second = 0)
    {
        if (atomicCAS(&lane->wiring.mode, wiring.mode, CD_MODE_FAILING) != wiring.mode)
            return false;
        kind = uint8_t(fault);
        culprit = uint8_t(blamed);
        other = uint8_t(second);
        return reports = true;
    }

    /* The clerk. Blocks that took no part get their cursors advanced by those that did. */
    CD_INLINE void leave(cd_cursor next)
    {
        uint32_t first = index + lane_id() * count, second = first + WARP * count;
        cd_lane *from = lane;

        __builtin_assume(__isGlobal(from));
        if (first < CD_MAX_BLOCKS)
            from->cursors[first] = next;
        if (second < CD_MAX_BLOCKS)
            from->cursors[second] = next;
        if (lane_id() == 0)
            add(&from->claim + lane_id(), -(1 + select(entered + 1 == count, entry * count, 0)));
    }
};

static_assert(offsetof(Block, cursor) == sizeof(cd_wiring) &&
                  offsetof(cd_lane, cursors) == sizeof(cd_wiring),
              "enter() loads both as one array");
static_assert(CD_MAX_BLOCKS <= 2 * WARP, "leave() writes two cursors a lane");

} // namespace cd

#endif
