/* SPDX-License-Identifier: Apache-2.0 */
#include "api/nccl/device.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "shm/clock.h"
#include "shm/environment.h"
#include "shm/symbols.h"

#define EVENT_DISABLE_TIMING 2
#define CAPTURE_MODE_RELAXED 2
#define STREAM_PER_THREAD ((cudaStream_t)2)
#define LEAST_STAGE ((size_t)1 << 20)

/* Declared here, so that a build without the CUDA toolkit gives the same library. */
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuCtxGetCurrent, void **context)                                                             \
    X(cuCtxGetDevice, int *device)                                                                 \
    X(cuCtxPopCurrent_v2, void **context)                                                          \
    X(cuCtxPushCurrent_v2, void *context)                                                          \
    X(cuCtxSetCurrent, void *context)                                                              \
    X(cuDevicePrimaryCtxRelease_v2, int device)                                                    \
    X(cuDevicePrimaryCtxRetain, void **context, int device)                                        \
    X(cuEventCreate, void **event, unsigned flags)                                                 \
    X(cuEventDestroy_v2, void *event)                                                              \
    X(cuEventRecord, void *event, cudaStream_t stream)                                             \
    X(cuGetErrorName, int result, const char **name)                                               \
    X(cuMemAlloc_v2, char **memory, size_t bytes)                                                  \
    X(cuMemFree_v2, char *memory)                                                                  \
    X(cuMemcpyAsync, void *to, const void *from, size_t bytes, cudaStream_t stream)                \
    X(cuStreamGetCaptureInfo_v2, cudaStream_t stream, int *status, unsigned long long *id,         \
      void *graph, void *dependencies, size_t *count)                                              \
    X(cuStreamWaitEvent, cudaStream_t stream, void *event, unsigned flags)                         \
    X(cuThreadExchangeStreamCaptureMode, int *mode)

#define POINTER(name, ...) int (*(name))(__VA_ARGS__);
#define ENTRY(name, ...) {#name, (void **)&driver.name},

static struct {
    DRIVER_FUNCTIONS(POINTER)
} driver;

static const char *missing;

static void find_functions(void)
{
    static const struct cd_symbol entries[] = {DRIVER_FUNCTIONS(ENTRY)};
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);

    missing = cd_bind_symbols(library, entries, sizeof(entries) / sizeof(*entries));
}

static ncclResult_t load_driver(int *count)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    /* This initialises the driver, or says why there is none. */
    CN_TRY(cn_result("CUDA cannot be used", cordee_device_count(count)));
    pthread_once(&once, find_functions);
    return missing ? cn_fail(ncclUnhandledCudaError, "the NVIDIA driver lacks %s", missing)
                   : ncclSuccess;
}

static ncclResult_t driver_result(int result, const char *function)
{
    const char *name = NULL;

    if (!result)
        return ncclSuccess;
    driver.cuGetErrorName(result, &name);
    return cn_fail(ncclUnhandledCudaError, "%s failed with %s", function,
                   name ? name : "an unknown error");
}

#define CU(function, ...) driver_result(driver.function(__VA_ARGS__), #function)

static bool push(const struct cn_device *device)
{
    void *current = NULL;

    driver.cuCtxGetCurrent(&current);
    return current != device->context && !driver.cuCtxPushCurrent_v2(device->context);
}

static void pop(bool pushed)
{
    void *popped;

    if (pushed)
        driver.cuCtxPopCurrent_v2(&popped);
}

bool cn_wants_cuda(void)
{
    const char *backend = cd_variable("CORDEE_BACKEND");

    return !backend || strcasecmp(backend, "host");
}

ncclResult_t cn_current_device(int *ordinal)
{
    void *context = NULL;
    int count;

    *ordinal = 0;
    if (!cn_wants_cuda())
        return ncclSuccess;
    CN_TRY(load_driver(&count));
    CN_TRY(CU(cuCtxGetCurrent, &context));
    return context ? CU(cuCtxGetDevice, ordinal) : ncclSuccess;
}

ncclResult_t cn_device_open(struct cn_device *device, int ordinal)
{
    int count = 0;

    *device = (struct cn_device){.cuda = cn_wants_cuda(), .ordinal = ordinal};
    if (!device->cuda)
        return ncclSuccess;
    CN_TRY(load_driver(&count));
    if (ordinal < 0 || ordinal >= count)
        return cn_invalid("the device is %d; it must be from 0 to %d", ordinal, count - 1);
    CN_TRY(CU(cuDevicePrimaryCtxRetain, &device->context, ordinal));

    bool pushed = push(device);
    ncclResult_t result = ncclSuccess;
    for (int i = 0; i < 2 && result == ncclSuccess; i++)
        result = CU(cuEventCreate, &device->marks[i].event, EVENT_DISABLE_TIMING);
    pop(pushed);
    return result;
}

static void close_cuda(const struct cn_device *device)
{
    bool pushed = push(device);

    for (int i = 0; i < 2; i++)
        if (device->marks[i].event)
            driver.cuEventDestroy_v2(device->marks[i].event);
    for (int i = 0; i < device->stage_count; i++)
        driver.cuMemFree_v2(device->stages[i]);
    pop(pushed);
    driver.cuDevicePrimaryCtxRelease_v2(device->ordinal);
}

void cn_device_close(struct cn_device *device)
{
    if (device->context)
        close_cuda(device);
    for (int i = 0; i < device->stage_count && !device->cuda; i++)
        free(device->stages[i]);
    *device = (struct cn_device){0};
}

void cn_device_adopt(const struct cn_device *device)
{
    if (device->context)
        driver.cuCtxSetCurrent(device->context);
}

ncclResult_t cn_stream_enter(struct cn_visit *visit, struct cn_device *device, cudaStream_t stream)
{
    unsigned long long capture = 0;
    int capturing = 0;

    *visit = (struct cn_visit){.device = device, .stream = stream};
    if (!device->cuda)
        return ncclSuccess;
    visit->pushed = push(device);
    CN_TRY(CU(cuStreamGetCaptureInfo_v2, stream, &capturing, &capture, NULL, NULL, NULL));

    /* No event can order a capture after work outside it: that is left to the graph's launch. */
    struct cn_mark *mark = visit->mark = &device->marks[capturing != 0];
    capture = capturing ? capture : 0;
    if (mark->is_set && mark->capture == capture &&
        (mark->stream != stream || stream == STREAM_PER_THREAD))
        CN_TRY(CU(cuStreamWaitEvent, stream, mark->event, 0));
    *mark = (struct cn_mark){mark->event, stream, capture, false};
    return ncclSuccess;
}

/* The event is recorded now, since the stream may be gone by the time that another needs it. */
ncclResult_t cn_stream_leave(const struct cn_visit *visit, ncclResult_t result)
{
    if (visit->mark) {
        int recorded = driver.cuEventRecord(visit->mark->event, visit->stream);

        visit->mark->is_set = !recorded;
        if (result == ncclSuccess)
            result = driver_result(recorded, "cuEventRecord");
    }
    pop(visit->pushed);
    return result;
}

ncclResult_t cn_stream_copy(const struct cn_visit *visit, void *to, const void *from, size_t bytes)
{
    if (visit->device->cuda)
        return CU(cuMemcpyAsync, to, from, bytes, visit->stream);
    memcpy(to, from, bytes);
    return ncclSuccess;
}

static ncclResult_t allocate(const struct cn_device *device, size_t bytes, char **memory)
{
    /* In any other mode an allocation ruins a capture that is under way. */
    int mode = CAPTURE_MODE_RELAXED;

    if (!device->cuda)
        return (*memory = malloc(bytes)) ? ncclSuccess : cn_out_of_memory();
    bool pushed = push(device);
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    ncclResult_t result = CU(cuMemAlloc_v2, memory, bytes);
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    pop(pushed);
    return result;
}

ncclResult_t cn_device_stage(struct cn_device *device, size_t bytes, char **stage)
{
    if (bytes > device->stage_bytes) {
        bytes = cd_max(bytes, cd_max(2 * device->stage_bytes, LEAST_STAGE));
        CN_TRY(allocate(device, bytes, &device->stages[device->stage_count]));
        device->stage_count++;
        device->stage_bytes = bytes;
    }
    *stage = device->stages[device->stage_count - 1];
    return ncclSuccess;
}
