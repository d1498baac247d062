#include "data/rows/cleaning.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/utf8.h"

#include <string.h>
#include <utf8proc.h>

static const struct {
    const char *name;
    int32_t code;
} entities[] = {{"&amp;", '&'},      {"&lt;", '<'},       {"&gt;", '>'},       {"&quot;", '"'},
                {"&apos;", '\''},    {"&nbsp;", 0xa0},    {"&ndash;", 0x2013}, {"&mdash;", 0x2014},
                {"&lsquo;", 0x2018}, {"&rsquo;", 0x2019}, {"&ldquo;", 0x201c}, {"&rdquo;", 0x201d},
                {"&hellip;", 0x2026}};

/* HTML gives control characters' numbers other meanings, so those stay as they are written. */
static bool take_number(int32_t *code, const char **text) {
    if (!string_starts_with(*text, "&#")) return false;
    const bool is_hexadecimal = (*text)[2] == 'x' || (*text)[2] == 'X';
    const char *digits = *text + 2 + is_hexadecimal;
    const size_t count = strspn(digits, is_hexadecimal ? "0123456789abcdefABCDEF" : "0123456789");
    if (count == 0 || count > 7) return false;
    *code = (int32_t)strtol(digits, NULL, is_hexadecimal ? 16 : 10);
    if (!utf8proc_codepoint_valid(*code) ||
        (utf8proc_category(*code) == UTF8PROC_CATEGORY_CC && *code != '\n' && *code != '\t'))
        return false;
    *text = digits + count + (digits[count] == ';');
    return true;
}

static int32_t take_unescaped(const char **text) {
    int32_t code;
    if (take_number(&code, text)) return code;
    for (size_t i = 0; **text == '&' && i < COUNT_OF(entities); i++) {
        if (!string_starts_with(*text, entities[i].name)) continue;
        *text += strlen(entities[i].name);
        return entities[i].code;
    }
    return utf8_take(text);
}

static char *unescaped(const char *text) {
    struct buffer plain = {0};
    while (*text) utf8_append(&plain, take_unescaped(&text));
    return plain.bytes ? plain.bytes : string_copy("");
}

static bool is_space(int32_t code) {
    const utf8proc_property_t *property = utf8proc_get_property(code);
    return property->category == UTF8PROC_CATEGORY_ZS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_B ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

static bool has_case(int32_t code) { return utf8proc_tolower(code) != utf8proc_toupper(code); }

/* A sigma has another form at a word's end, and a dotted I keeps its dot. */
static void append_lowered(struct buffer *out, int32_t before, int32_t code, const char *rest) {
    enum { SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2, DOTTED_I = 0x130, DOT_ABOVE = 0x307 };
    const bool is_final =
        code == SIGMA && has_case(before) && !(*rest && has_case(utf8_take(&rest)));
    utf8_append(out, is_final ? FINAL_SIGMA : utf8proc_tolower(code));
    if (code == DOTTED_I) utf8_append(out, DOT_ABOVE);
}

char *cleaning_apply(struct cleaning cleaning, const char *text) {
    AUTO_FREE char *once = cleaning.unescapes_html ? unescaped(text) : NULL;
    AUTO_FREE char *twice = once ? unescaped(once) : NULL;
    if (twice) text = twice;
    if (!cleaning.collapses_spaces && !cleaning.strips && !cleaning.lowers_case)
        return string_copy(text);
    struct buffer out = {0};
    size_t before_last_spaces = 0;
    for (int32_t before = 0, code; *text; before = code) {
        code = utf8_take(&text);
        if (!is_space(code)) {
            if (cleaning.lowers_case)
                append_lowered(&out, before, code, text);
            else
                utf8_append(&out, code);
            before_last_spaces = out.size;
        } else if ((out.size || !cleaning.strips) &&
                   !(cleaning.collapses_spaces && is_space(before))) {
            utf8_append(&out, cleaning.collapses_spaces ? ' ' : code);
        }
    }
    if (!out.bytes) return string_copy("");
    if (cleaning.strips) out.bytes[before_last_spaces] = '\0';
    return out.bytes;
}

bool cleaning_left_entity(const char *text) {
    static const char in_names[] =
        "#0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    for (const char *at = text; (at = strchr(at, '&'));) {
        const size_t length = strspn(++at, in_names);
        if (length > 1 && at[length] == ';') return true;
    }
    return false;
}
