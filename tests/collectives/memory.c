/* SPDX-License-Identifier: Apache-2.0 */
/* A group's memory is small, and grows neither with time nor with the size of messages. */
#include <sys/stat.h>

#include "shm/directory.h"
#include "tests/collectives/rig/batch.h"

#define RANKS 8

static cordee_info info_of(const cordee_group *group)
{
    cordee_info info = {.size = sizeof(info)};

    expect_ok(cordee_get_info(group, &info));
    return info;
}

static uint64_t region_file_bytes(const char *name)
{
    struct cd_entry entry = cd_entry_of(name);
    struct cd_region region;
    struct stat file;

    expect_ok(cd_directory_open(&entry, false, &region));
    ck_assert_int_eq(fstat(region.fd, &file), 0);
    cd_region_unmap(&region);
    return (uint64_t)file.st_size;
}

TEST_WITHIN(300, ON_STREAM, a_later_group_is_lean_and_right)
{
    struct team *first = team_create(mode, 2, NULL);
    struct batch *batch = batch_open_here(mode, 2, NULL);
    uint64_t seed = 0;

    ck_assert_uint_gt(info_of(first->groups[0]).scratch_bytes, MIB(32));
    ck_assert_uint_le(info_of(batch->team->groups[0]).scratch_bytes, MIB(16));
    batch_add_forms(batch, KIB(2300), &seed);
    batch_close(batch);
    team_destroy(first);
}

TEST_IN(BOTH_BACKENDS, scratch_and_region_stay_within_their_limits)
{
    struct batch *batch = batch_open_here(mode, RANKS, NULL);
    cordee_info first = info_of(batch->team->groups[0]);
    uint64_t seed = 0;

    ck_assert_uint_gt(first.scratch_bytes, 0);
    ck_assert_uint_le(first.scratch_bytes, MIB(64) * first.channels);
    ck_assert_uint_le(first.region_bytes, MIB(1));
    batch_add_forms(batch, KIB(1), &seed);
    batch_add(batch, spec_of(FORM_BROADCAST, MIB(6), ++seed));
    batch_run(batch);
    for (int r = 0; r < RANKS; r++)
        ck_assert_uint_eq(info_of(batch->team->groups[r]).scratch_bytes, first.scratch_bytes);
    ck_assert_uint_eq(region_file_bytes(first.name), first.region_bytes);
    batch_close(batch);
}
