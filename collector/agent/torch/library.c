/* Checks each layout against objects that PyTorch builds for the purpose, before any thread of the job meets it. */
#define _GNU_SOURCE
#include "library.h"

#include <dlfcn.h>
#include <string.h>

#include "../core/agent.h"

#define OBJECT_WORDS 128u /* over twice the size of a RecordFunction */
#define TENSOR_WORDS 19u /* less than the size of a TensorImpl */

/* In words. A RecordFunction begins with a vtable, and a pointer to its callbacks and their count. */
enum { CALLBACKS = 1, CALLBACK_COUNT = 2, SEQUENCE_OLD_ABI = 22, SEQUENCE_NEW_ABI = 25 };
enum { ASYNC_BEFORE_DEBUG_HANDLE = 1, THREAD_BEFORE_DEBUG_HANDLE = 3 };
enum { DEVICE_CPU = 0, DTYPE_FLOAT64 = 7 };

struct torch_api torch;
static void *library;
static _Atomic bool is_found, has_functions;
static struct {
    void (*construct)(void *function, uint8_t scope), (*destroy)(void *function), (*set_async)(void *function);
    uint64_t (*add_to_this_thread)(struct record_callback);
} probe;

#define FIND(target, symbol) ((target) = (__typeof__(target))dlsym(library, symbol))

static bool find_functions(void)
{
    /* Releases without the first cannot take a callback while operators run. */
    return dlsym(library, "_ZN2at27getStepCallbacksUnlessEmptyENS_11RecordScopeE")
        && FIND(torch.add_callback, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE")
        && FIND(torch.remove_callback, "_ZN2at14removeCallbackEm")
        && FIND(torch.name, "_ZNK2at14RecordFunction4nameEv")
        && FIND(torch.next_sequence, "_ZN2at15sequence_number4peekEv")
        && FIND(torch.thread_id, "_ZN2at14RecordFunction15currentThreadIdEv")
        && FIND(probe.construct, "_ZN2at14RecordFunctionC1ENS_11RecordScopeE")
        && FIND(probe.destroy, "_ZN2at14RecordFunctionD1Ev")
        && FIND(probe.set_async, "_ZN2at14RecordFunction9_setAsyncEv")
        && FIND(probe.add_to_this_thread, "_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE");
}

static size_t find_minus_one(const uint64_t *words, size_t first)
{
    while (first < OBJECT_WORDS && words[first] != UINT64_MAX)
        first++;
    return first;
}

static void never_called(void)
{
}

static bool holds_probe(const uint64_t *function)
{
    const uintptr_t *pairs = (const uintptr_t *)function[CALLBACKS];
    for (size_t n = 0; n < (uint32_t)function[CALLBACK_COUNT]; n++)
        if (pairs[2 * n] == (uintptr_t)never_called && pairs[2 * n + 1] == (uintptr_t)torch.name)
            return true;
    return false;
}

/* A new RecordFunction has -1 in two members, the sequence number and the debug handle, and ours lie beside those.
 * It is never started, so no callback runs. */
static bool measure_members(uint64_t *function)
{
    size_t sequence = find_minus_one(function, 0), debug_handle = find_minus_one(function, sequence + 1);
    if ((sequence != SEQUENCE_OLD_ABI && sequence != SEQUENCE_NEW_ABI) || debug_handle >= OBJECT_WORDS
        || debug_handle < sequence + 9 || (uint8_t)function[debug_handle - ASYNC_BEFORE_DEBUG_HANDLE])
        return false;
    probe.set_async(function);
    torch.sequence_offset = 8 * sequence;
    torch.inputs_offset = 8 * (sequence + 1);
    torch.forward_thread_offset = 8 * (debug_handle - THREAD_BEFORE_DEBUG_HANDLE);
    return (uint8_t)function[debug_handle - ASYNC_BEFORE_DEBUG_HANDLE] == 1;
}

/* Tries a callback for ranges on this thread alone: a range must get it, and an operator must not. */
static bool check_layouts(void)
{
    uint64_t range[OBJECT_WORDS] = { 0 }, operator[OBJECT_WORDS] = { 0 };
    struct record_callback callback = {
        .start = never_called,
        .end = (void (*)(const void *, void *))(void (*)(void))torch.name, /* any other address would do */
        .probability = 1,
        .scopes[SCOPE_RANGE] = true,
    };
    probe.construct(range, SCOPE_RANGE);
    bool is_known = find_minus_one(range, 0) == SEQUENCE_OLD_ABI || find_minus_one(range, 0) == SEQUENCE_NEW_ABI;
    probe.destroy(range);
    if (!is_known)
        return false;
    uint64_t handle = probe.add_to_this_thread(callback);
    memset(range, 0, sizeof range);
    probe.construct(range, SCOPE_RANGE);
    probe.construct(operator, SCOPE_OPERATOR);
    is_known = measure_members(range) && holds_probe(range) && !holds_probe(operator);
    probe.destroy(operator);
    probe.destroy(range);
    torch.remove_callback(handle);
    return is_known;
}

bool torch_find(void)
{
    if (!is_found && (library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD))) {
        has_functions = find_functions();
        is_found = true;
    }
    return is_found;
}

enum torch_status torch_load(void)
{
    static _Atomic enum torch_status known;
    if (known != TORCH_ABSENT || !torch_find())
        return known;
    enum torch_status status = has_functions && check_layouts() ? TORCH_READY : TORCH_UNKNOWN;
    /* One of the job's threads may have turned its callbacks off, so a failure there proves nothing. */
    if (status == TORCH_READY || agent_is_this_thread())
        known = status;
    return status;
}

bool torch_measure_tensors(void)
{
    int (*create)(int64_t, const int64_t *, const int64_t *, int32_t dtype, int32_t device, int32_t index, void **);
    int (*destroy)(void *tensor);
    static const int64_t pattern[] = { 3, 3, 5, 7 }, strides[] = { 35, 7, 1 };
    void *tensor = NULL;
    if (torch.sizes_offset || !FIND(create, "aoti_torch_empty_strided")
        || !FIND(destroy, "aoti_torch_delete_tensor_object")
        || create(pattern[0], pattern + 1, strides, DTYPE_FLOAT64, DEVICE_CPU, 0, &tensor) != 0)
        return torch.sizes_offset;
    const int64_t *words = *(const int64_t *const *)tensor;
    for (size_t n = 1; n + 4 <= TENSOR_WORDS && !torch.sizes_offset; n++)
        if (memcmp(words + n, pattern, sizeof pattern) == 0 && words[n + TENSOR_ELEMENTS / 8] == 3 * 5 * 7
            && (uint16_t)words[n + TENSOR_DTYPE / 8] == DTYPE_FLOAT64)
            torch.sizes_offset = 8 * n;
    destroy(tensor);
    return torch.sizes_offset;
}
