/* SPDX-License-Identifier: Apache-2.0 */
/* The accessors with checking off. */
#include "cordee_race.h"

#include "tests/symmetric/rig/memory.h"

TEST(accessors_that_are_off_only_access)
{
    struct {
        int64_t wide;
        int32_t narrow[2];
        float real;
    } *box = block_of(mode, 0, CORDEE_MEM_CHECKED, sizeof(*box));
    const cordee_scope all = CORDEE_SCOPE_SYSTEM;
    cordee_mem_info info = info_of(box);
    int32_t *next = box->narrow;
    cordee_actor me;

    expect_ok(cordee_race_get_actor(CORDEE_BACKEND_HOST, 0, CORDEE_RACE_PROTOCOL, &me));
    CORDEE_STORE(me, &box->real, 1.5f);
    CORDEE_WRITE_RANGE(me, box, sizeof(*box));
    ck_assert(CORDEE_LOAD(me, &box->real) == 1.5f);
    CORDEE_ATOMIC_STORE(me, next++, -2, CORDEE_RELEASE, all);
    expect(next == box->narrow + 1, "an argument was evaluated twice");
    ck_assert_int_eq(CORDEE_ATOMIC_CAS(me, box->narrow, -2, INT32_MIN, CORDEE_ACQ_REL, all), -2);
    ck_assert_int_eq(CORDEE_ATOMIC_CAS(me, box->narrow, -2, 5, CORDEE_ACQ_REL, all), INT32_MIN);

    CORDEE_ATOMIC_STORE(me, &box->wide, UINT32_MAX, CORDEE_RELAXED, all);
    CORDEE_ATOMIC_ADD(me, &box->wide, 1, CORDEE_RELAXED, all);
    CORDEE_FENCE(me, CORDEE_ACQ_REL, all);
    ck_assert_int_eq(CORDEE_ATOMIC_LOAD(me, &box->wide, CORDEE_ACQUIRE, all), INT64_C(1) << 32);

    test_context("a wait compares across a wrap, and ends");
    ck_assert(CORDEE_WAIT(me, box->narrow, INT32_MAX, CORDEE_ACQUIRE, all, 0));
    ck_assert(!CORDEE_WAIT(me, box->narrow, INT32_MIN + 1, CORDEE_ACQUIRE, all, CORDEE_MS(5)));
    expect(buffer_is_all(mode, info.shadow, 0, info.shadow_bytes), "the shadow was touched");
    expect_ok(cordee_mem_free(box));
}
