/* SPDX-License-Identifier: Apache-2.0 */
/*
 * vLLM's kernels, as FlashInfer ships them. Inputs are registered, as they are in vLLM's graphs, so
 * nothing is copied. A setting's algorithm is the number of shots, and its blocks are a limit.
 */
#include <flashinfer/comm/vllm_custom_all_reduce.cuh>

#include "tests/bench/peers/runtime.cuh"

namespace
{

constexpr int THREADS = 512, PACK = 16 / sizeof(nv_bfloat16);

/* Every input starts on a multiple of this. */
constexpr size_t GRAIN = 256;

struct Shots {
    decltype(&vllm::cross_device_reduce_1stage<nv_bfloat16, 2>) kernel;
    int room;
} shots[2];

const peer_team *team;
vllm::RankSignals signals;

/* For each grain of the arena, where it is on every rank. A call in a graph cannot register one. */
vllm::RankData *tables[PEER_MAX_RANKS];

void register_arenas()
{
    std::vector<vllm::RankData> table(team->arena_bytes / GRAIN);

    for (size_t grain = 0; grain < table.size(); grain++)
        for (int rank = 0; rank < team->ranks; rank++)
            table[grain].ptrs[rank] = team->arenas[rank] + grain * GRAIN;
    for (int rank = 0; rank < team->ranks; rank++)
        tables[rank] = reinterpret_cast<vllm::RankData *>(
            allocate(*team, rank, table.size() * sizeof(table[0]), table.data()));
}

template <int RANKS>
void load_kernels()
{
    shots[0].kernel = vllm::cross_device_reduce_1stage<nv_bfloat16, RANKS>;
    shots[1].kernel = vllm::cross_device_reduce_2stage<nv_bfloat16, RANKS>;
    for (Shots &each : shots) {
        load_everywhere(*team, each.kernel);
        each.room = resident_blocks(*team, each.kernel, THREADS);
    }
}

} // namespace

void peer_open(peer_team *opened)
{
    team = opened;
    connect_gpus(*team);
    for (int rank = 0; rank < team->ranks; rank++) {
        opened->arenas[rank] = allocate(*team, rank, team->arena_bytes);
        /* The first shot's sums follow the flags. */
        signals.signals[rank] = reinterpret_cast<vllm::Signal *>(
            allocate(*team, rank, sizeof(vllm::Signal) + team->largest));
    }
    register_arenas();
    with_ranks(team->ranks, [](auto ranks) { load_kernels<decltype(ranks)::value>(); });
    snprintf(opened->version, sizeof(opened->version), "from FlashInfer %s", FLASHINFER_RELEASE);
}

void peer_call(const struct peer_call *call)
{
    const Shots &chosen = shots[call->setting.algorithm - 1];
    int rank = call->rank, packs = int(call->count / PACK);
    int blocks = std::min({call->setting.blocks, (packs + THREADS - 1) / THREADS, chosen.room});
    size_t offset = static_cast<char *>(call->in) - team->arenas[rank];

    chosen.kernel<<<blocks, THREADS, 0, static_cast<cudaStream_t>(call->stream)>>>(
        tables[rank] + offset / GRAIN, signals, signals.signals[rank],
        static_cast<nv_bfloat16 *>(call->out), rank, packs);
    MUST(cudaGetLastError());
}

void peer_close()
{
}
