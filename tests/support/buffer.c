/* SPDX-License-Identifier: Apache-2.0 */
#include "tests/support/buffer.h"

#include <stdlib.h>
#include <string.h>

#include "shm/atomic.h"
#include "tests/support/gpu.h"

void *buffer_alloc(enum mode mode, size_t bytes)
{
    void *buffer = NULL;

    bytes = cd_max(bytes, 1);
    if (on_gpu(mode))
        return gpu_alloc(ALLOC_PLAIN, bytes);
    expect(posix_memalign(&buffer, 256, bytes) == 0, "cannot allocate %zu bytes", bytes);
    return buffer;
}

void buffer_free(enum mode mode, void *buffer)
{
    if (!on_gpu(mode))
        free(buffer);
    else if (buffer)
        gpu_free(ALLOC_PLAIN, buffer, 0);
}

void buffer_copy(enum mode mode, void *to, const void *from, size_t bytes)
{
    if (bytes && on_gpu(mode))
        gpu_copy(to, from, bytes);
    else if (bytes)
        memcpy(to, from, bytes);
}

void buffer_fill(enum mode mode, void *buffer, int byte, size_t bytes)
{
    void *filled = memset(test_alloc(bytes), byte, bytes);

    buffer_copy(mode, buffer, filled, bytes);
    free(filled);
}

bool buffer_is_all(enum mode mode, const void *buffer, int byte, size_t bytes)
{
    unsigned char *copy = test_alloc(bytes);
    size_t same = 0;

    buffer_copy(mode, copy, buffer, bytes);
    while (same < bytes && copy[same] == (unsigned char)byte)
        same++;
    free(copy);
    return same == bytes;
}

void word_store(enum mode mode, uint32_t *word, uint32_t value)
{
    if (!on_gpu(mode)) {
        cd_release(word, value);
        return;
    }
    gpu_store(gpu_stream(GPU_STREAMS - 1), word, value);
    gpu_drain(gpu_stream(GPU_STREAMS - 1));
}

uint32_t word_load(enum mode mode, const uint32_t *word)
{
    uint32_t value;

    if (!on_gpu(mode))
        return cd_acquire(word);
    gpu_copy(&value, word, sizeof(value));
    return value;
}
