/* SPDX-License-Identifier: Apache-2.0 */
/* logind's RemoveIPC, which deletes an ordinary user's control regions at the last logout. */
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "api/cli/doctor/doctor.h"

#define LAST_SYSTEM_USER 999

/* From the one that wins. */
static const char *const folders[] = {"etc", "run", "usr/local/lib", "usr/lib"};

/* Leaves *value alone for a word that systemd would ignore. */
static void parse_boolean(const char *word, bool *value)
{
    static const char *const words[] = {"0",  "1",   "n",   "y",  "f",     "t",
                                        "no", "yes", "off", "on", "false", "true"};

    for (size_t i = 0; i < CLI_COUNT(words); i++)
        if (!strcasecmp(word, words[i]))
            *value = i % 2;
}

/* False if there is no such file. */
static bool apply_file(const char *path, bool *removes)
{
    FILE *file = fopen(path, "re");
    char line[512], section[16] = "", word[8], extra;

    if (!file)
        return false;
    while (fgets(line, sizeof(line), file))
        if (sscanf(line, " [%15[^]]", section) != 1 && !strcmp(section, "Login") &&
            sscanf(line, " RemoveIPC = %7s %c", word, &extra) == 1)
            parse_boolean(word, removes);
    fclose(file);
    return true;
}

/* Of the drop-ins whose names come after `last`, the first. An earlier folder hides a later's. */
static const char *next_drop_in(const glob_t *found, const char *last)
{
    const char *next = NULL;

    for (size_t i = 0; i < found->gl_pathc; i++) {
        const char *name = basename(found->gl_pathv[i]);

        if (strcmp(name, basename(last)) > 0 && (!next || strcmp(name, basename(next)) < 0))
            next = found->gl_pathv[i];
    }
    return next;
}

static bool removes_ipc(const char *root)
{
    bool removes = true, has_main = false;
    char path[PATH_MAX];
    glob_t found = {0};

    for (size_t i = 0; i < CLI_COUNT(folders); i++) {
        snprintf(path, sizeof(path), "%s/%s/systemd/logind.conf", root, folders[i]);
        has_main = has_main || apply_file(path, &removes);
        snprintf(path, sizeof(path), "%s/%s/systemd/logind.conf.d/*.conf", root, folders[i]);
        glob(path, i ? GLOB_APPEND : 0, NULL, &found);
    }
    for (const char *file = ""; (file = next_drop_in(&found, file));)
        apply_file(file, &removes);
    globfree(&found);
    return removes;
}

void doctor_judge_logind(const char *root, uid_t user, struct doctor_findings *findings)
{
    char seats[PATH_MAX];

    snprintf(seats, sizeof(seats), "%s/run/systemd/seats", root);
    if (access(seats, F_OK) < 0)
        doctor_approve(findings, "logind does not run here");
    else if (user <= LAST_SYSTEM_USER)
        doctor_approve(findings, "logind leaves a system user's regions alone");
    else if (!removes_ipc(root))
        doctor_approve(findings, "logind has RemoveIPC=no");
    else
        doctor_advise(
            findings, DOCTOR_WARNING,
            "Set RemoveIPC=no in /etc/systemd/logind.conf, or run the server as a system "
            "user.",
            "logind may remove user %u's regions at the last logout; a group goes on, but "
            "cannot be inspected or have a rank replaced",
            (unsigned)user);
}

void doctor_check_remove_ipc(const struct doctor_chart *chart, struct doctor_findings *findings)
{
    (void)chart;
    doctor_judge_logind("", geteuid(), findings);
}
