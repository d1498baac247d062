#include "weights/transform/naming.h"

#include "base/auto.h"
#include "base/log.h"
#include "base/memory.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

enum { MOST_LISTED = 4 };

#define UNTIE_ADVICE                                                                             \
    "This model's head is its embedding, %s. For a head of its own, set model.tie_embeddings = " \
    "false."

const struct param *naming_find(const struct params *params, const char *name) {
    for (const struct param *p = params->items; p < params->items + params->count; p++)
        if (strcmp(p->name, name) == 0) return p;
    return NULL;
}

bool naming_matches(const struct string_list *globs, const char *name) {
    for (size_t i = 0; i < globs->count; i++)
        if (fnmatch(globs->items[i], name, 0) == 0) return true;
    return false;
}

bool naming_matches_any(const struct params *params, const char *glob) {
    for (int i = 0; i < params->count; i++)
        if (fnmatch(glob, params->items[i].name, 0) == 0) return true;
    return false;
}

const char *naming_target_of_head(const struct string_list *targets, const struct architecture *a) {
    for (size_t i = 0; i < targets->count; i++)
        if (tuning_target_names(targets->items[i], architecture_tables(a)->head))
            return targets->items[i];
    return NULL;
}

/* ---- Refusals ---- */

/* Adds `part`, less its ".weight", to a list between commas that does not have it yet. */
static void list_once(struct buffer *list, struct string_list *seen, const char *part) {
    if (string_list_has(seen, part)) return;
    buffer_printf(list, "%s%.*s", seen->count ? ", " : "", (int)(strlen(part) - strlen(".weight")),
                  part);
    string_list_add(seen, part);
}

static void list_sublayer_parts(struct buffer *list, const struct params *params) {
    AUTO(string_list_free) struct string_list seen = {0};
    for (const struct param *p = params->items; p < params->items + params->count; p++)
        if (layer_is_sublayer(p->layer) && p->usage != USED_AS_ADAPTER && p->expert <= 0)
            list_once(list, &seen, p->name + strlen(p->layer->prefix));
}

/* Appends a name in the encoder's first block as it would be in any stack and block. */
static void append_pattern(struct buffer *text, const char *name) {
    for (const char *stack = stack_name(STACK_ENCODER); *name;) {
        const bool is_stack = string_starts_with(name, stack);
        buffer_printf(text, "%.*s", is_stack ? 5 : 1,
                      is_stack       ? "STACK"
                      : *name == '0' ? "N"
                                     : name);
        name += is_stack ? strlen(stack) : 1;
    }
}

static void list_patterns(struct buffer *list, const struct params *params) {
    const struct layer_spec *first = params->layers.items + 1, *norm = first;
    while (norm->kind != LAYER_FINAL_NORM) norm++;
    for (const struct param *p = params->items; p < params->items + params->count; p++)
        if (p->part == PART_TABLE && p->usage != USED_AS_ADAPTER)
            buffer_printf(list, "%s, ", p->name);
    append_pattern(list, layer_param_name(norm, PART_NORM, NO_EXPERT).text);
    buffer_printf(list, " and ");
    append_pattern(list, first->prefix);
}

status naming_refuse(const char *place, const char *key, const char *entry,
                     const struct params *params) {
    if (params->architecture.tied && strstr(entry, HEAD_MODULE))
        return fail(STATUS_BAD_INPUT, "%s: \"%.100s\" in %s matches no tensor.\n" UNTIE_ADVICE,
                    place, entry, key, architecture_decoder_table(&params->architecture));
    AUTO(buffer_free) struct buffer patterns = {0}, parts = {0};
    list_patterns(&patterns, params);
    list_sublayer_parts(&parts, params);
    return fail(STATUS_BAD_INPUT,
                "%s: \"%.100s\" in %s matches no tensor's whole name.\nThe names are "
                "%sPART.weight, where STACK is "
                "encoder or decoder, N counts from 0, and PART is one of %s.",
                place, entry, key, patterns.bytes, buffer_text(&parts));
}

static const char *last_module(const char *name) {
    const char *dot = memrchr(name, '.', strlen(name) - strlen(".weight"));
    return dot ? dot + 1 : name;
}

static const struct layer_spec *last_attention(const struct params *params) {
    const struct layer_spec *layer = params->layers.items + params->layers.count - 1;
    while (layer->kind != LAYER_SELF_ATTENTION && layer->kind != LAYER_CROSS_ATTENTION) layer--;
    return layer;
}

status naming_refuse_target(const char *place, const char *key, const char *target,
                            const struct params *params) {
    const struct architecture *a = &params->architecture;
    if (a->tied && tuning_target_names(target, architecture_tables(a)->head))
        return fail(STATUS_BAD_INPUT, "%s: \"%s\" in %s matches no linear layer.\n" UNTIE_ADVICE,
                    place, target, key, architecture_decoder_table(a));
    AUTO(buffer_free) struct buffer modules = {0};
    AUTO(string_list_free) struct string_list seen = {0};
    for (const struct param *p = params->items; p < params->items + params->count; p++)
        if (p->usage == USED_AS_LINEAR) list_once(&modules, &seen, last_module(p->name));
    return fail(STATUS_BAD_INPUT,
                "%s: \"%.100s\" in %s matches no linear layer.\nChoose from %s, or give more of "
                "the end of a module's name, such as %s.",
                place, target, key, buffer_text(&modules), last_attention(params)->names[PART_Q]);
}

/* ---- Summaries ---- */

/* The shortest start of a name, up to a dot, that only chosen tensors have; else all of it. */
static char *widest_glob(const struct params *params, const bool *is_chosen, const char *name) {
    for (const char *dot = name; (dot = strchr(dot + 1, '.'));) {
        const size_t length = (size_t)(dot + 1 - name);
        int sharing = 0, chosen = 0;
        for (int i = 0; i < params->count; i++) {
            const bool shares = strncmp(params->items[i].name, name, length) == 0;
            sharing += shares;
            chosen += shares && is_chosen[i];
        }
        if (chosen == sharing && sharing > 1) return string_format("%.*s*", (int)length, name);
    }
    return string_copy(name);
}

void naming_log(const char *title, const struct params *params, const struct string_list *names) {
    if (!names->count) return;
    AUTO_FREE bool *is_chosen = memory_new((size_t)params->count, sizeof *is_chosen);
    int64_t values = 0;
    for (int i = 0; i < params->count; i++) {
        is_chosen[i] = string_list_has(names, params->items[i].name);
        if (is_chosen[i]) values += params->items[i].rows * params->items[i].cols;
    }
    AUTO(buffer_free) struct buffer line = {0};
    buffer_printf(&line, "%s: %zu tensor%s with %" PRId64 " values", title, names->count,
                  names->count == 1 ? "" : "s", values);
    AUTO(string_list_free) struct string_list globs = {0};
    int unlisted = 0;
    for (size_t i = 0; i < names->count; i++) {
        if (naming_matches(&globs, names->items[i])) continue;
        if (globs.count == MOST_LISTED) {
            unlisted++;
            continue;
        }
        AUTO_FREE char *glob = widest_glob(params, is_chosen, names->items[i]);
        buffer_printf(&line, "%s%s", globs.count ? ", " : " (", glob);
        string_list_add(&globs, glob);
    }
    if (unlisted) buffer_printf(&line, " and %d more", unlisted);
    log_info("%s).", line.bytes);
}
