/* SPDX-License-Identifier: Apache-2.0 */
#include "api/nccl/roll.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "service/rundir.h"
#include "shm/atomic.h"
#include "shm/clock.h"

#define PATIENCE CORDEE_SECONDS(1)
#define TURNED_TO_NCCL (UINT32_C(1) << 31)

static cordee_status map(struct cn_roll *roll)
{
    int fd = open(roll->path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    void *word = MAP_FAILED;

    if (fd < 0)
        return cd_fail_errno("cannot open %s", roll->path);
    if (!(errno = posix_fallocate(fd, 0, sizeof(*roll->word))))
        word = mmap(NULL, sizeof(*roll->word), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    cordee_status status =
        word == MAP_FAILED ? cd_fail_errno("cannot map %s", roll->path) : CORDEE_OK;
    close(fd);
    roll->word = status == CORDEE_OK ? word : NULL;
    return status;
}

ncclResult_t cn_roll_sign(struct cn_roll *roll, const struct cn_identity *identity)
{
    char directory[PATH_MAX];
    int fd;

    CN_TRY(cn_helper_result(cd_rundir_path(NULL, directory)));
    CN_TRY(cn_helper_result(cd_rundir_open(directory, &fd)));
    close(fd);
    /* The host is in the name in case several mount one directory. */
    snprintf(roll->path, sizeof(roll->path), "%s/%016" PRIx64 ".roll", directory,
             cn_identity_derive(*identity, cn_host()).key);
    CN_TRY(cn_helper_result(map(roll)));
    cd_add(roll->word, 1);
    return ncclSuccess;
}

bool cn_roll_fills(const struct cn_roll *roll, int ranks)
{
    for (uint64_t deadline = cd_now() + PATIENCE;; cd_sleep(CORDEE_MS(1))) {
        uint32_t word = cd_acquire(roll->word);

        if (word & TURNED_TO_NCCL)
            return false;
        if (word >= (uint32_t)ranks)
            return true;
        /* This fails if the last rank has just signed, and so has not seen the flag. */
        if (cd_now() > deadline)
            cd_cas(roll->word, &word, word | TURNED_TO_NCCL);
    }
}

bool cn_roll_is_full(const struct cn_roll *roll, int ranks)
{
    return roll->word && (cd_acquire(roll->word) & ~TURNED_TO_NCCL) >= (uint32_t)ranks;
}

void cn_roll_close(struct cn_roll *roll)
{
    if (!roll->word)
        return;
    unlink(roll->path);
    munmap(roll->word, sizeof(*roll->word));
    roll->word = NULL;
}
