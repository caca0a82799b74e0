/* SPDX-License-Identifier: Apache-2.0 */
#include "kernels/cuda/streams.h"

#include <pthread.h>
#include <stdlib.h>

/*
 * Spares come so many at a time: enough that set-up rarely has to wait either, and a multiple of
 * any number of hardware queues, so that later streams get the ones that they would have.
 */
#define BATCH 128

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static struct reserve {
    CUstream *spares; /* with room for `made` */
    size_t spare_count;
    size_t made; /* spares, and streams in use */
    size_t promised;
} reserves[CD_MAX_DEVICES];

static cordee_status create(CUstream *stream)
{
    int lowest, highest;

    CD_TRY(CD_CU(cuCtxGetStreamPriorityRange, &lowest, &highest));
    return CD_CU(cuStreamCreateWithPriority, stream, CU_STREAM_NON_BLOCKING, highest);
}

static cordee_status grow(struct reserve *reserve)
{
    CUstream *spares = reallocarray(reserve->spares, reserve->made + BATCH, sizeof(CUstream));

    if (!spares)
        return cd_fail(CORDEE_ERR_MEMORY, "out of memory for streams");
    reserve->spares = spares;
    for (int i = 0; i < BATCH; i++, reserve->spare_count++, reserve->made++)
        CD_TRY(create(&spares[reserve->spare_count]));
    return CORDEE_OK;
}

cordee_status cd_streams_reserve(const struct cd_device *device, size_t count)
{
    struct reserve *reserve = &reserves[device->ordinal];
    cordee_status status = CORDEE_OK;

    pthread_mutex_lock(&mutex);
    while (status == CORDEE_OK && reserve->made < reserve->promised + count)
        status = grow(reserve);
    reserve->promised += status == CORDEE_OK ? count : 0;
    pthread_mutex_unlock(&mutex);
    return status;
}

void cd_streams_release(const struct cd_device *device, size_t count)
{
    pthread_mutex_lock(&mutex);
    reserves[device->ordinal].promised -= count;
    pthread_mutex_unlock(&mutex);
}

/* The spare only gives up its room, since it may share a hardware queue with the last taken. */
cordee_status cd_own_stream(const struct cd_device *device, CUstream *stream)
{
    struct reserve *reserve = &reserves[device->ordinal];

    if (*stream)
        return CORDEE_OK;
    CUstreamCaptureMode mode = cd_swap_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);

    pthread_mutex_lock(&mutex);
    /* After a failure here, a promise can be left without its spare. */
    if (reserve->spare_count)
        cd_cu.cuStreamDestroy(reserve->spares[--reserve->spare_count]);
    cordee_status status = create(stream);

    pthread_mutex_unlock(&mutex);
    cd_swap_capture_mode(mode);
    return status;
}

void cd_drop_stream(const struct cd_device *device, CUstream stream)
{
    struct reserve *reserve = &reserves[device->ordinal];

    pthread_mutex_lock(&mutex);
    if (stream)
        reserve->spares[reserve->spare_count++] = stream;
    pthread_mutex_unlock(&mutex);
}
