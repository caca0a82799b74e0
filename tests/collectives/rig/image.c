/* SPDX-License-Identifier: Apache-2.0 */
/* The copies of all ranks' memory. */
#include <sys/mman.h>

#include "tests/collectives/rig/job.h"
#include "tests/support/buffer.h"

/* Only address space: an image cannot move as it grows, since operands point into it. */
#define CAPACITY MIB(1024)

static char *reserve(bool shared)
{
    char *memory = mmap(NULL, CAPACITY, PROT_READ | PROT_WRITE,
                        (shared ? MAP_SHARED : MAP_PRIVATE) | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    expect(memory != MAP_FAILED, "cannot map an image");
    madvise(memory, CAPACITY, MADV_HUGEPAGE);
    return memory;
}

void image_open(struct image *image, enum mode mode, bool shared)
{
    *image = (struct image){reserve(shared), reserve(false), reserve(shared), .mode = mode};
}

static void unplace(struct image *image)
{
    if (!on_gpu(image->mode))
        buffer_free(image->mode, image->placed.start);
    else if (image->placed.start)
        gpu_free(image->placed.allocator, image->placed.start, image->placed.bytes);
}

void image_close(struct image *image)
{
    unplace(image);
    munmap(image->before, CAPACITY);
    munmap(image->expected, CAPACITY);
    munmap(image->seen, CAPACITY);
}

void image_upload(struct image *image)
{
    if (image->used >= image->placed.bytes || image->allocator != image->placed.allocator) {
        size_t bytes = image->used + image->used / 4 + MIB(1);

        unplace(image);
        image->placed.start = on_gpu(image->mode) ? gpu_alloc(image->allocator, bytes)
                                                  : buffer_alloc(image->mode, bytes);
        image->placed.bytes = bytes;
        image->placed.allocator = image->allocator;
    }
    buffer_copy(image->mode, image->placed.start, image->before, image->used);
}

void image_download(struct image *image)
{
    buffer_copy(image->mode, image->seen, image->placed.start, image->used);
}

void image_download_changes(struct image *image)
{
    const char *before = image->before;
    char *own = image->expected, *seen = image->seen;

    buffer_copy(image->mode, own, image->placed.start, image->used);
    for (size_t at = 0, used = image->used; at < used; at++)
        if (own[at] != before[at])
            seen[at] = own[at];
}

static void *translate(const struct image *image, const void *pointer, char *copy)
{
    size_t offset = (uintptr_t)pointer - (uintptr_t)image->before;

    return offset < CAPACITY ? copy + offset : (void *)pointer;
}

void *image_placed(const struct image *image, const void *pointer)
{
    return translate(image, pointer, image->placed.start);
}

void *image_expected(const struct image *image, const void *pointer)
{
    return translate(image, pointer, image->expected);
}

void *image_seen(const struct image *image, const void *pointer)
{
    return translate(image, pointer, image->seen);
}
