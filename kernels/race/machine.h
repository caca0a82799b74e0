/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Atomics, fences and time, on a CPU and on a GPU. Headers in this folder compile as C and as CUDA
 * C++, and this is the only one that knows the difference. With constant arguments each operation
 * folds to the one instruction that the caller would have written.
 */
#ifndef CORDEE_KERNELS_RACE_MACHINE_H
#define CORDEE_KERNELS_RACE_MACHINE_H

#include "../rules/arith.h"
#include "types.h"

/* The checker's larger steps. Inlining them would multiply a kernel's size and compile time. */
#ifdef __CUDACC__
#define CD_STEP static __host__ __device__ __noinline__ __attribute__((unused))
#else
#define CD_STEP static inline
#endif

/* Yields or naps, to suit how long the caller has waited, and gives the time. For the accessors. */
#ifdef __cplusplus
extern "C" {
#endif
__attribute__((visibility("default"))) uint64_t cordee_race_pause(uint64_t waited);
#ifdef __cplusplus
}
#endif

enum cd_atomic_op {
    CD_ATOMIC_LOAD,
    CD_ATOMIC_STORE,
    CD_ATOMIC_EXCHANGE,
    CD_ATOMIC_ADD,
    CD_ATOMIC_AND,
    CD_ATOMIC_OR,
    CD_ATOMIC_CAS,
};

#ifdef __CUDA_ARCH__

#define CD_PTX(text, out, in)                                                                      \
    asm volatile(text : out(old) : "l"(word), in(value), in(expected) : "memory")

#define CD_PTX_SCOPED(head, tail, out, in)                                                         \
    do {                                                                                           \
        if (scope == CORDEE_SCOPE_BLOCK)                                                           \
            CD_PTX(head ".cta" tail, out, in);                                                     \
        else if (scope == CORDEE_SCOPE_DEVICE)                                                     \
            CD_PTX(head ".gpu" tail, out, in);                                                     \
        else                                                                                       \
            CD_PTX(head ".sys" tail, out, in);                                                     \
    } while (0)

#define CD_PTX_ATOM(tail, out, in)                                                                 \
    do {                                                                                           \
        if (order == CORDEE_RELAXED)                                                               \
            CD_PTX_SCOPED("atom.relaxed", tail, out, in);                                          \
        else if (order == CORDEE_ACQUIRE)                                                          \
            CD_PTX_SCOPED("atom.acquire", tail, out, in);                                          \
        else if (order == CORDEE_RELEASE)                                                          \
            CD_PTX_SCOPED("atom.release", tail, out, in);                                          \
        else                                                                                       \
            CD_PTX_SCOPED("atom.acq_rel", tail, out, in);                                          \
    } while (0)

#define CD_ATOMIC_BODY(bits, out, in)                                                              \
    uint##bits##_t old = 0;                                                                        \
    if (op == CD_ATOMIC_LOAD && order & CORDEE_ACQUIRE)                                            \
        CD_PTX_SCOPED("ld.acquire", ".b" #bits " %0, [%1];", out, in);                             \
    else if (op == CD_ATOMIC_LOAD)                                                                 \
        CD_PTX_SCOPED("ld.relaxed", ".b" #bits " %0, [%1];", out, in);                             \
    else if (op == CD_ATOMIC_STORE && order & CORDEE_RELEASE)                                      \
        CD_PTX_SCOPED("st.release", ".b" #bits " [%1], %2;", out, in);                             \
    else if (op == CD_ATOMIC_STORE)                                                                \
        CD_PTX_SCOPED("st.relaxed", ".b" #bits " [%1], %2;", out, in);                             \
    else if (op == CD_ATOMIC_EXCHANGE)                                                             \
        CD_PTX_ATOM(".exch.b" #bits " %0, [%1], %2;", out, in);                                    \
    else if (op == CD_ATOMIC_ADD)                                                                  \
        CD_PTX_ATOM(".add.u" #bits " %0, [%1], %2;", out, in);                                     \
    else if (op == CD_ATOMIC_AND)                                                                  \
        CD_PTX_ATOM(".and.b" #bits " %0, [%1], %2;", out, in);                                     \
    else if (op == CD_ATOMIC_OR)                                                                   \
        CD_PTX_ATOM(".or.b" #bits " %0, [%1], %2;", out, in);                                      \
    else                                                                                           \
        CD_PTX_ATOM(".cas.b" #bits " %0, [%1], %3, %2;", out, in);                                 \
    return old

#else

CD_RULE int cd_host_order(unsigned order)
{
    if (order == CORDEE_RELAXED)
        return __ATOMIC_RELAXED;
    if (order == CORDEE_ACQ_REL)
        return __ATOMIC_ACQ_REL;
    return order == CORDEE_ACQUIRE ? __ATOMIC_ACQUIRE : __ATOMIC_RELEASE;
}

#define CD_ATOMIC_BODY(bits, out, in)                                                              \
    (void)scope;                                                                                   \
    if (op == CD_ATOMIC_LOAD)                                                                      \
        return __atomic_load_n(word, cd_host_order(order & CORDEE_ACQUIRE));                       \
    if (op == CD_ATOMIC_EXCHANGE)                                                                  \
        return __atomic_exchange_n(word, value, cd_host_order(order));                             \
    if (op == CD_ATOMIC_ADD)                                                                       \
        return __atomic_fetch_add(word, value, cd_host_order(order));                              \
    if (op == CD_ATOMIC_AND)                                                                       \
        return __atomic_fetch_and(word, value, cd_host_order(order));                              \
    if (op == CD_ATOMIC_OR)                                                                        \
        return __atomic_fetch_or(word, value, cd_host_order(order));                               \
    if (op == CD_ATOMIC_STORE)                                                                     \
        __atomic_store_n(word, value, cd_host_order(order &CORDEE_RELEASE));                       \
    else                                                                                           \
        __atomic_compare_exchange_n(word, &expected, value, false, cd_host_order(order),           \
                                    cd_host_order(order &CORDEE_ACQUIRE));                         \
    return expected

#endif

CD_RULE uint32_t cd_atomic32(unsigned op, uint32_t *word, uint32_t value, uint32_t expected,
                             unsigned order, unsigned scope)
{
    CD_ATOMIC_BODY(32, "+r", "r");
}

CD_RULE uint64_t cd_atomic64(unsigned op, uint64_t *word, uint64_t value, uint64_t expected,
                             unsigned order, unsigned scope)
{
    CD_ATOMIC_BODY(64, "+l", "l");
}

/* Gives what the word held. A load ignores a release in `order`, and a store an acquire. */
CD_RULE uint64_t cd_atomic(unsigned op, const volatile void *word, size_t bytes, uint64_t value,
                           uint64_t expected, unsigned order, unsigned scope)
{
    if (bytes == 4)
        return cd_atomic32(op, (uint32_t *)word, (uint32_t)value, (uint32_t)expected, order, scope);
    return cd_atomic64(op, (uint64_t *)word, value, expected, order, scope);
}

CD_RULE void cd_scoped_fence(unsigned order, unsigned scope)
{
    if (order == CORDEE_RELAXED)
        return;
#ifdef __CUDA_ARCH__
    if (scope == CORDEE_SCOPE_BLOCK)
        asm volatile("fence.acq_rel.cta;" ::: "memory");
    else if (scope == CORDEE_SCOPE_DEVICE)
        asm volatile("fence.acq_rel.gpu;" ::: "memory");
    else
        asm volatile("fence.acq_rel.sys;" ::: "memory");
#else
    (void)scope;
    __atomic_thread_fence(cd_host_order(order));
#endif
}

/* Times a spin. Starts zeroed. */
struct cd_spinner {
    uint64_t last;
    uint64_t waited;
};

/* A longer gap means that the spinner itself was stopped, which is not held against others. */
#define CD_LONGEST_GAP CORDEE_MS(100)

CD_RULE void cd_spin_once(struct cd_spinner *spinner)
{
    uint64_t now;

#ifdef __CUDA_ARCH__
    /* Also lets the other threads of the warp run, of which one may hold what this one awaits. */
    __nanosleep(spinner->waited < 20000 ? 40 : 1000);
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
#else
    now = cordee_race_pause(spinner->waited);
#endif
    if (spinner->last && now > spinner->last)
        spinner->waited +=
            now - spinner->last < CD_LONGEST_GAP ? now - spinner->last : CD_LONGEST_GAP;
    spinner->last = now;
}

CD_RULE bool cd_has_reached(uint64_t seen, uint64_t value, size_t bytes)
{
    return bytes == 4 ? (int32_t)(uint32_t)(seen - value) >= 0 : (int64_t)(seen - value) >= 0;
}

CD_RULE bool cd_spin_until(const volatile void *word, size_t bytes, uint64_t value, unsigned order,
                           unsigned scope, uint64_t timeout)
{
    for (struct cd_spinner spinner = {0, 0};; cd_spin_once(&spinner)) {
        if (cd_has_reached(cd_atomic(CD_ATOMIC_LOAD, word, bytes, 0, 0, order, scope), value,
                           bytes))
            return true;
        if (spinner.waited >= timeout)
            return false;
    }
}

CD_RULE uint32_t cd_block_index(void)
{
#ifdef __CUDA_ARCH__
    return (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
#else
    return 0;
#endif
}

CD_RULE void cd_meet_threads(void)
{
#ifdef __CUDA_ARCH__
    __syncthreads();
#endif
}

#endif
