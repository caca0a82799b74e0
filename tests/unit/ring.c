/* SPDX-License-Identifier: Apache-2.0 */
/* The command ring. */
#include "shm/ring.h"

#include "tests/unit/model.h"

struct command {
    uint32_t words[CD_RING_WORDS];
};

static struct command command_for(uint64_t number)
{
    struct command command;

    /* Payloads that look like the numbers of later commands. */
    for (uint32_t i = 0; i < CD_RING_WORDS; i++)
        command.words[i] = (uint32_t)number + i * CORDEE_MAX_QUEUED;
    return command;
}

TEST(commands_come_out_as_they_went_in_across_the_wrap_of_their_numbers)
{
    struct cd_region region = model_region(1, 1);
    struct cd_port *port = cd_port(&region, 0, 0);
    struct command taken;

    port->head = port->succeeded = (UINT64_C(1) << 32) - 2 * CORDEE_MAX_QUEUED;
    for (int lap = 0; lap < 4; lap++) {
        for (uint64_t queued = 1; queued <= CORDEE_MAX_QUEUED; queued++) {
            ck_assert(!cd_ring_take(port, port->head + 1, &taken));
            taken = command_for(port->head + 1);
            cd_ring_put(port, &taken);
            ck_assert_uint_eq(cd_ring_pending(port), queued);
        }
        while (cd_ring_pending(port)) {
            uint64_t number = cd_ring_ended(port) + 1;
            struct command wanted = command_for(number);

            ck_assert(cd_ring_take(port, number, &taken));
            ck_assert_mem_eq(&taken, &wanted, sizeof(taken));
            *(lap % 2 ? &port->failed : &port->succeeded) = number;
        }
    }
}

TEST(a_command_is_not_taken_until_every_word_is_there)
{
    struct cd_region region = model_region(1, 1);
    struct cd_port *port = cd_port(&region, 0, 0);
    struct command command = command_for(1);

    cd_ring_put(port, &command);
    for (int i = 0; i < CD_RING_WORDS; i++) {
        uint64_t word = port->ring[1][i];

        port->ring[1][i] = 0;
        ck_assert(!cd_ring_take(port, 1, &command));
        port->ring[1][i] = word;
    }
    ck_assert(cd_ring_take(port, 1, &command));
}
