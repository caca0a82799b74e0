/* SPDX-License-Identifier: Apache-2.0 */
#include "service/topology/nvml.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "shm/symbols.h"

cordee_status cd_nvml_open(struct cd_nvml *nvml)
{
#define ENTRY(name, ...) {#name, (void **)&nvml->name},
    const struct cd_symbol entries[] = {CD_NVML_FUNCTIONS(ENTRY) ENTRY(nvmlErrorString, int)};
    /* It stays loaded: another thread may be stuck inside it. */
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);

    if (!library)
        return cd_fail(CORDEE_ERR_UNSUPPORTED, "NVML was not found (%s)", dlerror());
    const char *missing = cd_bind_symbols(library, entries, sizeof(entries) / sizeof(*entries));
    if (missing)
        return cd_fail(CORDEE_ERR_UNSUPPORTED, "NVML lacks %s", missing);
    return cd_nvml_status(nvml, nvml->nvmlInit_v2(), "nvmlInit");
}

void cd_nvml_close(const struct cd_nvml *nvml)
{
    nvml->nvmlShutdown();
}

cordee_status cd_nvml_status(const struct cd_nvml *nvml, int result, const char *function)
{
    if (!result)
        return CORDEE_OK;
    return cd_fail(CORDEE_ERR_CUDA, "%s failed with error %d (%s)", function, result,
                   nvml->nvmlErrorString(result));
}

cordee_status cd_nvml_find(const struct cd_nvml *nvml, const char *uuid, void **device)
{
    int result = nvml->nvmlDeviceGetHandleByUUID(uuid, device);
    char instance[CD_NVML_TEXT];

    if (result == CD_NVML_NOT_FOUND && !strncmp(uuid, "GPU-", 4)) {
        snprintf(instance, sizeof(instance), "MIG-%s", uuid + 4);
        if (!nvml->nvmlDeviceGetHandleByUUID(instance, device))
            return CORDEE_OK;
    }
    if (result == CD_NVML_NOT_FOUND)
        return cd_fail(CORDEE_ERR_CUDA, "NVML does not know %s", uuid);
    return cd_nvml_status(nvml, result, "nvmlDeviceGetHandleByUUID");
}

bool cd_nvml_is_mig(const struct cd_nvml *nvml, void *device)
{
    unsigned is = 0, pending;

    if (!nvml->nvmlDeviceIsMigDeviceHandle(device, &is) && is)
        return true;
    return !nvml->nvmlDeviceGetMigMode(device, &is, &pending) && is;
}

int cd_nvml_field(const struct cd_nvml *nvml, void *device, uint32_t id, uint32_t scope,
                  uint64_t *value)
{
    struct cd_nvml_field field = {.id = id, .scope = scope};
    int result = nvml->nvmlDeviceGetFieldValues(device, 1, &field);

    if (result || field.result)
        return result ? result : field.result;
    if (field.type < CD_NVML_U32 || field.type > CD_NVML_I32)
        return CD_NVML_NOT_SUPPORTED;
    *value = field.type == CD_NVML_U32 || field.type == CD_NVML_I32 ? field.narrow : field.wide;
    return 0;
}
