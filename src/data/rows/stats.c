/* The counters are a JSON tree, so one walk merges them and the cache can store them. */
#include "data/rows/stats.h"

#include "base/auto.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/tensor.h"
#include "base/utf8.h"
#include "io/table/notes.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { LONGEST_COUNTED = 65536, CHARACTERS_SHOWN = 8 };
static const char *const side_names[] = {"sources", "targets"};

static json_t *branch(json_t *object, const char *key) {
    json_t *inner = json_object_get(object, key);
    if (!inner) json_object_set_new_nocheck(object, key, inner = json_object());
    return inner;
}

static void count(json_t *object, const char *key, json_int_t more) {
    json_t *counter = json_object_get(object, key);
    if (counter)
        json_integer_set(counter, json_integer_value(counter) + more);
    else
        json_object_set_new_nocheck(object, key, json_integer(more));
}

static json_t *root_of(struct stats *stats) {
    return stats->counts ? stats->counts : (stats->counts = json_object());
}

static bool may_lose_characters(const struct tokenizer *tokenizer, const char *text,
                                const int32_t *ids, size_t length) {
    const int32_t unknown = tokenizer_unknown_id(tokenizer);
    for (size_t i = 0; i < length; i++)
        if (ids[i] == unknown) return true;
    while (*text >= ' ' && *text <= '~') text++;
    return *text;
}

/* Counts what decides how predictions are to be written, and whether they can be. */
static void count_manner(json_t *counts, const struct tokenizer *tokenizer, const char *text,
                         const int32_t *ids, size_t length) {
    const int32_t end = tokenizer_end_id(tokenizer);
    bool ends_early = false;
    for (size_t i = 0; i < length; i++) {
        ends_early |= i > 0 && ids[i - 1] == end && ids[i] != end;
        if (!tokenizer_is_marker(tokenizer, ids[i])) continue;
        char key[16];
        snprintf(key, sizeof key, "%" PRId32, ids[i]);
        count(branch(counts, "markers"), key, 1);
    }
    if (ends_early) count(counts, "ends_early", 1);
    if (tokenizer_clean_up_would_change(text)) count(counts, "untidy", 1);
}

void stats_add(struct stats *stats, enum stats_side side, const struct tokenizer *tokenizer,
               const char *text, const int32_t *ids, size_t length, bool is_truncated) {
    json_t *counts = branch(root_of(stats), side_names[side]);
    char key[24];
    snprintf(key, sizeof key, "%" PRId64, min_of((int64_t)length, LONGEST_COUNTED));
    count(branch(counts, "lengths"), key, 1);
    count(counts, "rows", 1);
    if (is_truncated) count(counts, "truncated", 1);
    if (text[strspn(text, " \t\r\n")] == '\0') count(counts, "empty", 1);
    if (side == STATS_TARGET) count_manner(counts, tokenizer, text, ids, length);
    if (!may_lose_characters(tokenizer, text, ids, length)) return;

    AUTO(string_list_free) struct string_list lost = {0};
    tokenizer_list_losses(tokenizer, &lost, text);
    if (lost.count) count(counts, "lossy", 1);
    for (size_t i = 0; i < lost.count; i++) {
        count(branch(counts, "lost"), lost.items[i], 1);
        if (!tokenizer_lacks(tokenizer, lost.items[i]))
            count(branch(counts, "changed"), lost.items[i], 1);
    }
}

void stats_add_overflow(struct stats *stats) {
    count(branch(root_of(stats), side_names[STATS_SOURCE]), "overflowing", 1);
}

void stats_add_notes(struct stats *stats, size_t file, const struct string_list *notes) {
    AUTO_FREE char *number = string_format("%zu", file);
    for (size_t i = 0; i < notes->count; i++)
        count(branch(branch(root_of(stats), "notes"), number), notes->items[i], 1);
}

void stats_add_rows(struct stats *stats, const char *file, int64_t rows) {
    count(branch(root_of(stats), "rows"), file, rows);
}

int64_t stats_rows(const struct stats *stats, const char *file) {
    return json_integer_value(json_object_get(json_object_get(stats->counts, "rows"), file));
}

void stats_add_digest(struct stats *stats, const char *file, const char *digest) {
    count(branch(branch(root_of(stats), "sha256"), file), digest, 1);
}

const char *stats_digest(const struct stats *stats, const char *file) {
    json_t *digests = json_object_get(json_object_get(stats->counts, "sha256"), file);
    return json_object_iter_key(json_object_iter(digests));
}

static void add_tree(json_t *sum, json_t *part) {
    const char *key;
    json_t *value;
    json_object_foreach(part, key, value) {
        if (json_is_object(value))
            add_tree(branch(sum, key), value);
        else
            count(sum, key, json_integer_value(value));
    }
}

void stats_merge(struct stats *stats, const struct stats *part) {
    add_tree(root_of(stats), part->counts);
}

void stats_free(struct stats *stats) {
    json_decref(stats->counts);
    stats->counts = NULL;
}

void stats_write(const struct stats *stats, struct buffer *text) {
    AUTO_FREE char *line =
        stats->counts ? json_dumps(stats->counts, JSON_COMPACT | JSON_SORT_KEYS) : NULL;
    buffer_printf(text, "%s\n", line ? line : "{}");
}

bool stats_merge_text(struct stats *stats, const char *text, size_t size) {
    json_auto_t *counts = json_loadb(text, size, 0, NULL);
    add_tree(root_of(stats), counts);
    return json_is_object(counts);
}

static json_t *entry_of(const struct stats *stats, enum stats_side side, const char *key) {
    return json_object_get(json_object_get(stats->counts, side_names[side]), key);
}

static int64_t counter_of(const struct stats *stats, enum stats_side side, const char *key) {
    return json_integer_value(entry_of(stats, side, key));
}

int32_t stats_length(const struct stats *stats, enum stats_side side, double fraction) {
    AUTO_FREE int64_t *rows = memory_new(LONGEST_COUNTED + 1, sizeof *rows);
    const char *key;
    json_t *value;
    json_object_foreach(entry_of(stats, side, "lengths"), key, value)
        rows[max_of(0, min_of(strtol(key, NULL, 10), LONGEST_COUNTED))] +=
        json_integer_value(value);
    const int64_t total = counter_of(stats, side, "rows");
    int64_t wanted = min_of(total, max_of(1, (int64_t)ceil(fraction * (double)total)));
    int32_t length = 0;
    while (length < LONGEST_COUNTED && (wanted -= rows[length]) > 0) length++;
    return length;
}

double stats_share_beyond(const struct stats *stats, enum stats_side side, int64_t limit) {
    double tokens = 0, beyond = 0;
    const char *key;
    json_t *rows;
    json_object_foreach(entry_of(stats, side, "lengths"), key, rows) {
        tokens += json_number_value(rows) * strtod(key, NULL);
        beyond += json_number_value(rows) * fmax(0, strtod(key, NULL) - (double)limit);
    }
    return beyond / fmax(1, tokens);
}

int64_t stats_truncated(const struct stats *stats, enum stats_side side) {
    return counter_of(stats, side, "truncated");
}

void stats_log_notes(const struct stats *stats, const struct string_list *paths) {
    for (size_t file = 0; file < paths->count; file++) {
        AUTO_FREE char *number = string_format("%zu", file);
        json_t *notes = json_object_get(json_object_get(stats->counts, "notes"), number), *value;
        const char *note;
        json_object_foreach(notes, note, value) table_notes_repeat(paths->items[file], note);
    }
}

void stats_log_lengths(const struct stats *stats, enum stats_side side) {
    if (counter_of(stats, side, "rows") == 0) return;
    const int32_t longest = stats_length(stats, side, 1);
    log_info("  tokens in %s: median %d, 90%% within %d, 99%% within %d, longest %d%s",
             side_names[side], stats_length(stats, side, 0.5), stats_length(stats, side, 0.9),
             stats_length(stats, side, 0.99), longest,
             longest == LONGEST_COUNTED ? " or more" : "");
}

/* Removes and returns the character that most rows lose; of equals, the first in Unicode. */
static char *take_commonest(json_t *lost, int64_t *rows) {
    const char *commonest = NULL, *key;
    json_t *value;
    *rows = 0;
    json_object_foreach(lost, key, value) {
        const int64_t these = json_integer_value(value);
        if (commonest && (these < *rows || (these == *rows && strcmp(key, commonest) > 0)))
            continue;
        commonest = key;
        *rows = these;
    }
    char *taken = string_copy(commonest);
    if (taken) json_object_del(lost, taken);
    return taken;
}

double stats_target_share(const struct stats *stats, enum stats_trait trait) {
    static const char *const keys[] = {
        [STATS_LOSSY] = "lossy", [STATS_ENDS_EARLY] = "ends_early", [STATS_UNTIDY] = "untidy"};
    int64_t rows = 0;
    if (trait == STATS_COMMONEST_LOSS) {
        json_auto_t *lost = json_copy(entry_of(stats, STATS_TARGET, "lost"));
        free(take_commonest(lost, &rows));
    } else {
        rows = counter_of(stats, STATS_TARGET, keys[trait]);
    }
    return (double)rows / (double)max_of(1, counter_of(stats, STATS_TARGET, "rows"));
}

void stats_list_target_losses(const struct stats *stats, struct string_list *characters,
                              size_t most) {
    json_auto_t *lost = json_copy(entry_of(stats, STATS_TARGET, "lost"));
    for (size_t i = 0; i < most && json_object_size(lost); i++) {
        int64_t rows;
        AUTO_FREE char *character = take_commonest(lost, &rows);
        if (!string_list_has(characters, character)) string_list_add(characters, character);
    }
}

void stats_list_markers(const struct stats *stats, const struct tokenizer *tokenizer,
                        struct token_list *ids) {
    const char *key;
    json_t *value;
    json_object_foreach(entry_of(stats, STATS_TARGET, "markers"), key, value) {
        const long id = strtol(key, NULL, 10);
        if (id >= 0 && id < tokenizer_size(tokenizer)) *token_list_extend(ids, 1) = (int32_t)id;
    }
}

struct short_text stats_character_name(const char *character) {
    struct short_text name;
    const char *rest = character;
    const int32_t code = utf8_take(&rest);
    if (strchr("CZ", utf8proc_category_string(code)[0]) && !*rest)
        snprintf(name.text, sizeof name.text, "U+%04X", (unsigned)code);
    else
        snprintf(name.text, sizeof name.text, "%s", *rest ? "indents" : character);
    return name;
}

/* Empties `lost`. */
static void list_characters(struct buffer *text, const char *lead, json_t *lost) {
    if (!json_object_size(lost)) return;
    buffer_printf(text, " %s", lead);
    for (int i = 0; i < CHARACTERS_SHOWN && json_object_size(lost); i++) {
        int64_t rows;
        AUTO_FREE char *character = take_commonest(lost, &rows);
        buffer_printf(text, "%s %s (in %" PRId64 ")", i ? "," : "",
                      stats_character_name(character).text, rows);
    }
    if (json_object_size(lost)) buffer_printf(text, " and %zu more", json_object_size(lost));
    buffer_printf(text, ".");
}

static void warn_of_losses(const struct stats *stats, enum stats_side side) {
    json_auto_t *lost = json_copy(entry_of(stats, side, "lost")), *changed = json_object();
    const bool loses_returns = json_object_del(lost, "\r") == 0;
    const bool loses_breaks = json_object_del(lost, "\n") == 0 || loses_returns;
    const bool loses_tabs = json_object_del(lost, "\t") == 0;
    const char *key;
    json_t *rows;
    json_object_foreach(entry_of(stats, side, "changed"), key,
                        rows) if (json_object_del(lost, key) == 0)
        json_object_set(changed, key, rows);
    AUTO(buffer_free) struct buffer text = {0};
    list_characters(&text, "The vocabulary lacks", lost);
    list_characters(&text, "Normalizing changes", changed);
    if (loses_breaks || loses_tabs)
        buffer_printf(&text, " %s become spaces.",
                      !loses_tabs    ? "Newlines"
                      : loses_breaks ? "Newlines and tabs"
                                     : "Tabs");
    log_warning("%" PRId64 " %s lose characters in the tokenizer.%s\nTo keep them, list them in "
                "model.add_tokens, or use a multilingual or byte-level model.",
                counter_of(stats, side, "lossy"), side_names[side], buffer_text(&text));
}

void stats_warn(const struct stats *stats, enum stats_side side, const char *limit_key,
                int64_t limit) {
    if (stats_truncated(stats, side))
        log_warning("%" PRId64 " %s are truncated to %" PRId64
                    " tokens. To keep them whole, raise %s.",
                    stats_truncated(stats, side), side_names[side], limit, limit_key);
    if (counter_of(stats, side, "overflowing"))
        log_warning("%" PRId64 " of them are too long even without the field of data.truncate, so "
                    "they lose all of it, and other text too.",
                    counter_of(stats, side, "overflowing"));
    if (counter_of(stats, side, "empty"))
        log_warning("%" PRId64 " %s are empty.", counter_of(stats, side, "empty"),
                    side_names[side]);
    if (counter_of(stats, side, "ends_early"))
        log_warning("%" PRId64 " %s have the end token in the middle, where a prediction stops.",
                    counter_of(stats, side, "ends_early"), side_names[side]);
    if (counter_of(stats, side, "lossy")) warn_of_losses(stats, side);
}
