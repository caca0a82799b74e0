/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What the files of an RDMA NIC in sysfs say. These are pure: each takes a file's text less its
 * newline, and gives false, with its output untouched, for what the kernel would not have written.
 */
#ifndef CORDEE_SERVICE_TOPOLOGY_SYSFS_TEXT_H
#define CORDEE_SERVICE_TOPOLOGY_SYSFS_TEXT_H

#include <stdbool.h>

/* "4: ACTIVE". */
bool cd_parse_port_state(const char *text, bool *active);

/* "400 Gb/sec (4X NDR)", as GB/s above 0. */
bool cd_parse_port_rate(const char *text, double *gbs);

/* A net device's "800000", which is Mb/s, as GB/s above 0. */
bool cd_parse_net_speed(const char *text, double *gbs);

/* "MT4131". Also false for a model that does not tell whether it is ConnectX-8 or newer. */
bool cd_parse_hca_type(const char *text, bool *fast_atomics);

/* Whether a NIC or net device can have this name, which then stays within its folder. */
bool cd_is_device_name(const char *text);

#endif
