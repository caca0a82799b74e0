/* SPDX-License-Identifier: Apache-2.0 */
/*
 * All-reduce of large messages. Two ranks each reduce all of a block's piece. More each reduce a
 * share of it, and leave the result in their own scratch for the others to read.
 */
#ifndef CORDEE_KERNELS_CUDA_BULK_CUH
#define CORDEE_KERNELS_CUDA_BULK_CUH

#include "fold.cuh"
#include "window.cuh"
#include "wire.cuh"

namespace cd
{

/* Loads that a data thread has under way at once, to keep the memory system busy. */
constexpr uint32_t IN_FLIGHT = 16;

/* A run of bytes to reduce. It starts so far into block.sources: `own` for this rank's. */
struct Job {
    uint64_t own, theirs;
    char *out;
    char *handout; /* a second place for the result, or null */
    uint32_t bytes;
};

template <class Fold, uint32_t LOADS = IN_FLIGHT, bool EVICT_FIRST = false>
CD_INLINE void reduce(const Call &call, Job job)
{
    constexpr uint32_t N = Fold::RANKS, D = Fold::WHOLE ? LOADS / N : 1;
    const cd_signature &how = call.command.signature;
    uint32_t step = data_threads() * 16;
    const char *from[N];

    keep(job.out);
    keep(job.handout);
    job.out = cached<EVICT_FIRST>(job.out);
#pragma unroll
    for (uint32_t rank = 0; rank < N; rank++) {
        keep(from[rank] = call.block.sources[rank] + (rank == call.rank ? job.own : job.theirs));
        from[rank] = cached<EVICT_FIRST>(from[rank]);
    }
#pragma unroll 1
    for (uint32_t first = first_byte(16); first < job.bytes; first += D * step) {
        Column<Fold, 2> columns[D];

#pragma unroll
        for (uint32_t i = 0, at = first; i < D; i++, at += step) {
            columns[i].clear(how);
#pragma unroll
            for (uint32_t rank = 0; rank < N; rank++)
                if (call.is_member(rank) & (i == 0 || at < job.bytes))
                    columns[i].units[rank] = load<2, Fold::WHOLE>(from[rank], at, job.bytes);
        }
#pragma unroll
        for (uint32_t i = 0, at = first; i < D && at < job.bytes; i++, at += step) {
            Unit<2> result = columns[i].fold(how, call.members());

            if (job.handout)
                store_result<Fold>(how, job.handout, at, job.bytes, result);
            store_result<Fold>(how, job.out, at, job.bytes, result);
        }
    }
}

/* a / b, for a < 64 and b < 8, in a few instructions where a division takes twenty. */
CD_INLINE uint32_t small_quotient(uint32_t a, uint32_t b)
{
    /* Byte b is 256 / b, rounded up, less 1. */
    return a * (uint32_t(0x242a333f557fffff >> 8 * b & 0xff) + 1) >> 8;
}

/*
 * Divides the data warps among the peers, or in a ring has them all take one after another. Each
 * part makes the copy that move(peer) gives.
 */
template <int RANKS, bool WHOLE, bool EVICT_TO, bool EVICT_FROM, class Plan>
CD_INLINE void copy_for_peers(const Call &call, Plan move)
{
    uint32_t peers = call.member_count() - 1, warps = data_threads() / WARP,
             warp = threadIdx.x / WARP;
    uint32_t parts = RANKS == 2 || call.block.descriptor.path == CD_PATH_RING ? 1 : peers;
    uint32_t place = small_quotient(warp, parts), first = warp - place * parts;
    ThreadSet set = {place * WARP + lane_id(),
                     small_quotient(warps - first + parts - 1, parts) * WARP};

#pragma unroll 1
    for (uint32_t i = first; i < peers && !is_control_warp() && call.ok; i += min(parts, warps)) {
        Move next = move(call.after(i + 1));

        if (WHOLE) {
            keep(next.to);
            keep(next.from);
            copy_units<IN_FLIGHT>(cached<EVICT_TO>(next.to), cached<EVICT_FROM>(next.from),
                                  next.bytes, set);
        } else {
            copy(next.to, next.from, next.bytes, set);
        }
    }
}

/*
 * All blocks take the same number of stretches, some perhaps empty. with_fold() calls its argument
 * with a fold. The folds differ in speed alone, so ranks need not choose the same. With WHOLE, the
 * input and the output are made of whole, aligned units. With EVICT_FIRST, they make way in the
 * cache for the scratch that is still to be read.
 */
template <int RANKS, bool WHOLE, bool EVICT_FIRST = false, class WithFold>
CD_INLINE void allreduce_bulk(Call &call, bool in_place, bool cast, WithFold with_fold)
{
    const cd_command &command = call.command;
    const char *in = static_cast<const char *>(command.in);
    char *out = static_cast<char *>(command.out);
    /* A rank must not write results over what its peer is reading. */
    bool split = command.algorithm == CD_BULK &&
                 (RANKS > 2 || (RANKS == ANY && call.ranks > 2) || (in_place && in == out));
    /* With nothing pushed, there is room for larger shares. */
    uint32_t each = uint32_t(command.longest) * (in_place ? command.parts : 1),
             share = split ? each : 0;
    uint32_t limit = in_place && !split ? 1u << 30 : each * call.member_count();
    uint64_t start = call.index * command.piece, end = start + command.piece;
    BulkWire wire(call, split && !in_place ? share : command.slice);

    if (!in_place)
        wire.set_sources(in);
    wire.stagger(split ? limit - share : limit);
    do {
        uint32_t bytes = uint32_t(cd_window(cd_least(command.bytes, end), start, limit));
        auto start_of = [&](uint32_t owner) { return start + call.place_of(owner) * share; };
        auto bytes_of = [&](uint32_t owner) {
            return split ? min(bytes - min(call.place_of(owner) * share, bytes), share) : bytes;
        };
        uint64_t theirs = in_place ? start_of(call.rank) : wire.offset_of(call.round);

        if (!in_place) {
            /* One of two ranks reads the same input again. */
            copy_for_peers<RANKS, WHOLE, false, EVICT_FIRST && RANKS != 2>(
                call, [&](uint32_t peer) {
                    return Move{wire.outgoing(peer), in + start_of(peer), bytes_of(peer)};
                });
            wire.complete(call.peers);
        }
        /* The result goes to the buffer of the round under way, into which no peer pushes. */
        Job job = {start_of(call.rank), theirs, out + (start_of(call.rank) >> cast),
                   split ? wire.slot(call.rank, 0, call.round) : nullptr,
                   call.ok ? bytes_of(call.rank) : 0};

        with_fold([&](auto fold) { reduce<decltype(fold), IN_FLIGHT, EVICT_FIRST>(call, job); });
        if (split) {
            wire.complete(call.peers);
            copy_for_peers<RANKS, WHOLE, EVICT_FIRST, false>(call, [&](uint32_t peer) {
                return Move{out + (start_of(peer) >> cast), wire.slot(peer, 0, call.round - 1),
                            bytes_of(peer) >> cast};
            });
        }
    } while (call.ok && (start += limit) < end);
    if (in_place && split)
        check_sources(call);
    else if (in_place)
        finish_reading(call);
    if (split)
        check_links(call);
}

/* allreduce_bulk() specialised for CD_PACKETS_OR_PULL, which needs fewer instructions to start. */
template <class Fold>
CD_INLINE void pull(Call &call)
{
    const cd_command &command = call.command;
    uint32_t each = uint32_t(command.piece), total = uint32_t(command.bytes);
    uint32_t start = min(call.index * each, total);

    reduce<Fold, IN_FLIGHT / 2>(
        call,
        {start, start, static_cast<char *>(command.out) + (start >> Fold::casts(command.signature)),
         nullptr, min(total - start, each)});
    finish_reading(call);
}

/* A sum of whole, aligned units, in bulk. */
template <int N, unsigned TYPE, bool EVICT_FIRST = false>
CD_INLINE void sum_bulk(Call &call, bool in_place)
{
    allreduce_bulk<N, true, EVICT_FIRST>(
        call, in_place, Sum<2, TYPE>::casts(call.command.signature), [&](auto body) {
            with_type<TYPE>(call.command.signature.type, [&](auto type) {
                with_sum<N, decltype(type)::VALUE>(call.ranks, body);
            });
        });
}

} // namespace cd

#endif
