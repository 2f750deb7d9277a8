/* Lists where each release of CPython keeps what a stack is read from, in 64-bit builds that have the GIL.
 *
 * test_python_layout.py compiles these numbers against each release's own headers. */
#pragma once

#include <stdint.h>

enum {
    PY_OBJECT_TYPE = 8,
    PY_OBJECT_LENGTH = 16, /* of a str or of bytes */
    PY_TYPE_NAME = 24,
    PY_TYPE_BASIC_SIZE = 32,
    PY_BYTES_DATA = 32,
    PY_STR_STATE = 32,
    PY_STR_WIDTH_SHIFT = 2, /* three bits: the bytes in a character */
    PY_STR_COMPACT = 32,
    PY_STR_ASCII = 64,
    PY_THREAD_INTERPRETER = 16,
    PY_THREAD_HEAD_BYTES = 80, /* the start of a thread's state, which holds all that is read of it */
    PY_THREAD_MAX_BYTES = 512, /* in the releases that have a `thread_cframe` */
    PY_CODE_VERSION = 92, /* from 3.12: a number that no other code object has */
    PY_GC_YOUNG_POINTER = 104, /* before 3.13, this far below the collector's flag is a pointer ... */
    PY_GC_YOUNG = 176, /* ... to the place this far below it */
    PY_FIRST_HIDDEN_OWNER = 3, /* frames of this owner or a later one are the interpreter's own */
};

/* Offsets in bytes. From 3.11 a frame's position is a pointer into its code; before that it is an int. */
struct python_layout {
    uint16_t minor;
    uint16_t thread_cframe; /* if not 0, `thread_frame` is an offset in what this points to */
    uint16_t thread_frame;
    uint16_t frame_caller, frame_code, frame_position, frame_owner, frame_locals;
    uint16_t code_file, code_name, code_qualified_name, code_first_line, code_line_table;
    uint16_t code_size; /* from 3.11 the bytecode starts here */
    uint16_t ascii_data, unicode_data;
    /* The garbage collector's state in an interpreter, and its `collecting` flag in that. From 3.13 a patch release
     * may move them, so these are the places in _PyRuntime that hold the two offsets. */
    uint16_t gc_state, gc_flag;
};

#define PYTHON_LAYOUTS { \
    {  9,  0, 24,   24, 32, 104,  0, 360,   104, 112, 112, 40, 120,   176,   48, 72,   616, 200 }, \
    { 10,  0, 24,   24, 32,  96,  0, 352,   104, 112, 112, 40, 120,   176,   48, 72,   616, 200 }, \
    { 11, 56,  8,   48, 32,  56, 69,  72,   112, 120, 128, 72, 136,   184,   48, 72,   648, 200 }, \
    { 12, 56,  0,    8,  0,  56, 70,  72,   112, 120, 128, 68, 136,   192,   40, 56,   112, 200 }, \
    { 13,  0, 72,    8,  0,  56, 70,  72,   112, 120, 128, 68, 136,   200,   40, 56,    80, 576 }, \
    { 14,  0, 72,    8,  0,  56, 74,  80,   112, 120, 128, 68, 136,   208,   40, 56,    88, 656 }, \
    { 15,  0, 72,    8,  0,  56, 74,  80,   112, 120, 128, 68, 136,   208,   40, 56,    88, 760 }, \
}
