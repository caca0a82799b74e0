/* SPDX-License-Identifier: Apache-2.0 */
/* Writes a program: its groups, collectives, waits, routines and teardown. */
#include <stdlib.h>

#include "shm/atomic.h"
#include "tests/programs/generator.h"

#define ROUNDS 48
#define MAX_ROUTINES 3
#define BUDGET ((size_t)3 << 20)

/* No round writes more steps or operands than this, nor does the teardown. */
#define HEADROOM 1500

static bool has_streams(const struct generator *generator)
{
    return on_gpu(generator->program->mode);
}

/* The resident driver's launch needs a free queue, and so may a graph's second branch. */
static bool has_spare_queues(const struct generator *generator)
{
    return generator->program->variant != ONE_QUEUE;
}

size_t random_bytes(struct generator *generator, size_t most)
{
    static const size_t limits[] = {2, 64, 64, 2048, 2048, 2048, 40000, SIZE_MAX};
    size_t limit = RANDOM_OF(&generator->random, limits);
    size_t bytes = random_below(&generator->random, cd_min(limit, most));

    if (bytes * (size_t)generator->runs > generator->budget)
        return bytes % 512;
    generator->budget -= bytes * (size_t)generator->runs;
    return bytes;
}

/* The longer ones outlast a time slice, a parking kernel's patience and a simulated call. */
static uint32_t random_delay(struct generator *generator)
{
    return (uint32_t)below(generator, one_in(generator, 4) ? 20000 : 1000);
}

static struct step *add_step(struct generator *generator, enum action action, int process)
{
    struct program *program = generator->program;
    struct step *step = &program->steps[program->step_count++];

    expect(program->step_count < MAX_STEPS, "the program has too many steps");
    *step = (struct step){.action = action, .process = process};
    step->on_new_thread = !generator->in_routine && one_in(generator, 4);
    step->stream = below(generator, generator->in_routine ? OWN_STREAMS : STREAMS);
    if (action == SLEEP || (has_streams(generator) && one_in(generator, 4)))
        step->delay = random_delay(generator);
    return step;
}

static int index_of(const struct generator *generator, const struct step *step)
{
    return (int)(step - generator->program->steps);
}

struct step *begin_call(struct generator *generator, int group, uint32_t channel, int rank)
{
    struct step *call = add_step(generator, CALL, generator->program->groups[group].members[rank]);

    call->group = group;
    call->channel = channel;
    call->first_operand = generator->program->operand_count;
    return call;
}

void add_operand(struct generator *generator, struct step *call, struct operand operand)
{
    struct program *program = generator->program;

    expect(program->operand_count < MAX_OPERANDS, "the program has too many operands");
    operand.ranks = program->groups[call->group].size;
    operand.runs = generator->runs;
    /* Without its copies, a call can be a graph's first node, or lie right behind another. */
    operand.staged = operand.runs > 1 || !one_in(generator, 3);
    operand.skew = one_in(generator, 4) ? (size_t)below(generator, 4) * ref_size(operand.type) : 0;
    program->operands[program->operand_count++] = operand;
    call->operands++;
}

static void collect(struct generator *generator, const struct step *call)
{
    struct operand *operands = &generator->program->operands[call->first_operand];

    for (int i = 0; i < call->operands; i++)
        operands[i].collected = operands[i].staged || call->ticketed;
}

void end_call(struct generator *generator, struct step *call, bool may_block)
{
    bool async = !may_block || one_in(generator, 3);

    if (has_streams(generator) &&
        (async || generator->in_routine || !has_spare_queues(generator) || !one_in(generator, 5)))
        call->driver = CORDEE_DRIVER_STREAM;
    call->flags |= async ? CORDEE_ASYNC : 0;
    call->ticketed = async || one_in(generator, 4);
    generator->unwaited[index_of(generator, call)] = call->ticketed;
    if (!call->ticketed)
        collect(generator, call);
}

enum twist {
    NO_TWIST,
    REFUSED,
    OVERTAKEN /* rank 0 makes it asynchronously, and then posts what rank 1 needs before it does */
};

static void add_collective(struct generator *generator, enum twist twist)
{
    static const cordee_op ops[] = {
        CORDEE_OP_ALLREDUCE, CORDEE_OP_ALLREDUCE, CORDEE_OP_ALLREDUCE,
        CORDEE_OP_REDUCE,    CORDEE_OP_ALLGATHER, CORDEE_OP_REDUCESCATTER,
        CORDEE_OP_BROADCAST, CORDEE_OP_ALLTOALL,  CORDEE_OP_BARRIER};
    static const cordee_dtype types[] = {CORDEE_F32, CORDEE_F32, CORDEE_BF16,
                                         CORDEE_I32, CORDEE_U8,  CORDEE_F64};
    int number = one_in(generator, 3);
    const struct group *group = &generator->program->groups[number];
    uint32_t channel = (uint32_t)below(generator, (int)group->channels);
    uint64_t tag = (uint64_t)below(generator, 2);
    bool refused = twist == REFUSED;
    struct operand operand = {0};

    operand.op = refused ? CORDEE_OP_BROADCAST : RANDOM_OF(&generator->random, ops);
    operand.type = RANDOM_OF(&generator->random, types);
    operand.reduction = one_in(generator, 4) ? CORDEE_MAX : CORDEE_SUM;
    operand.peer = refused ? group->size : below(generator, group->size);
    operand.count = random_bytes(generator, 200000) / ref_size(operand.type);
    operand.key = random_next(&generator->random);
    if (twist == OVERTAKEN) {
        channel %= group->plain_channels;
        settle(generator);
    }
    for (; operand.rank < group->size; operand.rank++) {
        bool leads = twist == OVERTAKEN && operand.rank == 0;
        struct step *call = begin_call(generator, number, channel, operand.rank);

        call->tag = tag;
        add_operand(generator, call, operand);
        end_call(generator, call, !leads);
        if (leads)
            add_overtaking_message(generator, number, channel, 0);
        if (refused) {
            call->action = REFUSED_CALL;
            generator->unwaited[index_of(generator, call)] = false;
        }
    }
}

static bool receives(const struct program *program, const struct step *call)
{
    const struct operand *operands = &program->operands[call->first_operand];

    for (int i = 0; i < call->operands; i++)
        if (operands[i].op == CORDEE_OP_SENDRECV && !operands[i].sending)
            return true;
    return false;
}

static void add_wait(struct generator *generator, int target)
{
    static const enum action on_host[] = {WAIT, WAIT, WAIT_BRIEFLY, POLL, FLUSH};
    const struct step *call = &generator->program->steps[target];
    enum action action = RANDOM_OF(&generator->random, on_host);

    if (call->driver == CORDEE_DRIVER_STREAM && (generator->in_routine || !one_in(generator, 3)))
        action = STREAM_WAIT;
    if (action == FLUSH && (generator->in_routine || receives(generator->program, call)))
        action = WAIT;
    /* A flush waits for all the rank's sends. */
    if (action == FLUSH)
        settle(generator);
    add_step(generator, action, call->process)->target = target;
    generator->unwaited[target] = false;
    collect(generator, call);
}

/* Waits, in any order, for about one in `chances` of the calls from `first` on that can end. */
static void add_waits(struct generator *generator, int first, int chances)
{
    int targets[MAX_STEPS], count = 0;

    for (int i = first; i < generator->program->step_count; i++)
        if (generator->unwaited[i] && is_matched(generator, &generator->program->steps[i]) &&
            one_in(generator, chances))
            targets[count++] = i;
    while (count > 0) {
        int chosen = below(generator, count);

        add_wait(generator, targets[chosen]);
        targets[chosen] = targets[--count];
    }
}

static bool has_transfers(const struct program *program, int routine)
{
    for (int i = routine; i < program->steps[routine].target; i++)
        if (program->steps[i].action == CALL &&
            program->operands[program->steps[i].first_operand].op == CORDEE_OP_SENDRECV)
            return true;
    return false;
}

/* Some ranks capture it and the others do not, so that a replay meets eager calls. */
static int add_routine(struct generator *generator)
{
    struct program *program = generator->program;
    int first = program->step_count, runs = generator->runs = 1 + below(generator, 3);

    for (int p = 0; p < program->processes; p++)
        add_step(generator,
                 has_streams(generator) && has_spare_queues(generator) && !one_in(generator, 4)
                     ? CAPTURE
                     : SKIP,
                 p);
    generator->in_routine = true;
    generator->first_message = generator->message_count;
    for (int rounds = 1 + below(generator, 5); rounds > 0; rounds--) {
        if (one_in(generator, 3))
            add_exchange(generator);
        else
            add_collective(generator, NO_TWIST);
        add_waits(generator, first, 2);
    }
    settle(generator);
    add_waits(generator, first, 1);
    generator->in_routine = false;
    generator->first_message = 0;
    generator->runs = 1;
    for (int p = 0; p < program->processes; p++) {
        program->steps[first + p].target = program->step_count;
        program->steps[first + p].run = runs;
    }
    generator->captured_transfers |= has_streams(generator) && has_transfers(program, first);
    return first;
}

static bool add_replay(struct generator *generator, int routine)
{
    struct program *program = generator->program;
    int run = generator->replays[routine], runs = program->steps[routine].run;

    if (run == runs)
        return false;
    /* Its receives would take the sends that are still to be received. */
    if (has_transfers(program, routine))
        settle(generator);
    for (int p = 0; p < program->processes; p++) {
        struct step *replay = add_step(generator, REPLAY, p);

        replay->target = routine + p;
        replay->run = run;
        if (run == runs - 1 && program->steps[routine + p].action == CAPTURE &&
            one_in(generator, 2))
            add_step(generator, FREE_GRAPH, p)->target = routine + p;
    }
    generator->replays[routine]++;
    return true;
}

static void add_interlude(struct generator *generator)
{
    static const enum action actions[] = {SLEEP,        SLEEP,        RENEW_STREAM,
                                          RENEW_STREAM, DRAIN_STREAM, SYNCHRONIZE};
    enum action action = has_streams(generator) ? RANDOM_OF(&generator->random, actions) : SLEEP;
    struct step *step =
        add_step(generator, action, below(generator, generator->program->processes));

    if (action == RENEW_STREAM)
        step->stream %= OWN_STREAMS;
}

/* Tickets expire, and messages pair up afresh. */
static void add_reset(struct generator *generator)
{
    settle(generator);
    add_waits(generator, 0, 1);
    for (int p = 0; p < generator->program->processes; p++)
        add_step(generator, RESET, p);
}

/* Collectives and sends may still be in flight. A destroy does not wait for a posted receive. */
static void add_teardown(struct generator *generator)
{
    struct program *program = generator->program;

    settle(generator);
    for (int i = 0; i < program->step_count; i++)
        if (generator->unwaited[i] && receives(program, &program->steps[i]))
            add_wait(generator, i);
    if (one_in(generator, 3))
        add_unmatched_receive(generator);
    for (int p = 0; p < program->processes; p++)
        for (int i = 0, first = below(generator, GROUPS); i < GROUPS; i++)
            add_step(generator, DESTROY, p)->group = (first + i) % GROUPS;
}

/* The first has everyone, and the second some, in any order. */
static void choose_groups(struct generator *generator)
{
    struct program *program = generator->program;

    for (int g = 0; g < GROUPS; g++) {
        struct group *group = &program->groups[g];

        group->size = g ? 2 + below(generator, program->processes - 1) : program->processes;
        group->plain_channels = 1 + one_in(generator, 3);
        group->channels = group->plain_channels + !has_streams(generator);
        group->max_blocks = 1 + (uint32_t)below(generator, 3);
        for (int r = 0; r < program->processes; r++) {
            int other = g ? below(generator, r + 1) : r;

            group->members[r] = group->members[other];
            group->members[other] = r;
        }
    }
}

/* Not in a shared queue, where nothing can, nor once a graph may hold transfers. */
static bool may_overtake(const struct generator *generator)
{
    return generator->program->variant != ONE_QUEUE && !generator->captured_transfers;
}

static void add_round(struct generator *generator, int *routines, int *routine_count)
{
    int choice = below(generator, 20);

    if (choice < 6)
        add_collective(generator, choice == 0 && may_overtake(generator) ? OVERTAKEN : NO_TWIST);
    else if (choice < 10)
        add_exchange(generator);
    else if (choice < 12 && !has_streams(generator))
        add_tagged_exchange(generator);
    else if (choice < 14 && *routine_count)
        add_replay(generator, routines[below(generator, *routine_count)]);
    else if (choice < 15 && *routine_count < MAX_ROUTINES)
        routines[(*routine_count)++] = add_routine(generator);
    else if (choice < 16)
        add_collective(generator, REFUSED);
    else if (choice < 17)
        for (int p = 0; p < generator->program->processes; p++)
            add_step(generator, MEET, p);
    else
        add_interlude(generator);
    add_waits(generator, 0, 5);
}

struct program *program_generate(uint64_t seed, enum mode mode, int processes, enum variant variant)
{
    struct program *program = test_alloc(sizeof(*program));
    struct generator *generator = test_alloc(sizeof(*generator));
    int routines[MAX_ROUTINES], routine_count = 0, cancel_at = -1, reset_at = -1;

    program->seed = seed;
    program->mode = mode;
    program->variant = variant;
    program->processes = processes;
    generator->program = program;
    generator->random = seed;
    generator->runs = 1;
    generator->budget = BUDGET;
    choose_groups(generator);
    if (variant == CANCELLED) {
        cancel_at = below(generator, ROUNDS);
        reset_at = cancel_at + below(generator, ROUNDS / 4);
    }
    for (int i = 0; i < ROUNDS && program->step_count < MAX_STEPS - 2 * HEADROOM &&
                    program->operand_count < MAX_OPERANDS - HEADROOM;
         i++) {
        add_round(generator, routines, &routine_count);
        if (i == cancel_at)
            add_step(generator, CANCEL, below(generator, processes));
        if (i == reset_at)
            add_reset(generator);
    }
    for (int i = 0; i < routine_count; i++)
        while (add_replay(generator, routines[i]))
            add_collective(generator, NO_TWIST);
    add_teardown(generator);
    free(generator);
    return program;
}
