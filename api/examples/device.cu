/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The device driver: one kernel launch per rank decodes a whole sequence, with its collectives
 * inside. Build it against an installed Cordee:
 *
 *     nvcc -std=c++17 -arch=native -I$PREFIX/include device.cu -L$PREFIX/lib -lcordee
 */
#include <cordee_device.cuh>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>

constexpr int RANKS = 2, THREADS = 544, TOKENS = 8, VOCAB = 5120, SHARD = VOCAB / RANKS;

struct Tensors {
    float partial[VOCAB];
    float logits[VOCAB];
    int64_t sequence[TOKENS];
};

/* Stands in for a rank's share of a model. Whole numbers keep the sums exact. */
__host__ __device__ static float layer(int rank, int64_t prev, int id)
{
    unsigned mixed = (unsigned(prev) * 40503u + id + rank * VOCAB) * 2654435761u;

    return float((mixed ^ mixed >> 15) * 2246822519u >> 12);
}

/*
 * With one block, __syncthreads() is all the grid-wide synchronisation that the calls need. The 1
 * in the launch bounds keeps ptxas from spilling registers to make room for more blocks.
 */
__global__ void __launch_bounds__(THREADS, 1)
    decode(cordee_device_handle handle, int rank, Tensors *t)
{
    __shared__ cordee::Channel channel;
    cordee_tokens tokens = {};
    int64_t prev = 0;

    tokens.size = sizeof(tokens);
    tokens.rows = 1;
    tokens.vocab = VOCAB;
    tokens.offset = rank * SHARD;
    tokens.out = t->sequence;
    tokens.columns = TOKENS;

    /* After a fault the calls return at once and write zeros, so the loop needs no way out. */
    channel.open(handle);
    for (; tokens.column < TOKENS; tokens.column++) {
        for (int id = threadIdx.x; id < VOCAB; id += THREADS)
            t->partial[id] = layer(rank, prev, id);
        __syncthreads();
        channel.allreduce(t->partial, t->logits, VOCAB, CORDEE_F32);
        __syncthreads();
        channel.logits(tokens, t->logits + tokens.offset, CORDEE_F32, SHARD);
        __syncthreads();
        prev = t->sequence[tokens.column];
    }
    channel.close();
}

static void must(bool ok, const char *why)
{
    if (ok)
        return;
    fprintf(stderr, "device: %s\n", why);
    exit(EXIT_FAILURE);
}

static void must(cordee_status status)
{
    must(status == CORDEE_OK, cordee_last_error());
}

static void must(cudaError_t error)
{
    must(error == cudaSuccess, cudaGetErrorString(error));
}

static int64_t expected_token(int64_t prev)
{
    float best = -1;
    int64_t token = 0;

    for (int id = 0; id < VOCAB; id++) {
        float logit = layer(0, prev, id) + layer(1, prev, id);

        if (logit > best) {
            best = logit;
            token = id;
        }
    }
    return token;
}

struct Rank {
    int index, device;
    cordee_group *group;
    cordee_device_handle handle;
    cudaStream_t stream;
    Tensors *tensors;

    /* All that might wait for the whole GPU is done before any rank's kernel can wait for a peer.
     */
    void prepare()
    {
        cudaFuncAttributes attributes;

        must(cudaSetDevice(device));
        must(cordee::get_handle(group, 0, &handle));
        must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        must(cudaMalloc(&tensors, sizeof(Tensors)));
        must(cudaFuncGetAttributes(&attributes, decode)); /* loads the kernel */
    }

    void launch()
    {
        must(cudaSetDevice(device));
        decode<<<1, THREADS, 0, stream>>>(handle, index, tensors);
        must(cudaGetLastError());
    }

    void report()
    {
        int64_t sequence[TOKENS], prev = 0;

        must(cudaSetDevice(device));
        must(cudaStreamSynchronize(stream));
        must(cordee_check(group)); /* before any token is used */
        must(cudaMemcpy(sequence, tensors->sequence, sizeof(sequence), cudaMemcpyDeviceToHost));
        printf("rank %d decoded", index);
        for (int64_t token : sequence) {
            must(token == expected_token(prev), "a token is wrong");
            printf(" %" PRId64, prev = token);
        }
        printf("\n");
    }
};

int main()
{
    char name[CORDEE_MAX_NAME + 1];
    cordee_options options[RANKS] = {};
    cordee_group *groups[RANKS];
    Rank ranks[RANKS] = {};
    int gpus;

    /* On a shared GPU, the ranks' streams must not share a hardware queue. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    must(cordee_device_count(&gpus));
    must(cordee_unique_name(name));
    for (int r = 0; r < RANKS; r++) {
        options[r].size = sizeof(cordee_options);
        options[r].name = name;
        options[r].rank = ranks[r].index = r;
        options[r].world_size = RANKS;
        options[r].backend = CORDEE_BACKEND_CUDA;
        options[r].device = ranks[r].device = r < gpus ? r : 0;
        options[r].timeout = CORDEE_SECONDS(5);
    }
    must(cordee_create_all(options, RANKS, groups));

    for (Rank &rank : ranks) {
        rank.group = groups[rank.index];
        rank.prepare();
    }
    for (Rank &rank : ranks)
        rank.launch();
    for (Rank &rank : ranks)
        rank.report();
    for (Rank &rank : ranks)
        cordee_destroy(rank.group);
    printf("all %d tokens were right on both ranks\n", TOKENS);
}
