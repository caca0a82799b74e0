/* SPDX-License-Identifier: Apache-2.0 */
/* A test's private environment, folder and group names. */
#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shm/atomic.h"
#include "shm/directory.h"
#include "tests/support/verdict.h"

/* Short, and not under $TMPDIR, because a socket's path has only 108 bytes. */
#define TEMPLATE "/tmp/cordee-test-XXXXXX"

static char directory[sizeof(TEMPLATE)];
static char prefix[16];
static uint32_t *names_given;

static void clear_environment(void)
{
    static const char *const prefixes[] = {"CORDEE_", "LOCAL_",        "OMPI_",
                                           "SLURM_",  "NOTIFY_SOCKET", "WATCHDOG_"};

    for (size_t i = 0; environ[i];) {
        char name[256];
        bool ours = false;

        snprintf(name, sizeof(name), "%.*s", (int)strcspn(environ[i], "="), environ[i]);
        for (size_t p = 0; p < COUNT_OF(prefixes); p++)
            ours |= !strncmp(name, prefixes[p], strlen(prefixes[p]));
        if (ours && strncmp(name, "CORDEE_TEST_", strlen("CORDEE_TEST_")) != 0 && getenv(name))
            unsetenv(name);
        else
            i++;
    }
}

void sandbox_open(void)
{
    if (!names_given)
        names_given = test_shared(sizeof(*names_given));
    memcpy(directory, TEMPLATE, sizeof(directory));
    if (!mkdtemp(directory)) {
        perror(TEMPLATE);
        exit(EXIT_FAILURE);
    }
    snprintf(prefix, sizeof(prefix), "test-%s-", strrchr(directory, '-') + 1);
    clear_environment();
    setenv("CORDEE_RUNTIME_DIR", directory, 1);
}

static void reclaim(const struct cd_entry *entry, void *context)
{
    int *held = context;

    if (!strncmp(entry->name, prefix, strlen(prefix)) && !cd_directory_reclaim(entry))
        ++*held;
}

static int remove_file(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    remove(path);
    return 0;
}

void sandbox_close(void)
{
    uint64_t deadline = cd_now() + CORDEE_SECONDS(5);
    int held = 0;
    pid_t child;

    /* Check has killed the test's process group. Its members hold their regions until they end. */
    while ((child = waitpid(-1, NULL, WNOHANG)) >= 0 && cd_now() < deadline)
        if (child == 0)
            cd_sleep(CORDEE_MS(1));
    cd_directory_list(reclaim, &held);
    if (held)
        printf("      %d regions named %s* are still held\n", held, prefix);
    nftw(directory, remove_file, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

struct group_name test_group_name(void)
{
    struct group_name name;

    snprintf(name.text, sizeof(name.text), "%s%u", prefix, cd_add(names_given, 1));
    return name;
}

const char *test_directory(void)
{
    return directory;
}

void test_sibling(const char *name, char path[PATH_MAX])
{
    char self[PATH_MAX];

    expect(realpath("/proc/self/exe", self), "/proc/self/exe: %s", strerror(errno));
    *strrchr(self, '/') = '\0';
    expect(snprintf(path, PATH_MAX, "%s/%s", self, name) < PATH_MAX, "the path is too long");
}
