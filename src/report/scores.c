#include "report/parts.h"

#include "base/auto.h"
#include "base/memory.h"

#include <math.h>
#include <string.h>

const char *split_prefix(enum split split) { return split == SPLIT_TEST ? "test/" : ""; }

int score_decimals(const char *field) { return string_ends_with(field, "loss") ? 4 : 2; }

void score_cell_spread(struct text_table *table, struct spread spread, int decimals) {
    if (isnan(spread.mean))
        markup_cell(table, CELL_NUMBER, "\u2013");
    else if (isnan(spread.deviation))
        markup_cell(table, CELL_NUMBER, "%.*f", decimals, spread.mean);
    else
        markup_cell(table, CELL_NUMBER, "%.*f \u00b1 %.*f", decimals, spread.mean, decimals,
                    spread.deviation);
}

void score_cell(struct text_table *table, double value, int decimals) {
    score_cell_spread(table, (struct spread){value, NAN}, decimals);
}

/* ---- Means ---- */

static bool is_column(const struct report *report, enum split split, const char *field) {
    for (size_t i = 0; i < report->system_count; i++)
        if (!isnan(system_spread(&report->systems[i], split, field).mean)) return true;
    return false;
}

static double epochs_of(const struct system *system) {
    double sum = 0;
    for (size_t i = 0; i < system->finished; i++)
        sum += system->runs[i]->rows / history_train_rows(system->runs[i]);
    return sum > 0 ? sum / (double)system->finished : NAN;
}

static void put_means(struct report *report, enum markup markup) {
    AUTO(markup_free) struct text_table table = {0};
    const size_t fields = report->fields.count;
    /* At equal steps, a smaller subset is also more epochs. */
    const bool has_epochs = string_list_has(&report->varied, "data.train_subset");
    AUTO_FREE bool *is_shown = memory_new(SPLITS * fields, sizeof *is_shown);
    markup_cell(&table, CELL_WORDS, "System");
    markup_cell(&table, CELL_NUMBER, "n");
    if (has_epochs) markup_cell(&table, CELL_NUMBER, "Epochs");
    for (size_t i = 0; i < SPLITS * fields; i++) {
        const enum split split = (enum split)(i / fields);
        is_shown[i] = is_column(report, split, report->fields.items[i % fields]);
        if (is_shown[i])
            markup_cell(&table, CELL_NUMBER, "%s%s", split_prefix(split),
                        report->fields.items[i % fields]);
    }
    markup_end_headings(&table);
    for (const struct system *s = report->systems; s < report->systems + report->system_count;
         s++) {
        markup_cell(&table, s == report->chosen ? CELL_BOLD_WORDS : CELL_WORDS, "%s", s->name);
        markup_cell(&table, CELL_NUMBER, "%zu", s->finished);
        if (has_epochs) score_cell(&table, epochs_of(s), 1);
        for (size_t i = 0; i < SPLITS * fields; i++) {
            const char *field = report->fields.items[i % fields];
            if (is_shown[i])
                score_cell_spread(&table, system_spread(s, (enum split)(i / fields), field),
                                  score_decimals(field));
        }
    }
    markup_table(&report->page, markup, &table);
    AUTO(buffer_free) struct buffer caption = {0};
    buffer_printf(
        &caption,
        "Mean \u00b1 sample deviation over n finished runs, each at its best step on validation.");
    if (report->chosen)
        buffer_printf(&caption, " The best system by validation %s is in bold.",
                      history_criterion(report->chosen->runs[0]));
    markup_paragraph(&report->page, markup, caption.bytes);
}

/* Each once, in the order of the runs. */
static void put_signatures(struct report *report, enum markup markup) {
    static const char *const names[][2] = {{"bleu_signature", "BLEU"}, {"chrf_signature", "chrF"}};
    AUTO(string_list_free) struct string_list lines = {0};
    for (size_t i = 0; i < SPLITS * (report->count + report->file_count); i++) {
        const struct scored_step *scored =
            history_scored(&report->runs[i / SPLITS], (enum split)(i % SPLITS));
        const json_t *event = scored ? json_object_get(scored->events, "") : NULL;
        for (size_t j = 0; j < COUNT_OF(names); j++) {
            const char *signature = text_of(event, names[j][0]);
            AUTO_FREE char *line = string_format("%s: %s", names[j][1], signature);
            if (*signature && !string_list_has(&lines, line)) string_list_add(&lines, line);
        }
    }
    for (size_t i = 0; i < lines.count; i++)
        markup_paragraph(&report->page, markup, lines.items[i]);
}

/* ---- Differences ---- */

const char *difference_covers(const struct difference *difference) {
    if (isnan(difference->verdict.p)) return "";
    return !difference->covers_seeds   ? "inputs only"
           : difference->covers_inputs ? "seeds and inputs"
                                       : "seeds only";
}

static void add_difference(struct text_table *table, const struct difference *d) {
    const double least_p = 0.001;
    markup_cell(table, CELL_WORDS, "%s", d->system->name);
    markup_cell(table, CELL_WORDS, "%s%s", split_prefix(d->split), d->field);
    markup_cell(table, CELL_NUMBER, "%+.*f", score_decimals(d->field), d->verdict.difference);
    score_cell(table, d->verdict.standard_error, score_decimals(d->field));
    if (d->verdict.p < least_p)
        markup_cell(table, CELL_NUMBER, "<%.3f", least_p);
    else
        score_cell(table, d->verdict.p, 3);
    markup_cell(table, CELL_WORDS, "%s", difference_covers(d));
}

static void put_differences(struct report *report, enum markup markup, bool over_seeds) {
    AUTO(markup_free) struct text_table table = {0};
    markup_cell(&table, CELL_WORDS, "Against %s", report->baseline->name);
    markup_cell(&table, CELL_WORDS, "Score");
    markup_cell(&table, CELL_NUMBER, "Difference");
    markup_cell(&table, CELL_NUMBER, "Standard error");
    markup_cell(&table, CELL_NUMBER, "p");
    markup_cell(&table, CELL_WORDS, "Covers");
    markup_end_headings(&table);
    for (size_t i = 0; i < report->difference_count; i++)
        if (report->differences[i].covers_seeds == over_seeds)
            add_difference(&table, &report->differences[i]);
    if (table.texts.count == table.columns) return;
    markup_table(&report->page, markup, &table);
    markup_paragraph(
        &report->page, markup,
        over_seeds
            ? "Two-sided t-tests, with no correction for their number."
            : "sacreBLEU's paired bootstrap. It covers only the choice of inputs: runs that differ "
              "only in the seed often pass it. Train several seeds to compare methods.");
}

void report_scores(struct report *report, enum markup markup) {
    put_means(report, markup);
    for (size_t i = 0; i < report->notes.count; i++) {
        if (markup == MARKUP_HTML)
            html_append_brief(&report->page, "<p class='bad'>", report->notes.items[i], "</p>\n");
        else
            markup_paragraph(&report->page, markup, report->notes.items[i]);
    }
    put_signatures(report, markup);
    if (!report->baseline) return;
    put_differences(report, markup, true);
    put_differences(report, markup, false);
}
