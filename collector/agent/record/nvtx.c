/* Records the NVTX ranges of a job under `gputop run`. Outside a window a range costs one flag test.
 *
 * The constants here are NVTX's; test_nvtx.py runs this against NVIDIA's own headers. */
#define _GNU_SOURCE
#include <wchar.h>

#include "../core/clock.h"
#include "../cupti/cupti_abi.h"
#include "ring.h"

enum { CALLBACKS_TABLE = 1, MODULE_CORE = 1, MODULE_DOMAINS = 5, NOT_TRACKED = -2 };
enum { MESSAGE_TYPE_OFFSET = 32, MESSAGE_OFFSET = 40, TEXT = 1, WIDE_TEXT = 2, REGISTERED_TEXT = 3 };

#define MAX_TEXT_LENGTH 255u

typedef void (*any_fn)(void);

/* Strings are registered long before a window, so they are kept. Once full, ranges lose names. */
static char registered[1 << 20];
static _Atomic size_t registered_size;
static _Atomic uint64_t last_range_id;

static const char *to_ascii(const wchar_t *wide, char *text)
{
    size_t length = 0;
    for (; wide && wide[length] && length < MAX_TEXT_LENGTH; length++)
        text[length] = (uint32_t)wide[length] < 128 ? (char)wide[length] : '?';
    text[length] = '\0';
    return text;
}

static void add_record(enum record_kind kind, const void *domain, uint64_t id, int32_t type, const void *message)
{
    char text[MAX_TEXT_LENGTH + 1];
    uintptr_t offset = (uintptr_t)message - (uintptr_t)registered;
    bool plain = type == TEXT || (type == REGISTERED_TEXT && offset < sizeof registered);
    uint64_t time = unix_ns();
    struct shm_record record = {
        .kind = (uint8_t)kind, .start = time, .end = time, .node = id,
        .context = (uint32_t)(uintptr_t)domain,
    };
    ring_add_host_record(record, plain ? message : type == WIDE_TEXT ? to_ascii(message, text) : NULL);
}

static void add_event(const void *domain, uint64_t id, const void *attributes)
{
    int32_t type = 0;
    const void *message = NULL;
    if (attributes) {
        ABI_READ(type, attributes, MESSAGE_TYPE_OFFSET);
        ABI_READ(message, attributes, MESSAGE_OFFSET);
    }
    add_record(KIND_RANGE_BEGIN, domain, id, type, message);
}

static int push_typed(int32_t type, const void *message)
{
    if (ring_wants_host_records())
        add_record(KIND_RANGE_BEGIN, NULL, 0, type, message);
    return NOT_TRACKED;
}

static int push_in_domain(const void *domain, const void *attributes)
{
    if (ring_wants_host_records())
        add_event(domain, 0, attributes);
    return NOT_TRACKED;
}

static int pop_in_domain(const void *domain)
{
    if (ring_wants_host_records())
        add_record(KIND_RANGE_END, domain, 0, 0, NULL);
    return NOT_TRACKED;
}

static uint64_t start_typed(int32_t type, const void *message)
{
    uint64_t id = ring_wants_host_records() ? ++last_range_id : 0;
    if (id)
        add_record(KIND_RANGE_BEGIN, NULL, id, type, message);
    return id;
}

static uint64_t start_in_domain(const void *domain, const void *attributes)
{
    uint64_t id = ring_wants_host_records() ? ++last_range_id : 0;
    if (id)
        add_event(domain, id, attributes);
    return id;
}

static void end_in_domain(const void *domain, uint64_t id)
{
    if (id && ring_wants_host_records())
        add_record(KIND_RANGE_END, domain, id, 0, NULL);
}

static int push_text(const char *text) { return push_typed(TEXT, text); }
static int push_wide(const wchar_t *text) { return push_typed(WIDE_TEXT, text); }
static int push_event(const void *attributes) { return push_in_domain(NULL, attributes); }
static int pop(void) { return pop_in_domain(NULL); }
static uint64_t start_text(const char *text) { return start_typed(TEXT, text); }
static uint64_t start_wide(const wchar_t *text) { return start_typed(WIDE_TEXT, text); }
static uint64_t start_event(const void *attributes) { return start_in_domain(NULL, attributes); }
static void end(uint64_t id) { end_in_domain(NULL, id); }

static const void *register_text(const void *domain, const char *text)
{
    (void)domain;
    size_t length = text ? strnlen(text, MAX_TEXT_LENGTH) : 0;
    size_t offset = atomic_fetch_add(&registered_size, length + 1);
    if (!text || offset + length >= sizeof registered)
        return NULL;
    return memcpy(registered + offset, text, length);
}

static const void *register_wide(const void *domain, const wchar_t *wide)
{
    char text[MAX_TEXT_LENGTH + 1];
    return register_text(domain, to_ascii(wide, text));
}

/* A domain only keeps its pushes apart from others', so its handle is a hash of its name. */
static const void *create_domain(const char *name)
{
    uint32_t sum = 0;
    while (name && *name)
        sum = sum * 31 + (uint8_t)*name++;
    return (const void *)(uintptr_t)(sum * 2 + 1);
}

static const void *create_domain_wide(const wchar_t *wide)
{
    char text[MAX_TEXT_LENGTH + 1];
    return create_domain(to_ascii(wide, text));
}

static const struct {
    uint32_t module, slot;
    any_fn function;
} functions[] = {
    { MODULE_CORE, 4, (any_fn)start_event },       { MODULE_CORE, 5, (any_fn)start_text },
    { MODULE_CORE, 6, (any_fn)start_wide },        { MODULE_CORE, 7, (any_fn)end },
    { MODULE_CORE, 8, (any_fn)push_event },        { MODULE_CORE, 9, (any_fn)push_text },
    { MODULE_CORE, 10, (any_fn)push_wide },        { MODULE_CORE, 11, (any_fn)pop },
    { MODULE_DOMAINS, 2, (any_fn)start_in_domain },       { MODULE_DOMAINS, 3, (any_fn)end_in_domain },
    { MODULE_DOMAINS, 4, (any_fn)push_in_domain },        { MODULE_DOMAINS, 5, (any_fn)pop_in_domain },
    { MODULE_DOMAINS, 10, (any_fn)register_text }, { MODULE_DOMAINS, 11, (any_fn)register_wide },
    { MODULE_DOMAINS, 12, (any_fn)create_domain },   { MODULE_DOMAINS, 13, (any_fn)create_domain_wide },
};

struct callbacks {
    size_t size;
    int (*get_slots)(uint32_t module, any_fn ***slots, unsigned *last);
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
        if (callbacks->get_slots(functions[n].module, &slots, &last) && slots
            && functions[n].slot <= last && slots[functions[n].slot])
            *slots[functions[n].slot] = functions[n].function;
    }
    return 1;
}
