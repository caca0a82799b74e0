/* SPDX-License-Identifier: Apache-2.0 */
#include "tests/cli/program.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/links.h"

#define NOT_FOUND 127

static _Noreturn void become(const struct program *program, const char *bin)
{
    char path[3 * PATH_MAX];
    const char *inherited = getenv("PATH");

    snprintf(path, sizeof(path), "%s%s:%s:%s", bin, uses_pcie() ? "pcie" : "", bin,
             inherited ? inherited : "/usr/bin:/bin");
    setenv("PATH", path, 1);
    setenv("TMPDIR", test_directory(), 1);
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* Whatever started the tests may have left these ignored. */
    signal(SIGINT, SIG_DFL);
    signal(SIGHUP, SIG_DFL);
    dup2(program->out_fd, STDOUT_FILENO);
    dup2(program->err_fd, STDERR_FILENO);
    execl("/bin/sh", "sh", "-c", program->command, NULL);
    _exit(NOT_FOUND);
}

/* Two memfds take the output, since a pipe would need reading while the program runs. */
static int capture(void)
{
    int fd = memfd_create("output", MFD_CLOEXEC);

    expect(fd >= 0 && fcntl(fd, F_SETFL, O_APPEND) == 0, "memfd: %s", strerror(errno));
    return fd;
}

static void launch(struct program *program)
{
    char bin[PATH_MAX];

    test_sibling("", bin);
    program->out_fd = capture();
    program->err_fd = capture();
    program->pid = fork();
    expect(program->pid >= 0, "fork: %s", strerror(errno));
    if (program->pid > 0)
        return;
    test_use_default_queues();
    become(program, bin);
}

static void read_output(int fd, char *text, size_t size)
{
    ssize_t length = pread(fd, text, size - 1, 0);

    text[length > 0 ? length : 0] = '\0';
}

/* Returns whether the program has ended. */
static bool collect(struct program *program, int flags)
{
    int status;
    bool ended = waitpid(program->pid, &status, flags) > 0;

    read_output(program->out_fd, program->out, sizeof(program->out));
    read_output(program->err_fd, program->err, sizeof(program->err));
    if (ended) {
        program->status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
        close(program->out_fd);
        close(program->err_fd);
    }
    return ended;
}

struct program *program_start(const char *format, ...)
{
    static struct program program;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(program.command, sizeof(program.command), format, arguments);
    va_end(arguments);
    test_context("%s", program.command);
    launch(&program);
    return &program;
}

void program_await(struct program *program, const char *text)
{
    do {
        cd_sleep(CORDEE_MS(2));
        expect(!collect(program, WNOHANG), "it ended early: %.1500s", program->err);
    } while (!strstr(program->out, text));
}

struct program *program_finish(struct program *program, int status)
{
    collect(program, 0);
    expect(program->status == status, "it exited with %d, not %d:\n%.1500s%.1500s", program->status,
           status, program->err, program->out);
    return program;
}

void expect_json(const struct program *program, const char *filter)
{
    static struct program jq;

    setenv("JSON", program->out, 1);
    setenv("FILTER", filter, 1);
    snprintf(jq.command, sizeof(jq.command), "printf %%s \"$JSON\" | jq \"$FILTER\"");
    launch(&jq);
    collect(&jq, 0);
    if (jq.status == NOT_FOUND)
        test_skip("jq is not installed");
    expect(strcmp(jq.out, "true\n") == 0, "%s\ngives %.500s%.500sfor %.2000s", filter, jq.out,
           jq.err, program->out);
}

const char *backend_of(enum mode mode)
{
    return on_gpu(mode) ? "cuda" : "host";
}
