/* SPDX-License-Identifier: Apache-2.0 */
/* The calling thread's last error, as a sentence. */
#ifndef CORDEE_SHM_ERROR_H
#define CORDEE_SHM_ERROR_H

#include "cordee_types.h"

#define CD_ERROR_SIZE 768

#define CD_PRINTF(string, first) __attribute__((format(printf, string, first)))

/* Sets the message. The arguments may include cd_error() itself. */
void cd_set_error(const char *format, ...) CD_PRINTF(1, 2) __attribute__((cold));
const char *cd_error(void);

/* The message as it is now, to set again after a clean-up that may change it. */
struct cd_kept_error {
    char text[CD_ERROR_SIZE];
};
struct cd_kept_error cd_keep_error(void);

#define cd_fail(status, ...) (cd_set_error(__VA_ARGS__), (status))
#define cd_invalid(...) cd_fail(CORDEE_ERR_INVALID, __VA_ARGS__)

/* Appends errno's text, and gives CORDEE_ERR_MEMORY or CORDEE_ERR_SYSTEM to suit. */
#define cd_fail_errno(...) (cd_set_errno_error(__VA_ARGS__) ? CORDEE_ERR_MEMORY : CORDEE_ERR_SYSTEM)
int cd_set_errno_error(const char *format, ...) CD_PRINTF(1, 2) __attribute__((cold));

/* Returns from the calling function on any status but CORDEE_OK. */
#define CD_TRY(expression)                                                                         \
    do {                                                                                           \
        cordee_status tried = (expression);                                                        \
        if (tried != CORDEE_OK)                                                                    \
            return tried;                                                                          \
    } while (0)

/* Copies text, cut at a whole UTF-8 character if it must be. Async-signal-safe. */
void cd_copy_text(char *to, size_t size, const char *from);

#endif
