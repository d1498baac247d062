#include "base/protobuf.h"

#include <string.h>

enum wire_type { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 };

bool protobuf_take_varint(struct span *rest, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && rest->size; shift += 7) {
        const unsigned char byte = (unsigned char)*rest->bytes++;
        rest->size--;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return true;
    }
    return false;
}

bool protobuf_take(struct span *rest, struct protobuf_field *field) {
    uint64_t key, size = 0;
    if (!protobuf_take_varint(rest, &key)) return false;
    *field = (struct protobuf_field){
        .number = key >> 3, .is_varint = (key & 7) == WIRE_VARINT, .body = {"", 0}};
    switch (key & 7) {
    case WIRE_VARINT: return protobuf_take_varint(rest, &field->value);
    case WIRE_FIXED64: size = 8; break;
    case WIRE_FIXED32: size = 4; break;
    case WIRE_BYTES:
        if (!protobuf_take_varint(rest, &size)) return false;
        break;
    default: return false;
    }
    if (size > rest->size) return false;
    field->body = (struct span){rest->bytes, size};
    *rest = (struct span){rest->bytes + size, rest->size - size};
    return true;
}

static void put_varint(struct buffer *out, uint64_t value) {
    do {
        const unsigned char byte = (unsigned char)((value & 0x7f) | (value > 0x7f ? 0x80 : 0));
        buffer_append(out, &byte, 1);
    } while (value >>= 7);
}

void protobuf_put_integer(struct buffer *out, uint64_t number, uint64_t value) {
    put_varint(out, number << 3 | WIRE_VARINT);
    put_varint(out, value);
}

void protobuf_put_float(struct buffer *out, uint64_t number, float value) {
    put_varint(out, number << 3 | WIRE_FIXED32);
    buffer_append(out, &value, sizeof value);
}

void protobuf_put_double(struct buffer *out, uint64_t number, double value) {
    put_varint(out, number << 3 | WIRE_FIXED64);
    buffer_append(out, &value, sizeof value);
}

void protobuf_put_bytes(struct buffer *out, uint64_t number, const char *bytes, size_t size) {
    put_varint(out, number << 3 | WIRE_BYTES);
    put_varint(out, size);
    buffer_append(out, bytes, size);
}

void protobuf_put_string(struct buffer *out, uint64_t number, const char *text) {
    protobuf_put_bytes(out, number, text, strlen(text));
}

void protobuf_put_message(struct buffer *out, uint64_t number, struct buffer *message) {
    protobuf_put_bytes(out, number, message->bytes, message->size);
    buffer_free(message);
}
