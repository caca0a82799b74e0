/* SPDX-License-Identifier: Apache-2.0 */
/* Checked accesses for tests/python/test_race.py, which calls them through ctypes. */
#define CORDEE_RACE_CHECK 1
#include <cordee_race.h>

#pragma GCC visibility push(default)
void store(cordee_actor actor, int32_t *word, int32_t value);
int32_t load(cordee_actor actor, const int32_t *word);
#pragma GCC visibility pop

void store(cordee_actor actor, int32_t *word, int32_t value)
{
    CORDEE_STORE(actor, word, value);
}

int32_t load(cordee_actor actor, const int32_t *word)
{
    return CORDEE_LOAD(actor, word);
}
