#include "metrics/parts.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/utf8.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>
#include <xxhash.h>

/* What Python takes for white space, which all the reference implementations split at. */
#define SPACE "[\\t-\\r\\x1c-\\x20\\x85\\p{Z}]"
#define WORD "[\\p{L}\\p{N}_]"
#define UNSPACED_SCRIPTS \
    "[\\p{Han}\\p{Hiragana}\\p{Katakana}\\p{Thai}\\p{Lao}\\p{Khmer}\\p{Myanmar}]"
/* What sacreBLEU's "zh" sets apart, which includes punctuation and symbols from U+2001 on. */
#define ZH_CHARACTERS                                                               \
    "[\\x{2001}-\\x{2a6d}\\x{2e80}-\\x{2fdf}\\x{2ff0}-\\x{303f}\\x{3100}-\\x{312f}" \
    "\\x{31a0}-\\x{31ef}\\x{3200}-\\x{4db5}\\x{4e00}-\\x{9fbb}\\x{f900}-\\x{fa2d}"  \
    "\\x{fa30}-\\x{fa6a}\\x{fa70}-\\x{fad9}\\x{fe10}-\\x{fe1f}\\x{fe30}-\\x{fe4f}"  \
    "\\x{ff00}-\\x{ffef}]"

enum {
    FOR_13A = 1 << TOKENS_13A,
    FOR_INTL = 1 << TOKENS_INTL,
    FOR_ZH = 1 << TOKENS_ZH,
    FOR_CHARACTERS = 1 << TOKENS_CHARACTERS,
    FOR_SENTENCES = 1 << TOKENS_ROUGE_SENTENCES,
    FOR_WORDS = 1 << TOKENS_ROUGE,
    FOR_SQUAD = 1 << TOKENS_SQUAD,
};

static void lower_case(struct buffer *text);
static void fold_case(struct buffer *text);

/* Each rule that is `used_by` a tokenization rewrites the whole text, in this order. Then spaces
 * separate the tokens, and a line feed ends a sentence. */
static const struct rule {
    unsigned used_by;
    const char *pattern, *replacement;
    void (*rewrite)(struct buffer *text); /* Instead of a pattern. */
} rules[] = {
    {FOR_13A | FOR_INTL | FOR_ZH, "(?<!" SPACE ")" SPACE "++\\z", "", NULL},
    {FOR_ZH, "\\A" SPACE "+", "", NULL},
    {FOR_ZH, ZH_CHARACTERS, " $0 ", NULL},
    {FOR_13A, "<skipped>", "", NULL},
    {FOR_13A, "-\\n", "", NULL},
    {FOR_13A, "&quot;", "\"", NULL},
    {FOR_13A, "&amp;", "&", NULL},
    {FOR_13A, "&lt;", "<", NULL},
    {FOR_13A, "&gt;", ">", NULL},
    {FOR_13A, "(?s)\\A.+", " $0 ", NULL},
    {FOR_13A | FOR_ZH, "[{-~\\[-` -&(-+:-@/]", " $0 ", NULL},
    {FOR_13A | FOR_ZH, "([^0-9])([.,])", "$1 $2 ", NULL},
    {FOR_13A | FOR_ZH, "([.,])([^0-9])", " $1 $2", NULL},
    {FOR_13A | FOR_ZH, "([0-9])-", "$1 - ", NULL},

    {FOR_INTL, "(\\P{N})(\\p{P})", "$1 $2 ", NULL},
    {FOR_INTL, "(\\p{P})(\\P{N})", " $1 $2", NULL},
    {FOR_INTL, "\\p{S}", " $0 ", NULL},

    {FOR_CHARACTERS, SPACE, "", NULL},

    {FOR_SQUAD, "(?<=[\\p{L&}\\p{Mn}])\\x{3a3}(?!\\p{Mn}*\\p{L&})", "\u03c2", NULL}, /* Final. */
    {FOR_SQUAD, NULL, NULL, lower_case},
    {FOR_SQUAD, "[!-/:-@\\[-`{-~]", "", NULL},
    {FOR_SQUAD, "(?<!" WORD ")(a|an|the)(?!" WORD ")", " ", NULL},
    {FOR_13A | FOR_INTL | FOR_ZH | FOR_SQUAD, SPACE, " ", NULL},

    {FOR_SENTENCES, " \\. ", "\n", NULL},
    {FOR_WORDS, "\\n", " ", NULL},
    {FOR_WORDS | FOR_SENTENCES, NULL, NULL, fold_case},
    {FOR_WORDS | FOR_SENTENCES, "[^\\p{L}\\p{M}\\p{Nd}\\n]", " ", NULL},
    {FOR_WORDS | FOR_SENTENCES, UNSPACED_SCRIPTS "\\p{M}*+", " $0 ", NULL},
};

struct splitter {
    pcre2_code *compiled[COUNT_OF(rules)];
};

struct splitter *splitter_create(void) {
    struct splitter *splitter = memory_new(1, sizeof *splitter);
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        if (!rules[i].pattern) continue;
        int error;
        PCRE2_SIZE place;
        splitter->compiled[i] = pcre2_compile((PCRE2_SPTR)rules[i].pattern, PCRE2_ZERO_TERMINATED,
                                              PCRE2_UTF, &error, &place, NULL);
        REQUIRE(splitter->compiled[i]);
        pcre2_jit_compile(splitter->compiled[i], PCRE2_JIT_COMPLETE); /* Works without, too. */
    }
    return splitter;
}

void splitter_destroy(struct splitter *splitter) {
    for (size_t i = 0; i < COUNT_OF(rules); i++) pcre2_code_free(splitter->compiled[i]);
    free(splitter);
}

/* ---- Rewriting ---- */

static void lower_case(struct buffer *text) {
    enum { DOTTED_CAPITAL_I = 0x130, COMBINING_DOT = 0x307 };
    struct buffer lower = {0};
    for (const char *at = buffer_text(text); *at;) {
        const int32_t code = utf8_take(&at);
        utf8_append(&lower, utf8proc_tolower(code));
        if (code == DOTTED_CAPITAL_I) utf8_append(&lower, COMBINING_DOT);
    }
    buffer_free(text);
    *text = lower;
}

static void fold_case(struct buffer *text) {
    uint8_t *folded;
    const utf8proc_ssize_t size =
        utf8proc_map((const uint8_t *)buffer_text(text), (utf8proc_ssize_t)text->size, &folded,
                     UTF8PROC_COMPOSE | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE);
    REQUIRE(size >= 0);
    buffer_clear(text);
    buffer_append(text, folded, (size_t)size);
    free(folded);
}

static void replace_all(struct buffer *text, const pcre2_code *pattern, const char *replacement) {
    enum { MOST_GROWTH = 3 }; /* One byte between two new spaces. */
    PCRE2_SIZE size = MOST_GROWTH * text->size + 1;
    struct buffer result = {.bytes = memory_new(size, 1), .capacity = size};
    const int count = pcre2_substitute(pattern, (PCRE2_SPTR)buffer_text(text), text->size, 0,
                                       PCRE2_SUBSTITUTE_GLOBAL | PCRE2_NO_UTF_CHECK, NULL, NULL,
                                       (PCRE2_SPTR)replacement, PCRE2_ZERO_TERMINATED,
                                       (PCRE2_UCHAR *)result.bytes, &size);
    REQUIRE(count >= 0);
    result.size = size;
    buffer_free(text);
    *text = result;
}

static struct tokens characters_of(const char *text) {
    struct tokens characters = {0};
    while (*text) tokens_add(&characters, (uint64_t)utf8_take(&text));
    return characters;
}

static struct tokens words_of(const char *text) {
    struct tokens words = {0};
    while (*text) {
        const size_t length = strcspn(text, " \n");
        if (length) tokens_add(&words, XXH3_64bits(text, length));
        if (*text == '\n') tokens_add(&words, SENTENCE_END);
        text += length ? length : 1;
    }
    return words;
}

struct tokens splitter_split(const struct splitter *splitter, enum tokenization how,
                             const char *text) {
    AUTO(buffer_free) struct buffer rewritten = {0};
    while (*text) utf8_append(&rewritten, utf8_take(&text)); /* PCRE2 needs valid UTF-8. */
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        if (!(rules[i].used_by & 1u << how)) continue;
        if (rules[i].rewrite)
            rules[i].rewrite(&rewritten);
        else
            replace_all(&rewritten, splitter->compiled[i], rules[i].replacement);
    }
    text = buffer_text(&rewritten);
    return how == TOKENS_CHARACTERS ? characters_of(text) : words_of(text);
}

void tokens_add(struct tokens *tokens, uint64_t token) {
    tokens->items =
        memory_reserve(tokens->items, &tokens->capacity, tokens->count + 1, sizeof token);
    tokens->items[tokens->count++] = token;
}
