/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Choosing a call's grid and algorithm. It uses only what all ranks agree on, and runs on the host
 * for the stream and resident drivers and in the caller's kernel for the device driver.
 */
#ifndef CORDEE_KERNELS_CUDA_PLAN_H
#define CORDEE_KERNELS_CUDA_PLAN_H

#include "../../rules/fp8.h"
#include "device_channel.h"

enum cd_algorithm {
    CD_PACKETS,         /* one shot */
    CD_PACKETS_TWICE,   /* two shots */
    CD_PACKETS_OR_PULL, /* read in place if all can; else two shots, or one for two ranks */
    CD_BULK,
    CD_WIDE, /* the norm, with several blocks to a row */
    CD_WIDE_TWICE,
};

/* Which routine runs a command. Each has a kernel, and the first four have one for every sum. */
enum cd_routine {
    CD_ROUTINE_SMALL_SUM,
    CD_ROUTINE_BULK_SUM,
    CD_ROUTINE_HUGE_SUM,
    CD_ROUTINE_WIDE_NORM,
    CD_ROUTINE_OFFERS,
    CD_ROUTINE_MARKOV,
    CD_ROUTINE_LOGITS,
    CD_ROUTINE_REDUCE,
    CD_ROUTINE_MOVE,
    CD_ROUTINE_TRANSFER,
    CD_ROUTINE_SMALL_TRANSFER,
    CD_ROUTINE_OTHER, /* those after it are the extra families' */
    CD_ROUTINE_DISPATCH,
    CD_ROUTINE_COMBINE,
    CD_ROUTINE_SMALL_DISPATCH,
    CD_ROUTINE_SMALL_COMBINE,
    CD_ROUTINE_DECODE_FP8,
    CD_ROUTINE_WIDE_FP8,
    CD_ROUTINE_TALL_FP8,
    CD_ROUTINES
};

/* X(most ranks, type, its name) for every sum, in the order of cd_sum_index(). */
#define CD_EACH_TYPE(X, ranks)                                                                     \
    X(ranks, CORDEE_F32, f32) X(ranks, CORDEE_F16, f16) X(ranks, CORDEE_BF16, bf16)
#define CD_EACH_SUM(X) CD_EACH_TYPE(X, 2) CD_EACH_TYPE(X, 4) CD_EACH_TYPE(X, 8)
#define CD_SUMS 9

CD_RULE unsigned cd_sum_index(uint32_t ranks, unsigned type)
{
    return 3 * ((ranks > 2) + (ranks > 4)) + (type == CORDEE_F16) + 2 * (type == CORDEE_BF16);
}

/* The bounds of cd_terms.packet_limit. */
#define CD_LEAST_PACKET_LIMIT (16 * 1024)
#define CD_MOST_PACKET_LIMIT (384 * 1024)
/* In a block's piece. Beyond it, a data thread's many small steps cost more than flags. */
#define CD_MOST_PACKET_PIECE (24 * 1024)
/* Up to so many ranks, reading all of each peer's input moves no more than packets do. */
#define CD_MOST_PULLERS 4
/* Polling host memory is slow, and each poll takes bandwidth from the data. */
#define CD_STAGED_PACKET_LIMIT 2048

/* Of a bulk sum, over all blocks. Longer ones save flags, but leave more scratch out of L2. */
#define CD_MOST_STRETCH CD_BULK_BYTES

/* Of a block's stretch for each peer, through host memory: see stagger(). */
#define CD_STAGED_SHARE (8 * 1024)

/* The most of a transfer that one warp copies sooner than a block is steered to. */
#define CD_SMALL_PIECE (12 * 1024)

/* Blocks drift apart, so many of them would write to all peers at once after all. */
#define CD_RING_BLOCKS 4

/* The most chunks of a row that one warp keeps in registers. */
#define CD_WIDE_DEPTH 3

/* The kernel that normalises many rows: the chunks that a warp holds, and the largest block. */
#define CD_ROW_DEPTH 4
#define CD_ROW_THREADS 1024

/* Rows to a block. A grid of one block ends sooner, and markov takes two warps a row. */
#define CD_EXCHANGE_ROWS 4
#define CD_MARKOV_WARPS (2 * CD_EXCHANGE_ROWS)

#define CD_MARKOV_THREADS (32 * (CD_MARKOV_WARPS + 1))

/* Small sums need fewer registers than the rest, and use the room for more warps. */
#define CD_SMALL_SUM_THREADS(ranks) ((ranks) > 4 ? 384 : 512)

#define CD_DATA_WARPS (CD_MAX_THREADS / 32 - 1)
/* As a wish for data warps. */
#define CD_ALL_WARPS 31

/* The most in a block of the routine's kernel. */
CD_RULE uint32_t cd_threads_of(enum cd_routine routine, uint32_t ranks)
{
    switch (routine) {
    case CD_ROUTINE_SMALL_SUM:
        return CD_SMALL_SUM_THREADS(ranks);
    case CD_ROUTINE_MARKOV:
        return CD_MARKOV_THREADS;
    default:
        return CD_MAX_THREADS;
    }
}

CD_RULE bool cd_is_plain_sum(const struct cd_signature *signature)
{
    return signature->reduction == CORDEE_SUM && cd_is_fp32(signature->type);
}

/* One that the specialised routines can take: its buffers are whole, aligned units. */
CD_RULE bool cd_is_aligned_sum(const struct cd_command *command, bool bulk)
{
    uint64_t bits =
        (uintptr_t)command->in | (uintptr_t)command->out | command->bytes | command->piece;

    return cd_is_plain_sum(&command->signature) &&
           !(bulk ? (bits | command->out_bytes) % 16 : bits % 8);
}

CD_RULE bool cd_is_wide(const struct cd_command *command)
{
    return command->algorithm == CD_WIDE || command->algorithm == CD_WIDE_TWICE;
}

/* What a rank may offer its peers to read. A pull writes results at once, so not its output. */
CD_RULE struct cd_source cd_offered_source(const struct cd_command *command, uint32_t rank)
{
    struct cd_source source = cd_source_of(command, rank);

    source.bytes = source.is_output && command->algorithm != CD_BULK ? 0 : source.bytes;
    return source;
}

CD_RULE bool cd_is_aligned_norm(const cordee_norm *norm)
{
    return !(((uintptr_t)norm->in | (uintptr_t)norm->residual | (uintptr_t)norm->weight |
              (uintptr_t)norm->residual_out | (uintptr_t)norm->out | cd_norm_row_bytes(norm)) &
             7);
}

CD_RULE bool cd_is_aligned_fp8(const cordee_norm *norm)
{
    return cd_is_aligned_norm(norm) && !(((uintptr_t)norm->in | cd_norm_row_bytes(norm)) % 16) &&
           !((uintptr_t)norm->q % 4);
}

/* Whether there are rows, and a block of that kernel can hold each. */
CD_RULE bool cd_can_hold_rows(const cordee_norm *norm)
{
    return cd_is_aligned_norm(norm) && norm->rows - 1 < INT32_MAX &&
           cd_norm_chunks(norm) - 1 < CD_ROW_DEPTH * CD_ROW_THREADS / 32;
}

/* Where a norm with FP8 leaves r for that kernel, or NULL if it must finish by itself. */
CD_RULE void *cd_fp8_rows(const cordee_norm *norm)
{
    void *rows = norm->residual_out ? norm->residual_out : norm->out;
    bool is_aligned =
        cd_is_aligned_fp8(norm) && !(((uintptr_t)rows | (uintptr_t)norm->residual) % 16);

    return norm->type != CORDEE_F32 && is_aligned && cd_can_hold_rows(norm) ? rows : NULL;
}

CD_RULE bool cd_is_aligned_dispatch(const struct cd_experts *x)
{
    const cordee_routing *r = &x->routing;

    return !(((uintptr_t)r->payloads[0] | (uintptr_t)r->payloads[1] |
              (uintptr_t)r->out_payloads[0] | (uintptr_t)r->out_payloads[1] |
              x->plan.payload_bytes[0] | x->plan.payload_bytes[1]) %
             CD_UNIT);
}

CD_RULE bool cd_is_aligned_combine(const struct cd_command *command, const struct cd_experts *x)
{
    return !(((uintptr_t)command->in | (uintptr_t)command->out | cd_combined_bytes(x)) % CD_UNIT);
}

/* A block's part of a message. Whole cache lines, which keeps a cast output aligned too. */
CD_RULE uint64_t cd_piece(uint64_t bytes, uint32_t blocks)
{
    return cd_round_up(cd_ceil_div(bytes, blocks), 128);
}

/* What a plan depends on, beside the command. Not the members, since a graph outlives a shrink. */
struct cd_terms {
    uint32_t ranks;
    uint32_t max_blocks;
    uint32_t bulk_bytes;
    uint32_t packet_limit; /* the most that a rank sends in one shot of packets, over all peers */
    uint32_t bulk_blocks;  /* enough to fill the link; more would only take SMs from the caller */
    bool staged;
    bool fixed;          /* the grid is the caller's: exactly max_blocks */
    uint32_t slot_bytes; /* of a pipe */
};

/*
 * Packets double the bytes and save a flag, so they win up to what the link moves in a flag's time.
 * The SM budget is for one peer's share and for the link alone, but a block serves every peer, and
 * reads or writes three bytes of its own GPU's for each that it sends.
 */
CD_RULE void cd_fit_terms(struct cd_terms *terms, const struct cd_link *link)
{
    uint64_t bytes = cd_least((uint64_t)link->latency * link->speed / 1000, CD_MOST_PACKET_LIMIT);
    uint64_t blocks = link->in_ring ? CD_RING_BLOCKS : (uint64_t)4 * terms->ranks * link->sm_budget;

    terms->packet_limit = bytes < CD_LEAST_PACKET_LIMIT ? CD_LEAST_PACKET_LIMIT : (uint32_t)bytes;
    if (terms->staged)
        terms->packet_limit = CD_STAGED_PACKET_LIMIT;
    terms->bulk_blocks = (uint32_t)cd_least(blocks ? blocks : CD_MAX_BLOCKS, terms->max_blocks);
}

CD_RULE uint32_t cd_blocks_for(const struct cd_terms *terms, uint64_t work, uint32_t per_block)
{
    if (terms->fixed)
        return terms->max_blocks;
    return work ? (uint32_t)cd_least(cd_ceil_div(work, per_block), terms->max_blocks) : 1;
}

CD_RULE void cd_set_grid(struct cd_command *command, const struct cd_terms *terms,
                         enum cd_algorithm algorithm, uint32_t blocks, uint64_t piece,
                         uint64_t data_warps)
{
    command->signature.blocks = (uint8_t)blocks;
    command->algorithm = (uint8_t)algorithm;
    command->parts = 1;
    command->piece = piece;
    command->slice =
        algorithm == CD_BULK ? terms->bulk_bytes / blocks / 128 * 128 : cd_packet_slice(blocks);
    command->warps = (uint8_t)(1 + (data_warps ? cd_least(data_warps, CD_ALL_WARPS) : 1));
}

/* A piece in whole rows of `row` bytes, or in whole lines if that is 0. */
CD_RULE uint64_t cd_piece_of_rows(uint64_t bytes, uint32_t blocks, uint32_t row)
{
    return row ? cd_ceil_div(bytes / row, blocks) * row : cd_piece(bytes, blocks);
}

/*
 * A bulk all-reduce's stretches, all alike: `longest` is a rank's share of one. A block's area
 * holds a share from each peer and a result, or for two ranks two whole stretches. Reading in place
 * needs only two results, and so makes one stretch of `parts`.
 */
CD_RULE void cd_plan_rounds(struct cd_command *command, const struct cd_terms *terms)
{
    uint32_t ranks = terms->ranks, half = (ranks > 2 ? ranks - 1 : 1) * command->slice;
    uint32_t stretch = (uint32_t)cd_least(ranks > 2 ? 2 * half : half,
                                          CD_MOST_STRETCH / command->signature.blocks);
    uint64_t most = stretch / (ranks > 2 ? ranks : 2) / 128 * 128, parts = half / (uint32_t)most;

    most = terms->staged ? cd_least(most, CD_STAGED_SHARE) : most;
    uint64_t rounds = command->piece ? cd_ceil_div(command->piece, most * ranks) : 1;

    command->longest = cd_round_up(cd_ceil_div(command->piece, rounds * ranks), 128);
    command->parts = (uint8_t)cd_least(rounds, parts);
    /* The device driver plans for the transport of the moment, and the host for the first. */
    command->signature.params ^= command->longest << 16;
}

/* A message of which each peer gets `bytes`. `splits` if two shots can stand in for that. */
CD_RULE void cd_plan_message(struct cd_command *command, const struct cd_terms *terms,
                             uint64_t bytes, bool splits, uint32_t row)
{
    uint32_t blocks = cd_blocks_for(terms, bytes, row ? row : 1024);
    uint64_t piece = cd_piece_of_rows(bytes, blocks, row);
    bool once = bytes * (terms->ranks > 1 ? terms->ranks - 1 : 1) <= terms->packet_limit;
    bool longer = splits && terms->ranks > 1 && !terms->staged &&
                  bytes <= 2 * terms->packet_limit && piece <= CD_MOST_PACKET_PIECE;

    if ((once || longer) && 2 * cd_round_up(piece, 8) <= cd_packet_slice(blocks)) {
        enum cd_algorithm other =
            terms->ranks > CD_MOST_PULLERS ? CD_PACKETS_TWICE : CD_PACKETS_OR_PULL;

        cd_set_grid(command, terms, once ? CD_PACKETS : other, blocks, piece,
                    cd_ceil_div(piece, 256));
        return;
    }
    blocks = (uint32_t)cd_least(cd_blocks_for(terms, bytes, row ? row : 8192), terms->bulk_blocks);
    cd_set_grid(command, terms, CD_BULK, blocks, cd_piece_of_rows(bytes, blocks, row),
                CD_ALL_WARPS);
    if (splits)
        cd_plan_rounds(command, terms);
}

/*
 * A family's plan sets the grid, and gives the routine. Unlike the rest, that may differ between
 * ranks, since it depends on addresses.
 */
#define CD_PLAN(family)                                                                            \
    CD_RULE enum cd_routine cd_plan_##family(                                                      \
        struct cd_command *command, const union cd_operands *operands __attribute__((unused)),     \
        const struct cd_terms *terms)

CD_PLAN(barrier)
{
    cd_plan_message(command, terms, 0, true, 0);
    return CD_ROUTINE_SMALL_SUM;
}

CD_RULE enum cd_routine cd_sum_routine(const struct cd_command *command)
{
    bool bulk = command->algorithm == CD_BULK;
    bool pulls = command->algorithm == CD_PACKETS_OR_PULL && command->flags & CD_SYMMETRIC;

    if (!cd_is_aligned_sum(command, bulk || pulls))
        return CD_ROUTINE_OTHER;
    if (bulk && command->flags & CD_EXCEEDS_L2)
        return CD_ROUTINE_HUGE_SUM;
    return bulk || pulls ? CD_ROUTINE_BULK_SUM : CD_ROUTINE_SMALL_SUM;
}

CD_PLAN(sum)
{
    cd_plan_message(command, terms, command->bytes, true, 0);
    return cd_sum_routine(command);
}

CD_PLAN(norm)
{
    const cordee_norm *norm = &operands->norm;
    uint32_t chunks = cd_norm_chunks(norm);
    uint64_t parts =
        command->bytes && !terms->staged
            ? cd_least(cd_least(terms->max_blocks / norm->rows, 32), cd_ceil_div(chunks, 4))
            : 0;
    bool twice = terms->ranks > 2 && command->bytes * (terms->ranks - 1) > terms->packet_limit;

    if (parts && chunks <= parts * CD_DATA_WARPS * CD_WIDE_DEPTH &&
        command->bytes <= 2 * terms->packet_limit) {
        uint64_t each = cd_ceil_div(chunks, parts), depth = cd_ceil_div(each, CD_DATA_WARPS);

        parts = cd_ceil_div(chunks, each);
        cd_set_grid(command, terms, twice ? CD_WIDE_TWICE : CD_WIDE, (uint32_t)(norm->rows * parts),
                    each, cd_ceil_div(each, depth));
        command->parts = (uint8_t)parts;
        return cd_is_aligned_norm(norm) ? CD_ROUTINE_WIDE_NORM : CD_ROUTINE_OTHER;
    }
    cd_plan_message(command, terms, command->bytes, true, cd_norm_row_bytes(norm));
    command->warps = CD_DATA_WARPS + 1;
    return CD_ROUTINE_OTHER;
}

/*
 * On a stream, a norm of many rows can be a sum's kernel and then one that waits for no peer, and
 * so may have the whole GPU. Peers see no difference.
 */
CD_RULE void cd_plan_sum_of_norm(struct cd_command *command, const cordee_norm *norm,
                                 const struct cd_terms *terms)
{
    enum cd_routine routine = cd_sum_routine(command);

    if (routine == CD_ROUTINE_OTHER || !cd_can_hold_rows(norm))
        return;
    command->routine = (uint8_t)routine;
    command->warps = (uint8_t)(cd_threads_of(routine, terms->ranks) / 32);
    command->operand_bytes = 0;
}

CD_PLAN(tokens)
{
    const cordee_tokens *tokens = &operands->exchange.tokens;
    bool markov = command->signature.op == CORDEE_OP_MARKOV;
    bool logits = command->signature.op == CORDEE_OP_LOGITS;
    uint32_t blocks = cd_blocks_for(terms, tokens->rows, logits ? 1 : CD_EXCHANGE_ROWS), parts = 1;
    uint64_t rows = cd_ceil_div(tokens->rows, blocks);

    /* A caller's kernel has no barrier between calls, so its blocks keep to their own scratch. */
    if (logits && !terms->fixed)
        parts =
            (uint32_t)cd_least(terms->max_blocks / blocks,
                               cd_ceil_div((uint64_t)tokens->vocab, (uint64_t)terms->ranks * 4096));
    /* A warp merges a row's offers, one to a lane. */
    parts = (uint32_t)cd_least(parts, 32 / terms->ranks);
    cd_set_grid(command, terms, CD_PACKETS, blocks * parts, rows,
                logits ? CD_ALL_WARPS : rows << markov);
    command->parts = (uint8_t)parts;
    return logits ? CD_ROUTINE_LOGITS : (markov ? CD_ROUTINE_MARKOV : CD_ROUTINE_OFFERS);
}

CD_PLAN(reduce)
{
    cd_plan_message(command, terms, command->longest, false, 0);
    return CD_ROUTINE_REDUCE;
}

/* Where no rank knows the others' sizes, the grid cannot depend on them. */
CD_PLAN(move)
{
    if (cd_is_uneven(command->signature.op))
        cd_set_grid(command, terms, CD_BULK, terms->max_blocks, 0, CD_DATA_WARPS);
    else
        cd_plan_message(command, terms, command->longest, false, 0);
    return CD_ROUTINE_MOVE;
}

CD_PLAN(transfer)
{
    uint32_t blocks = cd_pipe_blocks(terms->max_blocks), pairs = 0;
    bool is_small = command->transfers && command->transfers <= CD_DATA_WARPS;

    cd_set_grid(command, terms, CD_BULK, blocks, 0, CD_DATA_WARPS);
    command->slice = terms->slot_bytes;
    for (uint32_t i = 0; is_small && i < command->transfers; i++) {
        const struct cd_transfer *transfer = &operands->transfers[i];
        uint32_t pair = 1u << cd_pair_of(transfer->peer, transfer->sending);

        is_small = !(pairs & pair) && cd_piece(transfer->bytes, blocks) <= CD_SMALL_PIECE;
        pairs |= pair;
    }
    return is_small ? CD_ROUTINE_SMALL_TRANSFER : CD_ROUTINE_TRANSFER;
}

static_assert(CD_SMALL_PIECE <= CD_PAIR_BYTES / CD_PIPE_BLOCKS / CD_PIPE_SLOTS, "it fits a slot");

CD_PLAN(signal)
{
    uint32_t blocks = cd_blocks_for(terms, command->bytes, 32 * 1024);

    cd_set_grid(command, terms, CD_BULK, blocks, cd_piece(command->bytes, blocks),
                cd_ceil_div(command->bytes, 512));
    return CD_ROUTINE_OTHER;
}

/*
 * Gives each block `longest` tokens and a `piece` of their rows, so that `parts` blocks share a
 * token. False if that takes more than one round.
 */
CD_RULE bool cd_set_tiles(struct cd_command *command, const struct cd_terms *terms,
                          enum cd_algorithm algorithm, uint32_t blocks, uint32_t slots,
                          struct cd_cargo cargo)
{
    uint64_t each = slots ? cd_ceil_div(slots, blocks) : 1;
    uint64_t groups = slots ? cd_ceil_div(slots, each) : 1;
    uint64_t piece = cd_piece(cargo.row, (uint32_t)(blocks / groups));
    uint64_t parts = cd_ceil_div(cargo.row, piece);

    cd_set_grid(command, terms, algorithm, (uint32_t)(groups * parts), piece, CD_ALL_WARPS);
    command->parts = (uint8_t)parts;
    command->longest = each;
    return cargo.preface + each * (cargo.label + cargo.copies * piece) <=
           command->slice / (algorithm == CD_BULK ? 1 : 2);
}

/*
 * Only the device knows where tokens go, so this counts on as many rows as a token can have. True
 * if the routines for a few tokens can take the call. Those stay ahead of bulk for longer, since a
 * round in bulk takes four trips: a fence, a flag, a label and a pull.
 */
CD_RULE bool cd_plan_tiles(struct cd_command *command, const struct cd_terms *terms,
                           const struct cd_experts *x, struct cd_cargo cargo)
{
    uint32_t slots = x->routing.slots;
    uint64_t bytes = (uint64_t)slots * cargo.row;
    uint64_t rows = cd_least((uint64_t)(terms->ranks - 1) * cargo.copies, x->plan.picks);
    uint32_t blocks = cd_blocks_for(terms, bytes, 512);
    bool is_few = !cd_is_by_expert(x) && slots && slots <= blocks;

    if (bytes * rows <= (uint64_t)terms->packet_limit * (is_few ? 4 : 1) &&
        cd_set_tiles(command, terms, CD_PACKETS, blocks, slots, cargo))
        return is_few;
    /* A round must have room for some of each row. */
    uint32_t most = terms->bulk_bytes / (cargo.preface + cargo.label + cargo.copies * 256);

    blocks =
        (uint32_t)cd_least(cd_blocks_for(terms, bytes, 2048), cd_least(most, terms->bulk_blocks));
    cd_set_tiles(command, terms, CD_BULK, blocks, slots, cargo);
    return false;
}

CD_PLAN(dispatch)
{
    const struct cd_experts *x = &operands->experts;

    return cd_plan_tiles(command, terms, x, cd_dispatch_cargo(x)) && cd_is_aligned_dispatch(x)
               ? CD_ROUTINE_SMALL_DISPATCH
               : CD_ROUTINE_DISPATCH;
}

CD_PLAN(combine)
{
    const struct cd_experts *x = &operands->experts;

    return cd_plan_tiles(command, terms, x, cd_combine_cargo(x)) &&
                   cd_is_aligned_combine(command, x)
               ? CD_ROUTINE_SMALL_COMBINE
               : CD_ROUTINE_COMBINE;
}

/* With many rows, a block's `piece` counts rows, and its slice holds one or more. */
CD_PLAN(fp8)
{
    const cordee_norm *norm = &operands->norm;

    cd_plan_norm(command, operands, terms);
    if (cd_is_wide(command))
        return norm->type == CORDEE_BF16 && cd_is_aligned_fp8(norm) ? CD_ROUTINE_DECODE_FP8
                                                                    : CD_ROUTINE_WIDE_FP8;
    uint64_t blocks = cd_least(cd_least(cd_blocks_for(terms, norm->rows, 1), terms->bulk_blocks),
                               terms->bulk_bytes / (cd_norm_chunks(norm) * CD_NORM_CHUNK));

    cd_set_grid(command, terms, CD_BULK, (uint32_t)blocks, cd_ceil_div(norm->rows, blocks),
                CD_DATA_WARPS);
    return CD_ROUTINE_TALL_FP8;
}

/* `op` is the command's. A caller's kernel passes a constant, and so compiles one family's plan. */
CD_RULE void cd_plan(struct cd_command *command, const union cd_operands *operands,
                     const struct cd_terms *terms, unsigned op)
{
    enum cd_routine routine = CD_ROUTINE_OTHER;

#define CD_ROW(family)                                                                             \
    if (cd_op_is(op, CD_FAMILY_##family))                                                          \
        routine = cd_plan_##family(command, operands, terms);
    CD_FAMILIES(CD_ROW)
#undef CD_ROW
    /* Ranks that chose differently must not take each other's scratch for their own layout. */
    command->signature.params ^= (uint64_t)command->algorithm << 8 | command->parts;
    command->routine = (uint8_t)routine;
    command->warps = (uint8_t)cd_least(command->warps, cd_threads_of(routine, terms->ranks) / 32);
}

#endif
