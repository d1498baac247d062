#include "infer/eval_choices.h"

#include "base/auto.h"
#include "base/memory.h"
#include "data/rows/choices.h"

#include <math.h>
#include <string.h>

static size_t choices_in(struct example row) {
    size_t count = 0;
    for (int32_t first = 0; first < row.target_length; count++)
        first = example_target_end(row, first);
    return count;
}

status eval_choices_score(struct choice_loss **losses, struct session *session,
                          struct stopping *stopping, const struct validation *validation) {
    const struct dataset *rows = &validation->choices;
    const int replicas = grid_size(session->grid, GRID_DP);
    const int replica = grid_rank(session->grid, GRID_DP);
    *losses = memory_new((size_t)validation->choice_count, sizeof **losses);
    AUTO_FREE struct choice_loss *own = memory_new((size_t)validation->choice_count, sizeof *own);
    AUTO_FREE struct example *examples = memory_new((size_t)rows->count, sizeof *examples);
    int64_t count = 0;
    for (int64_t i = replica; i < rows->count; i += replicas)
        examples[count++] = dataset_row(rows, i);
    TRY(choosing_losses_own(own, session, stopping, examples, count,
                            (struct task_progress){"evaluating", 0, rows->count}));
    struct choice_loss *to = *losses, *from = own;
    for (int64_t i = 0; i < rows->count; i++) {
        const size_t choices = choices_in(dataset_row(rows, i));
        if (i % replicas == replica) memcpy(to, from, choices * sizeof *to), from += choices;
        to += choices;
    }
    grid_host_all_reduce(session->grid, GRID_DP, *losses, (int)(2 * validation->choice_count),
                         MPI_DOUBLE, MPI_SUM);
    return OK;
}

struct choice_row eval_choices_row(const struct choice_loss *losses,
                                   const struct validation *validation,
                                   const struct data_settings *data, int64_t index) {
    const struct eval_input *input = &validation->inputs[index];
    return (struct choice_row){dataset_row(&validation->choices, index),
                               input->choices.count ? &input->choices : &data->choices, losses,
                               input->truncated_choices};
}

double *eval_choices_losses(const struct choice_loss *losses, const struct validation *validation,
                            const struct data_settings *data) {
    double *sums = memory_new((size_t)validation->choices.count, sizeof *sums);
    for (int64_t i = 0; i < validation->choices.count; i++) {
        const struct string_list *texts = eval_choices_row(losses, validation, data, i).texts;
        const size_t target = choices_find(texts, validation->inputs[i].references.items[0]);
        sums[i] = losses[target].text + losses[target].end;
        losses += texts->count;
    }
    return sums;
}

/* In a correlation, choices count as their indices unless all are numbers. */
static double number_of(const struct string_list *choices, size_t index) {
    for (size_t i = 0; i < choices->count; i++)
        if (isnan(metrics_number(choices->items[i]))) return (double)index;
    return index < choices->count ? metrics_number(choices->items[index]) : NAN;
}

/* Where each row has choices of its own, their indices are the classes. */
void eval_choices_count(struct metrics *metrics, const struct eval_input *input,
                        const struct string_list *choices, size_t chosen) {
    const char *prediction = choices->items[chosen], *reference = input->references.items[0];
    const bool is_right = string_list_has(&input->references, prediction);
    const size_t expected = is_right ? chosen : choices_find(choices, reference);
    struct label labels[] = {{prediction, number_of(choices, chosen)},
                             {is_right ? prediction : reference, number_of(choices, expected)}};
    AUTO(string_list_free) struct string_list indices = {0};
    for (size_t i = 0; input->choices.count && i < choices->count; i++) {
        AUTO_FREE char *index = string_format("%zu", i);
        string_list_add(&indices, index);
        if (i == chosen) labels[0].name = indices.items[i];
        if (i == expected) labels[1].name = indices.items[i];
    }
    const struct string_list *classes = indices.count ? &indices : choices;
    for (size_t i = 0; i < classes->count; i++) metrics_add_class(metrics, classes->items[i]);
    metrics_add_labelled(metrics, prediction, &input->references, labels[0], labels[1]);
}
