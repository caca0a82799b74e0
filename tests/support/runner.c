/* SPDX-License-Identifier: Apache-2.0 */
/* The main() of every test binary: selects tests, runs each under Check, and counts. */
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/verdict.h"

/* As pytest has it. tests/run gives its patterns to every suite, and so expects this. */
#define EXIT_NO_MATCH 5
#define MAX_ARGUMENTS 1024

#define QUEUES "CUDA_DEVICE_MAX_CONNECTIONS"

static const char usage[] =
    "usage: %s [--host | --gpu] [--list] [--skip PATTERN]... [PATTERN]...\n"
    "Runs the tests whose name, FILE.TEST/MODE, contains a PATTERN, which may have wildcards.\n"
    "CORDEE_TEST_ONLY=host or gpu does as the flags do. CK_FORK=no runs tests in this process.\n"
    "A test's stderr is shown if it fails. A PATTERN that matches no name gives the status 5.\n";

struct selection {
    unsigned modes;
    bool list;
    int wanted_count, unwanted_count;
    const char *wanted[MAX_ARGUMENTS], *unwanted[MAX_ARGUMENTS];
    bool matched[MAX_ARGUMENTS]; /* which of those wanted are in some name */
};

static struct test *tests;
static bool has_chosen_queues;
static const struct test *current;
static int log_file = -1; /* the running test's stderr, if it has a process of its own */

const char *mode_name(enum mode mode)
{
    static const char *const names[MODE_COUNT] = {"host", "cuda-resident", "cuda-stream",
                                                  "cuda-graph", "cuda-device"};

    return names[mode];
}

void test_choose_queues(const char *count)
{
    has_chosen_queues = true;
    setenv(QUEUES, count, 1);
    setenv("SIMULATED_QUEUES", count, 1);
}

void test_use_default_queues(void)
{
    if (!has_chosen_queues)
        unsetenv(QUEUES);
}

/* Keeps source order, which constructors need not have. */
void test_register(struct test *test)
{
    struct test **link = &tests;

    for (; *link; link = &(*link)->next) {
        int order = strcmp((*link)->file, test->file);

        if (order > 0 || (order == 0 && (*link)->line > test->line))
            break;
    }
    test->next = *link;
    *link = test;
}

static void look_for_gpu(char *absence)
{
    int count = 0;

    if (cordee_device_count(&count) != CORDEE_OK)
        cd_copy_text(absence, CD_ERROR_SIZE, cordee_last_error());
    else if (count == 0)
        cd_copy_text(absence, CD_ERROR_SIZE, "there is no GPU");
}

/* Why GPU tests cannot run, or "". A child asks, since CUDA does not survive a fork. */
static const char *gpu_absence(bool forking)
{
    static char *absence;
    pid_t child;

    if (absence)
        return absence;
    absence = test_shared(CD_ERROR_SIZE);
    child = forking ? fork() : -1;
    if (child <= 0)
        look_for_gpu(absence);
    if (child == 0)
        _exit(EXIT_SUCCESS);
    if (child > 0)
        waitpid(child, NULL, 0);
    return absence;
}

static void enter(int mode)
{
    /* Check gives the test its own process group, which a signal to ours would miss. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (log_file >= 0)
        dup2(log_file, STDERR_FILENO);
    current->body((enum mode)mode);
}

static void judge(SRunner *runner)
{
    TestResult **results = srunner_results(runner);

    if (verdict->outcome == PASSED && tr_rtype(results[0]) != CK_PASS) {
        verdict->outcome = FAILED;
        snprintf(verdict->message, sizeof(verdict->message), "%s%s%s", tr_msg(results[0]),
                 *verdict->context ? "\n      in: " : "", verdict->context);
    }
    free(results);
}

static void open_log(void)
{
    log_file = memfd_create("stderr", MFD_CLOEXEC);
    if (log_file < 0 || fcntl(log_file, F_SETFL, O_APPEND)) {
        perror("memfd_create");
        exit(EXIT_FAILURE);
    }
}

static void close_log(bool show)
{
    FILE *log = log_file < 0 ? NULL : fdopen(log_file, "r");
    char *line = NULL;
    size_t size = 0;

    log_file = -1;
    if (!log)
        return;
    show = show && fseek(log, 0, SEEK_SET) == 0;
    while (show && getline(&line, &size, log) > 0)
        printf("      | %.*s\n", (int)strcspn(line, "\n"), line);
    free(line);
    fclose(log);
}

static enum outcome run(const struct test *test, enum mode mode, const char *name)
{
    static const char *const words[OUTCOME_COUNT] = {"ok", "FAIL", "skip"};
    const TTest entry = {test->name, enter, test->file, test->line};
    Suite *suite = suite_create(test->file);
    TCase *tcase = tcase_create(test->name);
    uint64_t start = cd_now();
    SRunner *runner;

    tcase_set_timeout(tcase, test->seconds);
    tcase_add_loop_test(tcase, &entry, mode, mode + 1);
    suite_add_tcase(suite, tcase);
    runner = srunner_create(suite);
    memset(verdict, 0, sizeof(*verdict));
    if (on_gpu(mode) && *gpu_absence(srunner_fork_status(runner) == CK_FORK)) {
        verdict->outcome = SKIPPED;
        cd_copy_text(verdict->message, sizeof(verdict->message), gpu_absence(true));
    } else {
        current = test;
        if (srunner_fork_status(runner) == CK_FORK)
            open_log();
        sandbox_open();
        srunner_run_all(runner, CK_SILENT);
        judge(runner);
        sandbox_close();
    }
    srunner_free(runner);

    printf("%-5s %s", words[verdict->outcome], name);
    if (verdict->outcome == SKIPPED)
        printf(": %.60s\n", verdict->message);
    else
        printf(" (%.2f s)\n", (double)(cd_now() - start) / 1e9);
    if (verdict->outcome == FAILED)
        printf("      %s\n", verdict->message);
    close_log(verdict->outcome == FAILED);
    return (enum outcome)verdict->outcome;
}

static bool matches(const char *name, const char *const *patterns, int count)
{
    for (int i = 0; i < count; i++) {
        char pattern[256];

        snprintf(pattern, sizeof(pattern), "*%s*", patterns[i]);
        if (fnmatch(pattern, name, 0) == 0)
            return true;
    }
    return false;
}

static bool narrow(struct selection *selection, const char *side)
{
    bool host = !strcmp(side, "host");

    selection->modes = host ? ON_HOST : EVERY_MODE & ~ON_HOST;
    return host || !strcmp(side, "gpu");
}

static bool parse(int argc, char **argv, struct selection *selection)
{
    const char *only = getenv("CORDEE_TEST_ONLY");

    if (argc > MAX_ARGUMENTS || (only && *only && !narrow(selection, only)))
        return false;
    for (int i = 1; i < argc; i++) {
        if (argv[i][0] != '-')
            selection->wanted[selection->wanted_count++] = argv[i];
        else if (!strcmp(argv[i], "--skip") && i + 1 < argc)
            selection->unwanted[selection->unwanted_count++] = argv[++i];
        else if (!strcmp(argv[i], "--list"))
            selection->list = true;
        else if (argv[i][1] != '-' || !narrow(selection, argv[i] + 2))
            return false;
    }
    return true;
}

static bool selects(struct selection *selection, enum mode mode, const char *name)
{
    for (int i = 0; i < selection->wanted_count; i++)
        selection->matched[i] |= matches(name, &selection->wanted[i], 1);
    return (selection->modes >> mode & 1) &&
           (!selection->wanted_count ||
            matches(name, selection->wanted, selection->wanted_count)) &&
           !matches(name, selection->unwanted, selection->unwanted_count);
}

int main(int argc, char **argv)
{
    struct selection selection = {.modes = EVERY_MODE};
    int counts[OUTCOME_COUNT] = {0};

    if (!parse(argc, argv, &selection)) {
        fprintf(stderr, usage, argv[0]);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    verdict = test_shared(sizeof(*verdict));
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    /* With the default of 8, a team's streams share hardware queues and wait behind each other. */
    setenv(QUEUES, "32", 1);
    /* Selecting is done here, so that what does not run is not counted. */
    unsetenv("CK_RUN_SUITE");
    unsetenv("CK_RUN_CASE");
    unsetenv("CK_INCLUDE_TAGS");

    for (const struct test *test = tests; test; test = test->next) {
        const char *slash = strrchr(test->file, '/'), *file = slash ? slash + 1 : test->file;

        for (enum mode mode = 0; mode < MODE_COUNT; mode++) {
            char name[256];

            snprintf(name, sizeof(name), "%.*s.%s/%s", (int)strcspn(file, "."), file, test->name,
                     mode_name(mode));
            if (!(test->modes >> mode & 1) || !selects(&selection, mode, name))
                continue;
            if (selection.list)
                puts(name);
            else
                counts[run(test, mode, name)]++;
        }
    }
    if (!selection.list)
        printf("%d passed, %d failed, %d skipped\n", counts[PASSED], counts[FAILED],
               counts[SKIPPED]);
    for (int i = 0; i < selection.wanted_count && !counts[FAILED]; i++)
        if (!selection.matched[i])
            return EXIT_NO_MATCH;
    return counts[FAILED] ? EXIT_FAILURE : EXIT_SUCCESS;
}
