/* SPDX-License-Identifier: Apache-2.0 */
/* The unit, and groups under a real systemd. */
#include "tests/service/rig.h"

#include <stdio.h>
#include <string.h>

#include "tests/service/manager.h"

static void install(void)
{
    expect_exit(0, "cd $TMPDIR && " CMAKE " --install " BINARY_DIR " --prefix usr >/dev/null");
}

TEST(the_installed_unit_passes_verification)
{
    need_program("systemd-analyze");
    install();
    const struct program *verify =
        expect_exit(0, "cd $TMPDIR/usr && test -s share/cordee/example.conf && "
                       "SYSTEMD_UNIT_PATH=$PWD/lib/systemd/system: "
                       "systemd-analyze verify cordee@example.service 2>&1");
    /* Warnings do not change its status, and the machine's own units may have some. */
    expect_lacks(verify->out, "cordee");
}

/* The shipped unit with short limits, less what only the system's manager can do. */
static void deploy(const char *name, const char *settings)
{
    char file[64];

    snprintf(file, sizeof(file), "%s.conf", name);
    write_file(file, "ranks = 2\ntimeout = 3s\non-fault = exit\ngrace = 100ms\n%s\n", settings);
    expect_exit(0,
                "cd $TMPDIR && sed -e \"s|/usr/bin/cordee|$(command -v cordee)|\" "
                "-e \"s|/etc/cordee|$TMPDIR|\" -e '/^\\(DynamicUser\\|User\\|Limit.*\\)=/d' "
                "-e '/^\\(Private\\|Protect\\)[A-Za-z]*=/d' "
                "-e 's/^WatchdogSec=.*/WatchdogSec=3s/; s/^RestartSec=.*/RestartSec=0/' "
                "%s/packaging/systemd/cordee@.service >units/cordee@%s.service",
                SOURCE_DIR, name);
}

static void expect_untouched(const char *unit)
{
    ck_assert_str_eq(unit_property(unit, "NRestarts"), "0\n");
    ck_assert_str_eq(unit_property(unit, "SubState"), "running\n");
    expect_exit(0, "systemctl --user stop %s", unit);
    ck_assert_str_eq(unit_property(unit, "Result"), "success\n");
}

static void expect_restart(const char *unit)
{
    eventually(strcmp(unit_property(unit, "NRestarts"), "0\n") != 0);
    eventually(!strcmp(unit_property(unit, "SubState"), "running\n"));
}

/* For longer than the watchdog's interval and the group's timeout, each with time to spare. */
static void outwait(uint64_t since)
{
    cd_sleep(cd_since(cd_now(), since + CORDEE_SECONDS(5)));
}

static void supervised(void)
{
    deploy("hung", "command = service-worker");
    deploy("idle", "command = service-worker idle");
    deploy("leased", "command = service-worker");
    deploy("slow", "command = service-worker slow");
    deploy("absent", "command = no-such-program");
    /* Its ranks warm up for longer than this, so only their leases can get it started. */
    expect_exit(0, "sed -i 's/^TimeoutStartSec=.*/TimeoutStartSec=3s/' $TMPDIR/units/*slow*");
    expect_exit(0, "systemctl --user daemon-reload");
    expect_exit(0, "systemctl --user start cordee@hung cordee@idle cordee@leased");
    expect_exit(0, "touch /run/user/cordee/hung/hang.1 /run/user/cordee/leased/lease.1");
    uint64_t since = cd_now();

    expect_exit(1, "systemctl --user start cordee@absent");
    expect_exit(0, "systemctl --user start cordee@slow");
    expect_restart("cordee@hung");
    expect_exit(0, "cordee health hung");
    expect_json(expect_exit(0, "cordee status --json $(find $TMPDIR -name '*-hung.cordee')"),
                ".fault.cause == \"absent\" and .fault.culprit == 1");
    outwait(since);
    expect_contains(unit_property("cordee@leased", "StatusText"), "busy");
    expect_untouched("cordee@idle");
    expect_untouched("cordee@leased");
    expect_untouched("cordee@slow");
    ck_assert_str_eq(unit_property("cordee@absent", "NRestarts"), "0\n");
    ck_assert_str_eq(unit_property("cordee@absent", "ExecMainStatus"), "127\n");
}

TEST(a_hung_group_is_restarted_and_idle_and_leased_ones_are_not)
{
    with_systemd(supervised);
}

static void unsupervised(void)
{
    write_file("units/direct@.service",
               "[Service]\nType=notify\nWatchdogSec=3s\nWatchdogSignal=SIGKILL\n"
               "Restart=on-watchdog\nRestartSec=0\nRuntimeDirectory=%%i\n"
               "Environment=CORDEE_NOTIFY_SYSTEMD=1 CORDEE_GROUP=%%i CORDEE_RUNTIME_DIR=%%t/%%i\n"
               "Environment=CORDEE_RANK=0 CORDEE_WORLD_SIZE=1 CORDEE_TIMEOUT=200ms\n"
               "ExecStart=/usr/bin/env service-worker idle\n");
    expect_exit(0, "systemctl --user daemon-reload");
    expect_exit(0, "systemctl --user start direct@hung direct@idle direct@leased");
    expect_exit(0, "touch /run/user/hung/stall.0 /run/user/leased/lease.0");
    uint64_t since = cd_now();

    eventually(strstr(unit_property("direct@hung", "StatusText"), "overran its step"));
    expect_restart("direct@hung");
    outwait(since);
    ck_assert_str_eq(unit_property("direct@leased", "StatusText"), "busy\n");
    expect_untouched("direct@idle");
    expect_untouched("direct@leased");
}

TEST(a_server_that_systemd_runs_directly_is_restarted_only_when_hung)
{
    with_systemd(unsupervised);
}
