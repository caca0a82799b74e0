/* SPDX-License-Identifier: Apache-2.0 */
/* From a command to its routine. */
#ifndef CORDEE_KERNELS_CUDA_DISPATCH_CUH
#define CORDEE_KERNELS_CUDA_DISPATCH_CUH

#include "routines/norm.cuh"
#include "routines/shares.cuh"
#include "routines/tokens.cuh"
#include "routines/transfer.cuh"

namespace cd
{

/* All that is not bound by latency. */
struct Other : Unhurried {
    CD_INLINE static void run(Call &call, const cd_operands &operands, Ahead)
    {
        switch (call.command.signature.op) {
        case CORDEE_OP_ALLREDUCE:
        case CORDEE_OP_ALLREDUCE_NORM:
            Allreduce<false>::run(call, operands, {});
            if (call.command.signature.op == CORDEE_OP_ALLREDUCE_NORM && call.agree() &&
                call.command.bytes)
                TallNorm::normalise(operands.norm, call.command.piece, call.block.index);
            return;
        case CORDEE_OP_SENDRECV:
            return outline<Transfers>(call, operands);
        case CORDEE_OP_PUT:
        case CORDEE_OP_WAIT_SIGNAL:
            return outline<Signals>(call, operands);
        default:
            return outline<Shares>(call, operands);
        }
    }
};

/* Whichever routine a command needs, for the resident kernel. */
struct Any {
    union Ahead {
        WideNorm::Ahead norm;
        SmallSum::Ahead sum;
        cd_offer offer;
    };

    CD_INLINE static Ahead ahead(const cd_command &command, const cd_operands &operands,
                                 uint32_t block)
    {
        cd_routine routine = cd_routine_of(&command);
        Ahead ahead = {};

        if (routine == CD_ROUTINE_SMALL_SUM)
            ahead.sum = SmallSum::ahead(command, operands, block);
        else if (routine == CD_ROUTINE_WIDE_NORM)
            ahead.norm = WideNorm::ahead(command, operands, block);
        else if (routine == CD_ROUTINE_OFFERS)
            ahead.offer = Offers::ahead(command, operands, block);
        else if (routine == CD_ROUTINE_LOGITS)
            Logits::ahead(command, operands, block);
        return ahead;
    }

    CD_INLINE static void run(Call &call, const cd_operands &operands, const Ahead &ahead)
    {
        cd_routine routine = cd_routine_of(&call.command);

        if (routine == CD_ROUTINE_SMALL_SUM)
            SmallSum::run(call, operands, ahead.sum);
        else if (routine == CD_ROUTINE_WIDE_NORM)
            WideNorm::run(call, operands, ahead.norm);
        else if (routine == CD_ROUTINE_OFFERS)
            Offers::run(call, operands, ahead.offer);
        else if (routine == CD_ROUTINE_LOGITS)
            Logits::run(call, operands, {});
        else
            Other::run(call, operands, {});
    }
};

/* Not inlined, or every routine's constants would be hoisted out of the resident loop. */
CD_OUTLINE bool dispatch(Block &block, cd_lane *lane, uint32_t index, const cd_command &command,
                         const cd_operands &operands)
{
    __builtin_assume(__isShared(&block) && __isShared(&command) && __isShared(&operands));
    return drive<Any>(block, lane, index, command, operands);
}

} // namespace cd

#endif
