#include "data/mixture.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/random.h"
#include "data/rows/cleaning.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static status open_training(struct task *task, struct cache_request request) {
    const struct data_settings *data = task->data;
    const struct tokenizer *tokenizer = task->objective.tokenizer;
    if (!data->train.paths.count)
        return settings_refuse(data, "data.train",
                               "no training data is named. Under %s, set train = \"train.csv\", "
                               "with your file's name.",
                               task->name ? "[[data.mixture]]" : "[data]");
    AUTO(encoding_free) struct encoding encoding = encoding_of(row_format_of(data), tokenizer);
    encoding.is_running_text = task->objective.count > 0;
    request.files = &data->train;
    request.place = settings_place(data, "data.train");
    request.format = row_format_of(data);
    request.format.held_below = task->validation.held_below;
    request.encoding = &encoding;
    TRY(cache_open(&task->cache, &request));
    const struct cache_summary *summary = cache_summary(task->cache);
    task->rows = task->all_rows =
        task->objective.count ? objective_chunks(&task->objective, summary->tokens) : summary->rows;
    if (task->rows > 0) return OK;
    return settings_refuse(data, "data.train", "%s has %s. Point data.train at a file with data.",
                           data->train.paths.items[0],
                           summary->rows ? "too little text" : "no rows");
}

static status open_objective(struct task *task, const struct tokenizer *tokenizer) {
    const struct data_settings *data = task->data;
    AUTO(encoding_free) struct encoding encoding = encoding_of(row_format_of(data), tokenizer);
    const size_t prefix_length = encoding.prefix.count;
    if ((int64_t)prefix_length + 1 >=
        min_of(data->max_source_tokens, task->eval->max_source_tokens))
        return settings_refuse(data, "data.source_prefix",
                               "data.source_prefix has %zu tokens, which leaves no room for text. "
                               "Shorten it, or raise data.max_source_tokens.",
                               prefix_length);
    return objective_open(&task->objective, data, tokenizer);
}

static void share_out(struct mixture *mixture) {
    const struct data_settings *data = mixture->data;
    const int64_t cap = data->mixture_cap == SETTING_UNSET ? INT64_MAX : data->mixture_cap;
    double total = 0;
    mixture->rows = 0;
    for (size_t i = 0; i < mixture->count; i++) {
        struct task *task = &mixture->tasks[i];
        const double rate = data->mixture.count ? data->mixture.items[i].rate : 1;
        task->share = isnan(rate)
                          ? pow((double)min_of(task->rows, cap), 1 / data->mixture_temperature)
                          : rate;
        if (!task->cache) task->share = 0;
        total += task->share;
        mixture->rows += task->rows;
    }
    for (size_t i = 0; i < mixture->count; i++) mixture->tasks[i].share /= total;
}

static bool can_truncate(const struct data_settings *data) {
    return data->objective == OBJECTIVE_SUPERVISED && row_format_of(data).truncate;
}

static status refuse_truncate(const struct data_settings *data) {
    return settings_refuse(
        data, "data.truncate",
        data->objective == OBJECTIVE_SUPERVISED
            ? "data.truncate = \"%.100s\" must name a field that is in data.source once, "
              "as \"context\" is in \"{context} question: {question}\"."
            : "data.truncate = \"%.100s\" has no effect, since pretraining truncates nothing.",
        data->truncate);
}

status mixture_check_truncate(const struct data_settings *data) {
    bool is_used = !data->truncate || (!data->mixture.count && can_truncate(data));
    for (size_t i = 0; i < data->mixture.count; i++) {
        const struct data_settings *own = &data->mixture.items[i].settings->data;
        const bool is_runs =
            own->truncate && data->truncate && strcmp(own->truncate, data->truncate) == 0;
        if (own->truncate && !is_runs && !can_truncate(own)) return refuse_truncate(own);
        is_used |= is_runs && can_truncate(own);
    }
    return is_used ? OK : refuse_truncate(data);
}

status mixture_open(struct mixture *out, const struct grid *grid, const struct data_settings *data,
                    const struct eval_settings *eval, const struct tokenizer *tokenizer,
                    bool trains) {
    const size_t count = data->mixture.count ? data->mixture.count : 1;
    *out = (struct mixture){data, memory_new(count, sizeof(struct task)), count, 0};
    TRY(mixture_check_truncate(data));
    for (size_t i = 0; i < count; i++) {
        const struct task_settings *own = data->mixture.count ? &data->mixture.items[i] : NULL;
        out->tasks[i] =
            own ? (struct task){.name = own->name, &own->settings->data, &own->settings->eval}
                : (struct task){.data = data, eval};
        struct task *task = &out->tasks[i];
        TRY(grid_agree(grid, open_objective(task, tokenizer)));
        if (settings_name_validation(task->data))
            TRY(validation_read(&task->validation, grid, task->data, task->eval, &task->objective));
    }
    if (!trains) return OK;
    const struct cache_request request = {
        .grid = grid, .folder = data->cache, .workers = (int)data->workers};
    bool has_training = false;
    for (size_t i = 0; i < count; i++) has_training |= out->tasks[i].data->train.paths.count > 0;
    for (struct task *task = out->tasks; task < out->tasks + count; task++) {
        const bool is_only_scored =
            has_training && !task->data->train.paths.count &&
            (task->data->validation.paths.count || task->data->test.paths.count);
        if (!is_only_scored) TRY(open_training(task, request));
    }
    share_out(out);
    return OK;
}

status mixture_draw_subsets(struct mixture *mixture, const struct grid *grid, uint64_t seed) {
    if (!mixture->rows) return OK;
    for (struct task *task = mixture->tasks; task < mixture->tasks + mixture->count; task++) {
        const double amount = task->data->train_subset;
        if (isnan(amount) || !task->cache) continue;
        const int64_t wanted =
            max_of(1, llround(amount > 1 ? amount : amount * (double)task->rows));
        if (wanted > task->rows)
            return settings_refuse(task->data, "data.train_subset",
                                   "data.train_subset asks for %" PRId64 " rows, but %s has only "
                                   "%" PRId64
                                   " to train on. Ask for fewer, or for 1.0, which is all.",
                                   wanted, task->name ? task->name : "data.train", task->rows);
        if (wanted < task->rows) TRY(task_draw_subset(task, grid, wanted, seed));
    }
    share_out(mixture);
    return OK;
}

status mixture_read_tests(struct mixture *mixture, const struct grid *grid) {
    for (struct task *task = mixture->tasks; task < mixture->tasks + mixture->count; task++)
        if (task->data->test.paths.count)
            TRY(validation_read_test(&task->test, grid, task->data, task->eval, &task->objective));
    return OK;
}

void mixture_close(struct mixture *mixture) {
    /* Backwards, so that the task that made the cache's folder finds it empty. */
    for (size_t i = mixture->count; i-- > 0;) {
        cache_close(mixture->tasks[i].cache);
        free(mixture->tasks[i].subset);
        validation_free(&mixture->tasks[i].validation);
        validation_free(&mixture->tasks[i].test);
        objective_free(&mixture->tasks[i].objective);
    }
    free(mixture->tasks);
    *mixture = (struct mixture){0};
}

void mixture_keep(const struct mixture *mixture) {
    for (size_t i = 0; i < mixture->count; i++)
        if (mixture->tasks[i].cache) cache_keep(mixture->tasks[i].cache);
}

bool mixture_has_validation(const struct mixture *mixture) {
    for (size_t i = 0; i < mixture->count; i++)
        if (mixture->tasks[i].validation.rows.count > 0) return true;
    return false;
}

bool mixture_has_test(const struct mixture *mixture) {
    for (size_t i = 0; i < mixture->count; i++)
        if (mixture->tasks[i].test.rows.count > 0) return true;
    return false;
}

static uint64_t task_fingerprint(const struct task *task) {
    const struct objective *objective = &task->objective;
    uint64_t hash = random_bits(cache_summary(task->cache)->fingerprint, task->data->shuffle);
    hash = random_bits(hash, (uint64_t)llround(task->share * 0x1p32));
    if (task->subset) hash = random_bits(hash, (uint64_t)task->rows);
    for (const struct denoiser *d = objective->denoisers;
         d < objective->denoisers + objective->count; d++) {
        const double shape[] = {objective->chunk_length, d->density, d->mean_span};
        hash =
            XXH64(d->lead.ids, d->lead.count * sizeof(int32_t), XXH64(shape, sizeof shape, hash));
    }
    return hash;
}

uint64_t mixture_fingerprint(const struct mixture *mixture) {
    uint64_t hash = 0;
    for (size_t i = 0; i < mixture->count && mixture->rows > 0; i++)
        hash =
            random_bits(hash, mixture->tasks[i].cache ? task_fingerprint(&mixture->tasks[i]) : 0);
    return hash;
}

static struct lengths longest_of(const struct task *task) {
    if (task->objective.count) return task->objective.longest;
    const struct stats *stats = &cache_summary(task->cache)->stats;
    return (struct lengths){
        (int32_t)min_of(stats_length(stats, STATS_SOURCE, 1), task->data->max_source_tokens),
        (int32_t)min_of(stats_length(stats, STATS_TARGET, 1), task->data->max_target_tokens) *
            (int32_t)(1 + task->data->negatives.count)};
}

struct lengths mixture_mean(const struct mixture *mixture) {
    double source = 0, target = 0;
    for (const struct task *t = mixture->tasks;
         mixture->rows && t < mixture->tasks + mixture->count; t++) {
        if (!t->cache) continue;
        const struct cache_summary *all = cache_summary(t->cache);
        const double targets = (double)all->target_tokens / (double)all->rows;
        const double sources = (double)all->tokens / (double)all->rows - targets;
        source += t->share * (t->objective.count ? t->objective.longest.source : sources);
        target += t->share * (t->objective.count ? t->objective.longest.target : targets);
    }
    const struct lengths longest = mixture_longest(mixture);
    return (struct lengths){(int32_t)fmin(ceil(source), longest.source),
                            (int32_t)fmin(ceil(target), longest.target)};
}

struct lengths mixture_longest(const struct mixture *mixture) {
    struct lengths longest = {0};
    for (size_t i = 0; i < mixture->count && mixture->rows > 0; i++)
        if (mixture->tasks[i].cache) longest = lengths_max(longest, longest_of(&mixture->tasks[i]));
    return longest;
}

/* sentence-transformers counts the tokens of the prompt alone, less its end token. */
static int32_t prompt_length(const struct task *task, const char *prompt) {
    if (!prompt || !prompt[0]) return 0;
    AUTO_FREE char *text =
        cleaning_apply((struct cleaning){.lowers_case = task->data->lowers_case}, prompt);
    struct token_list list = {0};
    tokenizer_encode(task->objective.tokenizer, &list, text);
    free(list.ids);
    return (int32_t)list.count - tokenizer_ends_sources(task->objective.tokenizer);
}

void mixture_bound_documents(struct batch_bounds *bounds, const struct mixture *mixture) {
    const struct task *first = mixture->tasks; /* All agree in these. */
    if (!mixture->count || first->data->objective != OBJECTIVE_CONTRASTIVE) return;
    bounds->is_contrastive = true;
    bounds->further_targets = (int32_t)first->data->negatives.count;
    bounds->prompts = (struct lengths){prompt_length(first, first->data->query_prompt),
                                       prompt_length(first, first->data->document_prompt)};
}
