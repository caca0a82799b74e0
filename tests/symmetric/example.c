/* SPDX-License-Identifier: Apache-2.0 */
/* The example, as a user runs it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "tests/support/test.h"

static int run(enum mode mode, const char *flag, char *output, size_t size)
{
    char path[PATH_MAX], command[PATH_MAX + 32];

    test_sibling(on_gpu(mode) ? "example-race-cuda" : "example-race", path);
    snprintf(command, sizeof(command), "'%s' %s 2>&1", path, flag);
    FILE *stream = popen(command, "r"); /* NOLINT(cert-env33-c): the path is the test's own */
    expect(stream, "cannot run %s", path);
    output[fread(output, 1, size - 1, stream)] = '\0';
    int status = pclose(stream);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

TEST_IN(BOTH_BACKENDS, the_example_points_at_both_lines)
{
    char output[4096];

    expect(run(mode, "", output, sizeof(output)) == 0, "it printed: %s", output);
    ck_assert_str_eq(output, "the consumer received 42\nno race\n");

    expect(run(mode, "--no-release", output, sizeof(output)) == 1, "it printed: %s", output);
    expect_contains(output, "read after write at offset 0 of rank 0's allocation");
    expect_contains(output, "rank 1 block 0 wrote at ");
    expect_contains(output, "race.c:" STORE_LINE ", then rank 0 block 0 read at ");
    expect_contains(output, "race.c:" LOAD_LINE ", and nothing orders them");
}
