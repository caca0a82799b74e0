/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One call as a thread sees it: waiting, signatures, and the flags that end a round of bulk data.
 */
#ifndef CORDEE_KERNELS_CUDA_CALL_CUH
#define CORDEE_KERNELS_CUDA_CALL_CUH

#include "wait.cuh"

namespace cd
{

/*
 * As the culprit of a mismatch: block.signatures has every peer's, or a sender's and this rank's.
 */
constexpr uint8_t UNJUDGED = 0xff, UNJUDGED_PAIR = 0xfe;

/* Loads from shared memory early, so that its latency overlaps that of other loads. */
template <class T>
CD_INLINE T at_once(const T &shared)
{
    return *static_cast<const volatile T *>(&shared);
}

struct Call {
    Block &block;
    const cd_command &command;
    const uint32_t rank, ranks, index;
    const uint32_t peers; /* a bit for each: an absent rank is none */
    const uint32_t epoch; /* the low half of the sequence number */
    uint32_t round = 0;   /* flags sent so far */
    bool ok = true;       /* as far as this thread knows */
    uint32_t suspicion = 0;

    CD_INLINE Call(Block &block, const cd_command &command)
        : block(block), command(command), rank(at_once(block.descriptor.rank)),
          ranks(at_once(block.descriptor.ranks)), index(at_once(block.index)),
          peers(at_once(block.descriptor.peers)),
          epoch(at_once(*reinterpret_cast<const uint32_t *>(&block.cursor.sequence)) + 1)
    {
    }

    CD_INLINE uint32_t members() const
    {
        return peers | 1u << rank;
    }

    CD_INLINE uint32_t member_count() const
    {
        return block.descriptor.member_count;
    }

    /* The member at this place, counting from 0 in the order of ranks. */
    CD_INLINE uint32_t member(uint32_t place) const
    {
        return block.descriptor.member_list >> 4 * place & 15;
    }

    CD_INLINE uint32_t place_of(uint32_t other) const
    {
        return __popc(members() & ((1u << other) - 1));
    }

    CD_INLINE bool is_member(uint32_t other) const
    {
        return other < MAX_RANKS && members() >> other & 1;
    }

    CD_INLINE bool is_peer(uint32_t other) const
    {
        return other < MAX_RANKS && peers >> other & 1;
    }

    /* The member so many places after this one, in a circle. */
    CD_INLINE uint32_t after(uint32_t places) const
    {
        uint32_t place = place_of(rank) + places;

        return member(place - (place >= member_count() ? member_count() : 0));
    }

    CD_INLINE bool crosses_links() const
    {
        return block.descriptor.path >= CD_PATH_LINKS;
    }

    CD_INLINE cd_inbox *inbox(uint32_t owner) const
    {
        return reinterpret_cast<cd_inbox *>(block.descriptor.inboxes[owner]);
    }

    CD_INLINE cd_mark *mark(uint32_t owner, uint32_t sender) const
    {
        uint32_t place = (epoch % 2 * MAX_RANKS + sender) * CD_MAX_BLOCKS + index;

        return &inbox(owner)->marks[0][0][0] + place;
    }

    /* Waits until poll() is true. After one that was not, missing() gives the late ranks. */
    template <class Poll, class Missing>
    CD_INLINE bool await(Poll poll, Missing missing)
    {
        Waiter waiter;
        bool arrived;

#pragma unroll 1
        for (uint32_t polls = 0; polls < FAST_POLLS; polls++)
            if (CD_LIKELY(poll()))
                return true;
        while (!(arrived = poll()) && waiter.endure(block, command, round, missing()))
            continue;
        waiter.finish(block);
        ok &= arrived;
        return arrived;
    }

    template <class Poll>
    CD_INLINE bool await_rank(uint32_t peer, Poll poll)
    {
        return await(poll, [&] { return 1u << peer; });
    }

    /* Notes a fault in a peer's data. It counts only if the signatures turn out to agree. */
    CD_INLINE void suspect(cordee_status kind, uint32_t culprit)
    {
        suspicion = kind | culprit << 8;
    }

    /* Every data thread calls it. */
    CD_INLINE void misuse(cd_misuse how)
    {
        if (threadIdx.x == 0)
            block.raise(CORDEE_FAULT_MISUSE, rank, how);
        ok = false;
    }

    /* A barrier, after which every thread knows whether any has failed. */
    CD_INLINE bool agree()
    {
        return ok = __syncthreads_and(ok);
    }

    /* As agree(), and raises any suspicion. One barrier settles the common case. */
    CD_INLINE void settle_suspicion()
    {
        if (__builtin_expect(__syncthreads_and(ok && !suspicion), 1))
            return;
        if (agree() && suspicion)
            block.raise(cordee_status(suspicion & 0xff), suspicion >> 8, rank);
        ok = false;
    }

    /* The control warp signs and verifies with four lanes a peer, each with one word of the
     * signature. */
    CD_INLINE static uint64_t signature_word(const cd_command &command)
    {
        uint64_t words[4];

        memcpy(words, &command.signature, sizeof(words));
        return select(lane_id() & 2, select(lane_id() & 1, words[3], words[2]),
                      select(lane_id() & 1, words[1], words[0]));
    }

    /* A replay's arguments are fixed, so it takes its count of refusals from the descriptor. */
    CD_INLINE static uint32_t rejected_mask(const cd_command &command)
    {
        static_assert(offsetof(cd_signature, rejected) == 6, "the top of the first word");
        return command.flags & CD_REPLAYED && lane_id() % 4 == 0 ? 0xffff0000 : 0;
    }

    CD_INLINE void sign(uint64_t word)
    {
        uint32_t peer = lane_id() / 4;

        if (is_peer(peer))
            Packets::send(&mark(peer, rank)->signature[lane_id() % 4 * 2], epoch, word);
    }

    CD_INLINE void verify(uint64_t word)
    {
        uint32_t peer = lane_id() / 4;
        bool awaited = is_peer(peer);
        const uint64_t *from = &mark(rank, peer)->signature[lane_id() % 4 * 2];
        Packets got;

        await_rank(peer, [&] { return (got = Packets::read(from)).are_of(epoch) | !awaited; });
        bool differs = awaited && got.payload() != word;
        if (CD_LIKELY(__all_sync(ALL_LANES, ok && !differs)))
            return;
        reinterpret_cast<uint64_t *>(block.signatures)[lane_id()] = got.payload();
        /* The judge needs every peer's signature. */
        if (__all_sync(ALL_LANES, ok) && differs)
            block.raise(CORDEE_FAULT_MISMATCH, UNJUDGED);
        ok = false;
    }

    /*
     * Ends a round with the twins on `with`: tells them that this block's writes are complete and
     * its reads so far over, and waits to be told the same. The whole block calls it. One that
     * has yet to touch any scratch has nothing to order.
     */
    CD_INLINE bool exchange_flags(uint32_t with, bool touched = true)
    {
        uint32_t peer = lane_id();

        round++;
        if (!agree())
            return false;
        if (is_control_warp() && with >> peer & 1) {
            const uint64_t *flag = &mark(rank, peer)->flag;
            uint64_t *told = &mark(peer, rank)->flag;

            if (touched)
                fence(); /* with the barrier, orders the block's accesses before what follows */
            poke(told, join(epoch, round));
            await_rank(peer, [&] {
                uint64_t seen = acquire(flag);

                return high(seen) == epoch && uint32_t(seen) >= round;
            });
        }
        /* A long call must not go on writing outputs that a failed block has zeroed. */
        if (threadIdx.x == 0)
            ok = peek(&block.channel->descriptor.mode) == CD_MODE_RUN;
        return agree();
    }
};

} // namespace cd

#endif
