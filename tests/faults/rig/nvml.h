/* SPDX-License-Identifier: Apache-2.0 */
/* The state of the test's libnvidia-ml.so.1, which exports it as `fake_nvml`. */
#ifndef CORDEE_TESTS_FAULTS_RIG_NVML_H
#define CORDEE_TESTS_FAULTS_RIG_NVML_H

#include <stdint.h>

struct fake_nvml {
    uint32_t xids[16];
    uint32_t raised;  /* how many of them have happened */
    uint32_t taken;   /* and were read */
    uint32_t handled; /* and the reader has come back for more */
    int held;         /* initialisations and event sets that are not given back */
    char uuid[64];    /* that was last asked for */
};

#endif
