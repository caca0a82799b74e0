/* SPDX-License-Identifier: Apache-2.0 */
/* Reading the peers' symmetric buffers in place. Nobody writes to another's buffers. */
#ifndef CORDEE_KERNELS_CUDA_WINDOW_CUH
#define CORDEE_KERNELS_CUDA_WINDOW_CUH

#include "call.cuh"
#include "plan.h"

namespace cd
{

static_assert(CD_MAX_WINDOWS == WARP, "a warp looks at every window at once");

/*
 * Sets block.offer, and block.sources if source_of(rank) lies in a symmetric buffer. It reads
 * nothing that a kernel writes. A barrier must follow.
 */
template <class SourceOf>
CD_INLINE void find_window(Block &block, const cd_descriptor &descriptor, SourceOf source_of)
{
    if (threadIdx.x >= WARP)
        return;
    uint32_t rank = descriptor.rank;
    uint64_t offer = 0;

    if (const cd_device_window *windows = descriptor.ranks > 1 ? descriptor.windows : nullptr) {
        cd_source source = source_of(rank);
        const cd_device_window *window = &windows[lane_id()];
        uint64_t id = acquire(&window->id);
        uint32_t found =
            __ballot_sync(ALL_LANES, id && cd_lies_in(source, plain_at(&window->bases[rank]),
                                                      plain_at(&window->bytes)));

        if (found) {
            window = &windows[__ffs(int(found)) - 1];
            id = __shfl_sync(ALL_LANES, id, __ffs(int(found)) - 1);
            offer = cd_window_token(id, source, window->bases[rank]) | 1;
            if (lane_id() < MAX_RANKS)
                block.sources[lane_id()] =
                    window->bases[lane_id()] + (source.start - window->bases[rank]);
        }
    }
    block.offer = offer;
}

CD_INLINE void find_window(Block &block, const cd_descriptor &descriptor, const cd_command &command)
{
    find_window(block, descriptor,
                [&](uint32_t rank) { return cd_offered_source(&command, rank); });
}

/* Threads for which `peer` is none do nothing. */
CD_INLINE void offer_window(const Call &call, uint32_t peer, uint64_t offer)
{
    if (call.is_peer(peer))
        Packets::send(call.mark(peer, call.rank)->offer, call.epoch, offer);
}

/* Whether all ranks offer the same. One with nothing to offer knows that without waiting. */
CD_INLINE bool agree_on_window(Call &call, uint64_t offer)
{
    uint32_t peer = threadIdx.x;
    bool same = true;

    offer_window(call, peer, offer);
    if (offer && call.is_peer(peer)) {
        const uint64_t *words = call.mark(call.rank, peer)->offer;
        Packets got;

        call.await_rank(peer, [&] {
            got.second = peek(&words[1]);
            got.first = acquire(&words[0]);
            return got.are_of(call.epoch);
        });
        same = got.payload() == offer;
    }
    return offer && __syncthreads_and(same && call.ok);
}

/* After a scout(). Among ranks that share a GPU, the offer takes no fence: see docs/protocol.md. */
CD_INLINE bool agree_on_scouted(Call &call)
{
    if (call.block.offer && threadIdx.x < WARP &&
        (call.command.flags & CD_FAR || call.crosses_links()))
        fence(); /* orders what earlier kernels wrote before the offer */
    return agree_on_window(call, call.block.offer);
}

/* Whether every rank's source is the same part of the same symmetric buffer: see block.sources. */
CD_INLINE bool reads_in_place(Call &call)
{
    Block &block = call.block;

    if (!block.descriptor.windows)
        return agree_on_window(call, 0);
    find_window(block, block.descriptor, call.command);
    __syncthreads();
    if (block.offer && threadIdx.x < WARP)
        fence(); /* orders the source's contents before the offer */
    return agree_on_window(call, block.offer);
}

/*
 * A peer that failed may have zeroed what was read from it, by this block or by a twin that has
 * passed on a sum. Its fault is on its way: wait for it.
 */
CD_INLINE bool has_quit(const Call &call, uint32_t peer)
{
    return peek(&call.inbox(call.rank)->quit[peer]);
}

/*
 * On PCIe, a read from a GPU that has failed gives ones, and no error. So once a block's reads are
 * over it reads one more word, which is never that. Here too the peer's fault is on its way.
 */
CD_INLINE void check_link(Call &call, uint32_t peer)
{
    bool is_up = ~peek(&call.inbox(peer)->quit[peer]);

    call.await_rank(peer, [&] { return is_up; });
}

/* The whole block, after it has read the peers' scratch. */
CD_INLINE void check_links(Call &call)
{
    if (call.crosses_links() && call.agree() && call.is_peer(threadIdx.x))
        check_link(call, threadIdx.x);
}

/* After the last round's flags, whose fence has put the block's reads before this. */
CD_INLINE void check_sources(Call &call)
{
    uint32_t peer = lane_id();

    if (is_control_warp() && call.ok && call.is_peer(peer))
        call.await_rank(peer, [&] { return !has_quit(call, peer); });
}

/*
 * Where no round follows: tells the twins that this block has finished reading, and waits to be
 * told the same. That hands over no data, so it takes no fence: see docs/protocol.md.
 */
CD_INLINE void finish_reading(Call &call)
{
    uint32_t peer = threadIdx.x;

    if (call.agree() && call.is_peer(peer)) {
        const uint64_t *told = &call.mark(call.rank, peer)->read;
        const uint32_t *mode = &call.block.channel->descriptor.mode;

        poke(&call.mark(peer, call.rank)->read, join(call.epoch, 0));
        if (call.crosses_links())
            check_link(call, peer);
        /* This block may have written over a failed block's zeros, so it must fail and zero too. */
        call.await_rank(peer, [&] {
            return (high(peek(told)) == call.epoch) & !has_quit(call, peer) &
                   (peek(mode) == CD_MODE_RUN);
        });
    }
}

} // namespace cd

#endif
