/* stats.h: counts what tokenizing did to the rows, and reports it. Its size does not grow with
 * the rows, and surveys of parts add up to that of the whole. */
#pragma once
#include "tokenizer/tokenizer.h"

enum survey_side { SURVEY_SOURCE, SURVEY_TARGET, SURVEY_SIDES };

/* Zeroed, it has counted nothing. */
struct survey {
    struct json_t *counts;
};

/* `ids` are the text's tokens, before any were cut off. */
void survey_add(struct survey *survey, enum survey_side side, const struct tokenizer *tokenizer,
                const char *text, const int32_t *ids, size_t length, bool is_truncated);
/* Keeps what the reader noted about a file. It goes by number, since a copy has another name. */
void survey_add_notes(struct survey *survey, size_t file, const struct string_list *notes);
void survey_merge(struct survey *survey, const struct survey *part);
void survey_free(struct survey *survey);
/* Appends it as one line of JSON, which survey_merge_text adds back; false if it cannot. */
void survey_write(const struct survey *survey, struct buffer *text);
bool survey_merge_text(struct survey *survey, const char *text, size_t size);

/* The length, before truncation, that `fraction` of the texts do not pass; 0 gives the shortest. */
int32_t survey_length(const struct survey *survey, enum survey_side side, double fraction);
int64_t survey_truncated(const struct survey *survey, enum survey_side side);
/* Logs the notes on these files. */
void survey_log_notes(const struct survey *survey, const struct string_list *paths);
/* Logs the lengths, and warns of what was lost. */
void survey_log_lengths(const struct survey *survey, enum survey_side side);
void survey_warn(const struct survey *survey, enum survey_side side, const char *limit_key,
                 int64_t limit);
