/* SPDX-License-Identifier: Apache-2.0 */
/* What Cordee's order assumes of CUDA. These run on a GPU too, and so check the simulator. */
#include <pthread.h>
#include <stdlib.h>

#include "kernels/cuda/driver.h"
#include "shm/atomic.h"
#include "tests/support/gpu.h"
#include "tests/support/ranks.h"

#define TRY(function, ...) CD_CUDA_SYMBOL(function)(__VA_ARGS__)
#define CU(function, ...) ck_assert_int_eq(TRY(function, __VA_ARGS__), CUDA_SUCCESS)

/* Long enough for work that nothing holds up to have run. */
#define A_WHILE CORDEE_MS(100)

typedef CUresult info_fn(CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *,
                         const CUgraphNode **, size_t *);
typedef CUresult edges_fn(CUgraph, const CUgraphNode *, const CUgraphNode *, size_t);

/* Zeroed, and within the reach of both the host and the GPU. */
static uint32_t *new_words(void)
{
    return memset(gpu_alloc(ALLOC_PINNED, 64), 0, 64);
}

static CUevent new_event(void)
{
    CUevent event;

    gpu_start();
    CU(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    return event;
}

static CUgraph graph_of(void *stream, CUgraphNode *last)
{
    CUstreamCaptureStatus status;
    const CUgraphNode *nodes;
    CUgraph graph;
    size_t count;

    ck_assert(!((info_fn *)cd_cuda_symbol("cuStreamGetCaptureInfo_v2"))(stream, &status, NULL,
                                                                        &graph, &nodes, &count));
    ck_assert_uint_eq(count, 1);
    *last = *nodes;
    return graph;
}

static CUresult edit_edge(const char *function, CUgraph graph, CUgraphNode from, CUgraphNode to)
{
    return ((edges_fn *)cd_cuda_symbol(function))(graph, &from, &to, 1);
}

TEST_IN(ON_GRAPH, branches_run_side_by_side)
{
    uint32_t *words = new_words();
    void *origin = gpu_stream(0), *branch = gpu_stream(1);

    gpu_capture_begin(origin);
    gpu_follow(branch, origin);
    gpu_await(origin, &words[0], 1);
    gpu_store(origin, &words[1], 1);
    gpu_store(branch, &words[2], 1);
    gpu_follow(origin, branch);
    gpu_replay(origin, gpu_capture_end(origin));
    note_await(&words[2], 1);
    ck_assert_uint_eq(cd_acquire(&words[1]), 0);
    cd_release(&words[0], 1);
    gpu_drain(origin);
    ck_assert_uint_eq(words[1], 1);
}

TEST_IN(ON_GRAPH, a_capture_must_be_joined_and_isolated)
{
    uint32_t *words = new_words();
    void *origin = gpu_stream(0), *branch = gpu_stream(1);
    CUevent event = new_event();
    CUgraph graph;

    gpu_capture_begin(origin);
    gpu_follow(branch, origin);
    gpu_store(branch, words, 1);
    ck_assert_int_eq(TRY(cuStreamEndCapture, origin, &graph), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);

    CU(cuEventRecord, event, gpu_stream(2));
    gpu_capture_begin(gpu_stream(3));
    ck_assert_int_eq(TRY(cuStreamWaitEvent, gpu_stream(3), event, 0),
                     CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
}

TEST_IN(ON_GRAPH, a_query_ruins_a_global_capture_unless_its_thread_is_relaxed)
{
    CUstreamCaptureMode relaxed = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUevent event = new_event();
    CUgraph graph;

    CU(cuEventRecord, event, gpu_stream(1));
    while (TRY(cuEventQuery, event) == CUDA_ERROR_NOT_READY)
        continue;
    gpu_capture_begin(gpu_stream(0));
    CU(cuThreadExchangeStreamCaptureMode, &relaxed);
    CU(cuEventQuery, event);
    CU(cuThreadExchangeStreamCaptureMode, &relaxed);
    ck_assert_int_eq(TRY(cuEventQuery, event), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    ck_assert_int_eq(TRY(cuStreamEndCapture, gpu_stream(0), &graph),
                     CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

/* The graph waits for the event, says that it has begun, waits for a word, and records it again. */
TEST_IN(ON_GRAPH, event_nodes_take_their_place_at_the_launch)
{
    uint32_t *words = new_words();
    void *before = gpu_stream(0), *stream = gpu_stream(1), *after = gpu_stream(2), *executable;
    CUevent event = new_event();
    CUgraphNode first, last, wait, record;

    gpu_capture_begin(stream);
    gpu_store(stream, &words[1], 1);
    graph_of(stream, &first);
    gpu_await(stream, &words[2], 1);
    CUgraph graph = graph_of(stream, &last);
    CU(cuGraphAddEventWaitNode, &wait, graph, NULL, 0, event);
    CU(cuGraphAddEventRecordNode, &record, graph, &first, 1, event);
    ck_assert(!edit_edge("cuGraphAddDependencies", graph, wait, first));
    ck_assert(edit_edge("cuGraphAddDependencies", graph, wait, first));
    ck_assert(!edit_edge("cuGraphAddDependencies", graph, last, record));
    ck_assert(!edit_edge("cuGraphRemoveDependencies", graph, first, record));
    executable = gpu_capture_end(stream);

    gpu_await(before, &words[0], 1);
    CU(cuEventRecord, event, before);
    gpu_replay(stream, executable);
    CU(cuStreamWaitEvent, after, event, 0);
    CU(cuStreamWriteValue32, after, (CUdeviceptr)&words[3], 1, 0);
    cd_sleep(A_WHILE);
    ck_assert_uint_eq(cd_acquire(&words[1]), 0);
    cd_release(&words[0], 1);
    note_await(&words[1], 1);
    cd_sleep(A_WHILE);
    ck_assert_int_eq(TRY(cuEventQuery, event), CUDA_ERROR_NOT_READY);
    ck_assert_uint_eq(cd_acquire(&words[3]), 0);
    cd_release(&words[2], 1);
    CU(cuEventSynchronize, event);
    note_await(&words[3], 1);
}

TEST_IN(ON_STREAM, a_stream_waits_until_a_word_has_reached_a_value)
{
    uint32_t *words = new_words();

    words[0] = UINT32_MAX;
    CU(cuStreamWaitValue32, gpu_stream(0), (CUdeviceptr)&words[0], 1, CU_STREAM_WAIT_VALUE_GEQ);
    gpu_store(gpu_stream(0), &words[1], 1);
    cd_sleep(A_WHILE);
    ck_assert_uint_eq(cd_acquire(&words[1]), 0);
    gpu_store(gpu_stream(1), &words[0], 2);
    note_await(&words[1], 1);
}

TEST_IN(ON_GRAPH, launches_of_one_executable_run_in_order)
{
    uint32_t *words = new_words();
    void *executable;

    gpu_capture_begin(gpu_stream(0));
    gpu_store(gpu_stream(0), &words[1], 1);
    executable = gpu_capture_end(gpu_stream(0));
    gpu_await(gpu_stream(0), &words[0], 1);
    gpu_replay(gpu_stream(0), executable);
    gpu_replay(gpu_stream(1), executable);
    cd_sleep(A_WHILE);
    ck_assert_uint_eq(cd_acquire(&words[1]), 0);
    cd_release(&words[0], 1);
    gpu_drain(gpu_stream(1));
    ck_assert_uint_eq(words[1], 1);
}

static void post(void *note)
{
    note_post(note);
}

TEST_IN(ON_GRAPH, a_user_object_outlives_the_last_launch)
{
    uint32_t *words = new_words();
    void *stream = gpu_stream(0), *executable;
    CUuserObject object;
    CUgraphNode node;

    gpu_capture_begin(stream);
    gpu_await(stream, &words[0], 1);
    CU(cuUserObjectCreate, &object, &words[1], post, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    CU(cuGraphRetainUserObject, graph_of(stream, &node), object, 1, CU_GRAPH_USER_OBJECT_MOVE);
    gpu_replay(stream, executable = gpu_capture_end(stream));
    gpu_graph_free(executable);
    cd_sleep(A_WHILE);
    ck_assert_uint_eq(cd_acquire(&words[1]), 0);
    cd_release(&words[0], 1);
    gpu_synchronize();
    note_await(&words[1], 1);
}

static void *identify_own_stream(void *id)
{
    gpu_start();
    CU(cuStreamGetId, CU_STREAM_PER_THREAD, id);
    return NULL;
}

TEST_IN(ON_STREAM, no_two_streams_ever_have_one_id)
{
    unsigned long long ids[6];
    pthread_t thread;

    for (int i = 0; i < 6; i += 2) {
        void *stream = gpu_stream_create();

        CU(cuStreamGetId, stream, &ids[i]);
        gpu_stream_destroy(stream);
        ck_assert(!pthread_create(&thread, NULL, identify_own_stream, &ids[i + 1]));
        pthread_join(thread, NULL);
    }
    for (int i = 0; i < 6; i++)
        for (int j = 0; j < i; j++)
            ck_assert_uint_ne(ids[i], ids[j]);
}

TEST_IN(ON_STREAM, work_that_waits_holds_up_its_hardware_queue)
{
    test_choose_queues("1");
    uint32_t *words = new_words();

    gpu_await(gpu_stream(0), &words[0], 1);
    gpu_store(gpu_stream(1), &words[1], 1);
    note_await(&words[1], 1);
    gpu_store(gpu_stream(0), &words[2], 1);
    gpu_store(gpu_stream(1), &words[3], 1);
    cd_sleep(A_WHILE);
    ck_assert_uint_eq(cd_acquire(&words[3]), 0);
    cd_release(&words[0], 1);
    note_await(&words[3], 1);
}

TEST_IN(ON_STREAM, a_stream_in_place_of_another_waits_for_no_kernel)
{
    uint32_t *words = new_words();
    void *streams[200];

    for (size_t i = 0; i < COUNT_OF(streams); i++)
        streams[i] = gpu_stream_create();
    gpu_await(gpu_stream(0), &words[0], 1);
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        gpu_stream_destroy(streams[i]);
        streams[i] = gpu_stream_create();
    }
    ck_assert(!gpu_is_drained(gpu_stream(0)));
    cd_release(&words[0], 1);
    gpu_synchronize();
}
