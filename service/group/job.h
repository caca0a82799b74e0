/* SPDX-License-Identifier: Apache-2.0 */
/* This process's part in its job: its groups, and what holds for a rank across all of them. */
#ifndef CORDEE_SERVICE_GROUP_JOB_H
#define CORDEE_SERVICE_GROUP_JOB_H

#include "service/group/group.h"
#include "service/group/numbering.h"

/* The job, and the rank in it, that this process would give a new handle. */
struct cd_job_claim cd_job_propose(const struct cd_config *config);

/* From when the slot has its job rank until the handle is freed. */
cordee_status cd_job_enter(struct cordee_group *group);
void cd_job_leave(struct cordee_group *group);

/* Whether a CUDA group whose set-up has ended has a rank on that GPU in this process. */
bool cd_job_uses_gpu(const uint8_t uuid[16]);

/* Once a tick. `end` is where the rank's waits in this group lead, or NULL if it has none. */
void cd_job_tick(struct cordee_group *group, const struct cd_wait_end *end, uint64_t now);

void cd_job_ready(struct cordee_group *group);
void cd_job_expect_ready(struct cordee_group *group);

/* Sets the handle's lease, which an `end` of 0 releases. The longest holds in the rank's groups. */
void cd_job_lease(struct cordee_group *group, uint64_t end, const char *reason);

/* Brings the fault descriptor up to date with the group. */
void cd_job_note_fault(struct cordee_group *group);
cordee_status cd_job_fault_fd(int *fd);
bool cd_job_has_fault(void);

/*
 * A peer is in cordee_recover() for another of the process's groups, and the process is not,
 * perhaps because it waits in this one. Gives that group's fault.
 */
bool cd_job_is_summoned(const struct cordee_group *group, cordee_fault *fault);

struct cd_held {
    struct cordee_group *group;
    bool whole; /* for the holder: it has been healthy in this wave */
};

/* Every handle whose set-up has ended, in an array to free(). Each lasts until cd_job_drop(). */
cordee_status cd_job_hold(struct cd_held **held, int *count);
void cd_job_drop(struct cordee_group *group);

/* See recover.c. */
uint64_t cd_job_wave(void);
void cd_job_set_wave(uint64_t wave);

/* Waits until nobody holds the handle, which is revoked or was never formed. */
void cd_job_await_holders(const struct cordee_group *group);

/* How far this process has come as a replacement. It only goes forward. */
enum cd_succession {
    CD_NO_PLACE_TAKEN,
    CD_PLACE_TAKEN,
    CD_RECOVERED
};

enum cd_succession cd_job_succession(void);
void cd_job_advance(enum cd_succession succession);

#endif
