/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The device wait. It spins on local memory. Only a long wait touches the region, and then through
 * one thread of the rank at a time, because reads over the bus queue up behind each other.
 */
#ifndef CORDEE_KERNELS_CUDA_WAIT_CUH
#define CORDEE_KERNELS_CUDA_WAIT_CUH

#include "block.cuh"

namespace cd
{

constexpr uint32_t FAST_POLLS = 256;
constexpr uint32_t LOOK_PERIOD = 100000; /* ns */

/* The backstop: whether the heartbeat has stood still for too long, given what was seen before. */
CD_INLINE bool is_abandoned(const cd_heartbeat *heartbeat, uint64_t &beat, uint64_t &seen)
{
    uint64_t latest = peek(&heartbeat->time), limit = peek(&heartbeat->backstop), time = now();

    if (latest != beat) {
        beat = latest;
        seen = time;
    }
    return int64_t(time - seen) > int64_t(limit);
}

/* One thread's wait, once FAST_POLLS have not been enough. */
struct Waiter {
    uint32_t closed = 0; /* as of its last look at the region */
    bool published = false;

    /* Call after each poll that found ranks missing. False once the call has failed. */
    CD_INLINE bool endure(Block &block, const cd_command &command, uint32_t round, uint32_t missing)
    {
        if (peek(&block.channel->descriptor.mode) != CD_MODE_RUN)
            return false;
        /* The caller has polled since it learnt of the close, so nothing more is on its way. */
        if (missing & closed) {
            block.raise(CORDEE_FAULT_PEER_CLOSED, __ffs(int(missing & closed)) - 1);
            return false;
        }
        if (!takes_turn(block.channel))
            return true;
        publish(block, command, round, missing);
        return look(block, command);
    }

    /* Every thread that published withdraws, so the last write to the word is always a 0. */
    CD_INLINE void finish(const Block &block)
    {
        if (published)
            poke(&block.descriptor.port->wait.awaited, uint64_t(0));
    }

  private:
    CD_INLINE static bool takes_turn(cd_device_channel *channel)
    {
        uint64_t due = peek(&channel->next_look), time = now();

        /* Unsigned, so that a clock that was set back does not put the next look off. */
        return due - time > LOOK_PERIOD &&
               atomicCAS(reinterpret_cast<unsigned long long *>(&channel->next_look), due,
                         time + LOOK_PERIOD) == due;
    }

    CD_INLINE void publish(const Block &block, const cd_command &command, uint32_t round,
                           uint32_t missing)
    {
        cd_wait *wait = &block.descriptor.port->wait;

        poke(&wait->progress, ((block.cursor.calls + 1) << CD_ROUND_BITS) + round);
        poke(&wait->sequence, block.cursor.sequence + cd_is_collective(command.signature.op));
        poke(&wait->timeout, command.timeout);
        poke(&wait->op, uint64_t(command.signature.op));
        /* A sibling block is late only because some peer is. */
        if (missing == 1u << block.descriptor.rank)
            missing = cd_members_of(&block.descriptor);
        /* Orders the rest of the record before the word that makes it count. */
        release(&wait->awaited, uint64_t(missing));
        published = true;
    }

    CD_INLINE bool look(Block &block, const cd_command &command)
    {
        const cd_descriptor &descriptor = block.descriptor;
        cd_device_channel *channel = block.channel;
        bool deaf = descriptor.fail_stop || command.flags & CD_TRIAL;
        bool faulted = uint32_t(peek(&descriptor.alarm->fault)) && !deaf,
             stop = peek(&descriptor.heartbeat->stop);
        uint64_t beat = peek(&channel->beat), seen = peek(&channel->beat_seen);
        bool abandoned = is_abandoned(descriptor.heartbeat, beat, seen);

        poke(channel->waited, now());
        poke(&channel->beat_seen, seen);
        poke(&channel->beat, beat);
        closed = uint32_t(acquire(&descriptor.alarm->closed));
        if (!faulted && !stop && !abandoned)
            return true;
        /* A peer that needs a transfer which is given up finds this rank closed. */
        bool gives_way = faulted || (stop && command.signature.op == CORDEE_OP_SENDRECV);

        block.raise(gives_way ? CORDEE_OK
                              : (stop ? CORDEE_FAULT_PEER_CLOSED : CORDEE_FAULT_TIMEOUT),
                    descriptor.rank);
        return false;
    }
};

} // namespace cd

#endif
