/* SPDX-License-Identifier: Apache-2.0 */
/* `cordee health`: a probe. */
#include "api/cli/operate/groups.h"
#include "api/cli/operate/text.h"

static bool want_ready;

static void print_json(const char *name, const struct cli_group *group, cordee_status status)
{
    struct json json = {.out = stdout};
    bool found = status == CORDEE_OK;
    const char *failure = status == CORDEE_AGAIN ? "missing" : "unreadable";

    json_object(&json, NULL);
    json_string(&json, "name", name);
    json_string(&json, "state", found ? cd_name(&cd_conditions, group->diagnosis.group) : failure);
    json_bool(&json, "healthy", found && cd_is_healthy(&group->diagnosis));
    json_bool(&json, "ready", group->diagnosis.ready);
    json_string(&json, "explanation",
                found ? (*group->explanation ? group->explanation : NULL) : cd_error());
    if (group->diagnosis.fault.kind == CORDEE_OK) {
        json_string(&json, "fault", NULL);
    } else {
        json_object(&json, "fault");
        cli_json_fault(&json, &group->diagnosis.fault);
        json_end(&json);
    }
    json_end(&json);
}

static int run(int count, char **operands)
{
    struct cli_group group;
    cordee_status status = cli_read_group(operands[0], &group);
    char line[2 * CD_ERROR_SIZE];

    (void)count;
    if (status == CORDEE_ERR_INVALID || (status != CORDEE_OK && !cli_json))
        return cli_refuse(status);
    bool passes = cli_probe(&group, want_ready, line, sizeof(line));
    if (cli_json)
        print_json(operands[0], &group, status);
    else
        cli_put_line(stdout, line);
    cd_snapshot_free(&group.snapshot);
    return passes ? CLI_OK : CLI_FAILED;
}

static cordee_status set(int option, const char *what, const char *text)
{
    want_ready |= option != CLI_USER;
    return option == CLI_USER ? cli_set_selection(option, what, text) : CORDEE_OK;
}

static const struct cli_option options[] = {
    CLI_USER_OPTION,
    {"ready", NULL, "also require that every rank has declared itself ready", 0},
};

const struct cli_command cli_health = {
    .name = "health",
    .summary = "Exit with 0 only if a group is healthy",
    .details = "Starting, idle, working, busy and suspended are healthy. Faulted, stopped, dead,\n"
               "closed and missing are not, and give 1.\n",
    .operands = "NAME",
    .min_operands = 1,
    .max_operands = 1,
    .options = options,
    .option_count = CLI_COUNT(options),
    .set = set,
    .run = run,
};
