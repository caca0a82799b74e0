/* SPDX-License-Identifier: Apache-2.0 */
/* A team with a simulated GPU for each rank, under weak memory. Most cases look at rank 0. */
#ifndef CORDEE_TESTS_FENCES_RIG_H
#define CORDEE_TESTS_FENCES_RIG_H

#include "kernels/cuda/state.h"
#include "service/group/group.h"
#include "tests/links/rig.h"

#define BULK KIB(40) /* goes in bulk, and takes two blocks */
#define ROUNDS 5

extern struct team *team;
extern struct load load;

/* Rank 0's. The second is in device memory. */
extern struct cd_cuda *cuda;
extern struct cd_device_channel *channel;
extern struct cd_port *port;

/* It leaves rank 0's GPU in use. */
void open_team(enum mode mode, int ranks, size_t bytes);

/* Call it first. Kernels that park by the clock then stay for as long as a case needs them. */
void slow_down(void);

/* Gives every rank new input. */
void refill(void);

/* Whether a buffer of rank 0's holds the sum of these ranks' inputs. */
bool holds(const void *buffer, unsigned senders);
bool holds_zeros(const void *buffer);

/* Pinned memory, of which each word is this. */
#define PINNED_WORD 0x5a5a5a5au
void *pinned(size_t bytes);

/* On rank 0's GPU. */
void *spare_stream(int index);

void start(int rank, issue_fn *issue, void *context);

/* Starts a call on rank 0 alone, and returns once it is waiting. */
void start_alone(issue_fn *issue, void *context);

/* Runs a call ROUNDS times on new input. Rank 0's output must be as for load_holds(). */
void expect_rounds(issue_fn *issue, void *context, unsigned senders, unsigned times);

/* On the rank's own stream, whatever its mode. */
cordee_call stream_call(int rank);

/* A send from the rank's input, or a receive into its output. The other rank is its peer. */
cordee_status transfer(int rank, cordee_direction direction, cordee_call call);

/* The same, posted behind a stream. */
cordee_ticket post(int rank, cordee_direction direction, void *stream);

/* Keeps rank 0's monitor from launching, as when its streams are stuck in hardware queues. */
void block_monitor(void);

#endif
