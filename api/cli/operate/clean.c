/* SPDX-License-Identifier: Apache-2.0 */
/* `cordee clean`: removes what groups that have ended left behind. */
#include "api/cli/json.h"
#include "api/cli/operate/groups.h"

/* A region whose first rank has not taken its lock yet looks unused. */
static bool is_newborn(const struct cli_group *group)
{
    return cli_is_readable(group) && group->diagnosis.group == CD_STARTING;
}

static int run(int count, char **operands)
{
    struct json json = {.out = stdout};
    struct cli_groups groups;
    cordee_status status = cli_read_groups(count ? operands[0] : NULL, true, &groups);
    size_t removals = 0;

    if (status != CORDEE_OK)
        return cli_refuse(status);
    if (cli_json)
        json_array(&json, NULL);
    for (size_t i = 0; i < groups.count; i++) {
        const struct cd_entry *entry = &groups.items[i].entry;
        bool removed = !is_newborn(&groups.items[i]) && cd_directory_reclaim(entry);

        removals += removed;
        if (!cli_json) {
            printf("%s %s%s of user %u%s\n", removed ? "removed" : "kept", entry->name,
                   entry->previous ? " (previous)" : "", entry->uid,
                   removed ? "" : ": it is in use, or not yours to remove");
            continue;
        }
        json_object(&json, NULL);
        json_string(&json, "name", entry->name);
        json_uint(&json, "user", entry->uid);
        json_bool(&json, "previous", entry->previous);
        json_bool(&json, "removed", removed);
        json_end(&json);
    }
    if (cli_json)
        json_end(&json);
    else if (!groups.count)
        puts("There is nothing to remove.");

    bool refused = count && removals < groups.count;
    cli_free_groups(&groups);
    return refused ? CLI_FAILED : CLI_OK;
}

static const struct cli_option options[] = {CLI_USER_OPTION};

const struct cli_command cli_clean = {
    .name = "clean",
    .summary = "Remove the regions of groups that have no living rank",
    .details = "Running groups and saved reports are never touched. Given a NAME, it exits with 1\n"
               "if that group has to be kept.\n",
    .operands = "[NAME]",
    .max_operands = 1,
    .options = options,
    .option_count = CLI_COUNT(options),
    .set = cli_set_selection,
    .run = run,
};
