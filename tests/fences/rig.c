/* SPDX-License-Identifier: Apache-2.0 */
#include "tests/fences/rig.h"

#include <stdlib.h>

struct team *team;
struct load load;
struct cd_cuda *cuda;
struct cd_device_channel *channel;
struct cd_port *port;

/*
 * The simulator cannot tell who wrote a word that it meets for the first time, and takes every
 * order for granted there. So this uses each set of flags, and each slot of the relay.
 */
static void warm_up(void)
{
    refill();
    for (int turn = 0; turn < CD_RELAY_SLOTS; turn++) {
        start_alone(issue_sum, &load);
        for (int r = 1; r < team->size; r++)
            start(r, issue_sum, &load);
        team_finish(team, CORDEE_OK);
    }
}

void open_team(enum mode mode, int ranks, size_t bytes)
{
    need_simulated_gpus(ranks);
    setenv("SIMULATED_SEED", "1", 0);
    setenv("SIMULATED_STRICT", "1", 1);
    team = team_create(
        mode, ranks,
        &(cordee_options){.transport = CORDEE_TRANSPORT_DIRECT, .link_gbs = 1, .max_blocks = 2});
    load = load_of(team, bytes);
    cuda = cd_cuda_of(team->groups[0]->backend);
    channel = cuda->state->channels;
    port = cd_cuda_port(cuda, 0);
    warm_up();
    refill();
}

void slow_down(void)
{
    setenv("SIMULATED_SLOWDOWN", "50", 1);
}

void refill(void)
{
    load.salt++;
    for (int r = team->size - 1; r >= 0; r--)
        load_fill(&load, &team->ranks[r]);
}

bool holds(const void *buffer, unsigned senders)
{
    return load_holds(&load, &team->ranks[0], buffer, senders, 1);
}

bool holds_zeros(const void *buffer)
{
    return holds(buffer, 0);
}

void *pinned(size_t bytes)
{
    return memset(gpu_alloc(ALLOC_PINNED, bytes), 0x5a, bytes);
}

void *spare_stream(int index)
{
    gpu_use(0);
    return gpu_stream(CORDEE_MAX_GPU_RANKS + index);
}

void start(int rank, issue_fn *issue, void *context)
{
    rank_prepare(&team->ranks[rank], issue, context);
    rank_start(&team->ranks[rank]);
}

void start_alone(issue_fn *issue, void *context)
{
    start(0, issue, context);
    eventually(cd_acquire(&port->wait.awaited));
}

void expect_rounds(issue_fn *issue, void *context, unsigned senders, unsigned times)
{
    for (int round = 0; round < ROUNDS; round++) {
        refill();
        team_run(team, issue, context, CORDEE_OK);
        expect(load_holds(&load, &team->ranks[0], load.out[0], senders, times), "a wrong result");
    }
}

cordee_call stream_call(int rank)
{
    cordee_call call = team->ranks[rank].call;

    call.driver = CORDEE_DRIVER_STREAM;
    call.stream = team->ranks[rank].stream;
    return call;
}

cordee_status transfer(int rank, cordee_direction direction, cordee_call call)
{
    void *buffer = direction == CORDEE_SEND ? load.in[rank] : load.out[rank];

    return cordee_sendrecv(team->groups[rank],
                           &(cordee_transfer){direction, !rank, buffer, load.bytes}, 1, &call);
}

cordee_ticket post(int rank, cordee_direction direction, void *stream)
{
    cordee_ticket ticket = 0;
    cordee_call call = stream_call(rank);

    call.flags = CORDEE_ASYNC;
    call.stream = stream;
    call.ticket = &ticket;
    expect_ok(transfer(rank, direction, call));
    return ticket;
}

void block_monitor(void)
{
    void *stream = spare_stream(3);

    expect_ok(CD_CU(cuStreamWaitValue32, stream, cd_address(memset(pinned(4), 0, 4)), 1,
                    CU_STREAM_WAIT_VALUE_GEQ));
    for (int i = 0; i < CD_BACKGROUNDS; i++)
        cuda->channels[0].backgrounds[i] = stream;
}
