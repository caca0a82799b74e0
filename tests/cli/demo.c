/* SPDX-License-Identifier: Apache-2.0 */
/* cordee demo, and that it leaves nothing behind however it ends. */
#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "shm/directory.h"
#include "tests/cli/program.h"

TEST_IN(BOTH_BACKENDS, tells_the_whole_story)
{
    const struct program *program =
        expect_exit(0, "cordee demo --backend %s --ranks 3", backend_of(mode));

    expect_contains(program->out, backend_of(mode));
    expect_contains(program->out, "rank 1 (pid");
    expect_contains(program->out, "rank 2 (pid");
    expect_contains(program->out, "every result was right");
    ck_assert_str_eq(program->err, "");
}

TEST(json_has_each_verdict)
{
    expect_json(expect_exit(0, "cordee demo --backend host --ranks 2 --json"),
                ".wrong == 0 and (.steps | map(select(.fault) | [.fault, .culprit, .remedy])) == "
                "[[\"timeout\", 1, \"reset\"], [\"peer-dead\", 0, \"replace\"]] and "
                "(.steps[-2:] | map(.step)) == [\"replace\", \"work\"]");
}

TEST(one_wrong_bit_fails_it)
{
    expect_contains(expect_exit(1, "faulty-cordee demo --backend host")->out, "WRONG");
}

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

/* A signal of 0 lets it run to its end. */
static void expect_clean_ending(int signal, bool whole_group)
{
    struct group_name name;

    /* Orphans then become this process's children, so it can tell when none is left. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    struct program *program = program_start("exec cordee demo --backend host");

    program_await(program, "late");
    ck_assert(find_group(&name) && has_region(&name));
    kill(whole_group ? -program->pid : program->pid, signal);
    program_finish(program, signal ? 128 + signal : 0);

    /* Only SIGKILL stops the command from waiting for its clean-up. */
    while (signal == SIGKILL && wait(NULL) > 0)
        continue;
    ck_assert_msg(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD, "a process is left");
    ck_assert_msg(!has_region(&name), "the region is left");
    ck_assert_msg(!find_group(&name), "the folder is left");
}

TEST(leaves_nothing_when_it_ends)
{
    expect_clean_ending(0, false);
}

TEST(leaves_nothing_after_ctrl_c)
{
    expect_clean_ending(SIGINT, true);
}

TEST(leaves_nothing_when_terminated)
{
    expect_clean_ending(SIGTERM, false);
    expect_clean_ending(SIGHUP, true);
}

TEST(leaves_nothing_when_killed)
{
    expect_clean_ending(SIGKILL, false);
    expect_clean_ending(SIGKILL, true);
}
