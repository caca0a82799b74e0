/* SPDX-License-Identifier: Apache-2.0 */
#include "tests/unit/model.h"

#include <sys/mman.h>

struct cd_region model_region(int ranks, int channels)
{
    struct cd_header terms = {.world_size = (uint32_t)ranks,
                              .channels = (uint32_t)channels,
                              .backend = CORDEE_BACKEND_HOST,
                              .name = "model"};
    struct cd_region region;

    expect_ok(cd_region_format(memfd_create("model", MFD_CLOEXEC), &terms, &region));
    for (int rank = 0; rank < ranks; rank++) {
        cd_slot(&region, rank)->state = CD_RANK_ACTIVE;
        cd_slot(&region, rank)->pid = FIRST_PID + rank;
    }
    return region;
}
