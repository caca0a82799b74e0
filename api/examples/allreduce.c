/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One rank of a group that sums an array. To start two:
 *     export CORDEE_GROUP=example CORDEE_WORLD_SIZE=2
 *     CORDEE_RANK=0 example-allreduce & CORDEE_RANK=1 example-allreduce
 */
#include <cordee.h>
#include <stdio.h>

int main(void)
{
    /* The group's name, the rank and the size come from the environment. */
    cordee_options options = {.size = sizeof(options), .backend = CORDEE_BACKEND_HOST};
    cordee_info info = {.size = sizeof(info)};
    cordee_group *group = NULL;
    float mine[1024], sum[1024];

    cordee_status status = cordee_create(&options, &group);
    if (status == CORDEE_OK)
        status = cordee_get_info(group, &info);
    if (status == CORDEE_OK)
        status = cordee_ready(group); /* once all are ready, no wait lasts over 2 s */

    for (int i = 0; i < 1024; i++)
        mine[i] = (float)(info.rank + 1);
    if (status == CORDEE_OK)
        status = cordee_allreduce(group, mine, sum, 1024, CORDEE_F32, CORDEE_SUM, NULL);

    /* A fault names the rank, the call and the remedy, in the same words on every rank. */
    if (status == CORDEE_OK)
        printf("rank %d of %d: the sum is %g\n", info.rank, info.world_size, sum[0]);
    else
        fprintf(stderr, "%s\n", cordee_last_error());
    cordee_destroy(group);
    return status != CORDEE_OK;
}
