/* SPDX-License-Identifier: Apache-2.0 */
/* The library's allocations and system calls, any one of which can be made to run out of memory. */
#ifndef CORDEE_TESTS_FAULTS_RIG_LIBC_H
#define CORDEE_TESTS_FAULTS_RIG_LIBC_H

#include <stdint.h>

/* Their names, and then NULL. Calls that only give something back are not among them. */
extern const char *const libc_functions[];

/*
 * Until libc_restore(), the nth call of one of those fails in this process, and folders list only
 * the files that have `group` in their names, so that other groups add no calls.
 */
void libc_sabotage(int function, uint32_t nth, const char *group);

/* Gives the calls that were still to come before the failure: 0 if it happened. */
uint32_t libc_restore(void);

/* Blocks allocated less blocks freed. Only a difference means anything. */
int64_t libc_blocks(void);

#endif
