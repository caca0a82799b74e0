/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The two ways to move a block's data to its twins. Both offer put(), then complete(), then get(),
 * for a `shot` that counts up within the call; `at` is a byte of that shot's payload.
 */
#ifndef CORDEE_KERNELS_CUDA_WIRE_CUH
#define CORDEE_KERNELS_CUDA_WIRE_CUH

#include "frame.cuh"

namespace cd
{

/* Each packet says that it has arrived: no flag and no barrier, but twice the bytes. Two shots. */
struct PacketWire {
    static constexpr int WORDS = 1;
    using Data = Unit<WORDS>;

    Call &call;
    const uint32_t start; /* of this block's slice, were it sender 0's */

    CD_INLINE explicit PacketWire(Call &call) : PacketWire(call, call.index)
    {
    }

    /* To write into the slice of another block, which alone reads it. */
    CD_INLINE PacketWire(Call &call, uint32_t reader)
        : call(call),
          start(cd_packets_at(call.ranks, call.epoch % 2, 0) + reader * call.command.slice)
    {
    }

    CD_INLINE char *slot(uint32_t owner, uint32_t sender, uint32_t shot, uint32_t at) const
    {
        return call.block.wiring.inboxes[owner] +
               (start + sender * CD_PACKET_BYTES + shot * (call.command.slice / 2) + 2 * at);
    }

    CD_INLINE void put(uint32_t peer, uint32_t shot, uint32_t at, Data data) const
    {
        Packets::send(slot(peer, call.rank, shot, at), call.epoch, data.words[0]);
    }

    CD_INLINE bool complete(uint32_t) const
    {
        return call.ok;
    }

    CD_INLINE Data get_one(uint32_t peer, uint32_t shot, uint32_t at) const
    {
        const char *from = slot(call.rank, peer, shot, at);
        Packets got;

        call.await([&] { return (got = Packets::read(from)).are_of(call.epoch) ? 0 : 1u << peer; });
        return {got.payload()};
    }

    /* With one peer there is nothing to choose. */
    CD_INLINE bool get(uint32_t from, uint32_t shot, uint32_t at, Data (&data)[2]) const
    {
        data[0] = data[1] = CD_LIKELY(from) ? get_one(call.rank ^ 1, shot, at) : Data{};
        return call.ok;
    }

    /* Polls all of `from` together. */
    template <int N>
    CD_INLINE bool get(uint32_t from, uint32_t shot, uint32_t at, Data (&data)[N]) const
    {
        const char *first = slot(call.rank, 0, shot, at);

        return call.await([&] {
            Packets got[N];
            uint32_t missing = 0;

#pragma unroll
            for (int peer = 0; peer < N; peer++)
                got[peer] =
                    from >> peer & 1 ? Packets::read(first + peer * CD_PACKET_BYTES) : Packets{};
#pragma unroll
            for (int peer = 0; peer < N; peer++) {
                data[peer].words[0] = got[peer].payload();
                missing |= got[peer].are_of(call.epoch) ? 0 : 1u << peer;
            }
            return missing & from;
        });
    }
};

/* Plain 16-byte stores, and a flag for each shot. Any number of shots, in two buffers. */
struct BulkWire {
    static constexpr int WORDS = 2;
    using Data = Unit<WORDS>;

    Call &call;
    const uint32_t start;

    CD_INLINE explicit BulkWire(Call &call)
        : call(call),
          start(cd_bulk_at(call.ranks, call.epoch % 2 * 2) + call.index * call.command.slice)
    {
    }

    /* `place` counts the owner's peers, leaving the owner out. */
    CD_INLINE Data *slot(uint32_t owner, uint32_t place, uint32_t shot, uint32_t at) const
    {
        char *address =
            call.block.wiring.inboxes[owner] +
            (start + shot % 2 * CD_BULK_BYTES + place * call.block.wiring.bulk_bytes + at);

        __builtin_assume(__isGlobal(address));
        return reinterpret_cast<Data *>(address);
    }

    CD_INLINE Data *outgoing(uint32_t peer, uint32_t shot, uint32_t at = 0) const
    {
        return slot(peer, call.rank - (call.rank > peer), shot, at);
    }

    CD_INLINE Data *incoming(uint32_t peer, uint32_t shot, uint32_t at = 0) const
    {
        return slot(call.rank, peer - (peer > call.rank), shot, at);
    }

    CD_INLINE void put(uint32_t peer, uint32_t shot, uint32_t at, Data data) const
    {
        *outgoing(peer, shot, at) = data;
    }

    CD_INLINE bool complete(uint32_t with) const
    {
        return call.exchange_flags(with);
    }

    template <int N>
    CD_INLINE bool get(uint32_t from, uint32_t shot, uint32_t at, Data (&data)[N]) const
    {
#pragma unroll
        for (uint32_t peer = 0; peer < N; peer++)
            data[peer] = from >> peer & 1 ? *incoming(peer, shot, at) : Data{};
        return true;
    }
};

/* A worker's first byte, when units of `bytes` are dealt out. The clerk gets none. */
CD_INLINE uint32_t first_byte(uint32_t bytes)
{
    return is_clerk() ? UINT32_MAX : threadIdx.x * bytes;
}

/*
 * Whether every rank's source is the same part of the same symmetric buffer. If so, block.sources
 * has them, ready to be read. A twin with no such buffer says so by going on to its first flag.
 */
CD_INLINE bool reads_in_place(Call &call)
{
    Block &block = call.block;
    bool same = true;

    if (!block.wiring.windows || call.ranks == 1)
        return false;
    if (threadIdx.x < WARP) {
        cd_source source = cd_source_of(&call.command, call.rank);
        const cd_device_window *window = &block.wiring.windows[lane_id()];
        uint64_t id = acquire(&window->id);
        uint32_t found = __ballot_sync(
            ALL_LANES, id && cd_lies_in(source, window->bases[call.rank], window->bytes));
        uint32_t peer = lane_id(), entry = found ? __ffs(int(found)) - 1 : 0;

        id = __shfl_sync(ALL_LANES, id, int(entry));
        window = &block.wiring.windows[entry];
        same = found;
        if (found && peer < call.ranks)
            block.sources[peer] = window->bases[peer] + (source.start - window->bases[call.rank]);
        if (found && call.peers() >> peer & 1) {
            uint64_t token = cd_window_token(id, source, window->bases[call.rank]);
            const cd_mark *mark = call.mark(call.rank, peer);

            fence(); /* orders the source's contents before the offer */
            Packets::send(call.mark(peer, call.rank)->window, call.epoch, token);
            call.await([&] {
                bool flagged = high(acquire(&mark->flag)) == call.epoch;
                uint64_t first = acquire(&mark->window[0]);
                Packets offer = {first, peek(&mark->window[1])};

                same = offer.are_of(call.epoch) && offer.payload() == token;
                return offer.are_of(call.epoch) || flagged ? 0 : 1u << peer;
            });
        }
    }
    return __syncthreads_and(same && call.ok);
}

static_assert(CD_MAX_WINDOWS == WARP, "a warp looks at every window at once");

} // namespace cd

#endif
