/* Finds and diverts other libraries' imports of functions, in their global offset tables. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Where a library keeps the address of a function that it imports. */
struct import {
    _Atomic uintptr_t *address;
    uintptr_t found; /* what was there */
    bool is_bound; /* else the loader will look the function up at its first call */
    bool is_read_only;
};

/* Says whether to visit the library at `path`, given one of those that it needs. */
typedef bool (*import_filter)(const char *path, const char *needed);
/* `library` is a handle for dlsym. */
typedef void (*import_visitor)(void *library, const char *name, const struct import *import);

/* Visits each import of the libraries that the filter chooses. Those stay loaded for good. */
void imports_visit(import_filter filter, import_visitor visit);
/* Replaces an import's address, if it is as expected. A thread that calls meanwhile gets one function or the other. */
void imports_replace(const struct import *import, uintptr_t expected, uintptr_t value);
