/* SPDX-License-Identifier: Apache-2.0 */
/* Runs shell commands as a user would, with the built programs first on PATH. */
#ifndef CORDEE_TESTS_CLI_PROGRAM_H
#define CORDEE_TESTS_CLI_PROGRAM_H

#include <sys/types.h>

#include "tests/support/test.h"

struct program {
    pid_t pid;
    int out_fd, err_fd;
    int status; /* as a shell gives it: the exit status, or 128 plus the signal */
    char command[2048];
    char out[1 << 17], err[1 << 14];
};

/*
 * The command's TMPDIR is the test's folder. Each program lasts until the next is started. Start a
 * command with `exec` for `pid` to be the program's own, which is also its process group.
 */
struct program *program_start(const char *format, ...) CD_PRINTF(1, 2);

/* Returns once the output so far contains `text`. */
void program_await(struct program *program, const char *text);

/* Waits for it to end, and asserts its status. */
struct program *program_finish(struct program *program, int status);

#define expect_exit(status, ...) program_finish(program_start(__VA_ARGS__), status)

/* Asserts that the output is JSON for which a jq filter gives true. Skips if there is no jq. */
void expect_json(const struct program *program, const char *filter);

/* In a command, the start of the path of a library that was built. */
#define LIBRARIES "$(dirname $(command -v test-cli))/../lib/"

/* "host" or "cuda". */
const char *backend_of(enum mode mode);

#endif
