/* SPDX-License-Identifier: Apache-2.0 */
/* For peers whose kernels take raw pointers into other ranks' memory, all in one process. */
#ifndef CORDEE_BENCH_RUNTIME_CUH
#define CORDEE_BENCH_RUNTIME_CUH

#include <cuda_runtime.h>

#include <algorithm>
#include <type_traits>

#include "tests/bench/peers/peer.h"

#define MUST(...) must(__VA_ARGS__, #__VA_ARGS__)

inline void must(cudaError_t error, const char *what)
{
    if (error != cudaSuccess)
        PEER_FAIL("%s: %s", what, cudaGetErrorString(error));
}

inline void connect_gpus(const peer_team &team)
{
    int gpus = std::min(team.gpus, team.ranks);

    for (int from = 0; from < gpus; from++) {
        MUST(cudaSetDevice(from));
        for (int to = 0; to < gpus; to++)
            if (to != from)
                MUST(cudaDeviceEnablePeerAccess(to, 0));
    }
}

/* Memory on a rank's GPU, zeroed or filled from the host. That GPU stays current. */
inline char *allocate(const peer_team &team, int rank, size_t bytes, const void *contents = nullptr)
{
    char *memory;

    MUST(cudaSetDevice(rank % team.gpus));
    MUST(cudaMalloc(&memory, bytes));
    if (contents)
        MUST(cudaMemcpy(memory, contents, bytes, cudaMemcpyHostToDevice));
    else
        MUST(cudaMemset(memory, 0, bytes));
    /* The ranks' streams do not wait for the default one. */
    MUST(cudaDeviceSynchronize());
    return memory;
}

/* Loading a kernel may wait for the whole GPU, so it is not left to the first call. */
template <typename Kernel>
void load_everywhere(const peer_team &team, Kernel kernel)
{
    cudaFuncAttributes attributes;

    for (int gpu = 0; gpu < std::min(team.gpus, team.ranks); gpu++) {
        MUST(cudaSetDevice(gpu));
        MUST(cudaFuncGetAttributes(&attributes, kernel));
    }
}

inline int multiprocessors()
{
    int device, count;

    MUST(cudaGetDevice(&device));
    MUST(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device));
    return count;
}

/* A rank's share of the blocks that are resident at once. With more, ranks could deadlock. */
template <typename Kernel>
int resident_blocks(const peer_team &team, Kernel kernel, int threads)
{
    int each;

    MUST(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, threads, 0));
    return each * multiprocessors() / team.sharers;
}

/* Calls `body` with the number of ranks as a constant. */
template <typename Body>
void with_ranks(int ranks, Body body)
{
    if (ranks == 2)
        body(std::integral_constant<int, 2>());
    else if (ranks == 4)
        body(std::integral_constant<int, 4>());
    else if (ranks == 8)
        body(std::integral_constant<int, 8>());
    else
        PEER_FAIL("its kernels are compiled for 2, 4 and 8 ranks, not %d", ranks);
}

#endif
