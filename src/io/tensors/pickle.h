/* pickle.h: Python's pickles as plain data. A call is recorded, and never made. */
#pragma once
#include "base/status.h"

#include <stddef.h>
#include <stdint.h>

enum pickle_kind {
    PICKLE_OTHER, /* None, a real, bytes, or an integer too long to keep. */
    PICKLE_NUMBER,
    PICKLE_TEXT,
    PICKLE_LIST,       /* Or a tuple or a set. */
    PICKLE_DICT,       /* Or an OrderedDict. Its items are keys and values in turn. */
    PICKLE_GLOBAL,     /* Its text is "module.name". */
    PICKLE_CALL,       /* Its items are a function and a list of arguments. */
    PICKLE_PERSISTENT, /* Its item names something that is stored outside the pickle. */
};

/* Values may share items, and even hold themselves. */
struct pickle_value {
    enum pickle_kind kind;
    int64_t number;
    char *text;
    struct pickle_value **items;
    size_t count, capacity;
};

/* Start a reader with only its bytes and their size. */
struct pickle_reader {
    const char *bytes;
    size_t size, at;
    struct pickle_value values; /* A list of all that were read. */
};

/* Reads the next pickle. Its values last until the reader is freed. */
status pickle_read(const struct pickle_value **root, struct pickle_reader *reader);
void pickle_reader_free(struct pickle_reader *reader);

/* An item if there is one and it is of this kind, else NULL. `value` may be NULL. */
const struct pickle_value *pickle_item(const struct pickle_value *value, size_t index,
                                       enum pickle_kind kind);
