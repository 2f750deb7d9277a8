/* Hashes names and stacks for the agent's lookup tables. */
#pragma once

#include <stdint.h>
#include <string.h>

#define MAX_NAME_LENGTH 16383u

/* Returns the hash of a word and of whatever gave `sum`. */
static inline uint64_t hash_word(uint64_t sum, uint64_t word)
{
    unsigned __int128 product = (unsigned __int128)(sum ^ word ^ 0x2d358dccaa6c78a5ULL) * 0x9e3779b97f4a7c15ULL;
    return (uint64_t)(product >> 64) ^ (uint64_t)product;
}

/* Returns a hash of the bytes. */
static inline uint64_t hash(uint64_t seed, const void *bytes, size_t length)
{
    uint64_t sum = hash_word(seed, length), word;
    size_t at = 0;
    for (; at + 8 <= length; at += 8) {
        memcpy(&word, (const char *)bytes + at, 8);
        sum = hash_word(sum, word);
    }
    for (word = 0; at < length; at++)
        word = word << 8 | ((const uint8_t *)bytes)[at];
    return hash_word(sum, word);
}
