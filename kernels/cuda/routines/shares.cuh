/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The collectives that a cd_share per peer describes: reduce and reduce-scatter, which combine what
 * arrives, and all-gather, broadcast and all-to-all, which only move it.
 */
#ifndef CORDEE_KERNELS_CUDA_SHARES_CUH
#define CORDEE_KERNELS_CUDA_SHARES_CUH

#include "bulk.cuh"

namespace cd
{

/* EITHER leaves out the sums' loops, so that the resident kernel compiles sooner. */
enum ShareKind {
    REDUCING,
    MOVING,
    EITHER
};

template <ShareKind KIND>
struct Shares : NoPrefetch {
    CD_INLINE static void run(Call &call, const cd_operands &operands, Ahead)
    {
        const cd_signature &how = call.command.signature;

        if (cd_op_has(how.op, CD_ROOTED) && !call.is_member(how.root))
            return call.misuse(CD_MISUSE_ABSENT);
        take_pieces(call, operands.shares);
        if (call.command.algorithm != CD_BULK)
            staged(PacketWire(call));
        else if (reads_in_place(call))
            in_place(BulkWire(call), operands.shares);
        else
            staged(BulkWire(call));
    }

  private:
    CD_INLINE static bool reduces(const Call &call)
    {
        return KIND == EITHER ? call.command.signature.reduction != 0 : KIND == REDUCING;
    }

    CD_INLINE static bool pushes(const Call &call)
    {
        const cd_signature &how = call.command.signature;

        return !cd_op_has(how.op, CD_ROOTED) || (call.rank == how.root) != reduces(call);
    }

    /* Uneven all-to-all cuts each share by its own length, which both of its ends know. */
    CD_INLINE static uint64_t piece_of(const Call &call, uint64_t bytes)
    {
        return cd_is_uneven(call.command.signature.op) ? cd_piece(bytes, call.block.count)
                                                       : call.command.piece;
    }

    /* Puts this block's piece of each share into block.shares. */
    CD_INLINE static void take_pieces(const Call &call, const cd_share *shares)
    {
        uint32_t peer = threadIdx.x;

        if (peer < MAX_RANKS) {
            cd_share share = peer < call.ranks ? shares[peer] : cd_share{};

            if (reduces(call) && peer == call.rank) {
                share.receive = call.command.out;
                share.receive_bytes = share.send_bytes;
            }
            uint64_t sent = piece_of(call, share.send_bytes), sent_at = sent * call.block.index;
            uint64_t got = piece_of(call, share.receive_bytes), got_at = got * call.block.index;

            call.block.shares[peer] = {static_cast<const char *>(share.send) + sent_at,
                                       cd_window(share.send_bytes, sent_at, sent),
                                       static_cast<char *>(share.receive) + got_at,
                                       cd_window(share.receive_bytes, got_at, got)};
        }
        sync_data_warps();
    }

    /* A stretch of one piece. */
    struct Part {
        char *start;
        uint32_t bytes;
    };

    /* The same stretch of every piece. */
    struct Step {
        const cd_share *pieces;
        uint64_t done;
        uint32_t limit;

        CD_INLINE Part sent(uint32_t peer) const
        {
            return {static_cast<char *>(const_cast<void *>(pieces[peer].send)) + done,
                    uint32_t(cd_window(pieces[peer].send_bytes, done, limit))};
        }

        CD_INLINE Part received(uint32_t peer) const
        {
            return {static_cast<char *>(pieces[peer].receive) + done,
                    uint32_t(cd_window(pieces[peer].receive_bytes, done, limit))};
        }
    };

    CD_INLINE static void push(const PacketWire &wire, Step step, uint32_t peer)
    {
        Part part = step.sent(peer);

        for (uint32_t at = first_byte(8); at < part.bytes; at += data_threads() * 8)
            wire.put(peer, at, load<1>(part.start, at, part.bytes));
    }

    CD_INLINE static void receive(const PacketWire &wire, Step step, uint32_t peer)
    {
        Part part = step.received(peer);

        for (uint32_t at = first_byte(8); at < part.bytes && wire.call.ok; at += data_threads() * 8)
            store(part.start, at, part.bytes, wire.get_one(peer, at));
    }

    CD_INLINE static void push(const BulkWire &wire, Step step, uint32_t peer)
    {
        if (!is_control_warp())
            copy(wire.outgoing(peer), step.sent(peer).start, step.sent(peer).bytes, data_warps());
    }

    CD_INLINE static void receive(const BulkWire &wire, Step step, uint32_t peer)
    {
        if (!is_control_warp() && wire.call.ok)
            copy(step.received(peer).start, wire.incoming(peer), step.received(peer).bytes,
                 data_warps());
    }

    /* get(at, units) gives the peers' units of this rank's share. */
    template <class Wire, class Get>
    CD_INLINE static void combine(const Wire &wire, Step step, Get get)
    {
        const Call &call = wire.call;
        const cd_signature &how = call.command.signature;
        Part in = step.sent(call.rank), out = step.received(call.rank);

#pragma unroll 1
        for (uint32_t at = first_byte(Wire::Data::BYTES); at < in.bytes && call.ok;
             at += data_threads() * Wire::Data::BYTES) {
            auto column = Column<AnyReduction, Wire::WORDS>::of(
                how, call.rank, load<Wire::WORDS>(in.start, at, in.bytes));

            get(at, column.units);
            if (call.ok)
                store(out.start, at, out.bytes, column.fold(how, call.members()));
        }
    }

    /* Whether sum() can stand in for combine(). */
    CD_INLINE static bool is_aligned_sum(const Call &call)
    {
        const cd_share &own = call.block.shares[call.rank];

        return KIND == REDUCING && cd_is_plain_sum(&call.command.signature) &&
               !((uintptr_t(own.send) | uintptr_t(own.receive) | own.send_bytes) % 16);
    }

    /* This rank's share lies so far into block.sources: `own` for its own. */
    CD_INLINE static void sum(const Call &call, Step step, uint64_t own, uint64_t theirs)
    {
        Part out = step.received(call.rank);
        Job job = {own, theirs, out.start, nullptr, call.ok ? out.bytes : 0};

        with_type<ANY>(call.command.signature.type, [&](auto type) {
            with_sum<ANY, decltype(type)::VALUE>(
                call.ranks, [&](auto fold) { reduce<decltype(fold)>(call, job); });
        });
    }

    CD_INLINE static void copy_own(const Call &call)
    {
        const cd_share &own = call.block.shares[call.rank];

        if (!reduces(call) && !is_control_warp() && own.receive != own.send)
            copy(own.receive, own.send, own.receive_bytes, data_warps());
    }

    CD_INLINE static void zero_absent(const Call &call)
    {
#pragma unroll 1
        for (uint32_t rank = 0; rank < call.ranks && !is_control_warp(); rank++)
            if (const cd_share &share = call.block.shares[rank]; !call.is_member(rank))
                zero(share.receive, share.receive_bytes, data_warps());
    }

    /* The peers that still have anything to do with this block. Each pair agrees on this. */
    CD_INLINE static uint32_t unfinished(const Call &call, uint64_t done)
    {
        uint32_t peers = 0;

        if (!cd_is_uneven(call.command.signature.op))
            return done < call.command.piece ? call.members() : 0;
        for (uint32_t peer = 0; peer < call.ranks; peer++)
            if (done < call.block.shares[peer].send_bytes ||
                done < call.block.shares[peer].receive_bytes)
                peers |= 1u << peer;
        return peers & call.peers;
    }

    /* Calls body() for each of `peers`, starting after this rank so that no one is a hot spot. */
    template <class Body>
    CD_INLINE static void each(const Call &call, uint32_t peers, Body body)
    {
        uint32_t twice = (peers & call.peers) * (1 + (1 << MAX_RANKS));

#pragma unroll 1
        for (uint32_t left = twice >> call.rank & ((1 << MAX_RANKS) - 1); left; left &= left - 1)
            body((call.rank + __ffs(int(left)) - 1) % MAX_RANKS);
    }

    template <class Wire>
    CD_INLINE static void combine_staged(const Wire &wire, Step step)
    {
        if constexpr (Wire::WORDS == 2)
            if (is_aligned_sum(wire.call))
                return sum(wire.call, step, step.done, wire.offset_of(wire.call.round - 1));
        combine(wire, step,
                [&](uint32_t at, auto &units) { wire.template get<AnyReduction>(at, units); });
    }

    template <class Wire>
    CD_INLINE static void staged(const Wire &wire)
    {
        Call &call = wire.call;
        Step step = {call.block.shares, 0, call.command.slice / (Wire::WORDS == 1 ? 2 : 1)};
        uint32_t peers = call.peers, pushed = 0;

        if constexpr (Wire::WORDS == 2) {
            if (call.block.descriptor.path == CD_PATH_STAGED) {
                step.limit = min(step.limit, 2 * CD_STAGED_SHARE);
                each(call, peers, [&](uint32_t peer) { pushed += step.sent(peer).bytes; });
                wire.stagger(pushed);
            }
            if (KIND == REDUCING)
                wire.set_sources(step.sent(call.rank).start);
        }
        do {
            each(call, peers, [&](uint32_t peer) { push(wire, step, peer); });
            if (step.done == 0)
                copy_own(call);
            if (step.done == 0 && call.members() + 1 != 1u << call.ranks)
                zero_absent(call);
            wire.complete(peers & call.peers, step.done || pushes(call));
            if (reduces(call))
                combine_staged(wire, step);
            else
                each(call, peers, [&](uint32_t peer) { receive(wire, step, peer); });
            step.done += step.limit;
        } while (call.ok && (peers = unfinished(call, step.done)));
    }

    /* Reads the peers' buffers, then tells them that it has. */
    CD_INLINE static void in_place(const BulkWire &wire, const cd_share *shares)
    {
        Call &call = wire.call;
        cd_source source = cd_source_of(&call.command, call.rank);
        uint64_t start = call.block.index * call.command.piece;
        auto offset = [&](uint32_t peer) {
            return start + cd_source_offset(source, &shares[call.rank], &shares[peer]);
        };
        auto from = [&](uint32_t peer) { return call.block.sources[peer] + offset(peer); };

        copy_own(call);
        if (!reduces(call) && !is_control_warp())
            each(call, call.peers, [&](uint32_t peer) {
                copy(call.block.shares[peer].receive, from(peer),
                     call.block.shares[peer].receive_bytes, data_warps());
            });
        for (Step step = {call.block.shares, 0, 1u << 30};
             reduces(call) && step.done < call.command.piece; step.done += step.limit) {
            if (uint64_t at = offset(call.rank) + step.done; is_aligned_sum(call)) {
                sum(call, step, at, at);
                continue;
            }
            combine(wire, step, [&](uint32_t at, auto &units) {
#pragma unroll
                for (uint32_t peer = 0; peer < MAX_RANKS; peer++)
                    if (call.is_peer(peer))
                        units[peer] =
                            load<2>(from(peer) + step.done, at, step.sent(call.rank).bytes);
            });
        }
        finish_reading(call);
    }
};

} // namespace cd

#endif
