#include "report/parts.h"

#include "base/auto.h"
#include "base/utf8.h"

#include <string.h>

enum { SHOWN_BYTES = 700 };

void html_append_text(struct buffer *out, const char *text) {
    while (*text) {
        const int32_t code = utf8_take(&text);
        if (code == '\n')
            buffer_printf(out, "<br>");
        else if (code < ' ' || utf8_ends_line(code))
            utf8_append(out, ' ');
        else if (code < 0x80 && strchr("&<>\"'", code))
            buffer_printf(out, "&#%d;", code);
        else
            utf8_append(out, code);
    }
}

void html_append_brief(struct buffer *out, const char *before, const char *text,
                       const char *after) {
    if (!text) text = "";
    size_t length = strnlen(text, SHOWN_BYTES);
    while (length && ((unsigned char)text[length] & 0xc0) == 0x80) length--; /* Whole characters. */
    AUTO_FREE char *start =
        string_format("%.*s%s", (int)length, text, text[length] ? "\u2026" : "");
    buffer_printf(out, "%s", before);
    html_append_text(out, start);
    buffer_printf(out, "%s", after);
}
