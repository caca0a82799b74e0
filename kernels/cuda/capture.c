/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Each call gets an edge from the one before. The first also depends on a node that waits for the
 * channel's event, and a node that records it depends on the last, so a replay pays for two events
 * however many calls it has.
 */
#include "kernels/cuda/capture.h"

#include <stdlib.h>

#include "kernels/cuda/order.h"
#include "kernels/cuda/plan.h"
#include "shm/atomic.h"

#define TICKET_INDEX_BITS 24

struct list {
    void **items;
    size_t count;
};

struct cd_capture {
    struct cd_capture *next;
    struct cd_graphs *graphs;
    cuuint64_t id;
    uint32_t serial;
    bool ordered, has_batches;
    uint32_t gone; /* the driver has let go of the graph and its launches */

    CUgraphNode last, record;
    struct list tickets; /* their nodes */
    struct list batches; /* their cd_node_lists */

    /* The last call, while it is a batch that further posts may join. */
    struct {
        const uint64_t *thread; /* NULL if there is none */
        uint64_t steps;
        struct list after; /* the nodes that it depends on */
        struct cd_node *last[CD_PAIRS];
    } open;
};

/*
 * Calls and waits that this thread has captured, on any channel. A batch that one of them follows
 * takes no more posts: it would then start only after that, which may need it.
 */
static _Thread_local uint64_t steps;

/* This thread's last call with CD_SERIAL, on each device. */
static _Thread_local struct serial {
    cuuint64_t capture;
    CUgraphNode node;
} serials[CD_MAX_DEVICES];

static cordee_status push(struct list *list, void *item)
{
    /* The room is the next power of two. */
    if (!(list->count & (list->count - 1))) {
        void **items = reallocarray(list->items, list->count ? 2 * list->count : 1, sizeof(void *));

        if (!items)
            return cd_fail(CORDEE_ERR_MEMORY, "out of memory for a capture");
        list->items = items;
    }
    list->items[list->count++] = item;
    return CORDEE_OK;
}

static bool has(const struct list *list, const void *item)
{
    for (size_t i = list->count; i--;)
        if (list->items[i] == item)
            return true;
    return false;
}

static void free_capture(struct cd_capture *capture)
{
    free(capture->tickets.items);
    free(capture->batches.items);
    free(capture->open.after.items);
    free(capture);
}

bool cd_graphs_live(const struct cd_graphs *graphs)
{
    return graphs && cd_acquire(&graphs->references) > 1;
}

void cd_graphs_drop(struct cd_graphs *graphs)
{
    if (!graphs || cd_add(&graphs->references, -1) != 1)
        return;
    for (struct cd_capture *capture = graphs->captures, *next; capture; capture = next) {
        next = capture->next;
        free_capture(capture);
    }
    free(graphs);
}

/* On a thread of the driver's, where no CUDA call may be made. */
static void on_graph_gone(void *argument)
{
    struct cd_capture *capture = argument;
    struct cd_graphs *graphs = capture->graphs;

    cd_add(&graphs->ordered, -(uint32_t)cd_load(&capture->ordered));
    cd_add(&graphs->batches, -(uint32_t)cd_load(&capture->has_batches));
    cd_release(&capture->gone, 1);
    cd_graphs_drop(graphs);
}

static void give_back_batches(struct cd_node_pool *pool, const struct list *batches)
{
    pthread_mutex_lock(&pool->mutex);
    for (size_t i = 0; i < batches->count; i++) {
        struct cd_node_lists *lists = batches->items[i];

        for (int pair = 0; pair < CD_PAIRS; pair++) {
            for (struct cd_node *node = lists->first[pair], *next; node; node = next) {
                next = node->next;
                cd_pool_give(pool, node);
            }
        }
        cd_pool_give(pool, lists);
    }
    pthread_mutex_unlock(&pool->mutex);
}

/* Forgets the captures whose graphs have gone, as it passes them. */
static struct cd_capture *find(struct cd_cuda *cuda, int channel, cuuint64_t id)
{
    struct cd_capture **link = &cuda->channels[channel].graphs->captures, *capture;

    while ((capture = *link) && capture->id != id) {
        if (!cd_acquire(&capture->gone)) {
            link = &capture->next;
            continue;
        }
        *link = capture->next;
        give_back_batches(&cuda->pool, &capture->batches);
        free_capture(capture);
    }
    return capture;
}

static cordee_status begin(struct cd_graphs *graphs, const struct cd_frontier *frontier,
                           struct cd_capture **result)
{
    struct cd_capture *capture = malloc(sizeof(*capture));
    CUuserObject object;

    if (!capture)
        return cd_fail(CORDEE_ERR_MEMORY, "out of memory for a capture");
    *capture =
        (struct cd_capture){graphs->captures, graphs, frontier->id, .serial = ++graphs->captured};
    cordee_status status = CD_CU(cuUserObjectCreate, &object, capture, on_graph_gone, 1,
                                 CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);

    if (status != CORDEE_OK) {
        free(capture);
        return status;
    }
    cd_add(&graphs->references, 1);
    *result = graphs->captures = capture;
    status = CD_CU(cuGraphRetainUserObject, frontier->graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
    if (status != CORDEE_OK) {
        capture->id = 0;
        cd_cu.cuUserObjectRelease(object, 1);
    }
    return status;
}

/* Another thread can break a capture at any time. */
static cordee_status check_active(const struct cd_frontier *frontier)
{
    if (frontier->status == CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return CORDEE_OK;
    return cd_cuda_status(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the launch on call.stream");
}

/* Readies the channel for replays that the host will not see. */
static cordee_status enter(struct cd_cuda *cuda, int channel, const struct cd_frontier *frontier,
                           const struct cd_command *command, struct cd_capture **result)
{
    struct cd_graphs *graphs = cuda->channels[channel].graphs;

    CD_TRY(check_active(frontier));
    if (!(*result = find(cuda, channel, frontier->id)))
        CD_TRY(begin(graphs, frontier, result));
    struct cd_capture *capture = *result;

    if (!capture->ordered && !(command->flags & CD_UNORDERED)) {
        CD_TRY(cd_order_record(cuda, channel));
        cd_store(&capture->ordered, true);
        cd_add(&graphs->ordered, 1);
    }
    if (!capture->has_batches && command->signature.op == CORDEE_OP_SENDRECV) {
        cd_store(&capture->has_batches, true);
        cd_add(&graphs->batches, 1);
    }
    return cd_order_publish(cuda, channel);
}

cordee_status cd_frontier_of(CUstream stream, struct cd_frontier *frontier)
{
    *frontier = (struct cd_frontier){.stream = stream};
    CUresult result = cd_cu.get_capture_info(stream, &frontier->status, &frontier->id,
                                             &frontier->graph, &frontier->nodes, &frontier->count);
    const void *edges;

    /* The stream has a programmatic dependency. Where it is set again, it becomes a full one. */
    if (result == CD_LOSSY_QUERY && cd_cu.get_capture_edges)
        result = cd_cu.get_capture_edges(stream, &frontier->status, &frontier->id, &frontier->graph,
                                         &frontier->nodes, &edges, &frontier->count);
    return cd_cuda_status(result, "the launch on call.stream");
}

static cordee_status add_edge(CUgraph graph, CUgraphNode from, CUgraphNode to)
{
    return cd_cuda_status(cd_cu.add_dependencies(graph, &from, &to, 1), "cuGraphAddDependencies");
}

/* Makes `node` depend on `earlier`, unless it does: CUDA refuses a second edge. */
static cordee_status put_after(struct cd_capture *capture, CUgraph graph, CUgraphNode earlier,
                               CUgraphNode node)
{
    if (!earlier || has(&capture->open.after, earlier))
        return CORDEE_OK;
    CD_TRY(push(&capture->open.after, earlier));
    return add_edge(graph, earlier, node);
}

static cordee_status chain(struct cd_capture *capture, CUgraph graph, CUgraphNode node,
                           CUevent event)
{
    CUgraphNode before = capture->last, wait;

    CD_TRY(put_after(capture, graph, before, node));
    capture->last = node;
    if (capture->record) {
        /* A graph that allocates memory keeps its edges. The spare one does no harm. */
        cd_cu.remove_dependencies(graph, &before, &capture->record, 1);
        return add_edge(graph, node, capture->record);
    }
    if (!capture->ordered)
        return CORDEE_OK;
    CD_TRY(CD_CU(cuGraphAddEventWaitNode, &wait, graph, NULL, 0, event));
    CD_TRY(add_edge(graph, wait, node));
    return CD_CU(cuGraphAddEventRecordNode, &capture->record, graph, &node, 1, event);
}

/* What a call with CD_SERIAL has to follow, or NULL. */
static CUgraphNode last_serial(const struct cd_cuda *cuda, const struct cd_capture *capture)
{
    const struct serial *last = &serials[cuda->device->ordinal];

    return last->capture == capture->id ? last->node : NULL;
}

static cordee_status give_ticket(struct cd_capture *capture, struct cd_stream_ticket *ticket)
{
    if (!ticket)
        return CORDEE_OK;
    if (!capture->tickets.count ||
        capture->tickets.items[capture->tickets.count - 1] != capture->last)
        CD_TRY(push(&capture->tickets, capture->last));
    *ticket = (struct cd_stream_ticket){
        (uint64_t)capture->serial << TICKET_INDEX_BITS | (capture->tickets.count - 1), true};
    return CORDEE_OK;
}

static cordee_status set_frontier(CUstream stream, CUgraphNode *nodes, size_t count, unsigned how)
{
    return cd_cuda_status(cd_cu.update_capture_dependencies(stream, nodes, count, how),
                          "cuStreamUpdateCaptureDependencies");
}

/* Chains the kernel that has just been launched on the stream. */
static cordee_status chain_launched(struct cd_cuda *cuda, int channel, struct cd_capture *capture,
                                    CUstream stream)
{
    struct cd_frontier next;

    CD_TRY(cd_frontier_of(stream, &next));
    CD_TRY(check_active(&next));
    return chain(capture, next.graph, next.nodes[0], cuda->channels[channel].order.event);
}

static cordee_status add_call(struct cd_cuda *cuda, int channel, struct cd_capture *capture,
                              const struct cd_frontier *frontier, struct cd_work *work)
{
    struct list *after = &capture->open.after;
    bool serial = work->command.flags & CD_SERIAL;

    steps++;
    capture->open.thread = NULL;
    after->count = 0;
    for (size_t i = 0; i < frontier->count; i++)
        CD_TRY(push(after, frontier->nodes[i]));
    size_t callers = after->count;

    /* A graph outlives the fault and the refusals of the moment. */
    work->command.flags = (work->command.flags & (uint16_t)~CD_ALREADY_FAILED) | CD_REPLAYED;
    work->command.signature.rejected = 0;
    CD_TRY(cd_launch_call(cuda, channel, work, frontier->stream));
    CD_TRY(chain_launched(cuda, channel, capture, frontier->stream));
    if (serial)
        CD_TRY(put_after(capture, frontier->graph, last_serial(cuda, capture), capture->last));
    if (cd_leaves_rows(work)) {
        CD_TRY(push(after, capture->last));
        CD_TRY(cd_launch_rows(cuda, channel, work, frontier->stream));
        CD_TRY(chain_launched(cuda, channel, capture, frontier->stream));
    }
    if (serial)
        serials[cuda->device->ordinal] = (struct serial){capture->id, capture->last};
    if (!(work->command.flags & CD_ASYNC))
        return CORDEE_OK;
    /* The call becomes a branch, which the stream leaves behind. */
    return set_frontier(frontier->stream, (CUgraphNode *)after->items, callers,
                        CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

cordee_status cd_capture_call(struct cd_cuda *cuda, int channel, const struct cd_frontier *frontier,
                              struct cd_work *work, struct cd_stream_ticket *ticket)
{
    struct cd_capture *capture;

    CD_TRY(enter(cuda, channel, frontier, &work->command, &capture));
    CD_TRY(add_call(cuda, channel, capture, frontier, work));
    return give_ticket(capture, ticket);
}

/* Its kernel reads its transfers from lists in pinned memory, which can grow after the launch. */
static cordee_status open_batch(struct cd_cuda *cuda, int channel, struct cd_capture *capture,
                                const struct cd_frontier *frontier,
                                const struct cd_command *command)
{
    struct cd_work work = {.command = *command};
    union cd_pinned_block *chain;

    CD_TRY(cd_pool_take(&cuda->pool, 1, &chain));
    work.command.in = &cd_next_block(&chain)->lists;
    CD_TRY(push(&capture->batches, (void *)work.command.in));
    CD_TRY(add_call(cuda, channel, capture, frontier, &work));
    capture->open.thread = &steps;
    memset(capture->open.last, 0, sizeof(capture->open.last));
    return CORDEE_OK;
}

cordee_status cd_capture_post(struct cd_cuda *cuda, int channel, const struct cd_frontier *frontier,
                              const struct cd_batch *batch, struct cd_stream_ticket *ticket)
{
    struct cd_capture *capture;
    union cd_pinned_block *chain;

    CD_TRY(enter(cuda, channel, frontier, batch->command, &capture));
    if (capture->open.thread == &steps && capture->open.steps == steps &&
        (!(batch->command->flags & CD_SERIAL) || last_serial(cuda, capture) == capture->last)) {
        for (size_t i = 0; i < frontier->count; i++)
            CD_TRY(put_after(capture, frontier->graph, frontier->nodes[i], capture->last));
    } else {
        /* Nothing follows a post, so it closes no other channel's batch. */
        uint64_t before = steps;

        CD_TRY(open_batch(cuda, channel, capture, frontier, batch->command));
        capture->open.steps = steps = before;
    }
    struct cd_node_lists *lists = capture->batches.items[capture->batches.count - 1];

    CD_TRY(cd_pool_take(&cuda->pool, batch->count, &chain));
    for (size_t i = 0; i < batch->count; i++) {
        struct cd_node *node = &cd_next_block(&chain)->node;
        uint32_t pair = cd_pair_of(batch->transfers[i].peer, batch->transfers[i].sending);

        node->tag = batch->command->signature.tag;
        node->transfer = batch->transfers[i];
        cd_link_node(&lists->first[pair], &capture->open.last[pair], node);
    }
    return give_ticket(capture, ticket);
}

cordee_status cd_capture_join(struct cd_cuda *cuda, int channel, const struct cd_frontier *frontier,
                              uint64_t number)
{
    bool captures = frontier->status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    struct cd_capture *capture = captures ? find(cuda, channel, frontier->id) : NULL;
    size_t index = number % (1u << TICKET_INDEX_BITS);

    if (!capture || capture->serial != number >> TICKET_INDEX_BITS ||
        index >= capture->tickets.count)
        return cd_fail(CORDEE_ERR_STATE,
                       "the ticket is of a captured call, and the stream is not in that capture");
    CUgraphNode node = capture->tickets.items[index];

    steps++;
    capture->open.thread = NULL;
    for (size_t i = 0; i < frontier->count; i++)
        if (frontier->nodes[i] == node)
            return CORDEE_OK;
    return set_frontier(frontier->stream, &node, 1, CU_STREAM_ADD_CAPTURE_DEPENDENCIES);
}
