/* SentencePiece's compiled rules of normalization: a byte count, a double-array trie in blocks of
 * 256 units, and then the replacements, each ending in a NUL. */
#include "tokenizer/parts.h"

#include "base/memory.h"
#include "base/model_json.h"
#include "base/utf8.h"

#include <nettle/base64.h>
#include <utf8proc.h>

static uint32_t word_at(const char *bytes, size_t index) {
    uint32_t word;
    memcpy(&word, bytes + index * sizeof word, sizeof word);
    return word;
}

static size_t offset_of(uint32_t unit) { return (unit >> 10) << ((unit & 512) >> 6); }

bool charsmap_is_sound(const struct buffer *charsmap) {
    if (charsmap->size == 0) return true;
    if (charsmap->size < 4 || charsmap->bytes[charsmap->size - 1] != '\0') return false;
    const size_t trie_size = word_at(charsmap->bytes, 0), count = trie_size / 4;
    if (trie_size == 0 || trie_size % 1024 != 0 || trie_size >= charsmap->size - 4) return false;
    const char *units = charsmap->bytes + 4;
    const size_t replacements_size = charsmap->size - 4 - trie_size;
    for (size_t i = 0; i < count; i++) {
        const uint32_t unit = word_at(units, i), is_value = unit >> 31, has_value = unit & 256;
        if (is_value && i > 0) continue;
        const size_t children = i ^ offset_of(unit);
        if (children >= count) return false;
        if (has_value && (word_at(units, children) & 0x7fffffff) >= replacements_size) return false;
    }
    return true;
}

const char *charsmap_find(const struct buffer *charsmap, const char *text, size_t size) {
    if (!charsmap->size) return NULL;
    const char *units = charsmap->bytes + 4, *replacements = units + word_at(charsmap->bytes, 0);
    for (size_t i = 0, at = offset_of(word_at(units, 0)); i < size; i++) {
        at ^= (unsigned char)text[i];
        const uint32_t unit = word_at(units, at);
        if ((unit & 0x800000ff) != (unsigned char)text[i]) return NULL;
        at ^= offset_of(unit);
        if (unit & 256) return replacements + (word_at(units, at) & 0x7fffffff);
    }
    return NULL;
}

static size_t grapheme_size(const char *text, const char *end) {
    const char *at = text;
    utf8proc_int32_t state = 0;
    for (int32_t before = utf8_take(&at); at < end;) {
        const char *after = at;
        const int32_t point = utf8_take(&after);
        if (utf8proc_grapheme_break_stateful(before, point, &state)) break;
        before = point;
        at = after;
    }
    return (size_t)(at - text);
}

static bool append_replacement(const struct buffer *charsmap, struct buffer *out, const char *text,
                               size_t size) {
    const char *replacement = charsmap_find(charsmap, text, size);
    if (replacement) bytes_to_text(out, replacement, strlen(replacement), "");
    return replacement;
}

void charsmap_apply(const struct buffer *charsmap, struct buffer *out, const char *text,
                    size_t size) {
    enum { LONGEST_WHOLE_GRAPHEME = 5 };
    for (const char *const end = text + size, *next; text < end; text = next) {
        const size_t length = grapheme_size(text, end);
        next = text + length;
        if (length <= LONGEST_WHOLE_GRAPHEME && append_replacement(charsmap, out, text, length))
            continue;
        for (; text < next; text += utf8_size(*text))
            if (!append_replacement(charsmap, out, text, utf8_size(*text)))
                buffer_append(out, text, utf8_size(*text));
    }
}

bool charsmap_from_json(struct buffer *charsmap, const json_t *step) {
    const char *text = model_json_text(step, "precompiled_charsmap");
    size_t size = BASE64_DECODE_LENGTH(strlen(text));
    AUTO_FREE uint8_t *bytes = memory_new(size + 1, 1);
    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    if (!base64_decode_update(&decoder, &size, bytes, strlen(text), text)) return false;
    buffer_append(charsmap, bytes, size);
    return charsmap_is_sound(charsmap);
}

json_t *charsmap_to_json(const struct buffer *charsmap) {
    AUTO_FREE char *text = memory_new(BASE64_ENCODE_RAW_LENGTH(charsmap->size) + 1, 1);
    base64_encode_raw(text, charsmap->size, (const uint8_t *)charsmap->bytes);
    return json_pack("{ss ss}", "type", "Precompiled", "precompiled_charsmap", text);
}
