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
            Allreduce::run(call, operands, {});
            if (call.command.signature.op == CORDEE_OP_ALLREDUCE_NORM && call.agree() && call.command.bytes)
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

template <class Routine>
CD_OUTLINE bool drive_outlined(Block &block, cd_lane *lane, uint32_t index,
                               const cd_command &command, const cd_operands &operands)
{
    __builtin_assume(__isShared(&block) && __isShared(&command) && __isShared(&operands));
    return drive<Routine>(block, lane, index, command, operands);
}

CD_INLINE bool dispatch(Block &block, cd_lane *lane, uint32_t index, const cd_command &command,
                        const cd_operands &operands)
{
    switch (cd_routine_of(&command)) {
    case CD_ROUTINE_SMALL_SUM:
        return drive<SmallSum>(block, lane, index, command, operands);
    case CD_ROUTINE_WIDE_NORM:
        return drive_outlined<WideNorm>(block, lane, index, command, operands);
    case CD_ROUTINE_OFFERS:
        return drive_outlined<Offers>(block, lane, index, command, operands);
    case CD_ROUTINE_LOGITS:
        return drive_outlined<Logits>(block, lane, index, command, operands);
    default:
        return drive_outlined<Other>(block, lane, index, command, operands);
    }
}

} // namespace cd

#endif
