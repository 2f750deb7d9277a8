/* Hashes kernel and range names for the agent's lookup tables. */
#pragma once

#include <stdint.h>
#include <string.h>

#define MAX_NAME_LENGTH 16383u

/* Returns a hash of the bytes. Its high bits are the best mixed. */
static inline uint64_t hash(uint64_t seed, const void *bytes, size_t length)
{
    uint64_t sum = seed + length;
    for (size_t at = 0; at < length; at += 8) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + at, length - at < 8 ? length - at : 8);
        sum = (sum ^ word ^ (sum >> 29)) * 0x9e3779b97f4a7c15ULL;
    }
    return sum;
}
