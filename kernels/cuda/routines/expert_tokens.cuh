/* SPDX-License-Identifier: Apache-2.0 */
/* A dispatch's tokens: their picks and payloads, and the routes that it notes for them. */
#ifndef CORDEE_KERNELS_CUDA_EXPERT_TOKENS_CUH
#define CORDEE_KERNELS_CUDA_EXPERT_TOKENS_CUH

#include "rows.cuh"

namespace cd
{

static_assert(CORDEE_MAX_PICKS <= WARP, "a lane for each pick");

struct Pick {
    int32_t id;
    uint32_t weight;
    uint32_t position; /* see cd_term */

    /* Its unit of a label. `owners` are the ranks that hold any of the token's picks. */
    CD_INLINE Unit<2> label(uint32_t owners) const
    {
        return {join(weight, uint32_t(id)), join(owners, position)};
    }

    CD_INLINE static uint32_t owners_in(Unit<2> label)
    {
        return high(label.words[1]);
    }
};

/* The ranks that hold any of a token's picks, and whether none holds this lane's. */
struct Owners {
    uint32_t ranks;
    bool is_dropped;
};

/* A bad id that this thread has seen. */
struct BadPick {
    uint32_t sender = CD_NO_RANK, token = 0;
    int32_t id = 0;
};

/* A whole warp takes one token at a time, with a lane for each pick. */
struct Tokens {
    const cd_experts &x;
    uint32_t live;

    CD_INLINE Pick own_pick(uint32_t token) const
    {
        uint32_t i = token * x.plan.picks + lane_id();

        if (lane_id() >= x.plan.picks || token >= live)
            return {-1, 0, 0};
        return {x.routing.ids[i], cd_float_bits(x.routing.weights[i]),
                cd_is_by_expert(&x) ? x.term_table[i].position : 0u};
    }

    CD_INLINE Owners owners_of(Pick pick, uint32_t members) const
    {
        uint32_t owner = cd_member_owning(&x, pick.id, members);

        return {__reduce_or_sync(ALL_LANES, owner == CD_NO_RANK ? 0 : 1u << owner),
                pick.id >= 0 && owner == CD_NO_RANK};
    }

    /* From this lane's unit of a label. */
    template <class Wire>
    CD_INLINE Pick read_pick(const Wire &wire, uint32_t peer, const char *from) const
    {
        bool exists = lane_id() < x.plan.picks && wire.call.is_peer(peer);
        Unit<2> unit = wire.get_one(peer, from, exists);

        return {exists ? int32_t(unit.words[0]) : -1, high(unit.words[0]), uint32_t(unit.words[1])};
    }

    CD_INLINE Source payload_at(const void *const *payloads, uint32_t row, uint32_t column) const
    {
        uint32_t split = cd_in_units(x.plan.payload_bytes[0]);
        bool second = column >= split;
        uint32_t size = second ? x.plan.payload_bytes[1] : x.plan.payload_bytes[0];
        uint32_t at = column - (second ? split : 0);

        return {static_cast<const char *>(second ? payloads[1] : payloads[0]) +
                    (uint64_t(row) * size + at),
                size - at, CD_NO_RANK};
    }

    /* This lane's copy in the rank layout. */
    CD_INLINE uint32_t rank_row(uint32_t source, uint32_t token, Pick pick) const
    {
        bool local = uint32_t(pick.id) - x.plan.first_expert < x.plan.local_experts;

        return __any_sync(ALL_LANES, local) && lane_id() == 0 ? source * x.routing.slots + token
                                                              : CD_NO_ROW;
    }

    CD_INLINE void note_owners(uint32_t token, Owners owners) const
    {
        uint32_t rank = lane_id(), dropped = __ballot_sync(ALL_LANES, owners.is_dropped);

        if (!cd_is_by_expert(&x) && rank < x.ranks)
            x.term_table[token * x.ranks + rank] = {
                uint8_t(owners.ranks >> rank & 1 ? rank : CD_NO_RANK), 0, CD_NO_POSITION, 1};
        if (x.routing.dropped && rank == 0)
            x.routing.dropped[token] = __popc(dropped);
    }

    CD_INLINE void note_rows(uint32_t source, uint32_t token, Pick pick, uint32_t row,
                             bool delivered) const
    {
        uint32_t i = (source * x.routing.slots + token) * x.plan.picks + lane_id();

        if (lane_id() < x.copies)
            cd_rows_of(&x, source, token)[lane_id()] = row;
        if (!cd_is_by_expert(&x) && lane_id() < x.plan.picks) {
            x.routing.out_ids[i] = delivered ? pick.id : -1;
            x.routing.out_weights[i] = cd_float(delivered ? pick.weight : 0);
        }
    }
};

} // namespace cd

#endif
