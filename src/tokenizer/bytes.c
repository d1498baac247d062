/* The two ways in which pieces spell bytes, and bytes as text. */
#include "tokenizer/parts.h"

#include "base/utf8.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* Bytes that are not printable take the code points from 256 on: 0 to 32, 127 to 160, and 173. */
static int32_t point_of(unsigned char byte) {
    if (byte <= 32) return 256 + byte;
    if (byte >= 127 && byte <= 160) return 289 + byte - 127;
    return byte == 173 ? 323 : byte;
}

static int byte_of(int32_t point) {
    int byte = point;
    if (point >= 256) byte = point < 289 ? point - 256 : point < 323 ? point - 289 + 127 : 173;
    return point_of((unsigned char)byte) == point ? byte : -1;
}

void bytes_spell(struct buffer *piece, const char *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) utf8_append(piece, point_of((unsigned char)bytes[i]));
}

void bytes_read(struct buffer *bytes, const char *piece) {
    const size_t start = bytes->size;
    for (const char *at = piece; *at;) {
        const int byte = byte_of(utf8_take(&at));
        if (byte < 0) {
            bytes->size = start;
            buffer_append(bytes, piece, strlen(piece));
            return;
        }
        buffer_append(bytes, &(unsigned char){(unsigned char)byte}, 1);
    }
}

int bytes_of_piece(const char *piece) {
    const bool is_byte = string_starts_with(piece, "<0x") &&
                         strspn(piece + 3, "0123456789ABCDEF") == 2 && strcmp(piece + 5, ">") == 0;
    return is_byte ? (int)strtol(piece + 3, NULL, 16) : -1;
}

/* How many of the bytes at `text`, which are no character, could still have begun one. */
static size_t broken_size(const char *text, size_t available) {
    size_t size = 1;
    for (; size < 3 && size < available; size++) {
        utf8proc_uint8_t completed[4] = {0x80, 0x80, 0x80, 0x80};
        utf8proc_int32_t point;
        memcpy(completed, text, size + 1);
        if (utf8proc_iterate(completed, sizeof completed, &point) < 0) break;
    }
    return size;
}

void bytes_to_text(struct buffer *text, const char *bytes, size_t count, const char *replacement) {
    for (size_t at = 0, size; at < count; at += size) {
        utf8proc_int32_t point;
        const utf8proc_ssize_t length = utf8proc_iterate((const utf8proc_uint8_t *)bytes + at,
                                                         (utf8proc_ssize_t)(count - at), &point);
        size = length < 0 ? broken_size(bytes + at, count - at) : (size_t)length;
        if (length < 0)
            buffer_append(text, replacement, strlen(replacement));
        else if (point != 0)
            buffer_append(text, bytes + at, size);
    }
}
