/* SPDX-License-Identifier: Apache-2.0 */
#include "tests/fuzz/rig/rig.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <wchar.h>
#include <yajl/yajl_parse.h>

#include "shm/atomic.h"
#include "shm/clock.h"
#include "shm/names.h"

/* The fuzzer has nothing to learn from a check's own loop, which runs for every byte printed. */
#define UNTRACED __attribute__((no_sanitize("coverage", "address", "undefined")))

__typeof__(cd_now) __wrap_cd_now;
__typeof__(cd_sleep) __wrap_cd_sleep;

static uint64_t now = CORDEE_SECONDS(1000);

uint64_t __wrap_cd_now(void)
{
    return now;
}

void __wrap_cd_sleep(uint64_t duration)
{
    now += duration;
}

void fuzz_fail(const char *condition, const char *format, ...)
{
    va_list args;

    fprintf(stderr, "It does not hold that %s: ", condition);
    va_start(args, format);
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    abort();
}

void require_reason(cordee_status status)
{
    require(status > CORDEE_AGAIN && cd_is_named(&cd_statuses, status), "status %d", status);
    require(*cd_error(), "a refusal as %s", cd_name(&cd_statuses, status));
}

UNTRACED static void require_utf8(const char *text, bool plain)
{
    static locale_t utf8;

    /* Only here: in that locale, regular expressions are many times slower. */
    if (!utf8)
        require(utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL), "%m");
    uselocale(utf8);
    for (const char *at = text; *at;) {
        wchar_t point = (unsigned char)*at;
        size_t length = point < 0x80 ? 1 : mbrtowc(&point, at, strnlen(at, 4), &(mbstate_t){0});
        bool control = (point < ' ' && point != '\n') || (point >= 0x7f && point < 0xa0);

        require(length <= 4 && point <= 0x10ffff && !(plain && control), "byte %td of %s",
                at - text, text);
        at += length;
    }
    uselocale(LC_GLOBAL_LOCALE);
}

void require_plain(const char *text)
{
    require_utf8(text, true);
}

void require_json(const char *text)
{
    const unsigned char *bytes = (const unsigned char *)text;
    yajl_handle parser = yajl_alloc(NULL, NULL, NULL);

    require_utf8(text, false);
    require(!yajl_parse(parser, bytes, strlen(text)) && !yajl_complete_parse(parser), "%s%s",
            yajl_get_error(parser, 1, bytes, strlen(text)), text);
    yajl_free(parser);
}

bool matches(struct pattern *pattern, const char *text)
{
    if (!pattern->compiled)
        require(!regcomp(&pattern->regex, pattern->source, REG_EXTENDED | REG_NOSUB), "%s",
                pattern->source);
    pattern->compiled = true;
    return !regexec(&pattern->regex, text, 0, NULL, 0);
}

void take_bytes(struct input *input, void *to, size_t bytes)
{
    size_t left = cd_min(bytes, input->size);

    memset(to, 0, bytes);
    memcpy(to, input->data, left);
    input->data += left;
    input->size -= left;
}

unsigned take_below(struct input *input, unsigned limit)
{
    uint8_t bytes[2] = {0};

    take_bytes(input, bytes, limit > 256 ? 2 : 1);
    return (bytes[0] + 256u * bytes[1]) % limit;
}

int fuzz_file(void)
{
    static int fd = -1;

    if (fd < 0)
        fd = memfd_create("input", MFD_CLOEXEC);
    return fd;
}

const char *fill_file(const void *data, size_t size)
{
    static char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fuzz_file());
    require(!ftruncate(fuzz_file(), 0) && pwrite(fuzz_file(), data, size, 0) == (ssize_t)size,
            "%m");
    return path;
}

static void remove_folder(void)
{
    rmdir(fuzz_folder());
}

const char *fuzz_folder(void)
{
    static char path[] = "/tmp/cordee-fuzz-XXXXXX";
    static bool made;

    if (!made)
        require(mkdtemp(path) && !atexit(remove_folder), "%m");
    made = true;
    return path;
}

static struct {
    FILE *real;
    char *text;
    size_t size;
} capture;

void begin_capture(void)
{
    capture.real = stdout;
    stdout = open_memstream(&capture.text, &capture.size);
}

char *end_capture(void)
{
    fclose(stdout);
    stdout = capture.real;
    require(strlen(capture.text) == capture.size, "a NUL follows %s", capture.text);
    return capture.text;
}
