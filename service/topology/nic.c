/* SPDX-License-Identifier: Apache-2.0 */
/* RDMA NICs, as sysfs tells them. */
#include "service/topology/topology.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "service/topology/sysfs_text.h"
#include "shm/error.h"

struct path {
    char text[PATH_MAX];
};

/* A file of one short line. */
struct attribute {
    struct path path;
    char text[CORDEE_MAX_NIC_NAME + 1];
};

/* The entries of a folder, with mlx5_2 before mlx5_10. */
struct listing {
    struct dirent **entries;
    int count;
};

struct tally {
    const char *sysfs;
    cordee_nic *nic;
    char bond[CORDEE_MAX_NIC_NAME + 1]; /* whose speed has been counted */
};

/* A path that does not fit becomes "", which nothing opens. */
CD_PRINTF(1, 2) static struct path path_of(const char *format, ...)
{
    struct path path;
    va_list arguments;

    va_start(arguments, format);
    if (vsnprintf(path.text, sizeof(path.text), format, arguments) >= PATH_MAX)
        *path.text = '\0';
    va_end(arguments);
    return path;
}

static cordee_status read_attribute(const char *folder, const char *name, struct attribute *file)
{
    file->path = path_of("%s/%s", folder, name);

    int fd = open(file->path.text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, file->text, sizeof(file->text));
    cordee_status status =
        length < 0 ? cd_fail_errno("cannot read %s", file->path.text) : CORDEE_OK;

    if (fd >= 0)
        close(fd);
    CD_TRY(status);
    if (length == sizeof(file->text) || memchr(file->text, '\0', (size_t)length))
        return cd_invalid("%s is not one short line of text", file->path.text);
    while (length > 0 && isspace((unsigned char)file->text[length - 1]))
        length--;
    file->text[length] = '\0';
    for (char *at = file->text; *at; at++)
        if (*at < ' ' || *at > '~')
            return cd_invalid("%s is not one short line of text", file->path.text);
    return length ? CORDEE_OK : cd_invalid("%s is empty", file->path.text);
}

static cordee_status check_parsed(bool parsed, const struct attribute *file, const char *what)
{
    if (parsed)
        return CORDEE_OK;
    return cd_invalid("%s holds \"%s\", which is not %s", file->path.text, file->text, what);
}

static int is_device(const struct dirent *entry)
{
    return cd_is_device_name(entry->d_name);
}

static cordee_status list(const char *folder, struct listing *listing)
{
    int count = scandir(folder, &listing->entries, is_device, versionsort);

    if (count < 0)
        return cd_fail_errno("cannot list %s", folder);
    listing->count = count;
    return CORDEE_OK;
}

static void free_listing(struct listing *listing)
{
    for (int i = 0; i < listing->count; i++)
        free(listing->entries[i]);
    free(listing->entries);
}

/* Leaves net->text empty unless the port carries a bond. Only RoCE ports have a net device. */
static cordee_status find_bond(const struct tally *tally, const char *port, struct attribute *net)
{
    bool named = strstr(tally->nic->name, "bond");
    cordee_status status = read_attribute(port, "gid_attrs/ndevs/0", net);

    if (status != CORDEE_OK) {
        *net->text = '\0';
        return named ? status : CORDEE_OK;
    }
    CD_TRY(check_parsed(cd_is_device_name(net->text), net, "a net device"));
    if (!named && !strstr(net->text, "bond") &&
        access(path_of("%s/class/net/%s/bonding", tally->sysfs, net->text).text, F_OK) < 0)
        *net->text = '\0';
    return CORDEE_OK;
}

/* The port of a bond gives the rate of only one member. */
static cordee_status read_speed(struct tally *tally, const char *port, double *gbs)
{
    struct attribute net, file;

    CD_TRY(find_bond(tally, port, &net));
    if (!*net.text) {
        CD_TRY(read_attribute(port, "rate", &file));
        return check_parsed(cd_parse_port_rate(file.text, gbs), &file, "a rate");
    }
    if (!strcmp(net.text, tally->bond))
        return CORDEE_OK;
    memcpy(tally->bond, net.text, sizeof(tally->bond));
    CD_TRY(read_attribute(path_of("%s/class/net/%s", tally->sysfs, net.text).text, "speed", &file));
    return check_parsed(cd_parse_net_speed(file.text, gbs), &file, "a speed");
}

static cordee_status add_port(struct tally *tally, const char *ports, const char *number)
{
    struct path port = path_of("%s/%s", ports, number);
    cordee_nic *nic = tally->nic;
    struct attribute state;
    bool active = false;
    double gbs = 0;

    CD_TRY(read_attribute(port.text, "state", &state));
    CD_TRY(check_parsed(cd_parse_port_state(state.text, &active), &state, "a port's state"));
    if (active)
        CD_TRY(read_speed(tally, port.text, &gbs));
    else if (!*nic->reason)
        snprintf(nic->reason, sizeof(nic->reason), "port %.16s of %.63s is %.16s", number,
                 nic->name, state.text + strlen("1: "));
    nic->ports++;
    nic->active += active;
    nic->gbs += gbs;
    return CORDEE_OK;
}

static cordee_status add_ports(const char *sysfs, const char *folder, cordee_nic *nic)
{
    struct path ports = path_of("%s/ports", folder);
    struct tally tally = {.sysfs = sysfs, .nic = nic};
    struct listing listing = {0};
    cordee_status status = list(ports.text, &listing);

    for (int i = 0; i < listing.count && status == CORDEE_OK; i++)
        status = add_port(&tally, ports.text, listing.entries[i]->d_name);
    free_listing(&listing);
    return status == CORDEE_OK && !nic->ports ? cd_invalid("%s is empty", ports.text) : status;
}

static cordee_status read_model(const char *folder, cordee_nic *nic)
{
    struct attribute file;
    bool fast = false;

    CD_TRY(read_attribute(folder, "hca_type", &file));
    memcpy(nic->model, file.text, strlen(file.text) + 1);
    CD_TRY(
        check_parsed(cd_parse_hca_type(file.text, &fast), &file, "a model of a known generation"));
    nic->fast_atomics = fast;
    return CORDEE_OK;
}

/* For a NIC that is not there, or cannot be seen. The reason is cd_error(). */
static void answer_without(cordee_link_state state, cordee_nic *nic)
{
    bool unknown = state == CORDEE_LINK_UNKNOWN;

    *nic = (cordee_nic){.size = sizeof(*nic),
                        .state = state,
                        .gbs = unknown ? NAN : 0,
                        .fast_atomics = unknown ? -1 : 0};
    cd_copy_text(nic->reason, sizeof(nic->reason), cd_error());
    cd_copy_text(nic->atomics_reason, sizeof(nic->atomics_reason), unknown ? cd_error() : "");
}

static void read_listed(const char *sysfs, const char *name, cordee_nic *nic)
{
    struct path folder = path_of("%s/class/infiniband/%s", sysfs, name);

    *nic = (cordee_nic){.size = sizeof(*nic)};
    cd_copy_text(nic->name, sizeof(nic->name), name);
    if (add_ports(sysfs, folder.text, nic) == CORDEE_OK)
        nic->state = nic->active ? CORDEE_LINK_UP : CORDEE_LINK_DOWN;
    else
        answer_without(CORDEE_LINK_UNKNOWN, nic);

    cd_copy_text(nic->name, sizeof(nic->name), name);
    nic->fast_atomics = -1;
    cd_copy_text(nic->atomics_reason, sizeof(nic->atomics_reason),
                 read_model(folder.text, nic) == CORDEE_OK ? "" : cd_error());
}

/* The class is there only once an RDMA driver is loaded. No class at all means no sysfs. */
static cordee_status list_nics(const char *sysfs, struct listing *listing)
{
    struct path folder = path_of("%s/class/infiniband", sysfs);

    if (access(folder.text, F_OK) < 0 && errno == ENOENT &&
        access(path_of("%s/class", sysfs).text, F_OK) == 0)
        return CORDEE_OK;
    return list(folder.text, listing);
}

cordee_status cd_list_nics(const char *sysfs, char (*names)[CORDEE_MAX_NIC_NAME + 1], int capacity,
                           int *count)
{
    struct listing listing = {0};

    CD_TRY(list_nics(sysfs, &listing));
    for (int i = 0; i < listing.count && i < capacity; i++)
        cd_copy_text(names[i], sizeof(*names), listing.entries[i]->d_name);
    *count = listing.count;
    free_listing(&listing);
    return CORDEE_OK;
}

void cd_read_nic(const char *sysfs, const char *name, cordee_nic *nic)
{
    /* If none is up, "down" is the answer only when all are known to be. */
    static const int merit[] = {
        [CORDEE_LINK_DOWN] = 1, [CORDEE_LINK_UNKNOWN] = 2, [CORDEE_LINK_UP] = 3};
    struct listing listing = {0};
    cordee_nic candidate;

    if (list_nics(sysfs, &listing) != CORDEE_OK) {
        answer_without(CORDEE_LINK_UNKNOWN, nic);
        return;
    }
    cd_set_error("there is no RDMA NIC %s%sin %s/class/infiniband", name ? name : "",
                 name ? " " : "", sysfs);
    answer_without(CORDEE_LINK_NONE, nic);
    for (int i = 0; i < listing.count && nic->state != CORDEE_LINK_UP; i++) {
        if (name && strcmp(name, listing.entries[i]->d_name))
            continue;
        read_listed(sysfs, listing.entries[i]->d_name, &candidate);
        if (merit[candidate.state] > merit[nic->state])
            *nic = candidate;
    }
    free_listing(&listing);
}
