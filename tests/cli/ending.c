/* SPDX-License-Identifier: Apache-2.0 */
#include "tests/cli/ending.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "shm/directory.h"

/* The group's name ends its folder's. Returns whether there is such a folder. */
static bool find_group(struct group_name *name)
{
    DIR *directory = opendir(test_directory());
    bool found = false;

    ck_assert_ptr_nonnull(directory);
    for (const struct dirent *entry; !found && (entry = readdir(directory));)
        found = sscanf(entry->d_name, "cordee-%63s", name->text) == 1;
    closedir(directory);
    return found;
}

static bool has_region(const struct group_name *name)
{
    struct cd_entry entry = cd_entry_of(name->text);
    struct cd_region region = {0};
    bool opened = cd_directory_open(&entry, false, &region) == CORDEE_OK;

    cd_region_unmap(&region);
    return opened;
}

void expect_clean_ending(const char *command, const char *cue, int signal, bool whole_group)
{
    struct group_name name;

    /* Orphans then become this process's children, so it can tell when none is left. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    struct program *program = program_start("%s", command);

    program_await(program, cue);
    while (!find_group(&name) || !has_region(&name))
        program_await(program, cue);
    kill(whole_group ? -program->pid : program->pid, signal);
    program_finish(program, signal ? 128 + signal : 0);

    /* Only SIGKILL stops the command from waiting for its clean-up. */
    while (signal == SIGKILL && wait(NULL) > 0)
        continue;
    ck_assert_msg(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD, "a process is left");
    ck_assert_msg(!has_region(&name), "the region is left");
    ck_assert_msg(!find_group(&name), "the folder is left");
}
