/* SPDX-License-Identifier: Apache-2.0 */
#include "shm/clock.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

static uint64_t read_clock(clockid_t clock)
{
    struct timespec t;

    clock_gettime(clock, &t);
    return CORDEE_SECONDS((uint64_t)t.tv_sec) + (uint64_t)t.tv_nsec;
}

uint64_t cd_now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

uint64_t cd_wall_now(void)
{
    return read_clock(CLOCK_REALTIME);
}

struct timespec cd_timespec(uint64_t ns)
{
    return (struct timespec){(time_t)(ns / CORDEE_SECONDS(1)), (long)(ns % CORDEE_SECONDS(1))};
}

void cd_sleep(uint64_t duration)
{
    struct timespec until = cd_timespec(cd_now() + duration);

    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR)
        continue;
}

/* strtod() would follow the caller's locale, and take "inf" and hexadecimal. */
static const char *parse_decimal(const char *text, long double *value)
{
    long double scale = 1;
    bool point = false;
    int digits = 0;

    for (*value = 0;; text++) {
        if (*text == '.' && !point) {
            point = true;
        } else if (*text >= '0' && *text <= '9') {
            *value = *value * 10 + (*text - '0');
            scale *= point ? 10 : 1;
            digits++;
        } else {
            *value /= scale;
            return digits ? text : NULL;
        }
    }
}

bool cd_parse_duration(const char *text, uint64_t *duration)
{
    static const struct {
        const char *name;
        double ns;
    } units[] = {{"us", 1e3}, {"ms", 1e6},   {"s", 1e9},   {"sec", 1e9},
                 {"m", 6e10}, {"min", 6e10}, {"h", 3.6e12}};
    long double value; /* a year has more nanoseconds than a double can count */
    const char *unit = parse_decimal(text, &value);

    if (!unit)
        return false;
    unit += strspn(unit, " ");
    if (!*unit && value == 0) {
        *duration = 0;
        return true;
    }
    for (size_t i = 0; i < sizeof(units) / sizeof(*units); i++) {
        long double ns = value * units[i].ns + 0.5;
        bool vanishes = value > 0 && ns < 1; /* and 0 stands for a default */

        if (!strcasecmp(unit, units[i].name) && !vanishes && ns < CORDEE_MAX_DURATION + 1) {
            *duration = (uint64_t)ns;
            return true;
        }
    }
    return false;
}

struct cd_duration_text cd_duration(uint64_t duration)
{
    struct cd_duration_text out;
    bool seconds = duration >= CORDEE_SECONDS(1);

    /* %g would give an exponent, which cd_parse_duration() does not read. */
    snprintf(out.text, sizeof(out.text), duration >= CORDEE_SECONDS(1000) ? "%.0f %s" : "%.4g %s",
             (double)duration / (seconds ? 1e9 : 1e6), seconds ? "s" : "ms");
    return out;
}
