/* SPDX-License-Identifier: Apache-2.0 */
/* The JSON writer. */
#include <math.h>

#include "api/cli/json.h"
#include "tests/support/test.h"

static char written[256];

static struct json begin(void)
{
    struct json json = {.out = fmemopen(written, sizeof(written), "w")};

    ck_assert_ptr_nonnull(json.out);
    return json;
}

TEST(any_bytes_become_a_valid_string)
{
    static const char *const cases[][2] = {
        {"say \"no\"\\\n", "\"say \\\"no\\\"\\\\\\n\""},
        {"\t\x1b\x7f", "\"\\u0009\\u001b\\u007f\""},
        {"cord\xc3\xa9 \xf0\x9f\xa7\x97", "\"cord\xc3\xa9 \xf0\x9f\xa7\x97\""},
        {"cut \xe2\x82", "\"cut \\ufffd\\ufffd\""},
        {"\xc0\xaf", "\"\\ufffd\\ufffd\""},                       /* overlong */
        {"\xed\xa0\x80", "\"\\ufffd\\ufffd\\ufffd\""},            /* a surrogate */
        {"\xf4\x90\x80\x80", "\"\\ufffd\\ufffd\\ufffd\\ufffd\""}, /* past U+10FFFF */
        {NULL, "null"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct json json = begin();

        json_string(&json, NULL, cases[i][0]);
        fclose(json.out);
        ck_assert_str_eq(written, cases[i][1]);
    }
}

TEST(containers_nest)
{
    struct json json = begin();

    json_object(&json, NULL);
    json_array(&json, "empty");
    json_end(&json);
    json_array(&json, "full");
    json_int(&json, NULL, -1);
    json_uint(&json, NULL, UINT64_MAX);
    json_real(&json, NULL, 0.5);
    json_real(&json, NULL, NAN);
    json_end(&json);
    json_bool(&json, "last", true);
    json_end(&json);
    fclose(json.out);
    ck_assert_str_eq(written, "{\n  \"empty\": [],\n"
                              "  \"full\": [-1, 18446744073709551615, 0.500, null],\n"
                              "  \"last\": true\n}\n");
}
