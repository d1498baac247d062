#include "io/table/kinds.h"

#include "base/files.h"
#include "base/memory.h"
#include "base/model_json.h"

#include <fnmatch.h>
#include <string.h>
#include <strings.h>

static const struct {
    const char *extension;
    enum table_kind kind;
} readable[] = {
    {".csv", TABLE_CSV},
    {".tsv", TABLE_TSV},
    {".tab", TABLE_TSV},
    {".json", TABLE_JSON},
    {".jsonl", TABLE_JSON_LINES},
    {".ndjson", TABLE_JSON_LINES},
    {".txt", TABLE_TEXT},
    {".parquet", TABLE_PARQUET},
    {".parq", TABLE_PARQUET},
    {".pq", TABLE_PARQUET},
    {".arrow", TABLE_ARROW},
    {".arrows", TABLE_ARROW},
    {".feather", TABLE_ARROW},
    {".ftr", TABLE_ARROW},
    {".ipc", TABLE_ARROW},
    {".tfrecord", TABLE_TFRECORD},
    {".tfrecords", TABLE_TFRECORD},
    {".tfrec", TABLE_TFRECORD},
    {".tf_record", TABLE_TFRECORD},
    {".record", TABLE_TFRECORD},
    {".fasta", TABLE_FASTA},
    {".fa", TABLE_FASTA},
    {".faa", TABLE_FASTA},
    {".fas", TABLE_FASTA},
    {".fsa", TABLE_FASTA},
    {".pep", TABLE_FASTA},
};

static const struct {
    const char *name, *magic, *extension;
    enum table_kind kind;
} binary[] = {
    {"a Parquet file", "PAR1\x15", ".parquet", TABLE_PARQUET},
    {"an Arrow stream", "\xff\xff\xff\xff", ".arrow", TABLE_ARROW},
    {"an Arrow (Feather) file", "ARROW1", ".arrow", TABLE_ARROW},
};

/* Parquet's compression is inside the file, but pandas' manual puts it at the end of the name. */
static const char *const compressions[] = {".gz", ".zst", ".gzip", ".zstd", ".snappy"};

static const struct foreign_format {
    const char *name, *extensions[2], *magics[2], *conversion;
} foreign[] = {
    {"an ArrayRecord or Riegeli file",
     {".array_record", ".riegeli"},
     {NULL},
     "tfds build NAME --file_format=tfrecord"},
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

/* The length of the name without what may follow the format's extension. */
static size_t length_with_extension(const char *name) {
    size_t length = strlen(name);
    cut_shard_number(name, &length);
    for (size_t i = 0; i < COUNT_OF(compressions); i++) cut_suffix(name, &length, compressions[i]);
    cut_shard_number(name, &length);
    return length;
}

static const struct foreign_format *cut_foreign(const char *name, size_t *length) {
    for (size_t i = 0; i < COUNT_OF(foreign); i++)
        for (size_t j = 0; j < COUNT_OF(foreign[i].extensions); j++)
            if (cut_suffix(name, length, foreign[i].extensions[j])) return &foreign[i];
    return NULL;
}

static bool cut_readable(enum table_kind *kind, const char *name, size_t *length) {
    for (size_t i = 0; i < COUNT_OF(readable); i++) {
        *kind = readable[i].kind;
        if (cut_suffix(name, length, readable[i].extension)) return true;
    }
    return false;
}

size_t table_stem_length(const char *name) {
    size_t length = length_with_extension(name);
    enum table_kind kind;
    return cut_readable(&kind, name, &length) || cut_foreign(name, &length) ? length : strlen(name);
}

bool table_name_is_shard(const char *name) {
    return !strchr(name, '.') && fnmatch("*[0-9]-of-*[0-9]", name, 0) == 0;
}

status table_kind_of(enum table_kind *out, const char *path) {
    const char *name = path_name(path);
    size_t length = length_with_extension(name);
    if (cut_readable(out, name, &length)) return OK;
    *out = TABLE_TFRECORD;
    if (table_name_is_shard(name)) return OK;
    const struct foreign_format *format = cut_foreign(name, &length);
    if (format) return refuse_foreign(path, format);
    return fail(STATUS_BAD_INPUT,
                "%s: cannot tell the format from this name. End it in .csv, .tsv, .jsonl, .json, "
                ".txt or .fasta, then .gz or .zst if it is compressed; or in .parquet, .arrow or "
                ".tfrecord. "
                "Files of parallel lines may have any "
                "name: write train = { source_text = \"train.en\", target_text = \"train.de\" }, "
                "or join them into a .tsv file with paste.",
                path);
}

static bool opens_with(const char *start, size_t size, const char *magic) {
    return magic && size >= strlen(magic) && memcmp(start, magic, strlen(magic)) == 0;
}

status table_refuse_binary(const char *path, const char *start, size_t size) {
    return table_refuse_other_kind(path, TABLE_TEXT, start, size);
}

status table_refuse_other_kind(const char *path, enum table_kind kind, const char *start,
                               size_t size) {
    for (size_t i = 0; i < COUNT_OF(binary); i++)
        if (binary[i].kind != kind && opens_with(start, size, binary[i].magic))
            return fail(STATUS_BAD_INPUT, "%s: is %s. End its name in %s.", path, binary[i].name,
                        binary[i].extension);
    if ((kind == TABLE_PARQUET || kind == TABLE_ARROW) &&
        (opens_with(start, size, "\x1f\x8b") || opens_with(start, size, "\x28\xb5\x2f\xfd")))
        return fail(STATUS_BAD_INPUT,
                    "%s: is compressed as a whole, which this format does not allow. Unpack it "
                    "with gunzip or unzstd.",
                    path);
    for (size_t i = 0; i < COUNT_OF(foreign); i++)
        for (size_t j = 0; j < COUNT_OF(foreign[i].magics); j++)
            if (opens_with(start, size, foreign[i].magics[j]))
                return refuse_foreign(path, &foreign[i]);
    return refuse_lfs_pointer(start, size, path);
}
