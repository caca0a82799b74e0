/* SPDX-License-Identifier: Apache-2.0 */
/* A call that fails in some of a rank's blocks before the last has sent its part. */
#include "tests/collectives/rig/caller.h"
#include "tests/support/buffer.h"
#include "tests/support/gpu.h"
#include "tests/support/team.h"

#define BLOCKS 3
#define BYTES 3072

/* A build without CUDA has no such image, and runs no test that needs it. */
extern const char caller_image[] __attribute__((weak));

static struct caller_script sum_in_place(const struct rank *rank, uint32_t *returns)
{
    void *buffer = buffer_alloc(rank->mode, BYTES);
    struct caller_script script = {.returns = returns, .count = 1};

    buffer_fill(rank->mode, buffer, 1 << rank->index, BYTES);
    script.calls[0] = (struct caller_call){.op = CORDEE_OP_ALLREDUCE,
                                           .type = CORDEE_U8,
                                           .reduction = CORDEE_SUM,
                                           .in = buffer,
                                           .out = buffer,
                                           .count = BYTES};
    expect_ok(cordee_get_device_handle(rank->group, 0, CORDEE_DEVICE_PROTOCOL, &script.handle));
    return script;
}

TEST_IN(ON_DEVICE, a_straggler_does_not_send_its_siblings_zeros)
{
    void *kernel = gpu_load(caller_image, "caller");
    uint32_t *returns = buffer_alloc(mode, 2 * sizeof(*returns));
    struct team *team = team_create(mode, 2, NULL);
    struct caller_script scripts[2] = {sum_in_place(&team->ranks[0], returns),
                                       sum_in_place(&team->ranks[1], returns)};

    /* Rank 0 sends and gives way. Rank 1 then finds all that it needs, and so never hears of it. */
    scripts[0].lag = CORDEE_MS(100);
    expect_ok(cordee_cancel(team->groups[0]));
    for (int r = 0; r < 2; r++) {
        gpu_launch(team->ranks[r].stream, kernel, BLOCKS, 64, (void *[]){&scripts[r]});
        gpu_drain(team->ranks[r].stream);
    }
    ck_assert(buffer_is_all(mode, scripts[0].calls[0].out, 0, BYTES));
    /* It fails too if one of rank 0's blocks entered only after another had failed. */
    expect(buffer_is_all(mode, scripts[1].calls[0].out, 1 + 2, BYTES) ||
               buffer_is_all(mode, scripts[1].calls[0].out, 0, BYTES),
           "rank 1 has neither the sum nor zeros");

    team_destroy(team);
    for (int r = 0; r < 2; r++)
        buffer_free(mode, scripts[r].calls[0].out);
    buffer_free(mode, returns);
}
