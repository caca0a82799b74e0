/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Declaring tests. A test registers itself, and the harness supplies main():
 *
 *     TEST(empty_name_is_refused) { ... }
 *     TEST_IN(EVERY_DRIVER, sum_is_right) { ... uses `mode` ... }
 *
 * Each runs once per mode, as a Check case in a process of its own, with no CORDEE_* variable set
 * but a private CORDEE_RUNTIME_DIR. Its processes, files and regions are removed afterwards. Any of
 * Check's assertions may be used, in threads and forked ranks too; the first to fail is reported.
 */
#ifndef CORDEE_TESTS_SUPPORT_TEST_H
#define CORDEE_TESTS_SUPPORT_TEST_H

#include <check.h>
#include <limits.h>
#include <stdbool.h>

#include "cordee.h"
#include "shm/clock.h"
#include "shm/error.h"

#define COUNT_OF(array) (sizeof(array) / sizeof(*(array)))

/* A backend, and a way to drive it. */
enum mode {
    MODE_HOST,
    MODE_RESIDENT,
    MODE_STREAM,
    MODE_GRAPH, /* the stream driver, captured and replayed */
    MODE_DEVICE,
    MODE_COUNT,
};

/* Sets of modes. */
enum {
    ON_HOST = 1 << MODE_HOST,
    ON_RESIDENT = 1 << MODE_RESIDENT,
    ON_STREAM = 1 << MODE_STREAM,
    ON_GRAPH = 1 << MODE_GRAPH,
    ON_DEVICE = 1 << MODE_DEVICE,
    BOTH_BACKENDS = ON_HOST | ON_RESIDENT,
    EVERY_DRIVER = ON_HOST | ON_RESIDENT | ON_STREAM | ON_GRAPH, /* that the C API offers */
    EVERY_MODE = EVERY_DRIVER | ON_DEVICE,
};

const char *mode_name(enum mode mode);

static inline bool on_gpu(enum mode mode)
{
    return mode != MODE_HOST;
}

struct test {
    const char *name;
    const char *file;
    int line;
    unsigned modes;
    int seconds; /* the outer limit, which CK_TIMEOUT_MULTIPLIER scales */
    void (*body)(enum mode mode);
    struct test *next;
};

void test_register(struct test *test);

#define TEST_WITHIN(seconds, modes, name)                                                          \
    static void test_##name(enum mode mode);                                                       \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        static struct test test = {#name, __FILE__, __LINE__, modes, seconds, test_##name, NULL};  \
        test_register(&test);                                                                      \
    }                                                                                              \
    static void test_##name(enum mode mode __attribute__((unused)))

#define TEST_IN(modes, name) TEST_WITHIN(90, modes, name)
#define TEST(name) TEST_IN(ON_HOST, name)

/* Ends the test, from any of its processes, and counts it as skipped. */
_Noreturn void test_skip(const char *format, ...) CD_PRINTF(1, 2);

/* Says what this process does now. It is shown with a failure, and after a crash or a hang. */
void test_context(const char *format, ...) CD_PRINTF(1, 2);

/* As ck_assert_msg(), but it costs nothing when it holds, so it suits inner loops. */
#define expect(condition, ...) ((condition) ? (void)0 : ck_abort_msg(__VA_ARGS__))

/* Polls a condition, for at most a minute. */
#define eventually(condition)                                                                      \
    for (uint64_t began = cd_now(); !(condition); cd_sleep(CD_US(500)))                            \
    expect(cd_now() - began < CORDEE_SECONDS(60), "waited a minute until %s", #condition)

#define expect_status(call, wanted) test_status(__FILE__, __LINE__, #call, call, wanted)
#define expect_ok(call) test_status(__FILE__, __LINE__, #call, call, CORDEE_OK)
void test_status(const char *file, int line, const char *call, cordee_status status,
                 cordee_status wanted);

#define expect_contains(text, part) test_contains(__FILE__, __LINE__, text, part)
void test_contains(const char *file, int line, const char *text, const char *part);

struct group_name {
    char text[CORDEE_MAX_NAME + 1];
};

/* A name that no other group has. Regions whose names begin with it are removed after the test. */
struct group_name test_group_name(void);

/* The test's private folder, which is also its runtime directory. */
const char *test_directory(void);

/* The hardware queues of every process that starts CUDA from now on, real or simulated. */
void test_choose_queues(const char *count);

/* Unless the test has chosen, a process of one rank gets a user's 8, and CUDA starts sooner. */
void test_use_default_queues(void);

/* Writes the path of a file, given relative to the folder of the running binary. */
void test_sibling(const char *name, char path[PATH_MAX]);

/* Zeroed memory that processes forked afterwards share. It lasts as long as the process. */
void *test_shared(size_t bytes);

/* Zeroed heap memory, or a failure. */
void *test_alloc(size_t bytes);

#endif
