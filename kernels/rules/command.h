/* SPDX-License-Identifier: Apache-2.0 */
/* A validated call, as every backend and driver receives it. */
#ifndef CORDEE_KERNELS_RULES_COMMAND_H
#define CORDEE_KERNELS_RULES_COMMAND_H

#include "experts.h"
#include "ops.h"
#include "signature.h"
#include "tokens.h"

/* The most that one buffer may hold. It keeps a call's rounds within CD_ROUND_BITS. */
#define CD_MAX_BYTES (UINT64_C(1) << 38)
#define CD_ROUND_BITS 28

enum cd_command_flags {
    CD_ALREADY_FAILED = 1, /* the group is faulted already: only zero the outputs */
    CD_TRIAL = 2,          /* the self-test, which runs while an old fault may still be latched */
    CD_LAUNCHED = 4,       /* counted in cd_port.launched */
    CD_FAR = 8,            /* it deals with another GPU, other memory or a kernel that is running */
    CD_QUEUED = 16,        /* it was submitted behind another, so more are likely to follow */
    CD_SYMMETRIC = 32,     /* a hint: peers could read its input in place */
    CD_EXCEEDS_L2 = 64,    /* a hint: its buffers are too large to stay in the L2 cache */
    CD_NO_EARLY_LAUNCH =
        128,           /* a hint: if it goes in bulk, the next kernel should not start early */
    CD_REPLAYED = 256, /* the host may not see it run, so it finds refusals in device memory */
    CD_ASYNC = 512,    /* these four are the caller's flags */
    CD_UNORDERED = 1024,
    CD_MATCHED = 2048,
    CD_SERIAL = 4096,
    CD_SUBMITTED = 8192, /* it is resident, and its caller does not wait */
    CD_FOLLOWS = 16384,  /* its gate is in host memory, and opens when earlier stream calls end */
    CD_REFUSED = 32768,  /* it stands for a refused call, and is made only in a capture */
};

/* How a channel's executor treats calls. */
enum cd_mode {
    CD_MODE_RUN,
    CD_MODE_FAILED,       /* until the next generation: send nothing, zero the outputs */
    CD_MODE_FAILING,      /* a kernel is writing the latch */
    CD_MODE_MUTED,        /* zero the outputs and succeed */
    CD_MODE_SUSPENDED,    /* a call is a misuse */
    CD_MODE_OTHER_FAILED, /* another channel has failed: its zeros must not be sent from this one */
    CD_MODE_GONE,         /* as failed, but the group is destroyed and its region unmapped */
};

struct cd_command {
    struct cd_signature signature;
    const void *in;
    void *out;          /* in a batch of transfers, the caller's `source` */
    uint64_t bytes;     /* of input */
    uint64_t out_bytes; /* what a failure zeroes at `out` */
    const uint32_t *gate;
    uint32_t *done;
    uint32_t gate_value;
    uint32_t done_value;
    uint64_t timeout;
    uint16_t flags;
    uint16_t operand_bytes; /* how much of cd_operands is in use */
    uint16_t transfers;

    /* The CUDA backend's plan. */
    uint16_t id; /* tells this call's blocks from another's */
    uint8_t algorithm;
    uint8_t parts; /* blocks per row; but see cd_plan_rounds() */
    uint8_t warps;
    uint8_t routine;
    uint32_t slice;   /* bytes of scratch per block and peer */
    uint64_t piece;   /* bytes of a message per block */
    uint64_t longest; /* bytes in the longest share of any rank; 0 if only pairs know */
};

/* What passes between this rank and one peer. Reductions use only `send`: that peer's share. */
struct cd_share {
    const void *send;
    uint64_t send_bytes;
    void *receive;
    uint64_t receive_bytes;
};

#define CD_ANY_PEER UINT8_MAX

struct cd_transfer {
    void *buffer;
    uint64_t bytes;
    uint32_t behind;   /* the CUDA backend's: see queues.h */
    uint16_t rejected; /* transfers refused on this directed pair in this generation */
    uint8_t peer;
    uint8_t sending;
};

/*
 * A put, or a wait for one. Signals count: each side keeps its own tally, so a replayed graph needs
 * no new value, and nobody does a read-modify-write on another's memory. Both words start as 0.
 */
struct cd_signal {
    uint64_t *word;  /* in the waiter's memory: the puts so far. Only that one peer writes it. */
    uint64_t *tally; /* in this rank's memory: the puts, or the waits, that it has made */
    void *target;    /* where a put first copies cd_command.bytes of cd_command.in */
    uint32_t peer;
};

/* A tally's next value. Each generation counts afresh, from above all that came before. */
CD_RULE uint64_t cd_next_tally(uint64_t tally, uint32_t generation)
{
    uint64_t floor = (uint64_t)generation << 44;

    return ((int64_t)(tally - floor) > 0 ? tally : floor) + 1;
}

union cd_operands {
    struct cd_signal signal;
    struct cd_share shares[CORDEE_MAX_RANKS];
    struct cd_transfer transfers[CORDEE_MAX_TRANSFERS];
    struct cd_exchange exchange;
    cordee_norm norm;
    struct cd_experts experts;
};

struct cd_work {
    struct cd_command command;
    union cd_operands operands;
};

static_assert(sizeof(struct cd_command) == CD_RING_WORDS * 4, "a command fills a ring slot");

#define CD_MAX_WINDOWS 32

/*
 * The part of a call's buffers that peers could read in place, were it symmetric. That is the
 * input, unless the input lies in the output. Empty if the call can only be staged.
 */
struct cd_source {
    const char *start;
    uint64_t bytes;
    bool is_output;
};

CD_RULE struct cd_source cd_source_of(const struct cd_command *command, uint32_t rank)
{
    unsigned op = command->signature.op;
    struct cd_source in = {(const char *)command->in, command->bytes, false};
    struct cd_source out = {(const char *)command->out, command->out_bytes, true};

    if (cd_op_has(op, CD_GATHERS | CD_ROOTED)) {
        out.bytes = rank != command->signature.root || in.start == out.start ? command->longest : 0;
        return out;
    }
    if (cd_op_has(op, CD_GATHERS) && (uintptr_t)in.start - (uintptr_t)out.start < out.bytes)
        return out;
    in.is_output = in.start == out.start && cd_op_has(op, CD_WHOLE);
    in.bytes = cd_op_has(op, CD_IN_PLACE) ? in.bytes : 0;
    return in;
}

CD_RULE bool cd_lies_in(struct cd_source source, const char *base, uint64_t bytes)
{
    uint64_t offset = (uintptr_t)source.start - (uintptr_t)base;

    return source.bytes && offset < bytes && source.bytes <= bytes - offset;
}

/* Ranks read in place only if all come to the same number here. */
CD_RULE uint64_t cd_window_token(uint64_t id, struct cd_source source, const char *base)
{
    return cd_mix(cd_mix(cd_mix(0, id), (uint64_t)(source.start - base)), source.is_output);
}

/* A collective in which each pair of ranks has a count of its own. */
CD_RULE bool cd_is_uneven(unsigned op)
{
    return cd_op_has(op, CD_COLLECTIVE | CD_PAIRWISE);
}

CD_RULE uint64_t cd_least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/* How much of `total` lies in the window of `size` that starts at `offset`. */
CD_RULE uint64_t cd_window(uint64_t total, uint64_t offset, uint64_t size)
{
    return total > offset ? cd_least(total - offset, size) : 0;
}

CD_RULE uint64_t cd_ceil_div(uint64_t a, uint64_t b)
{
    return (a + b - 1) / b;
}

CD_RULE uint64_t cd_round_up(uint64_t a, uint64_t multiple)
{
    return cd_ceil_div(a, multiple) * multiple;
}

/* Where, from the start of a peer's source, lie the bytes that it has for this rank. */
CD_RULE uint64_t cd_source_offset(struct cd_source source, const struct cd_share *own,
                                  const struct cd_share *peers)
{
    return (uintptr_t)(source.is_output ? peers->receive : own->send) - (uintptr_t)source.start;
}

/* What a sender and a receiver must agree on. */
CD_RULE struct cd_signature cd_transfer_signature(const struct cd_transfer *transfer, uint64_t tag)
{
    struct cd_signature signature;

    memset(&signature, 0, sizeof(signature));
    signature.op = CORDEE_OP_SENDRECV;
    signature.rejected = transfer->rejected;
    signature.count = transfer->bytes;
    signature.tag = tag;
    return signature;
}

CD_RULE void cd_set_reduction(struct cd_command *command, const void *in, void *out, size_t count,
                              unsigned type, unsigned out_type, unsigned reduction)
{
    command->signature.type = (uint8_t)type;
    command->signature.out_type = (uint8_t)out_type;
    command->signature.reduction = (uint8_t)reduction;
    command->signature.count = count;
    command->in = in;
    command->out = out;
    command->bytes = count * cd_type_size(type);
    command->out_bytes = count * cd_type_size(out_type);
}

#endif
