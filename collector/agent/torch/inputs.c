/* Decodes c10::IValue, which is a word and a tag. */
#define _GNU_SOURCE
#include "inputs.h"

#include <string.h>

#include "../record/entries.h"
#include "../stacks/peek.h"
#include "library.h"

#define MAX_INPUTS 24u
#define MAX_VALUES 8u /* dimensions of a tensor, or items of a list */
#define MAX_REFERENCE_COUNT 4096u /* anything larger is a pointer */

struct value {
    uint64_t word;
    uint32_t tag;
};

/* PyTorch 2.9 moved the tags of bools and lists up by one. Both numbers are accepted, since the types that have the
 * other number in either release are never inputs of a convolution or of attention. */
enum { TAG_TENSOR = 1, TAG_INT = 5, TAG_OLD_BOOL = 9, TAG_BOOL = 10, TAG_OLD_LIST = 13, TAG_LIST = 14 };

static uint64_t head_of(enum input_kind kind, uint64_t count, uint64_t dtype)
{
    return kind | count << 8 | dtype << 16;
}

/* Symbolic, nested and undefined tensors keep their sizes elsewhere, and then these do not give their elements. */
static size_t read_tensor(uint64_t *to, const char *tensor)
{
    const uint64_t *stored = (const uint64_t *)(tensor + torch.sizes_offset);
    uint64_t count = stored[0], elements = 1;
    if (count > MAX_VALUES)
        return 0;
    const uint64_t *sizes = count <= TENSOR_INLINE_SIZES ? stored + 1 : (const uint64_t *)stored[1];
    for (size_t n = 0; n < count; n++)
        elements *= to[1 + n] = sizes[n];
    to[0] = head_of(INPUT_TENSOR, count, (uint16_t)stored[TENSOR_DTYPE / 8]);
    return elements == stored[TENSOR_ELEMENTS / 8] ? 1 + count : 0;
}

static bool read_number(uint64_t *to, struct value value)
{
    *to = value.tag == TAG_INT ? value.word : (uint8_t)value.word;
    return value.tag == TAG_INT || value.tag == TAG_OLD_BOOL || value.tag == TAG_BOOL;
}

/* A list holds a vector after its reference counts, which take one word or two. That is not measured, so it peeks. */
__attribute__((noinline)) static size_t read_list(uint64_t *to, uintptr_t list)
{
    struct peek peek = { 0 };
    uintptr_t words[3];
    peek_read(&peek, words, list + 16, sizeof words);
    const uintptr_t *vector = words[0] <= MAX_REFERENCE_COUNT ? words + 1 : words;
    size_t count = (vector[1] - vector[0]) / sizeof(struct value);
    for (size_t n = 0; n < count; n++) {
        struct value item;
        peek_read(&peek, &item, vector[0] + n * sizeof item, sizeof item);
        if (n == MAX_VALUES || !read_number(to + 1 + n, item))
            return 0;
    }
    to[0] = head_of(INPUT_LIST, count, 0);
    return peek.failed ? 0 : 1 + count;
}

/* Returns how many words it wrote, or 0 for an input that is not recorded. */
static size_t read_input(uint64_t *to, struct value value, bool with_settings)
{
    if (value.tag == TAG_TENSOR)
        return read_tensor(to, (const char *)value.word);
    if (with_settings && (value.tag == TAG_OLD_LIST || value.tag == TAG_LIST))
        return read_list(to, value.word);
    to[0] = head_of(INPUT_NUMBER, 1, 0);
    return with_settings && read_number(to + 1, value) ? 2 : 0;
}

uint32_t inputs_intern(const void *function, const char *name)
{
    struct {
        const struct value *items;
        size_t count;
    } inputs;
    memcpy(&inputs, (const char *)function + torch.inputs_offset, sizeof inputs);
    /* Only these need more than shapes for their FLOPs. Other operators' numbers would make endless sites. */
    bool with_settings = !strncmp(name, "aten::", 6) && (strstr(name, "convolution") || strstr(name, "attention"));
    uint64_t list[1 + MAX_INPUTS * (1 + MAX_VALUES)], *next = list + 1;
    for (size_t n = 0; n < inputs.count && n < MAX_INPUTS; n++) {
        size_t written = read_input(next, inputs.items[n], with_settings);
        if (!written)
            *next = head_of(INPUT_OTHER, 0, 0);
        next += written ? written : 1;
    }
    list[0] = (uint64_t)(next - list - 1);
    return entries_intern(ENTRY_SITE, list, (1 + list[0]) * sizeof *list);
}
