/* SPDX-License-Identifier: Apache-2.0 */
#include "tests/support/ranks.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shm/atomic.h"
#include "tests/support/verdict.h"

#define PATIENCE CORDEE_SECONDS(60)

/* This process's ranks that are not reaped yet, over all groups. */
static struct child {
    pid_t pid;
    int index;
} children[4 * CORDEE_MAX_RANKS];

static struct child *child_of(pid_t pid)
{
    for (size_t i = 0; i < COUNT_OF(children); i++)
        if (children[i].pid == pid)
            return &children[i];
    ck_abort_msg("too many ranks, or no such rank");
}

/* Other ends may be what the test is about. Assertions and sanitizers exit with 1. */
static bool is_crash(const siginfo_t *end)
{
    if (end->si_code == CLD_EXITED)
        return end->si_status == EXIT_FAILURE;
    return end->si_status == SIGSEGV || end->si_status == SIGBUS || end->si_status == SIGABRT ||
           end->si_status == SIGILL || end->si_status == SIGFPE;
}

static void pause_until(uint64_t deadline, const char *what)
{
    expect(cd_load(&verdict->outcome) == PASSED, "another process has ended the test");
    for (size_t i = 0; i < COUNT_OF(children); i++) {
        siginfo_t end = {0};

        if (children[i].pid)
            waitid(P_PID, (id_t)children[i].pid, &end, WEXITED | WNOHANG | WNOWAIT);
        expect(!end.si_pid || !is_crash(&end), "rank %d crashed, with %s %d", children[i].index,
               end.si_code == CLD_EXITED ? "status" : "signal", end.si_status);
    }
    expect(cd_now() < deadline, "waited a minute for %s", what);
    cd_sleep(CD_US(250));
}

void ranks_init(struct ranks *ranks, enum mode mode, int size, const cordee_options *base)
{
    *ranks = (struct ranks){.mode = mode, .size = size, .name = test_group_name()};
    if (base)
        ranks->options = *base;
    if (ranks->options.name)
        cd_copy_text(ranks->name.text, sizeof(ranks->name.text), ranks->options.name);
}

void ranks_spawn(struct ranks *ranks, int index, ranks_fn *body, void *context)
{
    cordee_options options = ranks->options;
    pid_t parent = getpid(), pid = fork();
    struct rank rank;

    expect(pid >= 0, "fork: %s", strerror(errno));
    if (pid > 0) {
        ranks->pids[index] = pid;
        *child_of(0) = (struct child){pid, index};
        return;
    }
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        _exit(EXIT_FAILURE);
    memset(children, 0, sizeof(children));
    verdict_speak_for(index);
    test_use_default_queues();
    options.name = ranks->name.text;
    rank_init(&rank, ranks->mode, index, ranks->size, &options);
    body(&rank, context);
    rank_leave(&rank);
    exit(EXIT_SUCCESS);
}

void ranks_start(struct ranks *ranks, enum mode mode, int size, const cordee_options *base,
                 ranks_fn *body, void *context)
{
    ranks_init(ranks, mode, size, base);
    for (int r = 0; r < size; r++)
        ranks_spawn(ranks, r, body, context);
}

static void signal_rank(const struct ranks *ranks, int index, int signal)
{
    expect(ranks->pids[index] > 0, "rank %d is not running", index);
    expect(kill(ranks->pids[index], signal) == 0, "rank %d: %s", index, strerror(errno));
}

static int await_change(struct ranks *ranks, int index, int flags, const char *what)
{
    uint64_t deadline = cd_now() + PATIENCE;
    int status = 0;

    expect(ranks->pids[index] > 0, "rank %d is not running", index);
    while (waitpid(ranks->pids[index], &status, WNOHANG | flags) <= 0)
        pause_until(deadline, what);
    return status;
}

int ranks_reap(struct ranks *ranks, int index)
{
    int status = await_change(ranks, index, 0, "a rank to end");

    child_of(ranks->pids[index])->pid = 0;
    ranks->pids[index] = 0;
    return status;
}

void ranks_kill(struct ranks *ranks, int index)
{
    signal_rank(ranks, index, SIGKILL);
    ranks_reap(ranks, index);
}

void ranks_stop(struct ranks *ranks, int index)
{
    int status;

    signal_rank(ranks, index, SIGSTOP);
    status = await_change(ranks, index, WUNTRACED, "a rank to stop");
    expect(WIFSTOPPED(status), "rank %d ended before it could be stopped", index);
}

void ranks_continue(struct ranks *ranks, int index)
{
    signal_rank(ranks, index, SIGCONT);
}

void ranks_finish(struct ranks *ranks)
{
    for (int r = 0; r < ranks->size; r++) {
        int status = ranks->pids[r] ? ranks_reap(ranks, r) : 0;

        expect(status == 0, "rank %d ended with %s %d", r, WIFEXITED(status) ? "status" : "signal",
               WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
    }
}

void note_post(uint32_t *note)
{
    cd_add(note, 1);
}

void note_await(const uint32_t *note, uint32_t count)
{
    uint64_t deadline = cd_now() + PATIENCE;

    while (cd_acquire(note) < count)
        pause_until(deadline, "a note");
}

void note_meet(uint32_t *note, uint32_t parties)
{
    note_await(note, (cd_add(note, 1) / parties + 1) * parties);
}
