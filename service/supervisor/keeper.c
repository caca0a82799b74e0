/* SPDX-License-Identifier: Apache-2.0 */
#include "service/supervisor/keeper.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shm/clock.h"

/*
 * The only signal that a keeper heeds, so one that systemd sends to the whole unit is not passed on
 * twice. With a value, it names a signal to pass on. Without, it means to kill everything.
 */
#define ORDER SIGRTMIN
#define PARTING 0x100

/* How long the supervisor spends on a killed keeper's leavings. */
#define STRAY_LIMIT CORDEE_SECONDS(1)

/* Kills the children that are not keepers, and reaps those that are dead. Says if it saw any. */
static bool kill_children(const struct cd_keeper *spared, int count)
{
    DIR *processes = opendir("/proc");
    bool found = false;

    for (struct dirent *file; processes && (file = readdir(processes));) {
        pid_t pid = (pid_t)strtol(file->d_name, NULL, 10);
        bool wanted = pid > 0;

        for (int i = 0; i < count; i++)
            wanted &= pid != spared[i].self;
        /* Only a child can be waited for, and its id cannot be reused until it has been. */
        pid_t reaped = wanted ? waitpid(pid, NULL, WNOHANG) : -1;
        if (reaped == 0)
            kill(pid, SIGKILL);
        found |= reaped >= 0;
    }
    if (processes)
        closedir(processes);
    return found;
}

static _Noreturn void become_rank(struct cd_keeper *keeper, const struct cd_launch *launch,
                                  pid_t parent)
{
    sigset_t none;

    setpgid(0, 0);
    /* The keeper may have ended before the request took effect. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        _exit(EXIT_FAILURE);
    launch->prepare(launch->context);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execvp(launch->command[0], launch->command);
    keeper->start_error = errno;
    _exit(EXIT_FAILURE);
}

/* Returns when the rank has ended, or is to be killed. */
static void attend(struct cd_keeper *keeper, pid_t rank)
{
    bool ended = false, parting = false;
    siginfo_t order;
    sigset_t heeded;
    int status;

    sigemptyset(&heeded);
    sigaddset(&heeded, SIGCHLD);
    sigaddset(&heeded, ORDER);
    /* A shell dies of SIGTERM at once, while the server that it started is still tidying up. */
    while (!ended || (parting && kill(-rank, 0) == 0)) {
        if (sigwaitinfo(&heeded, &order) == ORDER) {
            if (order.si_code != SI_QUEUE)
                return;
            parting |= order.si_value.sival_int & PARTING;
            kill(-rank, order.si_value.sival_int & ~PARTING);
            if (order.si_value.sival_int & PARTING)
                kill(-rank, SIGCONT);
        }
        for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
            keeper->wait_status = child == rank ? status : keeper->wait_status;
            ended |= child == rank;
        }
    }
}

static _Noreturn void keep(struct cd_keeper *keeper, const struct cd_launch *launch, pid_t parent)
{
    pid_t self = getpid();

    /* Out of reach of the terminal, and of whoever kills the supervisor by group or by name. */
    setsid();
    prctl(PR_SET_NAME, "rank-keeper");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (prctl(PR_SET_PDEATHSIG, ORDER) != 0 || getppid() != parent)
        _exit(EXIT_FAILURE);
    for (size_t i = 0; i < sizeof(launch->private_fds) / sizeof(int); i++)
        close(launch->private_fds[i]);

    pid_t rank = fork();
    if (rank == 0)
        become_rank(keeper, launch, self);
    if (rank < 0) {
        keeper->start_error = errno;
        _exit(EXIT_FAILURE);
    }
    setpgid(rank, rank); /* here too, so that the group is there for the first order */
    keeper->rank = rank;
    attend(keeper, rank);

    kill(-rank, SIGKILL);
    for (uint64_t pause = CD_US(100);; pause = cd_min(2 * pause, CORDEE_MS(20))) {
        pid_t child;

        while ((child = waitpid(-1, NULL, WNOHANG)) > 0)
            continue;
        if (child < 0)
            _exit(EXIT_SUCCESS);
        kill_children(NULL, 0);
        cd_sleep(pause);
    }
}

void cd_keeper_start(struct cd_keeper *keeper, const struct cd_launch *launch)
{
    pid_t parent = getpid();
    sigset_t all, before;

    /* Unless the keeper sees the rank end by itself, it was killed. */
    *keeper = (struct cd_keeper){.wait_status = W_EXITCODE(0, SIGKILL)};
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    pid_t child = fork();
    if (child == 0)
        keep(keeper, launch, parent);
    if (child < 0)
        keeper->start_error = errno;
    else
        keeper->self = child;
    sigprocmask(SIG_SETMASK, &before, NULL);
}

void cd_keeper_signal(const struct cd_keeper *keeper, int signal, bool parting)
{
    if (keeper->self)
        sigqueue(keeper->self, ORDER, (union sigval){signal | (parting ? PARTING : 0)});
}

void cd_keeper_kill(const struct cd_keeper *keeper)
{
    if (!keeper->self)
        return;
    kill(keeper->self, ORDER);
    kill(keeper->self, SIGCONT);
}

void cd_keepers_reap(struct cd_keeper *keepers, int count)
{
    bool strays = false;
    int status;

    for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (int i = 0; i < count; i++) {
            if (keepers[i].self == child) {
                keepers[i].self = 0;
                strays |= WIFSIGNALED(status);
            }
        }
    }
    /* Only then: as PID 1, this process also inherits children that are none of its business. */
    for (uint64_t deadline = cd_now() + STRAY_LIMIT;
         strays && kill_children(keepers, count) && cd_now() < deadline;)
        cd_sleep(CORDEE_MS(1));
}
