/* SPDX-License-Identifier: Apache-2.0 */
/* An expert layer whose tokens all pick every rank, so that its combine is a reduce-scatter. */
#ifndef CORDEE_TESTS_SUPPORT_LAYER_H
#define CORDEE_TESTS_SUPPORT_LAYER_H

#include "cordee_experts.h"
#include "tests/support/team.h"

struct layer {
    cordee_plan plan;
    cordee_routing routing;
};

/* One rank's. Its tokens have `count` f32 in all, both as payloads and as results. */
struct layer layer_open(const struct rank *rank, size_t count);
void layer_close(const struct rank *rank, const struct layer *layer);

#endif
