/* SPDX-License-Identifier: Apache-2.0 */
#include "api/c/request.h"

#include <inttypes.h>

#include "kernels/rules/families.h"
#include "service/calls/call.h"
#include "service/calls/tickets.h"
#include "shm/names.h"

static const struct cd_names drivers = CD_NAMES("resident", "stream");

static cordee_status check_flags(const struct cd_request *request, cordee_op op)
{
    const cordee_call *call = &request->call;

    if (call->flags & ~(CORDEE_ASYNC | CORDEE_UNORDERED | CORDEE_MATCH_TAG | CORDEE_SERIAL))
        return cd_invalid("call.flags is %#x; it may hold CORDEE_ASYNC, CORDEE_UNORDERED, "
                          "CORDEE_MATCH_TAG and CORDEE_SERIAL",
                          call->flags);
    if (call->flags & (CORDEE_ASYNC | CORDEE_MATCH_TAG) && (call->gate || call->done))
        return cd_invalid("call.gate and done are not for CORDEE_ASYNC or CORDEE_MATCH_TAG");
    if (call->flags & CORDEE_MATCH_TAG &&
        (op != CORDEE_OP_SENDRECV || request->group->config.backend != CORDEE_BACKEND_HOST))
        return cd_invalid("CORDEE_MATCH_TAG is for cordee_sendrecv() on the host backend");
    return CORDEE_OK;
}

static cordee_status check_driver(const struct cd_request *request)
{
    const cordee_call *call = &request->call;
    bool has_streams = request->group->backend->ops->launch;

    CD_TRY(cd_check_named(&drivers, "call.driver", call->driver));
    if (call->driver == CORDEE_DRIVER_STREAM) {
        if (!has_streams)
            return cd_invalid("call.driver is stream, which only the cuda backend has");
        if (call->gate || call->done)
            return cd_invalid("call.gate and done are for the resident driver, not for stream");
    } else if (call->stream) {
        return cd_invalid("call.stream is set, but call.driver is not stream");
    } else if (has_streams && call->flags & CORDEE_ASYNC) {
        return cd_invalid("on the cuda backend, CORDEE_ASYNC needs call.driver to be stream");
    }
    return CORDEE_OK;
}

static_assert(CD_ASYNC * CORDEE_UNORDERED == CD_UNORDERED * CORDEE_ASYNC &&
                  CD_ASYNC * CORDEE_MATCH_TAG == CD_MATCHED * CORDEE_ASYNC &&
                  CD_ASYNC * CORDEE_SERIAL == CD_SERIAL * CORDEE_ASYNC,
              "a command has the caller's flags, shifted");

void cd_request_begin(struct cd_request *request, cordee_group *group, const cordee_call *given,
                      cordee_op op)
{
    const cordee_call *call = &request->call;

    request->status = cd_check_handle(group);
    request->group = request->status == CORDEE_OK ? group : NULL;
    request->rank = request->group ? group->config.rank : 0;
    request->ranks = request->group ? group->region.world_size : 0;
    request->call = (cordee_call){0};
    if (given)
        CD_REQUIRE(request, cd_struct_in("call", given, &request->call));
    CD_REQUIRE(request, cd_check_channel(group, call->channel));
    request->channel = request->status == CORDEE_OK ? (int)call->channel : -1;

    CD_REQUIRE(request, check_flags(request, op));
    CD_REQUIRE(request, check_driver(request));
    CD_REQUIRE(request, cd_check_duration("call.timeout", call->timeout));
    request->work.command = (struct cd_command){
        .signature = {.op = (uint8_t)op, .tag = call->tag},
        .gate = call->gate,
        .done = call->done,
        .gate_value = call->gate_value,
        .done_value = call->done_value,
        .timeout = call->timeout,
        .flags = (uint16_t)(call->flags * (CD_ASYNC / CORDEE_ASYNC)),
    };
    cd_request_buffer(request, "call.gate", call->gate, call->gate != NULL, sizeof(*call->gate));
    cd_request_buffer(request, "call.done", call->done, call->done != NULL, sizeof(*call->done));
}

void cd_request_leave_gap(const struct cd_request *request, uint32_t pairs)
{
    if (request->channel >= 0 && request->call.driver == CORDEE_DRIVER_STREAM &&
        request->group->backend->ops->launch)
        cd_capture_refusal(request->group, request->channel, &request->work.command, pairs,
                           request->call.stream);
}

static void count_refusal(const struct cd_request *request)
{
    for (int channel = 0; channel < request->group->region.channels; channel++)
        if (request->channel < 0 || request->channel == channel)
            cd_refuse_call(request->group, channel);
    cd_request_leave_gap(request, 0);
}

void cd_request_awaits_source(struct cd_request *request)
{
    if (request->status == CORDEE_OK && request->group->config.implicit &&
        !request->work.command.timeout)
        request->work.command.timeout = CD_WAIT_SOURCE;
}

cordee_status cd_request_issue(struct cd_request *request)
{
    if (request->status != CORDEE_OK) {
        if (request->group && cd_is_collective(request->work.command.signature.op))
            count_refusal(request);
        return request->status;
    }
    cd_sign(&request->work.command, &request->work.operands);
    if (request->call.driver == CORDEE_DRIVER_STREAM)
        return cd_call_stream(request->group, request->channel, &request->work,
                              request->call.stream, request->call.ticket);
    return cd_call_resident(request->group, request->channel, &request->work, request->call.ticket);
}

static cordee_status check_buffer(struct cd_request *request, const char *name, const void *start,
                                  uint64_t count, unsigned size)
{
    struct cd_backend *backend = request->group->backend;

    if (count > CD_MAX_BYTES || count * size > CD_MAX_BYTES)
        return cd_invalid("%s has a count of %" PRIu64 "; a buffer may hold at most %" PRIu64
                          " bytes",
                          name, count, CD_MAX_BYTES);
    if (!start)
        return cd_invalid("%s is NULL, and its count is not 0", name);
    if ((uintptr_t)start & (size - 1))
        return cd_invalid("%s is %p; it must be aligned to its elements' %u bytes", name, start,
                          size);
    void *const *stream =
        request->call.driver == CORDEE_DRIVER_STREAM ? &request->call.stream : NULL;
    enum cd_reach reach = backend->ops->reach
                              ? backend->ops->reach(backend, start, count * size, stream)
                              : CD_REACH_NEAR;
    request->work.command.flags |= reach == CD_REACH_FAR ? CD_FAR : 0;
    if (reach == CD_REACH_NONE)
        return cd_invalid(
            "%s (%" PRIu64 " bytes at %p) is not memory that this rank's device can "
            "reach; it must be device, managed or pinned memory, not plain host memory or that of "
            "a GPU without peer access",
            name, count * size, start);
    return CORDEE_OK;
}

struct cd_range cd_request_buffer(struct cd_request *request, const char *name, const void *start,
                                  uint64_t count, unsigned size)
{
    if (count)
        CD_REQUIRE(request, check_buffer(request, name, start, count, size));
    return (struct cd_range){name, start, count * size};
}

void cd_request_apart(struct cd_request *request, struct cd_range a, struct cd_range b)
{
    if (cd_ranges_overlap(a, b))
        CD_REQUIRE(request, cd_invalid("%s and %s overlap; they must be separate", a.name, b.name));
}

void cd_request_in_place(struct cd_request *request, struct cd_range whole, uint64_t offset,
                         struct cd_range part)
{
    if (cd_ranges_overlap(whole, part) && (uintptr_t)part.start - (uintptr_t)whole.start != offset)
        CD_REQUIRE(request,
                   cd_invalid("%s and %s overlap; they must be separate, or exactly in place",
                              whole.name, part.name));
}

cordee_status cordee_wait(cordee_group *group, cordee_ticket ticket)
{
    CD_TRY(cd_check_handle(group));
    return cd_ticket_wait(group, ticket, CD_FOREVER);
}

cordee_status cordee_wait_for(cordee_group *group, cordee_ticket ticket, uint64_t duration)
{
    CD_TRY(cd_check_handle(group));
    CD_TRY(cd_check_duration("duration", duration));
    return cd_ticket_wait(group, ticket, duration);
}

cordee_status cordee_test(cordee_group *group, cordee_ticket ticket)
{
    return cordee_wait_for(group, ticket, 0);
}

cordee_status cordee_stream_wait(cordee_group *group, cordee_ticket ticket, void *stream)
{
    CD_TRY(cd_check_handle(group));
    return cd_ticket_join(group, ticket, stream);
}

cordee_status cordee_get_device_handle(cordee_group *group, uint32_t channel, uint32_t protocol,
                                       cordee_device_handle *handle)
{
    CD_TRY(cd_check_handle(group));
    CD_TRY(cd_check_channel(group, channel));
    if (!handle)
        return cd_invalid("handle is NULL");
    if (protocol != CORDEE_DEVICE_PROTOCOL)
        return cd_fail(CORDEE_ERR_UNSUPPORTED,
                       "the kernel was built for device protocol %u, and this library has %d; "
                       "rebuild it with this library's headers",
                       protocol, CORDEE_DEVICE_PROTOCOL);
    if (!group->backend->ops->expose)
        return cd_fail(CORDEE_ERR_UNSUPPORTED, "only the cuda backend has a device driver");
    return group->backend->ops->expose(group->backend, (int)channel, handle);
}
