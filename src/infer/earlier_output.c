#include "infer/earlier_output.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "base/stop.h"
#include "data/objective.h"
#include "data/rows/rows.h"
#include "io/table/writer.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

enum contents { OF_PREDICT, OF_SCORE, OF_RANK, OF_RUN, OF_DATA, OF_UNKNOWN };

static bool has_column(const char *header, const char *name, char separator) {
    AUTO_FREE char *cell = string_format("%c%s%c", separator, name, separator);
    return strstr(header, cell) != NULL;
}

/* A log-probability has a sign and many digits, which no likely prediction has. */
static bool is_log_probability(const char *line) {
    char *end;
    return strtod(line, &end) < 0 && *end == '\n' && end - line > 7;
}

/* A line of a TREC run, or a record that ends with its score. */
static bool is_ranked(const char *line, enum records_format format) {
    if (format == RECORDS_TEXT) return string_starts_with(line + strcspn(line, " "), " Q0 ");
    if (format != RECORDS_JSONL)
        return string_starts_with(line, "row") &&
               string_ends_with(line, format == RECORDS_CSV ? ",score\n" : "\tscore\n");
    return string_starts_with(line, "{\"row\": ") && strstr(line, ", \"score\": ") &&
           !strstr(line, "\"log_probability\": ");
}

/* Quotes within a JSON string are escaped, so no text can pass for a key. */
static enum contents judge_line(const char *line, enum records_format format, const char *column) {
    if (is_ranked(line, format)) return OF_RANK;
    if (format == RECORDS_TEXT) return is_log_probability(line) ? OF_SCORE : OF_UNKNOWN;
    if (format != RECORDS_JSONL) {
        const char separator = format == RECORDS_CSV ? ',' : '\t';
        if (!string_starts_with(line, "row") || !has_column(line, "log_probability", separator))
            return OF_UNKNOWN;
        return has_column(line, "prediction", separator) || has_column(line, column, separator)
                   ? OF_PREDICT
                   : OF_SCORE;
    }
    if (string_starts_with(line, "{\"event\": ") || strstr(line, ", \"references\": ["))
        return OF_RUN;
    if (!string_starts_with(line, "{\"row\": ") || !strstr(line, "\"log_probability\": "))
        return OF_UNKNOWN;
    AUTO_FREE char *key = string_format(", \"%s\": ", column);
    return strstr(line, ", \"prediction\": ") || strstr(line, key) ? OF_PREDICT : OF_SCORE;
}

static bool reads_as_data(const struct settings *settings) {
    const struct data_files files = {.paths = {(char **)&settings->predict.output, .count = 1}};
    AUTO(rows_close) struct rows rows = {0};
    bool has_row = false;
    return rows_open(&rows, row_format_of(&settings->data), &files, false, NULL, 0).code ==
               STATUS_OK &&
           rows_next(&rows, &has_row).code == STATUS_OK && has_row;
}

static enum contents judge_file(const struct settings *settings, enum records_format format) {
    FILE *file = fopen(settings->predict.output, "re");
    if (!file) return OF_UNKNOWN;
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    const bool has_line = getline(&line, &capacity, file) > 0;
    fclose(file);
    const enum contents contents =
        has_line ? judge_line(line, format, settings->predict.column) : OF_UNKNOWN;
    if (contents != OF_UNKNOWN || !has_line) return contents;
    if (format == RECORDS_TEXT) return OF_PREDICT; /* Any text might be. */
    return reads_as_data(settings) ? OF_DATA : OF_UNKNOWN;
}

void earlier_output_link_scores(const char *run) {
    AUTO_FREE char *path = path_join(run, PREDICTIONS_FILE);
    if (symlink(SCORES_FILE, path) == 0) log_info("%s links to that file.", path);
}

void earlier_output_unlink_scores(const char *run) {
    AUTO_FREE char *path = path_join(run, PREDICTIONS_FILE);
    char target[sizeof SCORES_FILE + 1] = {0};
    if (readlink(path, target, sizeof SCORES_FILE) > 0 && strcmp(target, SCORES_FILE) == 0)
        unlink(path);
}

status earlier_output_check(const struct settings *settings, const char *command) {
    static const char *const descriptions[] = {[OF_PREDICT] = "the output of predict",
                                               [OF_SCORE] = "the output of score",
                                               [OF_RANK] = "the output of rank",
                                               [OF_RUN] = "a run's metrics or evaluations",
                                               [OF_DATA] = "rows of data"};
    const char *path = settings->predict.output;
    struct stat info;
    enum records_format format;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode) ||
        records_format_of(&format, path).code != STATUS_OK)
        return OK;
    const enum contents contents = judge_file(settings, format);
    if (contents == OF_UNKNOWN || string_ends_with(descriptions[contents], command)) return OK;
    return settings_refuse(settings, "predict.output",
                           "%s holds %s, which %s does not replace.\nName another file, as in "
                           "predict.output=new-%s, or remove that one.",
                           path, descriptions[contents], command, path_name(path));
}

status earlier_output_set_aside(const char *path, const char *successor) {
    if (!path_exists(path)) return OK;
    uint64_t earlier, later;
    stop_defer(true); /* All rows are done. */
    status hashed = file_hash(&earlier, path);
    if (hashed.code == STATUS_OK) hashed = file_hash(&later, successor);
    stop_defer(false);
    TRY(hashed);
    if (earlier == later) return OK;
    const char *dot = strrchr(path_name(path), '.');
    const int stem = (int)(dot ? (size_t)(dot - path) : strlen(path));
    for (int number = 1;; number++) {
        AUTO_FREE char *aside = string_format("%.*s.%d%s", stem, path, number, path + stem);
        if (path_exists(aside)) continue;
        log_info("The earlier %s is now %s.", path_name(path), aside);
        return file_rename(path, aside);
    }
}
