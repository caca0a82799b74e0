/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What surrounds every routine: the mode, the signature, the flight recorder and the scrub.
 *
 * A routine is a class with two functions. In ahead() the workers find their addresses, call
 * start() to wait for the kernel before, and load what they can while the clerk enters the channel.
 * After a barrier, run() does the rest.
 */
#ifndef CORDEE_KERNELS_CUDA_FRAME_CUH
#define CORDEE_KERNELS_CUDA_FRAME_CUH

#include "failure.cuh"
#include "ledger.cuh"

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

/* The clerk's work, beside the workers' first push. */
template <bool PLAIN>
CD_INLINE void greet(Call &call, const cd_operands &operands, const Ledger &ledger)
{
    const cd_command &command = call.command;
    bool collective = PLAIN || cd_is_collective(command.signature.op);
    uint64_t word = call.signature_word(), sent = word, expected = word;

    /* In an uneven all-to-all, each peer has a count of its own. */
    if (!PLAIN && command.signature.op == CORDEE_OP_ALLTOALLV && lane_id() % 4 == 1 &&
        lane_id() / 4 < call.ranks) {
        sent = operands.shares[lane_id() / 4].send_bytes;
        expected = operands.shares[lane_id() / 4].receive_bytes;
    }
    if (collective)
        call.sign(sent);
    ledger.begin(word);
    if (!CD_LIKELY(ledger.next.calls % SAMPLE_PERIOD) && ledger.keeps && ledger.counted &&
        uint32_t(peek(&call.block.wiring.alarm->fault))) {
        call.block.raise(CORDEE_OK);
        call.ok = false;
    }
    if (collective)
        call.verify(expected);
}

/*
 * Runs one call on a block that has entered the channel. The result is the same in all its threads,
 * and the clerk then does finish() with the next cursor. A failure needs the command in memory:
 * in_memory() gives it there.
 */
template <class Routine, class InMemory, class Finish>
CD_INLINE bool perform(Block &block, const cd_command &command, const cd_operands &operands,
                       const typename Routine::Ahead &ahead, InMemory in_memory, Finish finish)
{
    Call call(block, command);
    Ledger ledger(block, command, Routine::PLAIN);

    if (CD_LIKELY((block.wiring.mode == CD_MODE_RUN) & !block.overlaps &
                  !(command.flags & CD_DOOMED))) {
        if (is_clerk())
            greet<Routine::PLAIN>(call, operands, ledger);
        if (!Routine::CLERKLESS || !is_clerk())
            Routine::run(call, operands, ahead);
        call.settle_suspicion();
    } else {
        ledger.begin(call.signature_word());
        call.ok = false;
    }
    if (!CD_LIKELY(call.ok))
        call.ok = give_up(block, in_memory(), operands);
    else if (!CD_LIKELY(call.epoch % CD_SCRUB_PERIOD >= 2) &&
             cd_is_collective(command.signature.op))
        scrub(block, call.epoch);
    if (is_clerk()) {
        finish(ledger.next, call.ok);
        ledger.end(command, call.ok);
    }
    return call.ok;
}

/* As a start(): there is no predecessor to wait for. */
struct AtOnce {
    CD_INLINE void operator()() const
    {
    }
};

/* Enters the channel, runs one call and leaves: what the stream and resident drivers both do. */
template <class Routine, class Start = AtOnce>
CD_INLINE bool drive(Block &block, cd_lane *lane, uint32_t index, const cd_command &command,
                     const cd_operands &operands, Start start = {})
{
    typename Routine::Ahead ahead = {};

    if (is_clerk()) {
        start();
        block.enter(lane, index, command.signature.blocks, command.id);
    } else {
        ahead = Routine::ahead(command, operands, index, start);
    }
    __syncthreads();
    return perform<Routine>(
        block, command, operands, ahead, [&]() -> const cd_command & { return command; },
        [&](cd_cursor next, bool) { block.leave(next); });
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

/*
 * The base of routines whose calls are all collective, never a trial, and have one signature for
 * all peers. Most have no barrier either, so that the clerk can stay out.
 */
struct Collective {
    static constexpr bool PLAIN = true, CLERKLESS = true;
};

/* The base of the others, which load nothing ahead. */
struct Unhurried {
    static constexpr bool PLAIN = false, CLERKLESS = false;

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
