/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What surrounds every routine: the mode, the signature, the flight recorder and the scrub.
 *
 * A routine is a class with two functions. In ahead() the data warps find their addresses, call
 * start() to wait for the kernel before, and load what they can while the control warp enters the
 * channel. After a barrier, run() does the rest.
 */
#ifndef CORDEE_KERNELS_CUDA_FRAME_CUH
#define CORDEE_KERNELS_CUDA_FRAME_CUH

#include "call_log.cuh"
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
    const cd_descriptor &descriptor = block.descriptor;
    char *own = descriptor.inboxes[descriptor.rank];
    uint32_t slice = cd_packet_slice(block.count), start = block.index * slice;
    uint32_t end = block.index + 1 == block.count ? CD_PACKET_BYTES : start + slice;

    for (uint32_t sender = 0; sender < descriptor.ranks; sender++) {
        cd_mark *marks = reinterpret_cast<cd_inbox *>(own)->marks[epoch % 2][sender];

        for (uint32_t at = start + threadIdx.x * 16; at < end; at += blockDim.x * 16)
            Packets::send(own + cd_packets_at(descriptor.ranks, epoch % 2, sender) + at, epoch - 1,
                          0);
        for (uint32_t i = block.index; i < CD_MAX_BLOCKS; i += block.count)
            if (threadIdx.x < sizeof(cd_mark) / 16)
                Packets::send(reinterpret_cast<Packets *>(&marks[i]) + threadIdx.x, epoch - 1, 0);
    }
    fence();
    __syncthreads();
}

/*
 * What the control warp works out for a call without the channel's state, when it has time, on the
 * bet that the call will succeed. An Exit, such as Departure, moves the block on from the call.
 */
template <class Exit>
struct Bookkeeping {
    uint64_t word; /* this lane's of the signature */
    uint32_t rejected_mask;
    CallLog call_log;
    Exit exit;

    CD_INLINE static Bookkeeping of(cd_device_channel *channel, uint32_t index, uint32_t count,
                                    const cd_command &command, bool plain)
    {
        Bookkeeping bookkeeping = {Call::signature_word(command), Call::rejected_mask(command),
                                   CallLog::of(channel, index, command, plain, false),
                                   Exit::of(channel, index, count)};

        keep(bookkeeping.word);
        keep(bookkeeping.rejected_mask);
        bookkeeping.call_log.expect(command, true);
        return bookkeeping;
    }
};

/* The control warp exchanges signatures while data warps push, which hides the check's latency. */
template <class Routine>
CD_INLINE void greet(Call &call, const cd_operands &operands, const CallLog &call_log,
                     uint64_t word)
{
    const cd_command &command = call.command;
    bool collective = Routine::PLAIN || cd_is_collective(command.signature.op);
    uint64_t sent = word, expected = word;

    /* In an uneven all-to-all, each peer has a count of its own. */
    if (!Routine::PLAIN && cd_is_uneven(command.signature.op) && lane_id() % 4 == 1 &&
        lane_id() / 4 < call.ranks) {
        sent = operands.shares[lane_id() / 4].send_bytes;
        expected = operands.shares[lane_id() / 4].receive_bytes;
    }
    if (collective)
        call.sign(sent);
    Routine::greet(call);
    cd_cursor next = call_log.after(call.block.cursor);

    call_log.begin(next, word);
    if (!CD_LIKELY(next.calls % SAMPLE_PERIOD) && call_log.keeps && call_log.counted &&
        uint32_t(peek(&call.block.descriptor.alarm->fault))) {
        call.block.raise(CORDEE_OK);
        call.ok = false;
    }
    if (collective)
        call.verify(expected);
}

template <class Exit>
CD_INLINE void leave(Block &block, cd_cursor next, bool ok)
{
    Exit exit = Exit::of(block.channel, block.index, block.count);

    exit.prepare(block);
    exit.take(block, next, ok);
}

/* The end of a call that did not run, that failed, or that is followed by a scrub. */
template <bool EXTRA, class Exit, class InMemory>
CD_INLINE bool conclude(Call &call, const cd_operands &operands, bool ran, InMemory in_memory)
{
    Block &block = call.block;
    const cd_command &command = call.command;
    CallLog call_log = CallLog::of(block.channel, block.index, command, false,
                                   block.descriptor.mode == CD_MODE_MUTED);
    cd_cursor next = call_log.after(block.cursor);

    if (!ran && is_control_warp())
        call_log.begin(next, Call::signature_word(command));
    call.ok &= ran;
    call.settle_suspicion();
    if (!call.ok) {
        call.ok = give_up(block, in_memory(), operands);
        if constexpr (EXTRA)
            clear_extra_outputs(command, operands);
    } else if (cd_is_collective(command.signature.op)) {
        scrub(block, call.epoch);
    }
    if (is_control_warp()) {
        leave<Exit>(block, next, call.ok);
        call_log.expect(command, call.ok);
        call_log.end(next, call.ok);
    }
    return call.ok;
}

/*
 * Runs one call on a block that has entered the channel. The result is the same in all its threads.
 * A failure needs the command in memory: in_memory() gives it there.
 */
template <class Routine, class Exit, class InMemory>
CD_INLINE bool perform(Block &block, const cd_command &command, const cd_operands &operands,
                       const typename Routine::Ahead &ahead, const Bookkeeping<Exit> &bookkeeping,
                       InMemory in_memory)
{
    Call call(block, command);
    uint32_t rejected = at_once(block.descriptor.rejected);
    bool runs = (block.descriptor.mode == CD_MODE_RUN) & !block.overlaps &
                !(command.flags & CD_ALREADY_FAILED);
    auto usual = [&] {
        return CD_LIKELY(sync_and(call.ok & !call.suspicion & (call.epoch % CD_SCRUB_PERIOD >= 2)));
    };

    if (CD_LIKELY(runs)) {
        if (is_control_warp())
            greet<Routine>(call, operands, bookkeeping.call_log,
                           bookkeeping.word | join(rejected << 16 & bookkeeping.rejected_mask, 0));
        if (!Routine::DATA_WARPS_ONLY || !is_control_warp())
            Routine::run(call, operands, ahead);
        if (is_control_warp()) {
            /* Recomputed, so that it holds no registers across a routine that uses the control
             * warp.
             */
            Bookkeeping<Exit> last =
                Routine::DATA_WARPS_ONLY
                    ? bookkeeping
                    : Bookkeeping<Exit>::of(block.channel, block.index, block.count, command,
                                            Routine::PLAIN);
            cd_cursor next = last.call_log.after(block.cursor);

            last.exit.prepare(block);
            if (usual()) {
                last.exit.take(block, next, true);
                last.call_log.end(next, true);
                return true;
            }
        } else if (usual()) {
            return true;
        }
    }
    return conclude<Routine::EXTRA, Exit>(call, operands, runs, in_memory);
}

/* As a start(): there is no predecessor to wait for. */
struct AtOnce {
    static constexpr bool WAITS = false;

    CD_INLINE void operator()() const
    {
    }
};

struct AfterPredecessor {
    static constexpr bool WAITS = true;

    bool release_successor;

    CD_INLINE void operator()() const
    {
        await_predecessor(release_successor);
    }
};

/* Enters the channel, runs one call and leaves: what the stream and resident drivers both do. */
template <class Routine, class Start = AtOnce>
CD_INLINE bool drive(Block &block, cd_device_channel *channel, uint32_t index,
                     const cd_command &command, const cd_operands &operands, Start start = {})
{
    uint32_t count = command.signature.blocks;
    typename Routine::Ahead ahead = {};
    Bookkeeping<Departure> bookkeeping = {};
    auto plan = [&] {
        bookkeeping = Bookkeeping<Departure>::of(channel, index, count, command, Routine::PLAIN);
    };

    if (is_control_warp()) {
        if (Start::WAITS)
            plan();
        block.enter(channel, index, count, command.id, start);
    } else {
        ahead = Routine::ahead(command, operands, index, start);
    }
    __syncthreads();
    if (!Start::WAITS && is_control_warp())
        plan();
    return perform<Routine>(block, command, operands, ahead, bookkeeping,
                            [&]() -> const cd_command & { return command; });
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

struct AnyRoutine {
    static constexpr bool EXTRA = false; /* its calls may be of CD_EXTRA_FAMILIES */

    /* A stream kernel calls this before it waits for the kernel before. */
    CD_INLINE static void scout(Block &, const cd_device_channel *, const cd_command &,
                                const cd_operands &)
    {
    }

    /* The control warp calls this once it has signed. */
    CD_INLINE static void greet(Call &)
    {
    }
};

/*
 * The base of routines whose calls are all collective, never a trial, and have one signature for
 * all peers. Most have no barrier either, so that the control warp can stay out.
 */
struct Collective : AnyRoutine {
    static constexpr bool PLAIN = true, DATA_WARPS_ONLY = true;
};

/* The base of routines that prefetch no input. */
struct NoPrefetch : AnyRoutine {
    static constexpr bool PLAIN = false, DATA_WARPS_ONLY = false;

    struct Ahead {
    };

    template <class Start>
    CD_INLINE static Ahead ahead(const cd_command &, const cd_operands &, uint32_t, Start start)
    {
        start();
        return {};
    }
};

} // namespace cd

#endif
