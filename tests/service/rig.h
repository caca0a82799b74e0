/* SPDX-License-Identifier: Apache-2.0 */
/* A group of workers under `cordee run`, and ways to disturb and to observe it. */
#ifndef CORDEE_TESTS_SERVICE_RIG_H
#define CORDEE_TESTS_SERVICE_RIG_H

#include <signal.h>

#include "service/supervisor/diagnosis.h"
#include "tests/cli/program.h"

/* The test's group, which its commands know as $GROUP. They know its folder as $TMPDIR. */
const char *group_name(void);

/* A copy of a program that stays valid while others are started. */
struct program *keep(const struct program *program);

/* Starts `cordee run --name $GROUP ARGUMENTS`, with all its output in `out`. */
struct program *supervise(const char *arguments);

/* Starts ranks with no supervisor, and returns once they are ready. `wrapper` may be "". */
void start_workers(int ranks, const char *wrapper, const char *traits);

/* Returns once each rank has got a right result in that start and generation. */
void await_work(struct program *run, int ranks, int start, int generation);

/* Waits for the nth line, from 1, that has `part`, and returns the number that follows it. */
int await_number(struct program *run, int nth, const char *part, ...) CD_PRINTF(3, 4);

/* Waits until a rank of service-server has begun to work for the nth time, and returns its pid. */
pid_t await_server(struct program *run, int rank, int nth);

/* Sends SIGTERM, and asserts that the supervisor dies of it. */
void stop(struct program *run);

/* See worker.c. */
void order(const char *what, int rank);

/* Valid until the next look. The condition is 0 if there is no such group. */
struct look {
    struct cd_snapshot snapshot;
    struct cd_diagnosis diagnosis;
};

const struct look *look(void);
pid_t rank_pid(int rank);
bool is_gone(pid_t pid);

/* By `cordee health --ready`. */
bool is_ready(void);

/* Returns once rank 0 has waited in one call for a while, and for rank 1 alone. */
void await_standstill(void);

/* Asserts a jq filter on `cordee status $GROUP --json`, or on the test's newest report. */
void expect_status_json(const char *filter);
void expect_report(const char *filter);

/* Waits until the filter holds on `cordee status $GROUP --json`. */
void await_status(const char *filter);

void expect_lacks(const char *text, const char *part);
void expect_in_order(const char *text, const char *const *parts, size_t count);
#define expect_sequence(text, ...)                                                                 \
    expect_in_order(text, (const char *[]){__VA_ARGS__}, COUNT_OF(((const char *[]){__VA_ARGS__})))

/* In the test's folder. */
void write_file(const char *name, const char *format, ...) CD_PRINTF(2, 3);

void need_program(const char *name);

/* Gives this process and its later children an empty folder there, or skips. */
void make_private(const char *folder);

#endif
