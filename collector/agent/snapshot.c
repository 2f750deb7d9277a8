#define _GNU_SOURCE
#include "snapshot.h"

#include <link.h>
#include <linux/memfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define WORD sizeof(uintptr_t)
#define BLOCK_WORDS 32u
#define MAX_BLOCKS 8192u
#define LOWEST_POINTER 0x400000u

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

/* Through a file, since a kernel or a sandbox may lack process_vm_readv. The part that could not be
 * read is left as it was. */
static bool copy(int file, void *to, uintptr_t from, size_t bytes)
{
    long copied = syscall(SYS_pwrite64, file, from, bytes, 0L);
    return copied > 0 && pread(file, to, (size_t)copied, 0) == copied;
}

static int open_file(void)
{
    return (int)syscall(SYS_memfd_create, "gputop-copy", MFD_CLOEXEC);
}

static int find_image(struct dl_phdr_info *object, size_t size, void *found)
{
    (void)size;
    struct image *image = found;
    image->start = object->dlpi_addr;
    image->data = image->end = 0;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
        if (part->p_type == PT_LOAD && part->p_flags & PF_W) { /* the last such holds the variables */
            image->data = (image->start + part->p_vaddr + WORD - 1) / WORD * WORD;
            image->end = image->start + part->p_vaddr + part->p_memsz;
        }
    }
    return image->start <= image->function && image->function < image->end;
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
        if (word >= LOWEST_POINTER && word >> 48 == 0 && word % WORD == 0 && outside
            && copy(file, block->words, word, sizeof block->words)) {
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
    int file = open_file();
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

uintptr_t snapshot_word(const struct snapshot *snapshot, struct place place)
{
    size_t index = (place.address - snapshot->start) / WORD;
    if (!place.indirect)
        return index < snapshot->word_count ? snapshot->words[index] : 0;
    for (const struct block *block = snapshot->blocks; block < snapshot->blocks + snapshot->block_count; block++)
        if (block->address == place.address && place.offset < sizeof block->words)
            return block->words[place.offset / WORD];
    return 0;
}

struct place snapshot_find(const struct snapshot *snapshot,
                           bool (*matches)(struct place place, uintptr_t word, void *context), void *context)
{
    for (size_t n = 0; n < snapshot->word_count; n++) {
        struct place place = { .address = snapshot->start + n * WORD };
        if (snapshot->words[n] && matches(place, snapshot->words[n], context))
            return place;
    }
    /* Nearest to a block's start first: further on, a copy may run into a neighbouring block. */
    for (size_t n = 0; n < BLOCK_WORDS; n++) {
        for (const struct block *block = snapshot->blocks; block < snapshot->blocks + snapshot->block_count; block++) {
            struct place place = { block->address, n * WORD, true };
            if (block->words[n] && matches(place, block->words[n], context))
                return place;
        }
    }
    return (struct place){ 0 };
}

struct place place_after(struct place place)
{
    if (place.indirect)
        place.offset += WORD;
    else
        place.address += WORD;
    return place;
}

uintptr_t place_read(struct place place, uintptr_t otherwise)
{
    uintptr_t word = read_variable(place.address);
    if (!place.indirect)
        return word;
    int file = open_file();
    bool copied = copy(file, &word, word + place.offset, WORD);
    close(file);
    return copied ? word : otherwise;
}
