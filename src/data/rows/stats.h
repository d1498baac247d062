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
/* Counts the rows that a file gave, under any name for it. */
void stats_add_rows(struct stats *stats, const char *file, int64_t rows);
int64_t stats_rows(const struct stats *stats, const char *file);
/* Keeps a file's SHA-256 likewise. It is NULL if there is none. */
void stats_add_digest(struct stats *stats, const char *file, const char *digest);
const char *stats_digest(const struct stats *stats, const char *file);
void stats_merge(struct stats *stats, const struct stats *part);
void stats_free(struct stats *stats);
/* Appends it as one line of JSON, which stats_merge_text adds back; false if it cannot. */
void stats_write(const struct stats *stats, struct buffer *text);
bool stats_merge_text(struct stats *stats, const char *text, size_t size);

/* The length, before truncation, that `fraction` of the texts do not pass; 0 gives the shortest. */
int32_t stats_length(const struct stats *stats, enum stats_side side, double fraction);
/* The share of all tokens that lie past the first `limit` of their text. */
double stats_share_beyond(const struct stats *stats, enum stats_side side, int64_t limit);
int64_t stats_truncated(const struct stats *stats, enum stats_side side);

enum stats_trait {
    STATS_LOSSY,
    STATS_ENDS_EARLY,     /* It spells the end token, and goes on. */
    STATS_UNTIDY,         /* The clean-up of spaces would change it. */
    STATS_COMMONEST_LOSS, /* It loses the one character that most targets lose. */
};
/* The share of the targets that have the trait, from 0 to 1. */
double stats_target_share(const struct stats *stats, enum stats_trait trait);
/* Appends those of the `most` commonest characters lost in targets that the list lacks. */
void stats_list_target_losses(const struct stats *stats, struct string_list *characters,
                              size_t most);
/* Appends the ids in targets for which tokenizer_is_marker holds. */
void stats_list_markers(const struct stats *stats, const struct tokenizer *tokenizer,
                        struct token_list *ids);
/* A lost character as messages show it. */
struct short_text stats_character_name(const char *character);

/* Logs the notes on these files. */
void stats_log_notes(const struct stats *stats, const struct string_list *paths);
/* Logs the lengths, and warns of what was lost. */
void stats_log_lengths(const struct stats *stats, enum stats_side side);
void stats_warn(const struct stats *stats, enum stats_side side, const char *limit_key,
                int64_t limit);
