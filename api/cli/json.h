/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A streaming JSON writer. Start with `struct json json = {.out = stdout}`. A key is NULL in an
 * array and at the top. The members of the outermost value get a line each.
 */
#ifndef CORDEE_CLI_JSON_H
#define CORDEE_CLI_JSON_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct json {
    FILE *out;
    int depth;
    bool follows; /* the open container has a member already */
    char closers[16];
};

/* These open a container, and json_end() closes the innermost. */
void json_object(struct json *json, const char *key);
void json_array(struct json *json, const char *key);
void json_end(struct json *json);

/* Any bytes give valid JSON: what is not UTF-8 becomes U+FFFD, and NULL becomes null. */
void json_string(struct json *json, const char *key, const char *text);
void json_int(struct json *json, const char *key, int64_t value);
void json_uint(struct json *json, const char *key, uint64_t value);
void json_bool(struct json *json, const char *key, bool value);

/* With three decimals. NaN and the infinities become null. */
void json_real(struct json *json, const char *key, double value);

/* The same with ten significant digits, for a figure that is exact and not measured. */
void json_precise(struct json *json, const char *key, double value);

/* The length of the well-formed UTF-8 character that starts `text`, or 0 if there is none. */
int cli_utf8_length(const char *text);

#endif
