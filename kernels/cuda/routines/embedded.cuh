/* SPDX-License-Identifier: Apache-2.0 */
/* The device driver: plans and runs calls inside a caller's kernel. See <cordee_device.cuh>. */
#ifndef CORDEE_KERNELS_CUDA_EMBEDDED_CUH
#define CORDEE_KERNELS_CUDA_EMBEDDED_CUH

#include "allreduce.cuh"
#include "tokens.cuh"

namespace cd
{

/* Lives in shared memory, and holds the channel from open() to close(). */
class Embedded
{
  public:
    CD_INLINE void open(const cordee_device_handle &handle, uint32_t index, uint32_t count)
    {
        cd_lane *lane = static_cast<cd_lane *>(handle.lane);
        bool fits = index < count && count <= handle.max_blocks && blockDim.x >= 2 * WARP &&
                    blockDim.x % WARP == 0 && blockDim.y == 1 && blockDim.z == 1;
        uint64_t launch;

        /* Two launches with one handle are two calls. */
        asm("mov.u64 %0, %%gridid;" : "=l"(launch));
        __syncthreads();
        if (fits)
            block.enter(lane, index, count, handle.id + uint32_t(launch));
        if (is_leader()) {
            misfit = !fits;
            pending = false;
            if (!fits)
                refuse_grid(lane);
        }
        __syncthreads();
    }

    CD_INLINE void close()
    {
        __syncthreads();
        if (!misfit)
            block.leave(pending ? cursor_after(block, command) : block.cursor);
        __syncthreads();
    }

    CD_INLINE bool barrier(uint64_t tag)
    {
        return prepare(CORDEE_OP_BARRIER, tag, [](cd_command &) { return true; }) &&
               run<SmallSum>();
    }

    CD_INLINE bool allreduce(const void *in, void *out, size_t count, unsigned type,
                             unsigned out_type, unsigned reduction, uint64_t tag)
    {
        bool prepared = prepare(CORDEE_OP_ALLREDUCE, tag, [&](cd_command &next) {
            cd_sign_reduction(&next, in, out, count, type, out_type, reduction);
            bool apart = uintptr_t(out) - uintptr_t(in) >= next.bytes &&
                         uintptr_t(in) - uintptr_t(out) >= next.out_bytes;

            return type >= CORDEE_F32 && type <= CORDEE_U64 && reduction >= CORDEE_SUM &&
                   reduction <= CORDEE_PRODUCT && (out_type == type || cd_is_fp32(out_type)) &&
                   count <= CD_MAX_BYTES / 8 && (apart || (in == out && out_type == type)) &&
                   (!count ||
                    (is_array(in, cd_type_size(type)) && is_array(out, cd_type_size(out_type))));
        });

        if (reduction == CORDEE_SUM && cd_is_fp32(type) &&
            cd_routine_of(&command) == CD_ROUTINE_SMALL_SUM)
            return prepared && run<SmallSum>();
        return prepared && run<Allreduce<true>>();
    }

    CD_INLINE bool exchange(unsigned op, const cd_exchange &x, uint64_t tag)
    {
        bool prepared = prepare(op, tag, [&](cd_command &next) {
            operands = x;
            cd_sign_exchange(&next, &x);
            return !cd_exchange_problem(op, &x) && (!x.tokens.rows || has_buffers(op, x));
        });

        return prepared && (op == CORDEE_OP_LOGITS ? run<Logits>() : run<Offers>());
    }

  private:
    Block block;
    cd_command command;
    cd_exchange operands;
    bool misfit;  /* the grid cannot use the channel */
    bool pending; /* `command` has run, and the cursor is not yet past it */
    bool valid;

    CD_INLINE static bool is_leader()
    {
        return threadIdx.x == 0 && threadIdx.y == 0 && threadIdx.z == 0;
    }

    CD_INLINE static bool is_array(const void *start, unsigned size)
    {
        return start && uintptr_t(start) % size == 0;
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

    __device__ __noinline__ void refuse()
    {
        uint32_t mode = block.wiring.mode;

        if (mode == CD_MODE_RUN)
            block.raise(CORDEE_FAULT_MISUSE, block.wiring.rank, CD_MISUSE_ARGUMENT);
        settle(block, command, operands_at(&operands));
        block.wiring.mode = mode == CD_MODE_RUN ? uint32_t(CD_MODE_FAILED) : mode;
    }

    __device__ __noinline__ void refuse_grid(cd_lane *lane)
    {
        block.lane = lane;
        block.wiring = lane->wiring;
        block.cursor = lane->cursors[0];
        block.reports = block.overlaps = false;
        command = {};
        refuse();
    }

    /* One thread builds the command, with describe(), which says whether the arguments are good. */
    template <class Describe>
    CD_INLINE bool prepare(unsigned op, uint64_t tag, Describe describe)
    {
        /* Also lets every thread finish with the last command, and with the block's input. */
        __syncthreads();
        if (is_leader()) {
            const cd_wiring &wiring = block.wiring;
            cd_terms terms = {wiring.ranks, block.count, wiring.bulk_bytes, wiring.staged != 0,
                              true};
            cd_command next = {};

            if (pending)
                block.cursor = cursor_after(block, command);
            next.signature.op = uint8_t(op);
            next.signature.tag = tag;
            pending = valid = describe(next) && !misfit;
            if (valid)
                cd_plan(&next, &operands_at(&operands), &terms, op);
            command = next;
            if (!valid)
                refuse();
        }
        __syncthreads();
        return valid;
    }

    template <class Routine>
    CD_INLINE bool run()
    {
        const cd_operands &all = operands_at(&operands);
        typename Routine::Ahead ahead = Routine::ahead(command, all, block.index);

        __syncthreads();
        bool ok = perform<Routine>(block, command, all, ahead);

        if (threadIdx.x == 0)
            poke(&block.lane->cursors[block.index].calls, cursor_after(block, command).calls);
        /* A failed block sends nothing more. Others learn of it at their next wait. */
        if (!ok && threadIdx.x == 0 && block.wiring.mode == CD_MODE_RUN)
            block.wiring.mode = CD_MODE_FAILED;
        return ok;
    }
};

} // namespace cd

#endif
