/* metrics_score 13a|intl|zh|char METRIC...
 * Reads corpora from stdin, one a line, each a JSON list of [prediction, reference, ...], and
 * prints each one's scores as a JSON object. */
#include "metrics/metrics.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static void add_input(struct metrics *metrics, const json_t *texts) {
    struct string_list references = {0};
    for (size_t i = 1; i < json_array_size(texts); i++)
        string_list_add(&references, json_string_value(json_array_get(texts, i)));
    metrics_add(metrics, json_string_value(json_array_get(texts, 0)), &references);
    string_list_free(&references);
}

static void print_scores(const struct metrics *metrics) {
    struct score scores[METRICS_MOST_SCORES];
    const size_t count = metrics_scores(metrics, scores);
    printf("{");
    for (size_t i = 0; i < count; i++)
        printf("%s\"%s\": %s", i ? ", " : "", scores[i].field,
               isnan(scores[i].value) ? "NaN" : exact_real(scores[i].value).text);
    printf("}\n");
}

int main(int argc, char **argv) {
    REQUIRE(argc >= 2);
    static const char *const tokenizers[] = {"13a", "intl", "zh", "char"};
    enum bleu_tokenizer tokenizer = BLEU_13A;
    while (tokenizer < BLEU_CHAR && strcmp(argv[1], tokenizers[tokenizer]) != 0) tokenizer++;
    const struct string_list names = {.items = argv + 2, .count = (size_t)argc - 2};
    for (json_t *corpus; (corpus = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL));) {
        struct metrics *metrics = metrics_create(&names, tokenizer);
        for (size_t i = 0; i < json_array_size(corpus); i++)
            add_input(metrics, json_array_get(corpus, i));
        print_scores(metrics);
        metrics_destroy(metrics);
        json_decref(corpus);
    }
    return 0;
}
