/* SPDX-License-Identifier: Apache-2.0 */
/* A link that the driver vouches for and that does not work. */
#include <unistd.h>

#include "tests/faults/rig/seams.h"
#include "tests/support/buffer.h"

#define RANKS 3
#define BYTES 4096

static cordee_status issue_sum(struct rank *rank, const cordee_call *call, void *buffers)
{
    void *buffer = offset_by(buffers, (size_t)rank->index * BYTES);

    return cordee_allreduce(rank->group, buffer, buffer, BYTES, CORDEE_U8, CORDEE_SUM, call);
}

static void expect_staged(struct team *team, const char *reason)
{
    enum mode mode = team->ranks[0].mode;
    void *buffers = buffer_alloc(mode, RANKS * BYTES);

    for (int r = 0; r < RANKS; r++) {
        cordee_info info = {.size = sizeof(info)};

        expect_ok(cordee_get_info(team->groups[r], &info));
        ck_assert_int_eq(info.transport, CORDEE_TRANSPORT_STAGED);
        expect_contains(info.fallback, reason);
        buffer_fill(mode, offset_by(buffers, (size_t)r * BYTES), 1 << r, BYTES);
    }
    team_run(team, issue_sum, buffers, CORDEE_OK);
    ck_assert(buffer_is_all(mode, buffers, (1 << RANKS) - 1, RANKS * BYTES));
    buffer_free(mode, buffers);
}

static void expect_fallback(enum mode mode, const char *reason)
{
    /* The self-test waits a quarter of this for writes that never come. */
    struct team *team =
        team_create(mode, RANKS, &(cordee_options){.setup_timeout = CORDEE_SECONDS(10)});

    expect_staged(team, reason);
    expect_ok(cordee_suspend(team->groups, RANKS, 0));
    expect_ok(cordee_resume(team->groups, RANKS, 0));
    expect_staged(team, reason);
    team_destroy(team);
}

static void expect_refusal(enum mode mode, cordee_transport transport, const char *reason)
{
    struct team *team = NULL;

    expect_status(team_try_create(mode, RANKS, &(cordee_options){.transport = transport}, &team),
                  CORDEE_ERR_UNSUPPORTED);
    expect_contains(cordee_last_error(), reason);
}

TEST_IN(BOTH_BACKENDS, a_link_that_drops_writes_is_named_and_avoided)
{
    /* The decoy is scratch from an earlier group, so it is of the right kind and size. */
    seams.decoy = -1;
    team_destroy(team_create(mode, RANKS, NULL));
    ck_assert_int_ge(seams.decoy, 0);

    /* A GPU writes into its peer's scratch, and a CPU reads from it. */
    seams.flaw = LINK_DROPS;
    expect_fallback(mode, on_gpu(mode) ? "from rank 1 to rank 2 do not arrive"
                                       : "from rank 2 to rank 1 do not arrive");
    close(seams.decoy);
}

TEST_IN(BOTH_BACKENDS, a_link_that_corrupts_writes_is_named_and_avoided)
{
    const char *reason = "from rank 1 to rank 2 are corrupted";

    seams.flaw = LINK_CORRUPTS;
    expect_fallback(mode, reason);
    expect_refusal(mode, CORDEE_TRANSPORT_DIRECT, reason);
    seams.flaw_when_staged = true;
    expect_refusal(mode, CORDEE_TRANSPORT_AUTO, reason);
}
