/* SPDX-License-Identifier: Apache-2.0 */
#include "kernels/cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>

#include "shm/symbols.h"

struct cd_cuda_driver cd_cu;

static void *library;
static char failure[CD_ERROR_SIZE];

void *cd_cuda_symbol(const char *name)
{
    return library ? dlsym(library, name) : NULL;
}

cordee_status cd_cuda_status(CUresult result, const char *function)
{
    const char *name = "unknown error", *text = "";

    if (result == CUDA_SUCCESS)
        return CORDEE_OK;
    cd_cu.cuGetErrorName(result, &name);
    cd_cu.cuGetErrorString(result, &text);
    return cd_fail(result == CUDA_ERROR_OUT_OF_MEMORY ? CORDEE_ERR_MEMORY : CORDEE_ERR_CUDA,
                   "%s failed with %s (%s)", function, name ? name : "unknown error",
                   text ? text : "");
}

static cordee_status open_driver(void)
{
#define ENTRY(name) {CD_CUDA_STRING(name), (void **)&cd_cu.name},
    static const struct cd_symbol entries[] = {CD_CUDA_FUNCTIONS(ENTRY)};

    library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return cd_fail(CORDEE_ERR_UNSUPPORTED, "no NVIDIA driver was found (%s)", dlerror());
    const char *missing = cd_bind_symbols(library, entries, sizeof(entries) / sizeof(*entries));
    if (missing)
        return cd_fail(CORDEE_ERR_UNSUPPORTED,
                       "the NVIDIA driver lacks %s; one for CUDA 12 or newer is needed", missing);
    return CD_CU(cuInit, 0);
}

static void load(void)
{
    if (open_driver() != CORDEE_OK)
        cd_copy_text(failure, sizeof(failure), cd_error());
}

cordee_status cd_cuda_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load);
    return *failure ? cd_fail(CORDEE_ERR_UNSUPPORTED, "%s", failure) : CORDEE_OK;
}
