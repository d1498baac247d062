/* search.h: chooses one row's output token by token, by transformers' rules for greedy search, beam
 * search and sampling. It runs on the host, on the few logits that the device has picked out. */
#pragma once
#include "arch/architecture.h"

/* Above this top_k, or with none, sampling needs a row's every logit. */
enum { SEARCH_MOST_PICKED = 128 };

struct search_rules {
    int32_t beams; /* Hypotheses that grow side by side: beams, or separate samples. */
    int32_t candidates, min_tokens, max_tokens, no_repeat_ngram, top_k;
    int32_t start_id, end_id;
    struct end_ids more_end_ids; /* None of which is end_id. */
    double length_penalty, repetition_penalty, temperature, top_p;
    bool samples;
    bool stops_early, never_stops_early; /* transformers' early_stopping: true, or "never". */
    int32_t first_id;                    /* Of every output, or -1. */
    struct bad_words {
        const int64_t *ids; /* Those of each word, then -1. */
        size_t size;
    } bad_words;
    uint64_t key;
};

struct hypothesis {
    int32_t *ids;        /* What it has said, without the start token. */
    int32_t *cache_rows; /* For the caller: each token's row in the KV cache. Inherited with ids. */
    int32_t length;
    int32_t stream;         /* Which sample of the row it is. */
    double log_probability; /* The model's own, with no penalty or temperature. */
    double score;           /* What candidates are ranked by. */
    bool truncated;
};

struct token_logit {
    int32_t id;
    double logit;
};

/* The model's logits for the token after a hypothesis. */
struct top_logits {
    double lse; /* Over the whole vocabulary. */
    /* First those of search_special_ids, in its order; then the largest of the others. */
    const struct token_logit *logits;
    int32_t special_count, count;
};

struct search {
    const struct search_rules *rules;
    uint64_t key;
    struct hypothesis *live, *done; /* `done` is sorted, best first. */
    int32_t live_count, done_count;
    struct hypothesis *spare;
    int32_t *storage;
};

/* How many of the largest logits a search needs; 0 for all of them. */
int32_t search_logits_needed(const struct search_rules *rules);

void search_create(struct search *search, const struct search_rules *rules);
void search_destroy(struct search *search);
/* Starts over, for the row with this number in its file, which seeds its samples. */
void search_begin(struct search *search, int64_t row);
/* The most ids that search_special_ids writes. */
int64_t search_most_special_ids(const struct search_rules *rules);
/* Whether any hypothesis may ever have one. */
bool search_has_special_ids(const struct search_rules *rules);
/* Writes the distinct ids that are forced, or under a penalty or ban; returns their count. */
int32_t search_special_ids(const struct search_rules *rules, const struct hypothesis *hypothesis,
                           int32_t *ids);
/* From a few top logits of each live beam: a floor for each, which the logit of any extension that
 * search_advance would look at exceeds. Most beams have few logits above theirs. */
void search_floors(const struct search *search, const struct top_logits *tops, double *floors);
/* Adds one token, given the top logits of each live hypothesis. It is over when none is live. */
void search_advance(struct search *search, const struct top_logits *tops);
