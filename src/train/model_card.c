#include "train/model_card.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "report/parts.h"
#include "weights/hf/card_file.h"
#include "weights/peft/peft.h"

#include <inttypes.h>
#include <string.h>

struct page {
    const struct model_card *card;
    struct settings *settings; /* Or NULL. */
    const char *base;          /* A hub name or a path; NULL if there is none to name. */
    bool base_is_on_hub;
    json_t *validation, *test; /* Scores by field or, in a mixture, by "task/field". */
    struct buffer text;
};

/* ---- Users' text ---- */

/* A string that YAML and Python read alike, all in printable ASCII. */
static void append_quoted(struct buffer *out, const char *text) {
    buffer_printf(out, "\"");
    while (*text) {
        const int32_t code = utf8_take(&text);
        const bool is_plain = code >= ' ' && code <= '~' && code != '"' && code != '\\';
        buffer_printf(out, is_plain ? "%c" : code > 0xFFFF ? "\\U%08x" : "\\u%04x", code);
    }
    buffer_printf(out, "\"");
}

/* A new string of the last part of a path. */
static char *name_of(const char *path) {
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/') length--;
    AUTO_FREE char *trimmed = string_format("%.*s", (int)length, path);
    return string_copy(path_name(trimmed));
}

static char *names_of(const struct data_files *files) {
    struct buffer names = {0};
    for (size_t i = 0; i < files->paths.count; i++) {
        AUTO_FREE char *name = name_of(files->paths.items[i]);
        buffer_printf(&names, "%s", i ? ", " : "");
        for (const char *at = name; *at; at++) /* Without the escapes of glob(3). */
            if (*at != '\\') buffer_append(&names, at, 1);
    }
    return names.bytes;
}

/* ---- The data and the scores, by task and split ---- */

enum { PART_TRAIN, PART_VALIDATION, PART_TEST, TASK_PARTS };
static const char *const split_names[] = {"train", "validation", "test"};

struct task_split {
    const char *task, *split;
    char *files;    /* NULL if the task has no such split. */
    json_t *scores; /* By field. */
};

static void part_free(struct task_split *part) {
    free(part->files);
    json_decref(part->scores);
}

static size_t part_count(const struct page *page) {
    return page->settings ? TASK_PARTS * settings_task_count(page->settings) : 0;
}

static struct task_split part_of(const struct page *page, size_t index) {
    const struct task_settings task = settings_task(page->settings, index / TASK_PARTS);
    const struct data_settings *data = &task.settings->data;
    const struct data_files *files[] = {&data->train, &data->validation, &data->test};
    json_t *all[] = {NULL, page->validation, page->test}, *value;
    const size_t split = index % TASK_PARTS;
    struct task_split part = {task.name, split_names[split], names_of(files[split]), json_object()};
    if (split == PART_VALIDATION && data->validation_split > 0)
        part.files = string_copy("held out of the training data");
    AUTO_FREE char *prefix = task.name ? string_format("%s/", task.name) : string_copy("");
    const char *key;
    json_object_foreach(all[split], key, value) {
        if (string_starts_with(key, prefix) && json_is_number(value))
            json_object_set(part.scores, key + strlen(prefix), value);
    }
    return part;
}

/* A checkpoint that has left its run knows only the score that made it the best. */
static void find_scores(struct page *page) {
    const struct model_card *card = page->card;
    struct history history = {0};
    if (card->run) history_read(&history, card->run);
    for (size_t i = 0; i < history.evaluation_count; i++) {
        const struct scored_step *evaluation = &history.evaluations[i];
        if (evaluation->step == (double)card->step && !evaluation->is_outdated)
            json_object_update(page->validation, evaluation->scores);
    }
    if (history.test.step == (double)card->step)
        json_object_update(page->test, history.test.scores);
    if (!json_object_size(page->validation) && card->state->best_step == card->step)
        json_object_set_new(page->validation, page->settings->eval.best,
                            json_real(card->state->best_score));
    history_free(&history);
}

/* ---- The metadata ---- */

static bool is_embedder(const struct page *page) {
    return page->card->architecture->embedder.pooling_count > 0;
}

static bool is_encoder(const struct page *page) { return page->card->architecture->is_encoder; }

static const char *pipeline_of(const struct page *page) {
    return is_embedder(page)  ? "sentence-similarity"
           : is_encoder(page) ? "feature-extraction"
                              : "text2text-generation";
}

static char *title_of(const struct page *page) {
    if (!page->settings && !page->base) return string_copy("A T5 model");
    if (!page->base) return string_format("%s, trained from scratch", page->settings->model.preset);
    AUTO_FREE char *name = name_of(page->base);
    return string_format("%s%s", name, page->settings && page->card->step ? ", fine-tuned" : "");
}

static void write_result(struct page *page, const struct task_split *part) {
    struct buffer *text = &page->text;
    buffer_printf(text, "  - task:\n      type: %s\n    dataset:\n      name: ", pipeline_of(page));
    append_quoted(text, part->files);
    buffer_printf(text, "\n      type: ");
    append_quoted(text, part->task ? part->task : "custom");
    buffer_printf(text, "\n      split: %s\n    metrics:\n", part->split);
    const char *field;
    json_t *value;
    json_object_foreach(part->scores, field, value) {
        buffer_printf(text, "    - type: ");
        append_quoted(text, field);
        buffer_printf(text, "\n      value: %.4f\n", json_number_value(value));
    }
}

static void write_metadata(struct page *page, const char *title) {
    struct buffer *text = &page->text;
    buffer_printf(text, "---\nlibrary_name: %s\n",
                  page->card->is_adapter ? "peft"
                  : is_embedder(page)    ? "sentence-transformers"
                                         : "transformers");
    /* The hub has no pipeline for text to text any more, only the tag. */
    if (is_embedder(page) || is_encoder(page))
        buffer_printf(text, "pipeline_tag: %s\n", pipeline_of(page));
    buffer_printf(text, "tags:\n- t5mpi\n- %s\n", pipeline_of(page));
    if (page->base_is_on_hub) {
        buffer_printf(text, "base_model: ");
        append_quoted(text, page->base);
        buffer_printf(text, "\n");
    }
    for (size_t i = 0, results = 0; i < part_count(page); i++) {
        AUTO(part_free) struct task_split part = part_of(page, i);
        if (!part.files || !json_object_size(part.scores)) continue;
        if (results++ == 0) {
            buffer_printf(text, "model-index:\n- name: ");
            append_quoted(text, title);
            buffer_printf(text, "\n  results:\n");
        }
        write_result(page, &part);
    }
    buffer_printf(text, "---\n");
}

/* ---- The text ---- */

static void write_origin(struct page *page, const char *title) {
    struct buffer *text = &page->text;
    const struct model_card *card = page->card;
    buffer_printf(text, "\n# ");
    markup_append_markdown(text, title);
    buffer_printf(text, "\n\nThis %s was ", page->card->is_adapter ? "LoRA adapter" : "model");
    if (page->settings)
        buffer_printf(text, "trained with t5mpi for %" PRId64 " steps, from ", card->step);
    else
        buffer_printf(text, "exported with t5mpi from ");
    if (card->averaged) {
        buffer_printf(text, "the mean of %zu models' weights.\n", card->averaged);
        return;
    }
    if (!page->base) {
        buffer_printf(text, page->settings ? "random weights.\n" : "a local model.\n");
        return;
    }
    AUTO_FREE char *name = page->base_is_on_hub ? string_copy(page->base) : name_of(page->base);
    buffer_printf(text, page->base_is_on_hub ? "the hub's " : "a local model, ");
    markup_append_markdown(text, name);
    if (page->base_is_on_hub && card->state->hub_commit[0]) {
        buffer_printf(text, ", at commit ");
        markup_append_markdown(text, card->state->hub_commit);
    }
    buffer_printf(text, ". That model's licence applies.\n");
}

static void write_usage(struct page *page) {
    struct buffer *text = &page->text;
    const bool is_single = page->settings && !page->settings->data.mixture.count;
    const struct data_settings *data = is_single ? &page->settings->data : NULL;
    const char *prefix = data && data->source_prefix ? data->source_prefix : "";
    AUTO_FREE char *example =
        string_format("%s%s%s", prefix, *prefix ? " " : "",
                      data && strchr(data->source, '{') ? data->source : "...");
    buffer_printf(text,
                  "\n## Use\n\n```python\npath = \".\"  # This folder, or its name on the hub."
                  "\ntexts = [");
    append_quoted(text, example);
    buffer_printf(text, "]  # Put in your own text.\n\n");
    if (is_embedder(page)) {
        const bool has_prompts = page->settings && (page->settings->data.query_prompt ||
                                                    page->settings->data.document_prompt);
        buffer_printf(text,
                      "from sentence_transformers import SentenceTransformer\n\n"
                      "vectors = SentenceTransformer(path).%s\n```\n",
                      has_prompts ? "encode_query(texts)  # Or encode_document." : "encode(texts)");
        return;
    }
    AUTO_FREE char *loader =
        is_encoder(page)
            ? string_format("%sEncoderModel", page->card->architecture->family->class_prefix)
            : string_copy("AutoModelForSeq2SeqLM");
    buffer_printf(text,
                  "from transformers import %s, AutoTokenizer\n\n"
                  "tokenizer = AutoTokenizer.from_pretrained(path)\n"
                  "model = %s.from_pretrained(path)%s\n"
                  "inputs = tokenizer(texts, padding=True, return_tensors=\"pt\")\n%s\n```\n",
                  loader, loader, page->card->is_adapter ? "  # It needs peft, and the base." : "",
                  is_encoder(page) ? "states = model(**inputs).last_hidden_state"
                                   : "print(tokenizer.batch_decode(model.generate(**inputs), "
                                     "skip_special_tokens=True))");
}

static void write_data(struct page *page) {
    struct buffer *text = &page->text;
    for (size_t i = 0, rows = 0; i < part_count(page); i++) {
        AUTO(part_free) struct task_split part = part_of(page, i);
        if (!part.files) continue;
        if (rows++ == 0)
            buffer_printf(text,
                          "\n## Data and scores\n\n| split | data | scores |\n|---|---|---|\n");
        buffer_printf(text, "| ");
        if (part.task) markup_append_markdown(text, part.task);
        buffer_printf(text, "%s%s | ", part.task ? ": " : "", part.split);
        markup_append_markdown(text, part.files);
        const char *field, *separator = " | ";
        json_t *value;
        json_object_foreach(part.scores, field, value) {
            buffer_printf(text, "%s", separator);
            markup_append_markdown(text, field);
            buffer_printf(text, " %.4f", json_number_value(value));
            separator = ", ";
        }
        buffer_printf(text, "%s |\n", json_object_size(part.scores) ? "" : " |");
    }
}

/* Each line starts with a key, so none can close the block. */
static void write_settings(struct page *page) {
    buffer_printf(&page->text, "\n## Settings\n\nThe others have t5mpi's defaults, or name files."
                               "\n\n```toml\n");
    settings_list_public(page->settings, &page->text);
    buffer_printf(&page->text, "```\n");
}

status model_card_write(struct buffer *text, const struct model_card *card) {
    struct page page = {card, .base = card->hub_name};
    if (card->settings) TRY(settings_from_toml(&page.settings, card->settings, "its settings"));
    json_auto_t *validation = json_object(), *test = json_object();
    page.validation = validation;
    page.test = test;
    if (page.settings) {
        page.base = page.settings->model.from; /* A stored path starts at the root. */
        find_scores(&page);
    }
    page.base_is_on_hub = page.base && page.base[0] != '/';
    AUTO_FREE char *title = title_of(&page);
    write_metadata(&page, title);
    write_origin(&page, title);
    write_usage(&page);
    write_data(&page);
    if (page.settings) write_settings(&page);
    buffer_printf(&page.text, "\n");
    card_file_sign(&page.text);
    buffer_free(text);
    *text = page.text;
    settings_free(page.settings);
    return OK;
}

status model_card_write_for_export(struct buffer *text, const struct model_source *source) {
    const char *name = source->description;
    if (!folder_holds(name, PEFT_CONFIG_FILE) && card_file_read(text, name)) return OK;
    AUTO_FREE char *whole = path_absolute(name), *parent = path_parent(whole);
    AUTO_FREE char *run = path_parent(parent);
    struct train_state state = source->train_state;
    memcpy(state.hub_commit, source->hub_commit, sizeof state.hub_commit);
    const struct model_card card = {
        .architecture = &source->architecture,
        .hub_name = path_exists(name) ? NULL : name,
        .settings = state.run_id ? source->settings : NULL, /* A merged adapter has its base's. */
        .state = &state,
        .step = state.step,
        .run = strcmp(path_name(parent), "checkpoints") == 0 ? run : NULL,
    };
    return model_card_write(text, &card);
}
