/* module_list.h: the files of a sentence-transformers folder, beside those of its encoder. */
#pragma once
#include "base/strings.h"

#define MODULES_FILE "modules.json"
#define SENTENCE_TEXT_FILE "sentence_bert_config.json"
#define SENTENCE_PROMPTS_FILE "config_sentence_transformers.json"

/* The modules after the Transformer: each one's subfolder, and its class, such as "Pooling". */
struct module_list {
    struct string_list paths, classes;
};

/* Reads the folder's MODULES_FILE. No path leads out of the folder. Free `out` either way. */
status module_list_read(struct module_list *out, const char *folder);
void module_list_free(struct module_list *list);
