/* SPDX-License-Identifier: Apache-2.0 */
/* Exportable GPU memory: the driver's virtual memory management, by fd or by fabric handle. */
#include "kernels/symmetric/space.h"

#include <fcntl.h>

#include "kernels/backend.h"
#include "kernels/cuda/memory.h"
#include "kernels/cuda/streams.h"
#include "kernels/race/join.h"
#include "shm/clock.h"
#include "shm/wait.h"

/* As numbers, because <cuda.h> has them only from 12.3 on. */
#define FABRIC_HANDLE ((CUmemAllocationHandleType)0x8)
#define FABRIC_SUPPORTED ((CUdevice_attribute)128)

#define PATIENCE CORDEE_SECONDS(30) /* for a copy or a join on the private stream */
#define JOIN_THREADS 256

extern const char cd_join_image[];

/* What is kept for a device, as its context is, until the process ends. */
static struct desk {
    CUstream stream;
    CUfunction join;
} desks[CORDEE_MAX_RANKS];

struct visit {
    const struct cd_device *device;
    struct desk *desk;
    CUstreamCaptureMode capture;
    bool pushed;
};

/* Relaxed, so that nothing here ruins a capture that is under way on another stream. */
static cordee_status enter(int ordinal, struct visit *visit)
{
    CD_TRY(cd_device_get(ordinal, &visit->device));
    visit->desk = &desks[ordinal % CORDEE_MAX_RANKS];
    visit->pushed = cd_device_enter(visit->device);
    visit->capture = CU_STREAM_CAPTURE_MODE_RELAXED;
    cd_cu.cuThreadExchangeStreamCaptureMode(&visit->capture);
    return CORDEE_OK;
}

static cordee_status leave(struct visit *visit, cordee_status status)
{
    cd_cu.cuThreadExchangeStreamCaptureMode(&visit->capture);
    cd_device_leave(visit->pushed);
    return status;
}

static cordee_status describe(int device, size_t *granule, uint8_t uuid[16])
{
    struct visit visit;

    CD_TRY(enter(device, &visit));
    memcpy(uuid, visit.device->uuid, sizeof(visit.device->uuid));
    *granule = 1;
    return leave(&visit, cd_vmm_round(visit.device, granule));
}

static CUmemAllocationHandleType type_of(const struct cd_mapping *mapping)
{
    return mapping->handle_type == CORDEE_HANDLE_FABRIC ? FABRIC_HANDLE
                                                        : CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
}

/* The driver's errors do not say what a fabric handle needs. */
static cordee_status explain(const struct visit *visit, const struct cd_mapping *mapping,
                             cordee_status status)
{
    int supported = 0;

    if (status != CORDEE_ERR_CUDA || mapping->handle_type != CORDEE_HANDLE_FABRIC)
        return status;
    cd_cu.cuDeviceGetAttribute(&supported, FABRIC_SUPPORTED, visit->device->handle);
    return cd_fail(CORDEE_ERR_UNSUPPORTED,
                   "fabric handles cannot be used on %s: %s (%s); use fd handles",
                   cd_uuid(visit->device->uuid).text,
                   supported ? "they need a running fabric, and access to an IMEX channel in "
                               "/dev/nvidia-caps-imex-channels"
                             : "the GPU or its driver does not support them",
                   cd_error());
}

/* Takes the handle over. */
static cordee_status map(const struct visit *visit, struct cd_mapping *mapping,
                         CUmemGenericAllocationHandle handle)
{
    cordee_status status =
        cd_vmm_map_handle(visit->device, handle, mapping->bytes, (void **)&mapping->base);

    if (status != CORDEE_OK)
        cd_cu.cuMemRelease(handle);
    mapping->handle = handle;
    return status;
}

static cordee_status create(struct cd_mapping *mapping)
{
    CUmemGenericAllocationHandle handle;
    struct visit visit;

    CD_TRY(enter(mapping->place.device, &visit));
    const CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = type_of(mapping),
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = visit.device->handle},
    };
    cordee_status status =
        explain(&visit, mapping, CD_CU(cuMemCreate, &handle, mapping->bytes, &properties, 0));
    return leave(&visit, status == CORDEE_OK ? map(&visit, mapping, handle) : status);
}

static cordee_status import(struct cd_mapping *mapping, const cordee_export *exported)
{
    bool fabric = mapping->handle_type == CORDEE_HANDLE_FABRIC;
    void *shared = fabric ? (void *)exported->fabric : cd_pointer((CUdeviceptr)exported->fd);
    CUmemGenericAllocationHandle handle;
    struct visit visit;

    CD_TRY(enter(mapping->place.device, &visit));
    cordee_status status = explain(
        &visit, mapping, CD_CU(cuMemImportFromShareableHandle, &handle, shared, type_of(mapping)));
    return leave(&visit, status == CORDEE_OK ? map(&visit, mapping, handle) : status);
}

static cordee_status export(const struct cd_mapping *mapping, cordee_export *exported)
{
    bool fabric = mapping->handle_type == CORDEE_HANDLE_FABRIC;
    struct visit visit;
    int fd = -1;

    CD_TRY(enter(mapping->place.device, &visit));
    cordee_status status =
        CD_CU(cuMemExportToShareableHandle, fabric ? (void *)exported->fabric : (void *)&fd,
              mapping->handle, type_of(mapping), 0);
    if (status == CORDEE_OK && !fabric) {
        fcntl(fd, F_SETFD, FD_CLOEXEC);
        exported->fd = fd;
    }
    return leave(&visit, explain(&visit, mapping, status));
}

static void destroy(struct cd_mapping *mapping)
{
    struct visit visit;

    if (enter(mapping->place.device, &visit) != CORDEE_OK)
        return;
    size_t each = mapping->filler ? mapping->filler : mapping->bytes;

    for (size_t at = 0; at < mapping->bytes; at += each)
        cd_cu.cuMemUnmap(cd_address(mapping->base + at), each);
    cd_cu.cuMemAddressFree(cd_address(mapping->base), mapping->bytes);
    cd_cu.cuMemRelease(mapping->handle);
    leave(&visit, CORDEE_OK);
}

/* One granule of this GPU's memory takes the place of each of the range's. */
static cordee_status fill_in(const struct visit *visit, struct cd_mapping *mapping)
{
    const CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = visit->device->handle},
    };
    const CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr base = cd_address(mapping->base);
    CUmemGenericAllocationHandle filler;
    size_t granule = 1;

    CD_TRY(cd_vmm_round(visit->device, &granule));
    CD_TRY(CD_CU(cuMemCreate, &filler, granule, &properties, 0));
    cordee_status status = CD_CU(cuMemUnmap, base, mapping->bytes);

    cd_cu.cuMemRelease(status == CORDEE_OK ? mapping->handle : filler);
    CD_TRY(status);
    mapping->handle = filler;
    mapping->filler = granule;
    for (size_t at = 0; at < mapping->bytes; at += granule)
        CD_TRY(CD_CU(cuMemMap, base + at, granule, 0, filler, 0));
    return CD_CU(cuMemSetAccess, base, mapping->bytes, &access, 1);
}

static cordee_status vacate(struct cd_mapping *mapping)
{
    struct visit visit;

    CD_TRY(enter(mapping->place.device, &visit));
    return leave(&visit, fill_in(&visit, mapping));
}

static cordee_status open_stream(const struct visit *visit)
{
    if (visit->desk->stream)
        return CORDEE_OK;
    CD_TRY(cd_streams_reserve(visit->device, 1));
    return cd_own_stream(visit->device, &visit->desk->stream);
}

/* Waits for what was just enqueued on the private stream, if it was. */
static cordee_status settle(const struct visit *visit, cordee_status status)
{
    for (struct cd_pace pace = {0}; status == CORDEE_OK; cd_doze(&pace)) {
        CUresult result = cd_cu.cuStreamQuery(visit->desk->stream);

        if (result != CUDA_ERROR_NOT_READY)
            return cd_cuda_status(result, "cuStreamQuery");
        if (pace.waited > PATIENCE)
            return cd_fail(CORDEE_ERR_DEADLINE, "%s did not finish a small job in %s",
                           cd_uuid(visit->device->uuid).text, cd_duration(PATIENCE).text);
    }
    return status;
}

static cordee_status copy(int device, void *to, const void *from, size_t bytes)
{
    struct visit visit;

    CD_TRY(enter(device, &visit));
    cordee_status status = open_stream(&visit);
    if (status == CORDEE_OK)
        status = CD_CU(cuMemcpyAsync, cd_address(to), cd_address(from), bytes, visit.desk->stream);
    return leave(&visit, settle(&visit, status));
}

static cordee_status clear(int device, void *start, size_t bytes)
{
    struct visit visit;

    CD_TRY(enter(device, &visit));
    cordee_status status = open_stream(&visit);
    if (status == CORDEE_OK)
        status = CD_CU(cuMemsetD32Async, cd_address(start), 0, bytes / 4, visit.desk->stream);
    return leave(&visit, settle(&visit, status));
}

static void synchronize(int device)
{
    struct visit visit;

    if (enter(device, &visit) != CORDEE_OK)
        return;
    cd_cu.cuCtxSynchronize();
    leave(&visit, CORDEE_OK);
}

static cordee_status load_join(const struct visit *visit)
{
    CUmodule module;
    CUfunction function;
    int registers;

    CD_TRY(open_stream(visit));
    CD_TRY(CD_CU(cuModuleLoadData, &module, cd_join_image));
    CD_TRY(CD_CU(cuModuleGetFunction, &function, module, "cordee_join_clocks"));
    /* This completes a lazy load, which would otherwise wait for running kernels at the launch. */
    CD_TRY(CD_CU(cuFuncGetAttribute, &registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function));
    visit->desk->join = function;
    return CORDEE_OK;
}

static cordee_status prepare_join(int device)
{
    struct visit visit;

    CD_TRY(enter(device, &visit));
    return leave(&visit, visit.desk->join ? CORDEE_OK : load_join(&visit));
}

static cordee_status find_by_uuid(const uint8_t wanted[16], CUdevice *device)
{
    CUuuid uuid;
    int count;

    CD_TRY(CD_CU(cuDeviceGetCount, &count));
    for (int ordinal = 0; ordinal < count; ordinal++) {
        CD_TRY(CD_CU(cuDeviceGet, device, ordinal));
        CD_TRY(CD_CU(cuDeviceGetUuid, &uuid, *device));
        if (!memcmp(&uuid, wanted, sizeof(uuid)))
            return CORDEE_OK;
    }
    return cd_fail(CORDEE_ERR_UNSUPPORTED,
                   "the race checker needs atomics to %s, which this process cannot see to ask; "
                   "add it to CUDA_VISIBLE_DEVICES",
                   cd_uuid(wanted).text);
}

static cordee_status check_atomics(int ordinal, const uint8_t uuid[16])
{
    __typeof__(cuDeviceGetP2PAttribute) *ask = CD_CUDA_SYMBOL(cuDeviceGetP2PAttribute);
    const struct cd_device *device;
    int supported = 0;
    CUdevice peer;

    CD_TRY(cd_device_get(ordinal, &device));
    if (!memcmp(device->uuid, uuid, sizeof(device->uuid)))
        return CORDEE_OK;
    CD_TRY(find_by_uuid(uuid, &peer));
    if (ask)
        ask(&supported, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, device->handle, peer);
    if (!supported)
        return cd_fail(CORDEE_ERR_UNSUPPORTED,
                       "the race checker needs atomics between %s and %s, as NVLink has, and their "
                       "link has none; put the ranks on one GPU to check them",
                       cd_uuid(device->uuid).text, cd_uuid(uuid).text);
    return CORDEE_OK;
}

static cordee_status join(int device, const struct cd_join *what, void *const *stream)
{
    struct cd_join argument = *what;
    void *arguments[] = {&argument};
    struct visit visit;

    CD_TRY(enter(device, &visit));
    const CUlaunchConfig launch = {.gridDimX = 1,
                                   .gridDimY = 1,
                                   .gridDimZ = 1,
                                   .blockDimX = JOIN_THREADS,
                                   .blockDimY = 1,
                                   .blockDimZ = 1,
                                   .hStream = stream ? *stream : visit.desk->stream};
    cordee_status status = CD_CU(cuLaunchKernelEx, &launch, visit.desk->join, arguments, NULL);
    return leave(&visit, stream ? status : settle(&visit, status));
}

const struct cd_space cd_cuda_space = {
    .backend = CORDEE_BACKEND_CUDA,
    .describe = describe,
    .create = create,
    .import = import,
    .export = export,
    .destroy = destroy,
    .vacate = vacate,
    .copy = copy,
    .clear = clear,
    .synchronize = synchronize,
    .prepare_join = prepare_join,
    .check_atomics = check_atomics,
    .join = join,
};
