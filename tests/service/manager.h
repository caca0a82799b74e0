/* SPDX-License-Identifier: Apache-2.0 */
/* A real systemd, in namespaces and a cgroup of its own. */
#ifndef CORDEE_TESTS_SERVICE_MANAGER_H
#define CORDEE_TESTS_SERVICE_MANAGER_H

/*
 * Runs `body` beside a user manager that reads its units from $TMPDIR/units, or skips. All that it
 * starts ends with it. The body's commands reach the manager with `systemctl --user`.
 */
_Noreturn void with_systemd(void (*body)(void));

/* The value of one of a unit's properties, with a newline. */
const char *unit_property(const char *unit, const char *property);

#endif
