/* SPDX-License-Identifier: Apache-2.0 */
/* A program that is linked with NCCL and knows nothing of Cordee. It says what served its sum. */
#include <dlfcn.h>
#include <stdio.h>

#include "api/nccl/types.h"

#include "api/nccl/functions.h"
#include "tests/nccl/double/notes.h"

int main(void)
{
    /* As Python's ctypes reaches it, which LD_PRELOAD does not change. */
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
    __typeof__(ncclCommInitRank) *init = dlsym(library, "ncclCommInitRank");
    __typeof__(ncclCommDestroy) *destroy = dlsym(library, "ncclCommDestroy");
    ncclComm_t comm, direct;
    ncclUniqueId ids[2];
    int in = 42, out = 0;

    if (ncclGetUniqueId(&ids[0]) || ncclCommInitRank(&comm, 1, ids[0], 0) ||
        ncclAllReduce(&in, &out, 1, ncclInt32, ncclSum, comm, NULL) || ncclCommDestroy(comm) ||
        ncclGetUniqueId(&ids[1]) || init(&direct, 1, ids[1], 0) || destroy(direct))
        return 1;
    printf("%d, with %u sums by NCCL\n", out, double_notes()->sums);
    return 0;
}
