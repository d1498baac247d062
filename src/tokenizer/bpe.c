#include "tokenizer/parts.h"

#include "base/memory.h"
#include "base/random.h"
#include "base/utf8.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* Unicode's white space, which PCRE2's own class exceeds. */
#define WHITE "\\t-\\r\\x{85}\\p{Z}"
static const char word_pattern[] = "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+"
                                   "| ?[^" WHITE "\\p{L}\\p{N}]+"
                                   "|[" WHITE "]+(?![^" WHITE "])|[" WHITE "]+";

enum { NONE = -1 };

struct bpe {
    const struct merge *merges;
    int32_t *ranks; /* Indices into `merges`, hashed by their pair; NONE in a free slot. */
    size_t mask;
    int32_t byte_ids[256];
    pcre2_code *words;
};

/* ---- The spelling of bytes ---- */

/* Bytes that are not printable take the code points from 256 on: 0 to 32, 127 to 160, and 173. */
static int32_t point_of(unsigned char byte) {
    if (byte <= 32) return 256 + byte;
    if (byte >= 127 && byte <= 160) return 289 + byte - 127;
    return byte == 173 ? 323 : byte;
}

static int byte_of(int32_t point) {
    int byte = point;
    if (point >= 256) byte = point < 289 ? point - 256 : point < 323 ? point - 289 + 127 : 173;
    return point_of((unsigned char)byte) == point ? byte : NONE;
}

struct short_text bpe_spelling(unsigned char byte) {
    struct short_text spelling = {0};
    utf8proc_encode_char(point_of(byte), (utf8proc_uint8_t *)spelling.text);
    return spelling;
}

void bpe_append_bytes(struct buffer *bytes, const char *piece) {
    const size_t start = bytes->size;
    for (const char *at = piece; *at;) {
        const int byte = byte_of(utf8_take(&at));
        if (byte == NONE) {
            bytes->size = start;
            buffer_append(bytes, piece, strlen(piece));
            return;
        }
        buffer_append(bytes, &(unsigned char){(unsigned char)byte}, 1);
    }
}

/* ---- The table of merges ---- */

/* Where the pair's rank is, or would be. */
static int32_t *slot_of(const struct bpe *bpe, int32_t left, int32_t right) {
    for (size_t at = random_mix((uint64_t)left << 32 | (uint64_t)right);; at++) {
        int32_t *slot = &bpe->ranks[at & bpe->mask];
        if (*slot == NONE || (bpe->merges[*slot].left == left && bpe->merges[*slot].right == right))
            return slot;
    }
}

struct bpe *bpe_create(const struct vocabulary *vocabulary) {
    struct bpe *bpe = memory_new(1, sizeof *bpe);
    bpe->merges = vocabulary->merges;
    while (bpe->mask < 2 * vocabulary->merge_count) bpe->mask = 2 * bpe->mask + 1;
    bpe->ranks = memory_new(bpe->mask + 1, sizeof *bpe->ranks);
    for (size_t i = 0; i <= bpe->mask; i++) bpe->ranks[i] = NONE;
    for (size_t rank = 0; rank < vocabulary->merge_count; rank++)
        *slot_of(bpe, bpe->merges[rank].left, bpe->merges[rank].right) = (int32_t)rank;
    for (int byte = 0; byte < 256; byte++)
        bpe->byte_ids[byte] = vocabulary_find(vocabulary, bpe_spelling((unsigned char)byte).text);

    int error;
    PCRE2_SIZE where;
    bpe->words = pcre2_compile((PCRE2_SPTR)word_pattern, PCRE2_ZERO_TERMINATED,
                               PCRE2_UTF | PCRE2_ANCHORED, &error, &where, NULL);
    REQUIRE(bpe->words);
    pcre2_jit_compile(bpe->words, PCRE2_JIT_COMPLETE); /* Without it, matching is only slower. */
    return bpe;
}

void bpe_destroy(struct bpe *bpe) {
    if (!bpe) return;
    pcre2_code_free(bpe->words);
    free(bpe->ranks);
    free(bpe);
}

/* ---- Merging, with a heap so that a very long word takes no quadratic time ---- */

struct symbol {
    int32_t id, before, after;
    int32_t rank; /* Of its merge with the symbol after it. */
};

struct word {
    struct symbol *symbols; /* By the byte at which each starts. */
    uint64_t *heap;         /* Each is rank << 32 | symbol index, least first. Some are stale. */
    size_t symbol_capacity, heap_capacity, heap_count;
};

static void heap_push(struct word *word, uint64_t entry) {
    size_t at = word->heap_count++;
    for (; at > 0 && word->heap[(at - 1) / 2] > entry; at = (at - 1) / 2)
        word->heap[at] = word->heap[(at - 1) / 2];
    word->heap[at] = entry;
}

static uint64_t heap_pop(struct word *word) {
    const uint64_t least = word->heap[0], last = word->heap[--word->heap_count];
    size_t at = 0;
    for (size_t child = 1; child < word->heap_count; at = child, child = 2 * at + 1) {
        if (child + 1 < word->heap_count && word->heap[child + 1] < word->heap[child]) child++;
        if (last <= word->heap[child]) break;
        word->heap[at] = word->heap[child];
    }
    word->heap[at] = last;
    return least;
}

static void offer_pair(const struct bpe *bpe, struct word *word, int32_t place) {
    if (place == NONE) return;
    struct symbol *left = &word->symbols[place];
    left->rank =
        left->after == NONE ? NONE : *slot_of(bpe, left->id, word->symbols[left->after].id);
    if (left->rank != NONE) heap_push(word, (uint64_t)left->rank << 32 | (uint64_t)place);
}

static void merge_pair(const struct bpe *bpe, struct word *word, int32_t place) {
    struct symbol *left = &word->symbols[place], *right = &word->symbols[left->after];
    left->id = bpe->merges[left->rank].joined;
    left->after = right->after;
    right->rank = NONE;
    if (left->after != NONE) word->symbols[left->after].before = place;
    offer_pair(bpe, word, left->before);
    offer_pair(bpe, word, place);
}

static void encode_word(const struct bpe *bpe, struct word *word, struct token_list *ids,
                        const char *text, size_t size) {
    REQUIRE(size > 0 && size <= INT32_MAX);
    const int32_t count = (int32_t)size;
    word->symbols =
        memory_reserve(word->symbols, &word->symbol_capacity, size, sizeof(struct symbol));
    /* Each merge takes one entry out and puts at most two in. */
    word->heap = memory_reserve(word->heap, &word->heap_capacity, 2 * size, sizeof *word->heap);
    for (int32_t i = 0; i < count; i++)
        word->symbols[i] = (struct symbol){bpe->byte_ids[(unsigned char)text[i]], i - 1,
                                           i + 1 < count ? i + 1 : NONE, NONE};
    for (int32_t i = 0; i < count; i++) offer_pair(bpe, word, i);
    while (word->heap_count) {
        const uint64_t entry = heap_pop(word);
        const int32_t place = (int32_t)(entry & UINT32_MAX);
        if (word->symbols[place].rank == (int32_t)(entry >> 32)) merge_pair(bpe, word, place);
    }
    for (int32_t i = 0; i != NONE; i = word->symbols[i].after)
        *token_list_extend(ids, 1) = word->symbols[i].id;
}

void bpe_encode(const struct bpe *bpe, struct token_list *ids, const char *text, size_t size) {
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    REQUIRE(match);
    struct word word = {0};
    for (size_t at = 0, end; at < size; at = end) {
        /* The first match checks the whole text. One that is not UTF-8 counts as a single word. */
        const int found = pcre2_match(bpe->words, (PCRE2_SPTR)text, size, at,
                                      at ? PCRE2_NO_UTF_CHECK : 0, match, NULL);
        end = found > 0 ? pcre2_get_ovector_pointer(match)[1] : size;
        encode_word(bpe, &word, ids, text + at, end - at);
    }
    free(word.symbols);
    free(word.heap);
    pcre2_match_data_free(match);
}
