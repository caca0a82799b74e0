/* SPDX-License-Identifier: Apache-2.0 */
/* Allocating, querying, exporting and importing, with no group. */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/symmetric/rig/memory.h"

static void small_blocks_share_a_region(enum mode mode)
{
    char *first = block_of(mode, 0, 0, 1), *middle = block_of(mode, 0, 0, 1000);
    char *last = block_of(mode, 0, 0, MIB / 2), *large = block_of(mode, 0, 0, MIB / 2 + 1);
    cordee_mem_info info = info_of(middle + 999);

    test_context("pooling");
    expect(middle == first + 512 && last == middle + 1024, "the blocks are not packed");
    expect(info.block == middle && info.block_bytes == 1000 && info.region == first &&
               info.region_bytes == 2 * MIB && info.reservation == first &&
               info.reservation_bytes == 2 * MIB && !info.shadow && !info.flags &&
               info.backend == backend_of(mode) && info.handle_type == CORDEE_HANDLE_FD,
           "an interior pointer is described wrongly");
    expect(info_of(large + MIB / 2).region == large, "a large block was pooled");
    expect_invalid(cordee_mem_query(middle + 1000, &info), "not in a block");

    test_context("freeing");
    expect_invalid(cordee_mem_free(middle + 8), "8 bytes into an allocation");
    expect_ok(cordee_mem_free(middle));
    expect_invalid(cordee_mem_free(middle), "freed already");
    expect_invalid(cordee_mem_free(&info), "not in a block");
    char *wider = block_of(mode, 0, 0, 1025);
    expect(wider == last + MIB / 2, "a block was put in a gap that is too small");
    expect(block_of(mode, 0, 0, 1024) == middle, "a gap was not used again");
    for (char **block = (char *[]){first, middle, last, large, wider, NULL}; *block; block++)
        expect_ok(cordee_mem_free(*block));
    expect_invalid(cordee_mem_free(large), "freed already");
    expect_ok(cordee_mem_free(NULL));
}

static void an_import_is_the_same_memory(enum mode mode, cordee_handle_type type)
{
    cordee_mem_options options = options_of(mode, 0, 0);
    cordee_export exported = {.size = sizeof(exported)}, damaged;
    void *before, *own, *mapped;

    test_context("exporting by handle type %d", type);
    options.handle_type = type;
    cordee_status status = cordee_mem_alloc(&options, 100, &before);
    if (type == CORDEE_HANDLE_FABRIC && status != CORDEE_OK) {
        expect_refusal(status, CORDEE_ERR_UNSUPPORTED,
                       on_gpu(mode) ? "fabric handles cannot be used on GPU-" : "only by fd");
        return;
    }
    expect_ok(status);
    expect_ok(cordee_mem_alloc(&options, 4096, &own));
    expect_ok(cordee_mem_export(offset_by(own, 40), &exported));
    expect(exported.block_offset == 512 && exported.offset == 40, "the offsets are wrong");
    expect_ok(cordee_mem_import(&exported, 0, &mapped));
    expect(mapped != own && info_of(mapped).flags == CORDEE_MEM_IMPORTED &&
               info_of(mapped).region_id == info_of(own).region_id,
           "the import is described wrongly");

    damaged = exported;
    damaged.block_offset = UINT64_MAX - 511;
    expect_invalid(cordee_mem_import(&damaged, 0, &before), "damaged");
    expect_invalid(cordee_mem_export(mapped, &damaged), "only its owner");
    if (type == CORDEE_HANDLE_FD)
        close(exported.fd);

    buffer_fill(mode, own, 0x5a, 4096);
    expect_ok(cordee_mem_free(own));
    expect_ok(cordee_mem_free(before));
    expect(buffer_is_all(mode, mapped, 0x5a, 4096), "the import shows other bytes");
    expect_ok(cordee_mem_free(mapped));
}

TEST_IN(BOTH_BACKENDS, blocks_are_pooled_queried_and_exported)
{
    small_blocks_share_a_region(mode);
    an_import_is_the_same_memory(mode, CORDEE_HANDLE_FD);
    an_import_is_the_same_memory(mode, CORDEE_HANDLE_FABRIC);
    if (on_gpu(mode)) {
        void *block = cordee_pluggable_alloc(2 * MIB, 0, NULL);

        expect(info_of(block).block_bytes == 2 * MIB, "the pluggable allocator gave another size");
        cordee_pluggable_free(block, 2 * MIB, 0, NULL);
        expect_invalid(cordee_mem_free(block), "freed already");
    }
}

TEST(bad_allocations_and_imports_are_refused)
{
    cordee_mem_options options = options_of(mode, 0, 0);
    cordee_export exported = {.size = sizeof(exported)};
    void *block = NULL;

    expect_invalid(cordee_mem_alloc(&options, 0, &block), "bytes is 0");
    expect_invalid(cordee_mem_alloc(&options, SIZE_MAX, &block), "it must be from 1 to");
    expect_invalid(cordee_mem_alloc(&options, 1, NULL), "block is NULL");
    expect_invalid(cordee_mem_alloc(NULL, 1, &block), "CORDEE_BACKEND");
    options.flags = CORDEE_MEM_IMPORTED;
    expect_invalid(cordee_mem_alloc(&options, 1, &block), "options.flags is 0x2");
    options = options_of(mode, -1, 0);
    expect_invalid(cordee_mem_alloc(&options, 1, &block), "device is -1");
    expect(!block, "a refusal wrote its output");

    setenv("CORDEE_BACKEND", "host", 1);
    setenv("CORDEE_MEM_CHECKED", "1", 1);
    expect_ok(cordee_mem_alloc(NULL, 1, &block));
    ck_assert_uint_eq(info_of(block).flags, CORDEE_MEM_CHECKED);
    expect_ok(cordee_mem_export(block, &exported));
    exported.reservation_bytes *= 2;
    expect_invalid(cordee_mem_import(&exported, 0, &block), "fewer than");
    close(exported.fd);
    expect_invalid(cordee_mem_import(&exported, 0, &block), "not exported host memory");
    exported.fd = -1;
    expect_invalid(cordee_mem_import(&exported, 0, &block), "exported.fd is -1");
}

TEST(a_forked_child_cannot_use_its_parents_blocks)
{
    void *block = block_of(mode, 0, 0, 64);
    pid_t child = fork();
    int status;

    if (child == 0)
        _exit(cordee_mem_free(block) != CORDEE_ERR_STATE || !strstr(cordee_last_error(), "fork"));
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
    expect_ok(cordee_mem_free(block));
}
