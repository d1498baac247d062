#include "report/parts.h"

#include "base/utf8.h"

#include <string.h>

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
