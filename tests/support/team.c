/* SPDX-License-Identifier: Apache-2.0 */
#include "tests/support/team.h"

#include <stdlib.h>

#include "tests/support/gpu.h"

void rank_init(struct rank *rank, enum mode mode, int index, int world_size,
               const cordee_options *base)
{
    cordee_options *options = &rank->options;

    *rank = (struct rank){.index = index, .world_size = world_size, .mode = mode};
    rank->call.size = sizeof(rank->call);
    if (base)
        *options = *base;
    options->size = sizeof(*options);
    options->rank = index;
    options->world_size = world_size;
    options->backend = on_gpu(mode) ? CORDEE_BACKEND_CUDA : CORDEE_BACKEND_HOST;
    if (!options->timeout)
        options->timeout = TEST_TIMEOUT;
    if (!options->setup_timeout)
        options->setup_timeout = 2 * TEST_TIMEOUT;
    if (options->name) {
        cd_copy_text(rank->name.text, sizeof(rank->name.text), options->name);
        options->name = rank->name.text;
    }
    if (!on_gpu(mode))
        return;
    if (gpu_count() > 1)
        gpu_use(options->device = index % gpu_count());
    rank->stream = gpu_stream(index % CORDEE_MAX_GPU_RANKS);
}

cordee_status rank_join(struct rank *rank)
{
    return cordee_create(&rank->options, &rank->group);
}

static void drop_graph(struct rank *rank)
{
    if (rank->graph)
        gpu_graph_free(rank->graph);
    rank->graph = NULL;
}

void rank_leave(struct rank *rank)
{
    drop_graph(rank);
    cordee_destroy(rank->group);
    rank->group = NULL;
}

static bool has_tickets(enum mode mode)
{
    return mode == MODE_HOST || mode == MODE_RESIDENT;
}

static void issue_now(struct rank *rank)
{
    cordee_call call = rank->call;

    if (has_tickets(rank->mode)) {
        call.ticket = &rank->ticket;
    } else {
        call.driver = CORDEE_DRIVER_STREAM;
        call.stream = rank->stream;
    }
    rank->issued = rank->issue(rank, &call, rank->context);
}

void rank_prepare(struct rank *rank, issue_fn *issue, void *context)
{
    drop_graph(rank);
    rank->issue = issue;
    rank->context = context;
    rank->issued = CORDEE_OK;
    rank->ticket = 0;
    if (rank->mode == MODE_GRAPH) {
        gpu_capture_begin(rank->stream);
        issue_now(rank);
        rank->graph = gpu_capture_end(rank->stream);
    }
}

void rank_start(struct rank *rank)
{
    if (rank->mode == MODE_GRAPH)
        gpu_replay(rank->stream, rank->graph);
    else
        issue_now(rank);
}

cordee_status rank_finish(struct rank *rank)
{
    cordee_status ended = CORDEE_OK;

    if (!has_tickets(rank->mode)) {
        gpu_drain(rank->stream);
        ended = rank->issued == CORDEE_OK ? cordee_check(rank->group) : CORDEE_OK;
    } else if (rank->ticket && (rank->issued == CORDEE_OK || CORDEE_IS_FAULT(rank->issued))) {
        ended = cordee_wait(rank->group, rank->ticket);
    }
    return rank->issued == CORDEE_OK ? ended : rank->issued;
}

cordee_status rank_run(struct rank *rank, issue_fn *issue, void *context)
{
    rank_prepare(rank, issue, context);
    rank_start(rank);
    return rank_finish(rank);
}

cordee_status issue_barrier(struct rank *rank, const cordee_call *call, void *unused)
{
    (void)unused;
    return cordee_barrier(rank->group, call);
}

cordee_fault rank_fault(const struct rank *rank)
{
    cordee_fault fault = {.size = sizeof(fault)};

    expect_ok(cordee_get_fault(rank->group, &fault));
    return fault;
}

struct fault_text fault_text(cordee_fault fault)
{
    struct fault_text text = {"no fault"};

    if (fault.kind != CORDEE_OK)
        cordee_format_fault(&fault, text.text, sizeof(text.text));
    return text;
}

struct fault_text rank_fault_text(const struct rank *rank)
{
    return fault_text(rank_fault(rank));
}

cordee_status team_try_create(enum mode mode, int size, const cordee_options *base,
                              struct team **created)
{
    struct team *team = test_alloc(sizeof(*team) + (size_t)size * sizeof(*team->ranks));
    cordee_options options[CORDEE_MAX_RANKS], named = base ? *base : (cordee_options){0};
    struct group_name name = test_group_name();
    cordee_status status;

    if (!named.name)
        named.name = name.text;
    team->size = size;
    for (int r = 0; r < size; r++) {
        rank_init(&team->ranks[r], mode, r, size, &named);
        options[r] = team->ranks[r].options;
    }
    if (on_gpu(mode) && gpu_count() > 1)
        gpu_use(0);
    status = cordee_create_all(options, size, team->groups);
    if (status != CORDEE_OK) {
        free(team);
        return status;
    }
    for (int r = 0; r < size; r++)
        team->ranks[r].group = team->groups[r];
    *created = team;
    return CORDEE_OK;
}

struct team *team_create(enum mode mode, int size, const cordee_options *base)
{
    struct team *team = NULL;

    expect_ok(team_try_create(mode, size, base, &team));
    return team;
}

void team_destroy(struct team *team)
{
    for (int r = 0; r < team->size; r++)
        rank_leave(&team->ranks[r]);
    free(team);
}

void team_finish(struct team *team, cordee_status wanted)
{
    /* A refusal comes first, since its peers would only report a timeout, and much later. */
    for (int r = 0; r < team->size; r++)
        expect(team->ranks[r].issued == wanted || team->ranks[r].issued == CORDEE_OK,
               "rank %d was refused with '%s': %s", r, cordee_status_name(team->ranks[r].issued),
               cordee_last_error());
    for (int r = 0; r < team->size; r++) {
        cordee_status status = rank_finish(&team->ranks[r]);

        expect(status == wanted, "rank %d ended with '%s', not '%s' (%s)", r,
               cordee_status_name(status), cordee_status_name(wanted),
               rank_fault_text(&team->ranks[r]).text);
    }
}

void team_run(struct team *team, issue_fn *issue, void *context, cordee_status wanted)
{
    for (int r = 0; r < team->size; r++)
        rank_prepare(&team->ranks[r], issue, context);
    for (int r = 0; r < team->size; r++)
        rank_start(&team->ranks[r]);
    team_finish(team, wanted);
}
