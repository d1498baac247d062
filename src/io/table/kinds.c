#include "io/table/kinds.h"

#include "base/files.h"
#include "base/memory.h"
#include "base/model_json.h"

#include <string.h>
#include <strings.h>

static const struct {
    const char *extension;
    enum table_kind kind;
} readable[] = {
    {".csv", TABLE_CSV},   {".tsv", TABLE_TSV},          {".tab", TABLE_TSV},
    {".json", TABLE_JSON}, {".jsonl", TABLE_JSON_LINES}, {".ndjson", TABLE_JSON_LINES},
    {".txt", TABLE_TEXT},
};

#define TO_JSON_LINES ".to_json('out.jsonl', orient='records', lines=True)\""

static const struct foreign_format {
    const char *name, *extensions[2], *magics[2], *conversion;
} foreign[] = {
    {"a Parquet file",
     {".parquet", ".pq"},
     {"PAR1\x15"},
     "python -c \"import pandas; pandas.read_parquet('FILE')" TO_JSON_LINES},
    {"an Arrow stream",
     {".arrow"},
     {"\xff\xff\xff\xff"},
     "python -c \"import pyarrow; pyarrow.ipc.open_stream('FILE').read_pandas()" TO_JSON_LINES},
    {"an Arrow (Feather) file",
     {".feather"},
     {"ARROW1"},
     "python -c \"import pandas; pandas.read_feather('FILE')" TO_JSON_LINES},
    {"a TFRecord file",
     {".tfrecord", ".tfrecords"},
     {NULL},
     "python -c \"import json, tensorflow as tf; [print(json.dumps({k: [b.decode() for b in "
     "v.bytes_list.value] for k, v in tf.train.Example.FromString(r.numpy()).features.feature"
     ".items()})) for r in tf.data.TFRecordDataset('FILE')]\" > out.jsonl"},
    {"an Excel workbook (xlsx or xls)",
     {".xlsx", ".xls"},
     {"PK\x03\x04", "\xd0\xcf\x11\xe0"},
     "python -c \"import pandas; pandas.read_excel('FILE', dtype=str, keep_default_na=False)"
     ".to_csv('out.csv', index=False)\""},
};

static status refuse_foreign(const char *path, const struct foreign_format *format) {
    return fail(STATUS_BAD_INPUT, "%s: is %s, which t5mpi does not read. Convert it with\n  %s",
                path, format->name, format->conversion);
}

/* Shortens `length` by the suffix, if the name has it. */
static bool cut_suffix(const char *name, size_t *length, const char *suffix) {
    const size_t size = suffix ? strlen(suffix) : 0;
    if (!size || *length < size || strncasecmp(name + *length - size, suffix, size) != 0)
        return false;
    *length -= size;
    return true;
}

/* Passes over the end of a name such as "c4.tfrecord-00001-of-01024". */
static void cut_shard_number(const char *name, size_t *length) {
    const char *dot = memrchr(name, '.', *length);
    const char *dash = dot ? memchr(dot, '-', *length - (size_t)(dot - name)) : NULL;
    if (dash && strstr(dash, "-of-")) *length = (size_t)(dash - name);
}

status table_kind_of(enum table_kind *out, const char *path) {
    const char *name = path_name(path);
    size_t length = strlen(name);
    if (!cut_suffix(name, &length, ".gz")) cut_suffix(name, &length, ".zst");
    cut_shard_number(name, &length);
    for (size_t i = 0; i < COUNT_OF(readable); i++) {
        *out = readable[i].kind;
        if (cut_suffix(name, &length, readable[i].extension)) return OK;
    }
    for (size_t i = 0; i < COUNT_OF(foreign); i++)
        for (size_t j = 0; j < COUNT_OF(foreign[i].extensions); j++)
            if (cut_suffix(name, &length, foreign[i].extensions[j]))
                return refuse_foreign(path, &foreign[i]);
    return fail(STATUS_BAD_INPUT,
                "%s: cannot tell the format from this name. End it in .csv, .tsv, .jsonl, .json or "
                ".txt, then .gz or .zst if it is compressed. Files of parallel lines may have any "
                "name: write train = { source_text = \"train.en\", target_text = \"train.de\" }, "
                "or join them into a .tsv file with paste.",
                path);
}

static bool opens_with(const char *start, size_t size, const char *magic) {
    return magic && size >= strlen(magic) && memcmp(start, magic, strlen(magic)) == 0;
}

status table_refuse_binary(const char *path, const char *start, size_t size) {
    for (size_t i = 0; i < COUNT_OF(foreign); i++)
        for (size_t j = 0; j < COUNT_OF(foreign[i].magics); j++)
            if (opens_with(start, size, foreign[i].magics[j]))
                return refuse_foreign(path, &foreign[i]);
    return refuse_lfs_pointer(start, size, path);
}
