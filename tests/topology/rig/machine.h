/* SPDX-License-Identifier: Apache-2.0 */
/* A machine made to order: GPUs in the tests' NVML, and a sysfs in the test's folder. */
#ifndef CORDEE_TESTS_TOPOLOGY_RIG_MACHINE_H
#define CORDEE_TESTS_TOPOLOGY_RIG_MACHINE_H

#include <stddef.h>

#include "tests/nvml/nvml.h"

#define UUID_STEM "GPU-abcdef01-2345-6789-abcd-ef012345678"
#define UUID(digit) UUID_STEM #digit

/* Loads the library, whose GPUs then have 18 links of 26.562 GB/s and all reach each other. */
struct fake_nvml *machine_gpus(int count);

/* Gives programs that are started afterwards this NVML, as it now is. */
void machine_export(const struct fake_nvml *nvml);

/* These take paths under the test's folder, which stands for /sys, and make the folders. */
void machine_put(const char *path, const char *text);
void machine_put_bytes(const char *path, const void *bytes, size_t count);
void machine_remove(const char *path);

/* These end their texts with a newline, as the kernel does. */
void machine_port(const char *nic, int port, const char *state, const char *rate);
void machine_model(const char *nic, const char *model);

#endif
