/* Declares the CUPTI functions that the agent calls, and the loader that resolves them. */
#pragma once

#include "../core/shared_memory.h"
#include "../record/recorder.h"

typedef void (*cupti_callback_fn)(void *user, uint32_t domain, uint32_t id, const void *data);

extern struct cupti_api {
    void *library;
    int (*cuptiGetVersion)(uint32_t *);
    int (*cuptiGetTimestamp)(uint64_t *);
    int (*cuptiSubscribe)(void **, cupti_callback_fn, void *);
    int (*cuptiUnsubscribe)(void *);
    int (*cuptiFinalize)(void);
    int (*cuptiGetCallbackName)(uint32_t, uint32_t, const char **);
    int (*cuptiGetStreamIdEx)(void *context, void *stream, uint8_t per_thread, uint32_t *id);
    int (*cuptiEnableCallback)(uint32_t, void *, uint32_t, uint32_t);
    int (*cuptiActivityRegisterCallbacks)(__typeof__(recorder_buffer_requested) *,
                                          __typeof__(recorder_buffer_completed) *);
    int (*cuptiActivityEnable)(uint32_t);
    int (*cuptiActivityDisable)(uint32_t);
    int (*cuptiActivityFlushAll)(uint32_t);
    int (*cuptiActivityGetAttribute)(uint32_t, size_t *size, void *value);
    int (*cuptiActivitySetAttribute)(uint32_t, size_t *size, void *value);
    int (*cuptiActivityGetNumDroppedRecords)(void *, uint32_t, size_t *);
    int (*cuptiActivityPushExternalCorrelationId)(uint32_t kind, uint64_t id);
    int (*cuptiActivityPopExternalCorrelationId)(uint32_t kind, uint64_t *id);
    int (*cuptiGetGraphNodeId)(void *node, uint64_t *id);
    next_record_fn cuptiActivityGetNextRecord;
    int (*cuptiActivityGetEnabledKinds)(void *, void *, uint32_t *, uint32_t *); /* NULL before 13.2 */
} cupti;

/* Finds the job's CUPTI or loads the collector's, and fills `cupti`. */
enum outcome loader_load_cupti(struct shared_memory *shm);
/* Returns whether the path's file name is that of a CUPTI library. */
bool loader_is_cupti_path(const char *path);

/* Writes the cause of a failure to the header, and returns `outcome`. */
enum outcome report_failure(struct shm_header *header, enum outcome outcome, int status, const char *detail);
