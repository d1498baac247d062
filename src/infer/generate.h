/* generate.h: answers texts on stdout as they come, with a model that stays loaded. */
#pragma once
#include "grid/grid.h"
#include "settings/settings.h"

enum generate_form {
    GENERATE_TEXTS,         /* A line for each text. */
    GENERATE_RECORDS,       /* The record of `predict` for each. */
    GENERATE_JSON_REQUESTS, /* The records for each request of requests.h, then an empty line. */
};

/* As in transformers' generate, decoding follows the model's own settings unless these say
 * otherwise. Not collective. */
status generate_load_settings(struct settings **out, const char *model,
                              const struct string_list *overrides);
/* Answers `texts` or, if there are none, stdin. Collective over all ranks. */
status generate_run(struct grid *grid, struct settings *settings, const struct string_list *texts,
                    enum generate_form form);
