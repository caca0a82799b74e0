/* SPDX-License-Identifier: Apache-2.0 */
/* What a simulated kernel's threads can ask of the simulator, and how kernels are made known. */
#ifndef CORDEE_TESTS_SIMULATOR_THREADS_H
#define CORDEE_TESTS_SIMULATOR_THREADS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SIM_WARP 32

struct sim_dim {
    unsigned x, y, z;
};

/* The running thread's place. */
extern struct sim_place {
    struct sim_dim thread, block, threads, blocks;
    uint64_t launch;
    bool floods_freely; /* it is the probe, and no link has a flaw that its stores could meet */
} sim_place;

/* Lets other threads run. A thread is never interrupted otherwise, so every spin must call it. */
void sim_yield(void);

/* Notes a store that another thread may be waiting for. Without any, the simulator naps. */
void sim_stir(void);

/* Barrier 0 or 1 of the block, for `threads` of them or 0 for all. Counts those that vote. */
unsigned sim_barrier(unsigned barrier, unsigned threads, bool vote);

/* A barrier for the warp, which gives every lane's value. Absent lanes have `absent`. */
const uint64_t *sim_gather(uint64_t value, uint64_t absent);

/* A plain access, or a relaxed one at system scope: to a pair of packets, or to a word. */
enum sim_access {
    SIM_PLAIN,
    SIM_PAIR,
    SIM_WORD
};

/* Of 1, 2, 4, 8 or 16 bytes. */
__uint128_t sim_load(const void *from, unsigned bytes, enum sim_access access);
void sim_store(void *to, __uint128_t value, unsigned bytes, enum sim_access access);

/* After an atomic that has stored, of 4 or 8 bytes. */
void sim_updated(const void *word, unsigned bytes, uint64_t before, uint64_t after);

enum sim_order {
    SIM_ACQUIRE = 1,
    SIM_RELEASE = 2,
    SIM_FENCE = 3
};

enum sim_scope {
    SIM_NO_SCOPE,
    SIM_GPU,
    SIM_SYSTEM
};

/* What an instruction orders. It is named as FILE:LINE:TEXT. */
void sim_order(enum sim_order order, enum sim_scope scope, const char *instruction);

uint64_t sim_kernel_now(void);
__attribute__((noreturn)) void sim_trap(void);

struct sim_kernel {
    const char *name;
    const size_t *sizes; /* of its arguments, ending with 0 */
    void (*call)(void *const *arguments);
    struct sim_kernel *next;
};

void sim_register(struct sim_kernel *kernel);

#ifdef __cplusplus
}
#endif

#endif
