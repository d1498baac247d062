#include "io/table/binary.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/model_json.h"
#include "io/arrow/arrow.h"
#include "io/table/columns.h"
#include "io/table/labels.h"
#include "io/table/notes.h"
#include "io/tfrecord/example.h"
#include "io/tfrecord/records.h"
#include "io/tfrecord/tfds.h"

#include <fcntl.h>
#include <inttypes.h>
#include <xxhash.h>

/* The hub keeps a pair of languages in this struct. TFDS has them at the top of the row. */
static const char translation[] = "translation";

struct binary {
    const struct arrow_shim *shim;
    struct arrow_file *arrow;
    struct tfrecords *records;
    struct tfds_shard tfds;
    json_t *labels;
    bool holds_examples; /* A TFRecord file, or TFDS's Parquet, whose one column holds them. */
    bool needs_translation;
    json_t *needed; /* For each feature seen so far, whether to read it. */
};

static status check_start(const struct table_file *file) {
    AUTO_CLOSE const int descriptor = open(file->path, O_RDONLY | O_CLOEXEC);
    char start[64];
    const ssize_t size = descriptor < 0 ? -1 : read(descriptor, start, sizeof start);
    if (size < 0) return fail_errno("%s: cannot read it", file->path);
    return table_refuse_other_kind(file->path, file->kind, start, (size_t)size);
}

static status open_arrow(struct binary *self, struct table_file *file) {
    TRY(arrow_load(&self->shim, file->path));
    const struct arrow_request request = {file->path, file->kind == TABLE_PARQUET, file->slice,
                                          TABLE_ROW_LIMIT, TABLE_DEPTH_LIMIT};
    TRY(self->shim->open(&self->arrow, &request));
    json_t *columns = self->shim->columns(self->arrow);
    self->holds_examples = self->tfds.is_in_folder && json_object_size(columns) == 1 &&
                           json_object_get(columns, "data");
    /* pandas saves a frame that was made from no rows with no columns either. */
    if (self->holds_examples || json_object_size(columns) == 0) return OK;
    self->labels = labels_of_datasets(self->shim->metadata(self->arrow, "huggingface"));
    return columns_choose(file, columns);
}

status binary_open(struct binary **out, struct table_file *file) {
    struct binary *self = *out = memory_new(1, sizeof *self);
    TRY(check_start(file));
    TRY(tfds_describe(&self->tfds, file->path));
    self->holds_examples = file->kind == TABLE_TFRECORD;
    if (self->holds_examples)
        self->records = tfrecords_open(file->path, TABLE_DOCUMENT_LIMIT);
    else
        TRY(open_arrow(self, file));
    if (!self->holds_examples) return OK;
    file->records = NULL; /* It is meant for other files: an example holds no rows. */
    self->needs_translation = columns_need_feature(file, translation);
    self->needed = json_object();
    return OK;
}

void binary_close(struct binary *self) {
    if (!self) return;
    if (self->shim) self->shim->close(self->arrow);
    tfrecords_close(self->records);
    tfds_shard_free(&self->tfds);
    json_decref(self->labels);
    json_decref(self->needed);
    free(self);
}

static bool wants_feature(void *context, const char *name) {
    const struct table_file *file = context;
    const struct binary *self = file->binary;
    const json_t *known = json_object_get(self->needed, name);
    if (known) return json_is_true(known);
    const bool is_needed = self->needs_translation || columns_need_feature(file, name);
    if (json_object_size(self->needed) < TABLE_COLUMN_LIMIT)
        json_object_set_new(self->needed, name, json_boolean(is_needed));
    return is_needed;
}

static status decode(struct table_file *file, json_t **row, struct span example) {
    const struct binary *self = file->binary;
    *row = json_object();
    const status decoded =
        example_decode(*row, example, (struct example_choice){wants_feature, file});
    if (decoded.code != STATUS_OK)
        return table_refuse(file->path, file->row_line, "%s", decoded.message);
    TRY(labels_apply(file, *row, self->tfds.labels));
    example_nest(*row);
    if (self->needs_translation && !json_object_get(*row, translation))
        json_object_set_new(*row, translation, json_copy(*row));
    return OK;
}

static status next_record(struct table_file *file, json_t **row) {
    const struct binary *self = file->binary;
    struct span record;
    TRY(tfrecords_next(self->records, &record));
    if (record.bytes) {
        file->row_line++;
        return decode(file, row, record);
    }
    if (self->tfds.rows < 0 || self->tfds.rows == file->row_line) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: the file is damaged or cut short (it has %" PRId64 " records, and "
                "dataset_info.json lists %" PRId64 "). Copy or download it again.",
                file->path, file->row_line, self->tfds.rows);
}

status binary_next(struct table_file *file, json_t **row) {
    const struct binary *self = file->binary;
    json_decref(*row);
    *row = NULL;
    if (self->records) return next_record(file, row);
    TRY(self->shim->next(self->arrow, row, &file->row_line));
    if (!*row) return OK;
    if (!self->holds_examples) return labels_apply(file, *row, self->labels);
    json_auto_t *stored = *row;
    const json_t *data = json_object_get(stored, "data");
    return decode(file, row, (struct span){json_string_value(data), json_string_length(data)});
}

status binary_hash_labels(uint64_t *hash, const char *path) {
    AUTO(tfds_shard_free) struct tfds_shard shard;
    TRY(tfds_describe(&shard, path));
    AUTO_FREE char *text = json_dumps(shard.labels, JSON_SORT_KEYS);
    if (text) *hash = XXH3_64bits_withSeed(text, strlen(text), *hash);
    return OK;
}
