/* SPDX-License-Identifier: Apache-2.0 */
/* The settings of `cordee run`. The command line beats the file, which beats the defaults. */
#ifndef CORDEE_CLI_OPERATE_SETTINGS_H
#define CORDEE_CLI_OPERATE_SETTINGS_H

#include "api/cli/command.h"
#include "service/supervisor/supervisor.h"

#define CLI_RUN_OPTIONS 17
extern const struct cli_option cli_run_options[CLI_RUN_OPTIONS];

cordee_status cli_set_run_option(int option, const char *what, const char *text);

/* `command` may be empty. The plan's strings last as long as the process. */
cordee_status cli_settle_plan(char **command, struct cd_plan *plan);

/* If --check was given, prints the plan and returns true. */
bool cli_check_plan(const struct cd_plan *plan);

#endif
