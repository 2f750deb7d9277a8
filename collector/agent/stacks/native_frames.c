/* Unwinds once for each site, since an unwind takes as long as a launch.
 *
 * It notes where on the stack each return address lay. A later launch from the same depth, with the same addresses
 * in those places, has the same callers. */
#define _GNU_SOURCE
#include "native_frames.h"

#include <dlfcn.h>

#include "../core/hash.h"
#include "../record/entries.h"

#define MAX_FRAMES 64u
#define MAX_SITES_AT_ONE_DEPTH 64u
#define MAX_SEARCH_BYTES 65536u
#define ADDRESS_MASK (((uint64_t)1 << 48) - 1) /* Arm signs return addresses in the bits above */
#define READS_STACK __attribute__((no_sanitize("address", "thread")))

enum { UNWIND_CONTINUE = 0, UNWIND_STOP = 5 };

static struct {
    int (*backtrace)(int (*visit)(void *context, void *argument), void *argument);
    uintptr_t (*return_address)(void *context), (*frame_address)(void *context);
} unwinder;

struct walk {
    uintptr_t base, searched;
    uint64_t list[1 + 2 * MAX_FRAMES];
};

/* The unwinder gives a return address with the top of the frame that holds it. */
READS_STACK static int visit_frame(void *context, void *argument)
{
    struct walk *walk = argument;
    uintptr_t address = unwinder.return_address(context) & ADDRESS_MASK, top = unwinder.frame_address(context);
    if (top <= walk->base)
        return UNWIND_CONTINUE;
    /* A frame that is far from the last may be on another stack, as a coroutine's or a signal handler's. */
    if (!address || top < walk->searched || top - walk->searched > MAX_SEARCH_BYTES)
        return UNWIND_STOP;
    for (uintptr_t place = top - 8; place >= walk->searched; place -= 8) {
        if ((*(const uint64_t *)place & ADDRESS_MASK) == address) {
            walk->list[++walk->list[0]] = address;
            walk->list[++walk->list[0]] = place - walk->base;
            walk->searched = top;
            return walk->list[0] < 2 * MAX_FRAMES ? UNWIND_CONTINUE : UNWIND_STOP;
        }
    }
    return UNWIND_STOP;
}

READS_STACK static bool is_on_stack(const uint64_t *list, uintptr_t base)
{
    for (size_t n = 1; n < list[0] && n < 2 * MAX_FRAMES; n += 2)
        if ((*(const uint64_t *)(base + list[n + 1]) & ADDRESS_MASK) != list[n])
            return false;
    return true;
}

__attribute__((noinline)) static uint32_t unwind(uintptr_t base, uint64_t key)
{
    struct walk walk = { .base = base, .searched = base };
    unwinder.backtrace(visit_frame, &walk);
    return entries_add(ENTRY_SITE, key, walk.list, (1 + walk.list[0]) * sizeof *walk.list);
}

__attribute__((noinline)) uint32_t native_own_stack(uint64_t salt)
{
    uintptr_t base = (uintptr_t)__builtin_frame_address(0);
    uint64_t key = hash_word(hash_word(salt, 0), base);
    for (uint32_t tried = 0; tried < MAX_SITES_AT_ONE_DEPTH; tried++, key = hash_word(key, tried)) {
        uint32_t id = entries_find(key);
        if (!id)
            return entries_are_full(ENTRY_SITE) ? SHM_NONE : unwind(base, key);
        if (is_on_stack(entries_content(id), base))
            return id;
    }
    return SHM_NONE;
}

bool native_open(void)
{
    void *library = unwinder.backtrace ? NULL : dlopen("libgcc_s.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library) {
        unwinder.return_address = (uintptr_t (*)(void *))dlsym(library, "_Unwind_GetIP");
        unwinder.frame_address = (uintptr_t (*)(void *))dlsym(library, "_Unwind_GetCFA");
        unwinder.backtrace = (__typeof__(unwinder.backtrace))dlsym(library, "_Unwind_Backtrace");
    }
    return unwinder.backtrace && unwinder.return_address && unwinder.frame_address;
}
