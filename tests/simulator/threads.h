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
} sim_place;

/* Lets other threads run. A thread is never interrupted otherwise, so every spin must call it. */
void sim_yield(void);

/* Notes a store that another thread may be waiting for. Without any, the simulator naps. */
void sim_stir(void);

/* Barrier 0 or 1 of the block, for `threads` of them or 0 for all. Counts those that vote. */
unsigned sim_barrier(unsigned barrier, unsigned threads, bool vote);

/* A barrier for the warp, which gives every lane's value. Absent lanes have `absent`. */
const uint64_t *sim_gather(uint64_t value, uint64_t absent);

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
