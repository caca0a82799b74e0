/* SPDX-License-Identifier: Apache-2.0 */
/* Random numbers in place of a model's layers, and a plain check of what a step made of them. */
#include "drafter.h"

static uint32_t next(uint64_t *state)
{
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(*state >> 33);
}

static float next_value(uint64_t *state)
{
    return (float)next(state) * 0x1p-30f - 1;
}

static void make_maxima(uint64_t *state, int shard, float *values, int64_t *ids, int count)
{
    for (int i = 0; i < count; i++) {
        values[i] = next_value(state);
        ids[i] = next(state) % shard;
    }
}

void compute_inputs(struct rank *rank, int step)
{
    struct inputs *in = &rank->host.in;
    uint64_t common = (uint64_t)step, own = common << 8 | (uint64_t)rank->index;
    int shard = rank->index == 0 ? SPLIT : VOCAB - SPLIT;

    for (int token = 0; token < VOCAB; token++)
        in->slot_of_token[token] = next(&common) % 2 ? token : -1;
    for (int row = 0; row < BATCH; row++) {
        in->accepted[row] = next(&common) % VOCAB;
        for (int layer = 0; layer < ALLREDUCES; layer++)
            for (int i = 0; i < WIDTH; i++)
                in->partial_sums[layer][row][i] = next_value(&own);
        for (int p = 0; p < POSITIONS; p++) {
            make_maxima(&own, shard, in->maxima[p].cached_values[row],
                        in->maxima[p].cached_ids[row], CACHED);
            make_maxima(&own, shard, in->maxima[p].uncached_values[row],
                        in->maxima[p].uncached_ids[row], UNCACHED);
        }
    }
}

static int64_t best_token(const struct rank ranks[RANKS], int row, int p, int64_t prev)
{
    float best = -2;
    int64_t token = 0;

    for (int r = 0; r < RANKS; r++) {
        const struct inputs *in = &ranks[r].host.in;
        bool cached = in->slot_of_token[prev] >= 0;
        const float *values =
            cached ? in->maxima[p].cached_values[row] : in->maxima[p].uncached_values[row];
        const int64_t *ids =
            cached ? in->maxima[p].cached_ids[row] : in->maxima[p].uncached_ids[row];

        for (int i = 0; i < (cached ? CACHED : UNCACHED); i++) {
            int64_t id = ids[i] + (r == 0 ? 0 : SPLIT);

            if (values[i] > best || (values[i] == best && id < token)) {
                best = values[i];
                token = id;
            }
        }
    }
    return token;
}

static bool row_is_right(const struct rank ranks[RANKS], const struct outputs *out, int row)
{
    const struct inputs *a = &ranks[0].host.in, *b = &ranks[1].host.in;
    int64_t token = a->accepted[row];
    bool right = true;

    for (int layer = 0; layer < ALLREDUCES; layer++)
        for (int i = 0; i < WIDTH; i++)
            right &= out->hidden[layer][row][i] ==
                     a->partial_sums[layer][row][i] + b->partial_sums[layer][row][i];
    for (int p = 0; p < POSITIONS; p++) {
        token = best_token(ranks, row, p, token);
        right &= out->draft[row][p] == token;
    }
    return right;
}

bool outputs_are_right(const struct rank ranks[RANKS])
{
    for (int r = 0; r < RANKS; r++)
        for (int row = 0; row < BATCH; row++)
            if (!row_is_right(ranks, &ranks[r].host.out, row))
                return false;
    return true;
}
