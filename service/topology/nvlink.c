/* SPDX-License-Identifier: Apache-2.0 */
/* NVLink, as NVML tells it: the speed of one GPU's links, and which GPUs they join. */
#include "service/topology/topology.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "kernels/backend.h"
#include "service/topology/nvml.h"

/* Over a hundred times any link's speed, so a larger figure is a marker or garbage. */
#define MAX_MBS 10000000

static bool is_absent(int result)
{
    return result == CD_NVML_NOT_SUPPORTED || result == CD_NVML_INVALID_ARGUMENT;
}

/* Only the field tells a link that sleeps until there is traffic, and only newer GPUs have it. */
static int read_state(const struct cd_nvml *nvml, void *device, unsigned link, uint64_t *state)
{
    unsigned active = 0;
    int result = cd_nvml_field(nvml, device, CD_NVML_FIELD_LINK_STATE, link, state);

    if (!is_absent(result))
        return result;
    result = nvml->nvmlDeviceGetNvLinkState(device, link, &active);
    *state = active;
    return result;
}

static cordee_status read_speed(const struct cd_nvml *nvml, void *device, unsigned link,
                                uint64_t *mbs)
{
    int result = cd_nvml_field(nvml, device, CD_NVML_FIELD_LINK_SPEED, link, mbs);

    if (is_absent(result) || (!result && !*mbs))
        result = cd_nvml_field(nvml, device, CD_NVML_FIELD_COMMON_SPEED, 0, mbs);
    CD_TRY(cd_nvml_status(nvml, result, "the query of a link's speed"));
    if (!*mbs || *mbs > MAX_MBS)
        return cd_fail(CORDEE_ERR_CUDA, "NVML gives active link %u a speed of %llu MB/s", link,
                       (unsigned long long)*mbs);
    return CORDEE_OK;
}

static cordee_status add_link(const struct cd_nvml *nvml, void *device, unsigned link,
                              cordee_nvlink *nvlink)
{
    uint64_t state = 0, mbs = 0;
    int result = read_state(nvml, device, link, &state);

    if (is_absent(result))
        return CORDEE_OK;
    CD_TRY(cd_nvml_status(nvml, result, "the query of a link's state"));
    if (state > CD_NVML_LINK_TRAFFIC_DISABLED)
        return cd_fail(CORDEE_ERR_CUDA, "NVML gives link %u the unknown state %llu", link,
                       (unsigned long long)state);
    nvlink->links++;
    if (state != CD_NVML_LINK_ACTIVE && state != CD_NVML_LINK_ASLEEP)
        return CORDEE_OK;
    CD_TRY(read_speed(nvml, device, link, &mbs));
    nvlink->active++;
    nvlink->gbs += (double)mbs / 1000;
    return CORDEE_OK;
}

static cordee_status add_links(const struct cd_nvml *nvml, const char *uuid, cordee_nvlink *nvlink)
{
    uint64_t count = CD_NVML_MAX_LINKS;
    void *device;

    CD_TRY(cd_nvml_find(nvml, uuid, &device));
    if (cd_nvml_is_mig(nvml, device)) {
        snprintf(nvlink->reason, sizeof(nvlink->reason), "%s is in MIG mode, which has no NVLink",
                 uuid);
        return CORDEE_OK;
    }
    int result = cd_nvml_field(nvml, device, CD_NVML_FIELD_LINK_COUNT, 0, &count);
    if (!is_absent(result))
        CD_TRY(cd_nvml_status(nvml, result, "the query of the number of links"));
    if (count > UINT8_MAX)
        return cd_fail(CORDEE_ERR_CUDA, "NVML counts %llu links", (unsigned long long)count);
    for (unsigned link = 0; link < count; link++)
        CD_TRY(add_link(nvml, device, link, nvlink));

    if (!nvlink->links && !result && count)
        return cd_fail(CORDEE_ERR_CUDA, "NVML counts %u links, and gives the state of none",
                       (unsigned)count);
    if (!nvlink->links)
        snprintf(nvlink->reason, sizeof(nvlink->reason), "%s has no NVLink", uuid);
    else if (nvlink->active < nvlink->links)
        snprintf(nvlink->reason, sizeof(nvlink->reason), "%u of the %u NVLinks of %s are inactive",
                 nvlink->links - nvlink->active, nvlink->links, uuid);
    return CORDEE_OK;
}

void cd_read_nvlink(const char *uuid, double factor, cordee_nvlink *nvlink)
{
    struct cd_nvml nvml;
    cordee_status status = cd_nvml_open(&nvml);

    *nvlink = (cordee_nvlink){.size = sizeof(*nvlink), .state = CORDEE_LINK_NONE};
    if (status == CORDEE_OK) {
        status = add_links(&nvml, uuid, nvlink);
        cd_nvml_close(&nvml);
    }
    if (status != CORDEE_OK) {
        *nvlink = (cordee_nvlink){.size = sizeof(*nvlink), .gbs = NAN};
        cd_copy_text(nvlink->reason, sizeof(nvlink->reason), cd_error());
    } else if (nvlink->links) {
        nvlink->state = nvlink->active ? CORDEE_LINK_UP : CORDEE_LINK_DOWN;
        nvlink->gbs *= factor;
    }
}

double cd_nvlink_gbs(const uint8_t uuid[16])
{
    cordee_nvlink nvlink;

    cd_read_nvlink(cd_uuid(uuid).text, CD_NVLINK_FACTOR, &nvlink);
    return nvlink.state == CORDEE_LINK_UP ? nvlink.gbs : 0;
}

/* ---- Pairs ---- */

static cordee_status ask_pair(const struct cd_nvml *nvml, void *one, void *other, bool *joined)
{
    unsigned answer = CD_NVML_P2P_UNKNOWN;

    *joined = false;
    if (cd_nvml_is_mig(nvml, one) || cd_nvml_is_mig(nvml, other))
        return CORDEE_OK;
    CD_TRY(CD_NVML(nvml, nvmlDeviceGetP2PStatus, one, other, CD_NVML_P2P_NVLINK, &answer));
    if (answer >= CD_NVML_P2P_UNKNOWN)
        return cd_fail(CORDEE_ERR_CUDA, "NVML does not know whether NVLink joins a pair");
    *joined = answer == CD_NVML_P2P_OK;
    return CORDEE_OK;
}

/* Gives each GPU a handle at the first place where it is listed, and NULL at the others. */
static cordee_status find_distinct(const struct cd_nvml *nvml, const char *const *uuids, int count,
                                   void **devices)
{
    for (int i = 0; i < count; i++) {
        CD_TRY(cd_nvml_find(nvml, uuids[i], &devices[i]));
        for (int earlier = 0; earlier < i; earlier++)
            if (!strcmp(uuids[earlier], uuids[i]))
                devices[i] = NULL;
    }
    return CORDEE_OK;
}

static cordee_status ask_pairs(const struct cd_nvml *nvml, const char *const *uuids, int count,
                               cordee_nvlink_mesh *mesh)
{
    void *devices[CORDEE_MAX_RANKS];
    int neighbours[CORDEE_MAX_RANKS] = {0}, most = 0;

    CD_TRY(find_distinct(nvml, uuids, count, devices));
    for (int i = 0; i < count; i++) {
        for (int j = i + 1; j < count && devices[i]; j++) {
            bool joined;

            if (!devices[j])
                continue;
            CD_TRY(ask_pair(nvml, devices[i], devices[j], &joined));
            neighbours[i] += joined;
            neighbours[j] += joined;
            if (!joined && mesh->first < 0) {
                mesh->first = i;
                mesh->second = j;
            }
        }
        most = neighbours[i] > most ? neighbours[i] : most;
    }
    mesh->bridged = mesh->first >= 0 && most == 1;
    return CORDEE_OK;
}

/* Says why the failing pair fails, from the links of its two GPUs. */
static void explain(const char *first, const char *second, cordee_nvlink_mesh *mesh)
{
    const char *why = "";
    cordee_nvlink ends[2];

    cd_read_nvlink(first, 1, &ends[0]);
    cd_read_nvlink(second, 1, &ends[1]);

    const cordee_nvlink *worse =
        &ends[ends[0].state == CORDEE_LINK_UP || ends[1].state == CORDEE_LINK_NONE];

    if (worse->state != CORDEE_LINK_UP)
        why = worse->reason;
    else if (mesh->bridged)
        why = "the GPUs are only bridged in pairs, as PCIe cards are";
    mesh->state = worse->state == CORDEE_LINK_DOWN ? CORDEE_LINK_DOWN : CORDEE_LINK_NONE;
    cd_set_error("NVLink does not join %s and %s%s%s", first, second, *why ? ": " : "", why);
}

void cd_read_nvlink_mesh(const char *const *uuids, int count, cordee_nvlink_mesh *mesh)
{
    const cordee_nvlink_mesh blank = {.size = sizeof(blank), .first = -1, .second = -1};
    struct cd_nvml nvml;
    cordee_status status = cd_nvml_open(&nvml);

    *mesh = blank;
    if (status == CORDEE_OK) {
        status = ask_pairs(&nvml, uuids, count, mesh);
        if (status == CORDEE_OK && mesh->first >= 0)
            explain(uuids[mesh->first], uuids[mesh->second], mesh);
        cd_nvml_close(&nvml);
    }
    if (status != CORDEE_OK)
        *mesh = blank;
    if (status == CORDEE_OK && mesh->first < 0)
        mesh->state = CORDEE_LINK_UP;
    else
        cd_copy_text(mesh->reason, sizeof(mesh->reason), cd_error());
}
