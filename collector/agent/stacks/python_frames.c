/* Walks frames by the offsets in python_layout.h, and stores each distinct frame and stack once.
 *
 * A thread's own frames hold still while it is in our callback, and keep their code alive, so it reads them
 * directly. Every other read goes through a `peek`, and so does a process's first, which proves the layout.
 *
 * The main thread ends Python without waiting for daemon threads. It frees their states, and at last all names, but
 * leaves their frames and code. So any other thread reads its own state, and new names, through a `peek` too. */
#define _GNU_SOURCE
#include "python_frames.h"

#include <dlfcn.h>
#include <stdio.h>

#include "../core/hash.h"
#include "../record/entries.h"
#include "line_table.h"
#include "python_layout.h"

#define MAX_FRAMES 256u
#define MAX_TEXT_CHARS 512u
#define MAX_LINE_TABLE_BYTES (1u << 20)
#define POINTER_TAG_MASK ((uintptr_t)7) /* from 3.14 */
#define FIRST_CANDIDATE_LEVEL 0xc0u /* alphas and betas may have other layouts */
#define MODULE_CALL_NAME "_wrapped_call_impl" /* torch.nn.Module.__call__, whose first local is the module */
#define INLINE static inline __attribute__((always_inline))

enum proof { UNPROVEN, PROVEN, DISPROVEN };

static const struct python_layout layouts[] = PYTHON_LAYOUTS;
static struct {
    const struct python_layout *layout; /* NULL for a build that is not known */
    void *(*thread_state)(void);
    void *(*main_interpreter)(void);
    int (*is_finalizing)(void);
    uintptr_t code_type;
    uintptr_t gc_flag; /* its address, or 0 if it was not found */
    struct shm_header *header;
} python;
static _Atomic enum proof proof;
static _Atomic uintptr_t module_call_code; /* the first code named MODULE_CALL_NAME that was seen */

/* What a frame is known by. */
struct frame {
    uintptr_t code, file, line_table, module_type;
    int64_t position;
    int32_t first_line;
    uint64_t key;
};

INLINE void load(struct peek *peek, void *to, uintptr_t from, size_t size)
{
    if (peek)
        peek_read(peek, to, from, size);
    else
        memcpy(to, (const void *)from, size);
}

/* Returns the unsigned number of this size at an address. Both of our processors are little-endian. */
INLINE uint64_t load_number(struct peek *peek, uintptr_t from, size_t size)
{
    uint64_t number = 0;
    load(peek, &number, from, size);
    return number;
}

INLINE uintptr_t load_word(struct peek *peek, uintptr_t from)
{
    return load_number(peek, from, sizeof(uintptr_t));
}

/* Returns the length of a str that holds plain ASCII, or else 0. */
INLINE size_t ascii_length(struct peek *peek, uintptr_t text)
{
    uint64_t state = load_number(peek, text + PY_STR_STATE, 1);
    return state & PY_STR_COMPACT && state & PY_STR_ASCII ? load_word(peek, text + PY_OBJECT_LENGTH) : 0;
}

INLINE uintptr_t load_innermost_frame(struct peek *peek, uintptr_t thread)
{
    uintptr_t holder = python.layout->thread_cframe ? load_word(peek, thread + python.layout->thread_cframe) : thread;
    return holder ? load_word(peek, holder + python.layout->thread_frame) : 0;
}

INLINE bool is_hidden(struct peek *peek, uintptr_t address)
{
    uint16_t owner = python.layout->frame_owner;
    return owner && load_number(peek, address + owner, 1) >= PY_FIRST_HIDDEN_OWNER;
}

INLINE bool is_module_call(struct peek *peek, uintptr_t name)
{
    char text[sizeof MODULE_CALL_NAME - 1];
    if (ascii_length(peek, name) != sizeof text)
        return false;
    load(peek, text, name + python.layout->ascii_data, sizeof text);
    return memcmp(text, MODULE_CALL_NAME, sizeof text) == 0;
}

INLINE uintptr_t load_module_type(struct peek *peek, uintptr_t address)
{
    uintptr_t module = load_word(peek, address + python.layout->frame_locals) & ~POINTER_TAG_MASK;
    return module ? load_word(peek, module + PY_OBJECT_TYPE) : 0;
}

/* Reads a frame. Returns false for one that a traceback would not show. */
INLINE bool load_frame(struct peek *peek, uintptr_t address, struct frame *frame)
{
    const struct python_layout *layout = python.layout;
    if (is_hidden(peek, address))
        return false;
    uintptr_t code = frame->code = load_word(peek, address + layout->frame_code) & ~POINTER_TAG_MASK;
    if (!code || load_word(peek, code + PY_OBJECT_TYPE) != python.code_type) {
        if (peek)
            peek->failed = true;
        return false;
    }
    uintptr_t name = load_word(peek, code + layout->code_name);
    frame->file = load_word(peek, code + layout->code_file);
    if (name == frame->file) /* the shim under an __init__, from 3.13 */
        return false;
    frame->position = layout->minor >= 11
        ? (int64_t)(load_word(peek, address + layout->frame_position) - code - layout->code_size)
        : (int64_t)(int32_t)load_number(peek, address + layout->frame_position, 4) * (layout->minor == 10 ? 2 : 1);
    frame->first_line = (int32_t)load_number(peek, code + layout->code_first_line, 4);
    frame->line_table = load_word(peek, code + layout->code_line_table);
    frame->module_type = is_module_call(peek, name) ? load_module_type(peek, address) : 0;

    /* Code that is compiled as the job runs comes back at the same addresses, so some content counts too. */
    size_t file_length = ascii_length(peek, frame->file);
    size_t table_length = load_word(peek, frame->line_table + PY_OBJECT_LENGTH);
    uint64_t file_end = file_length < 8 ? 0 : load_word(peek, frame->file + layout->ascii_data + file_length - 8);
    uint64_t table_start = table_length < 8 ? 0 : load_word(peek, frame->line_table + PY_BYTES_DATA);
    frame->key = hash_word(code ^ (uint64_t)frame->position << 48, file_end)
        + hash_word(name ^ (uint64_t)frame->first_line << 44, table_start)
        + hash_word(frame->file ^ table_length << 48, frame->module_type << 8);
    return true;
}

/* Appends a character as UTF-8. Python keeps a byte of a path that is not UTF-8 as a lone surrogate. */
static size_t encode_character(uint8_t *to, uint32_t character)
{
    if (character < 0x80 || (0xdc80 <= character && character <= 0xdcff))
        return *to = (uint8_t)character, 1;
    size_t count = character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
    for (size_t n = count - 1; n > 0; n--, character >>= 6)
        to[n] = (uint8_t)(0x80 | (character & 63));
    to[0] = (uint8_t)(0xf00 >> count | character);
    return count;
}

static uint32_t intern_str(struct peek *peek, uintptr_t text)
{
    uint8_t encoded[4 * MAX_TEXT_CHARS];
    uint64_t state = load_number(peek, text + PY_STR_STATE, 1), width = state >> PY_STR_WIDTH_SHIFT & 7;
    uintptr_t data = text + (state & PY_STR_ASCII ? python.layout->ascii_data : python.layout->unicode_data);
    size_t length = state & PY_STR_COMPACT && width <= 4 ? load_word(peek, text + PY_OBJECT_LENGTH) : 0, size = 0;
    for (size_t n = 0; n < length && n < MAX_TEXT_CHARS; n++)
        size += encode_character(encoded + size, (uint32_t)load_number(peek, data + n * width, width));
    return entries_intern(ENTRY_SITE, encoded, size);
}

static uint32_t intern_type_name(struct peek *peek, uintptr_t type)
{
    char name[MAX_TEXT_CHARS];
    uintptr_t text = load_word(peek, type + PY_TYPE_NAME);
    size_t size = 0;
    while (size < sizeof name && (name[size] = (char)load_number(peek, text + size, 1)))
        size++;
    return entries_intern(ENTRY_SITE, name, size);
}

static uint32_t intern_frame(struct peek *peek, const struct frame *frame)
{
    uint32_t id = entries_find(frame->key);
    if (id)
        return id;
    size_t length = load_word(peek, frame->line_table + PY_OBJECT_LENGTH);
    uintptr_t bytes = frame->line_table + PY_BYTES_DATA;
    struct line_table table = { peek, bytes, bytes + (length < MAX_LINE_TABLE_BYTES ? length : 0) };
    struct shm_frame entry = {
        .function = intern_str(peek, load_word(peek, frame->code + python.layout->code_qualified_name)),
        .file = intern_str(peek, frame->file),
        .module = frame->module_type ? intern_type_name(peek, frame->module_type) : SHM_NONE,
        .line = line_table_find(table, python.layout->minor, frame->first_line, frame->position),
    };
    return peek && peek->failed ? SHM_NONE : entries_add(ENTRY_SITE, frame->key, &entry, sizeof entry);
}

/* Stores the stack from a frame outwards. Returns its id, or SHM_NONE. With a key, it is found by that too. */
__attribute__((noinline)) static uint32_t intern_stack(struct peek *peek, uintptr_t address, uintptr_t base,
                                                        uint64_t key)
{
    uint64_t list[1 + MAX_FRAMES] = { 0 };
    for (size_t depth = 0; address && address != base && depth < MAX_FRAMES; depth++) {
        struct frame frame = { 0 };
        if (load_frame(peek, address, &frame) && !(peek && peek->failed)
            && !(list[++list[0]] = intern_frame(peek, &frame)))
            return SHM_NONE;
        /* hash_frame sees a module only through this code, so a key made without it does not tell modules apart. */
        if (key && frame.module_type && frame.code != module_call_code && python.layout->minor >= 12) {
            atomic_compare_exchange_strong(&module_call_code, &(uintptr_t){ 0 }, frame.code);
            key = 0;
        }
        address = load_word(peek, address + python.layout->frame_caller);
        if (peek && peek->failed)
            return SHM_NONE;
    }
    size_t size = (1 + list[0]) * sizeof *list;
    return !list[0] ? SHM_NONE : key ? entries_add(ENTRY_SITE, key, list, size) : entries_intern(ENTRY_SITE, list, size);
}

/* Returns a number that tells one of this thread's frames from any other. It reads as little memory as it can. */
INLINE uint64_t hash_frame(uintptr_t address)
{
    struct frame frame;
    if (python.layout->minor < 12)
        return load_frame(NULL, address, &frame) ? frame.key : 0;
    if (is_hidden(NULL, address))
        return 0;
    uintptr_t code = load_word(NULL, address + python.layout->frame_code) & ~POINTER_TAG_MASK;
    bool calls_module = code == atomic_load_explicit(&module_call_code, memory_order_relaxed);
    return hash_word(load_word(NULL, address + python.layout->frame_position),
                     load_number(NULL, code + PY_CODE_VERSION, 4) << 32)
        ^ (calls_module ? load_module_type(NULL, address) : 0);
}

__attribute__((noinline)) static uint32_t intern_own_stack(struct python_position position, uintptr_t base,
                                                            uint64_t key)
{
    struct peek peek = { 0 };
    return intern_stack(position.is_main ? NULL : &peek, position.frame, base, key);
}

uint32_t python_own_stack(struct python_position position, uintptr_t base)
{
    uintptr_t address = position.frame;
    uint64_t key = 0;
    for (size_t depth = 0; address && address != base && depth < MAX_FRAMES; depth++) {
        key = hash_word(key, hash_frame(address));
        address = load_word(NULL, address + python.layout->frame_caller);
    }
    uint32_t id = key ? entries_find(key) : SHM_NONE;
    return id || !key || entries_are_full(ENTRY_SITE) ? id : intern_own_stack(position, base, key);
}

uint32_t python_sample_stack(uintptr_t thread)
{
    struct peek peek = { 0 };
    return intern_stack(&peek, load_innermost_frame(&peek, thread), 0, 0);
}

bool python_is_collecting_garbage(void)
{
    int32_t flag = 0;
    return python.gc_flag && peek_once(&flag, python.gc_flag, sizeof flag) && flag == 1;
}

/* Returns the innermost frame of this thread, whose state may be freed at any moment, or 0. */
static uintptr_t peek_innermost_frame(uintptr_t thread)
{
    const struct python_layout *layout = python.layout;
    uintptr_t head[PY_THREAD_HEAD_BYTES / 8];
    /* Python frees nothing before it says that it is ending, so a copy from before that is whole. */
    if (!peek_once(head, thread, sizeof head) || python.is_finalizing()
        || head[PY_THREAD_INTERPRETER / 8] != (uintptr_t)python.main_interpreter())
        return 0;
    if (!layout->thread_cframe)
        return head[layout->thread_frame / 8];
    /* This is on the thread's C stack, or inside its state while it has no frame. */
    uintptr_t holder = head[layout->thread_cframe / 8];
    return holder && holder - thread >= PY_THREAD_MAX_BYTES ? load_word(NULL, holder + layout->thread_frame) : 0;
}

/* A thread with no frames proves nothing. */
__attribute__((noinline)) static void prove_layout(uintptr_t thread)
{
    struct peek peek = { 0 };
    if (intern_stack(&peek, load_innermost_frame(&peek, thread), 0, 0))
        proof = PROVEN;
    if (peek.failed) {
        proof = DISPROVEN;
        python.header->stack_notes |= NOTE_UNKNOWN_PYTHON;
    }
}

struct python_position python_find_position(bool is_main)
{
    bool is_readable = python.layout && proof != DISPROVEN && !python.is_finalizing();
    uintptr_t thread = is_readable ? (uintptr_t)python.thread_state() : 0;
    if (thread && proof == UNPROVEN)
        prove_layout(thread);
    if (!thread || proof != PROVEN)
        return (struct python_position){ 0 };
    uintptr_t frame = is_main ? load_innermost_frame(NULL, thread) : peek_innermost_frame(thread);
    return (struct python_position){ thread, frame, is_main };
}

/* Returns the release as PY_VERSION_HEX has it. */
static uint32_t read_version(void)
{
    const unsigned long *number = dlsym(RTLD_DEFAULT, "Py_Version");
    const char *(*get_text)(void) = (const char *(*)(void))dlsym(RTLD_DEFAULT, "Py_GetVersion");
    unsigned major = 0, minor = 0, micro = 0;
    char level = 0;
    if (number)
        return (uint32_t)*number;
    if (!get_text || sscanf(get_text(), "%u.%u.%u%c", &major, &minor, &micro, &level) != 4)
        return 0;
    return major << 24 | minor << 16 | micro << 8 | (level == 'a' || level == 'b' ? 0 : 0xf0);
}

static const struct python_layout *find_layout(uint32_t version)
{
    bool is_free_threaded = dlsym(RTLD_DEFAULT, "_Py_DecRefShared");
    if (is_free_threaded || version >> 24 != 3 || (version & 0xf0) < FIRST_CANDIDATE_LEVEL || !python.is_finalizing
        || !python.main_interpreter || !python.code_type)
        return NULL;
    for (const struct python_layout *layout = layouts; layout < layouts + sizeof layouts / sizeof *layouts; layout++)
        if (layout->minor == (version >> 16 & 255)
            && layout->code_size == load_word(NULL, python.code_type + PY_TYPE_BASIC_SIZE))
            return layout;
    return NULL;
}

/* Returns the address of the flag that is set while the garbage collector runs, or 0. */
static uintptr_t find_gc_flag(const struct python_layout *layout)
{
    struct peek peek = { 0 };
    uintptr_t interpreter = (uintptr_t)python.main_interpreter();
    if (layout->minor < 13) {
        uintptr_t flag = interpreter + layout->gc_state + layout->gc_flag;
        return interpreter && load_word(&peek, flag - PY_GC_YOUNG_POINTER) == flag - PY_GC_YOUNG ? flag : 0;
    }
    uintptr_t runtime = (uintptr_t)dlsym(RTLD_DEFAULT, "_PyRuntime");
    if (!interpreter || !runtime)
        return 0;
    return interpreter + load_word(&peek, runtime + layout->gc_state) + load_word(&peek, runtime + layout->gc_flag);
}

bool python_open(struct shm_header *header)
{
    python.layout = NULL;
    python.header = header;
    python.thread_state = (void *(*)(void))dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    if (!python.thread_state)
        return false;
    void *is_finalizing = dlsym(RTLD_DEFAULT, "Py_IsFinalizing");
    python.is_finalizing = (int (*)(void))(is_finalizing ? is_finalizing : dlsym(RTLD_DEFAULT, "_Py_IsFinalizing"));
    python.main_interpreter = (void *(*)(void))dlsym(RTLD_DEFAULT, "PyInterpreterState_Main");
    python.code_type = (uintptr_t)dlsym(RTLD_DEFAULT, "PyCode_Type");
    const struct python_layout *layout = find_layout(header->python_version = read_version());
    if (!layout || proof == DISPROVEN)
        header->stack_notes |= NOTE_UNKNOWN_PYTHON;
    else if (!peek_open())
        header->stack_notes |= NOTE_MEMORY_CLOSED;
    else
        python.layout = layout;
    python.gc_flag = python.layout ? find_gc_flag(layout) : 0;
    return true;
}
