/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Token exchanges. Offers travel as packets to every rank, this one too, and a warp merges each
 * row's. Several blocks may scan one row of logits; they then all send to the row's first block.
 */
#ifndef CORDEE_KERNELS_CUDA_TOKENS_CUH
#define CORDEE_KERNELS_CUDA_TOKENS_CUH

#include "../../rules/norm.h"
#include "plan.h"
#include "wire.cuh"

namespace cd
{

/* Merges the first `count` lanes' values, or more, into lane 0 at least. */
template <class T, class Merge>
CD_INLINE T merge_lanes(T value, uint32_t count, Merge merge)
{
    for (uint32_t distance = 1; distance < count && distance < WARP; distance *= 2) {
        uint32_t words[sizeof(T) / 4];
        T other;

        memcpy(words, &value, sizeof(T));
#pragma unroll
        for (uint32_t &word : words)
            word = __shfl_xor_sync(ALL_LANES, word, int(distance));
        memcpy(&other, words, sizeof(T));
        value = merge(value, other);
    }
    return value;
}

CD_INLINE cd_offer merge_offers(cd_offer offer, uint32_t count)
{
    return merge_lanes(offer, count, [](cd_offer a, cd_offer b) { return cd_merge(a, b); });
}

/* The rows that one block is responsible for. */
struct Rows {
    uint32_t first, count;
    uint32_t part; /* of the row, where several blocks share one */

    CD_INLINE Rows(const cd_command &command, uint32_t block)
    {
        uint32_t group = command.parts > 1 ? block / command.parts : block;

        part = block - group * command.parts;
        first = group * uint32_t(command.piece);
        count = uint32_t(cd_window(command.signature.count, first, command.piece));
    }
};

/* Lane p of a warp sends to rank p. */
CD_INLINE void send_offer(const PacketWire &wire, uint32_t slot, cd_offer offer)
{
    if (lane_id() < wire.call.ranks) {
        wire.put(lane_id(), 0, slot * 16, {join(offer.id, offer.best)});
        wire.put(lane_id(), 0, slot * 16 + 8, {join(offer.flags, offer.second)});
    }
}

CD_INLINE cd_offer receive_offer(const PacketWire &wire, uint32_t sender, uint32_t slot)
{
    Call &call = wire.call;
    const char *from = wire.slot(call.rank, sender, 0, slot * 16);
    Packets a, b;

    call.await([&] {
        a = Packets::read(from);
        b = Packets::read(from + sizeof(a));
        return a.are_of(call.epoch) && b.are_of(call.epoch) ? 0 : 1u << sender;
    });
    return {uint32_t(a.first), uint32_t(a.second), uint32_t(b.first), uint32_t(b.second)};
}

/* The worker warps merge and write this block's rows. */
CD_INLINE void choose_tokens(Call &call, const cd_exchange &x, Rows rows)
{
    uint32_t parts = call.command.parts, offers = call.ranks * parts;
    PacketWire wire(call);

    for (uint32_t i = threadIdx.x / WARP; i < rows.count && !is_clerk(); i += workers() / WARP) {
        cd_offer own = cd_no_offer(cd_is_padding(&x.tokens, rows.first + i) ? CD_OFFER_PADDING : 0);
        cd_offer all = cd_no_offer(0);
        uint32_t suspect = 0;
        cordee_status fault = CORDEE_OK;

        for (uint32_t j = lane_id(); j < offers && call.ok; j += WARP) {
            uint32_t sender = parts > 1 ? j / parts : j;
            cd_offer offer = receive_offer(wire, sender, i * parts + j - sender * parts);

            if (call.ok && fault == CORDEE_OK) {
                fault = cd_offer_fault(offer, own);
                suspect = sender;
            }
            all = cd_merge(all, offer);
        }
        if (!(call.ok = __all_sync(ALL_LANES, call.ok)))
            return;
        if (__any_sync(ALL_LANES, fault != CORDEE_OK)) {
            if (fault != CORDEE_OK)
                call.suspect(fault, suspect);
            return;
        }
        all = merge_offers(all, offers);
        if (lane_id() == 0)
            cd_write_row(call.command.signature.op, &x.tokens, rows.first + i, all);
    }
}

/* Argmax, margin and markov: a warp makes a row's offer. */
struct Offers {
    using Ahead = cd_offer;

    CD_INLINE static cd_offer markov(const cd_exchange &x, uint32_t row)
    {
        const cordee_partials &p = x.partials;
        uint32_t flags;

        /* Both sets are read, so that their loads need not wait for the two that choose. */
        bool cached = cd_is_cached(&x, row, &flags);
        cd_choice a =
            cd_choose_among(p.cached_values, p.cached_ids, p.cached, row, lane_id(), WARP);
        cd_choice b =
            cd_choose_among(p.uncached_values, p.uncached_ids, p.uncached, row, lane_id(), WARP);
        cd_choice best = merge_lanes(cached ? a : b, WARP,
                                     [](cd_choice l, cd_choice r) { return cd_choose(l, r); });

        best.flags |= flags;
        return cd_chosen_offer(best, &x.tokens);
    }

    CD_INLINE static cd_offer offer(unsigned op, const cd_exchange &x, uint32_t row)
    {
        bool padding = cd_is_padding(&x.tokens, row);
        cd_offer made = op == CORDEE_OP_MARKOV ? markov(x, row) : cd_direct_offer(op, &x, row);

        return padding ? cd_no_offer(CD_OFFER_PADDING) : made;
    }

    CD_INLINE static Ahead ahead(const cd_command &command, const cd_operands &operands,
                                 uint32_t block)
    {
        Rows rows(command, block);
        uint32_t i = threadIdx.x / WARP;

        return i < rows.count && !is_clerk()
                   ? offer(command.signature.op, operands.exchange, rows.first + i)
                   : Ahead{};
    }

    CD_INLINE static void run(Call &call, const cd_operands &operands, Ahead made)
    {
        Rows rows(call.command, call.block.index);
        PacketWire wire(call);

        for (uint32_t i = threadIdx.x / WARP; i < rows.count && !is_clerk();) {
            send_offer(wire, i, made);
            if ((i += workers() / WARP) < rows.count)
                made = offer(call.command.signature.op, operands.exchange, rows.first + i);
        }
        choose_tokens(call, operands.exchange, rows);
    }
};

/* From logits: the workers scan a row, or a part of one, together. */
struct Logits {
    using Ahead = Unhurried::Ahead;

    /* Each worker warp's best so far, with local ids. */
    CD_INLINE static cd_offer *warp_offers()
    {
        __shared__ cd_offer offers[WARP];

        return offers;
    }

    template <unsigned TYPE>
    CD_INLINE static cd_offer scan_as(const cd_exchange &x, uint32_t row, uint32_t part,
                                      uint32_t parts)
    {
        constexpr uint32_t SIZE = TYPE == CORDEE_F32 ? 4 : 2, EACH = 16 / SIZE, D = 4;
        uint32_t width = uint32_t(x.logits.width),
                 share = ((width + parts - 1) / parts + 7) / 8 * 8;
        uint32_t end = uint32_t(cd_least(width, uint64_t(part + 1) * share)),
                 step = workers() * EACH;
        const char *logits =
            static_cast<const char *>(x.logits.data) + row * x.logits.row_stride * SIZE;
        cd_offer best = cd_no_offer(0);

#pragma unroll 1
        for (uint32_t first = part * share + threadIdx.x * EACH; first < end; first += D * step) {
            Unit<2> units[D] = {};

#pragma unroll
            for (uint32_t i = 0, id = first; i < D; i++, id += step)
                if (id < end)
                    units[i] = load<2>(logits + uint64_t(id) * SIZE, 0, min(end - id, EACH) * SIZE);
#pragma unroll
            for (uint32_t i = 0, id = first; i < D; i++, id += step) {
                if (id >= end)
                    break;
#pragma unroll
                for (uint32_t e = 0; e < EACH; e++) {
                    float value =
                        cd_word_element(TYPE, units[i].words[e / (EACH / 2)], e % (EACH / 2));

                    if (id + e < end)
                        best = cd_scan(best, cd_float_bits(value), id + e);
                }
            }
        }
        return merge_offers(best, WARP);
    }

    /* A barrier must follow. */
    CD_INLINE static void scan(const cd_exchange &x, uint32_t row, uint32_t part, uint32_t parts)
    {
        if (is_clerk())
            return;
        cd_offer best = x.logits.type == CORDEE_BF16  ? scan_as<CORDEE_BF16>(x, row, part, parts)
                        : x.logits.type == CORDEE_F16 ? scan_as<CORDEE_F16>(x, row, part, parts)
                                                      : scan_as<CORDEE_F32>(x, row, part, parts);

        if (lane_id() == 0)
            warp_offers()[threadIdx.x / WARP] = best;
    }

    CD_INLINE static Ahead ahead(const cd_command &command, const cd_operands &operands,
                                 uint32_t block)
    {
        Rows rows(command, block);

        if (rows.count)
            scan(operands.exchange, rows.first, rows.part, command.parts);
        return {};
    }

    CD_INLINE static void run(Call &call, const cd_operands &operands, Ahead)
    {
        const cd_exchange &x = operands.exchange;
        Rows rows(call.command, call.block.index);
        PacketWire wire(call, call.block.index - rows.part);

        for (uint32_t i = 0; i < rows.count; i++) {
            if (i) {
                __syncthreads();
                scan(x, rows.first + i, 0, 1);
                __syncthreads();
            }
            if (threadIdx.x >= WARP)
                continue;
            cd_offer best = merge_offers(
                lane_id() < workers() / WARP ? warp_offers()[lane_id()] : cd_no_offer(0), WARP);

            send_offer(wire, i * call.command.parts + rows.part,
                       cd_is_padding(&x.tokens, rows.first + i) ? cd_no_offer(CD_OFFER_PADDING)
                                                                : cd_globalise(best, &x.tokens));
        }
        if (rows.part == 0)
            choose_tokens(call, x, rows);
    }
};

} // namespace cd

#endif
