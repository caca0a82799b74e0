/* SPDX-License-Identifier: Apache-2.0 */
/* What --thorough adds: `cordee bench` and `cordee chaos` on all GPUs at once, and their verdicts.
 */
#include <json-c/json_util.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api/cli/doctor/doctor.h"
#include "api/cli/harness/process.h"
#include "shm/clock.h"
#include "shm/environment.h"

/* With two checks and one comparison, these come to less than five minutes. */
#define CHECK_LIMIT CORDEE_SECONDS(120)
#define COMPARISON_LIMIT CORDEE_SECONDS(45)

#define ADVICE "Attach what `cordee doctor --thorough --json` prints to a bug report."

struct run {
    char command[1000];
    int out;
};

static int execute(void *context)
{
    struct run *run = context;
    char *arguments[32] = {"cordee"}, *rest = run->command;
    int out = run->out;

    for (size_t i = 1; i + 1 < CLI_COUNT(arguments) && rest; i++)
        arguments[i] = strsep(&rest, " ");
    doctor_forget_server();
    if (dup2(out, STDOUT_FILENO) >= 0)
        execv("/proc/self/exe", arguments);
    cd_fail_errno("cannot run the command again");
    return cli_complain(CLI_FAILED);
}

static bool uses_gpus(const struct doctor_chart *chart)
{
    return chart->gpus.visible && chart->config.backend != CORDEE_BACKEND_HOST;
}

static void exercise(const struct doctor_chart *chart, struct doctor_exercise *result,
                     const char *what, uint64_t limit)
{
    bool on_gpus = uses_gpus(chart);
    int ranks = on_gpus ? (int)cd_min((uint64_t)chart->gpus.visible, CORDEE_MAX_GPU_RANKS) : 0;
    struct run run = {.out = memfd_create("cordee-doctor", MFD_CLOEXEC)};
    const int no_progress = 0;

    snprintf(run.command, sizeof(run.command), "%s --backend %s --ranks %d --json", what,
             on_gpus ? "cuda" : "host", ranks > 2 ? ranks : 2);
    snprintf(result->command, sizeof(result->command), "cordee %s", run.command);
    cordee_status status = run.out < 0 ? cd_fail_errno("cannot make a file for its output")
                                       : doctor_watch(execute, &run, &no_progress, limit);

    cd_copy_text(result->error, sizeof(result->error), status == CORDEE_OK ? "" : cd_error());
    if (run.out >= 0 && lseek(run.out, 0, SEEK_SET) == 0)
        result->output = json_object_from_fd(run.out);
    if (run.out >= 0)
        close(run.out);
}

static bool has_mps(const struct doctor_chart *chart)
{
    bool any = false;

    for (int i = 0; i < chart->gpus.visible; i++)
        any |= chart->gpus.items[i].mps;
    return any && uses_gpus(chart);
}

static void run_bench(const struct doctor_chart *chart, struct doctor_exercise *result,
                      const char *options, const struct cli_list *sizes, uint64_t limit)
{
    char bench[800];
    int used = snprintf(bench, sizeof(bench), "bench %s", options);

    for (size_t i = 0; i < sizes->count; i++)
        used += snprintf(bench + used, sizeof(bench) - (size_t)used, "%s%llu",
                         i ? "," : " --bytes ", (unsigned long long)sizes->items[i]);
    exercise(chart, result, bench, limit);
}

#define EVERY_OPERATION "--op all --rows 4 --time 10ms --brief --driver resident"

void doctor_exercise(struct doctor_chart *chart, const struct cli_list *sizes)
{
    chart->thorough = true;
    if (*chart->config_error)
        return;
    run_bench(chart, &chart->operations,
              uses_gpus(chart) ? EVERY_OPERATION ",stream" : EVERY_OPERATION, sizes, CHECK_LIMIT);
    /* Killing one client of MPS can hang the others, which may be a running server. */
    if (!has_mps(chart))
        exercise(chart, &chart->faults, "chaos --faults 12 --seconds 60 --hang-after 45s --seed 1",
                 CHECK_LIMIT);
    /* NCCL wants a GPU for each rank, unless it is told otherwise. */
    if (uses_gpus(chart) && (chart->gpus.visible > 1 || cd_variable("NCCL_MULTI_RANK_GPU_ENABLE")))
        run_bench(chart, &chart->nccl, "--nccl --driver stream", sizes, COMPARISON_LIMIT);
}

static int64_t count_of(json_object *object, const char *key)
{
    return json_object_get_int64(json_object_object_get(object, key));
}

static const char *text_of(json_object *object, const char *key)
{
    const char *text = json_object_get_string(json_object_object_get(object, key));

    return text ? text : "?";
}

static size_t rows_of(const struct doctor_exercise *run)
{
    return json_object_is_type(run->output, json_type_array) ? json_object_array_length(run->output)
                                                             : 0;
}

void doctor_check_operations(const struct doctor_chart *chart, struct doctor_findings *findings)
{
    const struct doctor_exercise *run = &chart->operations;
    size_t rows = rows_of(run);
    json_object *row = NULL, *first_wrong = NULL;
    size_t wrong = 0;

    for (size_t i = 0; i < rows; i++) {
        row = json_object_array_get_idx(run->output, i);
        if (count_of(row, "wrong") && !wrong++)
            first_wrong = row;
    }
    if (wrong)
        doctor_advise(findings, DOCTOR_ERROR, ADVICE,
                      "%zu of %zu cases gave wrong results, the first being %s of %s bytes", wrong,
                      rows, text_of(first_wrong, "op"), text_of(first_wrong, "bytes"));
    else if (*run->command && (*run->error || !rows))
        doctor_advise(findings, DOCTOR_ERROR, ADVICE, "`%s` failed: %s", run->command, run->error);
    else if (rows)
        doctor_approve(findings, "all %zu cases were right, for %s on the %s transport", rows,
                       text_of(row, "placement"), text_of(row, "transport"));
}

void doctor_check_faults(const struct doctor_chart *chart, struct doctor_findings *findings)
{
    const struct doctor_exercise *run = &chart->faults;
    json_object *score = run->output;

    if (count_of(score, "wrong") || count_of(score, "hangs") || count_of(score, "misattributed"))
        doctor_advise(findings, DOCTOR_ERROR, ADVICE,
                      "%s faults left %s wrong results, %s hangs and %s wrong verdicts",
                      text_of(score, "faults"), text_of(score, "wrong"), text_of(score, "hangs"),
                      text_of(score, "misattributed"));
    else if (*run->command && (*run->error || !score))
        doctor_advise(findings, DOCTOR_ERROR, ADVICE, "`%s` failed: %s", run->command, run->error);
    else if (score)
        doctor_approve(findings, "%s faults among %s calls were each named and recovered from",
                       text_of(score, "faults"), text_of(score, "calls"));
    else if (chart->thorough && has_mps(chart))
        doctor_advise(findings, DOCTOR_NOTE, "Run it again with MPS off.",
                      "no fault was tried, since killing a client of MPS can hang the others");
}

static double time_of(json_object *row)
{
    return json_object_get_double(json_object_object_get(row, "us"));
}

/* Each of Cordee's rows is followed by NCCL's. */
void doctor_check_nccl(const struct doctor_chart *chart, struct doctor_findings *findings)
{
    const struct doctor_exercise *run = &chart->nccl;
    size_t rows = rows_of(run);

    if (*run->command && !rows)
        doctor_advise(findings, DOCTOR_NOTE,
                      "If libnccl.so.2 was not found, set CORDEE_NCCL_LIBRARY to its path. "
                      "PyTorch's lies under site-packages/nvidia/nccl/lib.",
                      "NCCL was not timed, since `%s` failed: %s", run->command, run->error);
    for (size_t i = 0; i + 1 < rows; i += 2) {
        json_object *ours = json_object_array_get_idx(run->output, i),
                    *theirs = json_object_array_get_idx(run->output, i + 1);
        struct cli_bytes_text size = cli_bytes((uint64_t)count_of(ours, "bytes"));
        int version = (int)count_of(theirs, "nccl_version");
        bool slower = time_of(ours) > time_of(theirs);

        if (count_of(ours, "wrong"))
            doctor_advise(findings, DOCTOR_ERROR, ADVICE, "a sum of %s was wrong", size.text);
        else if (count_of(theirs, "wrong"))
            doctor_advise(findings, DOCTOR_WARNING, "Check the links, and NCCL's settings.",
                          "NCCL's sum of %s was wrong", size.text);
        else
            doctor_advise(findings, slower ? DOCTOR_NOTE : DOCTOR_OK, slower ? ADVICE : NULL,
                          "a sum of %s takes %.1f us, and %.1f us with NCCL %d.%d.%d", size.text,
                          time_of(ours), time_of(theirs), version / 10000, version / 100 % 100,
                          version % 100);
    }
}

static void add_exercise(json_object *json, const char *key, const struct doctor_exercise *run)
{
    json_object *object = *run->command ? json_add_object(json, key) : json_add(json, key, NULL);

    if (!object)
        return;
    json_add_string(object, "command", run->command);
    json_add_remark(object, "error", run->error);
    json_add(object, "output", json_object_get(run->output));
}

void doctor_json_exercises(json_object *json, const struct doctor_chart *chart)
{
    add_exercise(json, "operations", &chart->operations);
    add_exercise(json, "faults", &chart->faults);
    add_exercise(json, "nccl", &chart->nccl);
}
