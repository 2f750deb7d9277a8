/* Combines the drain, graph and other-profiler checks into the decision to attach. */
#define _GNU_SOURCE
#include "attach_checks.h"

#include <stdlib.h>

#include "../coexist/activity_owner.h"
#include "../coexist/kineto_state.h"
#include "../core/agent.h"
#include "../core/thread_names.h"
#include "../cupti/cupti_abi.h"
#include "../cupti/loader.h"
#include "drain.h"
#include "graph_count.h"
#include "subscribe_guard.h"

bool checks_disabling_waits(const struct shm_header *header)
{
    return header->cupti_version < ABI_OLDEST_TO_DISABLE_AT_ONCE;
}

enum outcome checks_old_cupti_graphs(struct shm_header *header)
{
    /* If the caller is not the agent's thread, it is inside cuInit. */
    long graphs = checks_disabling_waits(header) && agent_is_this_thread() ? count_job_graphs() : 0;
    if (graphs < 0)
        return report_failure(header, OUTCOME_DRAIN_UNKNOWN, 0, "the driver does not tell");
    return graphs ? OUTCOME_GRAPHS_OLD_CUPTI : OUTCOME_OK;
}

enum outcome checks_before_attach(struct shm_header *header, bool (*should_abort)(void))
{
    /* Inside cuInit nothing has run yet, and the driver must not be called. A request that came too late for
     * that is served by the agent's thread, with every check. */
    if (header->options & OPTION_FROM_START && !agent_is_this_thread()) {
        subscribe_guard_install((const void *)cupti.cuptiSubscribe);
        return OUTCOME_OK;
    }
    if (kineto_state() == KINETO_ACTIVE)
        return OUTCOME_PROFILER_BUSY;
    /* CUPTI's threads bear our name if we attached it, and end if another tool finalizes it. */
    bool attached = header->stay_attached_reason && count_agent_threads() > 1;
    enum outcome outcome = checks_old_cupti_graphs(header);
    if (outcome == OUTCOME_OK && (!attached || checks_disabling_waits(header)))
        outcome = drain_check(header, should_abort);
    if (outcome == OUTCOME_OK) /* again, as that can take seconds */
        outcome = checks_old_cupti_graphs(header);
    if (outcome != OUTCOME_OK)
        return outcome;
    /* Only a first subscription has the race, and only a job that makes graphs runs into it. */
    bool guarded = subscribe_guard_install((const void *)cupti.cuptiSubscribe);
    bool safe = guarded || header->cupti_version <= ABI_NEWEST_WITHOUT_RACE || attached || !count_job_graphs();
    return safe ? OUTCOME_OK : OUTCOME_UNKNOWN_CUPTI;
}

/* With TEARDOWN_CUPTI, Kineto finalizes CUPTI at a time of its own after each profile. */
bool checks_may_borrow(const struct shm_header *header)
{
    const char *teardown = getenv("TEARDOWN_CUPTI");
    return header->options & OPTION_BORROW && !(teardown && !strcmp(teardown, "1"))
        && kineto_state() == KINETO_IDLE;
}

bool checks_other_tool_records(bool presume_idle)
{
    if (kineto_state() == KINETO_ACTIVE)
        return true;
    enum activity_use use = activity_probe_use();
    return use == ACTIVITY_RECORDING || (use == ACTIVITY_UNKNOWN && !presume_idle);
}
