#include "launches.h"

#include "cupti_abi.h"
#include "driver.h"
#include "hash.h"

#define PLACES (2 * DESK_KERNELS)

static struct { uint64_t key; uint32_t entry; } places[PLACES];
static uint32_t count, names_size, launched[DESK_KERNELS];

void launches_reset(void)
{
    memset(places, 0, sizeof places);
    memset(launched, 0, sizeof launched);
    count = names_size = 0;
}

struct shape {
    uint32_t grid[3], block[3];
    void *context;
};

static bool add(struct desk *desk, const struct shape *shape, const char *name, size_t length)
{
    int device;
    if (count == DESK_KERNELS || length >= DESK_NAME_BYTES - names_size || driver.cuCtxGetDevice(&device))
        return false;
    struct desk_kernel *kernel = &desk->kernels[count];
    memcpy(kernel->grid, shape->grid, sizeof kernel->grid);
    memcpy(kernel->block, shape->block, sizeof kernel->block);
    memcpy(desk->names + names_size, name, length);
    desk->names[names_size + length] = '\0';
    kernel->name = names_size, kernel->device = (uint32_t)device;
    kernel->order = ORDER_NONE;
    kernel->cycle = 0;
    names_size += (uint32_t)length + 1;
    desk->kernel_count = ++count;
    return true;
}

struct desk_kernel *launches_find(struct desk *desk, const void *data, void **stream)
{
    const char *call, *name;
    const void *arguments;
    struct shape shape;
    ABI_READ(call, data, ABI_CALL_NAME);
    ABI_READ(name, data, ABI_CALL_SYMBOL);
    ABI_READ(arguments, data, ABI_CALL_ARGUMENTS);
    ABI_READ(shape.context, data, ABI_CALL_CONTEXT);
    bool configured = strstr(call, "KernelEx");
    if (arguments && configured)
        ABI_READ(arguments, arguments, ABI_LAUNCH_CONFIG);
    if (!name || !arguments)
        return NULL;
    size_t grid = configured ? ABI_CONFIG_GRID : ABI_LAUNCH_GRID;
    ABI_READ(shape.grid, arguments, grid);
    ABI_READ(shape.block, arguments, grid + sizeof shape.grid);
    ABI_READ(*stream, arguments, configured ? ABI_CONFIG_STREAM : ABI_LAUNCH_STREAM);
    if (!*stream && strstr(call, "_ptsz"))
        *stream = (void *)DRIVER_THREAD_STREAM;

    size_t length = strnlen(name, LONGEST_NAME);
    uint64_t key = hash(hash(0, &shape, sizeof shape), name, length) | 1;
    size_t place = (key >> 32) % PLACES;
    while (places[place].key && places[place].key != key)
        place = (place + 1) % PLACES;
    if (!places[place].key) {
        if (!add(desk, &shape, name, length))
            return NULL;
        places[place].key = key, places[place].entry = count - 1;
    }
    launched[places[place].entry]++;
    return &desk->kernels[places[place].entry];
}

bool launches_is_due(const struct desk *desk, const struct desk_kernel *kernel)
{
    uint32_t cycle = kernel->cycle;
    return !cycle || launched[kernel - desk->kernels] % cycle == 0;
}
