/* SPDX-License-Identifier: Apache-2.0 */
#include "tests/support/layer.h"

#include <stdlib.h>

#include "kernels/rules/experts.h"
#include "tests/support/buffer.h"

struct layer layer_open(const struct rank *rank, size_t count)
{
    uint32_t ranks = (uint32_t)rank->world_size, tokens = 2;

    while (count % tokens || count / tokens * sizeof(float) > CORDEE_MAX_ROW_BYTES)
        tokens++;
    uint32_t width = (uint32_t)(count / tokens);
    cordee_plan plan = {sizeof(plan),   CORDEE_LAYOUT_RANK,   .experts = ranks,
                        .picks = ranks, .max_tokens = tokens, .payload_bytes = {4 * width},
                        .width = width, .type = CORDEE_F32};
    size_t labels = sizeof(int32_t) * tokens * ranks, row_labels = labels * ranks;
    size_t rows = sizeof(float) * count * ranks;
    int32_t *ids = malloc(labels);

    ck_assert_ptr_nonnull(ids);
    for (uint32_t i = 0; i < tokens * ranks; i++)
        ids[i] = (int32_t)(i % ranks);
    plan.state_bytes = cd_state_bytes(&plan, ranks);

    /* The inputs are zeros, apart from the ids. */
    size_t inputs = rows / ranks + 2 * labels, total = 2 * rows + 2 * labels + 2 * row_labels;
    char *memory = buffer_alloc(rank->mode, total), *outputs = memory + inputs;

    plan.state = buffer_alloc(rank->mode, plan.state_bytes);
    buffer_fill(rank->mode, plan.state, 0, plan.state_bytes);
    buffer_fill(rank->mode, memory, 0, inputs);
    buffer_copy(rank->mode, outputs - labels, ids, labels);
    free(ids);
    return (struct layer){plan,
                          {sizeof(cordee_routing), tokens, tokens, .payloads = {memory},
                           .weights = offset_by(memory, rows / ranks),
                           .ids = offset_by(memory, inputs - labels), .out_payloads = {outputs},
                           .out_ids = offset_by(outputs, rows),
                           .out_weights = offset_by(outputs, rows + row_labels)}};
}

void layer_close(const struct rank *rank, const struct layer *layer)
{
    buffer_free(rank->mode, layer->plan.state);
    buffer_free(rank->mode, (void *)layer->routing.payloads[0]);
}
