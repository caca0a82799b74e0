/* SPDX-License-Identifier: Apache-2.0 */
/* The device driver: plans and runs calls inside a caller's kernel. See <cordee_device.cuh>. */
#ifndef CORDEE_KERNELS_CUDA_EMBEDDED_CUH
#define CORDEE_KERNELS_CUDA_EMBEDDED_CUH

#include "allreduce.cuh"
#include "logits.cuh"

namespace cd
{

/* The end of a call for a block that keeps the channel. */
struct Stay {
    CD_INLINE static Stay of(cd_device_channel *, uint32_t, uint32_t)
    {
        return {};
    }

    CD_INLINE void prepare(const Block &)
    {
    }

    /* No thread reads the cursor between the call's last barrier and the next's first. */
    CD_INLINE void take(Block &block, cd_cursor next, bool ok) const
    {
        if (lane_id() != 0)
            return;
        block.cursor = next;
        poke(&block.channel->cursors[block.index].calls, next.calls);
        /* A failed block sends nothing more. Others learn of it at their next wait. */
        if (!ok &&
            (block.descriptor.mode == CD_MODE_RUN || block.descriptor.mode == CD_MODE_OTHER_FAILED))
            block.descriptor.mode = CD_MODE_FAILED;
    }
};

/* Lives in shared memory, and holds the channel from open() to close(). */
class Embedded
{
  public:
    CD_INLINE void open(const cordee_device_handle &handle, uint32_t index, uint32_t count)
    {
        cd_device_channel *channel = static_cast<cd_device_channel *>(handle.channel);
        bool fits = index < count && count <= handle.max_blocks && blockDim.x >= 2 * WARP &&
                    blockDim.x % WARP == 0 && blockDim.y == 1 && blockDim.z == 1;
        /* Two launches with one handle are two calls. */
        uint32_t id = handle.id + uint32_t(launch_id());

        __syncthreads();
        if (fits)
            block.enter(channel, index, count, id, AtOnce());
        if (is_leader()) {
            misfit = !fits;
            planned.size = 0;
            if (!fits)
                refuse_grid(channel);
        }
        __syncthreads();
    }

    CD_INLINE void close()
    {
        __syncthreads();
        if (!misfit && is_control_warp())
            leave<Departure>(block, block.cursor, true);
        __syncthreads();
    }

    CD_INLINE bool barrier(uint64_t tag)
    {
        cd_command next = begin(CORDEE_OP_BARRIER, tag);

        if (misfit)
            return refuse(next);
        next.signature.blocks = uint8_t(block.count);
        return run<SmallSum<>>(next);
    }

    CD_INLINE bool allreduce(const void *in, void *out, size_t count, unsigned type,
                             unsigned out_type, unsigned reduction, uint64_t tag)
    {
        cd_command next = begin(CORDEE_OP_ALLREDUCE, tag);
        bool named = (type | out_type | reduction) <= UINT8_MAX;

        cd_set_reduction(&next, in, out, count, type, out_type, reduction);
        /* Starts loading the input first, which hides the latency of the output's check. */
        bool repeats = named && is_repeat(next);
        SmallSum<>::Ahead ahead = repeats ? open_sum(next) : SmallSum<>::Ahead{};

        if (!CD_LIKELY(repeats && has_aligned_output(next))) {
            if (misfit || !named || !is_good(next))
                return refuse(next);
            next.signature.params = 0;
            if (plan(next, nullptr) != CD_ROUTINE_SMALL_SUM)
                return run<Allreduce<true>>(command);
            ahead = open_sum(next);
        }
        return run<SmallSum<>>(next, ahead);
    }

    CD_INLINE bool exchange(unsigned op, const cd_exchange &x, uint64_t tag)
    {
        cd_command next = begin(op, tag);

        cd_sign_tokens(&next, &operands_at(&x));
        if (misfit || cd_exchange_problem(op, &x) || (x.tokens.rows && !has_buffers(op, x)))
            return refuse(next);
        plan(next, &x);
        if (op == CORDEE_OP_MARKOV)
            return run<Markov>(command);
        return op == CORDEE_OP_LOGITS ? run<Logits>(command) : run<Offers>(command);
    }

  private:
    Block block;
    cd_command command; /* a copy, for what cannot work from registers */
    cd_exchange operands;
    bool misfit; /* the grid cannot use the channel */

    /*
     * The last small sum. Planning takes as long as one does, and a step's are mostly of one size.
     */
    struct alignas(16) {
        uint32_t piece, slice, params, algorithm;
        uint64_t count;
        uint32_t size; /* of an element; 0 before the first */
    } planned;

    CD_INLINE static bool is_leader()
    {
        return threadIdx.x == 0 && threadIdx.y == 0 && threadIdx.z == 0;
    }

    CD_INLINE static bool is_array(const void *start, unsigned size)
    {
        return (start != nullptr) & !(uintptr_t(start) & (size - 1));
    }

    CD_INLINE static bool is_good(const cd_command &next)
    {
        const cd_signature &how = next.signature;
        bool apart = uintptr_t(next.out) - uintptr_t(next.in) >= next.bytes &&
                     uintptr_t(next.in) - uintptr_t(next.out) >= next.out_bytes;

        return cd_is_type(how.type) && how.reduction >= CORDEE_SUM &&
               how.reduction <= (cd_is_integer(how.type) ? CORDEE_XOR : CORDEE_PRODUCT) &&
               (!is_cast(how) || cd_is_fp32(how.out_type)) && how.count <= CD_MAX_BYTES / 8 &&
               (apart || (next.in == next.out && !is_cast(how))) &&
               (!how.count || (is_array(next.in, cd_type_size(how.type)) &&
                               is_array(next.out, cd_type_size(how.out_type))));
    }

    /* The last small sum's plan fits, and the input is good. */
    CD_INLINE bool is_repeat(const cd_command &next) const
    {
        return cd_is_plain_sum(&next.signature) & cd_is_fp32(next.signature.out_type) &
               (next.signature.count == planned.count) &
               (cd_type_size(next.signature.type) == planned.size) & is_array(next.in, 8);
    }

    CD_INLINE static bool has_aligned_output(const cd_command &next)
    {
        uint64_t distance = uintptr_t(next.out) - uintptr_t(next.in),
                 reach = uint32_t(next.bytes) - 1;

        return is_array(next.out, 8) &
               ((distance + reach > 2 * reach) | (!distance & !is_cast(next.signature)));
    }

    /* Completes a small sum from the last one's plan, and starts its loads. */
    CD_INLINE SmallSum<>::Ahead open_sum(cd_command &next) const
    {
        next.signature.blocks = uint8_t(block.count);
        next.signature.params = planned.params;
        next.algorithm = uint8_t(planned.algorithm);
        next.piece = planned.piece;
        next.slice = planned.slice;
        return load_ahead<SmallSum<>>(next);
    }

    CD_INLINE static bool has_buffers(unsigned op, const cd_exchange &x)
    {
        const cordee_partials &p = x.partials;

        if (!is_array(x.tokens.out, 8) ||
            (cd_has_margin(op, &x.tokens) && !is_array(x.tokens.margin, 4)))
            return false;
        if (op == CORDEE_OP_LOGITS)
            return !x.logits.width || is_array(x.logits.data, cd_type_size(x.logits.type));
        if (op != CORDEE_OP_MARKOV)
            return is_array(x.direct.values, 4) && is_array(x.direct.ids, 8);
        return is_array(p.prev, 8) && is_array(p.slot_of_token, 4) &&
               (!p.cached || (is_array(p.cached_values, 4) && is_array(p.cached_ids, 8))) &&
               (!p.uncached || (is_array(p.uncached_values, 4) && is_array(p.uncached_ids, 8)));
    }

    __device__ __noinline__ void report_misuse()
    {
        uint32_t mode = block.descriptor.mode;

        if (mode == CD_MODE_RUN)
            block.raise(CORDEE_FAULT_MISUSE, block.descriptor.rank, CD_MISUSE_ARGUMENT);
        settle(block, command, operands_at(&operands));
        block.descriptor.mode = mode == CD_MODE_RUN ? uint32_t(CD_MODE_FAILED) : mode;
    }

    __device__ __noinline__ void refuse_grid(cd_device_channel *channel)
    {
        block.channel = channel;
        block.descriptor = channel->descriptor;
        block.cursor = channel->cursors[0];
        block.reports = block.overlaps = false;
        command = {};
        report_misuse();
    }

    CD_INLINE static cd_command begin(unsigned op, uint64_t tag)
    {
        cd_command next = {};

        next.signature.op = uint8_t(op);
        next.signature.tag = tag;
        next.flags = CD_REPLAYED;
        return next;
    }

    CD_INLINE const cd_command &share(const cd_command &next)
    {
        __syncthreads();
        if (is_leader())
            command = next;
        __syncthreads();
        return command;
    }

    CD_INLINE bool refuse(const cd_command &next)
    {
        share(next);
        if (is_leader())
            report_misuse();
        __syncthreads();
        return false;
    }

    /* Leaves the planned call in `command`, and gives its routine. */
    CD_INLINE cd_routine plan(cd_command next, const cd_exchange *x)
    {
        const cd_descriptor &descriptor = block.descriptor;

        __syncthreads();
        if (is_leader()) {
            cd_terms terms = {descriptor.ranks,
                              block.count,
                              descriptor.bulk_bytes,
                              descriptor.packet_limit,
                              block.count,
                              descriptor.path == CD_PATH_STAGED,
                              true};

            if (x)
                operands = *x;
            cd_plan(&next, &operands_at(&operands), &terms, next.signature.op);
            command = next;
            if (next.routine == CD_ROUTINE_SMALL_SUM)
                planned = {
                    uint32_t(next.piece), next.slice,           uint32_t(next.signature.params),
                    next.algorithm,       next.signature.count, cd_type_size(next.signature.type)};
        }
        __syncthreads();
        return cd_routine(command.routine);
    }

    template <class Routine>
    CD_INLINE typename Routine::Ahead load_ahead(const cd_command &next) const
    {
        return is_control_warp()
                   ? typename Routine::Ahead{}
                   : Routine::ahead(next, operands_at(&operands), block.index, AtOnce());
    }

    template <class Routine>
    CD_INLINE bool run(const cd_command &next)
    {
        return run<Routine>(next, load_ahead<Routine>(next));
    }

    template <class Routine>
    CD_INLINE bool run(const cd_command &next, const typename Routine::Ahead &ahead)
    {
        Bookkeeping<Stay> bookkeeping = {};

        if (is_control_warp())
            bookkeeping = Bookkeeping<Stay>::of(block.channel, block.index, block.count, next,
                                                Routine::PLAIN);
        __syncthreads();
        return perform<Routine>(block, next, operands_at(&operands), ahead, bookkeeping,
                                [&]() -> const cd_command & { return share(next); });
    }
};

} // namespace cd

#endif
