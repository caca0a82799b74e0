/* SPDX-License-Identifier: Apache-2.0 */
/* The host's side of the race checker: its configuration, and each device's runtime state. */
#ifndef CORDEE_SERVICE_SYMMETRIC_CHECKER_H
#define CORDEE_SERVICE_SYMMETRIC_CHECKER_H

#include "kernels/race/state.h"
#include "service/symmetric/segment.h"

/* One rank of the checker. */
struct cd_checker {
    struct cd_checker *next;
    struct cd_place place;
    struct cd_race_header header;
    struct cd_race_state *state; /* in the device's memory: reach it with cd_checker_copy() */
    struct cd_segment *ranks[CORDEE_MAX_RANKS]; /* their states, its own included */
    bool ranges[CD_RACE_RANGES];                /* in use */
    uint64_t ranges_used;
    uint64_t taken;
};

static inline cordee_status cd_checker_copy(const struct cd_checker *checker, void *to,
                                            const void *from, size_t bytes)
{
    return checker->place.space->copy(checker->place.device, to, from, bytes);
}

/* race_config.c */
cordee_status cd_race_configure(const cordee_race_config *wish);
cordee_status cd_race_config(bool freeze, cordee_race_config *config);
void cd_race_unconfigure(void);

/* The handle type of checked memory and runtime state. Only once the configuration is frozen. */
cordee_handle_type cd_race_handle_type(cordee_backend backend);

static inline struct cd_race_terms cd_race_terms_of(const cordee_race_config *config)
{
    return (struct cd_race_terms){CORDEE_RACE_PROTOCOL, config->ranks, config->blocks,
                                  config->ring};
}

cordee_race_layout cd_race_layout_of(struct cd_race_terms terms);

/* checker.c. A place's checker is made at first use, which freezes the configuration. */
cordee_status cd_checker_of(struct cd_place place, struct cd_checker **result);
cordee_status cd_checker_export(const struct cd_checker *checker, cordee_export *exported);
cordee_status cd_checker_import(struct cd_checker *checker, const cordee_export *exported);
cordee_status cd_checkers_reset(void);

/* Tell a place's actors where a checked segment and its shadow lie. */
cordee_status cd_checker_add_range(struct cd_segment *segment);
void cd_checker_remove_range(struct cd_segment *segment);

/* findings.c */
cordee_status cd_checker_summary(const struct cd_checker *checker, cordee_race_summary *summary);
cordee_status cd_checker_oldest_report(const struct cd_checker *checker,
                                       cordee_race_report *report);
cordee_status cd_checker_drop_report(struct cd_checker *checker);
int cd_format_report(const cordee_race_report *report, char *text, size_t size);

#endif
