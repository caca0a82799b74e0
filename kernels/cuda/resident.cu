/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The resident driver. Block 0 is the dispatcher: one warp polls the ring and relays commands
 * through device memory, and another posts their completions. The other blocks run them, one after
 * the other.
 *
 * Each command, and the order to park that ends each launch, takes one turn of the relay. A turn is
 * over when its tally shows that every running block has been through it.
 */
#include "dispatch.cuh"
#include "residence.h"

namespace cd
{

/* A resident kernel holds up device synchronisation, cudaFree and lazy loading, so it parks. */
constexpr uint64_t LINGER = CORDEE_MS(1);     /* with nothing to do, or at a closed gate */
constexpr uint64_t RESIDENCE = CORDEE_MS(10); /* at the next gap between commands */

/* See keep_quiet(). In nanoseconds. */
constexpr uint64_t QUIET = 8000;

/*
 * How long a caller takes from a completion to its next command. That depends on its CPU and its
 * work, so it is learnt: a poll that comes too soon costs a whole trip, and a late one only its
 * delay.
 */
struct Reply {
    uint32_t time = 550;
    uint32_t polls = 2; /* that have found nothing since the last pause */

    CD_INLINE void note_arrival()
    {
        time = polls == 0 ? max(time - 2, 200u) : (polls == 1 ? min(time + 64, 1200u) : time);
        polls = 2;
    }
};

constexpr uint64_t TALLY_FAILED = 1, TALLY_BLOCK = uint64_t(1) << 32;

CD_INLINE uint64_t first_turn(const cd_residence &stay)
{
    return (stay.first - 1) + (stay.launch - 1);
}

/* Marks a turn's words in the relay. Bit 0 is set if the turn before may still be running. */
CD_INLINE uint32_t tag_of(uint64_t turn)
{
    return uint32_t(turn + 1) << 1;
}

/* Spins on other blocks of this grid, whose own waits are bounded. Gives the tally. */
CD_INLINE uint64_t await_turn(cd_device_channel *channel, uint64_t turn)
{
    uint32_t blocks = (gridDim.x - 1) * uint32_t(turn / CD_RELAY_SLOTS + 1);
    uint64_t tally;

    while (int32_t(high(tally = acquire_local(&channel->relay[turn % CD_RELAY_SLOTS].tally)) -
                   blocks) < 0)
        continue;
    return tally;
}

/* A field of a command whose words are spread over the lanes of a warp. */
#define CD_FIELD(word, name) field<decltype(cd_command::name), offsetof(cd_command, name)>(word)

template <class T, size_t OFFSET>
CD_INLINE T field(uint32_t word)
{
    uint64_t bits = __shfl_sync(ALL_LANES, word, OFFSET / 4) >> OFFSET % 4 * 8;

    if (sizeof(T) == 8)
        bits = join(__shfl_sync(ALL_LANES, word, OFFSET / 4 + 1), uint32_t(bits));
    return T(bits);
}

/* Lives in block 0's shared memory. */
struct Dispatcher {
    volatile uint64_t relayed; /* the next turn of each warp */
    volatile uint64_t posted;
    volatile bool parking;
    struct {
        uint32_t *volatile word;
        volatile uint32_t value;
        volatile bool far;
    } done[CD_RELAY_SLOTS];

    CD_INLINE void run(const cd_residence &stay)
    {
        if (threadIdx.x == 0) {
            relayed = posted = first_turn(stay);
            parking = false;
        }
        __syncthreads();
        if (threadIdx.x < WARP)
            poll(stay);
        else if (threadIdx.x == WARP)
            post(stay);
    }

  private:
    /* False while the gate is closed. A fault opens it, and fails the command. */
    CD_INLINE static bool admit(const cd_descriptor &descriptor, uint32_t &word)
    {
        const uint32_t *gate = CD_FIELD(word, gate);
        uint32_t value = CD_FIELD(word, gate_value);

        if (!gate || __all_sync(ALL_LANES, int32_t(acquire(gate) - value) >= 0))
            return true;
        bool faulted = uint32_t(peek(&descriptor.alarm->fault));
        if (!__any_sync(ALL_LANES, faulted || peek(&descriptor.heartbeat->stop)))
            return false;
        if (lane_id() == offsetof(cd_command, flags) / 4)
            word |= CD_ALREADY_FAILED << offsetof(cd_command, flags) % 4 * 8;
        return true;
    }

    /*
     * PCIe reads queue behind each other and delay a completion's write. So polling pauses while a
     * single short command runs, and until its caller can have submitted the next.
     */
    CD_INLINE void keep_quiet(uint64_t turn, Reply &reply)
    {
        uint64_t began = now();

        while (posted != turn && now() - began < QUIET)
            continue;
        for (began = now(); now() - began < reply.time;)
            continue;
        reply.polls = 0;
        __syncwarp();
    }

    CD_INLINE static void relay(const cd_residence &stay, uint64_t number, uint64_t turn,
                                uint32_t word, bool behind, bool fenced)
    {
        auto &slot = stay.channel->relay[turn % CD_RELAY_SLOTS];
        uint64_t entry = join(tag_of(turn) | behind, word);

        if (CD_LIKELY(!fenced))
            return poke(&slot.words[lane_id()], entry);
        for (uint32_t i = lane_id(), bytes = CD_FIELD(word, operand_bytes); i * 8 < bytes;
             i += WARP)
            plain_at(&slot.operands[i]) = peek(&stay.operands[number % CORDEE_MAX_QUEUED][i]);
        __syncwarp();
        /* Makes the operands, and the host's writes acquired above, visible to the other blocks. */
        release_local(&slot.words[lane_id()], entry);
    }

    /* One thread. Whether a stream waits for the next command, or a later one. */
    CD_INLINE static bool is_held(const cd_residence &stay, uint64_t next, uint64_t &beat,
                                  uint64_t &seen)
    {
        poke(&stay.hold->leaving, stay.launch);
        fence(); /* pairs with cd_cuda_hold() */
        if (peek(&stay.hold->awaited) < next ||
            is_abandoned(stay.channel->descriptor.heartbeat, beat, seen))
            return false;
        poke(&stay.hold->leaving, uint64_t(0));
        return true;
    }

    CD_INLINE void poll(const cd_residence &stay)
    {
        /* Both reasons for a fence are in one word, so one shuffle reads them. */
        static_assert(offsetof(cd_command, flags) % 4 == 0 &&
                          offsetof(cd_command, operand_bytes) == offsetof(cd_command, flags) + 2,
                      "");
        const uint32_t needs_fence =
            lane_id() == offsetof(cd_command, flags) / 4 ? 0xffff0000 | CD_FAR : 0;
        uint64_t number = stay.first, turn = first_turn(stay), began = now(), busy = began;
        uint64_t beat = 0, seen = began;
        Reply reply;

        for (;;) {
            uint64_t entry = acquire(&stay.port->ring[number % CORDEE_MAX_QUEUED][lane_id()]);
            uint32_t word = uint32_t(entry), running = uint32_t(turn - posted);
            bool ready =
                __all_sync(ALL_LANES, high(entry) == uint32_t(number) && running < CD_RELAY_SLOTS);
            bool behind = __any_sync(ALL_LANES, running);
            /*
             * A fence costs as much as a small call. Buffers that were complete at the submit, and
             * that lie in this GPU's memory, need none on either side: see docs/protocol.md.
             */
            bool fenced = __any_sync(ALL_LANES, word & needs_fence);

            if (ready && (!fenced || admit(stay.channel->descriptor, word))) {
                relay(stay, number++, turn, word, behind, fenced);
                done[turn % CD_RELAY_SLOTS].far = CD_FIELD(word, flags) & CD_FAR;
                done[turn % CD_RELAY_SLOTS].word = CD_FIELD(word, done);
                done[turn % CD_RELAY_SLOTS].value = CD_FIELD(word, done_value);
                __threadfence_block();
                relayed = ++turn;
                behind = true;
                reply.note_arrival();
                if (!(CD_FIELD(word, flags) & CD_QUEUED))
                    keep_quiet(turn, reply);
            } else {
                reply.polls = min(reply.polls + 1, 2u);
            }
            uint64_t time = now();
            busy = behind ? time : busy;
            if (CD_LIKELY(
                    !__any_sync(ALL_LANES, time - busy > LINGER ||
                                               (number != stay.first && time - began > RESIDENCE))))
                continue;
            while (__any_sync(ALL_LANES, posted != turn))
                continue;
            if (!__any_sync(ALL_LANES, lane_id() == 0 && is_held(stay, number, beat, seen)))
                break;
            began = busy = now();
        }
        relay(stay, 0, turn, 0, false, false);
        parking = true;
    }

    CD_INLINE void post(const cd_residence &stay)
    {
        for (uint64_t turn = first_turn(stay), number = stay.first;; turn++, number++) {
            while (peek_shared(relayed) == turn) {
                if (parking) {
                    /* Orders every completion before the word that lets the host launch again. */
                    release(&stay.port->parked, stay.launch);
                    return;
                }
            }
            __threadfence_block();
            uint32_t slot = turn % CD_RELAY_SLOTS;
            bool far = done[slot].far, failed = await_turn(stay.channel, turn) & TALLY_FAILED;

            if (failed)
                add(&stay.channel->relay[slot].tally, -TALLY_FAILED);
            /* Each fence orders the outputs and the latch before news that the call has ended. */
            if (failed || far) {
                fence();
                if (done[slot].word) {
                    poke(done[slot].word, done[slot].value);
                    fence();
                }
            }
            poke(failed ? &stay.port->failed : &stay.port->succeeded, number);
            posted = turn + 1;
        }
    }
};

/* Lives in a running block's shared memory. */
struct Runner {
    Block block;
    cd_command command;
    uint64_t operands[CD_OPERAND_BYTES / 8];

    CD_INLINE void run(const cd_residence &stay)
    {
        uint32_t index = blockIdx.x - 1;

        for (uint64_t turn = first_turn(stay);; turn++) {
            uint64_t *tally = &stay.channel->relay[turn % CD_RELAY_SLOTS].tally;

            if (threadIdx.x < WARP)
                fetch(stay.channel, turn, index);
            __syncthreads();
            bool parks = command.signature.op == CORDEE_OP_NONE;
            bool ok = index >= command.signature.blocks ||
                      dispatch(block, stay.channel, index, command, operands_at(operands));

            __syncthreads();
            if (threadIdx.x == WARP) {
                if (!ok)
                    atomicOr(reinterpret_cast<unsigned long long *>(tally), TALLY_FAILED);
                /* With the barrier before it, this orders the block's outputs before its tally. */
                add_release(tally, TALLY_BLOCK);
            }
            if (parks)
                return;
        }
    }

  private:
    /* The acquire also drops whatever this multiprocessor has cached of the caller's buffers. */
    CD_INLINE void fetch(cd_device_channel *channel, uint64_t turn, uint32_t index)
    {
        const auto &slot = channel->relay[turn % CD_RELAY_SLOTS];
        uint64_t entry;

        do
            entry = acquire(&slot.words[lane_id()]);
        while (!__all_sync(ALL_LANES, (high(entry) & ~1u) == tag_of(turn)));
        uint32_t word = uint32_t(entry), bytes = CD_FIELD(word, operand_bytes);

        reinterpret_cast<uint32_t *>(&command)[lane_id()] = word;
        if (index >= field<uint8_t, offsetof(cd_signature, blocks)>(word))
            return;
#pragma unroll 1
        for (uint32_t i = lane_id(); i * 8 < bytes; i += WARP)
            operands[i] = plain_at(&slot.operands[i]);
        if (high(entry) & 1)
            await_turn(channel, turn - 1);
    }
};

} // namespace cd

CD_KERNEL cordee_resident(const __grid_constant__ cd_residence stay)
{
    __shared__ cd::Dispatcher dispatcher;
    __shared__ cd::Runner runner;

    if (blockIdx.x == 0)
        dispatcher.run(stay);
    else
        runner.run(stay);
}
