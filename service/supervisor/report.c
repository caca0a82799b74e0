/* SPDX-License-Identifier: Apache-2.0 */
/* Version 1 is a preamble, then a region of format 1 with each port cut off before its ring. */
#include "service/supervisor/report.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shm/atomic.h"
#include "shm/clock.h"
#include "shm/error.h"

#define MAGIC "cordee report\n"
#define VERSION 1

/* The time comes first, so that names sort by age. */
#define NAME_FORMAT "%s/%s.%03uZ-%s.cordee"
#define NAME_PATTERN "????????T??????.???Z-*.cordee"

struct preamble {
    char magic[16];
    uint32_t version;
    uint32_t size;
    struct cd_sighting seen;
};

static_assert(CD_FORMAT_VERSION == 1 && sizeof(struct preamble) == 1608,
              "reports outlive releases: raise VERSION, and convert the older ones on loading");

static cordee_status write_report(const struct cd_snapshot *snapshot, int fd)
{
    const struct cd_region *region = &snapshot->region;
    const struct cd_port *ports = cd_port(region, 0, 0);
    struct preamble preamble = {MAGIC, VERSION, sizeof(preamble), snapshot->seen};
    FILE *file = fdopen(fd, "w");

    if (!file) {
        close(fd);
        return cd_fail_errno("cannot write a report");
    }
    fwrite(&preamble, sizeof(preamble), 1, file);
    fwrite(region->header, (size_t)((const char *)ports - (const char *)region->header), 1, file);
    for (int port = 0; port < region->world_size * region->channels; port++)
        fwrite(&ports[port], CD_PORT_KEPT, 1, file);
    bool failed = ferror(file);
    return fclose(file) != 0 || failed ? cd_fail_errno("cannot write a report") : CORDEE_OK;
}

static int is_report(const struct dirent *file)
{
    return fnmatch(NAME_PATTERN, file->d_name, 0) == 0;
}

/* Leaves room for one more. */
static void prune(const char *folder)
{
    struct dirent **files = NULL;
    int count = scandir(folder, &files, is_report, alphasort);

    for (int i = 0; i < count; i++) {
        char path[PATH_MAX];

        if (i <= count - CD_KEPT_REPORTS &&
            snprintf(path, sizeof(path), "%s/%s", folder, files[i]->d_name) < PATH_MAX)
            unlink(path);
        free(files[i]);
    }
    free(files);
}

cordee_status cd_report_save(const struct cd_snapshot *snapshot, const char *folder,
                             char path[PATH_MAX])
{
    struct timespec wall = cd_timespec(snapshot->seen.taken_wall);
    char draft[PATH_MAX], name[PATH_MAX], stamp[32];

    strftime(stamp, sizeof(stamp), "%Y%m%dT%H%M%S", gmtime_r(&wall.tv_sec, &(struct tm){0}));
    if (snprintf(draft, PATH_MAX, "%s/.draft-XXXXXX", folder) >= PATH_MAX ||
        snprintf(name, PATH_MAX, NAME_FORMAT, folder, stamp, (unsigned)(wall.tv_nsec / 1000000),
                 snapshot->region.header->name) >= PATH_MAX)
        return cd_invalid("the path of the report folder is too long");
    if (!*path)
        prune(folder);
    int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return cd_fail_errno("cannot write a report in %s", folder);
    cordee_status status = write_report(snapshot, fd);
    if (status == CORDEE_OK && rename(draft, *path ? path : name) < 0)
        status = cd_fail_errno("cannot name a report in %s", folder);
    if (status != CORDEE_OK)
        unlink(draft);
    else if (!*path)
        memcpy(path, name, PATH_MAX);
    return status;
}

static cordee_status read_report(int fd, struct cd_snapshot *snapshot)
{
    struct preamble preamble = {0};
    ssize_t got = pread(fd, &preamble, sizeof(preamble), 0);

    if (memcmp(preamble.magic, MAGIC, sizeof(MAGIC)) != 0)
        return cd_snapshot_take(fd, CD_DEPTH_PORTS, snapshot);
    if (preamble.version > VERSION)
        return cd_fail(CORDEE_ERR_UNSUPPORTED,
                       "the report has version %u, and this build reads versions up to %d",
                       preamble.version, VERSION);
    if (got != sizeof(preamble) || preamble.version == 0 || preamble.size != sizeof(preamble))
        return cd_invalid("the report is truncated or damaged");
    CD_TRY(cd_snapshot_read(fd, sizeof(preamble), CD_PORT_KEPT, CD_DEPTH_PORTS, snapshot));
    snapshot->seen = preamble.seen;
    snapshot->seen.living &= cd_all_ranks(snapshot->region.world_size);
    snapshot->seen.note[sizeof(preamble.seen.note) - 1] = '\0';
    return CORDEE_OK;
}

cordee_status cd_report_load(const char *path, struct cd_snapshot *snapshot)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    if (fd < 0)
        return cd_fail_errno("cannot open %s", path);
    cordee_status status = read_report(fd, snapshot);
    close(fd);
    return status == CORDEE_OK ? CORDEE_OK : cd_fail(status, "%s: %s", path, cd_error());
}
