/* Reads Kineto's state from its exported C++ objects, since CUPTI cannot tell it. A profile that is paused or
 * ending records nothing, yet CUPTI holds its buffers, and Kineto drops them all if another tool flushes first. */
#define _GNU_SOURCE
#include "kineto_state.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>

/* The layouts of libkineto::LibkinetoApi and ActivityProfilerProxy, as far as they are used. */
struct profiler {
    const struct {
        void *destructors[2], *init;
        bool (*is_initialized)(struct profiler *), (*is_active)(struct profiler *);
    } *methods;
};

struct kineto {
    void *config_loader;
    struct profiler *profiler;
};

static enum kineto_state read_state(void *library)
{
    struct kineto *(*get_api)(void) = (struct kineto *(*)(void))dlsym(library, "_ZN9libkineto3apiEv");
    void *const *vtable = dlsym(library, "_ZTVN9libkineto21ActivityProfilerProxyE");
    struct profiler *profiler = get_api && vtable ? get_api()->profiler : NULL;
    if (!profiler || (const void *)profiler->methods != vtable + 2
        || profiler->methods->init != dlsym(library, "_ZN9libkineto21ActivityProfilerProxy4initEv")
        || (void *)profiler->methods->is_active != dlsym(library, "_ZN9libkineto21ActivityProfilerProxy8isActiveEv")
        || !profiler->methods->is_initialized(profiler))
        return KINETO_ABSENT;
    return profiler->methods->is_active(profiler) ? KINETO_ACTIVE : KINETO_IDLE;
}

enum kineto_state kineto_state(void)
{
    void *pytorch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    return read_state(pytorch ? pytorch : RTLD_DEFAULT);
}
