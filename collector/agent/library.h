/* Finds or loads the one CUPTI that the process uses. */
#ifndef GPUTOP_LIBRARY_H
#define GPUTOP_LIBRARY_H

#include "link.h"
#include "records.h"

typedef void (*api_callback_fn)(void *user, uint32_t domain, uint32_t id, const void *data);

extern struct cupti_api {
    void *library;
    int (*cuptiGetVersion)(uint32_t *);
    int (*cuptiGetTimestamp)(uint64_t *);
    int (*cuptiSubscribe)(void **, api_callback_fn, void *);
    int (*cuptiUnsubscribe)(void *);
    int (*cuptiFinalize)(void);
    int (*cuptiGetCallbackName)(uint32_t, uint32_t, const char **);
    int (*cuptiGetStreamIdEx)(void *context, void *stream, uint8_t per_thread, uint32_t *id);
    int (*cuptiEnableCallback)(uint32_t, void *, uint32_t, uint32_t);
    int (*cuptiActivityRegisterCallbacks)(__typeof__(records_lend_buffer) *,
                                          __typeof__(records_take_buffer) *);
    int (*cuptiActivityEnable)(uint32_t);
    int (*cuptiActivityDisable)(uint32_t);
    int (*cuptiActivityFlushAll)(uint32_t);
    int (*cuptiActivityGetNumDroppedRecords)(void *, uint32_t, size_t *);
    next_record_fn cuptiActivityGetNextRecord;
    int (*cuptiActivityGetEnabledKinds)(void *, void *, uint32_t *, uint32_t *); /* NULL before 13.2 */
} api;

/* Fills `api`. */
enum link_outcome library_load(struct link *link);
bool library_is_cupti(const char *path);

/* Leave the cause of a failure in the link. Gives `outcome` back. */
enum link_outcome explain(struct link_header *header, enum link_outcome outcome, int status,
                          const char *detail);

#endif
