/* trie.h: finds the entries with which a text starts. It is a sorted array, narrowed by byte. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct trie_entry {
    char *text;
    size_t size;
    int32_t id;
};

/* Zeroed, it is empty. */
struct trie {
    struct trie_entry *entries;
    size_t count, capacity;
    size_t from[257]; /* Where the entries with each first byte start. */
};

/* Copies `text`, unless it is empty. Call trie_finish once, after the last. */
void trie_add(struct trie *trie, const char *text, int32_t id);
void trie_finish(struct trie *trie);
void trie_free(struct trie *trie);

struct trie_walk {
    const struct trie_entry *entries;
    const char *text;
    size_t size, first, end, depth;
};

struct trie_walk trie_walk(const struct trie *trie, const char *text, size_t size);
/* The next entry with which the text starts, shortest first; NULL after the last. */
const struct trie_entry *trie_next(struct trie_walk *walk);
/* The last of those, or NULL. */
const struct trie_entry *trie_longest(const struct trie *trie, const char *text, size_t size);
/* The id of the whole text, or -1. */
int32_t trie_find(const struct trie *trie, const char *text, size_t size);
