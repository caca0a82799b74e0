/* SPDX-License-Identifier: Apache-2.0 */
/* A kernel whose error is sticky: every later call in its context fails. */
extern "C" __global__ void trap()
{
    __trap();
}
