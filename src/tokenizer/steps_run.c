#include "tokenizer/parts.h"

#include "base/auto.h"
#include "base/utf8.h"

#include <string.h>
#include <utf8proc.h>

/* ---- Matching ---- */

struct search {
    const pcre2_code *pattern;
    const char *text;
    size_t size, next;
    pcre2_match_data *match;
    size_t start, end; /* Of the latest match. */
};

static struct search search_begin(const struct step *step, const char *text, size_t size) {
    const struct search search = {step->pattern, text, size,
                                  .match = pcre2_match_data_create(1, NULL), .end = SIZE_MAX};
    REQUIRE(search.match);
    return search;
}

static void search_end(const struct search *search) { pcre2_match_data_free(search->match); }

/* As in Oniguruma, an empty match right after another match does not count. */
static bool search_next(struct search *s) {
    while (s->next <= s->size && pcre2_match(s->pattern, (PCRE2_SPTR)s->text, s->size, s->next,
                                             PCRE2_NO_UTF_CHECK, s->match, NULL) >= 0) {
        const PCRE2_SIZE *found = pcre2_get_ovector_pointer(s->match);
        const bool is_empty = found[0] == found[1], follows = found[1] == s->end;
        s->start = found[0];
        s->next = s->end = found[1];
        if (is_empty) s->next += s->end < s->size ? utf8_size(s->text[s->end]) : 1;
        if (!is_empty || !follows) return true;
    }
    return false;
}

/* ---- Steps that turn one text into another ---- */

static void append_replaced(struct buffer *out, const struct step *step, const char *text,
                            size_t size) {
    AUTO(search_end) struct search search = search_begin(step, text, size);
    size_t done = 0;
    for (; search_next(&search); done = search.end) {
        buffer_append(out, text + done, search.start - done);
        buffer_append(out, buffer_text(&step->content), step->content.size);
        if (step->action != STEP_SURROUND) continue;
        buffer_append(out, text + search.start, search.end - search.start);
        buffer_append(out, buffer_text(&step->content), step->content.size);
    }
    buffer_append(out, text + done, size - done);
}

static void append_normal_form(struct buffer *out, int options, const char *text, size_t size) {
    uint8_t *mapped;
    const utf8proc_ssize_t length =
        utf8proc_map((const uint8_t *)text, (utf8proc_ssize_t)size, &mapped,
                     (utf8proc_option_t)(options | UTF8PROC_STABLE));
    REQUIRE(length >= 0);
    buffer_append(out, mapped, (size_t)length);
    free(mapped);
}

static void append_lower_case(struct buffer *out, const char *text, size_t size) {
    enum { DOTTED_CAPITAL_I = 0x130, COMBINING_DOT = 0x307 };
    for (const char *at = text; at < text + size;) {
        const int32_t code = utf8_take(&at);
        utf8_append(out, utf8proc_tolower(code));
        if (code == DOTTED_CAPITAL_I) utf8_append(out, COMBINING_DOT);
    }
}

/* Returns a new buffer. */
static struct buffer rewritten(const struct step *step, const char *text, size_t size) {
    struct buffer out = {0};
    buffer_append(&out, "", 0);
    switch (step->action) {
    case STEP_UNICODE: append_normal_form(&out, step->unicode_options, text, size); break;
    case STEP_LOWER: append_lower_case(&out, text, size); break;
    case STEP_CHARSMAP: charsmap_apply(&step->content, &out, text, size); break;
    case STEP_SPELL_BYTES: bytes_spell(&out, text, size); break;
    default: append_replaced(&out, step, text, size);
    }
    return out;
}

static bool applies(const struct step *step, bool is_first) {
    return step->scope == FOR_ALL || is_first == (step->scope == FOR_FIRST);
}

static bool removes_start(const struct step *step, const char *text, size_t size) {
    if (step->action != STEP_REPLACE || step->content.size) return false;
    AUTO(search_end) struct search search = search_begin(step, text, size);
    return search_next(&search) && search.start == 0 && search.end > 0;
}

bool steps_normalize(const struct steps *steps, struct buffer *text) {
    bool keeps_start = true;
    for (size_t i = 0; i < steps->count; i++) {
        const struct buffer next = rewritten(&steps->items[i], buffer_text(text), text->size);
        if (next.size < text->size)
            keeps_start &= !removes_start(&steps->items[i], text->bytes, text->size);
        buffer_free(text);
        *text = next;
    }
    return keeps_start;
}

/* ---- Splitting: each word goes through the remaining steps as soon as it is known ---- */

struct remaining {
    const struct step *step, *end;
    word_sink *sink;
    void *context;
};

static void run_remaining(struct remaining rest, const char *text, size_t size, bool is_first);

/* A text is matches and the stretches between them. These gather those into words. */
struct splitter {
    const struct step *step;
    struct remaining rest;
    const char *text;
    bool is_first;
    size_t start, end; /* Of the word in hand. */
    bool ends_in_match;
};

static void end_word(struct splitter *s) {
    if (s->step->behavior != REMOVED || !s->ends_in_match)
        run_remaining(s->rest, s->text + s->start, s->end - s->start, s->is_first && s->start == 0);
    s->start = s->end;
}

static void take_stretch(struct splitter *s, size_t end, bool is_found) {
    const enum behavior behavior = s->step->behavior;
    const bool is_match = is_found != s->step->is_inverted;
    const bool joins = (behavior == MERGED_WITH_PREVIOUS && is_match && !s->ends_in_match) ||
                       (behavior == MERGED_WITH_NEXT && !is_match && s->ends_in_match) ||
                       (behavior == CONTIGUOUS && is_match == s->ends_in_match);
    if (!joins) end_word(s);
    s->end = end;
    s->ends_in_match = is_match;
}

static void run_remaining(struct remaining rest, const char *text, size_t size, bool is_first) {
    if (size == 0) return;
    while (rest.step != rest.end && !applies(rest.step, is_first)) rest.step++;
    if (rest.step == rest.end) {
        rest.sink(rest.context, text, size);
        return;
    }
    const struct step *step = rest.step++;
    if (step->action != STEP_SPLIT) {
        AUTO(buffer_free) struct buffer next = rewritten(step, text, size);
        run_remaining(rest, next.bytes, next.size, is_first);
        return;
    }
    struct splitter splitter = {step, rest, text, .is_first = is_first};
    AUTO(search_end) struct search search = search_begin(step, text, size);
    while (search_next(&search)) {
        if (search.start > splitter.end) take_stretch(&splitter, search.start, false);
        take_stretch(&splitter, search.end, true);
    }
    if (size > splitter.end) take_stretch(&splitter, size, false);
    end_word(&splitter);
}

void steps_split(const struct steps *steps, const char *text, size_t size, bool is_first,
                 word_sink *sink, void *context) {
    const struct step *end = steps->count ? steps->items + steps->count : steps->items;
    run_remaining((struct remaining){steps->items, end, sink, context}, text, size, is_first);
}

/* ---- Decoding ---- */

/* A run of byte tokens that is not UTF-8 as a whole gives a U+FFFD for each. */
static void end_byte_run(struct string_list *out, struct buffer *bytes) {
    if (!bytes->size) return;
    AUTO(buffer_free) struct buffer text = {0};
    if (utf8_is_valid(bytes->bytes, bytes->size))
        bytes_to_text(&text, bytes->bytes, bytes->size, "");
    else
        for (size_t i = 0; i < bytes->size; i++) buffer_printf(&text, REPLACEMENT_CHARACTER);
    string_list_add(out, buffer_text(&text));
    buffer_clear(bytes);
}

static void join_tokens(struct string_list *tokens, enum action action) {
    struct string_list out = {0};
    AUTO(buffer_free) struct buffer bytes = {0}, text = {0};
    for (size_t i = 0; i < tokens->count; i++) {
        const char *token = tokens->items[i];
        if (action == STEP_FUSE) {
            buffer_append(&bytes, token, strlen(token));
        } else if (action == STEP_READ_BYTES) {
            bytes_read(&bytes, token);
        } else if (bytes_of_piece(token) >= 0) {
            buffer_append(&bytes, &(unsigned char){(unsigned char)bytes_of_piece(token)}, 1);
        } else {
            end_byte_run(&out, &bytes);
            string_list_add(&out, token);
        }
    }
    if (action == STEP_BYTE_FALLBACK) {
        end_byte_run(&out, &bytes);
    } else {
        bytes_to_text(&text, bytes.bytes, bytes.size, REPLACEMENT_CHARACTER);
        string_list_add(&out, buffer_text(&text));
    }
    string_list_free(tokens);
    *tokens = out;
}

void steps_decode(const struct steps *steps, struct buffer *text, struct string_list *tokens) {
    for (size_t s = 0; s < steps->count; s++) {
        const struct step *step = &steps->items[s];
        if (step->action != STEP_REPLACE) join_tokens(tokens, step->action);
        for (size_t i = 0; step->action == STEP_REPLACE && i < tokens->count; i++) {
            if (!applies(step, i == 0)) continue;
            AUTO_FREE char *old = tokens->items[i];
            tokens->items[i] = rewritten(step, old, strlen(old)).bytes;
        }
    }
    for (size_t i = 0; i < tokens->count; i++) buffer_printf(text, "%s", tokens->items[i]);
}
