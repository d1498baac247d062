#include "data/rows/rows.h"

#include "base/auto.h"
#include "base/memory.h"
#include "data/rows/cleaning.h"
#include "grid/compare.h"
#include "io/table/listing.h"
#include "io/table/notes.h"
#include "io/table/template.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

status rows_open(struct rows *rows, struct row_format format, const struct data_files *files,
                 bool with_targets, char *const *columns, size_t column_count) {
    const struct string_list *choices =
        with_targets || format.needs_choices ? format.choices : NULL;
    const size_t entries = choices ? choices->count : 0;
    const struct row_format contrastive =
        with_targets && format.negatives ? format : (struct row_format){0};
    const size_t negatives = contrastive.negatives ? format.negatives->count : 0;
    const char **patterns = memory_new(2 + negatives + entries + column_count, sizeof *patterns);
    size_t count = 0;
    patterns[count++] = format.source;
    if (with_targets) patterns[count++] = format.target;
    for (size_t i = 0; i < negatives; i++) patterns[count++] = format.negatives->items[i];
    for (size_t i = 0; i < entries; i++)
        if (choices_is_pattern(choices, i)) patterns[count++] = choices->items[i];
    for (size_t i = 0; i < column_count; i++) patterns[count++] = columns[i];
    *rows = (struct rows){
        .request = {.files = files,
                    .setting = format.setting,
                    .slice = format.slice,
                    .records = format.records,
                    .encoding = format.encoding,
                    .columns = format.columns,
                    .keeps_blank_rows = format.keeps_blank_rows,
                    .run = format.run,
                    .patterns = patterns,
                    .pattern_count = count,
                    .strict_count = count - column_count},
        .held_below = format.held_below,
        .is_unique = format.is_unique,
        .has_targets = with_targets,
        .contrastive = contrastive,
        .choice_entries = entries ? choices : NULL,
        .columns = memory_new(column_count, sizeof *rows->columns),
        .column_count = column_count,
    };
    if (entries) rows->label_kind = choices_label_kind(choices, format.target);
    if (format.truncate) pattern_find_field(format.source, format.truncate, &rows->truncated_field);
    return table_open(&rows->table, &rows->request);
}

uint64_t rows_source_hash(const struct rows *rows) {
    return XXH3_64bits(rows->sources.items[0], strlen(rows->sources.items[0]));
}

/* A saved row is this, its file's path, and its lists of texts, each after its count. */
struct saved_head {
    int64_t line;
    struct range field;
};

static void save_list(struct buffer *saved, const struct string_list *texts) {
    buffer_append(saved, &texts->count, sizeof texts->count);
    for (size_t i = 0; i < texts->count; i++)
        buffer_append(saved, texts->items[i], strlen(texts->items[i]) + 1);
}

void rows_save(struct buffer *saved, const struct rows *rows) {
    const struct saved_head head = {rows->place.line, rows->field};
    buffer_append(saved, &head, sizeof head);
    buffer_append(saved, rows->place.path, strlen(rows->place.path) + 1);
    save_list(saved, &rows->sources);
    save_list(saved, &rows->targets);
    save_list(saved, &rows->choices);
    for (size_t i = 0; i < rows->column_count; i++) save_list(saved, &rows->columns[i]);
}

void rows_open_saved(struct rows *rows, const struct buffer *saved, size_t column_count) {
    *rows = (struct rows){.saved = saved->bytes,
                          .saved_end = saved->bytes + saved->size,
                          .columns = memory_new(column_count, sizeof *rows->columns),
                          .column_count = column_count};
}

static void restore_list(struct string_list *texts, const char **saved) {
    size_t count;
    memcpy(&count, *saved, sizeof count);
    *saved += sizeof count;
    for (string_list_free(texts); texts->count < count; *saved += strlen(*saved) + 1)
        string_list_add(texts, *saved);
}

static bool restore_row(struct rows *rows) {
    if (rows->saved == rows->saved_end) return false;
    struct saved_head head;
    memcpy(&head, rows->saved, sizeof head);
    rows->field = head.field;
    rows->place = (struct table_place){rows->saved + sizeof head, head.line};
    rows->saved = rows->place.path + strlen(rows->place.path) + 1;
    restore_list(&rows->sources, &rows->saved);
    restore_list(&rows->targets, &rows->saved);
    restore_list(&rows->choices, &rows->saved);
    for (size_t i = 0; i < rows->column_count; i++) restore_list(&rows->columns[i], &rows->saved);
    return true;
}

static status read_choices(struct rows *rows) {
    const struct string_list *choices = rows->choice_entries;
    if (!choices_are_fixed(choices)) {
        TRY(choices_read(&rows->choices, choices, rows->table, rows->has_targets ? 2 : 1));
        choices = &rows->choices;
    }
    return choices_name_labels(&rows->targets, choices, rows->label_kind, rows->place);
}

static void add_prompt(char **text, const char *prompt, bool lowers_case) {
    AUTO_FREE char *joined = string_format("%s%s", prompt ? prompt : "", *text);
    free(*text);
    *text = cleaning_apply((struct cleaning){.lowers_case = lowers_case}, joined);
}

/* Leaves as the targets the first that was read, and then each negative. */
static status read_documents(struct rows *rows) {
    const struct row_format *format = &rows->contrastive;
    AUTO(string_list_free) struct string_list values = {0};
    while (rows->targets.count > 1) free(rows->targets.items[--rows->targets.count]);
    for (size_t i = 0; i < format->negatives->count; i++) {
        TRY(table_values(rows->table, 2 + i, &values));
        if (values.count > 1)
            return table_refuse(rows->place.path, rows->place.line,
                                "data.negatives has \"%.100s\", which gives %zu texts. Every row "
                                "needs as many, so name each, as in [\"hard[0]\", \"hard[1]\"].",
                                format->negatives->items[i], values.count);
        string_list_add(&rows->targets, values.items[0]);
    }
    for (size_t i = 0; i < rows->targets.count; i++)
        add_prompt(&rows->targets.items[i], format->document_prompt, format->lowers_case);
    return OK;
}

status rows_next(struct rows *rows, bool *more) {
    if (rows->saved) {
        *more = restore_row(rows);
        return OK;
    }
    do {
        TRY(table_next(rows->table, more));
        if (!*more) return OK;
        TRY(table_values(rows->table, 0, &rows->sources));
        if (rows->contrastive.negatives)
            add_prompt(rows->sources.items, rows->contrastive.query_prompt,
                       rows->contrastive.lowers_case);
    } while ((rows->held_below && rows_source_hash(rows) < rows->held_below) ||
             (rows->is_unique && !hash_set_add(&rows->seen, rows_source_hash(rows))));
    rows->place = table_place(rows->table);
    rows->field = table_field_span(rows->table, rows->truncated_field);
    if (rows->sources.count > 1)
        table_note(
            rows->place.path, rows->place.line,
            "data.source gives several texts, and only the first is read. To read all as one, "
            "write join(NAME) for NAME[].");
    if (rows->has_targets) TRY(table_values(rows->table, 1, &rows->targets));
    if (rows->contrastive.negatives) TRY(read_documents(rows));
    if (rows->choice_entries) TRY(read_choices(rows));
    for (size_t i = 0; i < rows->column_count; i++)
        TRY(table_values(rows->table, rows->request.strict_count + i, &rows->columns[i]));
    return OK;
}

void rows_close(struct rows *rows) {
    table_close(rows->table);
    free(rows->seen.slots);
    string_list_free(&rows->sources);
    string_list_free(&rows->targets);
    string_list_free(&rows->choices);
    for (size_t i = 0; i < rows->column_count; i++) string_list_free(&rows->columns[i]);
    free(rows->columns);
    free((void *)rows->request.patterns);
    *rows = (struct rows){0};
}

bool rows_deal_next(struct rows_deal *deal, const struct data_files *listed, struct range rank) {
    const int64_t tables = (int64_t)listing_table_count(listed);
    const int64_t table = deal->files.paths.count ? deal->table + rank.count : rank.first % tables;
    if (table >= tables) return false;
    const struct range share = {rank.first / tables,
                                tables < rank.count ? divide_up(rank.count - table, tables) : 1};
    *deal = (struct rows_deal){table, listing_table(listed, (size_t)table), .turn = share};
    if (table_kind_has_slices(listing_kind(&deal->files)))
        deal->slice = share, deal->turn = (struct range){0, 1};
    return true;
}

status rows_compare_files(const struct grid *grid, const struct data_files *files,
                          const char *key) {
    AUTO(data_files_free) struct data_files listed = {0};
    AUTO_FREE char *what = string_format("the list of files in %s", key);
    TRY(grid_agree(grid, listing_make(&listed, files, key)));
    return grid_compare_files(grid, &listed.paths, what);
}
