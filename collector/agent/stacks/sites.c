/* Builds sites from a thread's stack and operators, and keeps the tables that lead from records back to them. */
#define _GNU_SOURCE
#include "sites.h"

#include "../core/hash.h"
#include "../core/pages.h"
#include "../cupti/cupti_abi.h"
#include "../cupti/loader.h"
#include "../graphs/graph_table.h"
#include "../record/ring.h"
#include "../torch/iterations.h"
#include "native_frames.h"
#include "peek.h"
#include "python_frames.h"
#include "recent.h"
#include "sampler.h"

#define TAG_SITE_MASK 0xffffffffULL
#define TAG_KNOWN (1ULL << 32)
#define TAG_LATER_LAUNCH (1ULL << 33) /* its operator has launched before */
#define TAG_EXCLUDED (1ULL << 34) /* it is outside the iterations */
#define TAG_CALL_SHIFT 40 /* with no subscription, the bits from here tell an operator's calls apart */

static struct {
    struct recent launches, graph_launches, graph_nodes, forward;
} *tables;
static struct shm_header *shared_header;
static _Atomic bool is_on;
static bool reads_native;
static _Atomic uint32_t operator_calls;
static _Atomic uint64_t last_tag; /* of the GPU's last record that had one */

bool sites_open(struct shm_header *header)
{
    header->stack_notes = 0;
    sampler_reset();
    if (!(header->options & OPTION_STACKS))
        return false;
    if (!tables)
        tables = pages_reserve(sizeof *tables);
    if (!tables || !threads_open()) {
        header->stack_notes |= NOTE_FULL;
        return false;
    }
    shared_header = header;
    last_tag = header->iterations ? TAG_EXCLUDED : 0;
    bool has_python = python_open(header);
    reads_native = !has_python && native_open();
    if (!has_python && !reads_native)
        header->stack_notes |= NOTE_NO_UNWINDER;
    is_on = true;
    return true;
}

void sites_prefault(void)
{
    if (is_on)
        memset(&tables->launches, 0, sizeof tables->launches);
}

void sites_pause(void)
{
    if (atomic_exchange(&is_on, false) && entries_are_full(ENTRY_SITE))
        shared_header->stack_notes |= NOTE_FULL;
    peek_close();
}

void sites_close(void)
{
    sites_pause();
    pages_clear(tables, sizeof *tables);
}

static struct scope *innermost_scope(struct thread *thread)
{
    return thread->depth ? &thread->scopes[thread->depth - 1] : NULL;
}

static struct shm_site describe_place(struct thread *thread, struct python_position python)
{
    const struct scope *scope = innermost_scope(thread);
    struct backward_link link = scope ? scope->link : (struct backward_link){ 0 };
    return (struct shm_site){
        .frames = python_own_stack(python, link.base_frame),
        .forward = link.forward,
        .unlinked_node = link.unlinked_node,
        .is_backward = link.is_backward,
    };
}

static uint32_t intern_place(struct thread *thread, uint32_t operator_name)
{
    struct shm_site site = describe_place(thread, python_find_position(thread->is_main));
    site.operator_name = operator_name;
    return site.frames || site.forward ? entries_intern(ENTRY_SITE, &site, sizeof site) : SHM_NONE;
}

uint32_t sites_find_place(struct thread *thread)
{
    return intern_place(thread, SHM_NONE);
}

uint32_t sites_find_operator(struct thread *thread)
{
    return intern_place(thread, innermost_scope(thread)->name);
}

static uint64_t make_tag(struct thread *thread, bool counts_as_launch, const char *kernel)
{
    struct python_position python = python_find_position(thread->is_main);
    struct shm_site site = describe_place(thread, python);
    const struct scope *scope = innermost_scope(thread);
    if (scope)
        site.operator_name = scope->name, site.inputs = scope->inputs;
    if (reads_native) {
        site.kernel = entries_intern_text(ENTRY_NAME, kernel);
        site.native = native_own_stack((uint64_t)thread->id << 32 | site.kernel);
    }
    if (counts_as_launch && site.frames)
        sampler_note_launch(thread, python.thread);
    bool is_known = site.frames || site.native || scope;
    return (is_known ? entries_intern(ENTRY_SITE, &site, sizeof site) : SHM_NONE) | TAG_KNOWN
        | (iterations_exclude_now() ? TAG_EXCLUDED : 0);
}

void sites_enter_call(uint32_t correlation, bool is_launch, const char *kernel)
{
    if (!is_on || !ring_enter())
        return;
    struct thread *thread = threads_current();
    if (thread) {
        uint64_t tag = make_tag(thread, is_launch, kernel), earlier = recent_get(&tables->launches, correlation);
        struct scope *scope = innermost_scope(thread);
        if (scope && is_launch) {
            tag |= scope->has_launched ? TAG_LATER_LAUNCH : 0;
            scope->has_launched = true;
        }
        thread->launching = tag;
        /* CUPTI can repeat an id for ever. Native copies prove nothing: one runtime call may make several. */
        if (earlier && (earlier ^ tag) & TAG_SITE_MASK && is_launch && (kernel || !reads_native)) {
            shared_header->stack_notes |= NOTE_REPEATED_IDS;
            recent_put(&tables->launches, correlation, tag & ~TAG_SITE_MASK);
        } else if (!earlier) {
            recent_put(&tables->launches, correlation, tag);
        }
    }
    ring_leave();
}

void sites_exit_call(void)
{
    struct thread *thread = threads_existing();
    if (thread)
        thread->launching = 0;
}

void sites_add_graph_node(uint64_t node, uint64_t original)
{
    if (!is_on || !ring_enter())
        return;
    struct thread *thread = threads_current();
    uint64_t tag = original ? recent_get(&tables->graph_nodes, original) : thread ? thread->launching : 0;
    if (tag & TAG_SITE_MASK)
        recent_put(&tables->graph_nodes, node, tag);
    ring_leave();
}

void sites_note_graph_launch(uint32_t correlation, const void *instance)
{
    if (!is_on || !ring_enter())
        return;
    uint64_t node_list = graph_table_get(instance) ?: EMPTY_NODE_LIST;
    uint64_t earlier = recent_get(&tables->graph_launches, correlation); /* CUPTI can repeat an id */
    recent_put(&tables->graph_launches, correlation, earlier && earlier != node_list ? EMPTY_NODE_LIST : node_list);
    ring_leave();
}

void sites_put_forward(uint64_t node, uint32_t site)
{
    recent_put(&tables->forward, node, site);
}

uint32_t sites_get_forward(uint64_t node)
{
    return (uint32_t)recent_get(&tables->forward, node);
}

void sites_tag_operator(struct thread *thread)
{
    uint64_t tag = make_tag(thread, thread->depth == 1, NULL) | (uint64_t)++operator_calls << TAG_CALL_SHIFT;
    innermost_scope(thread)->was_pushed
        = cupti.cuptiActivityPushExternalCorrelationId(ABI_EXTERNAL_KIND, tag) == ABI_SUCCESS;
}

void sites_take_tag(uint32_t correlation, uint64_t tag)
{
    if (is_on)
        recent_put(&tables->launches, correlation, tag);
}

/* torch.compile captures its backward graph from inside a backward node, which the recording did not see begin.
 * It replays the graph from inside such a node too, so the replay's link serves. */
static uint32_t add_backward_link(uint32_t captured, uint32_t replay)
{
    const struct shm_site *outer = replay ? entries_content(replay) : NULL;
    struct shm_site site = *(const struct shm_site *)entries_content(captured);
    if (site.is_backward || !outer || !outer->is_backward)
        return captured;
    site.forward = outer->forward, site.unlinked_node = outer->unlinked_node, site.is_backward = true;
    return entries_intern(ENTRY_SITE, &site, sizeof site);
}

/* Returns the tag that a graph's node got as it was captured, in this window or before it, or 0. */
static uint64_t find_captured_tag(const struct shm_record *record, uint64_t replay)
{
    uint64_t tag = recent_get(&tables->graph_nodes, record->node);
    if (tag)
        return tag;
    struct graph_node node = graph_table_find_node(recent_get(&tables->graph_launches, record->correlation), record);
    uint32_t site = node.site ? add_backward_link(node.site, (uint32_t)(replay & TAG_SITE_MASK)) : SHM_NONE;
    return site ? site | (node.is_later_launch ? TAG_LATER_LAUNCH : 0) : 0;
}

bool sites_fill_record(struct shm_record *record)
{
    if (!is_on)
        return true;
    uint64_t tag = recent_get(&tables->launches, record->correlation);
    uint64_t captured = record->graph ? find_captured_tag(record, tag) : 0;
    record->site = (uint32_t)((captured ? captured : tag) & TAG_SITE_MASK);
    if (record->kind == KIND_CALL)
        return true;
    bool is_same_call = tag >> TAG_CALL_SHIFT && tag >> TAG_CALL_SHIFT == last_tag >> TAG_CALL_SHIFT;
    record->is_later_launch = is_same_call || (captured ? captured : tag) & TAG_LATER_LAUNCH;
    if (tag)
        last_tag = tag;
    return !(last_tag & TAG_EXCLUDED);
}
