/* SPDX-License-Identifier: Apache-2.0 */
/* What every kernel of the stream driver does round its routine. */
#ifndef CORDEE_KERNELS_CUDA_STREAM_CUH
#define CORDEE_KERNELS_CUDA_STREAM_CUH

#include "routines/frame.cuh"

namespace cd
{

/* The front of a cd_work: a launch copies no more of it than its kernel uses. */
template <size_t OPERAND_BYTES>
struct Work {
    cd_command command;
    uint64_t operands[OPERAND_BYTES / 8];
};

/* Each line of the arguments misses the constant cache, so load them before the wait. */
template <size_t OPERAND_BYTES>
CD_INLINE void touch(const Work<OPERAND_BYTES> &work)
{
    [[maybe_unused]] __shared__ uint32_t sink;
    uint32_t touched = 0;

#pragma unroll
    for (size_t i = 0; i < sizeof(work) / 4; i += 8)
        touched ^= reinterpret_cast<const uint32_t *>(&work)[i];
    *static_cast<volatile uint32_t *>(&sink) = touched;
}

template <class Routine, size_t OPERAND_BYTES>
CD_INLINE void stream(cd_device_channel *channel, const Work<OPERAND_BYTES> &work)
{
    __shared__ Block block;
    const cd_command &command = work.command;
    /* A routine without the control warp never goes in bulk, and is spared the test. */
    bool holds_successor = !Routine::DATA_WARPS_ONLY && command.algorithm == CD_BULK &&
                           command.flags & CD_NO_EARLY_LAUNCH;

    Routine::scout(block, channel, command, operands_at(work.operands));
    drive<Routine>(block, channel, blockIdx.x, command, operands_at(work.operands),
                   AfterPredecessor{!holds_successor});
}

/* For a routine with parts that are out of line. */
template <class Routine, size_t OPERAND_BYTES>
CD_INLINE void stream_from_shared(cd_device_channel *channel, const Work<OPERAND_BYTES> &given)
{
    __shared__ Work<OPERAND_BYTES> work;

    for (uint32_t i = threadIdx.x; i * 8 < sizeof(cd_command) + given.command.operand_bytes;
         i += blockDim.x)
        reinterpret_cast<uint64_t *>(&work)[i] = reinterpret_cast<const uint64_t *>(&given)[i];
    __syncthreads();
    stream<Routine>(channel, work);
}

} // namespace cd

#define CD_STREAM_KERNEL(name, threads, operand_bytes, ...)                                        \
    CD_KERNEL_OF(threads)                                                                          \
    name(cd_device_channel *channel, const __grid_constant__ cd::Work<operand_bytes> work)         \
    {                                                                                              \
        cd::touch(work);                                                                           \
        cd::stream<cd::__VA_ARGS__>(channel, work);                                                \
    }

#endif
