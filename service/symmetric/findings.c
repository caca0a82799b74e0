/* SPDX-License-Identifier: Apache-2.0 */
/* From what the actors wrote down to verdicts, reports and sentences. */
#include "service/symmetric/checker.h"

#include <inttypes.h>
#include <stdio.h>

static const char *const doubts[CD_DOUBT_COUNT] = {
    [CD_DOUBT_OVERRUN] = "a release was overrun in its ring before it was acquired; raise "
                         "CORDEE_RACE_RING",
    [CD_DOUBT_LOCK] = "one of the checker's locks was never given back; its holder is dead or "
                      "stopped",
    [CD_DOUBT_STRANGER] = "a release came from a rank whose runtime state was not imported",
    [CD_DOUBT_TIME] = "an actor's clock ran out, after 2^35 releases",
    [CD_DOUBT_WITHHELD] = "a possible race was withheld, because the clock that found it may "
                          "lack an ordering; see the other ranks' summaries",
};

cordee_status cd_checker_summary(const struct cd_checker *checker, cordee_race_summary *summary)
{
    struct cd_race_tally tally;

    CD_TRY(cd_checker_copy(checker, &tally, &checker->state->tally, sizeof(tally)));
    *summary = (cordee_race_summary){.verdict = CORDEE_VERDICT_CLEAN,
                                     .races = tally.races,
                                     .dropped = tally.dropped,
                                     .sampled = tally.sampled,
                                     .unchecked = tally.unchecked};
    for (int doubt = 0; doubt < CD_DOUBT_COUNT && !*summary->doubt; doubt++)
        if (tally.doubts[doubt])
            cd_copy_text(summary->doubt, sizeof(summary->doubt), doubts[doubt]);
    if (tally.races)
        summary->verdict = CORDEE_VERDICT_RACY;
    else if (*summary->doubt)
        summary->verdict = CORDEE_VERDICT_INCONCLUSIVE;
    return CORDEE_OK;
}

/* A line's text is in the state of the rank that ran it, which stays mapped if that rank dies. */
static cordee_status name_party(const struct cd_checker *checker, uint64_t record,
                                cordee_race_party *party)
{
    uint32_t actor = cd_record_actor(record), blocks = checker->header.terms.blocks;
    const struct cd_segment *home = checker->ranks[actor / blocks % CORDEE_MAX_RANKS];
    struct cd_race_site site = {0};

    if (home) {
        const struct cd_race_state *state = (const struct cd_race_state *)home->mapping.base;

        CD_TRY(
            cd_checker_copy(checker, &site, &state->sites[cd_record_site(record)], sizeof(site)));
    }
    *party = (cordee_race_party){.rank = (int32_t)(actor / blocks),
                                 .block = actor % blocks,
                                 .scope = cd_record_scope(record),
                                 .line = (uint32_t)site.line};
    cd_copy_text(party->file, sizeof(party->file), site.line ? site.file : NULL);
    return CORDEE_OK;
}

cordee_status cd_checker_oldest_report(const struct cd_checker *checker, cordee_race_report *report)
{
    uint64_t number = checker->taken + 1;
    const struct cd_race_finding *slot = &checker->state->findings[number % CD_RACE_REPORTS];
    struct cd_race_finding finding;

    /* In two copies, since the rest is only known to be complete once the number has been seen. */
    CD_TRY(cd_checker_copy(checker, &finding.number, &slot->number, sizeof(finding.number)));
    if (finding.number != number)
        return cd_fail(CORDEE_AGAIN, "there is no report to take");
    CD_TRY(cd_checker_copy(checker, &finding, slot, sizeof(finding)));

    *report = (cordee_race_report){.kind = CORDEE_READ_AFTER_WRITE,
                                   .region_id = finding.id,
                                   .offset = finding.offset,
                                   .owner = (int32_t)finding.owner};
    if (finding.later & CD_RECORD_WRITE)
        report->kind =
            finding.earlier & CD_RECORD_WRITE ? CORDEE_WRITE_AFTER_WRITE : CORDEE_WRITE_AFTER_READ;
    CD_TRY(name_party(checker, finding.earlier, &report->earlier));
    return name_party(checker, finding.later, &report->later);
}

cordee_status cd_checker_drop_report(struct cd_checker *checker)
{
    uint64_t number = checker->taken + 1;

    CD_TRY(cd_checker_copy(checker, &checker->state->taken, &number, sizeof(number)));
    checker->taken = number;
    return CORDEE_OK;
}

struct party_text {
    char text[CORDEE_RACE_MAX_FILE + 128];
};

static struct party_text describe(const cordee_race_party *party, bool wrote)
{
    static const char *const atomics[] = {"", " (atomic, block scope)", " (atomic, device scope)",
                                          " (atomic, system scope)"};
    char place[sizeof(party->file) + 16] = "an unknown line";
    struct party_text out;

    if (party->line)
        snprintf(place, sizeof(place), "%.*s:%u", CORDEE_RACE_MAX_FILE, party->file, party->line);
    snprintf(out.text, sizeof(out.text), "rank %d block %u %s%s at %s", party->rank, party->block,
             wrote ? "wrote" : "read", atomics[party->scope % 4], place);
    return out;
}

int cd_format_report(const cordee_race_report *report, char *text, size_t size)
{
    const struct cd_names kinds =
        CD_NAMES(NULL, "read after write", "write after read", "write after write");

    if (!cd_is_named(&kinds, report->kind))
        return snprintf(text, size, "no race");
    return snprintf(text, size,
                    "%s at offset %" PRIu64 " of rank %d's allocation %016" PRIx64
                    ": %s, then %s, and nothing orders them",
                    cd_name(&kinds, report->kind), report->offset, report->owner, report->region_id,
                    describe(&report->earlier, report->kind != CORDEE_WRITE_AFTER_READ).text,
                    describe(&report->later, report->kind != CORDEE_READ_AFTER_WRITE).text);
}
