/* protobuf.h: the wire format of protocol buffers, whose fields are known by their numbers. */
#pragma once
#include "base/strings.h"

#include <stdint.h>

struct span {
    const char *bytes;
    size_t size;
};

struct protobuf_field {
    uint64_t number;
    bool is_varint;
    uint64_t value;   /* Of a varint. */
    struct span body; /* Of the other types. */
};

/* Reads the field at the start of `rest`, and moves past it. False if it is damaged. */
bool protobuf_take(struct span *rest, struct protobuf_field *field);
/* The same for a bare number, as in a packed list. */
bool protobuf_take_varint(struct span *rest, uint64_t *value);

/* Each appends one field. */
void protobuf_put_integer(struct buffer *out, uint64_t number, uint64_t value);
void protobuf_put_float(struct buffer *out, uint64_t number, float value);
void protobuf_put_double(struct buffer *out, uint64_t number, double value);
void protobuf_put_bytes(struct buffer *out, uint64_t number, const char *bytes, size_t size);
void protobuf_put_string(struct buffer *out, uint64_t number, const char *text);
/* Frees `message`. */
void protobuf_put_message(struct buffer *out, uint64_t number, struct buffer *message);
