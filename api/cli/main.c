/* SPDX-License-Identifier: Apache-2.0 */
/* The cordee command: finds the subcommand and runs it. */
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "api/cli/options.h"
#include "shm/names.h"

static const struct cli_command *const commands[] = {
    &cli_run,   &cli_status, &cli_health, &cli_trace, &cli_metrics, &cli_abort,
    &cli_clean, &cli_doctor, &cli_demo,   &cli_bench, &cli_chaos,
};

static const struct cli_command top = {
    .summary = "Collectives for the GPUs or cores of one host, with every wait bounded",
    .operands = "COMMAND [ARGUMENTS]",
    .max_operands = INT_MAX,
    .wraps = true,
};

bool cli_json;

int cli_complain(int exit_status)
{
    fprintf(stderr, "cordee: %s\n", cd_error());
    return exit_status;
}

int cli_refuse(cordee_status status)
{
    return cli_complain(status == CORDEE_ERR_INVALID ? CLI_USAGE : CLI_FAILED);
}

int cli_flush(int exit_status)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return exit_status;
    cd_set_error("the output could not be written");
    return cli_complain(CLI_FAILED);
}

static void print_commands(FILE *out)
{
    fputs("\nCommands, each with a --help of its own:\n", out);
    for (size_t i = 0; i < CLI_COUNT(commands); i++)
        fprintf(out, "  %-9s%s\n", commands[i]->name, commands[i]->summary);
}

static const struct cli_command *find_command(const char *name)
{
    const char *names[CLI_COUNT(commands)];
    int found;

    for (size_t i = 0; i < CLI_COUNT(commands); i++)
        names[i] = commands[i]->name;
    if (cd_parse_name(&(struct cd_names){names, CLI_COUNT(names)}, "the command", name, &found))
        return NULL;
    return commands[found];
}

static int dispatch(int argc, char **argv)
{
    for (const struct cli_command *command = &top;;) {
        switch (cli_read_options(command, &argc, &argv)) {
        case CLI_REQUEST_BAD:
            return cli_complain(CLI_USAGE);
        case CLI_REQUEST_VERSION:
            cli_print_version();
            return CLI_OK;
        case CLI_REQUEST_HELP:
            cli_print_help(command, stdout);
            if (command == &top)
                print_commands(stdout);
            return CLI_OK;
        case CLI_REQUEST_RUN:
            break;
        }
        if (command != &top)
            return command->run(argc, argv);
        if (argc == 0) {
            cli_print_help(&top, stderr);
            print_commands(stderr);
            return CLI_USAGE;
        }
        command = find_command(argv[0]);
        if (!command)
            return cli_complain(CLI_USAGE);
    }
}

int main(int argc, char **argv)
{
    return cli_flush(dispatch(argc, argv));
}
