/* Finds PyTorch's RecordFunction, and measures the layouts that the hook depends on. No header of PyTorch's is used. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum record_scope { SCOPE_OPERATOR = 0, SCOPE_BACKWARD = 1, SCOPE_RANGE = 7, SCOPE_COUNT = 10 };

/* at::RecordFunctionCallback, and zeros for whatever a later release adds to it. */
struct record_callback {
    void (*start)(void); /* returns a unique_ptr, which C cannot declare */
    void (*end)(const void *function, void *context);
    double probability;
    bool scopes[SCOPE_COUNT];
    bool needs_inputs;
    uint8_t rest[93];
};

extern struct torch_api {
    uint64_t (*add_callback)(struct record_callback);
    void (*remove_callback)(uint64_t handle);
    const char *(*name)(const void *function);
    uint64_t (*next_sequence)(void), (*thread_id)(void); /* of the calling thread */
    size_t sequence_offset, inputs_offset, forward_thread_offset; /* in a RecordFunction */
    size_t sizes_offset; /* in a TensorImpl; 0 until measured */
} torch;

enum torch_status { TORCH_ABSENT, TORCH_UNKNOWN, TORCH_READY };

/* Returns whether PyTorch is loaded. After true, torch_load does not call the dynamic loader. */
bool torch_find(void);
/* Looks for PyTorch and fills `torch`. */
enum torch_status torch_load(void);
/* Measures where a tensor keeps its sizes, by making one on the CPU. Returns false if that fails. */
bool torch_measure_tensors(void);

/* Offsets from a tensor's sizes, which are a count and then either five sizes or a pointer to more. */
enum { TENSOR_INLINE_SIZES = 5, TENSOR_ELEMENTS = 96, TENSOR_DTYPE = 104 };
