/* SPDX-License-Identifier: Apache-2.0 */
/* NVML, loaded at run time. Its calls are the driver's and can block, so no watchdog makes them. */
#ifndef CORDEE_SERVICE_TOPOLOGY_NVML_H
#define CORDEE_SERVICE_TOPOLOGY_NVML_H

#include <stdbool.h>

#include "service/topology/nvml_abi.h"
#include "shm/error.h"

#define CD_NVML_POINTER(name, ...) int (*(name))(__VA_ARGS__);

struct cd_nvml {
    CD_NVML_FUNCTIONS(CD_NVML_POINTER)
    const char *(*nvmlErrorString)(int result);
};

/* Loads and initialises NVML, or says why not. A success needs a cd_nvml_close(). */
cordee_status cd_nvml_open(struct cd_nvml *nvml);
void cd_nvml_close(const struct cd_nvml *nvml);

cordee_status cd_nvml_status(const struct cd_nvml *nvml, int result, const char *function);

/* Calls a function of the table, and gives its result as a status with a message. */
#define CD_NVML(nvml, function, ...) cd_nvml_status(nvml, (nvml)->function(__VA_ARGS__), #function)

/* Also finds a MIG instance whose UUID is written "GPU-", since CUDA gives only the 16 bytes. */
cordee_status cd_nvml_find(const struct cd_nvml *nvml, const char *uuid, void **device);

/* True for a GPU in MIG mode, and for one of its instances. */
bool cd_nvml_is_mig(const struct cd_nvml *nvml, void *device);

/* Reads a field that holds a whole number. Gives NVML's result. */
int cd_nvml_field(const struct cd_nvml *nvml, void *device, uint32_t id, uint32_t scope,
                  uint64_t *value);

#endif
