/* eval_choices.h: an evaluation's predictions, where its inputs have data.choices. */
#pragma once
#include "data/validation.h"
#include "infer/choosing.h"

/* Returns a new array, on every rank, with the losses of all inputs' choices in order. Free it
 * whether or not this fails. Collective over all ranks. */
status eval_choices_score(struct choice_loss **losses, struct session *session,
                          struct stopping *stopping, const struct validation *validation);
/* A new array with the summed cross-entropy of each row's target, if each row is an input. */
double *eval_choices_losses(const struct choice_loss *losses, const struct validation *validation,
                            const struct data_settings *data);
/* Input number `index`, whose losses start at `losses`. */
struct choice_row eval_choices_row(const struct choice_loss *losses,
                                   const struct validation *validation,
                                   const struct data_settings *data, int64_t index);
/* Counts an input for which choice number `chosen` was picked. */
void eval_choices_count(struct metrics *metrics, const struct eval_input *input,
                        const struct string_list *choices, size_t chosen);
