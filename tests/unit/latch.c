/* SPDX-License-Identifier: Apache-2.0 */
/* The election of a group's first fault. */
#include "shm/latch.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "tests/unit/model.h"

#define RANKS 4

static void propose(const struct cd_region *region, int party, cordee_status kind, int culprit,
                    uint32_t generation)
{
    cordee_fault fault = cd_fault_of(kind, culprit, generation);

    snprintf(fault.reason, sizeof(fault.reason), "%d blames %d in %u", party, culprit, generation);
    cd_latch_raise(region, party, &fault);
}

TEST(the_first_fault_stays_and_its_remedy_only_escalates)
{
    struct cd_region region = model_region(RANKS, 1);

    ck_assert_int_eq(cd_latch_read(&region).kind, CORDEE_OK);
    propose(&region, 1, CORDEE_FAULT_TIMEOUT, 2, 1);
    cordee_fault first = cd_latch_read(&region);
    ck_assert(first.kind == CORDEE_FAULT_TIMEOUT && first.remedy == CORDEE_REMEDY_RESET);
    ck_assert(first.reporter == 1 && first.culprit == 2 && first.culprit_pid == FIRST_PID + 2);

    propose(&region, 1, CORDEE_FAULT_PEER_DEAD, 3, 1);
    ck_assert_int_eq(cd_latch_read(&region).remedy, CORDEE_REMEDY_REPLACE);
    cd_latch_poison(&region, 0, CORDEE_FAULT_DEVICE, "lost");
    propose(&region, 2, CORDEE_FAULT_PEER_CLOSED, 3, 1);
    cordee_fault last = cd_latch_read(&region);
    first.remedy = CORDEE_REMEDY_RESTART;
    ck_assert_mem_eq(&last, &first, sizeof(first));
    ck_assert_uint_eq(region.header->faults, 1);
}

TEST(old_evidence_cannot_touch_a_new_generation)
{
    struct cd_region region = model_region(RANKS, 1);

    propose(&region, 0, CORDEE_FAULT_PEER_DEAD, 1, 1);
    for (int rank = 0; rank < RANKS; rank++)
        cd_latch_advance(&region, 1);
    propose(&region, 2, CORDEE_FAULT_PEER_DEAD, 1, 1);
    ck_assert_uint_eq(cd_fault_word(&region), UINT64_C(2) << 32);

    propose(&region, 0, CORDEE_FAULT_ABORTED, 0, 2);
    propose(&region, 2, CORDEE_FAULT_PEER_DEAD, 1, 1);
    cd_latch_advance(&region, 1);
    cordee_fault fault = cd_latch_read(&region);
    ck_assert(fault.generation == 2 && fault.remedy == CORDEE_REMEDY_RESET);
    ck_assert_str_eq(fault.reason, "0 blames 0 in 2");
}

TEST(a_half_written_record_is_neither_awaited_nor_elected)
{
    struct cd_region region = model_region(RANKS, 1);

    /* As a signal handler finds it, or the peers of a rank that died while it wrote. */
    cd_slot(&region, 1)->latch.state = 1 << 2 | CD_LATCH_WRITING;
    propose(&region, 1, CORDEE_FAULT_CANCELLED, 1, 1);
    ck_assert_int_eq(cd_latch_read(&region).kind, CORDEE_OK);

    propose(&region, CD_OUTSIDER, CORDEE_FAULT_ABORTED, -1, 1);
    cordee_fault fault = cd_latch_read(&region);
    ck_assert(fault.kind == CORDEE_FAULT_ABORTED && fault.reporter == -1 && fault.culprit == -1);
}

TEST(a_writer_that_stalled_in_an_old_generation_holds_up_no_fault)
{
    struct cd_region region = model_region(RANKS, 1);

    cd_slot(&region, 1)->latch.state = 1 << 2 | CD_LATCH_WRITING;
    cd_latch_advance(&region, 1);
    propose(&region, 1, CORDEE_FAULT_ABORTED, 1, 2);
    cordee_fault fault = cd_latch_read(&region);
    ck_assert(fault.kind == CORDEE_FAULT_ABORTED && fault.reporter == 1 && fault.culprit == 1);
    ck_assert_str_eq(fault.reason, "1 blames 1 in 2");
}

TEST(poison_comes_back_in_every_generation)
{
    struct cd_region region = model_region(RANKS, 1);

    cd_latch_poison(&region, 3, CORDEE_FAULT_POISONED, "first");
    cd_latch_poison(&region, 3, CORDEE_FAULT_DEVICE, "second");
    cd_latch_advance(&region, 1);
    cd_latch_raise_poison(&region, 0, 2, 2);
    ck_assert_int_eq(cd_latch_read(&region).kind, CORDEE_OK);

    cd_latch_raise_poison(&region, 0, 3, 2);
    cordee_fault fault = cd_latch_read(&region);
    ck_assert(fault.kind == CORDEE_FAULT_POISONED && fault.culprit == 3);
    ck_assert_str_eq(fault.reason, "first");
}

TEST(a_scribbled_record_is_safe_to_print_and_to_index_by)
{
    struct cd_region region = model_region(RANKS, 1);

    propose(&region, 1, CORDEE_FAULT_ABORTED, 1, 1);
    memset(&cd_slot(&region, 1)->latch.fault, 'x', sizeof(cordee_fault));
    cordee_fault fault = cd_latch_read(&region);
    ck_assert(fault.culprit == -1 && fault.reporter == -1 && fault.channel == -1);
    ck_assert_int_eq(fault.kind, CORDEE_FAULT_ABORTED);
    ck_assert_uint_eq(strlen(fault.reason), CORDEE_MAX_REASON);
}

#define GENERATIONS 20000

struct voter {
    const struct cd_region *region;
    int index;
    pthread_t thread;
};

/* Two voters share each latch, as a rank's threads do. Any of them ends the generation. */
static void *vote(void *argument)
{
    const struct voter *voter = argument;
    uint32_t generation;

    while ((generation = cd_word_generation(cd_fault_word(voter->region))) <= GENERATIONS) {
        char whole[64];

        propose(voter->region, voter->index / 2, CORDEE_FAULT_ABORTED, voter->index, generation);
        cordee_fault fault = cd_latch_read(voter->region);
        if (fault.kind == CORDEE_OK)
            continue;
        snprintf(whole, sizeof(whole), "%d blames %d in %u", fault.reporter, fault.culprit,
                 fault.generation);
        expect(!strcmp(fault.reason, whole), "read '%s' for '%s'", fault.reason, whole);
        cd_latch_advance(voter->region, fault.generation);
    }
    return NULL;
}

TEST(a_contested_election_has_one_winner_and_no_torn_record)
{
    struct cd_region region = model_region(RANKS, 1);
    struct voter voters[RANKS];

    for (int i = 0; i < RANKS; i++) {
        voters[i] = (struct voter){.region = &region, .index = i};
        ck_assert_int_eq(pthread_create(&voters[i].thread, NULL, vote, &voters[i]), 0);
    }
    for (int i = 0; i < RANKS; i++)
        pthread_join(voters[i].thread, NULL);
    ck_assert_uint_eq(region.header->faults, GENERATIONS);
}
