/* SPDX-License-Identifier: Apache-2.0 */
/* `cordee doctor --thorough`. The doctor's other checks are in tests/topology. */
#include "tests/cli/program.h"

#define THOROUGH "CORDEE_BACKEND=%s %s doctor --thorough --bytes 1K --json"
#define FINDING(check) "(.findings[] | select(.check == \"" check "\"))"

#define WITH_NCCL                                                                                  \
    "NCCL_MULTI_RANK_GPU_ENABLE=1 CORDEE_NCCL_LIBRARY=" LIBRARIES "libstand-in-nccl.so "

TEST_WITHIN(300, BOTH_BACKENDS, a_thorough_run_reports_every_operation_and_some_faults)
{
    const struct program *doctor = expect_exit(0, WITH_NCCL THOROUGH, backend_of(mode), "cordee");

    expect_json(doctor, ".ok and ([.operations.output[].op] | unique | length) >= 14");
    expect_json(doctor, FINDING("operations") ".level == \"ok\"");
    expect_json(doctor, FINDING("faults") ".level == \"ok\" and .faults.output.faults > 0");
    if (on_gpu(mode))
        expect_json(doctor, FINDING("nccl") ".message | test(\"1 KiB takes .* with NCCL 2.28.9\")");
    else
        expect_json(doctor, ".nccl == null");
}

TEST_WITHIN(300, ON_HOST, a_thorough_run_fails_for_a_wrong_result)
{
    expect_json(
        expect_exit(1, THOROUGH, "host", "faulty-cordee"),
        "(.ok | not) and (" FINDING("operations") ".message | test(\"wrong.*allreduce\")) "
                                                  "and " FINDING("faults") ".level == \"error\"");
    expect_contains(expect_exit(2, "cordee doctor --bytes 1K")->err, "needs --thorough");
}
