/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Small all-reduces without end, each checked, at the default timeout. No fault may be raised, and
 * nothing that the process holds may grow. It is brief unless the environment asks for more:
 *
 *     CORDEE_TEST_CALLS     collectives in all, each made by every rank
 *     CORDEE_TEST_TIME      a duration, in place of that
 *     CORDEE_TEST_RANKS     2
 *     CORDEE_TEST_CHANNELS  1; each rank has a thread for each
 */
#include <inttypes.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "shm/names.h"
#include "tests/faults/rig/system.h"
#include "tests/support/buffer.h"
#include "tests/support/gpu.h"

#define BATCH 512 /* calls between two looks at their results */
#define WORDS 4
#define IN_FLIGHT (CORDEE_MAX_QUEUED / 2)

/* A GPU is quickest with its queue full, and a CPU when the caller's thread does the work. */
#define HOST_BATCHES_PER_QUEUED 64

/* For pages that are first touched late. A leak of a byte a call passes it in a million calls. */
#define SLACK ((size_t)1 << 20)

struct batch {
    uint64_t words[BATCH][WORDS];
};

/* One rank on one channel. */
struct worker {
    pthread_t thread;
    const struct rank *rank;
    uint32_t channel;
    uint64_t batches;       /* done so far */
    uint64_t last, until;   /* it stops at this many batches, or at this time */
    struct batch *in, *out; /* on the device */
    struct batch mirror;
};

struct holdings {
    struct usage usage;
    size_t resident, heap, device_free;
};

static uint64_t value_of(const struct worker *worker, int call, int word)
{
    return ((worker->batches * BATCH + (uint64_t)call) * CORDEE_MAX_CHANNELS + worker->channel) *
               WORDS +
           (uint64_t)word;
}

/* Rank r gives r + 1 times a value that no other call has. Word 0 of call 0 counts votes to stop.
 */
static void fill(struct worker *worker)
{
    for (int call = 0; call < BATCH; call++)
        for (int word = 0; word < WORDS; word++)
            worker->mirror.words[call][word] =
                value_of(worker, call, word) * (uint64_t)(worker->rank->index + 1);
    worker->mirror.words[0][0] = worker->batches + 1 >= worker->last || cd_now() >= worker->until;
    buffer_copy(worker->rank->mode, worker->in, &worker->mirror, sizeof(worker->mirror));
}

static void make_calls(const struct worker *worker)
{
    const struct rank *rank = worker->rank;
    bool queued = on_gpu(rank->mode) || worker->batches % HOST_BATCHES_PER_QUEUED == 0;
    cordee_call call = {.size = sizeof(call), .channel = worker->channel};
    cordee_ticket tickets[BATCH];

    for (int i = 0; i < BATCH; i++) {
        call.ticket = queued ? &tickets[i] : NULL;
        if (queued && i >= IN_FLIGHT)
            expect_ok(cordee_wait(rank->group, tickets[i - IN_FLIGHT]));
        expect_ok(cordee_allreduce(rank->group, worker->in->words[i], worker->out->words[i], WORDS,
                                   CORDEE_U64, CORDEE_SUM, &call));
    }
    if (queued)
        expect_ok(cordee_wait(rank->group, tickets[BATCH - 1]));
}

/* Returns whether any rank has voted to stop. */
static bool check(struct worker *worker)
{
    uint64_t ranks = (uint64_t)worker->rank->world_size, factor = ranks * (ranks + 1) / 2;

    buffer_copy(worker->rank->mode, &worker->mirror, worker->out, sizeof(worker->mirror));
    for (int call = 0; call < BATCH; call++)
        for (int word = !call; word < WORDS; word++)
            expect(worker->mirror.words[call][word] == value_of(worker, call, word) * factor,
                   "call %d of batch %" PRIu64 " is wrong", call, worker->batches);
    return worker->mirror.words[0][0];
}

static void *work(void *argument)
{
    struct worker *worker = argument;

    for (bool stop = false; !stop; worker->batches++) {
        fill(worker);
        make_calls(worker);
        stop = check(worker);
    }
    return NULL;
}

static void run(struct worker *workers, int count, uint64_t last, uint64_t until)
{
    for (struct worker *worker = workers; worker < workers + count; worker++) {
        worker->last = last;
        worker->until = until;
        ck_assert_int_eq(pthread_create(&worker->thread, NULL, work, worker), 0);
    }
    for (int i = 0; i < count; i++)
        pthread_join(workers[i].thread, NULL);
}

static size_t resident_bytes(void)
{
    FILE *statm = fopen("/proc/self/statm", "re");
    char line[128], *resident;

    ck_assert(statm && fgets(line, sizeof(line), statm));
    fclose(statm);
    ck_assert_uint_gt(strtoull(line, &resident, 10), 0);
    return strtoull(resident, NULL, 10) * (size_t)getpagesize();
}

/* Once they are still: a new group loads NVML in the background, and /proc lags a joined thread. */
static struct holdings holdings(enum mode mode)
{
    size_t resident = resident_bytes(), earlier = 0;

    for (int looks = 0; looks < 20 && resident != earlier; looks++) {
        cd_sleep(CORDEE_MS(on_gpu(mode) ? 500 : 100));
        earlier = resident;
        resident = resident_bytes();
    }
    return (struct holdings){usage_of(getpid()), resident, mallinfo2().uordblks,
                             on_gpu(mode) ? gpu_free_bytes() : 0};
}

static void print_holdings(const char *when, struct holdings held)
{
    printf("      %-7s %zu KiB resident, %zu KiB of heap, %d descriptors, %d threads, %d mappings, "
           "%zu KiB free on the device\n",
           when, held.resident >> 10, held.heap >> 10, held.usage.fds, held.usage.threads,
           held.usage.mappings, held.device_free >> 10);
}

static int64_t wish(const char *name, int64_t otherwise, int64_t most)
{
    const char *text = getenv(name);

    if (text)
        expect_ok(cd_parse_integer(name, text, 1, most, &otherwise));
    return otherwise;
}

static struct worker *hire(struct team *team, int channels)
{
    struct worker *workers = test_alloc((size_t)(team->size * channels) * sizeof(*workers));

    for (int i = 0; i < team->size * channels; i++) {
        workers[i].rank = &team->ranks[i / channels];
        workers[i].channel = (uint32_t)(i % channels);
        workers[i].in = buffer_alloc(team->ranks->mode, 2 * sizeof(struct batch));
        workers[i].out = workers[i].in + 1;
    }
    return workers;
}

static void expect_flat(const struct worker *workers, int channels, enum mode mode,
                        struct holdings before, uint64_t took)
{
    struct holdings after = holdings(mode);
    uint64_t calls = 0;

    for (int channel = 0; channel < channels; channel++)
        calls += workers[channel].batches * BATCH;
    if (getenv("CORDEE_TEST_CALLS") || getenv("CORDEE_TEST_TIME")) {
        printf("      %" PRIu64 " calls by each rank in %s\n", calls, cd_duration(took).text);
        print_holdings("before:", before);
        print_holdings("after:", after);
        fflush(stdout);
    }
    expect_usage(getpid(), before.usage);
    ck_assert_uint_le(after.resident, before.resident + SLACK);
    ck_assert_uint_le(after.heap, before.heap + SLACK);
    ck_assert_uint_ge(after.device_free + SLACK, before.device_free);
}

TEST_WITHIN(24 * 3600, BOTH_BACKENDS, nothing_grows_and_no_fault_is_raised)
{
    const char *time = getenv("CORDEE_TEST_TIME");
    int ranks = (int)wish("CORDEE_TEST_RANKS", 2, CORDEE_MAX_RANKS);
    int channels = (int)wish("CORDEE_TEST_CHANNELS", 1, CORDEE_MAX_CHANNELS);
    int64_t calls = wish("CORDEE_TEST_CALLS", time ? INT64_MAX : 2048, INT64_MAX);
    uint64_t duration = CORDEE_MAX_DURATION;

    expect(!time || cd_parse_duration(time, &duration), "CORDEE_TEST_TIME must be %s",
           CD_DURATION_SYNTAX);

    struct team *team = team_create(mode, ranks, &(cordee_options){.channels = (uint32_t)channels});
    struct worker *workers = hire(team, channels);
    uint64_t began = cd_now();

    for (int rank = 0; rank < ranks; rank++) {
        expect_ok(cordee_set_timeout(team->groups[rank], 0));
        expect_ok(cordee_ready(team->groups[rank]));
    }
    /* The first batches start the library's threads, and touch its buffers. */
    run(workers, ranks * channels, 2, UINT64_MAX);
    struct holdings before = holdings(mode);
    run(workers, ranks * channels, (uint64_t)(calls - 1) / BATCH / (uint64_t)channels + 1,
        cd_now() + duration);
    expect_flat(workers, channels, mode, before, cd_now() - began);

    for (int rank = 0; rank < ranks; rank++)
        expect_ok(cordee_check(team->groups[rank]));
    for (int i = 0; i < ranks * channels; i++)
        buffer_free(mode, workers[i].in);
    free(workers);
    team_destroy(team);
}
