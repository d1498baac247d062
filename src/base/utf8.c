#include "base/utf8.h"

#include <string.h>
#include <utf8proc.h>

/* The bytes of the first character, or a negative number if there is none. */
static utf8proc_ssize_t decode(int32_t *code, const char *text, size_t size) {
    *code = (unsigned char)*text;
    return *code < 0x80 ? 1 : utf8proc_iterate((const uint8_t *)text, (utf8proc_ssize_t)size, code);
}

size_t utf8_valid_size(const char *text, size_t size) {
    if (utf8_is_ascii(text, size)) return size;
    size_t at = 0;
    int32_t code;
    for (utf8proc_ssize_t length; at < size && (length = decode(&code, text + at, size - at)) > 0;)
        at += (size_t)length;
    return at;
}

bool utf8_is_valid(const char *text, size_t size) { return utf8_valid_size(text, size) == size; }

bool utf8_is_ascii(const char *text, size_t size) {
    unsigned char all = 0;
    for (size_t i = 0; i < size; i++) all |= (unsigned char)text[i];
    return all < 0x80;
}

int32_t utf8_take(const char **text) {
    int32_t code;
    const utf8proc_ssize_t length = decode(&code, *text, strnlen(*text, 4));
    *text += length > 0 ? length : 1;
    return length > 0 ? code : 0xfffd;
}

void utf8_append(struct buffer *text, int32_t code) {
    uint8_t bytes[4];
    buffer_append(text, bytes, (size_t)utf8proc_encode_char(code, bytes));
}

bool utf8_ends_line(int32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}
