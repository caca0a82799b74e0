/* SPDX-License-Identifier: Apache-2.0 */
/* Calls that follow each other with no kernel boundary between them. */
#include "cordee_device.cuh"

extern "C" __global__ __launch_bounds__(64, 1) void barriers(cordee_device_handle handle, int count)
{
    __shared__ cordee::Channel channel;

    channel.open(handle);
    while (count--)
        channel.barrier();
    channel.close();
}
