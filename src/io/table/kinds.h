/* kinds.h: tells the kind of a data file from its name and its first bytes. */
#pragma once
#include "base/status.h"

#include <stdbool.h>
#include <stddef.h>

enum table_kind {
    TABLE_CSV,
    TABLE_TSV,
    TABLE_JSON_LINES,
    TABLE_JSON,
    TABLE_TEXT,
    TABLE_PARQUET,
    TABLE_ARROW,
    TABLE_TFRECORD,
    TABLE_FASTA
};

static inline bool table_kind_is_binary(enum table_kind kind) {
    return kind == TABLE_PARQUET || kind == TABLE_ARROW || kind == TABLE_TFRECORD;
}
/* True where a reader can start at any row without reading those before it. */
static inline bool table_kind_has_slices(enum table_kind kind) { return kind == TABLE_PARQUET; }

/* By the extension, in any letter case and under a .gz or .zst. Others are refused. */
status table_kind_of(enum table_kind *out, const char *path);
/* Fails, with the remedy, when `start` opens a known binary format. */
status table_refuse_binary(const char *path, const char *start, size_t size);
/* The same, except for the format of `kind`. */
status table_refuse_other_kind(const char *path, enum table_kind kind, const char *start,
                               size_t size);

/* The length of a file's name before its format's extension, or all of it without one. */
size_t table_stem_length(const char *name);
/* True for a name such as train-00000-of-00100. With no extension, that is TFRecord. */
bool table_name_is_shard(const char *name);
