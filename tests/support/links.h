/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Makes ranks that share a GPU take the paths for several. With CORDEE_TEST_PCIE set they always
 * do, and the direct transport's scratch lies in host memory, so its data crosses a real link.
 */
#ifndef CORDEE_TESTS_SUPPORT_LINKS_H
#define CORDEE_TESTS_SUPPORT_LINKS_H

#include <stdbool.h>
#include <stdlib.h>

/* For the groups that this process makes from here on. Their scratch stays on the GPU. */
void links_pretend(void);

/* Whether the direct transport's scratch lies in host memory. */
static inline bool uses_pcie(void)
{
#ifdef ALWAYS_PCIE
    return true;
#else
    return getenv("CORDEE_TEST_PCIE");
#endif
}

#endif
