/* Finds CUPTI's per-domain tables of enabled callbacks, and makes them safe to read during cuptiSubscribe.
 *
 * cuptiSubscribe hooks the driver, marks the tables ready, and only then allocates them. A thread that creates or
 * destroys a graph node in between reads through a null pointer. No CUPTI call avoids that, so the null pointers
 * are first pointed at zeros, which CUPTI then replaces. It exports no symbol for them: they are found through the
 * machine code of the small function that reads them, as it is in CUPTI 12.1 to 13.5. */
#define _GNU_SOURCE
#include "subscribe_guard.h"

#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

#include "../core/segments.h"

#define DOMAINS 6  /* every release has these; 0 is no domain, and CUPTI frees its pointer */
#define MAX_PREFIX_BYTES 32 /* how far before lookup_code its function may start */

struct tables {
    int ready;
    uint32_t *_Atomic enabled[DOMAINS];
};

static uint32_t word_at(const uint8_t *code)
{
    uint32_t word;
    memcpy(&word, code, sizeof word);
    return word;
}

#ifdef __aarch64__
/* ubfiz x1, x1, 2, 32; ldr x0, [x0, 8]; ldr w0, [x0, x1] */
static const uint32_t lookup_code[] = { 0xd37e7c21, 0xf9400400, 0xb8616800 };

/* Before it: adrp x2; then in any order add x2 or x4, x2, N, ldr w3, [x2, N] and mov w2, 0; cbz w3;
 * add x0, x2 or x4, w0, sxtw 3. */
static uintptr_t decode_tables_address(const uint8_t *found)
{
    uint32_t indexing = word_at(found - 4);
    if ((indexing != 0x8b20cc40 && indexing != 0x8b20cc80) || (word_at(found - 8) & 0xff00001f) != 0x34000003)
        return 0;
    const uint8_t *at = found - 12;
    uintptr_t offset = 0;
    for (; at > found - MAX_PREFIX_BYTES; at -= 4) {
        uint32_t without_immediate = word_at(at) & 0xffc003ff;
        if (without_immediate == 0x91000042 || (without_immediate == 0x91000044 && indexing == 0x8b20cc80))
            offset += word_at(at) >> 10 & 0xfff;
        else if (without_immediate != 0xb9400043 && word_at(at) != 0x52800002)
            break;
    }
    uint32_t adrp = word_at(at);
    uintptr_t pages = (adrp >> 5 & 0x7ffff) << 2 | (adrp >> 29 & 3);
    return (adrp & 0x9f00001f) == 0x90000002 ? (((uintptr_t)at >> 12) + pages) * 4096 + offset : 0;
}
#else
/* mov rax, [rax + rdi * 8 + 8]; lea rax, [rax + rsi * 4]; mov eax, [rax]; test eax, eax; setne al */
static const uint8_t lookup_code[] = { 0x48, 0x8b, 0x44, 0xf8, 0x08, 0x48, 0x8d, 0x04,
                                  0xb0, 0x8b, 0x00, 0x85, 0xc0, 0x0f, 0x95, 0xc0 };

static uintptr_t rip_relative_operand(const uint8_t *found, const char *opcode)
{
    const uint8_t *at = memmem(found - MAX_PREFIX_BYTES, MAX_PREFIX_BYTES, opcode, strlen(opcode));
    at = at ? at + strlen(opcode) : NULL;
    return at ? (uintptr_t)at + 4 + (uintptr_t)(int32_t)word_at(at) : 0;
}

/* Before it, mov edx, [ready] and lea rax, [tables] must name one address. */
static uintptr_t decode_tables_address(const uint8_t *found)
{
    uintptr_t address = rip_relative_operand(found, "\x48\x8d\x05");
    return address == rip_relative_operand(found, "\x8b\x15") ? address : 0;
}
#endif

struct search {
    uintptr_t function;
    struct tables *tables;
};

static int search_object(struct dl_phdr_info *object, size_t size, void *data)
{
    (void)size;
    struct search *search = data;
    const ElfW(Phdr) *code = segment_of(object, search->function, 1, PF_R | PF_X);
    if (!code || code->p_filesz < MAX_PREFIX_BYTES)
        return 0;
    const uint8_t *start = (const uint8_t *)(object->dlpi_addr + code->p_vaddr);
    const uint8_t *found
        = memmem(start + MAX_PREFIX_BYTES, code->p_filesz - MAX_PREFIX_BYTES, lookup_code, sizeof lookup_code);
    uintptr_t address = found ? decode_tables_address(found) : 0;
    if (address % sizeof(void *) == 0 && segment_of(object, address, sizeof(struct tables), PF_R | PF_W))
        search->tables = (struct tables *)address;
    return 1;
}

bool subscribe_guard_install(const void *function)
{
    static uint32_t none_enabled[4096];
    struct search search = { (uintptr_t)function, NULL };
    dl_iterate_phdr(search_object, &search);
    /* Replace only null pointers: any other belongs to a subscriber, which may be subscribing right now. */
    for (int domain = 1; search.tables && domain < DOMAINS; domain++) {
        uint32_t *unset = NULL;
        atomic_compare_exchange_strong(&search.tables->enabled[domain], &unset, none_enabled);
    }
    return search.tables;
}
