/* SPDX-License-Identifier: Apache-2.0 */
/* That a command which runs a group of its own leaves nothing behind. */
#ifndef CORDEE_TESTS_CLI_ENDING_H
#define CORDEE_TESTS_CLI_ENDING_H

#include "tests/cli/program.h"

/* Sends `signal` once the command has printed `cue` and made its group. 0 lets it run to its end.
 */
void expect_clean_ending(const char *command, const char *cue, int signal, bool whole_group);

#endif
