/* SPDX-License-Identifier: Apache-2.0 */
/* What the fuzzers share. In them the clock moves only when somebody sleeps. */
#ifndef CORDEE_TESTS_FUZZ_RIG_RIG_H
#define CORDEE_TESTS_FUZZ_RIG_RIG_H

#include <regex.h>
#include <stdbool.h>

#include "shm/error.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A property. libFuzzer keeps the input that breaks it. */
#define require(condition, ...) ((condition) ? (void)0 : fuzz_fail(#condition, __VA_ARGS__))
_Noreturn void fuzz_fail(const char *condition, const char *format, ...) CD_PRINTF(2, 3);

/* Requires a known error and a message. Clear the thread's error before the call that fails. */
void require_reason(cordee_status status);

/* Requires one JSON value in UTF-8, as an independent parser sees it. */
void require_json(const char *text);

/* Requires UTF-8 with no control character but the newline. */
void require_plain(const char *text);

/* Starts with only `source` set, to an extended regular expression. */
struct pattern {
    const char *source;
    bool compiled;
    regex_t regex;
};

bool matches(struct pattern *pattern, const char *text);

/* An input that is read as a program. Beyond its end it holds zeros. */
struct input {
    const uint8_t *data;
    size_t size;
};

void take_bytes(struct input *input, void *to, size_t bytes);

/* A number below `limit`, which is at most 65536. */
unsigned take_below(struct input *input, unsigned limit);

/* The process's one scratch file, in memory. Filling it gives its path. */
int fuzz_file(void);
const char *fill_file(const void *data, size_t size);

/* A private folder, which must be empty when the process ends. */
const char *fuzz_folder(void);

/* What is printed on stdout between the two. The caller frees it. */
void begin_capture(void);
char *end_capture(void);

#endif
