/* stats.h: counts what tokenizing did to the rows, and reports it. Its size does not grow with
 * the rows, and the statistics of parts add up to those of the whole. */
#pragma once
#include "tokenizer/tokenizer.h"

enum stats_side { STATS_SOURCE, STATS_TARGET, STATS_SIDES };

/* Zeroed, it has counted nothing. */
struct stats {
    struct json_t *counts;
};

/* `ids` are the text's tokens, before any were cut off. */
void stats_add(struct stats *stats, enum stats_side side, const struct tokenizer *tokenizer,
               const char *text, const int32_t *ids, size_t length, bool is_truncated);
/* Counts a source that is too long even without the field of data.truncate. */
void stats_add_overflow(struct stats *stats);
/* Keeps what the reader noted about a file. It goes by number, since a copy has another name. */
void stats_add_notes(struct stats *stats, size_t file, const struct string_list *notes);
void stats_merge(struct stats *stats, const struct stats *part);
void stats_free(struct stats *stats);
/* Appends it as one line of JSON, which stats_merge_text adds back; false if it cannot. */
void stats_write(const struct stats *stats, struct buffer *text);
bool stats_merge_text(struct stats *stats, const char *text, size_t size);

/* The length, before truncation, that `fraction` of the texts do not pass; 0 gives the shortest. */
int32_t stats_length(const struct stats *stats, enum stats_side side, double fraction);
int64_t stats_truncated(const struct stats *stats, enum stats_side side);
/* Logs the notes on these files. */
void stats_log_notes(const struct stats *stats, const struct string_list *paths);
/* Logs the lengths, and warns of what was lost. */
void stats_log_lengths(const struct stats *stats, enum stats_side side);
void stats_warn(const struct stats *stats, enum stats_side side, const char *limit_key,
                int64_t limit);
