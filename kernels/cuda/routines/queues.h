/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What the host and the kernels share about sends and receives.
 *
 * A directed pair's transfers pass through its pipes in the order in which the host made them. They
 * are of two kinds, each counted apart: those of a batch, which one kernel runs in the channel's
 * order, and posted ones, which any kernel may move. A transfer's `behind` is how many of the other
 * kind came before it. A replay is made unseen by the host, so it reads that number in
 * cd_pair_totals, and later posts wait for it by an event.
 */
#ifndef CORDEE_KERNELS_CUDA_QUEUES_H
#define CORDEE_KERNELS_CUDA_QUEUES_H

#include "../../rules/command.h"

#define CD_PIPE_BLOCKS 16
#define CD_PIPE_SLOTS 4
#define CD_MOST_SLOT_BYTES (32 * 1024)

#define CD_PAIRS (2 * CORDEE_MAX_GPU_RANKS)

CD_RULE uint32_t cd_pair_of(uint32_t peer, uint32_t sending)
{
    return 2 * peer + sending;
}

/*
 * Half the block cap, so that a batch or a wait, and a kernel that runs beside it, fit in it. A
 * power of two spares each transfer a division.
 */
CD_RULE uint32_t cd_pipe_blocks(uint32_t max_blocks)
{
    uint32_t blocks = CD_PIPE_BLOCKS;

    while (blocks > 1 && 2 * blocks > max_blocks)
        blocks /= 2;
    return blocks;
}

/* What a directed pair's pipes hold together. A transfer moves that much in a round trip. */
#define CD_PAIR_BYTES (1024 * 1024)

CD_RULE uint32_t cd_slot_bytes(uint32_t max_blocks)
{
    uint32_t each = CD_PAIR_BYTES / cd_pipe_blocks(max_blocks) / CD_PIPE_SLOTS;

    return (uint32_t)cd_least(each / 128 * 128, CD_MOST_SLOT_BYTES);
}

/* Counts of transfers wrap at 31 bits. As a `behind`, one has this bit, and 0 means none at all. */
#define CD_COUNTED 0x80000000u

CD_RULE bool cd_counted_to(uint32_t count, uint32_t goal)
{
    return (int32_t)((count - goal) << 1) >= 0;
}

/* A transfer in pinned memory. Only the host writes it. */
struct cd_node {
    struct cd_node *next;  /* on the same pair */
    const uint32_t *ready; /* if it is posted: not 0 once its stream has reached it */
    uint64_t tag;
    struct cd_transfer transfer;
};

/* A list of nodes for each pair. A captured batch that may still grow has its own. */
struct cd_node_lists {
    struct cd_node *first[CD_PAIRS];
};

/* Serials that are this far apart share a word. */
#define CD_SERIALS 256

/* A channel's posted transfers, in pinned memory. */
struct cd_board {
    struct cd_node_lists posted;
    uint32_t urges; /* the monitor keeps raising it while a lingering kernel should stay */
    uint32_t tends; /* its turns with a post ready, which stop while a thread holds the driver */

    /* Kernels write the rest. */
    uint64_t ends[CD_PAIRS][CD_PIPE_BLOCKS]; /* posts that succeeded << 32 | posts that ended */
    uint32_t slots[CD_PAIRS];                /* of block 0's pipe, lately */
    uint32_t lost[CD_PAIRS];     /* a post that can never end, since its peer has closed; or 0 */
    uint32_t waited[CD_SERIALS]; /* the serial of a batch that a stream has begun to wait for */
};

/* One block's end of one pair's pipe, in device memory. */
struct cd_pipe_end {
    uint64_t slots;   /* that have passed through */
    uint64_t batched; /* transfers that have ended, leaving out those of replays */
    uint64_t posts;   /* as in cd_board.ends */
    uint64_t lost;

    /* The rest is the claim holder's. Nobody waits while holding it. */
    uint64_t claim;
    uint64_t phase; /* enum cd_post_phase */
    uint64_t moved;
    const struct cd_node *last; /* the latest post to have begun, and a copy of it */
    uint64_t tag;
    struct cd_transfer transfer;
};

enum cd_post_phase {
    CD_POST_NONE,
    CD_POST_MOVING,
    CD_POST_SPOILT, /* it has moved, but a failed block may have zeroed the buffer meanwhile */
};

/* What a replayed batch has to know of a pair. The host writes it in the channel's order. */
struct cd_pair_totals {
    uint32_t behind;
    uint32_t rejected;
};

#endif
