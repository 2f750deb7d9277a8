/* Keeps a hash table from a launch's name, shape and context to its entry in the kernel list. */
#include "kernel_list.h"

#include "../core/cuda_driver.h"
#include "../core/hash.h"
#include "../cupti/cupti_abi.h"

#define HASH_SLOTS (2 * COUNTER_MAX_KERNELS)

static struct { uint64_t key; uint32_t entry; } slots[HASH_SLOTS];
static uint32_t count, names_size, launch_counts[COUNTER_MAX_KERNELS];

void kernel_list_reset(void)
{
    memset(slots, 0, sizeof slots);
    memset(launch_counts, 0, sizeof launch_counts);
    count = names_size = 0;
}

struct shape {
    uint32_t grid[3], block[3];
    void *context;
};

static bool add_kernel(struct counter_control *control, const struct shape *shape, const char *name, size_t length)
{
    int device;
    if (count == COUNTER_MAX_KERNELS || length >= COUNTER_NAME_BYTES - names_size || driver.cuCtxGetDevice(&device))
        return false;
    struct counter_kernel *kernel = &control->kernels[count];
    memcpy(kernel->grid, shape->grid, sizeof kernel->grid);
    memcpy(kernel->block, shape->block, sizeof kernel->block);
    memcpy(control->names + names_size, name, length);
    control->names[names_size + length] = '\0';
    kernel->name = names_size, kernel->device = (uint32_t)device;
    kernel->request = MEASURE_NONE;
    kernel->launch_period = 0;
    names_size += (uint32_t)length + 1;
    control->kernel_count = ++count;
    return true;
}

struct counter_kernel *kernel_list_note_launch(struct counter_control *control, const void *data, void **stream)
{
    const char *call, *name;
    const void *arguments;
    struct shape shape;
    ABI_READ(call, data, ABI_CALL_NAME);
    ABI_READ(name, data, ABI_CALL_SYMBOL);
    ABI_READ(arguments, data, ABI_CALL_ARGUMENTS);
    ABI_READ(shape.context, data, ABI_CALL_CONTEXT);
    bool has_config = strstr(call, "KernelEx");
    if (arguments && has_config)
        ABI_READ(arguments, arguments, ABI_LAUNCH_CONFIG);
    if (!name || !arguments)
        return NULL;
    size_t grid = has_config ? ABI_CONFIG_GRID : ABI_LAUNCH_GRID;
    ABI_READ(shape.grid, arguments, grid);
    ABI_READ(shape.block, arguments, grid + sizeof shape.grid);
    ABI_READ(*stream, arguments, has_config ? ABI_CONFIG_STREAM : ABI_LAUNCH_STREAM);
    if (!*stream && strstr(call, "_ptsz"))
        *stream = (void *)DRIVER_THREAD_STREAM;

    size_t length = strnlen(name, MAX_NAME_LENGTH);
    uint64_t key = hash(hash(0, &shape, sizeof shape), name, length) | 1;
    size_t slot = (key >> 32) % HASH_SLOTS;
    while (slots[slot].key && slots[slot].key != key)
        slot = (slot + 1) % HASH_SLOTS;
    if (!slots[slot].key) {
        if (!add_kernel(control, &shape, name, length))
            return NULL;
        slots[slot].key = key, slots[slot].entry = count - 1;
    }
    launch_counts[slots[slot].entry]++;
    return &control->kernels[slots[slot].entry];
}

bool kernel_list_is_due(const struct counter_control *control, const struct counter_kernel *kernel)
{
    uint32_t launch_period = kernel->launch_period;
    return !launch_period || launch_counts[kernel - control->kernels] % launch_period == 0;
}
