/* rows.h: reads files as the [data] table describes them. */
#pragma once
#include "base/hash_set.h"
#include "data/rows/choices.h"
#include "data/rows/dataset.h"
#include "grid/grid.h"
#include "io/table/table.h"

/* A table with the texts of its current row. */
struct rows {
    struct table *table;
    struct table_request request;
    const char *saved, *saved_end; /* In place of a table: the saved rows that are still to come. */
    uint64_t held_below;
    bool is_unique;
    struct hash_set seen;   /* The sources so far, if that is set. */
    size_t truncated_field; /* Its number in data.source. */
    bool has_targets;
    const struct string_list *choice_entries; /* data.choices, or NULL if they are not read. */
    enum label_kind label_kind;
    struct row_format contrastive; /* Zeroed, unless the rows are queries with their documents. */

    struct table_place place;
    struct string_list sources; /* The first one counts. */
    struct range field;         /* Its bytes that data.truncate names. */
    struct string_list targets; /* The first one is trained on; all are references. */
    struct string_list choices; /* Empty where every row has the same. */
    struct string_list *columns;
    size_t column_count;
};

/* `columns` are further patterns to read. Close `rows` whether or not this fails. */
status rows_open(struct rows *rows, struct row_format format, const struct data_files *files,
                 bool with_targets, char *const *columns, size_t column_count);
/* Gives again the rows that rows_save put in `saved`, which must outlive `rows`. */
void rows_open_saved(struct rows *rows, const struct buffer *saved, size_t column_count);
status rows_next(struct rows *rows, bool *more);
void rows_close(struct rows *rows);

/* These three are about the current row. */
static inline struct source_text rows_source(const struct rows *rows) {
    return (struct source_text){rows->sources.items[0], rows->field};
}
uint64_t rows_source_hash(const struct rows *rows);
void rows_save(struct buffer *saved, const struct rows *rows);

/* A table that falls to one rank. With fewer tables than ranks, it shares the table with others. */
struct rows_deal {
    int64_t table;
    struct data_files files;
    struct range slice; /* For row_format, if the format can start at any row. */
    struct range turn;  /* Otherwise, which of the ranks that must each parse all of it. */
};
/* Moves `deal`, which starts zeroed, to the next of the `listed` tables for number `rank.first` of
 * `rank.count`. False after the last. */
bool rows_deal_next(struct rows_deal *deal, const struct data_files *listed, struct range rank);

/* Refuses unless `files`, the value of the setting `key`, are the same for every rank. Collective
 * over all ranks. */
status rows_compare_files(const struct grid *grid, const struct data_files *files, const char *key);
