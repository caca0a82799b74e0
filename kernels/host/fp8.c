/* SPDX-License-Identifier: Apache-2.0 */
/* The fused norm with FP8 on the host. */
#include "kernels/host/host.h"

#include "kernels/rules/fp8.h"

/* The word at byte `at`, with zeros from `end` on. */
CD_RULE uint64_t word_at(const char *row, size_t at, size_t end)
{
    uint64_t word = 0;

    if (end - at >= sizeof(word))
        memcpy(&word, row + at, sizeof(word));
    else
        memcpy(&word, row + at, end - at);
    return word;
}

CD_RULE void quantise_as(const cordee_norm *norm, uint64_t row, const char *y, unsigned type)
{
    bool is_static = norm->scaling == CORDEE_SCALING_STATIC, divides = cd_has_exact_scales(norm);
    size_t size = cd_type_size(type), bytes = cd_group_of(norm) * size;
    uint8_t *q = (uint8_t *)norm->q + row * norm->width;

    for (uint32_t group = 0; group * bytes < norm->width * size; group++) {
        size_t start = group * bytes, end = start + bytes;
        uint32_t largest = 0;

        for (size_t at = start; at < end && !is_static; at += 8) {
            uint32_t found = cd_largest_in(type, word_at(y, at, end));

            largest = found > largest ? found : largest;
        }
        struct cd_scale scale = is_static ? cd_scale_of(*norm->scale)
                                : divides ? cd_exact_scale(norm, largest)
                                          : cd_power_scale(largest);

        if (!is_static)
            cd_write_scale(norm, row, group, scale.value);
        for (size_t at = start; at < end; at += 8) {
            uint32_t packed = cd_quantise_word(type, word_at(y, at, end), scale, divides);

            for (size_t i = 0; i < cd_window(end, at, 8) / size; i++)
                q[at / size + i] = (uint8_t)(packed >> 8 * i);
        }
    }
}

static void quantise(const cordee_norm *norm, uint64_t row, const char *y)
{
    if (norm->type == CORDEE_BF16)
        quantise_as(norm, row, y, CORDEE_BF16);
    else if (norm->type == CORDEE_F16)
        quantise_as(norm, row, y, CORDEE_F16);
    else
        quantise_as(norm, row, y, CORDEE_F32);
}

/* Takes `rows` from `first` through the channel's own buffer, since the caller may have given none.
 */
static bool run_rows(struct cd_host_call *call, uint64_t first, uint64_t rows)
{
    const struct cd_command *whole = call->command;
    const cordee_norm *norm = &call->operands->norm;
    size_t row_bytes = cd_norm_row_bytes(norm), start = first * row_bytes;
    struct cd_command sum = *whole;
    cordee_norm part = *norm;

    sum.in = rows ? (const char *)norm->in + start : NULL;
    sum.out = part.out = cd_host_rows(call->channel);
    sum.bytes = sum.out_bytes = rows * row_bytes;
    call->command = &sum;
    bool summed = cd_host_sum(call);

    call->command = whole;
    if (!summed)
        return false;
    part.rows = rows;
    part.residual = norm->residual ? (const char *)norm->residual + start : NULL;
    part.residual_out = norm->residual_out ? (char *)norm->residual_out + start : part.out;
    cd_host_normalise(&part);
    if (norm->out)
        cd_host_copy(norm->out, start, part.out, 0, sum.bytes);
    for (uint64_t row = 0; row < rows; row++)
        quantise(norm, first + row, (const char *)part.out + row * row_bytes);
    return true;
}

bool cd_host_fp8(struct cd_host_call *call)
{
    const cordee_norm *norm = &call->operands->norm;
    uint64_t batch = CD_HOST_ROW_BYTES / cd_norm_row_bytes(norm), first = 0;

    if (norm->scaling == CORDEE_SCALING_STATIC && !cd_is_good_scale(*norm->scale))
        return cd_host_misuse(call, CD_MISUSE_SCALE);
    do {
        if (!run_rows(call, first, cd_window(norm->rows, first, batch)))
            return false;
    } while ((first += batch) < norm->rows);
    return true;
}
