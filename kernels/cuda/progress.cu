/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The kernel that moves a channel's posted transfers: in the background, beside a call that may
 * need them, or for a stream that waits. Several may run at once, since a block claims a pipe for
 * one slot at a time and never waits for any one pair.
 */
#include "progress_job.h"
#include "routines/frame.cuh"
#include "routines/pipe.cuh"

namespace cd
{

/* A kernel holds up device synchronisation, cudaFree and lazy loading for as long as it runs. */
constexpr uint64_t PARK_AFTER = 200000; /* ns */

/* The monitor has missed several turns, and may be unable to launch a kernel's successor. */
constexpr uint64_t SILENCE = CORDEE_MS(1);

/* One lane's queue. */
struct PostQueue : Pipe {
    using Pipe::Pipe;

    /* By the last take(). The phase cannot tell: another kernel clears it between two posts. */
    bool vacant = false;

    /* Claims the pipe, if its post can go on. `stopped` if the channel is muted or has failed. */
    CD_INLINE bool take(const cd_progress &job, bool looks, bool stopped, uint32_t closed)
    {
        cd_pipe_end *own = end();

        vacant = !looks && !peek(&own->phase) &&
                 cd_counted_to(uint32_t(peek(&own->posts)), job.made[pair]);
        if (vacant)
            return false;
        if (atomicCAS(reinterpret_cast<unsigned long long *>(&own->claim), 0, 1))
            return false;
        acquire(&own->claim);
        if (own->phase == CD_POST_NONE)
            begin_next(job);
        vacant = own->phase == CD_POST_NONE;
        transfer = plain_at(&own->transfer);
        tag = plain_at(&own->tag);
        if (!vacant && stopped)
            return true;
        if (own->phase == CD_POST_MOVING && has_turn()) {
            if (can_move()) {
                seek(plain_at(&own->moved));
                return true;
            }
            /* `closed` was read before that poll, so nothing more is on its way. */
            if (closed >> peer() & 1) {
                poke(&own->lost, uint64_t(1));
                poke(&job.board->lost[pair], (uint32_t(own->posts) + 1) | CD_COUNTED);
            }
        }
        let_go();
        return false;
    }

    CD_INLINE void let_go() const
    {
        release_local(&end()->claim, 0);
    }

    /* After the block has copied a slot. */
    CD_INLINE void advance(const cd_progress &job)
    {
        plain_at(&end()->moved) += moving();
        bool through = commit(true);

        /* A failed block zeroes the whole buffer, and may have done so before this one's copy. */
        if (through && peek(&block.channel->descriptor.mode) == CD_MODE_RUN)
            finish(job, true);
        else if (through)
            poke(&end()->phase, uint64_t(CD_POST_SPOILT));
    }

    CD_INLINE void finish(const cd_progress &job, bool succeeded) const
    {
        uint64_t before = end()->posts;
        uint64_t posts = join(high(before) + succeeded, uint32_t(before) + 1);

        poke(&end()->phase, uint64_t(CD_POST_NONE));
        /* Orders the buffer before the host's completion word, and that before a stream's. */
        release(&job.board->ends[pair][block.index], posts);
        release(&end()->posts, posts);
    }

  private:
    CD_INLINE bool has_turn() const
    {
        return !transfer.behind ||
               cd_counted_to(uint32_t(acquire(&end()->batched)), transfer.behind);
    }

    CD_INLINE void begin_next(const cd_progress &job) const
    {
        cd_pipe_end *own = end();
        const cd_node *next =
            load_link(own->last ? &own->last->next : &job.board->posted.first[pair]);

        if (!next)
            return;
        cd_node node = load_node(next);

        if (!acquire(node.ready))
            return;
        own->last = next;
        plain_at(&own->transfer) = node.transfer;
        plain_at(&own->tag) = node.tag;
        plain_at(&own->moved) = 0;
        poke(&own->phase, uint64_t(CD_POST_MOVING));
    }
};

/* Lives in shared memory. */
class Progress
{
  public:
    CD_INLINE void run(const cd_progress &job)
    {
        if (threadIdx.x == 0)
            open(job);
        __syncthreads();
        PostQueue queue(block, job.slot_bytes);
        Clock clock = {__shfl_sync(ALL_LANES, now(), 0)};
        bool muted = block.descriptor.mode == CD_MODE_MUTED, stopped = muted;

        for (;;) {
            bool holds = false;

            if (is_control_warp()) {
                Step next = await_step(job, queue, clock, stopped, holds);

                if (lane_id() == 0)
                    step = next;
            }
            __syncthreads();
            Step taken = step;

            if (taken == LEAVE)
                return;
            if (taken == FAIL && threadIdx.x == 0)
                settle(block, command, operands_at(&command));
            if (taken == MOVE && stopped)
                zero_buffers();
            else if (taken == MOVE)
                make_moves(block);
            __syncthreads();
            if (holds && stopped)
                queue.finish(job, muted);
            else if (holds)
                queue.advance(job);
            if (holds)
                queue.let_go();
            stopped |= taken == FAIL;
        }
    }

  private:
    enum Step : uint32_t {
        MOVE,
        FAIL,
        LEAVE
    };

    /* The control warp's, the same in each lane. */
    struct Clock {
        uint64_t busy, looked = busy, urged = 0, tended = 0, beat = 0, seen = busy;
        uint32_t closed = 0, urges = 0, tends = 0;
        bool closing = false; /* or the watchdog has stood still */
    };

    Block block;
    cd_command command; /* for the latch */
    Step step;
    uint32_t shift; /* its number, if it lingers */

    CD_INLINE void open(const cd_progress &job)
    {
        block.channel = job.channel;
        block.descriptor = job.channel->descriptor;
        block.cursor = {peek(&job.channel->log.sequence), 0};
        block.index = blockIdx.x;
        block.count = gridDim.x;
        block.reports = block.overlaps = false;
        command = {};
        command.signature.op = CORDEE_OP_SENDRECV;
        shift = job.lingers ? atomicAdd(&block.channel->shifts[block.index], 1u) + 1 : 0;
        if (job.already_failed && block.descriptor.mode == CD_MODE_RUN)
            block.raise(CORDEE_OK);
    }

    CD_INLINE void zero_buffers() const
    {
        for (uint32_t pair = 0; pair < 2 * block.descriptor.ranks; pair++)
            zero(block.moves[pair].to, block.moves[pair].bytes, all_threads());
    }

    /* Reads the region, and tells the host what it times this wait by. */
    CD_INLINE void look(const cd_progress &job, const PostQueue &queue, Clock &clock)
    {
        const cd_descriptor &descriptor = block.descriptor;
        bool ending = false;

        if (queue.exists() && block.index == 0)
            poke(&job.board->slots[queue.pair], uint32_t(peek(&queue.end()->slots)));
        if (lane_id() == 0) {
            bool faulted = uint32_t(peek(&descriptor.alarm->fault)) && !descriptor.fail_stop;
            bool stop = peek(&descriptor.heartbeat->stop);
            bool abandoned = is_abandoned(descriptor.heartbeat, clock.beat, clock.seen);

            if (job.waits)
                poke(&job.board->waited[job.serial % CD_SERIALS], job.serial);
            clock.closed = uint32_t(acquire(&descriptor.alarm->closed));
            ending = stop || abandoned;
            if (descriptor.mode == CD_MODE_RUN && (faulted || ending))
                block.raise(faulted || stop ? CORDEE_OK : CORDEE_FAULT_TIMEOUT, descriptor.rank);
        }
        /* The shuffles also put the other lanes' polls after that acquire. */
        clock.closed = __shfl_sync(ALL_LANES, clock.closed, 0);
        clock.closing = __any_sync(ALL_LANES, ending);
        if (job.lingers)
            hear_monitor(job, clock);
        __syncwarp();
    }

    CD_INLINE static void hear_monitor(const cd_progress &job, Clock &clock)
    {
        uint32_t urges = __shfl_sync(ALL_LANES, peek(&job.board->urges) - job.urges, 0);
        uint32_t tends = __shfl_sync(ALL_LANES, peek(&job.board->tends), 0) | CD_COUNTED;

        clock.urged = urges != clock.urges ? clock.looked : clock.urged;
        clock.urges = urges;
        clock.tended = clock.tends && tends != clock.tends ? clock.looked : clock.tended;
        clock.tends = tends;
    }

    CD_INLINE bool is_done(const cd_progress &job, const PostQueue &queue) const
    {
        bool met = !queue.exists() || !(job.pairs >> queue.pair & 1) ||
                   cd_counted_to(uint32_t(acquire(&queue.end()->posts)), job.goals[queue.pair]);
        bool dismissed = job.dismissal && int32_t(peek(job.dismissal) - job.serial) >= 0;

        return __all_sync(ALL_LANES, met) || __any_sync(ALL_LANES, dismissed);
    }

    /*
     * Whether a lingering kernel stays. A thread that waits in the driver, perhaps for a replay
     * that needs the post, keeps the monitor out. This kernel then goes by the GPU's waits itself.
     */
    CD_INLINE bool stays(const cd_progress &job, const PostQueue &queue, const Clock &clock,
                         uint64_t time) const
    {
        bool is_needed = time - clock.busy < job.lingers || time - clock.urged < CD_LINGER;

        /* The last wait may have been noted since `time`. */
        if (!is_needed && clock.looked - clock.tended > SILENCE)
            is_needed =
                time - clock.busy < CD_REPLAY_PATIENCE ||
                time + CD_REPLAY_PATIENCE - peek(block.channel->waited) < 2 * CD_REPLAY_PATIENCE;
        return __any_sync(ALL_LANES,
                          is_needed && !clock.closing && queue.exists() && !queue.vacant);
    }

    /* The control warp. With MOVE, the lanes that hold their pipes have written block.moves. */
    CD_INLINE Step await_step(const cd_progress &job, PostQueue &queue, Clock &clock, bool stopped,
                              bool &holds)
    {
        for (;;) {
            /* A block that has raised a failure owes the latch, and others wait for it. */
            if (__any_sync(ALL_LANES, at_once(block.reports)))
                return FAIL;
            bool done = is_done(job, queue);

            if (job.lingers
                    ? __any_sync(ALL_LANES, peek(&block.channel->shifts[block.index]) != shift)
                    : done)
                return LEAVE;
            /* Only a channel that was armed has its peers' inboxes. */
            if (!stopped && block.descriptor.mode != CD_MODE_RUN)
                return FAIL;
            uint64_t time = __shfl_sync(ALL_LANES, now(), 0);
            bool looks = done || time - clock.looked > LOOK_PERIOD; /* for later posts too */

            if (looks) {
                clock.looked = time;
                look(job, queue, clock);
            }
            holds = queue.exists() && queue.take(job, looks, stopped, clock.closed);
            /* Read after `ready`, or a failed call's zeros could be sent as data. */
            bool fails = !stopped && peek(&block.channel->descriptor.mode) != CD_MODE_RUN;
            Move move = {};

            if (holds && stopped && !queue.sends())
                move = {queue.transfer.buffer, nullptr, queue.transfer.bytes};
            else if (holds && !stopped && !fails)
                fails = !queue.prepare(move) || !queue.check(queue.load_signature());
            if (__any_sync(ALL_LANES, fails)) {
                if (holds)
                    queue.let_go();
                holds = false;
                return FAIL;
            }
            if (lane_id() < CD_PAIRS)
                block.moves[lane_id()] = move;
            if (__any_sync(ALL_LANES, holds)) {
                clock.busy = time;
                return MOVE;
            }
            bool rests = done || ((job.parks || clock.closing) && time - clock.busy > PARK_AFTER);

            if (rests && !(job.lingers && stays(job, queue, clock, time)))
                return LEAVE;
        }
    }
};

/*
 * One thread. It ends once the channel's first `launches` stream calls, and ring command `number`,
 * have. That orders a call behind a stream that may be gone, at no cost to the calls on it.
 */
CD_INLINE void follow(cd_device_channel *channel, uint64_t launches, uint64_t number)
{
    const cd_port *port = channel->descriptor.port;
    const cd_heartbeat *heartbeat = channel->descriptor.heartbeat;
    uint64_t beat = 0, seen = now(), looked = seen;

    for (;; __nanosleep(200)) {
        bool launched = acquire(&channel->log.launches) >= launches;
        /* After a misuse the claim word may never clear. */
        bool left = !acquire(&channel->claim) || peek(&channel->descriptor.mode) == CD_MODE_FAILED;

        if (launched && left &&
            (!number || acquire(&port->succeeded) >= number || acquire(&port->failed) >= number))
            return;
        if (now() - looked < LOOK_PERIOD)
            continue;
        if (peek(&heartbeat->stop) || is_abandoned(heartbeat, beat, seen))
            return;
        looked = now();
    }
}

} // namespace cd

CD_KERNEL cordee_progress(const __grid_constant__ cd_progress job)
{
    __shared__ cd::Progress progress;

    progress.run(job);
}

CD_KERNEL cordee_follow(cd_device_channel *channel, uint64_t launches, uint64_t number)
{
    cd::follow(channel, launches, number);
}
