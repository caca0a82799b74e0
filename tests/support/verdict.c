/* SPDX-License-Identifier: Apache-2.0 */
/* Assertions and skips, and how they reach the runner. */
#include "tests/support/verdict.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shm/atomic.h"

_Noreturn void __real__ck_assert_failed(const char *file, int line, const char *expression,
                                        const char *format, ...);
_Noreturn void __wrap__ck_assert_failed(const char *file, int line, const char *expression,
                                        const char *format, ...);

struct verdict *verdict;

static char speaker[24];
static _Thread_local char context[CONTEXT_SIZE];

void verdict_speak_for(int rank)
{
    snprintf(speaker, sizeof(speaker), "rank %d: ", rank);
}

static _Noreturn void conclude(enum outcome outcome, const char *message)
{
    uint32_t undecided = PASSED;

    if (cd_cas(&verdict->outcome, &undecided, outcome))
        cd_copy_text(verdict->message, sizeof(verdict->message), message);
    else
        cd_sleep(CORDEE_MS(50)); /* our exit may get the first process killed as it writes */
    __real__ck_assert_failed(__FILE__, __LINE__, "ended", NULL);
}

void __wrap__ck_assert_failed(const char *file, int line, const char *expression,
                              const char *format, ...)
{
    char detail[3072], message[sizeof(verdict->message)];
    const char *slash = strrchr(file, '/');
    va_list arguments;

    va_start(arguments, format);
    if (format)
        vsnprintf(detail, sizeof(detail), format, arguments);
    else
        cd_copy_text(detail, sizeof(detail), expression);
    va_end(arguments);
    snprintf(message, sizeof(message), "%s:%d: %s%s%s%s", slash ? slash + 1 : file, line, speaker,
             detail, *context ? "\n      in: " : "", context);
    conclude(FAILED, message);
}

void test_skip(const char *format, ...)
{
    char reason[CD_ERROR_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(reason, sizeof(reason), format, arguments);
    va_end(arguments);
    conclude(SKIPPED, reason);
}

void test_context(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(context, sizeof(context), format, arguments);
    va_end(arguments);
    memcpy(verdict->context, context, sizeof(context) - 1);
}

void test_status(const char *file, int line, const char *call, cordee_status status,
                 cordee_status wanted)
{
    if (status != wanted)
        _ck_assert_failed(file, line, call, "%s gave '%s', not '%s' (last error: %s)", call,
                          cordee_status_name(status), cordee_status_name(wanted),
                          cordee_last_error());
}

void test_contains(const char *file, int line, const char *text, const char *part)
{
    if (!strstr(text, part))
        _ck_assert_failed(file, line, part, "\"%s\" does not say \"%s\"", text, part);
}

void *test_shared(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    expect(memory != MAP_FAILED, "cannot map %zu bytes", bytes);
    return memory;
}

void *test_alloc(size_t bytes)
{
    void *memory = calloc(1, bytes ? bytes : 1);

    expect(memory, "cannot allocate %zu bytes", bytes);
    return memory;
}
