/* SPDX-License-Identifier: Apache-2.0 */
/* The flight recorders of a snapshot, lined up across its ranks. Pure functions. */
#ifndef CORDEE_SUPERVISOR_HISTORY_H
#define CORDEE_SUPERVISOR_HISTORY_H

#include "service/supervisor/diagnosis.h"

/* A collective has `after` 0. The nth other call since that collective has n. */
struct cd_place {
    uint64_t sequence;
    uint32_t after;
};

struct cd_recorded {
    struct cd_place place;
    const struct cd_record *record;
};

/* One rank's calls on a channel, oldest first. Returns how many. */
int cd_recorded_calls(const struct cd_snapshot *snapshot, int rank, int channel,
                      struct cd_recorded calls[CD_RECORDS]);

enum cd_cell {
    CD_CELL_UNKNOWN, /* no longer in that rank's recorder, or not its call */
    CD_CELL_MISSING, /* that rank has not got this far */
    CD_CELL_RUNNING,
    CD_CELL_OK,
    CD_CELL_FAILED,
};

extern const struct cd_names cd_cells;

enum cd_cell cd_cell_of(const struct cd_record *record);

struct cd_history_row {
    struct cd_place place;
    const struct cd_record *records[CORDEE_MAX_RANKS]; /* NULL where a rank has none */
    enum cd_cell cells[CORDEE_MAX_RANKS];
    const struct cd_signature *usual; /* what most ranks called */
    uint64_t differing;               /* the ranks that called something else */
    bool diverges;                    /* the first call of this fault on which the ranks part */
};

/* At most `most` rows, oldest first: the last ones, or those round the divergence. */
int cd_history(const struct cd_snapshot *snapshot, const struct cd_diagnosis *diagnosis,
               int channel, struct cd_history_row *rows, int most);

#endif
