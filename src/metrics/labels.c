/* labels.c: the metrics of classification and regression, as scikit-learn and SciPy define them. */
#include "metrics/parts.h"

#include "base/auto.h"
#include "base/memory.h"

#include <jansson.h>
#include <math.h>
#include <string.h>

size_t label_pairs_class(struct label_pairs *pairs, const char *name) {
    if (!pairs->classes) pairs->classes = json_object();
    const json_t *known = json_object_get(pairs->classes, name);
    if (known) return (size_t)json_integer_value(known);
    const size_t index = json_object_size(pairs->classes);
    json_object_set_new_nocheck(pairs->classes, name, json_integer((json_int_t)index));
    return index;
}

void label_pairs_add(struct label_pairs *pairs, struct label predicted, struct label expected) {
    pairs->items =
        memory_reserve(pairs->items, &pairs->capacity, pairs->count + 1, sizeof *pairs->items);
    struct label_pair *pair = &pairs->items[pairs->count++];
    pair->classes[EXPECTED] = label_pairs_class(pairs, expected.name);
    pair->classes[PREDICTED] = label_pairs_class(pairs, predicted.name);
    pair->numbers[EXPECTED] = expected.number;
    pair->numbers[PREDICTED] = predicted.number;
}

void label_pairs_free(struct label_pairs *pairs) {
    json_decref(pairs->classes);
    free(pairs->items);
}

/* ---- Classes ---- */

struct class_counts {
    double expected, predicted, correct;
};

static struct class_counts *count_classes(const struct label_pairs *pairs) {
    struct class_counts *counts = memory_new(json_object_size(pairs->classes), sizeof *counts);
    for (const struct label_pair *p = pairs->items; p < pairs->items + pairs->count; p++) {
        counts[p->classes[EXPECTED]].expected++;
        counts[p->classes[PREDICTED]].predicted++;
        counts[p->classes[EXPECTED]].correct += p->classes[EXPECTED] == p->classes[PREDICTED];
    }
    return counts;
}

double macro_f1(const struct label_pairs *pairs) {
    AUTO_FREE struct class_counts *counts = count_classes(pairs);
    double sum = 0, present = 0;
    for (const struct class_counts *c = counts; c < counts + json_object_size(pairs->classes);
         c++) {
        if (c->expected + c->predicted == 0) continue;
        sum += 2 * c->correct / (c->expected + c->predicted);
        present++;
    }
    return sum / present;
}

/* The correlation of the two sides' one-hot vectors, or 0 if either side has only one class. */
double matthews(const struct label_pairs *pairs) {
    AUTO_FREE struct class_counts *counts = count_classes(pairs);
    const double all = (double)pairs->count;
    double covariance = 0, expected_variance = 0, predicted_variance = 0;
    for (const struct class_counts *c = counts; c < counts + json_object_size(pairs->classes);
         c++) {
        covariance += all * c->correct - c->expected * c->predicted;
        expected_variance += c->expected * (all - c->expected);
        predicted_variance += c->predicted * (all - c->predicted);
    }
    const double scale = sqrt(expected_variance * predicted_variance);
    return scale > 0 ? covariance / scale : 0;
}

char *label_pairs_confusion(const struct label_pairs *pairs) {
    const size_t size = json_object_size(pairs->classes);
    if (size == 0 || size > METRICS_MOST_CONFUSED) return NULL;
    json_int_t cells[METRICS_MOST_CONFUSED][METRICS_MOST_CONFUSED] = {0};
    for (const struct label_pair *p = pairs->items; p < pairs->items + pairs->count; p++)
        cells[p->classes[EXPECTED]][p->classes[PREDICTED]]++;
    json_t *names = json_array(), *rows = json_array(), *index;
    const char *name;
    json_object_foreach(pairs->classes, name, index) {
        json_t *row = json_array();
        for (size_t i = 0; i < size; i++)
            json_array_append_new(row, json_integer(cells[json_integer_value(index)][i]));
        json_array_append_new(rows, row);
        json_array_append_new(names, json_string_nocheck(name));
    }
    json_auto_t *matrix = json_pack("{s:o, s:o}", "labels", names, "counts", rows);
    return json_dumps(matrix, 0);
}

/* ---- Numbers ---- */

double metrics_number(const char *text) {
    char *end;
    const double value = strtod(text, &end);
    const bool is_decimal = end > text && !end[strspn(end, " \t\r\n")] && !strpbrk(text, "xX");
    return is_decimal && isfinite(value) ? value : NAN;
}

/* Leaves the values with a mean of 0 and a norm of 1, or NAN if they are all equal. */
static void standardize(double *values, size_t count) {
    double low = INFINITY, high = -INFINITY, mean = 0, squares = 0;
    for (size_t i = 0; i < count; i++) low = fmin(low, values[i]), high = fmax(high, values[i]);
    for (size_t i = 0; i < count; i++) mean += values[i] = (values[i] - low) / (high - low);
    for (size_t i = 0; i < count; i++) squares += pow(values[i] -= mean / (double)count, 2);
    for (size_t i = 0; i < count; i++) values[i] /= sqrt(squares);
}

static int compare_pointed(const void *a, const void *b) {
    const double x = **(double *const *)a, y = **(double *const *)b;
    return (x > y) - (x < y);
}

/* Equal values share the mean of their ranks. */
static void replace_by_ranks(double *values, size_t count) {
    AUTO_FREE double **sorted = memory_new(count, sizeof *sorted);
    for (size_t i = 0; i < count; i++) sorted[i] = &values[i];
    qsort(sorted, count, sizeof *sorted, compare_pointed);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && *sorted[end] == *sorted[first]) end++;
        for (size_t i = first; i < end; i++) *sorted[i] = (double)(first + end) / 2;
    }
}

static double *numbers_of(const struct label_pairs *pairs, int side, bool as_ranks) {
    double *values = memory_new(pairs->count, sizeof *values);
    bool are_numbers = true;
    for (size_t i = 0; i < pairs->count; i++) {
        values[i] = pairs->items[i].numbers[side];
        are_numbers &= !isnan(values[i]);
    }
    if (as_ranks && are_numbers) replace_by_ranks(values, pairs->count);
    standardize(values, pairs->count);
    return values;
}

static double correlation(const struct label_pairs *pairs, bool of_ranks) {
    AUTO_FREE double *x = numbers_of(pairs, PREDICTED, of_ranks);
    AUTO_FREE double *y = numbers_of(pairs, EXPECTED, of_ranks);
    double sum = 0;
    for (size_t i = 0; i < pairs->count; i++) sum += x[i] * y[i];
    return fabs(sum) > 1 ? copysign(1, sum) : sum;
}

double pearson(const struct label_pairs *pairs) { return correlation(pairs, false); }

double spearman(const struct label_pairs *pairs) { return correlation(pairs, true); }
