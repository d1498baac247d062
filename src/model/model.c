#include "model/model.h"

#include "base/memory.h"
#include "model/layers/absorbed_attention.h"
#include "model/layers/position_bias.h"
#include "model/layers/tensor_parallel.h"
#include "model/parameters.h"
#include "model/stack.h"

#include <stdlib.h>

struct model {
    struct params *params;
    struct grid *grid;
    struct backend *backend;
    struct layer *layers, *head; /* One for each of params->layers. */
    struct layer_stack stacks[STACK_COUNT];
    struct workspace saved, scratch, pinned;
    tensor prefilled;       /* The encoder's output of the last prefill, */
    size_t prefilled_bytes; /* which lies within the first so many bytes of `saved`. */
    tensor encoder_cache;   /* The sources' encoder output, for steps that absorb. */
};

/* ---- Making ---- */

static int lowest_in_backward(const struct model *model, const struct layer_stack *stack) {
    if (stack->embedding->unit->trains) return 0;
    int lowest = 0;
    for (const struct layer *layer = stack->layers; lowest <= stack->count; layer++, lowest++)
        if (layer->unit->trains ||
            (layer_reads_source(layer->spec) && stack_has_backward(&model->stacks[STACK_ENCODER])))
            break;
    return lowest;
}

static void plan_backward(const struct model *model, struct layer_stack *stack) {
    stack->lowest = lowest_in_backward(model, stack);
    for (int i = stack->lowest; i < stack->count; i++) {
        struct layer *layer = &stack->layers[i];
        layer->needs_input_grad = i > stack->lowest || stack->embedding->unit->trains ||
                                  unit_weight(layer->unit, PART_NORM, NO_EXPERT)->trains;
    }
}

struct model *model_create(struct params *params, struct grid *grid, struct backend *backend,
                           struct model_options options) {
    struct model *model = memory_new(1, sizeof *model);
    *model = (struct model){params, grid, backend,
                            .layers = memory_new(params->layers.count, sizeof(struct layer))};
    for (size_t i = 0; i < params->layers.count; i++) {
        const struct layer_spec *spec = &params->layers.items[i];
        struct layer *layer = &model->layers[i];
        *layer =
            (struct layer){spec, layer_methods_of(spec->kind), .unit = params_unit(params, spec),
                           .shard = &params->stacks[spec->stack]};
        if (layer->methods->create) layer->state = layer->methods->create(params, layer);

        struct layer_stack *stack = &model->stacks[spec->stack];
        if (spec->kind == LAYER_EMBEDDING)
            *stack = (struct layer_stack){layer, layer + 1, .recomputes = options.recomputes,
                                          .scales = options.scales};
        stack->count += layer_is_sublayer(spec);
        if (spec->kind == LAYER_FINAL_NORM) stack->lowest = stack->count + 1;
        if (spec->kind == LAYER_FINAL_NORM && options.trains) plan_backward(model, stack);
        if (spec->kind == LAYER_LM_HEAD) {
            model->head = layer;
            layer->needs_input_grad = stack_has_backward(stack);
        }
    }
    return model;
}

void model_destroy(struct model *model) {
    if (!model) return;
    for (size_t i = 0; i < model->params->layers.count; i++) free(model->layers[i].state);
    free(model->layers);
    free(model);
}

static struct workspace workspace_in(struct arena *arena, size_t size) {
    const tensor block = arena_tensor(arena, DTYPE_I32, 1, (int64_t)(size / sizeof(int32_t)));
    return (struct workspace){{.memory = block.data}, size};
}

void model_lay_out(struct model *model, struct arenas *arenas, struct workspace_sizes sizes) {
    const struct architecture *a = &model->params->architecture;
    model->saved = workspace_in(&arenas->work, sizes.saved);
    model->scratch = workspace_in(&arenas->work, sizes.scratch);
    model->pinned = workspace_in(&arenas->pinned, sizes.pinned);
    for (struct layer_stack *s = model->stacks; s < model->stacks + STACK_COUNT; s++) {
        s->bias_buckets =
            arena_tensor(&arenas->persistent, DTYPE_I32, 1, position_bias_distances(a));
        s->unused_grad = arena_tensor(&arenas->persistent, model->backend->accum, 1,
                                      model->params->stacks[s - model->stacks].whole.d_model);
    }
}

struct workspace_sizes model_workspace_sizes(const struct model *model) {
    return (struct workspace_sizes){model->saved.size, model->scratch.size, model->pinned.size};
}

void model_prepare(struct model *model) {
    for (const struct layer_stack *s = model->stacks; s < model->stacks + STACK_COUNT; s++)
        if (s->embedding)
            position_bias_upload_buckets(model->params, s->bias_buckets,
                                         s->layers->spec->is_causal);
}

/* ---- Passes ---- */

/* Gives all the workspaces' memory back. */
static struct pass begin_pass(struct model *model, const struct side *side, int32_t rows,
                              const struct training_rule *rule) {
    model->saved.arena.used = model->scratch.arena.used = model->pinned.arena.used = 0;
    return (struct pass){
        .params = model->params,
        .grid = model->grid,
        .backend = model->backend,
        .training = rule,
        .side = side,
        .rows = rows,
        .output_type = fp16_output_type(model->backend),
        /* Other passes save nothing, and decoding has too few tokens. */
        .is_sequence_parallel = rule && model->params->position.is_sequence_parallel,
        .scratch = &model->scratch,
        .pinned = &model->pinned,
        .activations = &model->saved,
        .saved = &model->saved,
    };
}

struct forward {
    struct pass passes[STACK_COUNT];
    tensor losses;
    tensor d_output; /* Of the head's stack, if that has a backward pass. */
};

/* In place of the encoder's pass. Rows that follow each other in the prefill are copied at once. */
static tensor copy_prefilled(struct model *model, const struct micro_batch *micro,
                             const int32_t *starts) {
    model->saved.arena.used = model->prefilled_bytes;
    const struct sequences *sources = &micro->source.sequences;
    const int32_t *offsets = sources->host_offsets;
    const tensor encoded =
        take(&model->saved, model->prefilled.type, sources->tokens, model->prefilled.cols);
    OP(model->backend, zero, encoded); /* For the padding row. */
    for (int32_t first = 0, end = 1; offsets && first < micro->row_count; end++) {
        const int32_t tokens = offsets[end] - offsets[first];
        if (end < micro->row_count && starts[end] == starts[first] + tokens) continue;
        OP(model->backend, convert, tensor_rows(encoded, offsets[first], tokens),
           tensor_rows(model->prefilled, starts[first], tokens), (struct mask){0});
        first = end;
    }
    return encoded;
}

static struct forward run_forward(struct model *model, const struct micro_batch *micro,
                                  const struct training_rule *rule, const int32_t *prefilled) {
    struct forward forward = {0};
    struct pass pass = begin_pass(model, &micro->source, micro->row_count, rule);
    tensor output = {0};
    for (enum stack which = STACK_ENCODER; which < STACK_COUNT; which++) {
        if (!model->stacks[which].embedding) continue;
        if (which == STACK_DECODER) {
            pass.side = &micro->target;
            pass.rows += micro->further_targets;
            pass.source = &micro->source;
            pass.encoder_output = output;
        }
        output = prefilled && which == STACK_ENCODER ? copy_prefilled(model, micro, prefilled)
                                                     : stack_forward(&model->stacks[which], &pass);
        forward.passes[which] = pass;
    }

    const struct layer *head = model->head;
    forward.losses = take(&model->saved, model->backend->accum, output.rows, LOSS_COUNT);
    if (head->needs_input_grad) forward.d_output = tp_take(&pass, &model->scratch, output.type);
    const size_t scratch_used = model->scratch.arena.used;
    dp_unshard(model->params, model->grid, head->unit, rule ? USE_VALUES | USE_GRADS : USE_VALUES,
               NULL);
    lm_head_loss(&pass, head, forward.losses, forward.d_output, output, micro->labels);
    if (rule)
        dp_reduce_grads(model->params, model->grid, head->unit,
                        rule->is_last && !head->spec->is_tied);
    model->scratch.arena.used = scratch_used;
    return forward;
}

tensor model_evaluate(struct model *model, const struct micro_batch *micro) {
    return run_forward(model, micro, NULL, NULL).losses;
}

tensor model_evaluate_prefilled(struct model *model, const struct micro_batch *micro,
                                const int32_t *starts) {
    return run_forward(model, micro, NULL, starts).losses;
}

tensor model_two_logits(struct model *model, const struct micro_batch *micro,
                        const int32_t ids[2]) {
    struct pass pass = begin_pass(model, &micro->source, micro->row_count, NULL);
    pass.encoder_output = stack_forward(&model->stacks[STACK_ENCODER], &pass);
    pass.side = &micro->target;
    pass.source = &micro->source;
    const tensor output = stack_forward(&model->stacks[STACK_DECODER], &pass);
    dp_unshard(model->params, model->grid, model->head->unit, USE_VALUES, NULL);
    return lm_head_two_logits(&pass, model->head, output, ids);
}

int64_t model_train(struct model *model, const struct micro_batch *micro,
                    const struct training_rule *rule) {
    struct forward forward = run_forward(model, micro, rule, NULL);
    OP(model->backend, sum_columns, tensor_cols(rule->totals, 0, LOSS_COUNT), forward.losses);

    const struct layer_stack *encoder = &model->stacks[STACK_ENCODER],
                             *decoder = &model->stacks[STACK_DECODER];
    struct pass *encoding = &forward.passes[STACK_ENCODER],
                *decoding = &forward.passes[STACK_DECODER];
    struct accumulator d_encoded = {.sum = forward.d_output};
    if (stack_has_backward(encoder) && decoder->embedding) {
        d_encoded.sum = tp_take(encoding, &model->scratch, model->backend->accum);
        decoding->d_encoder_output = &d_encoded;
    }
    if (stack_has_backward(decoder)) stack_backward(decoder, decoding, forward.d_output);
    if (stack_has_backward(encoder)) stack_backward(encoder, encoding, d_encoded.sum);
    return encoding->dropped_tokens + decoding->dropped_tokens;
}

/* ---- An encoder alone ---- */

tensor model_embed_forward(struct model *model, struct embedder_pass *out, const struct side *side,
                           int32_t rows, const struct training_rule *rule) {
    out->pass = begin_pass(model, side, rows, rule);
    const tensor encoded = stack_forward(&model->stacks[STACK_ENCODER], &out->pass);
    if (!model->params->architecture.embedder.pooling_count) return encoded;
    return pooler_forward(&out->pooler, &out->pass, encoded);
}

void model_embed_backward(struct model *model, struct embedder_pass *forward, tensor d_vectors) {
    const struct layer_stack *encoder = &model->stacks[STACK_ENCODER];
    const tensor d_encoded = stack_has_backward(encoder)
                                 ? tp_take(&forward->pass, &model->scratch, d_vectors.type)
                                 : (tensor){0};
    pooler_backward(&forward->pooler, &forward->pass, d_encoded, d_vectors);
    if (stack_has_backward(encoder)) stack_backward(encoder, &forward->pass, d_encoded);
}

tensor model_embed(struct model *model, const struct micro_batch *micro) {
    struct embedder_pass unused;
    return model_embed_forward(model, &unused, &micro->source, micro->row_count, NULL);
}

/* ---- Decoding ---- */

/* Each replica chooses by its own rows, and a prefill that absorbs gathers none of the decoder's
 * weights. Under FSDP the replicas' collectives would then differ, unless all rows absorb. */
int32_t model_absorbs_from(const struct model *model, int32_t rows) {
    const struct layer_stack *decoder = &model->stacks[STACK_DECODER];
    int32_t length = 0;
    for (struct layer *layer = decoder->layers; layer < decoder->layers + decoder->count; layer++) {
        if (!layer_reads_source(layer->spec)) continue;
        length = absorbed_attention_pays_from(model->params, model->backend, layer, rows);
        if (length == 0) break;
    }
    return length > 1 && dp_is_fully_sharded(model->params) ? 0 : length;
}

bool model_decodes_in_a_graph(const struct model *model) {
    const struct layer_stack *decoder = &model->stacks[STACK_DECODER];
    const struct grid_position *position = &model->params->position;
    for (struct layer *layer = decoder->layers; layer < decoder->layers + decoder->count; layer++)
        if (layer->spec->kind == LAYER_MOE) return false;
    return !decoder->scales->is_on && position->tp_size == 1 && position->sharding == SHARDING_NONE;
}

void model_lay_out_caches(struct model *model, struct arena *arena, struct lengths rows,
                          int64_t absorbed_rows) {
    const struct layer_stack *decoder = &model->stacks[STACK_DECODER];
    const int64_t width = model->params->stacks[STACK_ENCODER].whole.d_model;
    model->encoder_cache = arena_tensor(arena, model->backend->compute, absorbed_rows, width);
    for (struct layer *layer = decoder->layers; layer < decoder->layers + decoder->count; layer++)
        if (layer->methods->lay_out_cache)
            layer->methods->lay_out_cache(model->params, layer, arena, rows);
}

void model_page_in_sources(struct model *model, struct range rows, bool absorbs) {
    const struct layer_stack *decoder = &model->stacks[STACK_DECODER];
    if (absorbs)
        OP(model->backend, zero, tensor_rows(model->encoder_cache, rows.first, rows.count));
    for (struct layer *layer = decoder->layers; layer < decoder->layers + decoder->count; layer++)
        if (!absorbs && layer_reads_source(layer->spec))
            OP(model->backend, zero, tensor_rows(layer->source_cache, rows.first, rows.count));
}

void model_prefill(struct model *model, const struct micro_batch *micro, struct cache_fill fill) {
    struct pass pass = begin_pass(model, &micro->source, micro->row_count, NULL);
    const tensor encoded = stack_forward(&model->stacks[STACK_ENCODER], &pass);
    model->prefilled = encoded;
    model->prefilled_bytes = model->saved.arena.used;
    const struct layer_stack *decoder = &model->stacks[STACK_DECODER];
    if (fill.absorbs) {
        OP(model->backend, scatter_rows, model->encoder_cache, tensor_rows(encoded, 0, fill.count),
           fill.rows);
        return;
    }
    pass.activations = &model->scratch;
    for (struct layer *layer = decoder->layers; layer < decoder->layers + decoder->count; layer++) {
        if (!layer_reads_source(layer->spec)) continue;
        dp_unshard(model->params, model->grid, layer->unit, USE_VALUES, NULL);
        layer->methods->prefill(&pass, layer, encoded, fill);
        model->scratch.arena.used = 0;
    }
}

struct logits model_decode(struct model *model, const struct side *queries,
                           const struct decode_step *step, struct logits buffers) {
    struct pass pass = begin_pass(model, queries, 0, NULL);
    pass.decoding = step;
    pass.encoder_output = model->encoder_cache;
    const tensor output = stack_forward(&model->stacks[STACK_DECODER], &pass);
    dp_unshard(model->params, model->grid, model->head->unit, USE_VALUES, NULL);
    return lm_head_logits(&pass, model->head, buffers, output);
}
