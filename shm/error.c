/* SPDX-License-Identifier: Apache-2.0 */
#include "shm/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[CD_ERROR_SIZE];

void cd_set_error(const char *format, ...)
{
    char text[CD_ERROR_SIZE + 1]; /* the last byte shows whether a cut splits a character */
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    cd_copy_text(message, sizeof(message), text);
}

int cd_set_errno_error(const char *format, ...)
{
    char text[CD_ERROR_SIZE + 1], buffer[128];
    int error = errno;
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    cd_set_error("%s: %s", text, strerror_r(error, buffer, sizeof(buffer)));
    return error == ENOMEM || error == ENOSPC;
}

const char *cd_error(void)
{
    return message;
}

struct cd_kept_error cd_keep_error(void)
{
    struct cd_kept_error kept;

    memcpy(kept.text, message, strlen(message) + 1);
    return kept;
}

void cd_copy_text(char *to, size_t size, const char *from)
{
    if (!from) {
        *to = '\0';
        return;
    }
    size_t length = strnlen(from, size);

    if (length == size) {
        length--;
        while (length > 0 && (from[length] & 0xc0) == 0x80)
            length--;
    }
    memcpy(to, from, length);
    to[length] = '\0';
}
