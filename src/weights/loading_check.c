/* loading_check.c: refuses files whose tensors are not the model's, unless settings say so. */
#include "weights/model_source.h"

#include "base/auto.h"
#include "model/parameters.h"
#include "weights/transform/naming.h"
#include "weights/warm_start.h"

#include <string.h>

enum { MOST_NAMED = 3 };

/* Lists those of `names` that would be loaded, and returns how many there are. */
static size_t list_loaded(struct buffer *list, const struct string_list *names,
                          const struct settings *settings) {
    size_t count = 0;
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        if (settings && !warm_start_loads(settings, name)) continue;
        if (count++ < MOST_NAMED) buffer_printf(list, "%s%.120s", list->size ? ", " : "", name);
    }
    if (count > MOST_NAMED) buffer_printf(list, " and %zu more", count - MOST_NAMED);
    return count;
}

/* An encoder's files are listed as lacking the decoder, which a warm start may add. */
static void list_missing(struct string_list *names, const struct model_source *model) {
    const struct architecture *a = &model->architecture;
    AUTO_PARAMS struct params *encoder = a->is_encoder ? params_whole(a, NULL) : NULL;
    for (size_t i = 0; i < model->missing.count; i++)
        if (!encoder || naming_find(encoder, model->missing.items[i]))
            string_list_add(names, model->missing.items[i]);
}

static status refuse_missing(const struct model_source *model, const struct settings *settings) {
    AUTO(buffer_free) struct buffer names = {0};
    AUTO(string_list_free) struct string_list missing = {0};
    list_missing(&missing, model);
    const size_t count = list_loaded(&names, &missing, settings);
    const char *head = architecture_tables(&model->architecture)->head;
    const bool lacks_only_head = count == 1 && strcmp(names.bytes, head) == 0;
    if (!count || (lacks_only_head && settings && settings->model.tie_embeddings.value)) return OK;
    if (lacks_only_head)
        return fail(STATUS_BAD_INPUT,
                    "%s: the tensor %s is missing, though config.json describes a "
                    "separate output head.\nUse a whole copy of the model. To train a new head, "
                    "set model.load_skip = [\"%s\"]; if the embedding is the head, set "
                    "model.tie_embeddings = true.",
                    model->description, head, head);
    const bool has_others = model->unexpected.count > 0;
    return fail(STATUS_BAD_INPUT,
                "%s: the tensor%s %s %s missing, which config.json calls for.%s%.120s%s\nUse a "
                "whole copy of the model, or leave out what it lacks with model.load_only or "
                "model.load_skip, so that it is randomly initialized.",
                model->description, count == 1 ? "" : "s", names.bytes, count == 1 ? "is" : "are",
                has_others ? " The files have other names, such as " : "",
                has_others ? model->unexpected.items[0] : "", has_others ? "." : "");
}

status model_source_check_tensors(const struct model_source *model,
                                  const struct settings *settings) {
    TRY(refuse_missing(model, settings));
    AUTO(buffer_free) struct buffer names = {0};
    if (!list_loaded(&names, &model->unexpected, settings)) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: the model has no place for %s, and would compute something else without.\n"
                "Check that the configuration belongs to these weights. To drop such tensors, name "
                "them in model.load_skip, which eval, predict and score take on the command line.",
                model->description, names.bytes);
}
