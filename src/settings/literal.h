/* literal.h: a TOML value as it was written, and the shim over toml++ that parses one. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum literal_kind {
    LITERAL_INTEGER,
    LITERAL_REAL,
    LITERAL_BOOLEAN,
    LITERAL_STRING,
    LITERAL_DATE,
    LITERAL_LIST,
    LITERAL_TABLE,
};

struct literal {
    enum literal_kind kind;
    int line;
    char *key;       /* Of a table's item. */
    int64_t integer; /* Or a boolean. */
    double real;     /* Set for an integer too. */
    char *string;
    bool holds_nul;        /* So `string` is not all of it. */
    struct literal *items; /* Of a list or a table, in the file's order. */
    size_t count;
};

struct syntax_error {
    int line;
    char description[256];
};

/* Parses a UTF-8 document into a table, or returns false and fills in `error`. */
bool literal_parse(struct literal *table, const char *text, struct syntax_error *error);
/* Frees what the literal holds, and zeroes it. */
void literal_free(struct literal *literal);
