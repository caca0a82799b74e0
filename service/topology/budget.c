/* SPDX-License-Identifier: Apache-2.0 */
/* What follows from the links by arithmetic alone. */
#include "service/topology/topology.h"

#include <math.h>

#include "shm/error.h"

#define FEWEST_SMS 4
#define MOST_SMS 65536

uint32_t cd_sm_budget(double link_gbs, int ranks, double sm_read_gbs, double sm_write_gbs)
{
    double slower = fmin(sm_read_gbs > 0 ? sm_read_gbs : CD_SM_READ_GBS,
                         sm_write_gbs > 0 ? sm_write_gbs : CD_SM_WRITE_GBS);
    /* A quotient that is whole but for rounding must not cost two more. */
    double even = 2 * ceil(link_gbs / ranks / slower / 2 - 1e-9);

    return (uint32_t)fmin(fmax(even, FEWEST_SMS), MOST_SMS);
}

cordee_status cd_divide_domains(int global_size, int reach, bool hybrid, cordee_domains *domains)
{
    if (global_size < 1 || global_size % reach)
        return cd_invalid("global_size is %d; it must be a positive multiple of %d, the number of "
                          "ranks that reach each other by load and store",
                          global_size, reach);
    *domains = (cordee_domains){.size = sizeof(*domains),
                                .rdma = global_size / reach,
                                .nvlink = reach,
                                .scale_out = hybrid ? global_size / reach : 1,
                                .scale_up = hybrid ? reach : global_size};
    return CORDEE_OK;
}
