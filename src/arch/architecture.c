#include "arch/architecture.h"

#include <string.h>

static int32_t or_else(int32_t size, int32_t fallback) { return size ? size : fallback; }

struct stack_widths architecture_widths(const struct architecture *a, enum stack stack) {
    const struct stack_widths own = stack == STACK_DECODER ? a->decoder : (struct stack_widths){0};
    const int32_t heads = or_else(own.heads, a->heads);
    return (struct stack_widths){or_else(own.d_model, a->d_model), or_else(own.d_ff, a->d_ff),
                                 or_else(own.d_kv, a->d_kv), heads,
                                 or_else(own.key_heads, or_else(a->key_heads, heads))};
}

int32_t architecture_fewest_heads(const struct architecture *a) {
    return (int32_t)min_of(a->heads, architecture_widths(a, STACK_DECODER).heads);
}

const struct table_names *architecture_tables(const struct architecture *a) {
    static const struct table_names t5s = {EMBEDDING_NAME, ENCODER_EMBEDDING_NAME,
                                           DECODER_EMBEDDING_NAME, HEAD_NAME};
    return a->family->tables ? a->family->tables : &t5s;
}

const char *architecture_decoder_table(const struct architecture *a) {
    const struct table_names *tables = architecture_tables(a);
    return a->has_decoder_embedding ? tables->decoder : tables->embedding;
}

bool architecture_has_shared_module(const struct architecture *a) {
    return strcmp(architecture_tables(a)->embedding, architecture_tables(a)->encoder) != 0;
}

char *renaming_apply(struct renaming renaming, const char *name) {
    const bool applies = renaming.from && string_starts_with(name, renaming.from);
    return applies ? string_format("%s%s", renaming.to, name + strlen(renaming.from))
                   : string_copy(name);
}

struct layer_list architecture_list_layers(const struct architecture *a) {
    struct layer_list list = a->family->list_layers(a);
    while (a->is_encoder && list.items[list.count - 1].stack == STACK_DECODER) list.count--;
    embedder_list_layers(&list, &a->embedder);
    return list;
}
