/* SPDX-License-Identifier: Apache-2.0 */
/* The entry point for sends and receives. */
#include "api/request.h"

#include "shm/atomic.h"
#include "shm/names.h"

static const struct cd_names directions = CD_NAMES(NULL, "send", "receive", "idle receive");

static struct cd_range range_of(const struct cd_transfer *transfer)
{
    return (struct cd_range){transfer->sending ? "a send's buffer" : "a receive's buffer",
                             transfer->buffer, transfer->bytes};
}

static void add(struct cd_request *request, const cordee_transfer *given)
{
    struct cd_command *command = &request->work.command;
    struct cd_transfer *all = request->work.operands.transfers, *next = &all[command->transfers];

    CD_REQUIRE(request, cd_check_named(&directions, "a transfer's direction", given->direction));
    CD_REQUIRE(request, cd_check_rank(request->group, "a transfer's peer", given->peer));
    *next = (struct cd_transfer){.buffer = given->buffer,
                                 .bytes = given->bytes,
                                 .peer = (uint8_t)given->peer,
                                 .sending = given->direction == CORDEE_SEND};
    cd_request_buffer(request, range_of(next).name, given->buffer, given->bytes, 1);
    for (int i = 0; i < command->transfers; i++) {
        if (!all[i].sending || !next->sending)
            cd_request_apart(request, range_of(&all[i]), range_of(next));
        if (all[i].peer == next->peer && all[i].sending == next->sending)
            next->after = (uint8_t)(i + 1);
    }
    if (given->direction == CORDEE_RECEIVE_IDLE)
        command->timeout = CD_WAIT_IDLE;
    command->bytes += next->sending ? next->bytes : 0;
    command->transfers++;
    command->operand_bytes += sizeof(*next);
}

/* Counts each refused transfer against its pair, so that a later one cannot stand in for it. */
static void count_refusal(const struct cd_request *request, const cordee_transfer *transfers,
                          int count)
{
    uint16_t(*rejected)[CORDEE_MAX_RANKS] =
        request->group->channels[request->channel].pair_rejected;

    for (int i = 0; transfers && i < count && i < CORDEE_MAX_TRANSFERS; i++)
        if (transfers[i].peer >= 0 && transfers[i].peer < request->ranks &&
            cd_is_named(&directions, (uint64_t)transfers[i].direction))
            cd_add(&rejected[transfers[i].direction == CORDEE_SEND][transfers[i].peer], 1);
}

cordee_status cordee_sendrecv(cordee_group *group, const cordee_transfer *transfers, int count,
                              const cordee_call *call)
{
    struct cd_request request;

    cd_request_begin(&request, group, call, CORDEE_OP_SENDRECV);
    if (count < 0 || count > CORDEE_MAX_TRANSFERS)
        CD_REQUIRE(&request, cd_invalid("count is %d; a batch has 0 to %d transfers", count,
                                        CORDEE_MAX_TRANSFERS));
    if (count && !transfers)
        CD_REQUIRE(&request, cd_invalid("transfers is NULL, and count is not 0"));
    for (int i = 0; transfers && i < count && request.status == CORDEE_OK; i++)
        add(&request, &transfers[i]);
    request.work.command.signature.count = request.work.command.bytes;
    if (request.status != CORDEE_OK && request.channel >= 0)
        count_refusal(&request, transfers, count);
    return cd_request_issue(&request);
}
