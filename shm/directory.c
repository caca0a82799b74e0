/* SPDX-License-Identifier: Apache-2.0 */
#include "shm/directory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shm/clock.h"
#include "shm/error.h"
#include "shm/life.h"
#include "shm/names.h"
#include "shm/share.h"

#define PREFIX "cordee."

/* A region this young may belong to a set-up whose ranks have not taken their locks yet. */
#define INFANCY CORDEE_SECONDS(2)

struct path {
    char text[sizeof(CD_SHM_DIR PREFIX) + CORDEE_MAX_NAME + 16];
};

static struct path path_of(const struct cd_entry *entry)
{
    struct path path;

    snprintf(path.text, sizeof(path.text), CD_SHM_DIR "/" PREFIX "%u.%s%s", (unsigned)entry->uid,
             entry->name, entry->previous ? "~" : "");
    return path;
}

static int open_object(const struct cd_entry *entry, int flags)
{
    /* O_NONBLOCK, because anyone can leave a FIFO under such a name. */
    return shm_open(path_of(entry).text + strlen(CD_SHM_DIR), flags | O_NONBLOCK, 0600);
}

struct cd_entry cd_entry_of(const char *name)
{
    struct cd_entry entry = {.uid = geteuid()};

    cd_copy_text(entry.name, sizeof(entry.name), name);
    return entry;
}

static bool parse_entry(const char *file, struct cd_entry *entry)
{
    char *name;

    if (strncmp(file, PREFIX, strlen(PREFIX)) != 0)
        return false;
    entry->uid = (uid_t)strtoul(file + strlen(PREFIX), &name, 10);
    if (*name++ != '.')
        return false;
    size_t length = strcspn(name, "~");
    entry->previous = name[length] == '~';
    snprintf(entry->name, sizeof(entry->name), "%.*s", (int)length, name);
    return !strcmp(path_of(entry).text + sizeof(CD_SHM_DIR), file) &&
           cd_check_group_name("the name", entry->name) == CORDEE_OK;
}

void cd_directory_list(void (*visit)(const struct cd_entry *entry, void *context), void *context)
{
    DIR *directory = opendir(CD_SHM_DIR);
    struct cd_entry entry;

    if (!directory)
        return;
    for (struct dirent *file; (file = readdir(directory));)
        if (parse_entry(file->d_name, &entry))
            visit(&entry, context);
    closedir(directory);
}

cordee_status cd_directory_open_file(const struct cd_entry *entry, bool writable, int *fd)
{
    int opened = open_object(entry, writable ? O_RDWR : O_RDONLY);
    cordee_status status = CORDEE_OK;
    struct stat file;

    if (opened < 0 && errno == ENOENT)
        return cd_fail(CORDEE_AGAIN, "there is no group named %s", entry->name);
    if (opened < 0)
        return cd_fail_errno("cannot open %s", path_of(entry).text);
    if (fstat(opened, &file) < 0)
        status = cd_fail_errno("cannot examine %s", path_of(entry).text);
    else if (file.st_uid != entry->uid)
        status = cd_invalid("%s belongs to another user", path_of(entry).text);
    if (status == CORDEE_OK)
        *fd = opened;
    else
        close(opened);
    return status;
}

cordee_status cd_directory_open(const struct cd_entry *entry, bool writable,
                                struct cd_region *region)
{
    int fd;
    cordee_status status = cd_directory_open_file(entry, writable, &fd);

    if (status != CORDEE_OK)
        return status == CORDEE_AGAIN ? CORDEE_ERR_INVALID : status;
    return cd_region_map(fd, writable, region);
}

cordee_status cd_directory_probe(const struct cd_entry *entry, bool *lives)
{
    struct cd_region region = {0};

    CD_TRY(cd_directory_open(entry, false, &region));
    *lives = cd_region_lives(&region);
    cd_region_unmap(&region);
    return CORDEE_OK;
}

/* A region that cannot be read may be a newer release's, so only its locks can tell. */
static cordee_status check_unused(const struct cd_entry *entry)
{
    struct flock any = {.l_type = F_WRLCK};
    bool used;

    if (cd_directory_probe(entry, &used) != CORDEE_OK) {
        int fd = open_object(entry, O_RDONLY);

        if (fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
            return cd_fail_errno("cannot tell whether %s is in use", path_of(entry).text);
        used = fd >= 0 && fcntl(fd, F_OFD_GETLK, &any) == 0 && any.l_type != F_UNLCK;
        cd_close(&fd);
    }
    if (used)
        return cd_fail(CORDEE_ERR_REFUSED,
                       "a group named %s is already running; stop it or choose another name",
                       entry->name);
    return CORDEE_OK;
}

bool cd_directory_reclaim(const struct cd_entry *entry)
{
    return check_unused(entry) == CORDEE_OK && unlink(path_of(entry).text) == 0;
}

/* The newest dead regions met so far, newest first, with room for one that falls out. */
struct sweep {
    struct kept {
        struct cd_entry entry;
        uint64_t time;
    } kept[CD_KEPT_REGIONS + 1];
    int count;
};

static void sweep_entry(const struct cd_entry *entry, void *context)
{
    struct sweep *sweep = context;
    struct stat file;

    if (entry->uid != geteuid() || lstat(path_of(entry).text, &file) < 0 ||
        check_unused(entry) != CORDEE_OK)
        return;
    uint64_t time = CORDEE_SECONDS((uint64_t)file.st_mtim.tv_sec) + (uint64_t)file.st_mtim.tv_nsec;
    int at = sweep->count++;
    for (; at > 0 && sweep->kept[at - 1].time < time; at--)
        sweep->kept[at] = sweep->kept[at - 1];
    sweep->kept[at] = (struct kept){*entry, time};
    if (sweep->count > CD_KEPT_REGIONS) {
        const struct kept *oldest = &sweep->kept[--sweep->count];

        if (cd_since(oldest->time, cd_wall_now()) > INFANCY)
            cd_directory_reclaim(&oldest->entry);
    }
}

cordee_status cd_directory_create(const struct cd_header *terms, struct cd_region *region)
{
    struct cd_entry entry = cd_entry_of(terms->name), previous = entry;
    struct sweep sweep = {0};

    CD_TRY(check_unused(&entry));
    previous.previous = true;
    rename(path_of(&entry).text, path_of(&previous).text);
    cd_directory_list(sweep_entry, &sweep);

    int fd = open_object(&entry, O_RDWR | O_CREAT | O_EXCL);
    if (fd < 0)
        return cd_fail_errno("cannot create %s", path_of(&entry).text);
    cordee_status status = cd_region_format(fd, terms, region);
    if (status != CORDEE_OK)
        unlink(path_of(&entry).text);
    return status;
}

void cd_directory_remove(const struct cd_region *region)
{
    struct cd_entry entry = cd_entry_of(region->header->name);
    struct path path = path_of(&entry);
    struct stat mine, named;

    if (fstat(region->fd, &mine) == 0 && lstat(path.text, &named) == 0 &&
        mine.st_dev == named.st_dev && mine.st_ino == named.st_ino)
        unlink(path.text);
}
