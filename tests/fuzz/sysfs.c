/* SPDX-License-Identifier: Apache-2.0 */
/* A NIC's files in sysfs. Each parser must take just what a regular expression says, rightly. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "service/topology/sysfs_text.h"
#include "tests/fuzz/rig/rig.h"

#define UNTOUCHED (-1.0)

static void check_speed(bool (*parse)(const char *, double *), const char *text, bool sound,
                        double per_gbs)
{
    double gbs = UNTOUCHED, wanted = sound ? strtod(text, NULL) / per_gbs : 0;

    require(parse(text, &gbs) == (wanted > 0), "\"%s\"", text);
    require(fabs(gbs - (wanted > 0 ? wanted : UNTOUCHED)) < 1e-9, "\"%s\" gave %g", text, gbs);
}

/* `yes` has the texts that must give true, and `maybe` those that may be taken at all. */
static void check_flag(bool (*parse)(const char *, bool *), const char *text, struct pattern *maybe,
                       struct pattern *yes)
{
    for (int before = 0; before < 2; before++) {
        bool flag = before, taken = parse(text, &flag);

        require(taken ? matches(maybe, text) : !matches(yes, text), "\"%s\"", text);
        require(flag == (taken ? matches(yes, text) : before), "\"%s\"", text);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct pattern rate = {.source =
                                      "^(0|[1-9][0-9]{0,4})(\\.[0-9])? Gb/sec( \\([^)\n]*\\))?$"},
                          speed = {.source = "^[1-9][0-9]{0,7}$"},
                          state = {.source = "^[0-5]: [A-Z_]+$"},
                          active = {.source = "^4: ACTIVE$"},
                          model = {.source = "^MT[1-9][0-9]{3,4}$"},
                          fast = {.source = "^MT(413[1-9]|41[45][0-9]|8449|41695)$"},
                          name = {.source = "^[^./][^/]{0,62}$"};
    char *text = strndup((const char *)data, size);

    check_speed(cd_parse_port_rate, text, matches(&rate, text), 8);
    check_speed(cd_parse_net_speed, text, matches(&speed, text) && strcmp(text, "65535"), 8000);
    check_flag(cd_parse_port_state, text, &state, &active);
    check_flag(cd_parse_hca_type, text, &model, &fast);
    require(cd_is_device_name(text) == matches(&name, text), "\"%s\"", text);
    free(text);
    return 0;
}
