/* SPDX-License-Identifier: Apache-2.0 */
/* Open MPI. A setting's algorithm is one of its tuned component's, or 0 for its own choice. */
#include <mpi.h>
#include <string.h>

#include "tests/bench/peers/peer.h"

#define ALGORITHMS 7

static MPI_Comm comms[ALGORITHMS];

/* A communicator keeps the algorithm that was in force when it was made. */
static void make_comms(void)
{
    MPI_T_cvar_handle variable;
    int threads, index, count;

    if (MPI_T_init_thread(MPI_THREAD_SINGLE, &threads) != MPI_SUCCESS ||
        MPI_T_cvar_get_index("coll_tuned_allreduce_algorithm", &index) != MPI_SUCCESS ||
        MPI_T_cvar_handle_alloc(index, NULL, &variable, &count) != MPI_SUCCESS)
        PEER_FAIL("this MPI lacks Open MPI's choice of all-reduce algorithms");
    for (int algorithm = 0; algorithm < ALGORITHMS; algorithm++) {
        if (MPI_T_cvar_write(variable, &algorithm) != MPI_SUCCESS)
            PEER_FAIL("this MPI refuses all-reduce algorithm %d", algorithm);
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[algorithm]);
    }
    MPI_T_cvar_handle_free(&variable);
    MPI_T_finalize();
}

/* MPI's own functions end the job if they fail. */
void peer_open(struct peer_team *team)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;

    MPI_Init(NULL, NULL);
    make_comms();
    MPI_Get_library_version(version, &length);

    /* "Open MPI v4.1.4, package: ..." */
    const char *number = version + strcspn(version, "0123456789");

    snprintf(team->version, sizeof(team->version), "%.*s", (int)strcspn(number, ",\n"), number);
}

void peer_call(const struct peer_call *call)
{
    MPI_Allreduce(call->in, call->out, (int)call->count, MPI_FLOAT, MPI_SUM,
                  comms[call->setting.algorithm]);
}

void peer_close(void)
{
    MPI_Finalize();
}
