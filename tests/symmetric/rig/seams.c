/* SPDX-License-Identifier: Apache-2.0 */
#include "tests/symmetric/rig/seams.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "shm/atomic.h"
#include "tests/support/gpu.h"

static _Thread_local int countdown;
static _Thread_local const char *failed;
static int on_device;

void seams_fail(int nth)
{
    countdown = nth;
    failed = NULL;
}

const char *seams_failed(void)
{
    return failed;
}

static bool fails(const char *name)
{
    if (!countdown || --countdown)
        return false;
    failed = name;
    errno = ENOMEM;
    return true;
}

#define WRAP(type, name, failure, parameters, arguments)                                           \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return fails(#name) ? (failure) : __real_##name arguments;                                 \
    }

/* NOLINTBEGIN(bugprone-macro-parentheses) */
WRAP(void *, malloc, NULL, (size_t bytes), (bytes))
WRAP(void *, calloc, NULL, (size_t count, size_t bytes), (count, bytes))
WRAP(void *, mmap, MAP_FAILED,
     (void *at, size_t bytes, int access, int flags, int fd, off_t offset),
     (at, bytes, access, flags, fd, offset))
WRAP(int, memfd_create, -1, (const char *name, unsigned flags), (name, flags))
WRAP(ssize_t, getrandom, -1, (void *to, size_t bytes, unsigned flags), (to, bytes, flags))

#if CD_HAVE_CUDA
#include "kernels/cuda/driver.h"

static struct cd_cuda_driver real;

/* `change` is what a success does to the count. What gives resources back never fails. */
#define SEAM(name, change, parameters, arguments)                                                  \
    static CUresult seam_##name parameters                                                         \
    {                                                                                              \
        CUresult result =                                                                          \
            (change) >= 0 && fails(#name) ? CUDA_ERROR_OUT_OF_MEMORY : real.name arguments;        \
                                                                                                   \
        cd_add(&on_device, result == CUDA_SUCCESS ? (change) : 0);                                 \
        return result;                                                                             \
    }

typedef CUmemGenericAllocationHandle handle;
typedef unsigned long long flags;

SEAM(cuMemCreate, 1, (handle * h, size_t n, const CUmemAllocationProp *p, flags f), (h, n, p, f))
SEAM(cuMemImportFromShareableHandle, 1, (handle * h, void *s, CUmemAllocationHandleType t),
     (h, s, t))
SEAM(cuMemAddressReserve, 1, (CUdeviceptr * p, size_t n, size_t a, CUdeviceptr at, flags f),
     (p, n, a, at, f))
SEAM(cuMemMap, 1, (CUdeviceptr p, size_t n, size_t o, handle h, flags f), (p, n, o, h, f))
SEAM(cuMemSetAccess, 0, (CUdeviceptr p, size_t n, const CUmemAccessDesc *d, size_t c), (p, n, d, c))
SEAM(cuMemExportToShareableHandle, 0, (void *s, handle h, CUmemAllocationHandleType t, flags f),
     (s, h, t, f))
SEAM(cuMemRelease, -1, (handle h), (h))
SEAM(cuMemAddressFree, -1, (CUdeviceptr p, size_t n), (p, n))
SEAM(cuMemUnmap, -1, (CUdeviceptr p, size_t n), (p, n))
#endif
/* NOLINTEND(bugprone-macro-parentheses) */

void seams_open(enum mode mode)
{
    if (!on_gpu(mode))
        return;
    gpu_start();
#if CD_HAVE_CUDA
    real = cd_cu;
    cd_cu.cuMemCreate = seam_cuMemCreate;
    cd_cu.cuMemImportFromShareableHandle = seam_cuMemImportFromShareableHandle;
    cd_cu.cuMemAddressReserve = seam_cuMemAddressReserve;
    cd_cu.cuMemMap = seam_cuMemMap;
    cd_cu.cuMemSetAccess = seam_cuMemSetAccess;
    cd_cu.cuMemExportToShareableHandle = seam_cuMemExportToShareableHandle;
    cd_cu.cuMemRelease = seam_cuMemRelease;
    cd_cu.cuMemAddressFree = seam_cuMemAddressFree;
    cd_cu.cuMemUnmap = seam_cuMemUnmap;
#endif
}

struct holdings holdings(void)
{
    struct holdings held = {.device = cd_load(&on_device)};
    DIR *fds = opendir("/proc/self/fd");
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[PATH_MAX + 128];

    expect(fds && maps, "cannot read /proc/self");
    while (readdir(fds))
        held.fds++;
    while (fgets(line, sizeof(line), maps))
        held.mappings += strstr(line, "cordee-symmetric") != NULL;
    closedir(fds);
    fclose(maps);
    return held;
}
