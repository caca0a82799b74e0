/* SPDX-License-Identifier: Apache-2.0 */
/* All-reduce with residual add and RMSNorm on the host. */
#include "kernels/host/host.h"

#include "kernels/rules/norm.h"

#define LANES (CD_NORM_CHUNK / 8)

static float fold_in_halves(float sums[LANES])
{
    for (int half = LANES / 2; half; half /= 2)
        for (int i = 0; i < half; i++)
            sums[i] += sums[i + half];
    return sums[0];
}

/* A chunk's words, with zeros past the row's end. */
struct chunk {
    uint64_t words[LANES];
};

CD_RULE struct chunk load_chunk(const void *array, size_t offset, size_t bytes)
{
    struct chunk chunk = {{0}};

    memcpy(&chunk, (const char *)array + offset, bytes);
    return chunk;
}

CD_RULE void normalise_row(const cordee_norm *norm, size_t row, unsigned type)
{
    size_t row_bytes = norm->width * cd_type_size(type), start = row * row_bytes;
    float totals[LANES] = {0};

    for (size_t at = 0; at < row_bytes; at += CD_NORM_CHUNK) {
        size_t bytes = cd_window(row_bytes, at, CD_NORM_CHUNK);
        struct chunk r = load_chunk(norm->out, start + at, bytes);
        struct chunk residual = load_chunk(norm->residual, start + at, bytes);
        float squares[LANES] = {0};

        for (int i = 0; i < LANES; i++)
            r.words[i] = cd_add_residual(type, r.words[i], residual.words[i], &squares[i]);
        memcpy((char *)norm->residual_out + start + at, &r, bytes);
        totals[at / CD_NORM_CHUNK % LANES] += fold_in_halves(squares);
    }
    float scale = cd_norm_scale(norm, fold_in_halves(totals));

    for (size_t at = 0; at < row_bytes; at += CD_NORM_CHUNK) {
        size_t bytes = cd_window(row_bytes, at, CD_NORM_CHUNK);
        struct chunk y = load_chunk(norm->residual_out, start + at, bytes);
        struct chunk weight = load_chunk(norm->weight, at, bytes);

        for (int i = 0; i < LANES; i++)
            y.words[i] = cd_scale_word(type, y.words[i], weight.words[i], scale, norm->bias);
        memcpy((char *)norm->out + start + at, &y, bytes);
    }
}

bool cd_host_norm(struct cd_host_call *call)
{
    const cordee_norm *norm = &call->operands->norm;

    /* The sums pass through `out`. */
    if (!cd_host_allreduce(call))
        return false;
    for (size_t row = 0; row < norm->rows && norm->width; row++) {
        if (norm->type == CORDEE_BF16)
            normalise_row(norm, row, CORDEE_BF16);
        else if (norm->type == CORDEE_F16)
            normalise_row(norm, row, CORDEE_F16);
        else
            normalise_row(norm, row, CORDEE_F32);
    }
    return true;
}
