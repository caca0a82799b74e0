/* SPDX-License-Identifier: Apache-2.0 */
/* `cordee status`: what groups are doing, or what stopped them. */
#include <unistd.h>

#include "api/cli/operate/view.h"
#include "api/cli/options.h"
#include "shm/clock.h"

enum {
    CALLS = CLI_PREVIOUS + 1,
    WATCH,
    INTERVAL,
};

#define DEFAULT_CALLS 8

static int calls = -1;
static bool watching;
static uint64_t interval = CORDEE_SECONDS(1);

static cordee_status show_one(const char *operand)
{
    int shown = calls < 0 ? DEFAULT_CALLS : calls;
    struct cli_group group;

    CD_TRY(cli_read_group_or_file(operand, &group));
    if (cli_json)
        cli_view_json(&(struct json){.out = stdout}, &group, shown);
    else
        cli_view_text(&group, shown);
    cd_snapshot_free(&group.snapshot);
    return CORDEE_OK;
}

static cordee_status show_all(void)
{
    struct json json = {.out = stdout};
    struct cli_groups groups;

    CD_TRY(cli_read_groups(NULL, false, &groups));
    if (cli_json)
        json_array(&json, NULL);
    else if (!groups.count)
        puts("There are no groups.");
    for (size_t i = 0; i < groups.count; i++) {
        const struct cli_group *group = &groups.items[i];
        int shown = calls < 0 ? DEFAULT_CALLS : calls;

        if (cli_json) {
            cli_view_json(&json, group, shown);
            continue;
        }
        fputs(i ? "\n" : "", stdout);
        cli_view_text(group, calls < 0 && cd_is_healthy(&group->diagnosis) ? 0 : shown);
    }
    if (cli_json)
        json_end(&json);
    cli_free_groups(&groups);
    return CORDEE_OK;
}

static int run(int count, char **operands)
{
    for (;; cd_sleep(interval)) {
        if (watching && !cli_json)
            fputs(isatty(STDOUT_FILENO) ? "\033[H\033[2J" : "\n", stdout);
        cordee_status status = count ? show_one(operands[0]) : show_all();

        /* A group that is watched may come back, as it does in a restart. */
        if (status != CORDEE_OK && (!watching || status == CORDEE_ERR_INVALID))
            return cli_refuse(status);
        if (fflush(stdout) != 0 || !watching)
            return CLI_OK;
        if (status != CORDEE_OK)
            cli_complain(CLI_FAILED);
    }
}

static cordee_status set(int option, const char *what, const char *text)
{
    if (option == CALLS)
        return cli_parse_int(what, text, 0, CD_RECORDS, &calls);
    if (option != WATCH && option != INTERVAL)
        return cli_set_selection(option, what, text);
    watching = true;
    if (option == INTERVAL)
        CD_TRY(cli_parse_duration(what, text, &interval));
    if (interval < CORDEE_MS(10))
        return cd_invalid("%s is \"%.64s\"; it must be at least 10ms", what, text);
    return CORDEE_OK;
}

static const struct cli_option options[] = {
    CLI_USER_OPTION,
    CLI_PREVIOUS_OPTION,
    [CALLS] = {"calls", "N", "how many calls to show per channel, up to 32; by default 8", 0},
    [WATCH] = {"watch", NULL, "show it again and again", 'w'},
    [INTERVAL] = {"interval", "DURATION", "watch at this pace; by default 1s", 0},
};

const struct cli_command cli_status = {
    .name = "status",
    .summary = "Show live and faulted groups, or a saved report",
    .details = "It only reads, so it disturbs no group. It exits with 0 if it could show what was\n"
               "asked for, healthy or not: for a probe, use cordee health.\n",
    .operands = "[NAME | REPORT]",
    .max_operands = 1,
    .options = options,
    .option_count = CLI_COUNT(options),
    .set = set,
    .run = run,
};
