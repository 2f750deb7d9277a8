/* Decodes CPython's tables from a position in the bytecode to a line. */
#pragma once

#include "peek.h"

struct line_table {
    struct peek *peek; /* NULL to read directly */
    uintptr_t next, end; /* the table's bytes */
};

/* Returns the line at a byte offset in the bytecode of this release of Python 3, or 0 if it has none. */
uint32_t line_table_find(struct line_table table, unsigned minor, int32_t first_line, int64_t position);
