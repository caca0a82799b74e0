/* SPDX-License-Identifier: Apache-2.0 */
/* Running jobs inside the kernel of caller.cu. */
#include "tests/collectives/rig/batch.h"
#include "tests/collectives/rig/caller.h"
#include "tests/support/buffer.h"

#if CD_HAVE_CUDA
extern const char caller_image[];
#else
static const char caller_image[1];
#endif

static void *kernel;
static uint32_t *returns;

void device_load(void)
{
    struct caller_script empty = {0};

    if (kernel)
        return;
    kernel = gpu_load(caller_image, "caller");
    returns = buffer_alloc(MODE_DEVICE, 2 * sizeof(*returns));
    buffer_fill(MODE_DEVICE, returns, 0, 2 * sizeof(*returns));
    /* A first launch may have to grow the context's stacks, which waits for running kernels. */
    gpu_launch(gpu_stream(0), kernel, 1, CALLER_THREADS, (void *[]){&empty});
    gpu_drain(gpu_stream(0));
}

static struct caller_call call_of(const struct job *job, int rank)
{
    struct operands o = job_placed(job, rank);

    return (struct caller_call){
        .op = forms[job->spec.form].op,
        .casts = job->spec.form == FORM_CAST,
        .type = o.type,
        .reduction = o.reduction,
        .in = o.in,
        .out = o.out,
        .index = o.index,
        .count = o.count,
        .row_stride = o.row_stride,
        .tokens = o.tokens,
        .partials = o.partials,
    };
}

cordee_status device_launch(struct rank *rank, const cordee_call *call, const struct job *jobs,
                            int count)
{
    /* Few blocks, since eight ranks' grids must be resident together on a small GPU too. */
    static const unsigned grids[] = {1, 2, 3, 4}, blocks[] = {64, 96, 128, CALLER_THREADS};
    struct caller_script script = {.returns = returns, .tag = call->tag};

    expect_ok(cordee_get_device_handle(rank->group, call->channel, CORDEE_DEVICE_PROTOCOL,
                                       &script.handle));
    for (int first = 0; first < count; first += CALLER_CALLS) {
        uint64_t random = jobs[first].spec.seed;
        unsigned grid = (unsigned)cd_min(RANDOM_OF(&random, grids), script.handle.max_blocks);

        script.count = 0;
        for (int i = first; i < count && i < first + CALLER_CALLS; i++)
            if (!(jobs[i].absent >> rank->index & 1))
                script.calls[script.count++] = call_of(&jobs[i], rank->index);
        gpu_launch(call->stream, kernel, grid, RANDOM_OF(&random, blocks), (void *[]){&script});
    }
    return CORDEE_OK;
}

void device_expect_returns(bool failed)
{
    uint32_t counts[2];

    buffer_copy(MODE_DEVICE, counts, returns, sizeof(counts));
    buffer_fill(MODE_DEVICE, returns, 0, sizeof(counts));
    expect(failed ? counts[0] > 0 : counts[0] == 0 && counts[1] > 0,
           "calls in the kernel returned false %u times and true %u times", counts[0], counts[1]);
}
