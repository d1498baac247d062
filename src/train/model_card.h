/* model_card.h: the text of a model card, in the hub's format. A card is meant to be published, so
 * it names no path, host or time. Nothing is collective. */
#pragma once
#include "weights/model_source.h"

/* What a card describes. */
struct model_card {
    const struct architecture *architecture;
    const char *hub_name;            /* Of weights that no run made; or NULL. */
    const char *settings;            /* Or the run's, as settings_to_toml wrote them. */
    const struct train_state *state; /* Of that run. */
    int64_t step;                    /* Of the weights. */
    const char *run;                 /* Its folder, for the scores; or NULL. */
    size_t averaged;                 /* The models whose mean it is; or 0. */
    bool is_adapter;
};

status model_card_write(struct buffer *text, const struct model_card *card);
/* For `source`, as `t5mpi export` opened it. An export that has a card passes it on. */
status model_card_write_for_export(struct buffer *text, const struct model_source *source);
