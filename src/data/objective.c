#include "data/objective.h"

#include "base/memory.h"
#include "base/random.h"
#include "base/tensor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SHORTEST_CHUNK = 2, LONGEST_CHUNK = 1 << 20 };
enum draw { DRAW_DENOISER, DRAW_CUT, DRAW_KEPT_RUNS, DRAW_HIDDEN_RUNS };

static const struct {
    const char *tag;
    double density, mean_span;
} ul2_denoisers[MOST_DENOISERS] = {
    {"[NLU]", 0.15, 3},  {"[NLU]", 0.15, 8}, {"[NLG]", 0.5, 3},  {"[NLG]", 0.5, 8},
    {"[NLG]", 0.15, 64}, {"[NLG]", 0.5, 64}, {"[S2S]", 0.25, 0},
};

/* How much of one chunk is hidden, and behind how many sentinels. */
struct noise {
    int32_t hidden, spans;
};

static int32_t clamp(double value, int32_t least, int32_t most) {
    return (int32_t)fmax(least, fmin(value, most));
}

/* A prefix model hides from 1 to twice its mean, by `uniform`; 0 and 1 give the two extremes. */
static struct noise noise_of(const struct denoiser *denoiser, int32_t length, double uniform) {
    if (denoiser->mean_span == 0) {
        const int32_t most = clamp(rint(2 * denoiser->density * length) - 1, 1, length - 1);
        return (struct noise){clamp(1 + floor(uniform * most), 1, most), 0};
    }
    const int32_t hidden = clamp(rint(length * denoiser->density), 1, length - 1);
    return (struct noise){hidden, clamp(rint(hidden / denoiser->mean_span), 1,
                                        (int32_t)min_of(hidden, length - hidden))};
}

static struct lengths lengths_of(const struct objective *objective, const struct denoiser *denoiser,
                                 int32_t length, struct noise noise) {
    const int32_t starts = tokenizer_target_start_id(objective->tokenizer) >= 0,
                  ends = tokenizer_ends_sources(objective->tokenizer);
    return (struct lengths){(int32_t)denoiser->lead.count + length - noise.hidden + noise.spans +
                                ends,
                            starts + noise.hidden + noise.spans + 1};
}

static struct lengths longest_of(const struct objective *objective, const struct denoiser *denoiser,
                                 int32_t length) {
    return (struct lengths){
        lengths_of(objective, denoiser, length, noise_of(denoiser, length, 0)).source,
        lengths_of(objective, denoiser, length, noise_of(denoiser, length, 1)).target};
}

static int32_t longest_chunk(const struct objective *objective, const struct denoiser *denoiser,
                             struct lengths limits) {
    int32_t length = SHORTEST_CHUNK - 1;
    for (; length < LONGEST_CHUNK; length++) {
        const struct lengths next = longest_of(objective, denoiser, length + 1);
        if (next.source > limits.source) break;
        /* As in T5, a prefix model's whole chunk would fit its source. */
        if (denoiser->mean_span == 0 &&
            (next.source == limits.source || next.target > limits.target))
            break;
    }
    /* T5's rule, which keeps the two sides equal when half is hidden. */
    const struct lengths whole =
        longest_of(objective, denoiser, (int32_t)max_of(length, SHORTEST_CHUNK));
    return length -
           (denoiser->mean_span > 0 && denoiser->density == 0.5 && whole.target > whole.source);
}

static void add_denoiser(struct objective *objective, const struct data_settings *data,
                         const char *tag, double density, double mean_span) {
    struct denoiser *denoiser = &objective->denoisers[objective->count++];
    *denoiser = (struct denoiser){density, mean_span, .lead = {0}};
    struct encoding encoding = encoding_of(row_format_of(data), objective->tokenizer);
    if (tag) tokenizer_encode_bare(objective->tokenizer, &encoding.prefix, tag);
    tokenizer_begin_source(objective->tokenizer, &denoiser->lead, &encoding.prefix);
    encoding_free(&encoding);
}

static void add_denoisers(struct objective *objective, const struct data_settings *data) {
    const enum objective_name name = data->objective;
    if (name == OBJECTIVE_SPAN_CORRUPTION)
        add_denoiser(objective, data, NULL, data->noise_density, data->mean_span);
    if (name == OBJECTIVE_PREFIX_LM) add_denoiser(objective, data, NULL, 0.5, 0);
    for (size_t i = 0; name == OBJECTIVE_UL2 && i < COUNT_OF(ul2_denoisers); i++)
        add_denoiser(objective, data, ul2_denoisers[i].tag, ul2_denoisers[i].density,
                     ul2_denoisers[i].mean_span);
}

/* A shorter chunk never needs more than a whole one. Returns the sentinels needed. */
static int32_t measure(struct objective *objective, const struct denoiser *denoiser) {
    objective->longest =
        lengths_max(objective->longest, longest_of(objective, denoiser, objective->chunk_length));
    const struct noise most = noise_of(denoiser, objective->chunk_length, 1);
    objective->shortest_source =
        (int32_t)min_of(objective->shortest_source,
                        lengths_of(objective, denoiser, objective->chunk_length, most).source);
    return most.spans;
}

status objective_open(struct objective *out, const struct data_settings *data,
                      const struct tokenizer *tokenizer) {
    const struct lengths limits = row_format_of(data).limits;
    *out = (struct objective){
        .tokenizer = tokenizer, .chunk_length = LONGEST_CHUNK, .shortest_source = limits.source};
    add_denoisers(out, data);
    for (int i = 0; i < out->count; i++)
        out->chunk_length =
            (int32_t)min_of(out->chunk_length, longest_chunk(out, &out->denoisers[i], limits));
    if (out->chunk_length < SHORTEST_CHUNK)
        return settings_refuse(data, "data.max_source_tokens",
                               "data.max_source_tokens = %d leaves no room for text. Raise it.",
                               limits.source);
    int32_t sentinels = 0;
    for (int i = 0; i < out->count; i++)
        sentinels = (int32_t)max_of(sentinels, measure(out, &out->denoisers[i]));
    if (sentinels && !tokenizer_sentinel_count(tokenizer))
        return settings_refuse(data, "data.objective",
                               "a chunk of %d tokens needs %d sentinels, but the tokenizer has 0.\n"
                               "List them in model.add_tokens, from \"<extra_id_0>\" on, or set "
                               "data.objective = \"prefix_lm\".",
                               out->chunk_length, sentinels);
    if (sentinels > tokenizer_sentinel_count(tokenizer))
        return settings_refuse(
            data, "data.objective",
            "a chunk of %d tokens needs %d sentinels, but the tokenizer has %d.\n"
            "Lower data.max_source_tokens%s.",
            out->chunk_length, sentinels, tokenizer_sentinel_count(tokenizer),
            out->count == 1 ? " or data.noise_density, or raise data.mean_span" : "");
    if (out->longest.target <= limits.target) return OK;
    return settings_refuse(
        data, "data.max_target_tokens",
        "a chunk of %d tokens gives a target of %d, which is more than "
        "data.max_target_tokens = %d. Raise that, or lower data.max_source_tokens.",
        out->chunk_length, out->longest.target, limits.target);
}

void objective_free(struct objective *objective) {
    for (int i = 0; i < objective->count; i++) free(objective->denoisers[i].lead.ids);
    objective->count = 0;
}

int64_t objective_chunks(const struct objective *objective, int64_t tokens) {
    return tokens / objective->chunk_length + (tokens % objective->chunk_length >= SHORTEST_CHUNK);
}

static const struct denoiser *denoiser_of(const struct objective *objective, uint64_t key) {
    return &objective->denoisers[random_bits(key, DRAW_DENOISER) % (uint64_t)objective->count];
}

struct lengths objective_lengths(const struct objective *objective, uint64_t key, int32_t length) {
    const struct denoiser *denoiser = denoiser_of(objective, key);
    return lengths_of(objective, denoiser, length,
                      noise_of(denoiser, length, random_uniform(key, DRAW_CUT)));
}

/* Splits some tokens into non-empty runs, with every such split equally likely. */
struct splitter {
    uint64_t key;
    int32_t tokens, runs; /* Those that are left. */
};

/* Each gap between tokens is a cut with the chance that leaves the right number of cuts. */
static int32_t next_run(struct splitter *splitter) {
    int32_t run = 0;
    do {
        run++;
        splitter->tokens--;
    } while (splitter->tokens > 0 &&
             random_uniform(splitter->key, (uint64_t)splitter->tokens) * splitter->tokens >=
                 splitter->runs - 1);
    splitter->runs--;
    return run;
}

static void move_ids(int32_t **to, const int32_t **from, int32_t count) {
    if (count) memcpy(*to, *from, (size_t)count * sizeof(int32_t));
    *to += count;
    *from += count;
}

struct example objective_apply(const struct objective *objective, int32_t *ids, uint64_t key,
                               const int32_t *chunk, int32_t length) {
    const struct tokenizer *tokenizer = objective->tokenizer;
    const struct denoiser *denoiser = denoiser_of(objective, key);
    const struct noise noise = noise_of(denoiser, length, random_uniform(key, DRAW_CUT));
    const struct lengths lengths = lengths_of(objective, denoiser, length, noise);
    int32_t *source = ids, *target = ids + lengths.source;
    const int32_t *lead = denoiser->lead.ids, runs = (int32_t)max_of(noise.spans, 1);
    move_ids(&source, &lead, (int32_t)denoiser->lead.count);
    if (tokenizer_target_start_id(tokenizer) >= 0) *target++ = tokenizer_target_start_id(tokenizer);

    struct splitter kept = {random_bits(key, DRAW_KEPT_RUNS), length - noise.hidden, runs};
    struct splitter hidden = {random_bits(key, DRAW_HIDDEN_RUNS), noise.hidden, runs};
    for (int32_t run = 0; run < runs; run++) {
        move_ids(&source, &chunk, next_run(&kept));
        if (noise.spans) *source++ = *target++ = tokenizer_sentinel_id(tokenizer, run);
        move_ids(&target, &chunk, next_run(&hidden));
    }
    *target = tokenizer_end_id(tokenizer);
    if (tokenizer_ends_sources(tokenizer)) *source = *target;
    return (struct example){ids, ids + lengths.source, lengths.source,
                            .target_length = lengths.target};
}
