/* SPDX-License-Identifier: Apache-2.0 */
/* Command lines, help texts, and the kinds of value that options take. */
#ifndef CORDEE_CLI_OPTIONS_H
#define CORDEE_CLI_OPTIONS_H

#include <stdio.h>

#include "api/cli/command.h"

enum cli_request {
    CLI_REQUEST_RUN,
    CLI_REQUEST_HELP,
    CLI_REQUEST_VERSION,
    CLI_REQUEST_BAD
};

/* Gives the options after (*argv)[0] to command->set(), and leaves the operands in their place. */
enum cli_request cli_read_options(const struct cli_command *command, int *argc, char ***argv);

void cli_print_help(const struct cli_command *command, FILE *out);
void cli_print_version(void);

/* Each of these fails with a message that names `what` and says what is allowed. */
typedef cordee_status cli_parser(const char *what, const char *text, uint64_t *value);

cordee_status cli_parse_int(const char *what, const char *text, int min, int max, int *value);
cordee_status cli_parse_duration(const char *what, const char *text, uint64_t *value);

/* "4096", "10K", "10KiB", "1M", "8 GiB". The units are powers of 1024. */
cordee_status cli_parse_bytes(const char *what, const char *text, uint64_t *value);

struct cli_list {
    size_t count;
    uint64_t items[32];
};

/* Replaces `list` with the comma-separated values in `text`. */
cordee_status cli_parse_list(const char *what, const char *text, cli_parser *parse,
                             struct cli_list *list);

struct cli_bytes_text {
    char text[32];
};

/* In the largest unit that divides it: "10 KiB", "1000 B". */
struct cli_bytes_text cli_bytes(uint64_t bytes);

#endif
