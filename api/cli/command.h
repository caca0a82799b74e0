/* SPDX-License-Identifier: Apache-2.0 */
/* What a subcommand is. main.c lists them, and options.c reads their arguments. */
#ifndef CORDEE_CLI_COMMAND_H
#define CORDEE_CLI_COMMAND_H

#include <stdbool.h>

#include "shm/error.h"

#define CLI_COUNT(array) (sizeof(array) / sizeof(*(array)))

enum {
    CLI_OK = 0,
    CLI_FAILED = 1,
    CLI_USAGE = 2
};

struct cli_option {
    const char *name;  /* without the dashes */
    const char *value; /* its placeholder in the help, or NULL for a flag */
    const char *help;  /* may have several lines */
    char letter;       /* a short form, or 0 */
};

struct cli_command {
    const char *name;
    const char *summary;
    const char *details;  /* paragraphs for the end of the help, or NULL */
    const char *operands; /* as the usage line shows them, or NULL */
    int min_operands;
    int max_operands;
    bool wraps; /* the operands are a command line, so the options end at the first one */
    /* Besides --help, --version and --json, which every command has. */
    const struct cli_option *options;
    size_t option_count;
    /* Takes options[option]. `what` names it for messages, and `text` is NULL for a flag. */
    cordee_status (*set)(int option, const char *what, const char *text);
    /* Returns the exit status. `operands` ends with NULL. */
    int (*run)(int count, char **operands);
};

extern const struct cli_command cli_bench, cli_chaos, cli_demo, cli_doctor;
extern const struct cli_command cli_run, cli_status, cli_health, cli_trace, cli_metrics, cli_abort,
    cli_clean;

/* --json was given. */
extern bool cli_json;

/* Prints cd_error() on stderr, and returns `exit_status`. */
int cli_complain(int exit_status);

/* Complains, and returns CLI_USAGE for CORDEE_ERR_INVALID and CLI_FAILED for the rest. */
int cli_refuse(cordee_status status);

/* Flushes stdout. Returns `exit_status`, or complains and fails if any output was lost. */
int cli_flush(int exit_status);

#endif
