/* SPDX-License-Identifier: Apache-2.0 */
/* Filling a table of functions from a library that is loaded at run time. */
#ifndef CORDEE_SHM_SYMBOLS_H
#define CORDEE_SHM_SYMBOLS_H

#include <dlfcn.h>
#include <stddef.h>

struct cd_symbol {
    const char *name;
    void **pointer;
};

/* Gives the first name that `library` lacks, or NULL. A library that is NULL lacks them all. */
static inline const char *cd_bind_symbols(void *library, const struct cd_symbol *symbols,
                                          size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!library || !(*symbols[i].pointer = dlsym(library, symbols[i].name)))
            return symbols[i].name;
    return NULL;
}

#endif
