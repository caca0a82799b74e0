/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The parts of each family that both backends share.
 *
 * cd_sign_FAMILY completes a signature from the operands. cd_output_FAMILY gives the call's outputs
 * one by one, and then one with no rows: they, and nothing else, are what a failure zeroes.
 */
#ifndef CORDEE_KERNELS_RULES_FAMILIES_H
#define CORDEE_KERNELS_RULES_FAMILIES_H

#include "command.h"
#include "fp8.h"

/* `rows` runs of `bytes`, each `pitch` after the last. */
struct cd_output {
    void *start;
    uint64_t bytes;
    uint64_t pitch;
    uint32_t rows;
    uint8_t fill; /* only an extra family may have other than zeros */
};

#define CD_SIGN(family)                                                                            \
    CD_RULE void cd_sign_##family(struct cd_command *command __attribute__((unused)),              \
                                  const union cd_operands *operands __attribute__((unused)))
#define CD_OUTPUT(family)                                                                          \
    CD_RULE struct cd_output cd_output_##family(                                                   \
        const struct cd_command *command __attribute__((unused)),                                  \
        const union cd_operands *operands __attribute__((unused)), uint32_t index)

CD_RULE struct cd_output cd_dense_output(void *start, uint64_t bytes, bool exists)
{
    struct cd_output output = {start, bytes, 0, exists, 0};

    return output;
}

/* The fields that the entry point has set say all that there is to agree on. */
#define CD_PLAIN_SIGN(family)                                                                      \
    CD_SIGN(family)                                                                                \
    {                                                                                              \
    }

/* command.out is the only output, and may be empty. */
#define CD_PLAIN_OUTPUT(family)                                                                    \
    CD_OUTPUT(family)                                                                              \
    {                                                                                              \
        return cd_dense_output(command->out, command->out_bytes, index == 0);                      \
    }

CD_PLAIN_SIGN(barrier)
CD_PLAIN_OUTPUT(barrier)

CD_PLAIN_SIGN(sum)
CD_PLAIN_OUTPUT(sum)

CD_SIGN(norm)
{
    const cordee_norm *norm = &operands->norm;

    command->signature.params =
        cd_mix(cd_mix(cd_mix(0, norm->width), cd_float_bits(norm->epsilon)), norm->bias != 0);
}

/* With no operands it is the sum alone, and a second kernel sees to the rest. */
CD_OUTPUT(norm)
{
    if (index == 1 && command->operand_bytes)
        return cd_dense_output(operands->norm.residual_out, command->out_bytes, true);
    return cd_dense_output(command->out, command->out_bytes, index == 0);
}

/* With no root, every rank has been given every share's size. */
CD_RULE void cd_sign_shares(struct cd_command *command, const struct cd_share *shares, bool sent)
{
    bool known = !cd_op_has(command->signature.op, CD_ROOTED) &&
                 !cd_op_has(command->signature.op, CD_PAIRWISE);

    for (uint32_t rank = 0; known && rank < command->operand_bytes / sizeof(*shares); rank++)
        command->signature.params = cd_mix(
            command->signature.params, sent ? shares[rank].send_bytes : shares[rank].receive_bytes);
}

CD_SIGN(reduce)
{
    cd_sign_shares(command, operands->shares, true);
}

CD_PLAIN_OUTPUT(reduce)

CD_SIGN(move)
{
    cd_sign_shares(command, operands->shares, false);
}

CD_PLAIN_OUTPUT(move)

CD_SIGN(transfer)
{
    command->signature.count = command->bytes;
}

CD_OUTPUT(transfer)
{
    if (index >= command->transfers)
        return cd_dense_output(NULL, 0, false);
    const struct cd_transfer *transfer = &operands->transfers[index];

    return cd_dense_output(transfer->buffer, transfer->sending ? 0 : transfer->bytes, true);
}

CD_SIGN(tokens)
{
    const cordee_tokens *tokens = &operands->exchange.tokens;

    command->signature.count = tokens->rows;
    command->signature.params =
        cd_mix(cd_mix(0, (uint64_t)tokens->vocab), (uint64_t)tokens->column);
    command->bytes = tokens->rows * sizeof(struct cd_offer);
    command->operand_bytes = sizeof(operands->exchange);
}

CD_OUTPUT(tokens)
{
    const cordee_tokens *tokens = &operands->exchange.tokens;
    struct cd_output column = {NULL, 0, 0, index < 3 ? tokens->rows : 0, 0};

    if (!column.rows)
        return column;
    struct cd_cells cells = cd_cells_of(command->signature.op, tokens, 0);

    if (index == 0) {
        column.start = cells.id;
        column.bytes = sizeof(*cells.id);
        column.pitch = column.bytes * (uint64_t)tokens->out_row_stride;
    } else if (index == 1) {
        column.start = cells.margin;
        column.bytes = cells.margin ? sizeof(*cells.margin) : 0;
        column.pitch = column.bytes * (uint64_t)tokens->margin_row_stride;
    } else {
        column.start = cells.invalid;
        column.bytes = column.pitch = cells.invalid != NULL;
    }
    return column;
}

CD_SIGN(signal)
{
    command->signature.count = command->bytes;
}

CD_PLAIN_OUTPUT(signal)

CD_RULE uint64_t cd_plan_hash(const cordee_plan *plan)
{
    uint64_t hash = cd_mix(cd_mix(cd_mix(0, plan->layout), plan->flags), plan->experts);

    hash = cd_mix(cd_mix(cd_mix(hash, plan->picks), plan->max_tokens), plan->payload_bytes[0]);
    return cd_mix(cd_mix(cd_mix(hash, plan->payload_bytes[1]), plan->type), plan->width);
}

CD_SIGN(dispatch)
{
    command->signature.count = operands->experts.routing.slots;
    command->signature.params = cd_plan_hash(&operands->experts.plan);
    command->operand_bytes = sizeof(operands->experts);
}

/* Ids of -1 and counts of 0 leave no row delivered, so the payloads can stay as they are. */
CD_OUTPUT(dispatch)
{
    const struct cd_experts *x = &operands->experts;
    const cordee_routing *routing = &x->routing;
    uint64_t picks = cd_is_by_expert(x) ? 0 : (uint64_t)x->rows * x->plan.picks;
    struct cd_output output = cd_dense_output(routing->out_weights, 4 * picks, index < 4);

    if (index == 1) {
        output.start = routing->out_ids;
        output.fill = 0xff;
    } else if (index == 2) {
        output.start = routing->counts;
        output.bytes = cd_is_by_expert(x) ? UINT64_C(4) * x->plan.local_experts : 0;
    } else if (index == 3) {
        output.start = routing->dropped;
        output.bytes = routing->dropped ? UINT64_C(4) * routing->tokens : 0;
    }
    return output;
}

CD_SIGN(combine)
{
    cd_sign_dispatch(command, operands);
}

CD_PLAIN_OUTPUT(combine)

CD_SIGN(fp8)
{
    const cordee_norm *norm = &operands->norm;

    cd_sign_norm(command, operands);
    command->signature.params =
        cd_mix(cd_mix(cd_mix(command->signature.params, norm->scaling), norm->group),
               norm->rows && norm->residual);
}

CD_OUTPUT(fp8)
{
    const cordee_norm *norm = &operands->norm;
    void *start = index == 0 ? norm->q : (index == 1 ? norm->out : norm->residual_out);

    if (index < 3)
        return cd_dense_output(
            start, !start ? 0 : (index ? command->bytes : command->signature.count), true);
    uint64_t size = cd_scale_bytes(norm), columns = cd_scale_columns(norm);
    bool by_row = norm->scales_group_stride == 1;
    struct cd_output scales = {norm->scales, size * (by_row ? columns : norm->rows),
                               size *
                                   (by_row ? norm->scales_row_stride : norm->scales_group_stride),
                               index > 3 ? 0 : (uint32_t)(by_row ? norm->rows : columns), 0};

    return scales;
}

CD_RULE void cd_sign(struct cd_command *command, const union cd_operands *operands)
{
#define CD_ROW(family)                                                                             \
    if (cd_op_is(command->signature.op, CD_FAMILY_##family))                                       \
        cd_sign_##family(command, operands);
    CD_FAMILIES(CD_ROW)
#undef CD_ROW
}

#define CD_ROW(family)                                                                             \
    if (cd_op_is(command->signature.op, CD_FAMILY_##family))                                       \
        return cd_output_##family(command, operands, index);
#define CD_OUTPUT_AMONG(name, families)                                                            \
    CD_RULE struct cd_output name(const struct cd_command *command,                                \
                                  const union cd_operands *operands, uint32_t index)               \
    {                                                                                              \
        families(CD_ROW) return cd_dense_output(NULL, 0, false);                                   \
    }
CD_OUTPUT_AMONG(cd_output_of, CD_FAMILIES)
CD_OUTPUT_AMONG(cd_core_output_of, CD_CORE_FAMILIES)
CD_OUTPUT_AMONG(cd_extra_output_of, CD_EXTRA_FAMILIES)
#undef CD_OUTPUT_AMONG
#undef CD_ROW

#endif
