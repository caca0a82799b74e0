/* SPDX-License-Identifier: Apache-2.0 */
#include "api/cli/json.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>

int cli_utf8_length(const char *text)
{
    static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;

    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return 0;

    int length = 2 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    uint32_t point = bytes[0] & (0x7fu >> length);

    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (bytes[i] & 0x3f);
    }
    bool surrogate = point >= 0xd800 && point <= 0xdfff;
    return point < smallest[length] || point > 0x10ffff || surrogate ? 0 : length;
}

static void quote(FILE *out, const char *text)
{
    fputc('"', out);
    while (*text) {
        unsigned char first = (unsigned char)*text;
        int length = cli_utf8_length(text);

        if (!length)
            fputs("\\ufffd", out);
        else if (first == '"' || first == '\\')
            fprintf(out, "\\%c", first);
        else if (first == '\n')
            fputs("\\n", out);
        else if (first < 0x20 || first == 0x7f)
            fprintf(out, "\\u%04x", first);
        else
            fwrite(text, 1, (size_t)length, out);
        text += length ? length : 1;
    }
    fputc('"', out);
}

static void begin_member(struct json *json, const char *key)
{
    if (json->follows)
        fputs(json->depth == 1 ? "," : ", ", json->out);
    if (json->depth == 1)
        fputs("\n  ", json->out);
    json->follows = true;
    if (key) {
        quote(json->out, key);
        fputs(": ", json->out);
    }
}

static void open_container(struct json *json, const char *key, const char brackets[2])
{
    assert(json->depth < (int)sizeof(json->closers));
    begin_member(json, key);
    fputc(brackets[0], json->out);
    json->closers[json->depth++] = brackets[1];
    json->follows = false;
}

void json_object(struct json *json, const char *key)
{
    open_container(json, key, "{}");
}

void json_array(struct json *json, const char *key)
{
    open_container(json, key, "[]");
}

void json_end(struct json *json)
{
    assert(json->depth > 0);

    bool outermost = --json->depth == 0;

    fprintf(json->out, "%s%c%s", outermost && json->follows ? "\n" : "", json->closers[json->depth],
            outermost ? "\n" : "");
    json->follows = !outermost;
}

void json_string(struct json *json, const char *key, const char *text)
{
    begin_member(json, key);
    if (text)
        quote(json->out, text);
    else
        fputs("null", json->out);
}

void json_int(struct json *json, const char *key, int64_t value)
{
    begin_member(json, key);
    fprintf(json->out, "%" PRId64, value);
}

void json_uint(struct json *json, const char *key, uint64_t value)
{
    begin_member(json, key);
    fprintf(json->out, "%" PRIu64, value);
}

void json_bool(struct json *json, const char *key, bool value)
{
    begin_member(json, key);
    fputs(value ? "true" : "false", json->out);
}

void json_real(struct json *json, const char *key, double value)
{
    begin_member(json, key);
    if (isfinite(value))
        fprintf(json->out, "%.3f", value);
    else
        fputs("null", json->out);
}

void json_precise(struct json *json, const char *key, double value)
{
    if (!isfinite(value)) {
        json_real(json, key, value);
        return;
    }
    begin_member(json, key);
    fprintf(json->out, "%.10g", value);
}
