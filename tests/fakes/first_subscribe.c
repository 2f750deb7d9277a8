/* Loads a real libcupti, and puts its callback tables as its first cuptiSubscribe leaves them for a
 * moment. Then it asks CUPTI's own function whether a callback is enabled, as a job's thread would. */
#include "../../collector/agent/safety/subscribe_guard.c"

#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **arguments)
{
    const uint8_t *subscribe = dlsym(dlopen(arguments[1], RTLD_NOW), "cuptiSubscribe");
    struct search search = { (uintptr_t)subscribe, NULL };
    dl_iterate_phdr(search_object, &search);
    if (count > 2 && !subscribe_guard_install(subscribe))
        return puts("no tables") < 0;
    search.tables->ready = 1;
    const uint8_t *found = subscribe;
    while (memcmp(found, lookup_code, sizeof lookup_code))
        found++;
    uint8_t (*is_enabled)(int, unsigned)
        = (uint8_t(*)(int, unsigned))memmem(found - MAX_PREFIX_BYTES, MAX_PREFIX_BYTES, "\x8b\x15", 2);
    for (int domain = 1; domain < DOMAINS; domain++)
        printf("%d", is_enabled(domain, 14));
    search.tables->ready = 0;
    return 0;
}
