/* Takes and searches snapshots of a loaded library's writable data. */
#define _GNU_SOURCE
#include "variable_snapshot.h"

#include <linux/memfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../core/segments.h"

#define WORD sizeof(uintptr_t)
#define BLOCK_WORDS 32u
#define MAX_BLOCKS 8192u
#define MIN_POINTER 0x400000u

struct block {
    uintptr_t address; /* of the word that points to it */
    uintptr_t words[BLOCK_WORDS];
};

struct snapshot {
    size_t bytes, word_count, block_count;
    uintptr_t start;
    struct block blocks[MAX_BLOCKS]; /* in order of address */
    uintptr_t words[];
};

struct image {
    uintptr_t function, start, data, end;
};

/* Copies memory that may be unmapped. It goes through a file, since a kernel or a sandbox may lack
 * process_vm_readv. The part that could not be read is left as it was. */
static bool copy_checked(int file, void *to, uintptr_t from, size_t bytes)
{
    long copied = syscall(SYS_pwrite64, file, from, bytes, 0L);
    return copied > 0 && pread(file, to, (size_t)copied, 0) == copied;
}

static int open_scratch_file(void)
{
    return (int)syscall(SYS_memfd_create, "gputop-copy", MFD_CLOEXEC);
}

static int find_image(struct dl_phdr_info *object, size_t size, void *found)
{
    (void)size;
    struct image *image = found;
    image->start = object->dlpi_addr;
    image->data = image->end = 0;
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_W) { /* the last one holds the variables */
            image->data = (image->start + segment->p_vaddr + WORD - 1) / WORD * WORD;
            image->end = image->start + segment->p_vaddr + segment->p_memsz;
        }
    }
    return segment_of(object, image->function, 1, PF_X) && image->end;
}

/* CUPTI's threads may write meanwhile. */
__attribute__((no_sanitize("address", "thread"))) static uintptr_t read_variable(uintptr_t address)
{
    return *(const volatile uintptr_t *)address;
}

/* Most words are 0, and skipping those saves pages. */
static void copy_variables(struct snapshot *snapshot)
{
    for (size_t n = 0; n < snapshot->word_count; n++) {
        uintptr_t word = read_variable(snapshot->start + n * WORD);
        if (word)
            snapshot->words[n] = word;
    }
}

static void copy_blocks(int file, struct snapshot *snapshot, const struct image *image)
{
    for (size_t n = 0; n < snapshot->word_count && snapshot->block_count < MAX_BLOCKS; n++) {
        uintptr_t word = snapshot->words[n];
        struct block *block = &snapshot->blocks[snapshot->block_count];
        bool outside = word < image->start || word >= image->end;
        if (word >= MIN_POINTER && word >> 48 == 0 && word % WORD == 0 && outside
            && copy_checked(file, block->words, word, sizeof block->words)) {
            block->address = snapshot->start + n * WORD;
            snapshot->block_count++;
        }
    }
}

struct snapshot *snapshot_take(const void *function)
{
    struct image image = { .function = (uintptr_t)function };
    if (!dl_iterate_phdr(find_image, &image))
        return NULL;
    size_t count = (image.end - image.data) / WORD, bytes = sizeof(struct snapshot) + count * WORD;
    struct snapshot *snapshot = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (snapshot == MAP_FAILED)
        return NULL;
    snapshot->bytes = bytes, snapshot->word_count = count, snapshot->start = image.data;
    int file = open_scratch_file();
    if (file < 0) {
        snapshot_free(snapshot);
        return NULL;
    }
    copy_variables(snapshot);
    copy_blocks(file, snapshot, &image);
    close(file);
    return snapshot;
}

void snapshot_free(struct snapshot *snapshot)
{
    if (snapshot)
        munmap(snapshot, snapshot->bytes);
}

uintptr_t snapshot_word(const struct snapshot *snapshot, struct location location)
{
    size_t index = (location.address - snapshot->start) / WORD;
    if (!location.indirect)
        return index < snapshot->word_count ? snapshot->words[index] : 0;
    for (const struct block *block = snapshot->blocks; block < snapshot->blocks + snapshot->block_count; block++)
        if (block->address == location.address && location.offset < sizeof block->words)
            return block->words[location.offset / WORD];
    return 0;
}

struct location snapshot_find(const struct snapshot *snapshot,
                              bool (*matches)(struct location location, uintptr_t word, void *context), void *context)
{
    for (size_t n = 0; n < snapshot->word_count; n++) {
        struct location location = { .address = snapshot->start + n * WORD };
        if (snapshot->words[n] && matches(location, snapshot->words[n], context))
            return location;
    }
    /* Nearest to a block's start first: further on, a copy may run into a neighbouring block. */
    for (size_t n = 0; n < BLOCK_WORDS; n++) {
        for (const struct block *block = snapshot->blocks; block < snapshot->blocks + snapshot->block_count; block++) {
            struct location location = { block->address, n * WORD, true };
            if (block->words[n] && matches(location, block->words[n], context))
                return location;
        }
    }
    return (struct location){ 0 };
}

struct location location_next_word(struct location location)
{
    if (location.indirect)
        location.offset += WORD;
    else
        location.address += WORD;
    return location;
}

uintptr_t location_read(struct location location, uintptr_t fallback)
{
    uintptr_t word = read_variable(location.address);
    if (!location.indirect)
        return word;
    int file = open_scratch_file();
    bool copied = copy_checked(file, &word, word + location.offset, WORD);
    close(file);
    return copied ? word : fallback;
}
