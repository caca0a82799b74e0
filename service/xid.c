/* SPDX-License-Identifier: Apache-2.0 */
#include "service/xid.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "service/notifier.h"
#include "shm/clock.h"
#include "shm/latch.h"
#include "shm/thread.h"
#include "shm/wait.h"

#define PERIOD CORDEE_MS(500)
#define STOP_LIMIT CORDEE_SECONDS(5)

/* The little of NVML's ABI that is needed. Not every toolkit ships its header. */
#define NVML_XID_EVENT 0x8ull

struct nvml_event {
    void *device;
    unsigned long long type;
    unsigned long long data;
    unsigned gpu_instance;
    unsigned compute_instance;
};

struct nvml {
    int (*init)(void);
    int (*shutdown)(void);
    int (*find)(const char *uuid, void **device);
    int (*create_set)(void **set);
    int (*subscribe)(void *device, unsigned long long types, void *set);
    int (*wait)(void *set, struct nvml_event *event, unsigned milliseconds);
    int (*free_set)(void *set);
};

struct cd_xid_watch {
    struct cordee_group *group;
    struct cd_thread thread;
    uint32_t stopping; /* a futex */
};

bool cd_xid_is_fatal(uint64_t xid)
{
    return xid != 13 && xid != 31 && xid != 43 && xid != 45 && xid != 68 && xid != 109;
}

static bool load(struct nvml *nvml)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    const struct {
        const char *name;
        void **pointer;
    } entries[] = {
        {"nvmlInit_v2", (void **)&nvml->init},
        {"nvmlShutdown", (void **)&nvml->shutdown},
        {"nvmlDeviceGetHandleByUUID", (void **)&nvml->find},
        {"nvmlEventSetCreate", (void **)&nvml->create_set},
        {"nvmlDeviceRegisterEvents", (void **)&nvml->subscribe},
        {"nvmlEventSetWait_v2", (void **)&nvml->wait},
        {"nvmlEventSetFree", (void **)&nvml->free_set},
    };

    for (size_t i = 0; i < sizeof(entries) / sizeof(*entries); i++)
        if (!library || !(*entries[i].pointer = dlsym(library, entries[i].name)))
            return false;
    return true;
}

static void handle(struct cordee_group *group, unsigned long long xid)
{
    char text[96];

    snprintf(text, sizeof(text), "%s reported Xid %llu", cd_uuid(group->slot->uuid).text, xid);
    /* An application's Xid may be another process's. If it is ours, the CUDA probe sees it. */
    if (cd_xid_is_fatal(xid))
        cd_latch_poison(&group->region, group->config.rank, CORDEE_FAULT_DEVICE, text);
    else
        cd_log_notice(&group->config, "%s, which is an application's error and not the GPU's",
                      text);
}

static void listen_to(struct cd_xid_watch *watch, const struct nvml *nvml)
{
    struct nvml_event event;
    void *device, *set;

    if (nvml->find(cd_uuid(watch->group->slot->uuid).text, &device) || nvml->create_set(&set))
        return;
    if (!nvml->subscribe(device, NVML_XID_EVENT, set)) {
        while (!cd_acquire(&watch->stopping)) {
            if (nvml->wait(set, &event, 0))
                cd_futex_wait(&watch->stopping, 0, PERIOD);
            else if (event.type & NVML_XID_EVENT)
                handle(watch->group, event.data);
        }
    }
    nvml->free_set(set);
}

static void *run(void *argument)
{
    struct nvml nvml;

    if (load(&nvml) && !nvml.init()) {
        listen_to(argument, &nvml);
        nvml.shutdown();
    }
    return NULL;
}

cordee_status cd_xid_watch_start(struct cordee_group *group, struct cd_xid_watch **result)
{
    struct cd_xid_watch *watch = *result = calloc(1, sizeof(*watch));

    if (!watch)
        return cd_fail(CORDEE_ERR_MEMORY, "out of memory for the Xid watch");
    watch->group = group;
    return cd_thread_start(&watch->thread, "cordee-xid", run, watch);
}

bool cd_xid_watch_stop(struct cd_xid_watch *watch)
{
    if (!watch)
        return true;
    cd_futex_ring(&watch->stopping);
    if (!cd_thread_join_by(&watch->thread, cd_now() + STOP_LIMIT))
        return false;
    free(watch);
    return true;
}
