/* SPDX-License-Identifier: Apache-2.0 */
/* A stream is a queue of jobs. */
#ifndef CORDEE_TESTS_SIMULATOR_STREAM_H
#define CORDEE_TESTS_SIMULATOR_STREAM_H

#include "tests/simulator/simulator.h"

struct job {
    struct job *next;
    enum {
        KERNEL,
        COPY,
        FILL,
        EVENT,
        WAIT /* until the stream `to` has ended `bytes` jobs */
    } kind;
    struct sim_launch launch;
    void *to;
    const void *from;
    size_t bytes;
    uint32_t word;
    size_t extra_bytes;
    _Alignas(16) char extra[]; /* a kernel's arguments, or a copy of pageable memory */
};

struct CUgraph_st {
    struct job *first, *last;
    cuuint64_t id; /* of a capture */
};

struct CUstream_st {
    CUcontext context;
    bool open;
    struct CUgraph_st queue;
    CUgraph capture;
    uint64_t enqueued, ended;
    struct sim_grid *grid; /* of the first job */
};

struct CUevent_st {
    CUcontext context;
    bool timed;
    _Atomic uint64_t time;
    CUstream stream; /* where it was last recorded, after how many jobs and in which capture */
    uint64_t position;
    cuuint64_t capture;
};

/* Checks a caller's handle. The default streams are one ordinary stream of the current context. */
CUresult sim_resolve(CUstream *stream);

struct job *sim_new_job(struct job like, size_t extra_bytes);
void sim_append(CUgraph graph, struct job *job);

/* Takes the job over, into the capture if there is one. */
CUresult sim_enqueue(CUstream stream, struct job *job);

/* Waits for what one stream holds now, or with NULL all those of a context. */
CUresult sim_drain(CUcontext context, CUstream stream);

#endif
