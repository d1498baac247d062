#include "generate/search.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/tensor.h"
#include "generate/ranking.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool uses_beams(const struct search_rules *rules) {
    return !rules->samples && rules->beams > 1;
}

static bool is_end(const struct search_rules *rules, int32_t id) {
    return id == rules->end_id || end_ids_have(&rules->more_end_ids, id);
}

/* Of the extensions of beams, enough go on even if every beam takes every end token. */
int32_t search_logits_needed(const struct search_rules *rules) {
    if (rules->samples) return rules->top_k <= SEARCH_MOST_PICKED ? rules->top_k : 0;
    return uses_beams(rules) ? (2 + rules->more_end_ids.count) * rules->beams : 1;
}

void search_create(struct search *search, const struct search_rules *rules) {
    const size_t beams = (size_t)rules->beams, length = (size_t)rules->max_tokens;
    *search = (struct search){.rules = rules};
    int32_t *storage = search->storage = memory_new(3 * beams * 2 * length, sizeof(int32_t));
    struct hypothesis **lists[] = {&search->live, &search->done, &search->spare};
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        *lists[list] = memory_new(beams, sizeof(struct hypothesis));
        for (size_t i = 0; i < beams; i++, storage += 2 * length)
            (*lists[list])[i] = (struct hypothesis){.ids = storage, .cache_rows = storage + length};
    }
}

void search_destroy(struct search *search) {
    free(search->live);
    free(search->done);
    free(search->spare);
    free(search->storage);
}

void search_begin(struct search *search, int64_t row) {
    search->key = random_bits(search->rules->key, (uint64_t)row);
    search->done_count = 0;
    search->live_count = search->rules->samples ? search->rules->beams : 1;
    for (int32_t i = 0; i < search->live_count; i++) {
        struct hypothesis *live = &search->live[i];
        *live = (struct hypothesis){.ids = live->ids, .cache_rows = live->cache_rows, .stream = i};
    }
}

/* The decoder's sequence, in which the start token is number 0. */
static int32_t token_at(const struct search_rules *rules, const struct hypothesis *hypothesis,
                        int32_t position) {
    return position ? hypothesis->ids[position - 1] : rules->start_id;
}

/* True if the token at `position` ends an n-gram whose other tokens also end the sequence. */
static bool would_repeat(const struct search_rules *rules, const struct hypothesis *hypothesis,
                         int32_t position) {
    const int32_t n = rules->no_repeat_ngram;
    if (n == 0 || position < n - 1) return false;
    for (int32_t back = 1; back < n; back++)
        if (token_at(rules, hypothesis, position - back) !=
            token_at(rules, hypothesis, hypothesis->length + 1 - back))
            return false;
    return true;
}

/* Moves past the bad word at `*place`. Returns its last id if the hypothesis ends in all its
 * others, and else -1. */
static int32_t take_bad_word(const struct search_rules *rules, const struct hypothesis *hypothesis,
                             size_t *place) {
    const int64_t *word = rules->bad_words.ids + *place;
    int32_t last = 0;
    while (word[last + 1] >= 0) last++;
    *place += (size_t)last + 2;
    if (last > hypothesis->length + 1) return -1;
    for (int32_t i = 0; i < last; i++)
        if (word[i] != token_at(rules, hypothesis, hypothesis->length + 1 - last + i)) return -1;
    return (int32_t)word[last];
}

static bool is_forced(const struct search_rules *rules, const struct hypothesis *hypothesis) {
    return rules->first_id >= 0 && hypothesis->length == 0;
}

static bool is_banned(const struct search_rules *rules, const struct hypothesis *hypothesis,
                      int32_t id) {
    if (is_end(rules, id) && hypothesis->length < rules->min_tokens) return true;
    for (size_t place = 0; place < rules->bad_words.size;)
        if (take_bad_word(rules, hypothesis, &place) == id) return true;
    for (int32_t i = 0; rules->no_repeat_ngram && i <= hypothesis->length; i++)
        if (token_at(rules, hypothesis, i) == id && would_repeat(rules, hypothesis, i)) return true;
    return false;
}

static int32_t add_distinct(int32_t *ids, int32_t count, int32_t id) {
    for (int32_t i = 0; i < count; i++)
        if (ids[i] == id) return count;
    ids[count] = id;
    return count + 1;
}

static bool looks_back(const struct search_rules *rules) {
    return rules->repetition_penalty != 1 || rules->no_repeat_ngram > 0;
}

bool search_has_special_ids(const struct search_rules *rules) {
    return rules->first_id >= 0 || rules->min_tokens > 0 || rules->bad_words.size > 0 ||
           looks_back(rules);
}

int64_t search_most_special_ids(const struct search_rules *rules) {
    return 1 + rules->more_end_ids.count + (looks_back(rules) ? rules->max_tokens : 0) +
           (int64_t)rules->bad_words.size / 2;
}

int32_t search_special_ids(const struct search_rules *rules, const struct hypothesis *hypothesis,
                           int32_t *ids) {
    if (is_forced(rules, hypothesis)) return add_distinct(ids, 0, rules->first_id);
    int32_t count = 0;
    if (hypothesis->length < rules->min_tokens) {
        ids[count++] = rules->end_id;
        for (int32_t i = 0; i < rules->more_end_ids.count; i++)
            ids[count++] = rules->more_end_ids.ids[i];
    }
    for (size_t place = 0; place < rules->bad_words.size;) {
        const int32_t id = take_bad_word(rules, hypothesis, &place);
        if (id >= 0) count = add_distinct(ids, count, id);
    }
    for (int32_t i = 0; i <= hypothesis->length; i++)
        if (rules->repetition_penalty != 1 || would_repeat(rules, hypothesis, i))
            count = add_distinct(ids, count, token_at(rules, hypothesis, i));
    return count;
}

/* Writes the allowed extensions of a hypothesis, scored by their own token alone. Beams are scored
 * and penalised by log-probability, the others by logit. */
static size_t extend(const struct search *search, int32_t parent,
                     const struct top_logits *top_logits, struct extension *extensions) {
    const struct search_rules *rules = search->rules;
    if (is_forced(rules, &search->live[parent])) { /* It costs a beam's score nothing. */
        *extensions = (struct extension){parent, rules->first_id, 0,
                                         top_logits->logits[0].logit - top_logits->lse};
        return 1;
    }
    size_t count = 0;
    for (int32_t i = 0; i < top_logits->count; i++) {
        const struct token_logit token = top_logits->logits[i];
        const double log_probability = token.logit - top_logits->lse;
        double score = uses_beams(rules) ? log_probability : token.logit;
        if (i < top_logits->special_count) {
            if (is_banned(rules, &search->live[parent], token.id)) continue;
            score *= score < 0 ? rules->repetition_penalty : 1 / rules->repetition_penalty;
        }
        extensions[count++] = (struct extension){parent, token.id, score, log_probability};
    }
    return count;
}

static void copy_hypothesis(struct hypothesis *to, const struct hypothesis *from,
                            int32_t cache_rows) {
    memcpy(to->ids, from->ids, (size_t)from->length * sizeof(int32_t));
    memcpy(to->cache_rows, from->cache_rows, (size_t)cache_rows * sizeof(int32_t));
    to->length = from->length;
    to->stream = from->stream;
    to->log_probability = from->log_probability;
}

static void write_extension(struct hypothesis *to, const struct search *search,
                            const struct extension *extension) {
    const struct hypothesis *parent = &search->live[extension->parent];
    copy_hypothesis(to, parent, parent->length + 1);
    to->ids[to->length++] = extension->id;
    to->log_probability += extension->log_probability;
    to->score = extension->score;
    to->truncated = !is_end(search->rules, extension->id);
}

/* Makes room among the best finished hypotheses; NULL if `score` is not one of them. */
static struct hypothesis *place_in_done(struct search *search, double score) {
    struct hypothesis *done = search->done;
    const int32_t beams = search->rules->beams;
    if (search->done_count == beams && score <= done[beams - 1].score) return NULL;
    if (search->done_count < beams) search->done_count++;
    int32_t place = search->done_count - 1;
    const struct hypothesis freed = done[place];
    for (; place > 0 && done[place - 1].score < score; place--) done[place] = done[place - 1];
    done[place] = freed;
    return &done[place];
}

static void finish(struct search *search, struct extension extension) {
    struct hypothesis *done = place_in_done(search, extension.score);
    if (done) write_extension(done, search, &extension);
}

/* For a hypothesis whose every next token is banned. */
static void cut_short(struct search *search, const struct hypothesis *live, double score) {
    struct hypothesis *done = place_in_done(search, score);
    if (!done) return;
    copy_hypothesis(done, live, 0);
    done->score = score;
    done->truncated = true;
}

static bool ends(const struct search *search, const struct extension *extension) {
    return is_end(search->rules, extension->id) ||
           search->live[extension->parent].length + 1 == search->rules->max_tokens;
}

/* transformers' rule for ending a search. By default it judges the best beam at its present length.
 */
static bool seems_settled(const struct search *search, double best_sum, double divisor) {
    const struct search_rules *rules = search->rules;
    if (search->done_count < rules->beams) return false;
    if (rules->never_stops_early && rules->length_penalty > 0)
        divisor = pow(rules->max_tokens, rules->length_penalty);
    return rules->stops_early || best_sum / divisor <= search->done[rules->beams - 1].score;
}

/* Sums only fall. So if the best beam would miss the wanted cache_rows at any length, going on
 * until the search seems settled cannot change the result. */
static bool is_settled(const struct search *search, double best_sum, double divisor) {
    const struct search_rules *rules = search->rules;
    const double kindest = fmax(divisor, pow(rules->max_tokens, rules->length_penalty));
    return search->done_count >= rules->candidates &&
           best_sum / kindest < search->done[rules->candidates - 1].score;
}

static struct extension *new_extensions(const struct search *search,
                                        const struct top_logits *tops) {
    size_t most = 0;
    for (int32_t i = 0; i < search->live_count; i++) most += (size_t)tops[i].count;
    return memory_new(most, sizeof(struct extension));
}

/* Writes the extensions of all beams, best first. */
static size_t extend_beams(const struct search *search, const struct top_logits *tops,
                           struct extension *extensions) {
    size_t count = 0;
    for (int32_t parent = 0; parent < search->live_count; parent++)
        count += extend(search, parent, &tops[parent], extensions + count);
    for (size_t i = 0; i < count; i++)
        extensions[i].score += search->live[extensions[i].parent].score;
    ranking_sort(extensions, count);
    return count;
}

void search_floors(const struct search *search, const struct top_logits *tops, double *floors) {
    AUTO_FREE struct extension *extensions = new_extensions(search, tops);
    const size_t count = extend_beams(search, tops, extensions);
    const size_t needed = (size_t)search_logits_needed(search->rules);
    const double least = count < needed ? -INFINITY : extensions[needed - 1].score;
    for (int32_t i = 0; i < search->live_count; i++) {
        /* It keeps ties, and logits that the floor's rounding to fp32 would lose. */
        const double margin =
            1e-6 * (1 + fabs(least) + fabs(search->live[i].score) + fabs(tops[i].lse));
        floors[i] =
            isfinite(margin) ? least - search->live[i].score + tops[i].lse - margin : -INFINITY;
    }
}

static int32_t advance_beams(struct search *search, const struct top_logits *tops,
                             struct extension *extensions) {
    const int32_t beams = search->rules->beams;
    const size_t count = extend_beams(search, tops, extensions);
    const double divisor = pow(search->live[0].length + 1, search->rules->length_penalty);
    if (count == 0) cut_short(search, &search->live[0], search->live[0].score / divisor);
    int32_t kept = 0;
    for (int32_t rank = 0; rank < min_of(search_logits_needed(search->rules), (int64_t)count);
         rank++) {
        struct extension extension = extensions[rank];
        if (!ends(search, &extension)) {
            if (kept < beams) write_extension(&search->spare[kept++], search, &extension);
        } else if (rank < beams) {
            extension.score /= divisor;
            finish(search, extension);
        }
    }
    if (kept == 0) return 0;
    const double best_sum = search->spare[0].score;
    return seems_settled(search, best_sum, divisor) || is_settled(search, best_sum, divisor) ? 0
                                                                                             : kept;
}

static const struct extension *best_of(const struct extension *extensions, size_t count) {
    const struct extension *best = extensions;
    for (size_t i = 1; i < count; i++)
        if (ranking_compare(&extensions[i], best) < 0) best = &extensions[i];
    return best;
}

/* Applies temperature, top-k and top-p, and draws. Turns the scores into weights. */
static const struct extension *draw(const struct search_rules *rules, struct extension *extensions,
                                    size_t count, double uniform) {
    if (rules->top_k > 0 || rules->top_p < 1) ranking_sort(extensions, count);
    size_t kept = rules->top_k > 0 ? (size_t)min_of(rules->top_k, (int64_t)count) : count;
    while (kept < count && extensions[kept].score == extensions[kept - 1].score) kept++;

    const double top = best_of(extensions, kept)->score;
    double total = 0, dropped = 0;
    for (size_t i = 0; i < kept; i++)
        total += extensions[i].score = exp((extensions[i].score - top) / rules->temperature);
    while (rules->top_p < 1 && kept > 1 &&
           dropped + extensions[kept - 1].score <= (1 - rules->top_p) * total)
        dropped += extensions[--kept].score;

    double left = uniform * (total - dropped);
    size_t chosen = 0;
    while (chosen + 1 < kept && (left -= extensions[chosen].score) > 0) chosen++;
    return &extensions[chosen];
}

static int32_t advance_each(struct search *search, const struct top_logits *tops,
                            struct extension *extensions) {
    int32_t kept = 0;
    for (int32_t parent = 0; parent < search->live_count; parent++) {
        const struct hypothesis *live = &search->live[parent];
        const size_t count = extend(search, parent, &tops[parent], extensions);
        if (count == 0) {
            cut_short(search, live, live->log_probability);
            continue;
        }
        const uint64_t key = random_bits(search->key, (uint64_t)live->stream);
        struct extension chosen = search->rules->samples
                                      ? *draw(search->rules, extensions, count,
                                              random_uniform(key, (uint64_t)live->length))
                                      : *best_of(extensions, count);
        chosen.score = live->log_probability + chosen.log_probability;
        if (ends(search, &chosen))
            finish(search, chosen);
        else
            write_extension(&search->spare[kept++], search, &chosen);
    }
    return kept;
}

void search_advance(struct search *search, const struct top_logits *tops) {
    AUTO_FREE struct extension *extensions = new_extensions(search, tops);
    search->live_count =
        (uses_beams(search->rules) ? advance_beams : advance_each)(search, tops, extensions);
    struct hypothesis *extended = search->spare;
    search->spare = search->live;
    search->live = extended;
}
