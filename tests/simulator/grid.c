/* SPDX-License-Identifier: Apache-2.0 */
/* A kernel's threads as coroutines, and the barriers at which they meet. */
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "tests/simulator/simulator.h"

#define STACK_BYTES ((size_t)64 * 1024)
#define TURNS 4 /* that a block's threads get before another block does */
#define NS_PER_SWITCH 50

struct meeting {
    unsigned present, arrived, round;
    unsigned votes[2]; /* by the round's parity, since a fast thread may be one round ahead */
};

struct warp {
    struct meeting meeting;
    uint64_t values[2][SIM_WARP];
};

struct thread {
    void *stack, *pointer; /* the stack is NULL once it has ended */
    const unsigned *awaited;
    unsigned round; /* it sleeps while *awaited is this */
};

struct block {
    struct block *next;
    struct sim_dim index;
    unsigned naps; /* turns to sit out, which makes it a straggler */
    char *shared;
    struct sim_view *view;
    struct meeting barriers[2];
    struct warp warps[1024 / SIM_WARP];
    struct thread threads[];
};

struct sim_grid {
    const struct sim_launch *launch;
    struct sim_history *history;
    uint64_t id, switches, delay;
    bool probes;
    unsigned started, crowded;
    struct block *running;
};

struct sim_place sim_place;
struct sim_actor sim_actor;

static struct {
    struct sim_grid *grid;
    struct block *block;
    struct thread *thread;
    void *scheduler, *spare_stacks;
    char *shared;
    size_t shared_bytes;
    bool stirred;
    uint64_t random;
} now;

/* Saves the callee's registers and the stack pointer, and takes up another's. */
void sim_switch(void **from, void *to);
__asm__(".text\n.hidden sim_switch\nsim_switch:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "pop %rax; jmp *%rax\n");

void sim_yield(void)
{
    sim_switch(&now.thread->pointer, now.scheduler);
}

void sim_stir(void)
{
    now.stirred = true;
}

bool sim_was_stirred(void)
{
    bool stirred = now.stirred;

    now.stirred = false;
    return stirred;
}

uint64_t sim_now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

/* Calls are planned from what the probe measures, so that must not depend on the host's load. */
uint64_t sim_kernel_now(void)
{
    return now.grid->probes ? now.grid->switches * NS_PER_SWITCH + now.grid->delay
                            : sim_now() / sim_slowdown;
}

static void end_round_if(struct meeting *meeting, unsigned expected)
{
    if (meeting->arrived == 0 || meeting->arrived < expected)
        return;
    meeting->arrived = 0;
    meeting->votes[++meeting->round % 2] = 0;
}

static unsigned meet(struct meeting *meeting, unsigned expected, bool vote)
{
    unsigned round = meeting->round;

    now.thread->awaited = &meeting->round;
    now.thread->round = round;
    meeting->votes[round % 2] += vote;
    meeting->arrived++;
    end_round_if(meeting, expected ? expected : meeting->present);
    sim_yield();
    now.thread->awaited = NULL;
    return meeting->votes[round % 2];
}

unsigned sim_barrier(unsigned barrier, unsigned threads, bool vote)
{
    sim_stir(); /* no spin passes a barrier of the block */
    return meet(&now.block->barriers[barrier], threads, vote);
}

unsigned sim_barriers_passed(void)
{
    return now.block->barriers[0].round + now.block->barriers[1].round;
}

const uint64_t *sim_gather(uint64_t value, uint64_t absent)
{
    size_t index = (size_t)(now.thread - now.block->threads);
    struct warp *warp = &now.block->warps[index / SIM_WARP];
    uint64_t *values = warp->values[warp->meeting.round % 2];

    for (int lane = 0; lane < SIM_WARP && !warp->meeting.arrived; lane++)
        values[lane] = absent;
    values[index % SIM_WARP] = value;
    meet(&warp->meeting, 0, false);
    return values;
}

/* Barriers do not wait for a thread that has ended. */
void sim_end_thread(void)
{
    struct meeting *warp = &now.block->warps[(now.thread - now.block->threads) / SIM_WARP].meeting;
    void **top = (void **)((char *)now.thread->stack + STACK_BYTES);

    end_round_if(warp, --warp->present);
    end_round_if(now.block->barriers, --now.block->barriers->present);
    top[-1] = now.spare_stacks;
    now.spare_stacks = now.thread->stack;
    now.thread->stack = NULL;
    sim_stir();
    sim_yield();
    abort();
}

void sim_trap(void)
{
    sim_break(CUDA_ERROR_LAUNCH_FAILED);
    sim_end_thread();
}

static void run_thread(void)
{
    const struct sim_launch *launch = now.grid->launch;

    launch->function.kernel->call(launch->arguments);
    sim_end_thread();
}

static void start_thread(struct thread *thread)
{
    char *stack = now.spare_stacks;

    if (!stack)
        stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack == MAP_FAILED) {
        perror("the simulated GPU has no room for a stack");
        abort();
    }
    void **top = (void **)(stack + STACK_BYTES);

    now.spare_stacks = top[-1];
    /* Stacks that all began at a page's end would compete for the same lines of the cache. */
    top -= (uintptr_t)stack / STACK_BYTES % 32 * 8;
    /* What sim_switch() pops, aligned as after a call. */
    top[-4] = (void *)run_thread;
    *thread = (struct thread){.stack = stack, .pointer = top - 10};
}

static unsigned volume(struct sim_dim size)
{
    return size.x * size.y * size.z;
}

static struct sim_dim position(unsigned index, struct sim_dim size)
{
    if (size.y * size.z == 1)
        return (struct sim_dim){index, 0, 0};
    return (struct sim_dim){index % size.x, index / size.x % size.y, index / size.x / size.y};
}

static void start_block(struct sim_grid *grid)
{
    unsigned threads = volume(grid->launch->threads);
    struct block *block = sim_allocate(sizeof(*block) + threads * sizeof(*block->threads));

    block->index = position(grid->started++, grid->launch->blocks);
    block->shared = memset(sim_allocate(now.shared_bytes), 0xa5, now.shared_bytes);
    block->view =
        sim_view_open(grid->probes ? NULL : grid->history, grid->launch->function.context->gpu);
    block->barriers->present = threads;
    for (unsigned i = 0; i < threads; i++) {
        block->warps[i / SIM_WARP].meeting.present++;
        start_thread(&block->threads[i]);
    }
    block->next = grid->running;
    grid->running = block;
}

void sim_seed(uint64_t seed)
{
    now.random = seed;
}

uint32_t sim_random(void)
{
    now.random = now.random * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(now.random >> 32);
}

/* Gives each thread that can run a turn, starting with any warp. */
static void run_threads(struct block *block)
{
    unsigned threads = volume(sim_place.threads), i = sim_random() % threads / SIM_WARP * SIM_WARP;

    for (unsigned left = threads; left > 0; left--, i = i + 1 < threads ? i + 1 : 0) {
        struct thread *thread = now.thread = &block->threads[i];

        if (!thread->stack || (thread->awaited && *thread->awaited == thread->round))
            continue;
        sim_place.thread = position(i, sim_place.threads);
        now.grid->switches++;
        sim_switch(&now.scheduler, thread->pointer);
    }
}

static void run_block(struct block *block)
{
    if (sim_random() % 64 == 0)
        block->naps = sim_random() % 8;
    if (block->naps) {
        block->naps--;
        return;
    }
    now.block = block;
    sim_actor.view = block->view;
    sim_place.block = block->index;
    memcpy(now.shared, block->shared, now.shared_bytes);
    for (int turn = 0; turn < TURNS; turn++)
        run_threads(block);
    memcpy(block->shared, now.shared, now.shared_bytes);
    sim_view_drain(block->view);
}

static _Thread_local char landmark;

static int find_shared_memory(struct dl_phdr_info *object, size_t size, void *address)
{
    char *start = object->dlpi_tls_data;

    (void)size;
    for (int i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == PT_TLS &&
            (uintptr_t)address - (uintptr_t)start < object->dlpi_phdr[i].p_memsz) {
            now.shared = start;
            now.shared_bytes = object->dlpi_phdr[i].p_memsz;
        }
    return now.shared != NULL;
}

struct sim_grid *sim_grid_start(const struct sim_launch *launch, struct sim_history *history)
{
    static uint64_t launches;
    struct sim_grid *grid = sim_allocate(sizeof(*grid));

    if (!now.shared)
        dl_iterate_phdr(find_shared_memory, &landmark);
    grid->launch = launch;
    grid->history = history;
    grid->id = ++launches;
    grid->probes = !strcmp(launch->function.kernel->name, "cordee_probe");
    return grid;
}

bool sim_grid_run(struct sim_grid *grid)
{
    const struct sim_launch *launch = grid->launch;
    unsigned *running = &launch->function.context->running, blocks = volume(launch->blocks);

    for (; grid->started < blocks && *running < sim_multiprocessors * SIM_BLOCKS_PER_SM; ++*running)
        start_block(grid);
    now.grid = grid;
    sim_actor = (struct sim_actor){.gpu = launch->function.context->gpu,
                                   .probes = grid->probes,
                                   .delay = &grid->delay,
                                   .crowded = &grid->crowded};
    sim_place.threads = launch->threads;
    sim_place.blocks = launch->blocks;
    sim_place.launch = grid->id;
    sim_place.floods_freely = grid->probes && !sim_has_flaws;
    for (struct block **link = &grid->running, *block; (block = *link);) {
        run_block(block);
        if (block->barriers->present) {
            link = &block->next;
            continue;
        }
        *link = block->next;
        --*running;
        sim_view_close(block->view);
        free(block->shared);
        free(block);
    }
    if (grid->running || grid->started < blocks)
        return false;
    free(grid);
    return true;
}
