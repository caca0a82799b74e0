/* SPDX-License-Identifier: Apache-2.0 */
/* Entry points for the collectives, sends and receives. */
#include "api/nccl/group.h"
#include "kernels/rules/arith.h"
#include "kernels/rules/command.h"

#define NO_REDUCTION ncclSum

#define OP(...) (&(struct cn_op){.what = __func__, .comm = comm, .stream = stream, __VA_ARGS__})

static bool reduces(const struct cn_op *op)
{
    return op->kind == CN_ALLREDUCE || op->kind == CN_REDUCE || op->kind == CN_REDUCESCATTER;
}

static ncclResult_t take_type(struct cn_op *op, ncclDataType_t type, ncclRedOp_t reduction)
{
    static const cordee_dtype types[ncclNumTypes] = {
        [ncclInt8] = CORDEE_I8,       [ncclUint8] = CORDEE_U8,      [ncclInt32] = CORDEE_I32,
        [ncclUint32] = CORDEE_U32,    [ncclInt64] = CORDEE_I64,     [ncclUint64] = CORDEE_U64,
        [ncclFloat16] = CORDEE_F16,   [ncclFloat32] = CORDEE_F32,   [ncclFloat64] = CORDEE_F64,
        [ncclBfloat16] = CORDEE_BF16, [ncclFloat8e4m3] = CORDEE_U8, [ncclFloat8e5m2] = CORDEE_U8,
    };
    static const cordee_reduction reductions[ncclNumOps] = {
        [ncclSum] = CORDEE_SUM, [ncclProd] = CORDEE_PRODUCT, [ncclMax] = CORDEE_MAX,
        [ncclMin] = CORDEE_MIN, [ncclAvg] = CORDEE_AVG,
    };

    if ((unsigned)type >= ncclNumTypes)
        return cn_invalid("%s: there is no data type %d", op->what, type);
    if ((unsigned)reduction >= ncclNumOps)
        return cn_invalid("%s: there is no reduction %d", op->what, reduction);
    if (type >= ncclFloat8e4m3 && reduces(op))
        return cn_invalid("%s: Cordee can move %s, but not reduce it", op->what,
                          type == ncclFloat8e4m3 ? "ncclFloat8e4m3" : "ncclFloat8e5m2");
    op->type = types[type];
    op->reduction = reductions[reduction];
    op->bytes = op->count * cd_type_size(op->type);
    return ncclSuccess;
}

/* What can be refused now is, so that a group fails before any of it has been launched. */
static ncclResult_t check(struct cn_op *op, ncclDataType_t type, ncclRedOp_t reduction)
{
    CN_TRY(cn_comm_check(op->what, op->comm));
    CN_TRY(take_type(op, type, reduction));
    bool is_root = op->peer == op->comm->terms.rank;
    bool reads = op->kind != CN_RECEIVE && (op->kind != CN_BROADCAST || is_root);
    bool writes = op->kind != CN_SEND && (op->kind != CN_REDUCE || is_root);

    if (op->peer < 0 || op->peer >= op->comm->terms.ranks)
        return cn_invalid("%s: there is no rank %d; the communicator has %d", op->what, op->peer,
                          op->comm->terms.ranks);
    if (op->count > CD_MAX_BYTES)
        return cn_invalid("%s: the count is %zu, which is too large", op->what, op->count);
    if (op->count && ((reads && !op->in) || (writes && !op->out)))
        return cn_invalid("%s: the %s buffer is NULL", op->what,
                          reads && !op->in ? "send" : "receive");
    return ncclSuccess;
}

static ncclResult_t submit(struct cn_op *op, ncclDataType_t type, ncclRedOp_t reduction)
{
    ncclResult_t result = check(op, type, reduction);

    if (result == ncclSuccess)
        return cn_enqueue(op);
    cn_forgo(op, 1);
    return cn_spoil_group(result);
}

ncclResult_t ncclAllReduce(const void *in, void *out, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream)
{
    if (cn_unwrap(&comm))
        return CN_FORWARD(ncclAllReduce, in, out, count, type, reduction, comm, stream);
    return submit(OP(.kind = CN_ALLREDUCE, .in = in, .out = out, .count = count), type, reduction);
}

ncclResult_t ncclReduce(const void *in, void *out, size_t count, ncclDataType_t type,
                        ncclRedOp_t reduction, int root, ncclComm_t comm, cudaStream_t stream)
{
    if (cn_unwrap(&comm))
        return CN_FORWARD(ncclReduce, in, out, count, type, reduction, root, comm, stream);
    return submit(OP(.kind = CN_REDUCE, .in = in, .out = out, .count = count, .peer = root), type,
                  reduction);
}

ncclResult_t ncclReduceScatter(const void *in, void *out, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream)
{
    if (cn_unwrap(&comm))
        return CN_FORWARD(ncclReduceScatter, in, out, count, type, reduction, comm, stream);
    return submit(OP(.kind = CN_REDUCESCATTER, .in = in, .out = out, .count = count), type,
                  reduction);
}

ncclResult_t ncclAllGather(const void *in, void *out, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream)
{
    if (cn_unwrap(&comm))
        return CN_FORWARD(ncclAllGather, in, out, count, type, comm, stream);
    return submit(OP(.kind = CN_ALLGATHER, .in = in, .out = out, .count = count), type,
                  NO_REDUCTION);
}

ncclResult_t ncclBroadcast(const void *in, void *out, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream)
{
    if (cn_unwrap(&comm))
        return CN_FORWARD(ncclBroadcast, in, out, count, type, root, comm, stream);
    return submit(OP(.kind = CN_BROADCAST, .in = in, .out = out, .count = count, .peer = root),
                  type, NO_REDUCTION);
}

ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream)
{
    return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclAlltoAll(const void *in, void *out, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream)
{
    if (cn_unwrap(&comm))
        return CN_FORWARD(ncclAlltoAll, in, out, count, type, comm, stream);
    return submit(OP(.kind = CN_ALLTOALL, .in = in, .out = out, .count = count), type,
                  NO_REDUCTION);
}

ncclResult_t ncclSend(const void *in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    if (cn_unwrap(&comm))
        return CN_FORWARD(ncclSend, in, count, type, peer, comm, stream);
    return submit(OP(.kind = CN_SEND, .in = in, .count = count, .peer = peer), type, NO_REDUCTION);
}

ncclResult_t ncclRecv(void *out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    if (cn_unwrap(&comm))
        return CN_FORWARD(ncclRecv, out, count, type, peer, comm, stream);
    return submit(
        OP(.kind = CN_RECEIVE, .out = out, .count = count, .peer = peer, .may_idle = true), type,
        NO_REDUCTION);
}

static ncclResult_t submit_transfer(struct cn_op op, enum cn_kind kind, int peer, char *buffer,
                                    ncclDataType_t type)
{
    op.kind = kind;
    op.peer = peer;
    op.in = kind == CN_SEND ? buffer : NULL;
    op.out = kind == CN_SEND ? NULL : buffer;
    return submit(&op, type, NO_REDUCTION);
}

/* Without a valid root, any rank may be the one that the others named, this one included. */
static void forgo_star(const struct cn_op *own, enum cn_kind opposite)
{
    const struct cn_terms *terms = &own->comm->terms;
    bool rootless = own->peer < 0 || own->peer >= terms->ranks;

    for (int rank = 0; rank < terms->ranks; rank++) {
        if (rootless || own->peer == rank)
            cn_forgo(&(struct cn_op){.comm = own->comm, .kind = own->kind, .peer = rank}, 1);
        if (rootless || own->peer == terms->rank)
            cn_forgo(&(struct cn_op){.comm = own->comm, .kind = opposite, .peer = rank}, 1);
    }
}

/*
 * A gather or a scatter. `own` is each rank's transfer with the root, which makes the opposite ones
 * to or from the shares of `whole`.
 */
static ncclResult_t submit_star(struct cn_op *own, char *whole, ncclDataType_t type)
{
    enum cn_kind opposite = own->kind == CN_SEND ? CN_RECEIVE : CN_SEND;
    const void *part = own->kind == CN_SEND ? own->in : own->out;
    ncclResult_t result = cn_spoil_group(check(own, type, NO_REDUCTION));

    if (result != ncclSuccess && own->comm)
        forgo_star(own, opposite);
    if (result != ncclSuccess || own->peer != own->comm->terms.rank)
        return result == ncclSuccess ? cn_enqueue(own) : result;
    cn_group_start();
    for (int rank = 0; rank < own->comm->terms.ranks; rank++) {
        char *share = whole ? whole + (size_t)rank * own->bytes : NULL;

        if (rank == own->peer && share == part)
            continue;
        result = cn_first_error(result, submit_transfer(*own, opposite, rank, share, type));
        if (rank == own->peer && result == ncclSuccess)
            result = cn_enqueue(own);
    }
    return cn_first_error(result, cn_group_end());
}

ncclResult_t ncclGather(const void *in, void *out, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t stream)
{
    if (cn_unwrap(&comm))
        return CN_FORWARD(ncclGather, in, out, count, type, root, comm, stream);
    return submit_star(OP(.kind = CN_SEND, .in = in, .count = count, .peer = root), out, type);
}

ncclResult_t ncclScatter(const void *in, void *out, size_t count, ncclDataType_t type, int root,
                         ncclComm_t comm, cudaStream_t stream)
{
    if (cn_unwrap(&comm))
        return CN_FORWARD(ncclScatter, in, out, count, type, root, comm, stream);
    return submit_star(OP(.kind = CN_RECEIVE, .out = out, .count = count, .peer = root), (char *)in,
                       type);
}
