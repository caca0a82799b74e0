/* SPDX-License-Identifier: Apache-2.0 */
#include "api/nccl/formation.h"

#include <stdlib.h>
#include <string.h>

#include "api/nccl/roll.h"
#include "shm/clock.h"

#define FIRST_VERSION_WITH_CTAS 21700
#define MAX_BLOCKS 64

static ncclResult_t check_config(const char *what, const ncclConfig_t *config)
{
    if (config && (config->magic != CN_CONFIG_MAGIC || config->size > CN_MAX_CONFIG ||
                   config->size < offsetof(ncclConfig_t, cgaClusterSize)))
        return cn_invalid("%s: the configuration must start as NCCL_CONFIG_INITIALIZER", what);
    return ncclSuccess;
}

static void configure(struct cn_formation *formation, const ncclConfig_t *given)
{
    const ncclConfig_t *config = memcpy(&formation->errand.config, given, given->size);
    ncclComm_t child = formation->job.child;

    if (child && config->version >= FIRST_VERSION_WITH_CTAS && config->maxCTAs > 0)
        child->terms.max_blocks = (uint32_t)cd_min((uint64_t)config->maxCTAs, MAX_BLOCKS);
}

ncclResult_t cn_formation_start(const struct cn_request *request, ncclComm_t *comm)
{
    const struct cn_errand *errand = &request->errand;
    ncclComm_t child = NULL;

    CN_TRY(check_config(request->what, request->config));
    if (!request->childless) {
        CN_TRY(cn_comm_new(request->ordinal, &child));
        child->terms = request->terms;
    }
    struct cn_formation *formation = malloc(sizeof(*formation) + errand->list_bytes);
    if (!formation) {
        cn_comm_release(child);
        return cn_out_of_memory();
    }
    *formation = (struct cn_formation){
        .job = {request->run, request->parent ? request->parent : child, child},
        .errand = *errand,
        .identity = request->terms.identity,
    };
    if (errand->list_bytes)
        formation->errand.list = memcpy(formation->list, errand->list, errand->list_bytes);
    if (child && errand->kind == CN_ERRAND_SPLIT)
        child->terms.identity = cn_identity_derive(formation->identity, (uint64_t)errand->color);
    if (request->config)
        configure(formation, request->config);

    ncclResult_t result = cn_defer(&formation->job);
    *comm = result == ncclSuccess ? child : NULL;
    return result;
}

ncclResult_t cn_form_locally(struct cn_job *job)
{
    return cn_comm_join(job->child);
}

static ncclResult_t learn_place(struct cn_terms *terms, ncclComm_t real)
{
    CN_TRY(CN_FORWARD(ncclCommCount, real, &terms->ranks));
    return CN_FORWARD(ncclCommUserRank, real, &terms->rank);
}

static ncclResult_t ask_nccl(const struct cn_formation *formation, const struct cn_roll *roll)
{
    const struct cn_device *device = &formation->job.comm->device;
    ncclComm_t child = formation->job.child, real = NULL;
    bool answered;
    ncclResult_t result = cn_errand_run(&formation->errand, device, &real, &answered);

    if (child && result == ncclSuccess)
        CN_TRY(learn_place(&child->terms, real));
    /* NCCL may have refused what Cordee can do, such as ranks that share a GPU. */
    if (child && child->terms.ranks && child->terms.ranks <= cn_max_ranks() &&
        cn_roll_is_full(roll, child->terms.ranks)) {
        if (result == ncclSuccess)
            cn_errand_run(&(struct cn_errand){.kind = CN_ERRAND_DESTROY, .parent = real}, device,
                          &real, &answered);
        return cn_comm_join(child);
    }
    if (child && result == ncclSuccess)
        cn_comm_hand_over(child, real);
    return answered ? cn_real_result(result) : result;
}

ncclResult_t cn_form_anywhere(struct cn_job *job)
{
    const struct cn_formation *formation = (const struct cn_formation *)job;
    const struct cn_terms *terms = job->child ? &job->child->terms : NULL;
    struct cn_roll roll = {0};

    if (terms && terms->ranks <= cn_max_ranks())
        CN_TRY(cn_roll_sign(&roll, &terms->identity));
    /* Only the real NCCL can say who is in a child of one of its own. */
    bool local =
        roll.word && formation->errand.kind == CN_ERRAND_INIT && cn_roll_fills(&roll, terms->ranks);
    ncclResult_t result = local ? cn_comm_join(job->child) : ask_nccl(formation, &roll);

    cn_roll_close(&roll);
    return result;
}
