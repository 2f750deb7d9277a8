/* The NVTX tool of a job under `gputop run`. Outside a window a range costs one test.
 *
 * tests/agent/test_nvtx.py runs this against NVIDIA's own NVTX, which gives the numbers here. */
#define _GNU_SOURCE
#include <wchar.h>

#include "clock.h"
#include "cupti_abi.h"
#include "records.h"

enum { CALLBACKS_TABLE = 1, MODULE_CORE = 1, MODULE_DOMAINS = 5, NOT_TRACKED = -2 };
enum { MESSAGE_TYPE = 32, MESSAGE = 40, TEXT = 1, WIDE_TEXT = 2, REGISTERED_TEXT = 3 };

#define LONGEST_TEXT 255u

typedef void (*any_fn)(void);

/* Strings are registered long before a window, so they are kept. Once full, ranges lose names. */
static char registered[1 << 20];
static _Atomic size_t registered_size;
static _Atomic uint64_t last_range;

static const char *narrow(const wchar_t *wide, char *text)
{
    size_t length = 0;
    for (; wide && wide[length] && length < LONGEST_TEXT; length++)
        text[length] = (uint32_t)wide[length] < 128 ? (char)wide[length] : '?';
    text[length] = '\0';
    return text;
}

static void add(enum link_kind kind, const void *domain, uint64_t id, int32_t type, const void *message)
{
    char text[LONGEST_TEXT + 1];
    uintptr_t offset = (uintptr_t)message - (uintptr_t)registered;
    bool plain = type == TEXT || (type == REGISTERED_TEXT && offset < sizeof registered);
    uint64_t time = unix_time();
    struct link_record record = {
        .kind = (uint8_t)kind, .start = time, .end = time, .node = id,
        .context = (uint32_t)(uintptr_t)domain,
    };
    records_add_host(record, plain ? message : type == WIDE_TEXT ? narrow(message, text) : NULL);
}

static void add_event(const void *domain, uint64_t id, const void *attributes)
{
    int32_t type = 0;
    const void *message = NULL;
    if (attributes) {
        ABI_READ(type, attributes, MESSAGE_TYPE);
        ABI_READ(message, attributes, MESSAGE);
    }
    add(KIND_RANGE_BEGIN, domain, id, type, message);
}

static int push_typed(int32_t type, const void *message)
{
    if (records_wanted())
        add(KIND_RANGE_BEGIN, NULL, 0, type, message);
    return NOT_TRACKED;
}

static int push_in(const void *domain, const void *attributes)
{
    if (records_wanted())
        add_event(domain, 0, attributes);
    return NOT_TRACKED;
}

static int pop_in(const void *domain)
{
    if (records_wanted())
        add(KIND_RANGE_END, domain, 0, 0, NULL);
    return NOT_TRACKED;
}

static uint64_t start_typed(int32_t type, const void *message)
{
    uint64_t id = records_wanted() ? ++last_range : 0;
    if (id)
        add(KIND_RANGE_BEGIN, NULL, id, type, message);
    return id;
}

static uint64_t start_in(const void *domain, const void *attributes)
{
    uint64_t id = records_wanted() ? ++last_range : 0;
    if (id)
        add_event(domain, id, attributes);
    return id;
}

static void end_in(const void *domain, uint64_t id)
{
    if (id && records_wanted())
        add(KIND_RANGE_END, domain, id, 0, NULL);
}

static int push_text(const char *text) { return push_typed(TEXT, text); }
static int push_wide(const wchar_t *text) { return push_typed(WIDE_TEXT, text); }
static int push_event(const void *attributes) { return push_in(NULL, attributes); }
static int pop(void) { return pop_in(NULL); }
static uint64_t start_text(const char *text) { return start_typed(TEXT, text); }
static uint64_t start_wide(const wchar_t *text) { return start_typed(WIDE_TEXT, text); }
static uint64_t start_event(const void *attributes) { return start_in(NULL, attributes); }
static void end(uint64_t id) { end_in(NULL, id); }

static const void *register_text(const void *domain, const char *text)
{
    (void)domain;
    size_t length = text ? strnlen(text, LONGEST_TEXT) : 0;
    size_t offset = atomic_fetch_add(&registered_size, length + 1);
    if (!text || offset + length >= sizeof registered)
        return NULL;
    return memcpy(registered + offset, text, length);
}

static const void *register_wide(const void *domain, const wchar_t *wide)
{
    char text[LONGEST_TEXT + 1];
    return register_text(domain, narrow(wide, text));
}

/* A domain only keeps its pushes apart from others', so its handle is a hash of its name. */
static const void *domain_text(const char *name)
{
    uint32_t sum = 0;
    while (name && *name)
        sum = sum * 31 + (uint8_t)*name++;
    return (const void *)(uintptr_t)(sum * 2 + 1);
}

static const void *domain_wide(const wchar_t *wide)
{
    char text[LONGEST_TEXT + 1];
    return domain_text(narrow(wide, text));
}

static const struct {
    uint32_t module, slot;
    any_fn function;
} functions[] = {
    { MODULE_CORE, 4, (any_fn)start_event },       { MODULE_CORE, 5, (any_fn)start_text },
    { MODULE_CORE, 6, (any_fn)start_wide },        { MODULE_CORE, 7, (any_fn)end },
    { MODULE_CORE, 8, (any_fn)push_event },        { MODULE_CORE, 9, (any_fn)push_text },
    { MODULE_CORE, 10, (any_fn)push_wide },        { MODULE_CORE, 11, (any_fn)pop },
    { MODULE_DOMAINS, 2, (any_fn)start_in },       { MODULE_DOMAINS, 3, (any_fn)end_in },
    { MODULE_DOMAINS, 4, (any_fn)push_in },        { MODULE_DOMAINS, 5, (any_fn)pop_in },
    { MODULE_DOMAINS, 10, (any_fn)register_text }, { MODULE_DOMAINS, 11, (any_fn)register_wide },
    { MODULE_DOMAINS, 12, (any_fn)domain_text },   { MODULE_DOMAINS, 13, (any_fn)domain_wide },
};

struct callbacks {
    size_t size;
    int (*slots_of)(uint32_t module, any_fn ***slots, unsigned *last);
};

/* Each library that holds NVTX calls this at its first use, in NVTX_INJECTION64_PATH. */
__attribute__((visibility("default"))) int InitializeInjectionNvtx2(const void *(*table)(uint32_t))
{
    const struct callbacks *callbacks = table(CALLBACKS_TABLE);
    if (!callbacks || callbacks->size < sizeof *callbacks)
        return 0;
    for (size_t n = 0; n < sizeof functions / sizeof *functions; n++) {
        any_fn **slots = NULL;
        unsigned last = 0;
        if (callbacks->slots_of(functions[n].module, &slots, &last) && slots
            && functions[n].slot <= last && slots[functions[n].slot])
            *slots[functions[n].slot] = functions[n].function;
    }
    return 1;
}
