/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A call's bookkeeping: the cursor, the counters and the flight recorder. The clerk does it with a
 * word to each lane, since a small call's time is mostly the latency of its instructions.
 */
#ifndef CORDEE_KERNELS_CUDA_LEDGER_CUH
#define CORDEE_KERNELS_CUDA_LEDGER_CUH

#include "call.cuh"

namespace cd
{

static_assert(offsetof(cd_record, begin) == 8 && offsetof(cd_record, end) == 16 &&
                  offsetof(cd_record, failed) == 24 && offsetof(cd_record, signature) == 32,
              "a lane's number is its word of the record");
static_assert(offsetof(cd_log, begun) == 8 && offsetof(cd_log, succeeded) == 16 &&
                  offsetof(cd_log, failed) == 24 && offsetof(cd_log, launches) == 32 &&
                  offsetof(cd_log, bytes) == 40,
              "a lane's number is its counter");

struct Ledger {
    cd_cursor next;
    uint64_t *log;
    bool counted; /* it is neither muted nor a trial */
    bool keeps;   /* this warp writes the log */

    /* `plain` if the call is known to be collective and no trial. */
    CD_INLINE Ledger(const Block &block, const cd_command &command, bool plain)
        : next(block.cursor), log(&block.lane->log.sequence), keeps(block.index == 0 && is_clerk())
    {
        bool muted = block.wiring.mode == CD_MODE_MUTED;

        counted = !muted && (plain || !(command.flags & CD_TRIAL));
        next.sequence += !muted && (plain || cd_is_collective(command.signature.op));
        next.calls += counted;
    }

    CD_INLINE uint64_t *record() const
    {
        return log +
               (offsetof(cd_log, records) + uint32_t(next.calls) % CD_RECORDS * sizeof(cd_record)) /
                   8;
    }

    CD_INLINE void begin(uint64_t signature_word) const
    {
        uint32_t i = lane_id();

        if (!keeps || !counted)
            return;
        if (i < 8)
            poke(record() + i, select(i < 4, select(i < 2, select(i == 0, next.sequence, now()), 0),
                                      signature_word));
        if (i < 2)
            poke(log + i, select(i == 0, next.sequence, next.calls));
    }

    CD_INLINE void end(const cd_command &command, bool ok) const
    {
        uint32_t i = lane_id();

        if (!keeps)
            return;
        if (counted && i / 2 == 1)
            poke(record() + i, select(i == 2, now(), !ok));
        if (counted && i == (ok ? 2 : 3))
            add(log + i, 1);
        if (i / 2 == 2)
            add(log + i, select(i == 4, (command.flags & CD_LAUNCHED) != 0,
                                counted && ok ? command.bytes : 0));
        if (!counted && i == 0)
            poke(log + offsetof(cd_log, trial) / 8, now());
    }
};

} // namespace cd

#endif
