/* SPDX-License-Identifier: Apache-2.0 */
/* A libnvidia-ml.so.1 whose one GPU reports the Xids that a test hands it. */
#include "tests/faults/rig/nvml.h"

#include <stdio.h>

#include "shm/atomic.h"

#define XID_EVENT 0x8ULL
#define ERROR_TIMEOUT 10

struct event {
    void *device;
    unsigned long long type;
    unsigned long long data;
    unsigned instances[2];
};

#pragma GCC visibility push(default)
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

struct fake_nvml fake_nvml;

int nvmlInit_v2(void)
{
    cd_add(&fake_nvml.held, 1);
    return 0;
}

int nvmlShutdown(void)
{
    cd_add(&fake_nvml.held, -1);
    return 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, void **device)
{
    snprintf(fake_nvml.uuid, sizeof(fake_nvml.uuid), "%s", uuid);
    *device = &fake_nvml;
    return 0;
}

int nvmlEventSetCreate(unsigned long long **set)
{
    static unsigned long long types;

    *set = &types;
    return nvmlInit_v2();
}

int nvmlDeviceRegisterEvents(void *device, unsigned long long types, unsigned long long *set)
{
    *set = types;
    return device != &fake_nvml;
}

int nvmlEventSetWait_v2(const unsigned long long *set, struct event *event, unsigned milliseconds)
{
    uint32_t taken = fake_nvml.taken;

    (void)milliseconds;
    if (!(*set & XID_EVENT) || taken == cd_acquire(&fake_nvml.raised)) {
        cd_release(&fake_nvml.handled, taken);
        return ERROR_TIMEOUT;
    }
    *event = (struct event){&fake_nvml, XID_EVENT, fake_nvml.xids[fake_nvml.taken++], {0}};
    return 0;
}

int nvmlEventSetFree(void *set)
{
    (void)set;
    return nvmlShutdown();
}
