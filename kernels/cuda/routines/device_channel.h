/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A channel's state in device memory, and the layout of its scratch. The host and the kernels share
 * this file. A change to it needs a new CORDEE_DEVICE_PROTOCOL.
 */
#ifndef CORDEE_KERNELS_CUDA_DEVICE_CHANNEL_H
#define CORDEE_KERNELS_CUDA_DEVICE_CHANNEL_H

#include "queues.h"

#define CD_MAX_BLOCKS 64
#define CD_MAX_THREADS 256

/* Packets carry 32 bits of the sequence number. Their areas are wiped this often, in calls. */
#define CD_SCRUB_PERIOD (UINT64_C(1) << 30)

struct cd_device_window {
    uint64_t id; /* 0 for a free entry; written last */
    uint64_t bytes;
    const char *bases[CORDEE_MAX_GPU_RANKS];
};

/* Where the peers' scratch is. */
enum cd_path {
    CD_PATH_LOCAL, /* all on this GPU */
    CD_PATH_STAGED,
    CD_PATH_LINKS, /* some on others */
    CD_PATH_RING,  /* likewise, and a bulk sum copies to or from one peer at a time */
};

/* How a kernel finds everything else. Graphs hold only its address, so it can change under them. */
struct cd_descriptor {
    char *inboxes[CORDEE_MAX_GPU_RANKS]; /* each rank's scratch for this channel */
    struct cd_port *port;
    const struct cd_alarm *alarm;
    const struct cd_heartbeat *heartbeat;
    uint8_t rank;
    uint8_t ranks; /* absent ones too: plans and the layout of scratch never change */
    uint8_t peers; /* a bit for each other member */
    uint8_t member_count;
    uint32_t member_list;  /* their ranks in ascending order, in 4 bits each */
    uint32_t mode;         /* enum cd_mode; the one field that kernels write */
    uint32_t rejected;     /* cd_refusals.calls, for calls that are CD_REPLAYED */
    uint32_t packet_limit; /* see cd_terms */
    uint8_t fail_stop;
    uint8_t path;  /* enum cd_path */
    uint8_t index; /* among the rank's channels, which lie one after another */
    uint8_t channels;
    uint32_t bulk_bytes; /* per sender and round */
    uint32_t generation;
    const struct cd_device_window *windows; /* CD_MAX_WINDOWS of them, or NULL */
};

CD_RULE uint32_t cd_members_of(const struct cd_descriptor *descriptor)
{
    return descriptor->peers | 1u << descriptor->rank;
}

/* Each block has its own copy, so that none reads what another is about to advance. */
struct __attribute__((aligned(16))) cd_cursor {
    uint64_t sequence; /* of the last collective */
    uint64_t calls;    /* so far, of any kind */
};

#define CD_RELAY_SLOTS 4
#define CD_OPERAND_BYTES (CORDEE_MAX_TRANSFERS * sizeof(struct cd_transfer))

struct cd_device_channel {
    struct cd_descriptor descriptor;
    struct cd_cursor cursors[CD_MAX_BLOCKS];

    /* From here to the log, each generation starts from zero. */
    uint64_t claim CD_LINE;     /* which call holds the channel: see block.cuh */
    uint64_t next_look CD_LINE; /* when a waiting thread may next read the region */
    uint64_t beat;              /* the watchdog's, as last read */
    uint64_t beat_seen;         /* when it was first read as that */
    uint32_t put_blocks;        /* that have done their part of a put */
    uint32_t zeroed;            /* a call has zeroed its outputs, and so will every later one */
    struct cd_pair_totals pair_totals[CD_PAIRS] CD_LINE;
    struct cd_pipe_end pipe_ends[CD_PIPE_BLOCKS][CD_PAIRS] CD_LINE;
    uint32_t shifts[CD_PIPE_BLOCKS]; /* lingering progress kernels that have begun */

    struct cd_log log CD_LINE;

    uint32_t dismissals[CD_SERIALS]; /* see cd_progress */
    uint64_t *waited; /* when any of the process's calls on this GPU was last in a long wait */
    uint32_t pace;    /* ns for a MiB over the link */

    /* The resident kernel's: see resident.cu. */
    struct {
        uint64_t tally CD_LINE;
        uint64_t words[CD_RING_WORDS] CD_LINE;
        uint64_t operands[CD_OPERAND_BYTES / 8];
    } relay[CD_RELAY_SLOTS];
};

/* What one block tells its twin on another rank, in packets. */
struct cd_mark {
    uint64_t signature[8] CD_LINE;
    uint64_t offer[2];    /* the symmetric buffer that the twin may read in place, or 0 */
    uint64_t dispatch[2]; /* the one that its combine answers */
    uint64_t read;        /* it has finished reading the twin's */
    uint64_t flag;        /* rounds of bulk data that are complete */
};

/* What one block tells its twin about their pipes. */
struct cd_pipe_mark {
    uint64_t filled CD_LINE; /* slots of the pipe to the twin */
    uint64_t emptied;        /* slots of the pipe from the twin */
    struct cd_signature signatures[CD_PIPE_SLOTS] CD_LINE;
};

#define CD_PACKET_BYTES (1408 * 1024) /* per sender and parity, half of it data */
/* Per round, over all senders. With the odd part, rounding costs 16 MiB no further round. */
#define CD_BULK_BYTES ((8 * 1024 + 64) * 1024)
#define CD_LEAN_BULK_BYTES ((2 * 1024 + 32) * 1024)

/*
 * One rank's scratch for one channel. Peers write it and the owner reads it. After this come
 *
 *     packets[parity][sender]
 *     pipes[sender][block][slot]
 *     bulk[parity][block][parity of the round][sender, leaving out the owner]
 *
 * where parity is the call's. No area is ever used for another's kind of data.
 */
struct cd_inbox {
    uint64_t quit[CORDEE_MAX_GPU_RANKS]; /* that rank has failed: its buffers may have changed */
    struct cd_pipe_mark pipe_marks[CORDEE_MAX_GPU_RANKS][CD_PIPE_BLOCKS];
    struct cd_mark marks[2][CORDEE_MAX_GPU_RANKS][CD_MAX_BLOCKS];
};

CD_RULE uint32_t cd_packets_at(uint32_t ranks, uint32_t parity, uint32_t sender)
{
    return (uint32_t)sizeof(struct cd_inbox) + (parity * ranks + sender) * CD_PACKET_BYTES;
}

/* A block's part of one sender's packets. It depends on the grid alone, never on the message. */
CD_RULE uint32_t cd_packet_slice(uint32_t blocks)
{
    return CD_PACKET_BYTES / blocks / 128 * 128;
}

CD_RULE uint32_t cd_pipes_at(uint32_t ranks, uint32_t sender)
{
    return cd_packets_at(ranks, 2, 0) + sender * CD_PAIR_BYTES;
}

CD_RULE uint32_t cd_bulk_at(uint32_t ranks, uint32_t bulk_bytes, uint32_t parity)
{
    return cd_pipes_at(ranks, ranks) + parity * 2 * (ranks - 1) * bulk_bytes;
}

CD_RULE uint32_t cd_inbox_bytes(uint32_t ranks, uint32_t bulk_bytes)
{
    return cd_bulk_at(ranks, bulk_bytes, 2);
}

static_assert(sizeof(struct cd_descriptor) == 128, "half a warp loads it at once");
static_assert(sizeof(struct cd_exchange) <= CD_OPERAND_BYTES &&
                  sizeof(struct cd_experts) <= CD_OPERAND_BYTES &&
                  CORDEE_MAX_GPU_RANKS * sizeof(struct cd_share) <= CD_OPERAND_BYTES,
              "every operation's operands fit a relay slot");

#endif
