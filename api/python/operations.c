/* SPDX-License-Identifier: Apache-2.0 */
/* From a method's arguments to the library's. Python has checked their ranges. */
#include "operations.h"

#include <string.h>

#include "shm/environment.h"

static uint32_t stream_flags; /* under the GIL */

void read_launch_order(void)
{
    const char *value = cd_variable("NCCL_LAUNCH_ORDER_IMPLICIT");

    stream_flags = value && !strcmp(value, "1") ? CORDEE_SERIAL : 0;
}

static void *pointer(uint64_t address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

static void take_stream(PyObject *stream, cordee_call *call)
{
    if (stream != Py_None) {
        call->driver = CORDEE_DRIVER_STREAM;
        call->stream = PyLong_AsVoidPtr(stream);
        call->flags |= stream_flags;
    }
}

/* A stream or None, alone or as the first item of a tuple with the call's other fields. */
static void parse_how(PyObject *how, struct operands *operands)
{
    cordee_call *call = &operands->call;
    unsigned long long tag, timeout, source;

    *call = (cordee_call){.size = sizeof(*call)};
    if (PyTuple_Check(how)) {
        if (!PyArg_ParseTuple(how, "OIIKKK", &how, &call->flags, &call->channel, &tag, &timeout,
                              &source))
            return;
        call->tag = tag;
        call->timeout = timeout;
        call->source = pointer(source);
        call->ticket = call->flags & CORDEE_ASYNC ? &operands->ticket : NULL;
    }
    take_stream(how, call);
}

static Py_ssize_t length_of(PyObject *list, Py_ssize_t most)
{
    Py_ssize_t length = PyList_Size(list);

    if (length <= most)
        return length;
    PyErr_Format(PyExc_ValueError, "a list has %zd items; the most is %zd", length, most);
    return -1;
}

static void parse_counts(PyObject *list, size_t counts[CORDEE_MAX_RANKS])
{
    Py_ssize_t length = length_of(list, CORDEE_MAX_RANKS);

    memset(counts, 0, CORDEE_MAX_RANKS * sizeof(*counts));
    for (Py_ssize_t i = 0; i < length && !PyErr_Occurred(); i++)
        counts[i] = PyLong_AsSize_t(PyList_GetItem(list, i));
}

static void parse_transfers(PyObject *list, struct operands *operands)
{
    operands->transfer_count = (int)length_of(list, CORDEE_MAX_TRANSFERS);
    for (int i = 0; i < operands->transfer_count; i++) {
        unsigned long long buffer, bytes;
        int direction, peer;

        if (!PyArg_ParseTuple(PyList_GetItem(list, i), "iiKK", &direction, &peer, &buffer, &bytes))
            return;
        operands->transfers[i] =
            (cordee_transfer){(cordee_direction)direction, peer, pointer(buffer), bytes};
    }
}

bool parse_operands(const struct operation *operation, PyObject *const *args, Py_ssize_t given,
                    struct operands *operands)
{
    const char *format = operation->format;
    int numbers = 0, lists = 0;

    if ((size_t)given != strlen(format)) {
        PyErr_Format(PyExc_TypeError, "%s() takes %zu arguments, not %zd", operation->name,
                     strlen(format), given);
        return false;
    }
    operands->ticket = 0;
    for (Py_ssize_t i = 0; i < given && !PyErr_Occurred(); i++) {
        if (format[i] == 'n')
            operands->numbers[numbers++] = PyLong_AsUnsignedLongLongMask(args[i]);
        else if (format[i] == 'h')
            parse_how(args[i], operands);
        else if (format[i] == 'c')
            parse_counts(args[i], operands->counts[lists++]);
        else
            parse_transfers(args[i], operands);
    }
    return !PyErr_Occurred();
}

#define NUMBER(i) (operands->numbers[i])
#define POINTER(i) pointer(NUMBER(i))
#define TYPE(i) ((cordee_dtype)NUMBER(i))
#define REDUCTION(i) ((cordee_reduction)NUMBER(i))

cordee_status run_barrier(cordee_group *group, const struct operands *operands)
{
    return cordee_barrier(group, &operands->call);
}

cordee_status run_allreduce(cordee_group *group, const struct operands *operands)
{
    return cordee_allreduce(group, POINTER(0), POINTER(1), NUMBER(2), TYPE(3), REDUCTION(4),
                            &operands->call);
}

cordee_status run_allreduce_cast(cordee_group *group, const struct operands *operands)
{
    return cordee_allreduce_cast(group, POINTER(0), POINTER(1), NUMBER(2), TYPE(3), REDUCTION(4),
                                 &operands->call);
}

cordee_status run_reduce(cordee_group *group, const struct operands *operands)
{
    return cordee_reduce(group, POINTER(0), POINTER(1), NUMBER(2), TYPE(3), REDUCTION(4),
                         (int)NUMBER(5), &operands->call);
}

cordee_status run_reducescatterv(cordee_group *group, const struct operands *operands)
{
    return cordee_reducescatterv(group, POINTER(0), POINTER(1), operands->counts[0], TYPE(2),
                                 REDUCTION(3), &operands->call);
}

cordee_status run_allgatherv(cordee_group *group, const struct operands *operands)
{
    return cordee_allgatherv(group, POINTER(0), POINTER(1), operands->counts[0], TYPE(2),
                             &operands->call);
}

cordee_status run_broadcast(cordee_group *group, const struct operands *operands)
{
    return cordee_broadcast(group, POINTER(0), POINTER(0), NUMBER(1), TYPE(2), (int)NUMBER(3),
                            &operands->call);
}

cordee_status run_alltoall(cordee_group *group, const struct operands *operands)
{
    return cordee_alltoall(group, POINTER(0), POINTER(1), NUMBER(2), TYPE(3), &operands->call);
}

cordee_status run_alltoallv(cordee_group *group, const struct operands *operands)
{
    return cordee_alltoallv(group, POINTER(0), operands->counts[0], POINTER(1), operands->counts[1],
                            TYPE(2), &operands->call);
}

cordee_status run_sendrecv(cordee_group *group, const struct operands *operands)
{
    return cordee_sendrecv(group, operands->transfers, operands->transfer_count, &operands->call);
}

cordee_status run_test(cordee_group *group, const struct operands *operands)
{
    return cordee_test(group, NUMBER(0));
}

cordee_status run_wait(cordee_group *group, const struct operands *operands)
{
    return cordee_wait(group, NUMBER(0));
}

cordee_status run_wait_for(cordee_group *group, const struct operands *operands)
{
    return cordee_wait_for(group, NUMBER(0), NUMBER(1));
}

cordee_status run_stream_wait(cordee_group *group, const struct operands *operands)
{
    return cordee_stream_wait(group, NUMBER(0), POINTER(1));
}
