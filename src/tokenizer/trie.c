#include "tokenizer/trie.h"

#include "base/memory.h"
#include "base/strings.h"

#include <stdlib.h>
#include <string.h>

void trie_add(struct trie *trie, const char *text, int32_t id) {
    if (!text[0]) return;
    trie->entries =
        memory_reserve(trie->entries, &trie->capacity, trie->count + 1, sizeof *trie->entries);
    trie->entries[trie->count++] = (struct trie_entry){string_copy(text), strlen(text), id};
    trie->from[(unsigned char)text[0] + 1]++;
}

static int compare_entries(const void *left, const void *right) {
    const struct trie_entry *a = left, *b = right;
    const int order = strcmp(a->text, b->text);
    return order ? order : b->id - a->id;
}

void trie_finish(struct trie *trie) {
    if (trie->entries) qsort(trie->entries, trie->count, sizeof *trie->entries, compare_entries);
    for (int byte = 0; byte < 256; byte++) trie->from[byte + 1] += trie->from[byte];
}

void trie_free(struct trie *trie) {
    for (size_t i = 0; i < trie->count; i++) free(trie->entries[i].text);
    free(trie->entries);
    *trie = (struct trie){0};
}

struct trie_walk trie_walk(const struct trie *trie, const char *text, size_t size) {
    const size_t *from = &trie->from[size ? (unsigned char)text[0] : 0];
    return (struct trie_walk){trie->entries, text, size, from[0], from[1], 1};
}

/* Of the entries that share the walk's bytes so far, the first whose next is at least `byte`. */
static size_t first_from(const struct trie_walk *walk, int byte) {
    size_t first = walk->first;
    for (size_t end = walk->end; first < end;) {
        const size_t middle = first + (end - first) / 2;
        if ((unsigned char)walk->entries[middle].text[walk->depth] < byte)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

const struct trie_entry *trie_next(struct trie_walk *walk) {
    while (walk->first < walk->end) {
        const struct trie_entry *shortest = &walk->entries[walk->first];
        const int byte = walk->depth < walk->size ? (unsigned char)walk->text[walk->depth] : 0;
        walk->first = byte ? first_from(walk, byte) : walk->end;
        walk->end = first_from(walk, byte + 1);
        if (shortest->size == walk->depth++) return shortest;
    }
    return NULL;
}

const struct trie_entry *trie_longest(const struct trie *trie, const char *text, size_t size) {
    struct trie_walk walk = trie_walk(trie, text, size);
    const struct trie_entry *longest = NULL;
    for (const struct trie_entry *entry; (entry = trie_next(&walk));) longest = entry;
    return longest;
}

int32_t trie_find(const struct trie *trie, const char *text, size_t size) {
    const struct trie_entry *longest = trie_longest(trie, text, size);
    return longest && longest->size == size ? longest->id : -1;
}
