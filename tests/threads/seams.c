/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What ThreadSanitizer needs in order to see what happens.
 *
 * Each rank maps the control region and its peers' scratch for itself. ThreadSanitizer knows memory
 * by its address, and would see no rank touch another's. So here a file has one address for all.
 */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "tests/support/test.h"

__typeof__(mmap) __real_mmap, __wrap_mmap;
__typeof__(munmap) __real_munmap, __wrap_munmap;
__typeof__(pthread_clockjoin_np) __wrap_pthread_clockjoin_np;

static struct mapping {
    dev_t device;
    ino_t inode;
    size_t bytes;
    void *address;
    int users;
} mappings[256];

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* The file's mapping, or else an unused entry. */
static struct mapping *find(const struct stat *file, size_t bytes)
{
    struct mapping *unused = NULL;

    for (struct mapping *each = mappings; each < mappings + COUNT_OF(mappings); each++) {
        if (!each->users)
            unused = each;
        else if (each->device == file->st_dev && each->inode == file->st_ino &&
                 each->bytes == bytes)
            return each;
    }
    ck_assert_ptr_nonnull(unused);
    return unused;
}

void *__wrap_mmap(void *hint, size_t bytes, int protection, int flags, int fd, off_t offset)
{
    struct stat file;

    if (hint || offset || flags != MAP_SHARED || !(protection & PROT_WRITE) || fstat(fd, &file))
        return __real_mmap(hint, bytes, protection, flags, fd, offset);
    pthread_mutex_lock(&mutex);

    struct mapping *mapping = find(&file, bytes);
    void *address =
        mapping->users ? mapping->address : __real_mmap(NULL, bytes, protection, flags, fd, 0);

    if (address != MAP_FAILED)
        *mapping = (struct mapping){file.st_dev, file.st_ino, bytes, address, mapping->users + 1};
    pthread_mutex_unlock(&mutex);
    return address;
}

int __wrap_munmap(void *address, size_t bytes)
{
    bool used = false;

    pthread_mutex_lock(&mutex);
    for (struct mapping *each = mappings; each < mappings + COUNT_OF(mappings); each++)
        if (each->users && each->address == address)
            used = --each->users;
    pthread_mutex_unlock(&mutex);
    return used ? 0 : __real_munmap(address, bytes);
}

/* It does not know this kind of join, and no thread here gets stuck. */
int __wrap_pthread_clockjoin_np(pthread_t thread, void **result, clockid_t clock,
                                const struct timespec *deadline)
{
    (void)clock, (void)deadline;
    return pthread_join(thread, result);
}
