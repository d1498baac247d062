#include "engine/contrastive.h"

#include "model/layers/linear.h"

static const struct mask unmasked;

/* One batch on its way. Each micro-batch is two pieces: its queries, and then its documents. */
struct contrast {
    struct session *session;
    struct model *model;
    const struct batch *batch;
    const struct training_rule *rule; /* NULL outside training. */
    int32_t documents;                /* Of each row. */
    struct batch_vectors all;         /* The queries', and then the documents'. */

    /* Of the piece that was encoded last. */
    struct training_rule own_rule;
    struct embedder_pass forward;
    struct vector_map to_unit;
};

static struct batch_vectors vectors_from(struct batch_vectors all, int64_t first, int64_t count) {
    all.values = tensor_rows(all.values, first, count);
    if (all.grads.rows) all.grads = tensor_rows(all.grads, first, count);
    return all;
}

struct batch_vectors contrastive_lay_out(const struct session *session, struct arena *arena,
                                         const struct batch_plan *plan, bool trains) {
    const int64_t texts = plan->rows * (2 + plan->further_targets);
    const int32_t width = architecture_vector_width(&session->params->architecture);
    struct batch_vectors vectors = {
        .values = arena_tensor(arena, session->backend->compute, texts, width)};
    if (trains) vectors.grads = arena_tensor(arena, session->backend->accum, texts, width);
    if (!trains) vectors.totals = arena_tensor(arena, DTYPE_F64, 1, LOSS_COUNT);
    return vectors;
}

/* ---- Through the model ---- */

/* A query and a document may have the same token indices, and even the same text, so the documents
 * get dropout masks of their own. */
static void encode(struct contrast *c, int piece) {
    const struct micro_batch *micro = &c->batch->micros[piece / 2];
    const bool has_documents = piece % 2;
    if (c->rule) c->own_rule = *c->rule;
    if (has_documents)
        c->own_rule.dropout_key = random_bits(c->own_rule.dropout_key, NOISE_OF_DOCUMENTS);
    const tensor vectors = model_embed_forward(
        c->model, &c->forward, has_documents ? &micro->target : &micro->source,
        micro->row_count * (has_documents ? c->documents : 1), c->rule ? &c->own_rule : NULL);
    c->to_unit = (struct vector_map){vectors, .function = VECTOR_NORMALIZE};
}

static void collect(struct contrast *c) {
    struct backend *backend = c->session->backend;
    struct pass *pass = &c->forward.pass;
    const size_t scratch_used = pass->scratch->arena.used;
    const tensor unit = take_like(pass->scratch, c->to_unit.x);
    const tensor narrow = take(pass->scratch, backend->compute, unit.rows, unit.cols);
    OP(backend, map_vectors, unit, &c->to_unit);
    OP(backend, convert, narrow, unit, unmasked);
    OP(backend, scatter_rows, c->all.values, narrow, pass->side->places);
    pass->scratch->arena.used = scratch_used;
}

/* By now `all.values` holds the gradients. */
static void go_back(struct contrast *c, bool is_last) {
    struct backend *backend = c->session->backend;
    struct pass *pass = &c->forward.pass;
    const tensor d = take_like(pass->scratch, c->to_unit.x);
    const tensor narrow = take(pass->scratch, backend->compute, d.rows, d.cols);
    OP(backend, embed, narrow, c->all.values, pass->side->places, 0);
    OP(backend, convert, d, narrow, unmasked);
    OP(backend, map_vectors_backward, d, (tensor){0}, &c->to_unit);
    c->own_rule.is_last = is_last;
    model_embed_backward(c->model, &c->forward, d);
    c->session->dropped_tokens += pass->dropped_tokens;
}

/* ---- The loss. Every rank takes a share of the queries, a chunk at a time. So a TP rank finds a
 * part of each gradient, as the stack's backward pass expects. ---- */

static void score_chunk(struct contrast *c, tensor totals, struct range chunk) {
    struct pass *pass = &c->forward.pass;
    struct backend *backend = pass->backend;
    const int64_t rows = c->batch->rows, count = rows * c->documents;
    const int64_t stride = round_up(count, PARAMS_WIDTH_MULTIPLE);
    const struct batch_vectors queries = vectors_from(c->all, chunk.first, chunk.count),
                               documents = vectors_from(c->all, rows, count);
    const double scale = 1 / c->session->settings->train.temperature;
    struct token_loss loss = {
        .logits = tensor_cols(take(pass->scratch, backend->accum, chunk.count, stride), 0, count),
        .labels = indices_from(c->batch->own_documents, chunk.first),
        .vocab_size = (int32_t)count,
        .ranks = 1};
    loss.summaries = take(pass->scratch, backend->accum, chunk.count, SUMMARY_COUNT);
    loss.losses = take(pass->scratch, backend->accum, chunk.count, LOSS_COUNT);
    if (c->rule) {
        loss.d_logits =
            backend->compute == backend->accum
                ? loss.logits
                : tensor_cols(take(pass->scratch, backend->compute, chunk.count, stride), 0, count);
        loss.smoothing = c->rule->label_smoothing;
        loss.z_loss = c->rule->z_loss;
        loss.weight = c->rule->loss_scale / (double)rows;
    }
    matmul(pass, (struct matmul){loss.logits, queries.values, documents.values, .transpose_b = true,
                                 .alpha = scale});
    OP(backend, summarize_logits, loss.summaries, loss.logits, loss.labels, 0);
    OP(backend, token_loss, &loss);
    OP(backend, sum_columns, totals, loss.losses);
    if (!c->rule) return;
    matmul(pass, (struct matmul){queries.grads, loss.d_logits, documents.values, .alpha = scale});
    matmul(pass, (struct matmul){documents.grads, loss.d_logits, queries.values,
                                 .transpose_a = true, .accumulate = true, .alpha = scale});
}

/* The first pass. It leaves the last piece's activations, and `totals` must start as zeros. */
static status find_loss(struct contrast *c, struct stopping *stopping, tensor totals) {
    struct grid *grid = c->session->grid;
    struct backend *backend = c->session->backend;
    c->all = vectors_from(c->all, 0, c->batch->rows * (1 + c->documents));
    OP(backend, zero, c->all.values);
    OP(backend, zero, c->all.grads);
    for (int piece = 0; piece < 2 * c->batch->micro_count; piece++) {
        if (stopping) TRY(stopping_check(stopping));
        encode(c, piece);
        collect(c);
    }
    grid_all_reduce(grid, GRID_DP, c->all.values);

    const struct grid_position at = c->session->params->position;
    const struct range own = range_share(c->batch->rows, (int64_t)at.dp_size * at.tp_size,
                                         (int64_t)at.dp_rank * at.tp_size + at.tp_rank);
    struct arena *scratch = &c->forward.pass.scratch->arena;
    const size_t scratch_used = scratch->used;
    for (int64_t done = 0; done < own.count; done += backend->loss_tokens) {
        score_chunk(
            c, totals,
            (struct range){own.first + done, min_of(backend->loss_tokens, own.count - done)});
        scratch->used = scratch_used;
    }
    grid_all_reduce(grid, GRID_TP, totals);
    return OK;
}

status contrastive_evaluate(struct session *session, struct stopping *stopping,
                            const struct batch *batch) {
    struct contrast c = {session, session->eval_model, batch,
                         .documents = 1 + session->eval_plan.further_targets,
                         .all = session->eval_vectors};
    OP(session->backend, zero, c.all.totals);
    return find_loss(&c, stopping, c.all.totals);
}

status contrastive_train(struct session *session, struct stopping *stopping,
                         const struct training_rule *given) {
    const struct batch *batch = given->batch;
    const int32_t documents = 1 + session->training_plan.further_targets;
    /* To the routers of an MoE model, every text is a source. */
    const struct batch texts = {.rows = batch->rows * (1 + documents),
                                .source_tokens = batch->source_tokens + batch->target_tokens};
    struct training_rule rule = *given;
    rule.batch = &texts;
    struct contrast c = {
        session, session->train_model, batch, &rule, documents, .all = session->training_vectors};
    TRY(find_loss(&c, stopping, tensor_cols(rule.totals, 0, LOSS_COUNT)));
    grid_all_reduce(session->grid, GRID_DP, c.all.grads);
    OP(session->backend, convert, c.all.values, c.all.grads, unmasked);
    for (int piece = 2 * batch->micro_count - 1; piece > 0; piece--) {
        go_back(&c, false);
        if (stopping) TRY(stopping_check(stopping));
        encode(&c, piece - 1);
    }
    go_back(&c, true);
    return OK;
}
