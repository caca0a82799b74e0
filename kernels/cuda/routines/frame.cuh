/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What surrounds every routine: the mode, the signature, the flight recorder and the scrub.
 *
 * A routine is a class with two functions, which the whole block calls. ahead() loads what it can
 * before the channel's state has arrived, and after a barrier run() does the rest.
 */
#ifndef CORDEE_KERNELS_CUDA_FRAME_CUH
#define CORDEE_KERNELS_CUDA_FRAME_CUH

#include "failure.cuh"

namespace cd
{

/* A call that never has to wait still looks at the fault word this often. */
constexpr uint64_t SAMPLE_PERIOD = 256;

CD_INLINE const cd_operands &operands_at(const void *operands)
{
    return *static_cast<const cd_operands *>(operands);
}

/*
 * Wipes this block's part of the packets and marks that the call has just used. No peer writes
 * there before it has this block's next signature, which the fence and a barrier put after the
 * wipe.
 */
CD_OUTLINE void scrub(const Block &block, uint32_t epoch)
{
    const cd_wiring &wiring = block.wiring;
    char *own = wiring.inboxes[wiring.rank];
    uint32_t slice = cd_packet_slice(block.count), start = block.index * slice;
    uint32_t end = block.index + 1 == block.count ? CD_PACKET_BYTES : start + slice;

    for (uint32_t sender = 0; sender < wiring.ranks; sender++) {
        cd_mark *marks = reinterpret_cast<cd_inbox *>(own)->marks[epoch % 2][sender];

        for (uint32_t at = start + threadIdx.x * 16; at < end; at += blockDim.x * 16)
            Packets::send(own + cd_packets_at(wiring.ranks, epoch % 2, sender) + at, epoch - 1, 0);
        for (uint32_t i = block.index; i < CD_MAX_BLOCKS; i += block.count)
            if (threadIdx.x < sizeof(cd_mark) / 16)
                Packets::send(reinterpret_cast<Packets *>(&marks[i]) + threadIdx.x, epoch - 1, 0);
    }
    fence();
    __syncthreads();
}

CD_INLINE cd_cursor cursor_after(const Block &block, const cd_command &command)
{
    if (block.wiring.mode == CD_MODE_MUTED)
        return block.cursor;
    return {block.cursor.sequence + cd_is_collective(command.signature.op),
            block.cursor.calls + !(command.flags & CD_TRIAL)};
}

CD_INLINE bool is_recorder(const Block &block)
{
    return threadIdx.x == workers() && block.index == 0;
}

CD_INLINE void record_begin(const Block &block, const cd_command &command)
{
    cd_cursor cursor = cursor_after(block, command);
    cd_log *log = &block.lane->log;

    if (cursor.calls == block.cursor.calls)
        return;
    log->records[cursor.calls % CD_RECORDS] = {cursor.sequence, now(), 0, 0, command.signature};
    log->sequence = cursor.sequence;
    log->begun = cursor.calls;
}

CD_INLINE void record_end(const Block &block, const cd_command &command, bool ok)
{
    cd_log *log = &block.lane->log;
    cd_record *record = &log->records[(block.cursor.calls + 1) % CD_RECORDS];

    if (command.flags & CD_LAUNCHED)
        add(&log->launches, 1);
    if (command.flags & CD_TRIAL) {
        log->trial = now();
    } else if (block.wiring.mode != CD_MODE_MUTED) {
        record->end = now();
        if (ok)
            add(&log->bytes, command.bytes);
        else
            record->failed = 1;
        add(ok ? &log->succeeded : &log->failed, 1);
    }
}

/* The clerk's work, beside the workers' first push. */
CD_INLINE void greet(Call &call, const cd_operands &operands)
{
    Block &block = call.block;
    const cd_command &command = call.command;
    bool collective = cd_is_collective(command.signature.op);
    const cd_share *shares =
        command.signature.op == CORDEE_OP_ALLTOALLV ? operands.shares : nullptr;

    if (collective)
        call.sign(shares);
    if (is_recorder(block)) {
        record_begin(block, command);
        if ((block.cursor.calls + 1) % SAMPLE_PERIOD == 0 && !(command.flags & CD_TRIAL) &&
            uint32_t(peek(&block.wiring.alarm->fault))) {
            block.raise(CORDEE_OK);
            call.ok = false;
        }
    }
    __syncwarp();
    if (collective)
        call.verify(shares);
}

/* Runs one call on a block that has entered the channel. The result is the same in all its threads.
 */
template <class Routine>
CD_INLINE bool perform(Block &block, const cd_command &command, const cd_operands &operands,
                       const typename Routine::Ahead &ahead)
{
    Call call(block, command);

    if (block.wiring.mode == CD_MODE_RUN && !block.overlaps && !(command.flags & CD_DOOMED)) {
        if (is_clerk())
            greet(call, operands);
        Routine::run(call, operands, ahead);
        /* One barrier settles the common case. */
        if (!__syncthreads_and(call.ok && !call.suspicion)) {
            if (call.agree() && call.suspicion)
                block.raise(cordee_status(call.suspicion & 0xff), call.suspicion >> 8, call.rank);
            call.ok = false;
        }
    } else {
        if (is_recorder(block))
            record_begin(block, command);
        call.ok = false;
    }
    if (!call.ok)
        call.ok = give_up(block, command, operands);
    else if (call.epoch % CD_SCRUB_PERIOD < 2 && cd_is_collective(command.signature.op))
        scrub(block, call.epoch);
    if (is_recorder(block))
        record_end(block, command, call.ok);
    return call.ok;
}

/* Enters the channel, runs one call and leaves: what the stream and resident drivers both do. */
template <class Routine>
CD_INLINE bool drive(Block &block, cd_lane *lane, uint32_t index, const cd_command &command,
                     const cd_operands &operands)
{
    block.enter(lane, index, command.signature.blocks, command.id);
    typename Routine::Ahead ahead = Routine::ahead(command, operands, index);
    __syncthreads();
    bool ok = perform<Routine>(block, command, operands, ahead);
    block.leave(cursor_after(block, command));
    return ok;
}

template <class Part>
CD_OUTLINE bool run_outlined(Block &block, const cd_command &command, const cd_operands &operands,
                             bool ok, bool option)
{
    __builtin_assume(__isShared(&block) && __isShared(&command) && __isShared(&operands));
    Call call(block, command);

    call.ok = ok;
    Part::run(call, operands, option);
    return call.ok;
}

/*
 * Runs a large part of a routine as a function of its own, so that it gets all the registers. The
 * command and the operands must be in shared memory, and no round may have begun.
 */
template <class Part>
CD_INLINE void outline(Call &call, const cd_operands &operands, bool option = false)
{
    call.ok = run_outlined<Part>(call.block, call.command, operands, call.ok, option);
}

/* For routines that load nothing ahead. */
struct Unhurried {
    struct Ahead {
    };

    CD_INLINE static Ahead ahead(const cd_command &, const cd_operands &, uint32_t)
    {
        return {};
    }
};

} // namespace cd

#endif
