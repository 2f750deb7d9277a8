/* Follows each thread's operators and backward nodes. These callbacks run on the job's threads, for every operator. */
#define _GNU_SOURCE
#include "hook.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

#include "../core/agent.h"
#include "../core/clock.h"
#include "../graphs/graph_lines.h"
#include "../record/ring.h"
#include "../stacks/peek.h"
#include "../stacks/python_frames.h"
#include "../stacks/sites.h"
#include "inputs.h"
#include "iterations.h"
#include "library.h"

#define NODE_WRAPPER_PREFIX "autograd::engine::evaluate_function: "
#define MAX_NODES_AT_ONCE 1024u /* one operator on a list of tensors may make a node for each */
#define MAX_NODE_RECORDS 65536u
#define HAS_PREFIX(text, prefix) (strncmp(text, prefix, sizeof prefix - 1) == 0)

/* Held over a fork, so that the child does not inherit PyTorch's own lock from us. */
static pthread_mutex_t change_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t fork_once = PTHREAD_ONCE_INIT;
static uint64_t handles[3];
static struct shm_header *shared_header;
static _Atomic bool is_on, reads_inputs, is_tagging, records_graph;
static _Atomic int32_t node_records_left;
static _Atomic uint32_t last_node_thread;
static _Atomic bool missed_forward;

static uint64_t read_member(const void *function, size_t offset)
{
    return *(const uint64_t *)((const char *)function + offset);
}

/* Sequence numbers count for each thread. */
static uint64_t node_key(uint64_t thread_id, uint64_t sequence)
{
    return thread_id << 32 | (uint32_t)sequence;
}

/* A window that opens in mid-step misses that step's forward pass. The collector then matches its nodes with those
 * of a later step, so it is sent them all. */
static void send_node(uint64_t key, uint32_t name, uint32_t forward)
{
    if (!forward)
        missed_forward = true;
    if (missed_forward && node_records_left > 0 && node_records_left-- > 0)
        ring_append(&(struct shm_record){
            .kind = KIND_NODE, .node = key, .name = name, .site = forward, .graph = shared_header->backward_passes });
}

static void link_node(struct thread *thread, struct scope *scope)
{
    iterations_note_backward();
    uint64_t sequence = read_member(scope->function, torch.sequence_offset);
    /* AccumulateGrad has no number, and runs straight after the node that made its gradient. */
    if (sequence == UINT64_MAX && last_node_thread != thread->id) /* that was on another GPU's thread */
        thread->last_link = (struct backward_link){ 0 };
    if (sequence != UINT64_MAX) {
        uint64_t maker = read_member(scope->function, torch.forward_thread_offset), key = node_key(maker, sequence);
        uint32_t forward = sites_get_forward(key);
        thread->last_link
            = (struct backward_link){ .forward = forward, .forward_thread = maker, .unlinked_node = forward ? 0 : key };
        send_node(key, scope->name, forward);
        last_node_thread = thread->id;
    }
    scope->link = thread->last_link;
    scope->link.is_backward = true;
    scope->link.base_frame = python_find_position(thread->is_main).frame;
    /* The wrapper goes on to add the node's gradients to those that are waiting. */
    if (scope > thread->scopes && scope[-1].wraps_node)
        scope[-1].link = scope->link, scope[-1].name = scope->name;
}

/* Gives this place to those of these autograd nodes that no inner scope has claimed. */
static void place_nodes(struct thread *thread, uint64_t first, uint64_t next)
{
    if (!thread->depth || !thread->scopes[thread->depth - 1].link.is_backward)
        iterations_note_forward();
    uint32_t site = SHM_NONE;
    for (uint64_t sequence = first; sequence < next && sequence - first < MAX_NODES_AT_ONCE; sequence++) {
        uint64_t key = node_key(thread->torch_id, sequence);
        if (!sites_get_forward(key) && (site || (site = sites_find_place(thread))))
            sites_put_forward(key, site);
    }
}

static void push_scope(struct thread *thread, const void *function, bool is_node)
{
    uint64_t sequence = torch.next_sequence();
    if (!thread->torch_id)
        thread->torch_id = torch.thread_id(), thread->next_sequence = sequence;
    if (!thread->depth && sequence != thread->next_sequence) /* an extension's, made in no operator */
        place_nodes(thread, thread->next_sequence, sequence);
    const char *name = torch.name(function);
    struct scope *scope = &thread->scopes[thread->depth++];
    *scope = (struct scope){
        .function = function,
        .first_sequence = sequence,
        .name = entries_intern_text(ENTRY_SITE, name),
        .link = thread->depth > 1 ? scope[-1].link : (struct backward_link){ 0 },
        .wraps_node = name[0] == 'a' && name[1] == 'u' && HAS_PREFIX(name, NODE_WRAPPER_PREFIX),
    };
    if (is_node)
        link_node(thread, scope);
    else if (reads_inputs && !scope->wraps_node)
        scope->inputs = inputs_intern(function, name);
    if (is_tagging)
        sites_tag_operator(thread);
    if (records_graph)
        graph_lines_start_scope(thread);
}

static void start_scope(const void *function, bool is_node)
{
    if (!is_on || !ring_enter())
        return;
    int saved_errno = errno;
    struct thread *thread = threads_current();
    if (thread && thread->depth < MAX_SCOPES)
        push_scope(thread, function, is_node);
    errno = saved_errno;
    ring_leave();
}

static bool is_in_tagged_wrapper(const struct thread *thread)
{
    return is_tagging && thread->depth && thread->scopes[thread->depth - 1].wraps_node;
}

/* A wrapper's tag is from before its node gave it a link. */
static void tag_wrapper_again(struct thread *thread)
{
    struct scope wrapper = thread->scopes[thread->depth - 1];
    threads_leave_scopes(thread, thread->depth - 1);
    thread->scopes[thread->depth++] = wrapper;
    sites_tag_operator(thread);
}

/* Admits the thread, unless its scopes are of an earlier window: those are dropped. */
static bool enter_with_scopes(void)
{
    if (!is_on || !ring_enter())
        return false;
    if (threads_current()->depth)
        return true;
    ring_leave();
    return false;
}

static void end_scope(const void *function, void *context)
{
    (void)context;
    struct thread *thread = threads_existing();
    uint32_t depth = thread ? thread->depth : 0;
    while (depth && thread->scopes[depth - 1].function != function)
        depth--;
    if (!depth)
        return;
    int saved_errno = errno;
    uint64_t first = thread->scopes[depth - 1].first_sequence;
    thread->next_sequence = torch.next_sequence();
    if (thread->next_sequence != first && enter_with_scopes()) {
        place_nodes(thread, first, thread->next_sequence);
        ring_leave();
    }
    if (records_graph && enter_with_scopes()) {
        graph_lines_end_scope(thread, &thread->scopes[depth - 1]);
        ring_leave();
    }
    threads_leave_scopes(thread, depth - 1);
    if (is_in_tagged_wrapper(thread) && enter_with_scopes()) {
        tag_wrapper_again(thread);
        ring_leave();
    }
    errno = saved_errno;
}

/* A range may end on another thread, or out of turn, so its address is its id. */
static void add_range_mark(enum record_kind kind, const void *function, const char *name)
{
    uint64_t time = unix_ns();
    struct shm_record mark = { .kind = (uint8_t)kind, .start = time, .end = time, .node = (uintptr_t)function };
    if (is_on)
        ring_add_host_record(mark, name);
}

static void end_range(const void *function, void *context)
{
    (void)context;
    add_range_mark(KIND_RANGE_END, function, NULL);
    if (HAS_PREFIX(torch.name(function), OPTIMIZER_STEP_PREFIX) && is_on && ring_enter()) {
        iterations_note_optimizer_step();
        ring_leave();
    }
}

/* A start callback returns an empty unique_ptr, through a hidden pointer that C cannot name on Arm: x8.
 * `hint #34` is `bti c`, which marks the target of an indirect call. */
#ifdef __x86_64__
#define START_CALLBACK(name, statement)                     \
    static void **name(void **result, const void *function) \
    {                                                       \
        statement;                                          \
        *result = NULL;                                     \
        return result;                                      \
    }
#else
#define START_CALLBACK(name, statement)                              \
    __attribute__((used)) void name##_body(const void *function);    \
    void name##_body(const void *function)                           \
    {                                                                \
        statement;                                                   \
    }                                                                \
    __attribute__((visibility("hidden"))) void name(void);           \
    __asm__(".pushsection .text; .balign 4; .hidden " #name "; .globl " #name "; " #name ": hint #34;" \
            "str xzr, [x8]; b " #name "_body; .popsection");
#endif

START_CALLBACK(hook_start_operator, start_scope(function, false))
START_CALLBACK(hook_start_node, start_scope(function, true))
START_CALLBACK(hook_start_range, add_range_mark(KIND_RANGE_BEGIN, function, torch.name(function)))

static uint64_t add_callback(enum record_scope scope, void (*start)(void), void (*end)(const void *, void *))
{
    /* Never the inputs of a node: holding its gradients would make autograd copy them. */
    struct record_callback callback
        = { .start = start, .end = end, .probability = 1, .needs_inputs = scope == SCOPE_OPERATOR && reads_inputs };
    callback.scopes[scope] = true;
    return torch.add_callback(callback);
}

static void lock_changes(void)
{
    pthread_mutex_lock(&change_lock);
}

static void unlock_changes(void)
{
    pthread_mutex_unlock(&change_lock);
}

static void stop_in_child(void)
{
    is_on = false;
    unlock_changes();
}

static void register_fork_handlers(void)
{
    pthread_atfork(lock_changes, unlock_changes, stop_in_child);
}

static void register_handlers(void)
{
    static bool registered_exit;
    pthread_once(&fork_once, register_fork_handlers);
    agent_register_exit_handler(&registered_exit); /* ahead of the destructor of PyTorch's list of callbacks */
}

bool hook_add_range_end(void (*end)(const void *function, void *context))
{
    if (!torch_find())
        return false;
    /* This is as the job starts, when it forks its loader's workers. Checking the layouts takes PyTorch's lock too. */
    pthread_once(&fork_once, register_fork_handlers);
    lock_changes();
    if (torch_load() == TORCH_READY)
        add_callback(SCOPE_RANGE, NULL, end);
    unlock_changes();
    register_handlers();
    return true;
}

bool hook_install(struct shm_header *header, enum hook_mode mode)
{
    if (is_on)
        return true;
    enum torch_status status = torch_load();
    if (status == TORCH_UNKNOWN)
        header->stack_notes |= NOTE_UNKNOWN_TORCH;
    if (status != TORCH_READY)
        return false;
    hook_remove(); /* a forked child inherits its parent's */
    register_handlers();
    reads_inputs = header->options & OPTION_SHAPES && torch_measure_tensors() && peek_open();
    if (header->options & OPTION_SHAPES && !reads_inputs)
        header->stack_notes |= NOTE_NO_SHAPES;
    shared_header = header;
    is_tagging = mode == HOOK_TAGS;
    records_graph = mode == HOOK_GRAPH;
    missed_forward = false;
    node_records_left = MAX_NODE_RECORDS;
    is_on = true;
    lock_changes();
    handles[0] = add_callback(SCOPE_OPERATOR, (void (*)(void))hook_start_operator, end_scope);
    handles[1] = add_callback(SCOPE_BACKWARD, (void (*)(void))hook_start_node, end_scope);
    handles[2] = add_callback(SCOPE_RANGE, (void (*)(void))hook_start_range, end_range);
    unlock_changes();
    header->training_signs |= SIGN_HOOKED;
    return true;
}

void hook_remove(void)
{
    is_on = false;
    lock_changes();
    for (size_t n = 0; n < sizeof handles / sizeof *handles; n++)
        if (handles[n])
            torch.remove_callback(handles[n]), handles[n] = 0;
    unlock_changes();
}
