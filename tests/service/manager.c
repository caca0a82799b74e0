/* SPDX-License-Identifier: Apache-2.0 */
#include "tests/service/manager.h"

#include <errno.h>
#include <ftw.h>
#include <mntent.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/service/rig.h"

#define SYSTEMD "/lib/systemd/systemd"

static void make_cgroup(char path[PATH_MAX])
{
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    const struct mntent *entry = NULL;

    while (mounts && (entry = getmntent(mounts)) && strcmp(entry->mnt_type, "cgroup2") != 0)
        continue;
    if (!entry)
        test_skip("cgroup2 is not mounted");
    const char *own = expect_exit(0, "sed -n 's/^0:://p' /proc/self/cgroup | tr -d '\\n'")->out;
    snprintf(path, PATH_MAX, "%.1000s%.2000s/%s", entry->mnt_dir, own, group_name());
    endmntent(mounts);
    if (mkdir(path, 0755) < 0)
        test_skip("no cgroup for systemd: %s", strerror(errno));
}

static int remove_cgroup(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)walk;
    if (type == FTW_DP)
        rmdir(path);
    return 0;
}

static void furnish(const char *cgroup)
{
    expect_exit(0, "echo 1 >%s/cgroup.procs", cgroup); /* this process, in its own namespace */
    make_private("/run");
    make_private("/dev/shm");
    if (unshare(CLONE_NEWCGROUP | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS) < 0 ||
        mount("proc", "/proc", "proc", 0, NULL) < 0 ||
        mount("tmpfs", "/sys/fs/cgroup", "tmpfs", 0, NULL) < 0 ||
        mount("cgroup2", "/sys/fs/cgroup", "cgroup2", 0, NULL) < 0)
        test_skip("no namespaces for systemd: %s", strerror(errno));
    setenv("XDG_RUNTIME_DIR", "/run/user", 1);
    unsetenv("DBUS_SESSION_BUS_ADDRESS");
    expect_exit(0, "mkdir -p /run/systemd/system /run/user $TMPDIR/units && cd $TMPDIR/units && "
                   "echo [Unit] | tee default.target basic.target");
    program_start("export HOME=$TMPDIR; unset XDG_CONFIG_HOME XDG_CACHE_HOME XDG_STATE_HOME; "
                  "SYSTEMD_UNIT_PATH=$TMPDIR/units exec " SYSTEMD
                  " --user --log-target=console >$TMPDIR/manager.log 2>&1");
    eventually(*expect_exit(0, "systemctl --user show -p Version 2>/dev/null || true")->out);
    /* A leak checker needs ptrace, which the unit's filter denies. */
    expect_exit(0, "systemctl --user set-environment \"PATH=$PATH\" LSAN_OPTIONS=detect_leaks=0");
}

void with_systemd(void (*body)(void))
{
    char cgroup[PATH_MAX];
    int status = 0;

    if (geteuid() != 0 || access(SYSTEMD, X_OK) < 0)
        test_skip("it takes root and systemd");
    make_cgroup(cgroup);
    if (unshare(CLONE_NEWPID) < 0) {
        rmdir(cgroup);
        test_skip("no PID namespaces");
    }
    pid_t init = fork();
    if (init == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        furnish(cgroup);
        body();
        _exit(EXIT_SUCCESS);
    }
    expect(init > 0 && waitpid(init, &status, 0) == init, "fork: %s", strerror(errno));
    nftw(cgroup, remove_cgroup, 8, FTW_DEPTH | FTW_PHYS);
    /* Not exit(): this process can start no other now, which a leak checker would want to. */
    _exit(status ? EXIT_FAILURE : EXIT_SUCCESS);
}

const char *unit_property(const char *unit, const char *property)
{
    return expect_exit(0, "systemctl --user show --value -p %s %s", property, unit)->out;
}
