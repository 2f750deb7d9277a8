/* Follows the three formats, as CPython's Objects/lnotab_notes.txt and InternalDocs/code_objects.md define them.
 *
 * PyCode_Addr2Line is not used, since a sampled thread may free its code meanwhile. */
#include "line_table.h"

enum { ONE_LINE_FIRST = 10, ONE_LINE_LAST = 12, NO_COLUMNS = 13, LONG_FORM = 14, NO_LOCATION = 15 };
enum { ENTRY_START = 128, NO_LINE_DELTA = -128 };

static bool has_more(const struct line_table *table)
{
    return table->next < table->end && !(table->peek && table->peek->failed);
}

static uint8_t take_byte(struct line_table *table)
{
    uint8_t byte = 0;
    if (table->next < table->end && table->peek)
        peek_read(table->peek, &byte, table->next++, 1);
    else if (table->next < table->end)
        byte = *(const uint8_t *)table->next++;
    return byte;
}

static int64_t take_signed_varint(struct line_table *table)
{
    uint64_t value = 0;
    for (unsigned shift = 0, byte = 64; byte & 64 && shift < 36; shift += 6) {
        byte = take_byte(table);
        value |= (uint64_t)(byte & 63) << shift;
    }
    return value & 1 ? -(int64_t)(value >> 1) : (int64_t)(value >> 1);
}

/* Each pair moves the position, and the line changes there. */
static int64_t find_in_3_9(struct line_table *table, int64_t line, int64_t position)
{
    for (int64_t start = 0; has_more(table) && (start += take_byte(table)) <= position;)
        line += (int8_t)take_byte(table);
    return line;
}

/* Each pair is a range's length, and the change of line as it begins. */
static int64_t find_in_3_10(struct line_table *table, int64_t line, int64_t position)
{
    for (int64_t end = 0; has_more(table);) {
        end += take_byte(table);
        int8_t delta = (int8_t)take_byte(table);
        line += delta == NO_LINE_DELTA ? 0 : delta;
        if (position < end)
            return delta == NO_LINE_DELTA ? 0 : line;
    }
    return 0;
}

/* Each entry's first byte has its form and length. The bytes of its columns are passed over. */
static int64_t find_in_locations(struct line_table *table, int64_t line, int64_t position)
{
    for (int64_t end = 0; has_more(table);) {
        uint8_t head = take_byte(table), form = head >> 3 & 15;
        if (!(head & ENTRY_START))
            continue;
        if (form == NO_COLUMNS || form == LONG_FORM)
            line += take_signed_varint(table);
        else if (ONE_LINE_FIRST <= form && form <= ONE_LINE_LAST)
            line += form - ONE_LINE_FIRST;
        end += 2 * ((head & 7) + 1);
        if (position < end)
            return form == NO_LOCATION ? 0 : line;
    }
    return 0;
}

uint32_t line_table_find(struct line_table table, unsigned minor, int32_t first_line, int64_t position)
{
    int64_t line = position < 0 ? first_line
        : minor == 9            ? find_in_3_9(&table, first_line, position)
        : minor == 10           ? find_in_3_10(&table, first_line, position)
                                : find_in_locations(&table, first_line, position);
    return 0 < line && line <= INT32_MAX ? (uint32_t)line : 0;
}
