/* families.c: the list of families, and their presets. */
#include "arch/architecture.h"

#include <string.h>

extern const struct family t5_family, mt5_family, umt5_family, switch_family, longt5_family,
    t5gemma_family, t5gemma2_family;
const struct family *const families[] = {
    &t5_family,     &mt5_family,     &umt5_family,     &switch_family,
    &longt5_family, &t5gemma_family, &t5gemma2_family, NULL};

static struct architecture architecture_of(const struct family *family,
                                           const struct preset *preset) {
    struct architecture a = family->defaults;
    a.family = family;
    a.vocab_size = preset->series->vocab_size;
    a.activation = preset->series->activation;
    a.gated = preset->series->gated;
    a.tied = preset->series->tied;
    a.scales_output = a.tied && family->logit_scaling != SCALING_NEVER;
    a.d_model = preset->d_model;
    a.d_ff = preset->d_ff;
    a.d_kv = preset->d_kv;
    a.heads = preset->heads;
    a.encoder_layers = preset->encoder_layers;
    a.decoder_layers = preset->decoder_layers;
    a.experts = preset->experts;
    for (enum stack stack = 0; stack < STACK_COUNT && a.experts; stack++)
        a.sparse_layers[stack] = architecture_layers(&a, stack) / 2;
    if (family->complete_preset) family->complete_preset(&a, preset);
    return a;
}

const char *architecture_preset(struct architecture *out, const char *name) {
    for (const struct family *const *family = families; *family; family++)
        for (const struct preset *preset = (*family)->presets; preset->name; preset++) {
            if (strcmp(preset->name, name) != 0) continue;
            *out = architecture_of(*family, preset);
            return preset->series->tokenizer;
        }
    return NULL;
}

void architecture_list_presets(struct buffer *names) {
    for (const struct family *const *family = families; *family; family++)
        for (const struct preset *preset = (*family)->presets; preset->name; preset++)
            buffer_printf(names, "%s%s", names->size ? ", " : "", preset->name);
}
