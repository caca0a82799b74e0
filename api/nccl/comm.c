/* SPDX-License-Identifier: Apache-2.0 */
#include "api/nccl/comm.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shm/atomic.h"
#include "shm/clock.h"
#include "shm/environment.h"

#define MAGIC UINT64_C(0x6c63636e2d64636c)

/*
 * A caller can still pass a handle to the real NCCL, through dlsym(). That reads far into its own
 * record before it checks the magic, so a handle is followed by zeros that cost only addresses.
 */
#define HANDLE_BYTES ((size_t)16 << 20)

/* Far longer than the watchdog takes to end the process. */
#define FAIL_STOP_LIMIT CORDEE_SECONDS(30)

/* As long as the default, without its shorter limit for a GPU that is stuck. */
#define TIMEOUT_BEHIND_NCCL CORDEE_SECONDS(600)

static bool has_handed_over;
static struct ncclComm *handles;
static pid_t owner; /* the process that made them */

bool cn_is_ours(ncclComm_t comm)
{
    return comm && comm->magic == MAGIC;
}

bool cn_unwrap(ncclComm_t *comm)
{
    if (!*comm)
        return false;
    if (!cn_is_ours(*comm)) {
        cn_real_note_use();
        return true;
    }
    if (!cd_acquire(&(*comm)->real))
        return false;
    *comm = (*comm)->real;
    return true;
}

ncclResult_t cn_comm_failure(ncclComm_t comm)
{
    ncclResult_t failure = cd_acquire(&comm->failure);

    return failure == ncclSuccess ? failure : cn_fail(failure, "%s", comm->failure_text);
}

bool cn_comm_try_hold(ncclComm_t comm)
{
    /* Pairs with cn_comm_close(): it sees this user, or this user sees its state. */
    cd_add(&comm->users, 1);
    if (__atomic_load_n(&comm->state, __ATOMIC_SEQ_CST) == CN_OPEN && comm->group)
        return true;
    cn_comm_drop(comm);
    return false;
}

ncclResult_t cn_comm_hold(const char *what, ncclComm_t comm)
{
    CN_TRY(cn_comm_check(what, comm));
    if (cn_comm_try_hold(comm))
        return ncclSuccess;
    return cn_fail(ncclInvalidUsage, "%s: the communicator was revoked, or its process is exiting",
                   what);
}

void cn_comm_drop(ncclComm_t comm)
{
    cd_add(&comm->users, -1);
}

/*
 * Few programs destroy their communicators. Without this the first rank to finish would count as
 * dead, and fail-stop would end the others. A rank that fails is left to count so.
 */
static void leave_at_exit(int status, void *unused)
{
    (void)unused;
    if (status || getpid() != cd_load(&owner))
        return;
    /* A receive may idle for good, so an exit cannot wait for calls as a destroy does. */
    for (ncclComm_t comm = cd_acquire(&handles); comm; comm = comm->next)
        cn_comm_cancel(comm);
    for (ncclComm_t comm = cd_acquire(&handles); comm; comm = comm->next) {
        cn_comm_await_jobs(comm);
        cn_comm_close(comm);
    }
}

static ncclComm_t take_handle(void)
{
    pid_t pid = getpid(), last_owner = __atomic_exchange_n(&owner, pid, __ATOMIC_SEQ_CST);
    ncclComm_t comm;

    /* After CUDA's own handlers, so that it runs before them. A forked child starts afresh. */
    if (!last_owner)
        on_exit(leave_at_exit, NULL);
    else if (last_owner != pid)
        cd_store(&handles, NULL);
    for (comm = cd_acquire(&handles); comm; comm = comm->next)
        if (cd_cas(&comm->state, &(uint32_t){CN_FREE}, CN_FORMING))
            return comm;
    comm = mmap(NULL, HANDLE_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (comm == MAP_FAILED)
        return NULL;
    if (mprotect(comm, sizeof(*comm), PROT_READ | PROT_WRITE)) {
        munmap(comm, HANDLE_BYTES);
        return NULL;
    }
    *comm = (struct ncclComm){
        .magic = MAGIC, .closing = PTHREAD_MUTEX_INITIALIZER, .state = CN_FORMING};
    while (!cd_cas(&handles, &comm->next, comm))
        continue;
    return comm;
}

ncclResult_t cn_comm_new(int ordinal, ncclComm_t *comm)
{
    struct cn_device device;

    CN_TRY(cn_device_open(&device, ordinal));
    if (!(*comm = take_handle())) {
        cn_device_close(&device);
        return cn_out_of_memory();
    }
    (*comm)->device = device;
    cd_store(&(*comm)->wants_revoke, false);
    (*comm)->mixes_graphs = !cn_variable_is("NCCL_GRAPH_MIXING_SUPPORT", "0");
    (*comm)->is_serial = cn_variable_is("NCCL_LAUNCH_ORDER_IMPLICIT", "1");
    cd_release(&(*comm)->claimed, 0);
    return ncclSuccess;
}

static void announce(const struct ncclComm *comm)
{
    cn_notice("%s, rank %d of %d, device %d: served by %s", cn_name_of(&comm->terms.identity).text,
              comm->terms.rank, comm->terms.ranks, comm->device.ordinal,
              comm->real ? "NCCL, as its ranks are too many or not all on one host" : "Cordee");
}

/* A call may be queued behind one of the real NCCL's, which waits for a host that is compiling. */
static void allow_for_nccl(ncclComm_t comm)
{
    if (!__atomic_load_n(&has_handed_over, __ATOMIC_SEQ_CST) || cd_variable("CORDEE_TIMEOUT") ||
        !cn_comm_try_hold(comm))
        return;
    cordee_set_timeout(comm->group, TIMEOUT_BEHIND_NCCL);
    cn_comm_drop(comm);
}

ncclResult_t cn_comm_join(ncclComm_t comm)
{
    const struct cn_name name = cn_name_of(&comm->terms.identity);
    const cordee_options options = {
        .size = sizeof(options),
        .flags = CORDEE_IMPLICIT,
        .name = name.text,
        .rank = comm->terms.rank,
        .world_size = comm->terms.ranks,
        .backend = cd_variable("CORDEE_BACKEND") ? 0 : CORDEE_BACKEND_CUDA,
        .device = comm->device.ordinal,
        .channels = 1,
        .max_blocks = comm->terms.max_blocks,
        .policy = cd_variable("CORDEE_POLICY") ? 0 : CORDEE_POLICY_FAIL_STOP,
    };
    cordee_info info = {.size = sizeof(info)};

    CN_TRY(cn_result("cannot make a communicator", cordee_create(&options, &comm->group)));
    cordee_get_info(comm->group, &info);
    comm->scratch_bytes = info.scratch_bytes;
    /* Pairs with cn_comm_hand_over(): it sees this state, or this sees its flag. */
    __atomic_store_n(&comm->state, CN_OPEN, __ATOMIC_SEQ_CST);
    allow_for_nccl(comm);
    if (cn_is_verbose())
        announce(comm);
    return ncclSuccess;
}

void cn_comm_hand_over(ncclComm_t comm, ncclComm_t real)
{
    cn_real_note_use();
    cd_release(&comm->real, real);
    cd_release(&comm->state, CN_OPEN);
    __atomic_store_n(&has_handed_over, true, __ATOMIC_SEQ_CST);
    for (ncclComm_t other = cd_acquire(&handles); other; other = other->next)
        allow_for_nccl(other);
    if (comm->terms.rank == 0 || cn_is_verbose())
        announce(comm);
}

ncclResult_t cn_comm_refuse(ncclComm_t comm, ncclResult_t result)
{
    if (!comm || !cn_comm_try_hold(comm))
        return result;
    cordee_abort(comm->group, cn_last_error());
    if (!cn_variable_is("CORDEE_POLICY", "report"))
        cd_sleep(FAIL_STOP_LIMIT);
    cn_comm_drop(comm);
    return result;
}

static void revoke_if_wanted(ncclComm_t comm)
{
    if (__atomic_exchange_n(&comm->wants_revoke, false, __ATOMIC_SEQ_CST))
        cordee_revoke(comm->group);
}

void cn_comm_cancel(ncclComm_t comm)
{
    cd_add(&comm->aborts, 1);
    __atomic_store_n(&comm->wants_revoke, true, __ATOMIC_SEQ_CST);
    if (cn_comm_try_hold(comm)) {
        revoke_if_wanted(comm);
        cn_comm_drop(comm);
    }
}

void cn_comm_await_jobs(ncclComm_t comm)
{
    while (cd_acquire(&comm->jobs))
        cd_sleep(CORDEE_MS(1));
}

void cn_comm_close(ncclComm_t comm)
{
    pthread_mutex_lock(&comm->closing);
    if (!comm->real && cd_cas(&comm->state, &(uint32_t){CN_OPEN}, CN_CLOSED)) {
        /* From here on an abort cannot hold the group, so it is passed on for it. */
        for (bool used = true; used;) {
            used = __atomic_load_n(&comm->users, __ATOMIC_SEQ_CST);
            revoke_if_wanted(comm);
            if (used)
                cd_sleep(CORDEE_MS(1));
        }
        cordee_destroy(comm->group);
        comm->group = NULL;
    }
    pthread_mutex_unlock(&comm->closing);
}

bool cn_comm_claim(ncclComm_t comm)
{
    return cd_cas(&comm->claimed, &(uint32_t){0}, 1);
}

void cn_comm_release(ncclComm_t comm)
{
    const size_t kept = offsetof(struct ncclComm, terms);

    if (!comm)
        return;
    cn_device_close(&comm->device);
    free(comm->operators);
    free(comm->births);
    pthread_mutex_lock(&comm->closing);
    memset((char *)comm + kept, 0, sizeof(*comm) - kept);
    cd_release(&comm->state, CN_FREE);
    pthread_mutex_unlock(&comm->closing);
}
