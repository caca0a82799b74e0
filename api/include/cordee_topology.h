/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Topology: what the machine's NVLinks and RDMA NICs can carry, and what follows from that.
 *
 * The conventions of <cordee.h> apply. The answers come from NVML, which is loaded at run time,
 * and from sysfs; no other program is started and nothing is cached. No call is collective, and
 * only the NVIDIA driver can make one wait.
 *
 * A machine that cannot answer is not an error. The call succeeds, and the answer's state tells
 * "none", "down" and "could not tell" apart, each with a reason.
 */
#ifndef CORDEE_TOPOLOGY_H
#define CORDEE_TOPOLOGY_H

#include "cordee.h"
#include "cordee_topology_types.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* ---- Naming a GPU ---- */

/*
 * The UUID of one of this process's CUDA ordinals, whatever CUDA_VISIBLE_DEVICES holds. It makes
 * no context. CORDEE_ERR_UNSUPPORTED if the build has no CUDA, or the machine no driver.
 */
cordee_status cordee_device_uuid(int device, char uuid[CORDEE_MAX_UUID + 1]);

/* The UUID of any rank's GPU. CORDEE_ERR_UNSUPPORTED on the host backend. */
cordee_status cordee_rank_uuid(const cordee_group *group, int rank, char uuid[CORDEE_MAX_UUID + 1]);

/* ---- NVLink ---- */

/*
 * Sums the speeds of a GPU's active links, times `factor`: the share that is left for data, up to
 * 1, or 0 for 0.9. A link that sleeps until there is traffic is active.
 */
cordee_status cordee_get_nvlink(const char *uuid, double factor, cordee_nvlink *nvlink);

/*
 * Asks whether NVLink joins every pair of 1 to CORDEE_MAX_RANKS GPUs. A UUID may repeat, for ranks
 * that share a GPU. This is the driver's claim; the self-test in cordee_create() tries it.
 */
cordee_status cordee_get_nvlink_mesh(const char *const *uuids, int count, cordee_nvlink_mesh *mesh);

/* ---- RDMA ---- */

/*
 * Writes the names of up to `capacity` RDMA NICs in natural order, and counts them all. `sysfs` is
 * a folder that stands for /sys, or NULL. CORDEE_ERR_SYSTEM if it cannot be read.
 */
cordee_status cordee_list_nics(const char *sysfs, char (*names)[CORDEE_MAX_NIC_NAME + 1],
                               int capacity, int *count);

/*
 * Describes a NIC, or for a NULL name the first that is up. Its speed is its active ports' Gb/s
 * over 8, and a bond's is that of its net device. `sysfs` is as for cordee_list_nics().
 */
cordee_status cordee_get_nic(const char *sysfs, const char *name, cordee_nic *nic);

/* ---- What follows ---- */

/*
 * Divides a job of `global_size` ranks, whose hosts each have a group like this one. A group's
 * ranks reach each other by load and store unless their GPUs use the staged transport. `hybrid` is
 * 0 or 1. CORDEE_ERR_INVALID if the job does not divide evenly.
 */
cordee_status cordee_get_domains(const cordee_group *group, int global_size, int hybrid,
                                 cordee_domains *domains);

/*
 * The SMs that fill a link: link_gbs / ranks over the slower of one SM's two rates, rounded up to
 * even, and at least 4. A rate of 0 is the default: 180 GB/s to read and 45 GB/s to write.
 */
cordee_status cordee_sm_budget(double link_gbs, int ranks, double sm_read_gbs, double sm_write_gbs,
                               uint32_t *sms);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
