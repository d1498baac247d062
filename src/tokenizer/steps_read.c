#include "tokenizer/parts.h"

#include "base/memory.h"
#include "base/model_json.h"

#include <ctype.h>
#include <utf8proc.h>

enum { MOST_STEPS = 100, MOST_STRIPPED = 1000 };

/* Classes of characters as Rust has them, where PCRE2's own differ. */
#define WHITE "\\t-\\r\\x{85}\\p{Z}"
#define WORD "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}\\x{200c}\\x{200d}\\x{24b6}-\\x{24e9}"
#define PUNCTUATION "!-/:-@\\[-`{-~\\p{P}"
#define CHINESE                                                                      \
    "\\x{3400}-\\x{4dbf}\\x{4e00}-\\x{9fff}\\x{f900}-\\x{faff}\\x{20000}-\\x{2a6df}" \
    "\\x{2a700}-\\x{2b81f}\\x{2b920}-\\x{2ceaf}\\x{2f800}-\\x{2fa1f}"

static const char gpt2_words[] = "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+"
                                 "| ?[^" WHITE "\\p{L}\\p{N}]+"
                                 "|[" WHITE "]+(?![^" WHITE "])|[" WHITE "]+";

static const struct {
    const char *type;
    int options;
} normal_forms[] = {
    {"NFC", UTF8PROC_COMPOSE},
    {"NFD", UTF8PROC_DECOMPOSE},
    {"NFKC", UTF8PROC_COMPOSE | UTF8PROC_COMPAT},
    {"NFKD", UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT},
};

static const char *const behaviors[] = {"Removed", "Isolated", "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous"};

struct builder {
    struct steps *steps;
    const json_t *source;  /* The object that is being read. */
    const char *bad_field; /* The first of its fields that could not be followed. */
};

bool step_has_type(const json_t *step, const char *type) {
    return strcmp(model_json_text(step, "type"), type) == 0;
}

const char *step_prepend_scheme(const json_t *step) {
    if (json_is_false(json_object_get(step, "add_prefix_space"))) return "never"; /* Early files. */
    const char *scheme = model_json_text(step, "prepend_scheme");
    return scheme[0] ? scheme : "always";
}

void steps_quote(struct buffer *pattern, const char *text) {
    for (; *text; text++)
        buffer_printf(pattern, ispunct((unsigned char)*text) ? "\\%c" : "%c", *text);
}

static bool is(const struct builder *b, const char *type) { return step_has_type(b->source, type); }

static bool flag(const struct builder *b, const char *key, bool otherwise) {
    const json_t *value = json_object_get(b->source, key);
    return json_is_boolean(value) ? json_is_true(value) : otherwise;
}

/* `pattern` and `content` may be NULL. The result is valid until the next step is added. */
static struct step *add(struct builder *b, enum action action, const char *pattern,
                        const char *content) {
    struct steps *steps = b->steps;
    steps->items =
        memory_reserve(steps->items, &steps->capacity, steps->count + 1, sizeof *steps->items);
    struct step *step = &steps->items[steps->count++];
    *step = (struct step){.action = action};
    if (content) buffer_append(&step->content, content, strlen(content));
    if (!pattern) return step;
    int error;
    PCRE2_SIZE where;
    step->pattern = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                  PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C,
                                  &error, &where, NULL);
    if (step->pattern)
        pcre2_jit_compile(step->pattern, PCRE2_JIT_COMPLETE); /* Without it, it is only slower. */
    else
        b->bad_field = "pattern";
    return step;
}

static struct step *replace(struct builder *b, const char *pattern, const char *content) {
    return add(b, STEP_REPLACE, pattern, content);
}

static void split(struct builder *b, const char *pattern, enum behavior behavior,
                  bool is_inverted) {
    struct step *step = add(b, STEP_SPLIT, pattern, NULL);
    step->behavior = behavior;
    step->is_inverted = is_inverted;
}

/* A new pattern that matches the text of a field, which must have one. */
static char *quoted_field(struct builder *b, const json_t *object, const char *key) {
    struct buffer pattern = {0};
    buffer_append(&pattern, "", 0);
    steps_quote(&pattern, model_json_text(object, key));
    if (!pattern.size) b->bad_field = key;
    return pattern.bytes;
}

static char *pattern_field(struct builder *b) {
    const json_t *pattern = json_object_get(b->source, "pattern");
    const char *expression = model_json_text(pattern, "Regex");
    return expression[0] ? string_copy(expression) : quoted_field(b, pattern, "String");
}

static enum behavior behavior_field(struct builder *b) {
    const char *name = model_json_text(b->source, "behavior");
    for (size_t i = 0; i < COUNT_OF(behaviors); i++)
        if (strcmp(name, behaviors[i]) == 0) return (enum behavior)i;
    if (name[0]) b->bad_field = "behavior";
    return ISOLATED;
}

static void add_replace(struct builder *b) {
    AUTO_FREE char *pattern = pattern_field(b);
    replace(b, pattern, model_json_text(b->source, "content"));
}

/* ---- Each of the three parts: false for a type that it does not know ---- */

static void add_bert_normalizer(struct builder *b) {
    const bool lowers = flag(b, "lowercase", true);
    if (flag(b, "clean_text", true)) {
        replace(b, "(?![\\t\\n\\r])[\\p{Cc}\\p{Cf}\\p{Co}\\x{fffd}]", "");
        replace(b, "[" WHITE "]", " ");
    }
    if (flag(b, "handle_chinese_chars", true)) add(b, STEP_SURROUND, "[" CHINESE "]", " ");
    if (flag(b, "strip_accents", lowers)) {
        add(b, STEP_UNICODE, NULL, NULL)->unicode_options = UTF8PROC_DECOMPOSE;
        replace(b, "\\p{Mn}", "");
    }
    if (lowers) add(b, STEP_LOWER, NULL, NULL);
}

static bool add_normalizer(struct builder *b) {
    for (size_t i = 0; i < COUNT_OF(normal_forms); i++) {
        if (!is(b, normal_forms[i].type)) continue;
        add(b, STEP_UNICODE, NULL, NULL)->unicode_options = normal_forms[i].options;
        return true;
    }
    if (is(b, "Precompiled")) {
        struct buffer *charsmap = &add(b, STEP_CHARSMAP, NULL, NULL)->content;
        if (!charsmap_from_json(charsmap, b->source)) b->bad_field = "precompiled_charsmap";
    } else if (is(b, "Nmt")) {
        replace(b, "[\\x01-\\x08\\x0b\\x0e-\\x1f\\x7f\\x{8f}\\x{9f}]", "");
        replace(b,
                "[\\t\\n\\f\\r\\x{1680}\\x{200b}-\\x{200f}\\x{2028}\\x{2029}\\x{2581}\\x{feff}\\x{"
                "fffd}]",
                " ");
    } else if (is(b, "Strip")) {
        if (flag(b, "strip_left", false)) replace(b, "\\A[" WHITE "]+", "");
        if (flag(b, "strip_right", false)) replace(b, "(?<![" WHITE "])[" WHITE "]++\\z", "");
    } else if (is(b, "Lowercase")) {
        add(b, STEP_LOWER, NULL, NULL);
    } else if (is(b, "StripAccents")) {
        replace(b, "\\p{M}", "");
    } else if (is(b, "Prepend")) {
        replace(b, "\\A(?!\\z)", model_json_text(b->source, "prepend"));
    } else if (is(b, "Replace")) {
        add_replace(b);
    } else if (is(b, "BertNormalizer")) {
        add_bert_normalizer(b);
    } else {
        return false;
    }
    return true;
}

static void add_metaspace_split(struct builder *b) {
    const char *mark = model_json_text(b->source, "replacement"),
               *scheme = step_prepend_scheme(b->source);
    AUTO_FREE char *quoted = quoted_field(b, b->source, "replacement");
    AUTO_FREE char *unmarked = string_format("\\A(?!%s)", quoted);
    replace(b, " ", mark);
    if (strcmp(scheme, "never") != 0)
        replace(b, unmarked, mark)->scope = strcmp(scheme, "first") == 0 ? FOR_FIRST : FOR_ALL;
    if (flag(b, "split", true)) split(b, quoted, MERGED_WITH_NEXT, false);
}

static bool add_pre_tokenizer(struct builder *b) {
    if (is(b, "Metaspace")) {
        add_metaspace_split(b);
    } else if (is(b, "ByteLevel")) {
        if (flag(b, "add_prefix_space", false)) replace(b, "\\A(?! )", " ");
        if (flag(b, "use_regex", true)) split(b, gpt2_words, ISOLATED, false);
        add(b, STEP_SPELL_BYTES, NULL, NULL);
    } else if (is(b, "WhitespaceSplit")) {
        split(b, "[" WHITE "]+", REMOVED, false);
    } else if (is(b, "Whitespace")) {
        split(b, "[" WORD "]+|[^" WORD WHITE "]+", REMOVED, true);
    } else if (is(b, "BertPreTokenizer")) {
        split(b, "[" PUNCTUATION "]|[^" PUNCTUATION WHITE "]+", REMOVED, true);
    } else if (is(b, "Punctuation")) {
        split(b, "[" PUNCTUATION "]", behavior_field(b), false);
    } else if (is(b, "Digits")) {
        split(b, "\\p{N}", flag(b, "individual_digits", false) ? ISOLATED : CONTIGUOUS, false);
    } else if (is(b, "CharDelimiterSplit")) {
        AUTO_FREE char *delimiter = quoted_field(b, b->source, "delimiter");
        split(b, delimiter, REMOVED, false);
    } else if (is(b, "Split")) {
        AUTO_FREE char *pattern = pattern_field(b);
        split(b, pattern, behavior_field(b), flag(b, "invert", false));
    } else {
        return false;
    }
    return true;
}

static void add_word_piece_decoder(struct builder *b) {
    AUTO_FREE char *prefix = quoted_field(b, b->source, "prefix");
    AUTO_FREE char *starts_word = string_format("\\A(?!%s)", prefix);
    AUTO_FREE char *continues_word = string_format("\\A%s", prefix);
    replace(b, starts_word, " ")->scope = FOR_LATER;
    replace(b, continues_word, "")->scope = FOR_LATER;
    if (!flag(b, "cleanup", true)) return;
    replace(b, " (?=[.?!,]|n't|'m|'s|'ve|'re)", "");
    replace(b, " ' ", "'");
    replace(b, " do not", " don't");
}

static void add_strip_decoder(struct builder *b) {
    AUTO_FREE char *content = quoted_field(b, b->source, "content");
    const int start = (int)model_json_whole(json_object_get(b->source, "start"), MOST_STRIPPED);
    const int stop = (int)model_json_whole(json_object_get(b->source, "stop"), MOST_STRIPPED);
    if (start < 0 || stop < 0) b->bad_field = start < 0 ? "start" : "stop";
    AUTO_FREE char *ends =
        string_format("\\A(?:%s){0,%d}|(?:%s){0,%d}\\z", content, start, content, stop);
    replace(b, ends, "");
}

static bool add_decoder(struct builder *b) {
    if (is(b, "Metaspace")) {
        AUTO_FREE char *mark = quoted_field(b, b->source, "replacement");
        if (strcmp(step_prepend_scheme(b->source), "never") != 0)
            replace(b, mark, "")->scope = FOR_FIRST;
        replace(b, mark, " ");
    } else if (is(b, "ByteLevel")) {
        add(b, STEP_READ_BYTES, NULL, NULL);
    } else if (is(b, "ByteFallback")) {
        add(b, STEP_BYTE_FALLBACK, NULL, NULL);
    } else if (is(b, "Fuse")) {
        add(b, STEP_FUSE, NULL, NULL);
    } else if (is(b, "Replace")) {
        add_replace(b);
    } else if (is(b, "Strip")) {
        add_strip_decoder(b);
    } else if (is(b, "WordPiece")) {
        add_word_piece_decoder(b);
    } else {
        return false;
    }
    return true;
}

static void flatten(json_t *list, const json_t *value) {
    static const char *const keys[] = {"normalizers", "pretokenizers", "processors", "decoders"};
    if (!value || json_is_null(value)) return;
    if (!step_has_type(value, "Sequence")) json_array_append(list, (json_t *)value);
    for (size_t k = 0; k < COUNT_OF(keys); k++) {
        const json_t *inner = json_object_get(value, keys[k]);
        for (size_t i = 0; i < json_array_size(inner); i++) flatten(list, json_array_get(inner, i));
    }
}

json_t *steps_list(const json_t *value) {
    json_t *list = json_array();
    flatten(list, value);
    return list;
}

status steps_read(struct steps *steps, const char *part, const json_t *value) {
    const bool decodes = strcmp(part, "decoder") == 0;
    bool (*const add_part)(struct builder *) = decodes ? add_decoder
                                               : strcmp(part, "normalizer") == 0
                                                   ? add_normalizer
                                                   : add_pre_tokenizer;
    json_auto_t *list = steps_list(value);
    if (json_array_size(list) > MOST_STEPS)
        return fail(STATUS_BAD_INPUT, "its \"%s\" has more than the limit of %d steps.", part,
                    MOST_STEPS);
    struct builder b = {.steps = steps};
    /* With no decoder at all, the library puts a space between tokens. */
    if (decodes && !json_is_object(value)) replace(&b, "\\A", " ")->scope = FOR_LATER;
    for (size_t i = 0; i < json_array_size(list); i++) {
        b.source = json_array_get(list, i);
        const char *type = model_json_text(b.source, "type");
        if (!add_part(&b))
            return fail(STATUS_BAD_INPUT,
                        "the %s \"%s\" is not supported. Take it out, if the model can do without "
                        "it, or name another model.tokenizer.",
                        part, type);
        if (b.bad_field)
            return fail(STATUS_BAD_INPUT,
                        "the \"%s\" of the %s \"%s\" is missing, damaged or not supported. Save "
                        "the tokenizer again, or name another model.tokenizer.",
                        b.bad_field, part, type);
    }
    return OK;
}

void steps_free(struct steps *steps) {
    for (size_t i = 0; i < steps->count; i++) {
        pcre2_code_free(steps->items[i].pattern);
        buffer_free(&steps->items[i].content);
    }
    free(steps->items);
    *steps = (struct steps){0};
}
