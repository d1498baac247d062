#include "report/parts.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/utf8.h"

#include <stdarg.h>
#include <string.h>

void markup_cell(struct text_table *table, enum cell_kind kind, const char *format, ...) {
    AUTO_FREE char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    REQUIRE(length >= 0);
    table->kinds =
        memory_reserve(table->kinds, &table->capacity, table->texts.count + 1, sizeof kind);
    table->kinds[table->texts.count] = kind;
    string_list_add(&table->texts, text);
}

void markup_end_headings(struct text_table *table) { table->columns = table->texts.count; }

void markup_free(struct text_table *table) {
    string_list_free(&table->texts);
    free(table->kinds);
}

/* ---- Text that stays text ---- */

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static int32_t take_on_one_line(const char **text) {
    const int32_t code = utf8_take(text);
    return code < ' ' || code == 0x7f || utf8_ends_line(code) ? ' ' : code;
}

/* A backslash makes any punctuation literal. It is spared where the file would only be harder to
 * read: inside numbers and words, and at the end of a sentence. */
void markup_append_markdown(struct buffer *out, const char *text) {
    for (const char *start = text; *text;) {
        const bool is_first = text == start, follows_digit = !is_first && is_digit(text[-1]);
        const int32_t code = take_on_one_line(&text);
        const bool ends_word = !*text || *text == ' ';
        const bool is_markup = code == '-' || code == '+' ? is_first && !is_digit(*text)
                               : code == '.' ? (ends_word ? follows_digit : !is_digit(*text))
                               : code == ':' ? !ends_word
                                             : code < 0x80 && strchr("\\`*_[]()<>#|~&$!@", code);
        if (is_markup) utf8_append(out, '\\');
        utf8_append(out, code);
    }
}

/* Also what LaTeX's default font encoding prints as another character, or joins with the next. */
static const char *latex_for(int32_t code) {
    switch (code) {
    case '\\': return "\\textbackslash{}";
    case '~': return "\\textasciitilde{}";
    case '^': return "\\textasciicircum{}";
    case '<': return "\\textless{}";
    case '>': return "\\textgreater{}";
    case '|': return "\\textbar{}";
    case '`': return "\\textasciigrave{}";
    case '\'': return "\\textquotesingle{}";
    case '"': return "\\texttt{\\char34}";
    case '[': return "{[}"; /* These two would continue the \\ of the row before. */
    case '*': return "{*}";
    case 0xb1: return "$\\pm$";
    case 0x2013: return "--";
    default: return NULL;
    }
}

static void append_latex(struct buffer *out, const char *text) {
    if (text[0] == '-' && is_digit(text[1])) buffer_printf(out, "$%c$", *text++);
    while (*text) {
        const int32_t code = take_on_one_line(&text);
        if (latex_for(code)) {
            buffer_printf(out, "%s", latex_for(code));
            continue;
        }
        if (code < 0x80 && strchr("{}$&#_%", code)) utf8_append(out, '\\');
        utf8_append(out, code);
        if (code == '-' && *text == '-') buffer_printf(out, "{}");
    }
}

/* ---- Tables ---- */

static const struct style {
    void (*append)(struct buffer *, const char *);
    const char *bold[2], *row[2], *between, *end, *paragraph[2];
} styles[] = {
    [MARKUP_HTML] = {html_append_text,
                     {"<b class='best'>", "</b>"},
                     {"<tr>", "</tr>\n"},
                     "",
                     "</table></div>\n",
                     {"<p class='quiet'>", "</p>\n"}},
    [MARKUP_MARKDOWN] =
        {markup_append_markdown, {"**", "**"}, {"| ", " |\n"}, " | ", "\n", {"", "\n\n"}},
    [MARKUP_LATEX] = {append_latex,
                      {"\\textbf{", "}"},
                      {"", " \\\\\n"},
                      " & ",
                      "\\hline\n\\end{tabular}\n\n",
                      {"", "\n\n"}},
};

static void put_row(struct buffer *out, enum markup markup, const struct text_table *table,
                    size_t first) {
    const struct style *style = &styles[markup];
    const char *tag = first ? "td" : "th";
    buffer_printf(out, "%s", style->row[0]);
    for (size_t i = first; i < first + table->columns; i++) {
        const bool is_bold = table->kinds[i] == CELL_BOLD_WORDS;
        if (markup == MARKUP_HTML)
            buffer_printf(out, "<%s%s>", tag,
                          table->kinds[i] == CELL_NUMBER ? "" : " class='words'");
        buffer_printf(out, "%s%s", i > first ? style->between : "", is_bold ? style->bold[0] : "");
        style->append(out, table->texts.items[i]);
        if (is_bold) buffer_printf(out, "%s", style->bold[1]);
        if (markup == MARKUP_HTML) buffer_printf(out, "</%s>", tag);
    }
    buffer_printf(out, "%s", style->row[1]);
}

static void put_alignment(struct buffer *out, const struct text_table *table, const char *left,
                          const char *right, const char *end) {
    for (size_t i = 0; i < table->columns; i++)
        buffer_printf(out, "%s", table->kinds[i] == CELL_NUMBER ? right : left);
    buffer_printf(out, "%s", end);
}

void markup_table(struct buffer *out, enum markup markup, const struct text_table *table) {
    if (table->texts.count == table->columns) return;
    if (markup == MARKUP_HTML) buffer_printf(out, "<div class='card'><table class='numbers'>");
    if (markup == MARKUP_LATEX) {
        buffer_printf(out, "\\begin{tabular}{");
        put_alignment(out, table, "l", "r", "}\n\\hline\n");
    }
    put_row(out, markup, table, 0);
    if (markup == MARKUP_LATEX) buffer_printf(out, "\\hline\n");
    if (markup == MARKUP_MARKDOWN) put_alignment(out, table, "|---", "|--:", "|\n");
    for (size_t i = table->columns; i < table->texts.count; i += table->columns)
        put_row(out, markup, table, i);
    buffer_printf(out, "%s", styles[markup].end);
}

void markup_paragraph(struct buffer *out, enum markup markup, const char *text) {
    buffer_printf(out, "%s", styles[markup].paragraph[0]);
    styles[markup].append(out, text);
    buffer_printf(out, "%s", styles[markup].paragraph[1]);
}
