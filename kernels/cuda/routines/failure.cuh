/* SPDX-License-Identifier: Apache-2.0 */
/* The end of a call that failed: the latch, the hold under fail-stop, and the zeroed outputs. */
#ifndef CORDEE_KERNELS_CUDA_FAILURE_CUH
#define CORDEE_KERNELS_CUDA_FAILURE_CUH

#include "../../rules/families.h"
#include "pipe.cuh"

namespace cd
{

CD_INLINE cd_device_latch judge(Block &block, const cd_command &command,
                                const cd_operands &operands)
{
    int rank = int(block.descriptor.rank), ranks = int(block.descriptor.ranks);
    cd_signature *all = block.signatures;
    uint32_t peers = block.descriptor.peers;

    if (block.culprit == UNJUDGED_PAIR)
        return cd_judge_pair(block.other, &all[0], rank, &all[1]);
    cd_signature own = command.signature;

    own.rejected |= command.flags & CD_REPLAYED ? uint16_t(block.descriptor.rejected) : 0;
    all[rank] = own;
    /* In an uneven all-to-all, the count is between each pair. */
    for (int peer = 0; peer < ranks && cd_is_uneven(command.signature.op); peer++) {
        cd_signature expected = all[peer];

        expected.count = 0;
        if (peers >> peer & 1 && cd_signatures_agree(&expected, &own)) {
            expected.count = operands.shares[peer].receive_bytes;
            if (expected.count != all[peer].count)
                return cd_judge_pair(peer, &all[peer], rank, &expected);
        }
    }
    for (int peer = 0; peer < ranks; peer++)
        all[peer].count = cd_is_uneven(all[peer].op) ? 0 : all[peer].count;
    return cd_judge_signatures(all, ranks, cd_members_of(&block.descriptor));
}

CD_INLINE void report(Block &block, const cd_command &command, const cd_operands &operands)
{
    const cd_descriptor &descriptor = block.descriptor;
    cd_device_latch failure = {}, *latch = &descriptor.port->latch;

    failure.culprit = block.culprit;
    failure.other = block.other;
    if (block.culprit >= UNJUDGED_PAIR)
        failure = judge(block, command, operands);
    for (uint32_t peer = 0;
         peer < descriptor.ranks && descriptor.inboxes[peer] && descriptor.windows; peer++)
        poke(&reinterpret_cast<cd_inbox *>(descriptor.inboxes[peer])->quit[descriptor.rank],
             uint64_t(1));
    fence(); /* orders `quit` before the zeros that a peer may read in place */
    plain_at(&latch->culprit) = failure.culprit;
    plain_at(&latch->other) = failure.other;
    plain_at(&latch->sequence) = block.cursor.sequence + cd_is_collective(command.signature.op);
    plain_at(&latch->signatures[0]) = failure.signatures[0];
    plain_at(&latch->signatures[1]) = failure.signatures[1];
    /* Each release orders all of the above before a word that somebody tests. */
    release(&latch->op, uint32_t(command.signature.op));
    release(&latch->kind, uint32_t(block.kind));
    for (uint32_t other = 0; other < descriptor.channels; other++)
        atomicCAS(&(block.channel - descriptor.index + other)->descriptor.mode, CD_MODE_RUN,
                  CD_MODE_OTHER_FAILED);
    release(&block.channel->descriptor.mode, uint32_t(CD_MODE_FAILED));
    block.reports = false;
}

/*
 * One thread. It returns once the failure may show: when the latch is in the region, or under
 * fail-stop not until the rank closes, since the watchdog is about to end the process.
 */
CD_OUTLINE void settle(Block &block, const cd_command &command, const cd_operands &operands)
{
    const cd_descriptor &descriptor = block.descriptor;
    uint64_t beat = 0, seen = now();

    if (descriptor.mode == CD_MODE_MUTED || descriptor.mode == CD_MODE_GONE)
        return;
    if (descriptor.mode == CD_MODE_SUSPENDED)
        block.raise(CORDEE_FAULT_MISUSE, descriptor.rank, CD_MISUSE_SUSPENDED);
    else if (descriptor.mode == CD_MODE_RUN)
        block.raise(block.overlaps ? CORDEE_FAULT_MISUSE : CORDEE_OK, descriptor.rank,
                    CD_MISUSE_OVERLAP);
    /* Another channel has failed first. This one must still set its peers' `quit` words. */
    if (!block.reports && atomicCAS(&block.channel->descriptor.mode, CD_MODE_OTHER_FAILED,
                                    CD_MODE_FAILING) == CD_MODE_OTHER_FAILED) {
        block.kind = block.culprit = block.other = 0;
        block.reports = true;
    }
    if (block.reports)
        report(block, command, operands);
    /* The reporter's block is running, and none of its threads waits any more. */
    while (acquire(&block.channel->descriptor.mode) == CD_MODE_FAILING)
        continue;
    if (!descriptor.fail_stop || command.flags & CD_TRIAL)
        return;
    /* A call with no output has no zeros that could pass for a result. */
    if (cd_op_has(command.signature.op, CD_ROOTED) && !command.out_bytes &&
        peek(&descriptor.port->latch.kind) == CORDEE_FAULT_PEER_CLOSED)
        return;
    poke(&descriptor.port->held, 1u);
    while (!peek(&descriptor.heartbeat->stop) && !is_abandoned(descriptor.heartbeat, beat, seen))
        __nanosleep(1000000);
}

/*
 * Says that this block has stopped, and waits until the call's others have. Until then they may
 * write results over its zeros, or send its zeros to a peer, if the output is also the input. The
 * limit is for a misuse, where another call may have taken their place. It leaves out the time
 * for which the GPU ran another process.
 */
CD_INLINE void outstay(const Block &block)
{
    cd_cursor *cursors = block.channel->cursors;
    uint64_t last = now(), waited = 0, limit = block.overlaps ? CORDEE_MS(20) : CORDEE_MS(500);

    release(&cursors[block.index].calls, block.cursor.calls + 1);
    for (uint32_t other = 0; other < block.count; other++)
        while (acquire(&cursors[other].calls) <= block.cursor.calls && waited < limit) {
            uint64_t time = now();

            waited += cd_least(time - last, CORDEE_MS(1));
            last = time;
        }
}

CD_INLINE void zero_outputs(const cd_command &command, const cd_operands &operands)
{
    cd_output output;

#pragma unroll 1
    for (uint32_t index = 0; (output = cd_core_output_of(&command, &operands, index)).rows;
         index++) {
        if (output.rows == 1)
            zero(output.start, output.bytes, all_threads());
        /* Rows are cells of a column, of at most 8 bytes. */
        for (uint32_t row = threadIdx.x; row < output.rows && output.rows > 1; row += blockDim.x)
            store_ragged(static_cast<char *>(output.start) + row * output.pitch,
                         uint32_t(output.bytes), 0);
    }
}

/* Those of a captured batch that grew after its launch. */
CD_INLINE void zero_receives(const cd_node_lists *lists)
{
    for (uint32_t peer = 0; peer < MAX_RANKS; peer++) {
        for (const cd_node *next = load_link(&lists->first[cd_pair_of(peer, 0)]); next;) {
            cd_node node = load_node(next);

            zero(node.transfer.buffer, node.transfer.bytes, all_threads());
            next = node.next;
        }
    }
}

/*
 * The whole block, for a call that failed or may not run. Each such block zeroes all the outputs,
 * which spares every routine a map of who owns what. True if the call counts as a success.
 */
CD_OUTLINE bool give_up(Block &block, const cd_command &command, const cd_operands &operands)
{
    bool muted = block.descriptor.mode == CD_MODE_MUTED;

    __syncthreads();
    if (threadIdx.x == 0) {
        settle(block, command, operands);
        poke(&block.channel->zeroed, 1u);
        /* A block that found the channel failed never signs, so no peer succeeds anyway. */
        if (block.descriptor.mode == CD_MODE_RUN && !(command.flags & CD_TRIAL))
            outstay(block);
    }
    __syncthreads();
    zero_outputs(command, operands);
    if (command.signature.op == CORDEE_OP_SENDRECV && command.in)
        zero_receives(static_cast<const cd_node_lists *>(command.in));
    __syncthreads();
    return muted;
}

/* The whole block, after give_up(), where the call may be of an extra family. */
CD_OUTLINE void clear_extra_outputs(const cd_command &command, const cd_operands &operands)
{
    cd_output output;

#pragma unroll 1
    for (uint32_t index = 0; (output = cd_extra_output_of(&command, &operands, index)).rows;
         index++) {
        uint64_t word = output.fill * UINT64_C(0x0101010101010101);
        uint64_t units = cd_ceil_div(output.bytes, 16);

#pragma unroll 1
        for (uint64_t i = threadIdx.x; i < units * output.rows; i += blockDim.x) {
            uint64_t row = output.rows > 1 ? i / units : 0, at = (i - row * units) * 16;

            store(static_cast<char *>(output.start) + row * output.pitch + at, 0,
                  uint32_t(cd_window(output.bytes, at, 16)), Unit<2>{word, word});
        }
    }
    __syncthreads();
}

} // namespace cd

#endif
