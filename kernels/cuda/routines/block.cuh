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
        asm volatile("bar.sync 1, %0;" ::"r"(workers()) : "memory");
}

/* One copy in a batch of sends and receives. */
struct Move {
    void *to;
    const void *from;
    uint32_t bytes;
};

/* Lives in shared memory. */
struct Block {
    cd_wiring wiring;
    cd_cursor cursor; /* as it was before the call under way */
    cd_lane *lane;
    uint64_t claimed;
    uint32_t index;
    uint32_t count;
    bool overlaps; /* another call holds the channel */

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
        uint64_t entry = join(id, 1 << 16), word = 0, before = 0;
        uint32_t i = lane_id();

        if (!is_clerk())
            return;
        if (i < WORDS)
            word = peek(i < WIRING ? reinterpret_cast<uint64_t *>(&to->wiring) + i
                                   : &to->cursors[block].sequence + (i - WIRING));
        if (i == 0)
            before = add(&to->claim, entry + 1);
        if (i < WORDS)
            reinterpret_cast<uint64_t *>(this)[i] = word;
        if (i == 0) {
            uint32_t entered = uint32_t(before) >> 16;

            lane = to;
            index = block;
            count = blocks;
            reports = false;
            overlaps = entered ? high(before) != entered * id : before != 0;
            claimed = 1 + (entered + 1 == blocks ? entry * blocks : 0);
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

    /* Blocks that took no part get their cursors advanced by those that did. */
    CD_INLINE void leave(cd_cursor next)
    {
        for (uint32_t block = index + threadIdx.x * count; block < CD_MAX_BLOCKS;
             block += blockDim.x * count)
            lane->cursors[block] = next;
        if (threadIdx.x == 0)
            add(&lane->claim, -claimed);
    }
};

static_assert(offsetof(Block, cursor) == sizeof(cd_wiring), "enter() loads both as one array");

} // namespace cd

#endif
