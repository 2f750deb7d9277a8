/* Gives each of a graph's nodes to the scope that was innermost when it appeared. This runs on the job's threads. */
#define _GNU_SOURCE
#include "graph_lines.h"

#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include "../core/clock.h"
#include "../core/cuda_driver.h"
#include "../core/pages.h"
#include "../record/ring.h"
#include "../stacks/sites.h"
#include "../torch/hook.h"
#include "../torch/iterations.h"
#include "../torch/library.h"
#include "graph_table.h"

#define MAX_NODES 65536u
#define MAX_TOTAL_TIME (1000 * MS) /* that all recording may take from a job, which may build graphs for ever */
#define HOOK_TIME 500 /* ns that a scope's start or end is taken to cost, beside the count */

static struct shared_memory *shared;
static _Atomic pid_t owner_pid;
static struct shm_header settings; /* in place of the shared header, which is the collector's to write */

/* Held to start or stop a recording. Counting never takes it. */
static pthread_mutex_t state_lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_suspended, has_entries;
static bool is_off_for_good; /* the table of graphs is full, or the job is exiting */
static uint32_t graphs_begun;

static pthread_mutex_t count_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int64_t time_taken;
static struct {
    void *stream; /* NULL if there is no recording */
    pthread_t thread;
    _Atomic uint64_t torch_thread; /* its id in PyTorch */
    size_t count;
    _Atomic bool is_spoiled;
} recording;
static struct {
    struct graph_node nodes[MAX_NODES];
    void *handles[MAX_NODES];
} *buffer;

void graph_lines_enable(struct shared_memory *shm)
{
    shared = shm;
    settings.options = OPTION_STACKS;
    owner_pid = getpid();
}

/* A forked child shares the entries with its parent, and its copy of the lock may be held for ever. */
static bool lock_state(void)
{
    return getpid() == owner_pid && pthread_mutex_lock(&state_lock) == 0;
}

static void stop_recording(void)
{
    if (!recording.stream)
        return;
    hook_remove();
    ring_stop_host_records();
    sites_pause();
    pthread_mutex_lock(&count_lock);
    recording.stream = NULL;
    pthread_mutex_unlock(&count_lock);
}

void graph_lines_disable(void)
{
    if (lock_state()) {
        stop_recording();
        is_off_for_good = true;
        pthread_mutex_unlock(&state_lock);
    }
}

void graph_lines_suspend(void)
{
    if (!lock_state())
        return;
    stop_recording();
    if (has_entries)
        sites_close();
    is_suspended = true, has_entries = false;
    pthread_mutex_unlock(&state_lock);
}

void graph_lines_resume(void)
{
    if (lock_state()) {
        is_suspended = false;
        pthread_mutex_unlock(&state_lock);
    }
}

/* The entries stay open from one graph to the next, so that they share their stacks. */
static void start_recording(void *stream)
{
    buffer = buffer ? buffer : pages_reserve(sizeof *buffer);
    has_entries = has_entries || entries_open(shared);
    if (!buffer || !has_entries || !driver_load() || !sites_open(&settings))
        return;
    iterations_open(&settings);
    pthread_mutex_lock(&count_lock);
    recording.stream = stream, recording.thread = pthread_self(), recording.count = 0, recording.is_spoiled = false;
    pthread_mutex_unlock(&count_lock);
    ring_admit_without_records();
    if (hook_install(&settings, HOOK_GRAPH))
        recording.torch_thread = torch.thread_id();
    else
        stop_recording();
}

void graph_lines_begin(void *stream)
{
    int saved_errno = errno;
    if (lock_state()) {
        int64_t began = monotonic_ns();
        if (recording.is_spoiled || recording.stream == stream) /* its end was not seen */
            stop_recording();
        /* A default stream's handle means another stream on each thread. */
        if (!is_suspended && !is_off_for_good && !recording.stream && (uintptr_t)stream > DRIVER_THREAD_STREAM
            && time_taken < MAX_TOTAL_TIME && graphs_begun++ < MAX_GRAPHS) {
            start_recording(stream);
            time_taken += monotonic_ns() - began;
        }
        pthread_mutex_unlock(&state_lock);
    }
    errno = saved_errno;
}

/* Gives a scope, or none, the nodes that are new, up to this count. */
static void assign_nodes(size_t count, struct scope *scope)
{
    for (; recording.count < count; recording.count++) {
        struct graph_node node = { 0 };
        if (scope) {
            node = (struct graph_node){ .site = scope->site, .is_later_launch = scope->has_launched };
            scope->has_launched = true;
        }
        buffer->nodes[recording.count] = node;
    }
}

static bool count_nodes(size_t *count)
{
    int status = 0;
    void *graph = NULL;
    return driver.cuStreamGetCaptureInfo_v2(recording.stream, &status, NULL, &graph, NULL, NULL) == 0
        && status == DRIVER_CAPTURE_ACTIVE && driver.cuGraphGetNodes(graph, NULL, count) == 0
        && recording.count <= *count && *count <= MAX_NODES;
}

/* Autograd's thread runs the backward pass of the thread that captures. Any other, such as a loader's, has nothing
 * to do with the graph. */
static bool works_on_graph(const struct thread *thread)
{
    for (uint32_t n = 0; n < thread->depth; n++)
        if (thread->scopes[n].link.is_backward && thread->scopes[n].link.forward_thread == recording.torch_thread)
            return true;
    return recording.thread == pthread_self();
}

/* Gives the new nodes to one of this thread's scopes, or to none. */
static void claim_nodes(const struct thread *thread, struct scope *owner)
{
    int64_t began = monotonic_ns();
    size_t count;
    pthread_mutex_lock(&count_lock);
    bool is_capturing = works_on_graph(thread);
    if (recording.stream && !recording.is_spoiled) {
        if (time_taken >= MAX_TOTAL_TIME || (is_capturing && !count_nodes(&count))) {
            recording.is_spoiled = true;
            hook_remove();
        } else if (is_capturing) {
            assign_nodes(count, owner);
        }
    }
    pthread_mutex_unlock(&count_lock);
    time_taken += monotonic_ns() - began + HOOK_TIME;
}

void graph_lines_start_scope(struct thread *thread)
{
    struct scope *scope = &thread->scopes[thread->depth - 1], *outer = thread->depth > 1 ? scope - 1 : NULL;
    bool is_wrapped = outer && outer->wraps_node && outer->name == scope->name; /* autograd's, around its work */
    claim_nodes(thread, is_wrapped && outer == thread->scopes ? NULL : outer);
    scope->site = sites_find_operator(thread);
    if (is_wrapped)
        outer->site = scope->site;
}

void graph_lines_end_scope(struct thread *thread, struct scope *scope)
{
    claim_nodes(thread, scope);
}

/* Returns false for a node that holds a graph, whose records would be numbered apart. */
static bool read_signature(void *handle, struct graph_node *node)
{
    int type = -1;
    struct driver_kernel_node kernel = { 0 };
    __auto_type get_kernel = driver.cuGraphKernelNodeGetParams_v2 ?: driver.cuGraphKernelNodeGetParams;
    if (driver.cuGraphNodeGetType(handle, &type) != 0 || type == DRIVER_NODE_GRAPH || type == DRIVER_NODE_CONDITIONAL)
        return false;
    if (type == DRIVER_NODE_KERNEL && get_kernel(handle, &kernel) == 0)
        node->signature = graph_table_signature(KIND_KERNEL, kernel.grid, kernel.block);
    if (type == DRIVER_NODE_COPY || type == DRIVER_NODE_MEMSET)
        node->signature = graph_table_signature(type == DRIVER_NODE_COPY ? KIND_COPY : KIND_MEMSET, NULL, NULL);
    return true;
}

/* Returns the node list of the graph that was recorded, or 0. */
static uint64_t store_nodes(void *graph)
{
    size_t count = 0;
    if (driver.cuGraphGetNodes(graph, NULL, &count) != 0 || !count || count < recording.count || count > MAX_NODES
        || driver.cuGraphGetNodes(graph, buffer->handles, &count) != 0)
        return 0;
    assign_nodes(count, NULL);
    for (size_t n = 0; n < count; n++)
        if (!read_signature(buffer->handles[n], &buffer->nodes[n]))
            return 0;
    uint64_t node_list = graph_table_store(buffer->nodes, count);
    is_off_for_good = !node_list;
    return node_list;
}

int graph_lines_end(void *stream, void **graph, int (*end_capture)(void *, void **))
{
    bool is_locked = lock_state(), was_recorded = is_locked && recording.stream && recording.stream == stream;
    int64_t began = monotonic_ns();
    /* First, since the end of a failed capture destroys the graph that another thread may be counting. */
    if (was_recorded) {
        stop_recording();
        time_taken += monotonic_ns() - began;
    } else if (is_locked) {
        pthread_mutex_unlock(&state_lock);
    }
    int status = end_capture(stream, graph), saved_errno = errno;
    began = monotonic_ns();
    if (status == 0 && graph)
        graph_table_put(*graph, was_recorded && !recording.is_spoiled ? store_nodes(*graph) : 0);
    if (was_recorded) {
        time_taken += monotonic_ns() - began;
        pthread_mutex_unlock(&state_lock);
    }
    errno = saved_errno;
    return status;
}
