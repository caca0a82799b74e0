/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The two ways to move a block's data to its twins. After a push, both offer complete() and then
 * get(), where `at` is a byte of the payload. get() leaves the units of other ranks as they are.
 */
#ifndef CORDEE_KERNELS_CUDA_WIRE_CUH
#define CORDEE_KERNELS_CUDA_WIRE_CUH

#include "frame.cuh"

namespace cd
{

/* Each packet says that it has arrived: no flag and no barrier, but twice the bytes. */
struct PacketWire {
    static constexpr int WORDS = 1;
    using Data = Unit<WORDS>;

    Call &call;
    const uint32_t start; /* of this block's slice, were it sender 0's */
    char *const opposite; /* of what this rank sends, if there are just two */

    CD_INLINE explicit PacketWire(Call &call) : PacketWire(call, call.index)
    {
    }

    /* To write into the slice of another block, which alone reads it. */
    CD_INLINE PacketWire(Call &call, uint32_t reader)
        : call(call),
          start(cd_packets_at(call.ranks, call.epoch % 2, 0) + reader * call.command.slice),
          opposite(slot(call.rank ^ 1, call.rank, 0))
    {
    }

    CD_INLINE char *slot(uint32_t owner, uint32_t sender, uint32_t at) const
    {
        return call.block.descriptor.inboxes[owner] + (start + sender * CD_PACKET_BYTES + 2 * at);
    }

    CD_INLINE void put(uint32_t peer, uint32_t at, Data data) const
    {
        Packets::send(slot(peer, call.rank, at), call.epoch, data.words[0]);
    }

    template <class Fold>
    CD_INLINE void put_to_peers(uint32_t at, Data data) const
    {
        constexpr int N = Fold::RANKS;

        /* With one peer there is nothing to choose. */
        if constexpr (N == 2) {
            if (CD_LIKELY(call.peers))
                Packets::send(opposite + 2 * at, call.epoch, data.words[0]);
        } else {
            char *to[N];

            /* All addresses first, since each volatile store would delay the next one's
             * computation. */
#pragma unroll
            for (uint32_t peer = 0; peer < N; peer++)
                keep(to[peer] = slot(peer, call.rank, at));
#pragma unroll
            for (uint32_t peer = 0; peer < N; peer++)
                if (call.is_peer(peer))
                    Packets::send(to[peer], call.epoch, data.words[0]);
        }
    }

    CD_INLINE bool complete(uint32_t, bool = true) const
    {
        return call.ok;
    }

    CD_INLINE Data get_one(uint32_t peer, uint32_t at) const
    {
        const char *from = slot(call.rank, peer, at);
        Packets got;

        call.await_rank(peer, [&] { return (got = Packets::read(from)).are_of(call.epoch); });
        return {got.payload()};
    }

    template <class Fold>
    CD_INLINE bool get(uint32_t at, Data (&data)[2]) const
    {
        if (CD_LIKELY(call.peers))
            data[1] = get_one(call.rank ^ 1, at);
        return call.ok;
    }

    /* Polls all peers together. */
    template <class Fold, int N>
    CD_INLINE bool get(uint32_t at, Data (&data)[N]) const
    {
        const char *middle = slot(call.rank, N / 2, at); /* an instruction's offset has 24 bits */
        Packets got[N];

        keep(middle);
#pragma unroll
        for (uint32_t rank = 0; rank < N; rank++)
            got[rank] = Packets::of(call.epoch, data[rank].words[0]);
        auto missing = [&] {
            uint32_t late = 0;

#pragma unroll
            for (uint32_t rank = 0; rank < N; rank++)
                late |= got[rank].are_of(call.epoch) ? 0 : 1u << rank;
            return late;
        };
        auto poll = [&] {
            uint32_t stale = 0;

#pragma unroll
            for (uint32_t peer = 0; peer < N; peer++)
                if (call.is_peer(peer))
                    got[peer] = Packets::read(middle + (int(peer) - N / 2) * CD_PACKET_BYTES);
#pragma unroll
            for (uint32_t rank = 0; rank < N; rank++)
                stale |=
                    (high(got[rank].first) ^ call.epoch) | (high(got[rank].second) ^ call.epoch);
            return !stale;
        };
        bool arrived = call.await(poll, missing);

#pragma unroll
        for (uint32_t rank = 0; rank < N; rank++)
            data[rank] = {got[rank].payload()};
        return arrived;
    }
};

/* Plain 16-byte stores, and a flag for each round. Rounds alternate between two buffers. */
struct BulkWire {
    static constexpr int WORDS = 2;
    using Data = Unit<WORDS>;

    Call &call;
    const uint32_t start;  /* of this block's area, which has two slices for each peer */
    const uint32_t stride; /* between places in it */

    CD_INLINE explicit BulkWire(Call &call) : BulkWire(call, call.command.slice)
    {
    }

    CD_INLINE BulkWire(Call &call, uint32_t stride)
        : call(call),
          start(cd_bulk_at(call.ranks, call.block.descriptor.bulk_bytes, call.epoch % 2) +
                call.index * 2 * (call.ranks - 1) * call.command.slice),
          stride(stride)
    {
    }

    /* Of a round's buffer, which has a place for each of the owner's peers. */
    CD_INLINE uint32_t offset_of(uint32_t round) const
    {
        /* From shared memory, since a bulk sum has no register to spare. */
        return round % 2 * (call.block.descriptor.ranks - 1) * stride;
    }

    CD_INLINE char *slot(uint32_t owner, uint32_t sender, uint32_t round) const
    {
        return call.block.descriptor.inboxes[owner] +
               (start + offset_of(round) + (sender - (sender > owner)) * stride);
    }

    /* All of a round's places as one. */
    CD_INLINE char *buffer(uint32_t owner, uint32_t round) const
    {
        return call.block.descriptor.inboxes[owner] + (start + offset_of(round));
    }

    /* For the round under way. */
    CD_INLINE char *outgoing(uint32_t peer) const
    {
        return slot(peer, call.rank, call.round);
    }

    /* From the round that has just ended. */
    CD_INLINE const char *incoming(uint32_t peer) const
    {
        return slot(call.rank, peer, call.round - 1);
    }

    /* For a fold: this rank's own data, and each peer's place in round 0. A barrier must follow. */
    CD_INLINE void set_sources(const void *own) const
    {
        if (threadIdx.x < call.ranks)
            call.block.sources[threadIdx.x] = threadIdx.x == call.rank
                                                  ? static_cast<const char *>(own)
                                                  : slot(call.rank, threadIdx.x, 0);
    }

    /*
     * Before the first push, of `bytes`. Host memory is written and then read over one link, and
     * blocks in step would leave each direction idle in turn. So each starts when those before it
     * should have pushed, and short rounds keep them apart.
     */
    CD_INLINE void stagger(uint32_t bytes) const
    {
        if (CD_LIKELY(call.block.descriptor.path != CD_PATH_STAGED))
            return;
        uint64_t began = now(),
                 delay = uint64_t(call.index) * bytes * call.block.channel->pace >> 20;

        while (now() - began < delay)
            continue;
    }

    CD_INLINE bool complete(uint32_t with, bool touched = true) const
    {
        return call.exchange_flags(with, touched);
    }

    template <class Fold, int N>
    CD_INLINE bool get(uint32_t at, Data (&data)[N]) const
    {
#pragma unroll
        for (uint32_t peer = 0; peer < N; peer++)
            if (call.is_peer(peer))
                data[peer] = load<WORDS, true>(incoming(peer), at, 0);
        return true;
    }
};

/* A data thread's first byte, when units of `bytes` are dealt out. The control warp gets none. */
CD_INLINE uint32_t first_byte(uint32_t bytes)
{
    return is_control_warp() ? UINT32_MAX : threadIdx.x * bytes;
}

} // namespace cd

#endif
