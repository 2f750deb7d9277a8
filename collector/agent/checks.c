#define _GNU_SOURCE
#include "checks.h"

#include <stdlib.h>

#include "activity.h"
#include "cupti_abi.h"
#include "drain.h"
#include "graphs.h"
#include "kineto.h"
#include "library.h"
#include "tables.h"
#include "threads.h"

bool checks_disabling_waits(const struct link_header *header)
{
    return header->cupti_version < ABI_OLDEST_TO_DISABLE_AT_ONCE;
}

enum link_outcome checks_before_attach(struct link_header *header, bool (*give_up)(void))
{
    /* Inside cuInit nothing has run yet, and the driver must not be called. */
    if (header->options & OPTION_FROM_START) {
        tables_guard((const void *)api.cuptiSubscribe);
        return OUTCOME_OK;
    }
    if (kineto_state() == KINETO_ACTIVE)
        return OUTCOME_PROFILER_BUSY;
    /* CUPTI's threads bear our name if we attached it, and end if another tool finalizes it. */
    bool attached = header->residue && threads_of_ours() > 1;
    if (!attached || checks_disabling_waits(header)) {
        enum link_outcome outcome = drain_check(header, give_up);
        if (outcome != OUTCOME_OK)
            return outcome;
    }
    /* Only a first subscription has the race, and only a job that makes graphs runs into it. */
    bool guarded = tables_guard((const void *)api.cuptiSubscribe);
    bool safe = guarded || header->cupti_version <= ABI_NEWEST_WITHOUT_RACE || attached || !graphs_count();
    return safe ? OUTCOME_OK : OUTCOME_UNKNOWN_CUPTI;
}

/* With TEARDOWN_CUPTI, Kineto finalizes CUPTI at a time of its own after each profile. */
bool checks_may_borrow(const struct link_header *header)
{
    const char *teardown = getenv("TEARDOWN_CUPTI");
    return header->options & OPTION_BORROW && !(teardown && !strcmp(teardown, "1"))
        && kineto_state() == KINETO_IDLE;
}

bool checks_other_tool_records(bool presume_idle)
{
    if (kineto_state() == KINETO_ACTIVE)
        return true;
    enum activity_use use = activity_use();
    return use == ACTIVITY_RECORDING || (use == ACTIVITY_UNKNOWN && !presume_idle);
}
