#include "base/charset.h"

#include "base/memory.h"
#include "base/utf8.h"

#include <errno.h>
#include <string.h>

const char *charset_of_mark(const char *bytes, size_t size) {
    static const struct {
        const char *name, *mark;
        size_t size;
    } marks[] = {{"UTF-8", "\xef\xbb\xbf", 3},
                 {"UTF-32LE", "\xff\xfe\0\0", 4},
                 {"UTF-32BE", "\0\0\xfe\xff", 4},
                 {"UTF-16LE", "\xff\xfe", 2},
                 {"UTF-16BE", "\xfe\xff", 2}};
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (size >= marks[i].size && memcmp(bytes, marks[i].mark, marks[i].size) == 0)
            return marks[i].name;
    return NULL;
}

bool charset_open(iconv_t *out, const char *name) {
    if (strchr(name, '/')) return false; /* "//IGNORE" would drop bytes. */
    *out = iconv_open("UTF-8", name);
    return (intptr_t)*out != -1;
}

/* Returns iconv's errno, or 0. With no `bytes`, gives up a letter that waited for an accent. */
static int convert(iconv_t converter, struct buffer *text, char **bytes, size_t *size) {
    int error;
    do {
        const size_t wanted = text->size + 2 * *size + 32;
        text->bytes = memory_reserve(text->bytes, &text->capacity, wanted, 1);
        char *to = text->bytes + text->size;
        size_t room = text->capacity - text->size - 1;
        error = iconv(converter, bytes, size, &to, &room) == (size_t)-1 ? errno : 0;
        text->size = (size_t)(to - text->bytes);
        *to = '\0';
    } while (error == E2BIG);
    return error;
}

bool charset_decode(iconv_t converter, struct buffer *text, char **bytes, size_t *size,
                    bool is_end) {
    const size_t start = text->size;
    int error = convert(converter, text, bytes, size);
    if (!error && is_end) error = convert(converter, text, NULL, size);
    /* glibc lets code points above U+10FFFF through. */
    const size_t valid = start + utf8_valid_size(text->bytes + start, text->size - start);
    if (valid < text->size) error = EILSEQ;
    text->bytes[text->size = valid] = '\0';
    return !error || (error == EINVAL && !is_end);
}
