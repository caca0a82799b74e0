/* SPDX-License-Identifier: Apache-2.0 */
/* The copies of all ranks' memory. */
#include <sys/mman.h>

#include "tests/collectives/rig/job.h"
#include "tests/support/buffer.h"

/* Only address space: an image cannot move as it grows, since operands point into it. */
#define CAPACITY MIB(1024)

void image_open(struct image *image, enum mode mode)
{
    char *memory = mmap(NULL, 3 * CAPACITY, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    expect(memory != MAP_FAILED, "cannot map an image");
    madvise(memory, 3 * CAPACITY, MADV_HUGEPAGE);
    *image = (struct image){
        .before = memory,
        .expected = memory + CAPACITY,
        .seen = memory + 2 * CAPACITY,
        .mode = mode,
    };
}

static void unplace(struct image *image)
{
    if (!on_gpu(image->mode))
        buffer_free(image->mode, image->placed);
    else if (image->placed)
        gpu_free(image->allocator, image->placed, image->placed_bytes);
}

void image_close(struct image *image)
{
    unplace(image);
    munmap(image->before, 3 * CAPACITY);
}

void image_upload(struct image *image)
{
    if (image->used >= image->placed_bytes) {
        unplace(image);
        image->placed_bytes = image->used + image->used / 4 + MIB(1);
        image->placed = on_gpu(image->mode) ? gpu_alloc(image->allocator, image->placed_bytes)
                                            : buffer_alloc(image->mode, image->placed_bytes);
    }
    buffer_copy(image->mode, image->placed, image->before, image->used);
}

void image_download(struct image *image)
{
    buffer_copy(image->mode, image->seen, image->placed, image->used);
}

static void *translate(const struct image *image, const void *pointer, char *copy)
{
    size_t offset = (uintptr_t)pointer - (uintptr_t)image->before;

    return offset < CAPACITY ? copy + offset : (void *)pointer;
}

void *image_placed(const struct image *image, const void *pointer)
{
    return translate(image, pointer, image->placed);
}

void *image_expected(const struct image *image, const void *pointer)
{
    return translate(image, pointer, image->expected);
}

void *image_seen(const struct image *image, const void *pointer)
{
    return translate(image, pointer, image->seen);
}
