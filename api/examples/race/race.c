/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A producer hands a token to a consumer in another process, through symmetric memory:
 *     example-race                 the right handshake; the checker is silent
 *     example-race --no-release    the flag is relaxed; the checker names both lines
 * Compiled as CUDA, this file is example-race-cuda, and the two are kernels on GPU 0.
 */
#define CORDEE_RACE_CHECK 1
#include <cordee_race.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __CUDACC__
#define BACKEND CORDEE_BACKEND_CUDA
#define KERNEL __global__
#define RUN(kernel, ...) (kernel<<<1, 1>>>(__VA_ARGS__), cudaDeviceSynchronize() == cudaSuccess)
#define COPY(to, from, bytes) cudaMemcpy(to, from, bytes, cudaMemcpyDefault)
#else
#define BACKEND CORDEE_BACKEND_HOST
#define KERNEL
#define RUN(kernel, ...) (kernel(__VA_ARGS__), true)
#define COPY memcpy
#endif

enum {
    CONSUMER,
    PRODUCER
};

struct mailbox {
    uint32_t token;
    uint32_t flag;
    uint32_t received;
};

static KERNEL void produce(cordee_actor me, struct mailbox *box, cordee_order order)
{
    CORDEE_STORE(me, &box->token, 42);
    CORDEE_ATOMIC_STORE(me, &box->flag, 1, order, CORDEE_SCOPE_SYSTEM);
}

static KERNEL void consume(cordee_actor me, struct mailbox *box)
{
    if (CORDEE_WAIT(me, &box->flag, 1, CORDEE_ACQUIRE, CORDEE_SCOPE_SYSTEM, CORDEE_SECONDS(10)))
        box->received = CORDEE_LOAD(me, &box->token);
}

static void must(cordee_status status)
{
    if (status != CORDEE_OK) {
        fprintf(stderr, "%s\n", cordee_last_error());
        exit(2);
    }
}

/* The race is found by whoever comes second, which here is the consumer. */
static int report(const struct mailbox *box)
{
    cordee_race_report race = {.size = sizeof(race)};
    cordee_race_summary summary = {.size = sizeof(summary)};
    struct mailbox seen;
    char text[1024];

    COPY(&seen, box, sizeof(seen));
    printf("the consumer received %u\n", seen.received);
    while (cordee_race_next_report(BACKEND, 0, &race) == CORDEE_OK) {
        cordee_race_format_report(&race, text, sizeof(text));
        puts(text);
    }
    must(cordee_race_get_summary(BACKEND, 0, &summary));
    if (summary.verdict != CORDEE_VERDICT_RACY)
        puts(summary.verdict == CORDEE_VERDICT_CLEAN ? "no race" : summary.doubt);
    return summary.verdict != CORDEE_VERDICT_CLEAN;
}

static int run_rank(const char *name, int rank, cordee_order order)
{
    /* Both processes use device 0, so each says which of the checker's ranks that is. */
    const cordee_race_config config = {
        .size = sizeof(config), .ranks = 2, .devices = 1, .device_ranks = {rank}};
    const cordee_options options = {.size = sizeof(options),
                                    .name = name,
                                    .rank = rank,
                                    .world_size = 2,
                                    .backend = BACKEND,
                                    .timeout = CORDEE_SECONDS(30),
                                    .setup_timeout = CORDEE_SECONDS(60)};
    const cordee_mem_options memory = {
        .size = sizeof(memory), .flags = CORDEE_MEM_CHECKED, .backend = BACKEND};
    const cordee_shape shape = {
        .size = sizeof(shape), .type = CORDEE_U32, .dims = 1, .extents = {3}};
    const struct mailbox empty = {0, 0, 0};
    cordee_group *group;
    cordee_symmetric handle;
    cordee_actor me;
    void *own, *box;

    must(cordee_race_configure(&config));
    must(cordee_create(&options, &group));
    must(cordee_mem_alloc(&memory, sizeof(empty), &own));
    COPY(own, &empty, sizeof(empty));
    must(cordee_wait_idle(group, 0)); /* for that copy */
    must(cordee_rendezvous(group, own, &shape, &handle));
    must(cordee_symmetric_get_buffer(handle, CONSUMER, NULL, 0, &box));
    must(cordee_race_get_actor(BACKEND, 0, CORDEE_RACE_PROTOCOL, &me));

    bool ran = rank == PRODUCER ? RUN(produce, me, (struct mailbox *)box, order)
                                : RUN(consume, me, (struct mailbox *)box);
    if (!ran)
        fprintf(stderr, "rank %d's kernel failed\n", rank);
    int status = !ran ? 2 : (rank == CONSUMER ? report((struct mailbox *)box) : 0);

    must(cordee_symmetric_close(handle));
    must(cordee_mem_free(own));
    cordee_destroy(group);
    return status;
}

/* Exits with 0 if there is no race, 1 if there is one, and 2 on an error. */
int main(int argc, char **argv)
{
    bool careless = argc == 2 && !strcmp(argv[1], "--no-release");
    char name[CORDEE_MAX_NAME + 1];
    int ended = 0;

    if (argc > 1 && !careless) {
        fprintf(stderr, "usage: %s [--no-release]\n", argv[0]);
        return 2;
    }
    must(cordee_unique_name(name));
    pid_t producer = fork();
    if (producer < 0) {
        perror("fork");
        return 2;
    }
    int status =
        run_rank(name, producer ? CONSUMER : PRODUCER, careless ? CORDEE_RELAXED : CORDEE_RELEASE);
    if (producer)
        waitpid(producer, &ended, 0);
    return ended ? 2 : status;
}
