/* SPDX-License-Identifier: Apache-2.0 */
/* Memory that a mode's calls can use. On a GPU, allocating and freeing synchronise: see gpu.h. */
#ifndef CORDEE_TESTS_SUPPORT_BUFFER_H
#define CORDEE_TESTS_SUPPORT_BUFFER_H

#include "tests/support/test.h"

/* Aligned to 256 bytes, and not initialised. */
void *buffer_alloc(enum mode mode, size_t bytes);
void buffer_free(enum mode mode, void *buffer);

/* Copies to or from a buffer, and returns once the bytes have arrived. */
void buffer_copy(enum mode mode, void *to, const void *from, size_t bytes);
void buffer_fill(enum mode mode, void *buffer, int byte, size_t bytes);
bool buffer_is_all(enum mode mode, const void *buffer, int byte, size_t bytes);

/* Gates and done words. On a GPU a kernel does the store, on the last stream. */
void word_store(enum mode mode, uint32_t *word, uint32_t value);
uint32_t word_load(enum mode mode, const uint32_t *word);

static inline void *offset_by(const void *buffer, size_t bytes)
{
    return (char *)buffer + bytes;
}

#endif
