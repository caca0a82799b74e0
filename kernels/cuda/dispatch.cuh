/* SPDX-License-Identifier: Apache-2.0 */
/* From a command to its routine. */
#ifndef CORDEE_KERNELS_CUDA_DISPATCH_CUH
#define CORDEE_KERNELS_CUDA_DISPATCH_CUH

#include "routines/allreduce.cuh"
#include "routines/expert_combine.cuh"
#include "routines/expert_dispatch.cuh"
#include "routines/logits.cuh"
#include "routines/norm.cuh"
#include "routines/shares.cuh"
#include "routines/tall_fp8.cuh"
#include "routines/transfer.cuh"

namespace cd
{

/* Adapts a routine that prefetches nothing, so that it can be a function of its own. */
template <class Routine>
struct Whole {
    CD_INLINE static void run(Call &call, const cd_operands &operands, bool)
    {
        typename Routine::Ahead ahead = {};

        Routine::scout(call.block, call.block.channel, call.command, operands);
        if (!is_control_warp())
            ahead = Routine::ahead(call.command, operands, call.index, AtOnce());
        if (!Routine::DATA_WARPS_ONLY)
            __syncthreads();
        if (!Routine::DATA_WARPS_ONLY || !is_control_warp())
            Routine::run(call, operands, ahead);
        /* An outlined function returns only `ok`, so it must raise a suspected fault itself. */
        call.settle_suspicion();
    }
};

/* Likewise for one whose data warps start while the control warp still compares signatures. */
template <class Routine>
struct Eager {
    CD_INLINE static void run(Call &call, const cd_operands &operands, bool)
    {
        Routine::run(call, operands, Routine::ahead(call.command, operands, call.index, AtOnce()));
    }
};

/* Each family's general routine. SPECIALISED adds what a stream would launch another kernel for. */
#define CD_RUN(family)                                                                             \
    template <bool SPECIALISED>                                                                    \
    CD_INLINE void run_##family([[maybe_unused]] Call &call,                                       \
                                [[maybe_unused]] const cd_operands &operands)

/* Always planned as a small sum. */
CD_RUN(barrier)
{
}

CD_RUN(sum)
{
    Allreduce<false>::run(call, operands, {});
}

CD_RUN(norm)
{
    if (cd_is_wide(&call.command))
        return outline<Whole<WideNorm<false>>>(call, operands);
    Allreduce<false>::run(call, operands, {});
    if (call.agree() && call.command.bytes)
        outline<TallNorm>(call, operands);
}

CD_RUN(tokens)
{
    if constexpr (SPECIALISED) {
        if (call.command.routine == CD_ROUTINE_OFFERS)
            return outline<Whole<Offers>>(call, operands);
        if (call.command.routine == CD_ROUTINE_MARKOV)
            return outline<Whole<Markov>>(call, operands);
        outline<Whole<Logits>>(call, operands);
    }
}

CD_RUN(reduce)
{
    if constexpr (SPECIALISED)
        outline<Eager<Shares<EITHER>>>(call, operands);
}

CD_RUN(move)
{
    run_reduce<SPECIALISED>(call, operands);
}

CD_RUN(transfer)
{
    if constexpr (SPECIALISED)
        outline<Eager<Transfers>>(call, operands);
}

CD_RUN(signal)
{
    outline<Signals>(call, operands);
}

CD_RUN(dispatch)
{
    outline<Eager<ExpertDispatch>>(call, operands);
}

CD_RUN(combine)
{
    outline<Whole<ExpertCombine>>(call, operands);
}

CD_RUN(fp8)
{
    if (cd_is_wide(&call.command))
        return outline<Whole<WideFp8<false>>>(call, operands);
    TallFp8<true>::run(call, operands, {});
}

#define CD_ROW(family)                                                                             \
    if (cd_op_is(op, CD_FAMILY_##family))                                                          \
        return run_##family<SPECIALISED>(call, operands);

/*
 * Runs operations without a specialised kernel. The resident kernel cannot launch others, so it
 * sets SPECIALISED to include the rest.
 */
template <bool SPECIALISED>
struct Other : NoPrefetch {
    CD_INLINE static void run(Call &call, const cd_operands &operands, Ahead)
    {
        unsigned op = call.command.signature.op;

        CD_CORE_FAMILIES(CD_ROW)
    }
};

/* Runs the extra families, which have kernels of their own on a stream. */
struct Extra : NoPrefetch {
    static constexpr bool PLAIN = true, EXTRA = true, SPECIALISED = true;

    CD_INLINE static void run(Call &call, const cd_operands &operands, Ahead)
    {
        unsigned op = call.command.signature.op;

        CD_EXTRA_FAMILIES(CD_ROW)
    }
};

#undef CD_ROW

/* The whole call is out of line, or the core families would have fewer registers. */
CD_OUTLINE bool drive_extra(Block &block, cd_device_channel *channel, uint32_t index,
                            const cd_command &command, const cd_operands &operands)
{
    __builtin_assume(__isShared(&block) && __isShared(&command) && __isShared(&operands));
    return drive<Extra>(block, channel, index, command, operands);
}

CD_INLINE bool dispatch(Block &block, cd_device_channel *channel, uint32_t index,
                        const cd_command &command, const cd_operands &operands)
{
    if (CD_LIKELY(command.routine == CD_ROUTINE_SMALL_SUM))
        return drive<SmallSum<>>(block, channel, index, command, operands);
    if (command.routine > CD_ROUTINE_OTHER)
        return drive_extra(block, channel, index, command, operands);
    return drive<Other<true>>(block, channel, index, command, operands);
}

} // namespace cd

#endif
