/* SPDX-License-Identifier: Apache-2.0 */
/* From a command to its routine. */
#ifndef CORDEE_KERNELS_CUDA_DISPATCH_CUH
#define CORDEE_KERNELS_CUDA_DISPATCH_CUH

#include "routines/allreduce.cuh"
#include "routines/logits.cuh"
#include "routines/norm.cuh"
#include "routines/shares.cuh"
#include "routines/transfer.cuh"

namespace cd
{

/* A routine with nothing loaded ahead, to be outlined. */
template <class Routine>
struct Whole {
    CD_INLINE static void run(Call &call, const cd_operands &operands, bool)
    {
        typename Routine::Ahead ahead = {};

        if (!is_clerk())
            ahead = Routine::ahead(call.command, operands, call.index, AtOnce());
        if (!Routine::CLERKLESS)
            __syncthreads();
        if (!Routine::CLERKLESS || !is_clerk())
            Routine::run(call, operands, ahead);
        /* An outlined part gives back only `ok`, so it settles its own suspicion. */
        call.settle_suspicion();
    }
};

/* All that has no kernel of its own. With EXCHANGES, those too: that is the resident kernel's lot.
 */
template <bool EXCHANGES>
struct Other : Unhurried {
    CD_INLINE static void run(Call &call, const cd_operands &operands, Ahead)
    {
        unsigned op = call.command.signature.op;

        if (cd_is_wide(&call.command))
            return outline<Whole<WideNorm<false>>>(call, operands);
        if (op == CORDEE_OP_ALLREDUCE || op == CORDEE_OP_ALLREDUCE_NORM) {
            Allreduce<false>::run(call, operands, {});
            if (op == CORDEE_OP_ALLREDUCE_NORM && call.agree() && call.command.bytes)
                outline<TallNorm>(call, operands);
            return;
        }
        if constexpr (EXCHANGES) {
            if (call.command.routine == CD_ROUTINE_OFFERS)
                return outline<Whole<Offers>>(call, operands);
            if (call.command.routine == CD_ROUTINE_MARKOV)
                return outline<Whole<Markov>>(call, operands);
            if (call.command.routine == CD_ROUTINE_LOGITS)
                return outline<Whole<Logits>>(call, operands);
        }
        if (cd_is_collective(op))
            return outline<Shares>(call, operands);
        if (op == CORDEE_OP_SENDRECV)
            return outline<Transfers>(call, operands);
        outline<Signals>(call, operands);
    }
};

CD_INLINE bool dispatch(Block &block, cd_lane *lane, uint32_t index, const cd_command &command,
                        const cd_operands &operands)
{
    if (CD_LIKELY(command.routine == CD_ROUTINE_SMALL_SUM))
        return drive<SmallSum<>>(block, lane, index, command, operands);
    return drive<Other<true>>(block, lane, index, command, operands);
}

} // namespace cd

#endif
