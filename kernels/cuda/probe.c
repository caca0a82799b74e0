/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Measuring the link to a peer, through the part of its scratch that carries bulk data. No kernel
 * of that rank takes part, so the figures hold for time-sliced processes too.
 */
#include "kernels/cuda/state.h"

#include "shm/atomic.h"
#include "shm/clock.h"

static const uint32_t probe_bytes[CD_PROBE_KINDS] = {
    [CD_PROBE_READ] = 16 * CD_PROBE_STEP,
    [CD_PROBE_WRITE] = 16 * CD_PROBE_STEP,
    [CD_PROBE_FLOOD] = CD_BULK_BYTES,
};

static_assert(CD_BULK_BYTES + CD_PROBE_STEP <=
                  4 * (CD_LEAN_BULK_BYTES - 128 * CORDEE_MAX_GPU_RANKS),
              "a flood fits in a lean group's four buffers");

static uint32_t blocks_of(const struct cd_cuda *cuda, enum cd_probe_kind kind)
{
    return kind == CD_PROBE_FLOOD ? cuda->terms.max_blocks : 1;
}

static cordee_status launch(struct cd_cuda *cuda, enum cd_probe_kind kind, int try, uint64_t peers,
                            uint32_t passes)
{
    struct cd_probe probe = {.spans = cuda->pinned->spans[kind][try],
                             .bytes = probe_bytes[kind],
                             .kind = kind,
                             .passes = passes};
    CUlaunchConfig config = {blocks_of(cuda, kind),   1, 1, CD_MAX_THREADS, 1, 1,
                             .hStream = cuda->control};

    CD_EACH_RANK(peer, peers)
        probe.targets[probe.target_count++] =
            cuda->scratch[peer].on_device +
            cd_bulk_at(cuda->terms.ranks, cuda->terms.bulk_bytes, 0);
    return CD_CU(cuLaunchKernelEx, &config, cuda->device->probe, (void *[]){&probe}, NULL);
}

static cordee_status run_probes(struct cd_cuda *cuda, int peer)
{
    for (int i = 0; i < CD_PROBE_KINDS * CD_PROBE_TRIES; i++)
        CD_TRY(launch(cuda, i / CD_PROBE_TRIES, i % CD_PROBE_TRIES, cd_bit(peer), 1));
    return cd_cuda_settle(cuda, cd_now() + CD_COPY_LIMIT);
}

static uint64_t time_of_try(const struct cd_cuda *cuda, enum cd_probe_kind kind, int try)
{
    const struct cd_span *spans = cuda->pinned->spans[kind][try];
    struct cd_span whole = spans[0];

    for (uint32_t block = 1; block < blocks_of(cuda, kind); block++)
        whole = (struct cd_span){cd_min(whole.begin, spans[block].begin),
                                 cd_max(whole.end, spans[block].end)};
    return whole.end - whole.begin;
}

/* The best try's, since another process may have had the GPU during the others. */
static uint64_t time_of(const struct cd_cuda *cuda, enum cd_probe_kind kind)
{
    uint64_t best = CORDEE_SECONDS(1);

    for (int try = 0; try < CD_PROBE_TRIES; try++)
        best = cd_min(best, time_of_try(cuda, kind, try));
    return best;
}

static uint32_t speed_of(uint64_t bytes, uint64_t time)
{
    return (uint32_t)cd_min(cd_ceil_div(bytes * 1000, cd_max(time, 1)), UINT32_MAX);
}

/* In MB/s, leaving out the flag that ends each probe. */
static uint32_t rate_of(const struct cd_cuda *cuda, enum cd_probe_kind kind, uint64_t latency)
{
    uint64_t time = time_of(cuda, kind);

    return speed_of(probe_bytes[kind], time - cd_min(latency, time / 2));
}

cordee_status cd_cuda_measure(struct cd_backend *backend, int peer, struct cd_link *link)
{
    struct cd_cuda *cuda = cd_cuda_of(backend);
    bool pushed = cd_device_enter(cuda->device);
    cordee_status status = run_probes(cuda, peer);

    cd_device_leave(pushed);
    CD_TRY(status);
    link->latency = (uint32_t)cd_max(time_of(cuda, CD_PROBE_FLAG) / CD_PROBE_FLAGS, 1);
    link->speed = rate_of(cuda, CD_PROBE_FLOOD, link->latency);
    link->sm_read = rate_of(cuda, CD_PROBE_READ, link->latency);
    link->sm_write = rate_of(cuda, CD_PROBE_WRITE, link->latency);
    return CORDEE_OK;
}

cordee_status cd_cuda_flood(struct cd_backend *backend, uint64_t peers, uint64_t bytes,
                            uint32_t *speed)
{
    struct cd_cuda *cuda = cd_cuda_of(backend);
    uint64_t each = probe_bytes[CD_PROBE_FLOOD], passes = 1 + bytes / each;
    bool pushed = cd_device_enter(cuda->device);
    cordee_status status = launch(cuda, CD_PROBE_FLOOD, 0, peers, (uint32_t)passes);

    if (status == CORDEE_OK)
        status = cd_cuda_settle(cuda, cd_now() + CD_COPY_LIMIT);
    cd_device_leave(pushed);
    CD_TRY(status);
    *speed = speed_of(passes * each, time_of_try(cuda, CD_PROBE_FLOOD, 0));
    return CORDEE_OK;
}
