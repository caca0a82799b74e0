/* SPDX-License-Identifier: Apache-2.0 */
#include "api/cli/operate/settings.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "api/cli/json.h"
#include "api/cli/operate/config.h"
#include "api/cli/options.h"
#include "shm/atomic.h"
#include "shm/clock.h"
#include "shm/names.h"

enum {
    RANKS,
    NAME,
    ON_FAULT,
    MAX_RESTARTS,
    GRACE,
    STOP_TIMEOUT,
    START_TIMEOUT,
    REPLACE_TIMEOUT,
    BACKOFF,
    STABLE_AFTER,
    READY_WHEN,
    REPORT_DIR,
    BACKEND,
    TIMEOUT,
    ENV,
    /* A file has the keys above, and this one in place of the options below. */
    COMMAND,
    CONFIG = COMMAND,
    CHECK,
};

const struct cli_option cli_run_options[CLI_RUN_OPTIONS] = {
    [RANKS] = {"ranks", "N", "how many processes to start, from 1 to 64", 'n'},
    [NAME] = {"name", "NAME", "the group's; by default CORDEE_GROUP, or a made-up one", 0},
    [ON_FAULT] = {"on-fault", "ACTION",
                  "restart the group (the default), replace the ranks that\nfailed, or exit", 0},
    [MAX_RESTARTS] = {"max-restarts", "N", "give up after this many, with replacements; 5", 0},
    [GRACE] = {"grace", "TIME", "for the ranks to reset a recoverable fault; 5s", 0},
    [STOP_TIMEOUT] = {"stop-timeout", "TIME", "\nfrom SIGTERM to SIGKILL; 5s", 0},
    [START_TIMEOUT] = {"start-timeout", "TIME", "\nfor the ranks to be ready; by default no limit",
                       0},
    [REPLACE_TIMEOUT] = {"replace-timeout", "TIME",
                         "\nfor a replacement to join, before a restart; 5min", 0},
    [BACKOFF] = {"backoff", "TIME", "the first pause, which doubles up to 30s; 100ms", 0},
    [STABLE_AFTER] = {"stable-after", "TIME",
                      "\nforget restarts after this long without a fault; 1h", 0},
    [READY_WHEN] = {"ready-when", "WHEN",
                    "declared, by cordee_ready() on every rank (the\ndefault), or joined", 0},
    [REPORT_DIR] = {"report-dir", "FOLDER",
                    "\nby default reports/ in systemd's state directory, or\nelse in the runtime "
                    "directory",
                    0},
    [BACKEND] = {"backend", "BACKEND", "host or cuda: sets CORDEE_BACKEND", 0},
    [TIMEOUT] = {"timeout", "TIME", "for a wait in a call: sets CORDEE_TIMEOUT", 0},
    [ENV] = {"env", "NAME=VALUE", "sets a variable for the ranks; may be repeated", 'e'},
    [CONFIG] = {"config", "FILE", "read settings and the command from this file", 'c'},
    [CHECK] = {"check", NULL, "print the settings, and start nothing", 0},
};

static const struct cd_names goals = CD_NAMES("restart", "replace", "exit");
static const struct cd_names readiness = CD_NAMES("declared", "joined");

struct settings {
    struct cd_plan plan;
    char report_dir[PATH_MAX];
};

static struct settings settings = {.plan.rules = {.max_restarts = 5,
                                                  .grace = CORDEE_SECONDS(5),
                                                  .stop_timeout = CORDEE_SECONDS(5),
                                                  .replace_timeout = CORDEE_SECONDS(300),
                                                  .backoff = CORDEE_MS(100),
                                                  .stable_after = CORDEE_SECONDS(3600)}};
static struct cli_words given_variables, variables, filed_command;
static const char *config;
static uint64_t given;         /* a bit per option on the command line */
static int lines[COMMAND + 1]; /* where the file set each key */

static uint64_t *duration_of(struct cd_rules *rules, int option)
{
    uint64_t *const durations[] = {&rules->grace,         &rules->stop_timeout,
                                   &rules->start_timeout, &rules->replace_timeout,
                                   &rules->backoff,       &rules->stable_after};

    return option >= GRACE && option <= STABLE_AFTER ? durations[option - GRACE] : NULL;
}

static cordee_status add_variable(struct cli_words *list, const char *what, const char *text)
{
    size_t length = strspn(text, "_0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ");

    if (!length || text[length] != '=')
        return cd_invalid("%s is \"%.64s\"; it must be NAME=VALUE", what, text);
    return cli_add_word(list, text);
}

struct decimal {
    char text[32];
};

/* With every digit and no exponent, so that it reads back the same. `unit` is at most 1e9. */
static struct decimal decimal(uint64_t value, uint64_t unit)
{
    struct decimal out;
    char *end = out.text + snprintf(out.text, sizeof(out.text), "%" PRIu64 ".%09" PRIu64,
                                    value / unit, value % unit * (CORDEE_SECONDS(1) / unit));

    while (end[-1] == '0')
        end--;
    end[end[-1] == '.' ? -1 : 0] = '\0';
    return out;
}

/* The library reads these two from the environment. They are checked here to fail early. */
static cordee_status pass_on(struct cli_words *list, int option, const char *what, const char *text)
{
    char variable[64];
    uint64_t timeout;
    int backend;

    if (option == BACKEND) {
        CD_TRY(cd_parse_name(&cd_backends, what, text, &backend));
        snprintf(variable, sizeof(variable), "CORDEE_BACKEND=%s", cd_name(&cd_backends, backend));
    } else {
        CD_TRY(cli_parse_duration(what, text, &timeout));
        snprintf(variable, sizeof(variable), "CORDEE_TIMEOUT=%sms",
                 decimal(timeout, CORDEE_MS(1)).text);
    }
    return cli_add_word(list, variable);
}

static cordee_status apply(struct settings *to, struct cli_words *list, int option,
                           const char *what, const char *text)
{
    struct cd_rules *rules = &to->plan.rules;
    int value;

    switch (option) {
    case RANKS:
        return cli_parse_int(what, text, 1, CORDEE_MAX_RANKS, &rules->ranks);
    case NAME:
        CD_TRY(cd_check_group_name(what, text));
        cd_copy_text(to->plan.name, sizeof(to->plan.name), text);
        return CORDEE_OK;
    case ON_FAULT:
        CD_TRY(cd_parse_name(&goals, what, text, &value));
        rules->on_fault = (enum cd_goal)value;
        return CORDEE_OK;
    case MAX_RESTARTS:
        return cli_parse_int(what, text, 0, INT32_MAX, &rules->max_restarts);
    case READY_WHEN:
        CD_TRY(cd_parse_name(&readiness, what, text, &value));
        to->plan.ready_when_joined = value;
        return CORDEE_OK;
    case REPORT_DIR:
        if (!*text || strlen(text) >= PATH_MAX)
            return cd_invalid("%s must have 1 to %d bytes", what, PATH_MAX - 1);
        cd_copy_text(to->report_dir, PATH_MAX, text);
        return CORDEE_OK;
    case BACKEND:
    case TIMEOUT:
        return pass_on(list, option, what, text);
    case ENV:
        return add_variable(list, what, text);
    default:
        return cli_parse_duration(what, text, duration_of(rules, option));
    }
}

cordee_status cli_set_run_option(int option, const char *what, const char *text)
{
    given |= cd_bit(option);
    if (option == CONFIG)
        config = text;
    return option >= CONFIG ? CORDEE_OK : apply(&settings, &given_variables, option, what, text);
}

/* People quote the whole of a command, as they do any other value. */
static bool is_whole_command(char *const *words)
{
    return !words[1] && access(words[0], F_OK) < 0;
}

static cordee_status file_command(const struct cli_words *value)
{
    if (is_whole_command(value->items))
        return cli_split_words(value->items[0], &filed_command);
    for (size_t i = 0; i < value->count; i++)
        CD_TRY(cli_add_word(&filed_command, value->items[i]));
    return CORDEE_OK;
}

static cordee_status take_setting(const char *key, const struct cli_words *value, int line)
{
    const char *keys[COMMAND + 1];
    struct settings overruled = settings;
    char text[2 * PATH_MAX] = "";
    size_t used = 0;
    int option;

    for (option = 0; option <= COMMAND; option++)
        keys[option] = option == COMMAND ? "command" : cli_run_options[option].name;
    CD_TRY(cd_parse_name(&(struct cd_names){keys, CLI_COUNT(keys)}, "the key", key, &option));
    if (lines[option] && option != ENV)
        return cd_invalid("%s was set on line %d already", key, lines[option]);
    lines[option] = line;
    if (option == COMMAND)
        return file_command(value);

    for (size_t i = 0; i < value->count && used < sizeof(text); i++) {
        if (option == ENV && i && strchr(value->items[i], '='))
            return cd_invalid("env takes one NAME=VALUE a line; quote a value that has spaces");
        used += (size_t)snprintf(text + used, sizeof(text) - used, "%s%s", i ? " " : "",
                                 value->items[i]);
    }
    if (used >= sizeof(text))
        return cd_invalid("%s is too long; it may have %zu bytes", key, sizeof(text) - 1);
    return apply(given & cd_bit(option) ? &overruled : &settings, &variables, option, key, text);
}

cordee_status cli_settle_plan(char **command, struct cd_plan *plan)
{
    static char *none[] = {NULL};
    const char *inherited = getenv("CORDEE_GROUP");

    if (config)
        CD_TRY(cli_read_config(config, take_setting));
    /* Of two variables of one name, the later counts. */
    for (size_t i = 0; i < given_variables.count; i++)
        CD_TRY(cli_add_word(&variables, given_variables.items[i]));
    if (!*settings.plan.name && inherited && *inherited)
        CD_TRY(apply(&settings, &variables, NAME, "CORDEE_GROUP", inherited));

    *plan = settings.plan;
    plan->command = *command ? command : filed_command.items;
    plan->environment = variables.count ? variables.items : none;
    plan->report_dir = *settings.report_dir ? settings.report_dir : NULL;
    if (!plan->rules.ranks)
        return cd_invalid("run needs the number of ranks: give -n N, or ranks in a --config file");
    if (!plan->command)
        return cd_invalid("run needs a command: give it after --, or in a --config file");
    return CORDEE_OK;
}

/* `twice` if the reader will take its quotes off twice. */
static void show_word(const char *word, bool twice)
{
    /* The last two begin the no-break space and the curly quotes. */
    if (*word && !strpbrk(word, " \t\v\f\"'\\#;\xc2\xe2")) {
        printf(" %s", word);
        return;
    }
    fputs(twice ? " \"\\\"" : " \"", stdout);
    for (const char *escape = twice ? "\\\\\\" : "\\"; *word; word++)
        printf("%s%c", strchr("\"\\", *word) ? escape : "", *word);
    fputs(twice ? "\\\"\"" : "\"", stdout);
}

/* As a line of a config file, or as a member of `json`. */
static void show_words(struct json *json, const char *key, char *const *words, bool line_each)
{
    if (cli_json)
        json_array(json, key);
    for (char *const *word = words; *word; word++) {
        if (cli_json) {
            json_string(json, NULL, *word);
            continue;
        }
        if (line_each || word == words)
            printf("%s =", key);
        show_word(*word, !line_each && is_whole_command(words));
        if (line_each || !word[1])
            putchar('\n');
    }
    if (cli_json)
        json_end(json);
}

static void show_text(struct json *json, int option, const char *text)
{
    if (cli_json)
        json_string(json, cli_run_options[option].name, *text ? text : NULL);
    else if (*text)
        show_words(json, cli_run_options[option].name, (char *const[]){(char *)text, NULL}, true);
}

static void show_number(struct json *json, int option, int number)
{
    if (cli_json)
        json_int(json, cli_run_options[option].name, number);
    else
        printf("%s = %d\n", cli_run_options[option].name, number);
}

static void show_duration(struct json *json, int option, uint64_t duration)
{
    if (cli_json)
        json_real(json, cli_run_options[option].name, (double)duration / 1e9);
    else
        printf("%s = %ss\n", cli_run_options[option].name,
               decimal(duration, CORDEE_SECONDS(1)).text);
}

bool cli_check_plan(const struct cd_plan *plan)
{
    struct json json = {.out = stdout};
    struct cd_rules rules = plan->rules;

    if (!(given & cd_bit(CHECK)))
        return false;
    if (cli_json)
        json_object(&json, NULL);
    show_number(&json, RANKS, rules.ranks);
    show_text(&json, NAME, plan->name);
    show_text(&json, ON_FAULT, cd_name(&goals, rules.on_fault));
    show_number(&json, MAX_RESTARTS, rules.max_restarts);
    for (int option = GRACE; option <= STABLE_AFTER; option++)
        show_duration(&json, option, *duration_of(&rules, option));
    show_text(&json, READY_WHEN, cd_name(&readiness, plan->ready_when_joined));
    show_text(&json, REPORT_DIR, plan->report_dir ? plan->report_dir : "");
    show_words(&json, "env", plan->environment, true);
    show_words(&json, "command", plan->command, false);
    if (cli_json)
        json_end(&json);
    return true;
}
