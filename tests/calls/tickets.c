/* SPDX-License-Identifier: Apache-2.0 */
/* Asynchronous collectives, and the ways to wait for them. */
#include <string.h>

#include "shm/atomic.h"
#include "tests/calls/rig.h"

#define BOTH_DRIVERS (ON_HOST | ON_STREAM)

TEST_IN(BOTH_DRIVERS, more_asynchronous_calls_than_a_ring_holds_wait_for_no_peer)
{
    enum {
        CALLS = 2 * CORDEE_MAX_QUEUED + 5
    };
    struct team *team = team_create(mode, 2, NULL);
    static struct words words[2][CALLS];
    cordee_ticket tickets[2][CALLS];

    for (uint32_t i = 0; i < 2 * CALLS; i++)
        words[i % 2][i / 2] = words_of(mode, 64, 1 + i);
    for (int r = 0; r < 2; r++) {
        struct rank *rank = &team->ranks[r];

        for (int i = 0; i < CALLS; i++)
            expect_ok(sum_on(rank, words[r][i],
                             call_on(rank, rank->stream, CORDEE_ASYNC, &tickets[r][i])));
        if (r == 0)
            expect_status(cordee_wait_for(rank->group, tickets[0][0], CORDEE_MS(20)), CORDEE_AGAIN);
    }
    for (uint32_t i = 2 * CALLS; i--;) {
        expect_ok(cordee_wait(team->groups[i % 2], tickets[i % 2][i / 2]));
        expect_ok(cordee_test(team->groups[i % 2], tickets[i % 2][i / 2]));
        expect_words(words[i % 2][i / 2], 3 + i / 2 * 4, 2);
    }
    team_destroy(team);
}

/* These make 48 streams. The driver waits for every kernel when it has to find room for one. */
TEST_IN(ON_STREAM, each_channels_first_asynchronous_calls_wait_for_no_kernel)
{
    struct team *team = team_create(mode, 1, &(cordee_options){.channels = CORDEE_MAX_CHANNELS});
    struct rank *rank = team->ranks;
    uint32_t *go = memset(gpu_alloc(ALLOC_PINNED, sizeof(*go)), 0, sizeof(*go));
    struct words x = words_of(mode, 64, 1), copies[CORDEE_MAX_CHANNELS];
    cordee_ticket tickets[CORDEE_MAX_CHANNELS];

    for (size_t i = 0; i < COUNT_OF(copies); i++)
        copies[i] = words_of(mode, 64, 0);
    /* The program's own use up any room that is left over. */
    for (int i = 0; i < 300; i++)
        gpu_stream_create();
    gpu_await(gpu_stream(1), go, 1);
    for (uint32_t i = 0; i < COUNT_OF(copies); i++) {
        const cordee_transfer both[] = {transfer_of(CORDEE_SEND, 0, x),
                                        transfer_of(CORDEE_RECEIVE, 0, copies[i])};
        cordee_call call = call_on(rank, rank->stream, CORDEE_ASYNC, &tickets[i]);

        call.channel = i;
        expect_ok(cordee_barrier(rank->group, &call));
        expect_ok(cordee_sendrecv(rank->group, both, 2, &call));
    }
    ck_assert(!gpu_is_drained(gpu_stream(1)));
    cd_release(go, 1);
    for (size_t i = 0; i < COUNT_OF(copies); i++) {
        expect_ok(cordee_wait(rank->group, tickets[i]));
        expect_words(copies[i], 1, 1);
    }
    team_destroy(team);
}

TEST_IN(ON_STREAM, a_stream_waits_for_an_asynchronous_call_only_when_told_to)
{
    struct team *team = team_create(mode, 2, NULL);
    struct rank *early = &team->ranks[0], *late = &team->ranks[1];
    struct words x = words_of(mode, 64, 1), y = words_of(mode, 64, 2), copy = words_of(mode, 64, 0);
    cordee_ticket ticket;

    expect_ok(sum_on(early, x, call_on(early, early->stream, CORDEE_ASYNC, &ticket)));
    gpu_drain(early->stream);
    expect_status(cordee_test(early->group, ticket), CORDEE_AGAIN);
    expect_ok(cordee_stream_wait(early->group, ticket, early->stream));
    gpu_copy_on(early->stream, copy.at, x.at, 64);
    cd_sleep(CORDEE_MS(50));
    ck_assert(!gpu_is_drained(early->stream));

    expect_ok(sum_on(late, y, call_on(late, late->stream, 0, &ticket)));
    expect_ok(cordee_wait(late->group, ticket));
    gpu_drain(early->stream);
    expect_words(copy, 3, 2);
    team_destroy(team);
}

TEST_IN(ON_GRAPH, a_captured_ticket_joins_its_branch_and_serves_nothing_else)
{
    struct team *team = team_create(mode, 2, NULL);
    struct words x[2] = {words_of(mode, 64, 1), words_of(mode, 64, 2)};
    struct words copies[2] = {words_of(mode, 64, 0), words_of(mode, 64, 0)};
    cordee_ticket ticket;
    void *graphs[2];

    for (int i = 0; i < 2; i++) {
        struct rank *rank = &team->ranks[i];

        gpu_capture_begin(rank->stream);
        gpu_delay(rank->stream, i ? CORDEE_MS(50) : 0);
        expect_ok(sum_on(rank, x[i], call_on(rank, rank->stream, CORDEE_ASYNC, &ticket)));
        expect_status(cordee_test(rank->group, ticket), CORDEE_ERR_STATE);
        expect_ok(cordee_stream_wait(rank->group, ticket, rank->stream));
        gpu_copy_on(rank->stream, copies[i].at, x[i].at, 64);
        graphs[i] = gpu_capture_end(rank->stream);
        expect_status(cordee_stream_wait(rank->group, ticket, rank->stream), CORDEE_ERR_STATE);
    }
    for (int i = 0; i < 4; i++)
        gpu_replay(team->ranks[i % 2].stream, graphs[i % 2]);
    for (int i = 0; i < 2; i++) {
        gpu_drain(team->ranks[i].stream);
        expect_words(copies[i], 6, 4);
    }
    team_destroy(team);
}

TEST_IN(BOTH_DRIVERS, a_fault_ends_every_ticket_and_a_reset_expires_them)
{
    struct team *team = team_create(mode, 2, NULL);
    struct rank *rank = &team->ranks[0];
    struct words x = words_of(mode, 64, 1), in = words_of(mode, LARGE, 0);
    struct words out = words_of(mode, LARGE, 7);
    cordee_ticket tickets[3];

    expect_ok(sum_on(rank, x, call_on(rank, rank->stream, CORDEE_ASYNC, &tickets[0])));
    tickets[1] = post(rank, CORDEE_RECEIVE, 1, in);
    tickets[2] = post(rank, CORDEE_SEND, 1, out);
    expect_ok(cordee_abort(team->groups[1], "enough"));
    for (int i = 0; i < 3; i++)
        expect_status(cordee_wait(rank->group, tickets[i]), CORDEE_FAULT_ABORTED);
    expect_words(x, 0, 0);
    expect_words(in, 0, 0);
    expect_words(out, 7, 1);

    expect_ok(cordee_reset(team->groups, 2, 0));
    for (int i = 0; i < 3; i++) {
        expect_status(cordee_test(rank->group, tickets[i]), CORDEE_ERR_INVALID);
        expect_contains(cordee_last_error(), "expired");
    }
    tickets[0] = post(rank, CORDEE_SEND, 1, out);
    expect_ok(cordee_wait(team->groups[1], post(&team->ranks[1], CORDEE_RECEIVE, 0, in)));
    expect_ok(cordee_wait(rank->group, tickets[0]));
    expect_words(in, 7, 1);
    team_destroy(team);
}
