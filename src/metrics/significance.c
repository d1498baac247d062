#include "metrics/significance.h"

#include <float.h>
#include <math.h>

static double square(double x) { return x * x; }

static double score_of(struct system_scores side, size_t run, size_t resample) {
    return side.scores[run * (1 + side.resamples) + resample];
}

static double mean_of(struct system_scores side, size_t resample) {
    double sum = 0;
    for (size_t run = 0; run < side.runs; run++) sum += score_of(side, run, resample);
    return sum / (double)side.runs;
}

static double gap(struct system_scores a, struct system_scores b, size_t resample) {
    return mean_of(a, resample) - mean_of(b, resample);
}

/* The variance of the difference over the resamples. */
static double input_variance(struct system_scores a, struct system_scores b) {
    double mean = 0, squares = 0;
    for (size_t r = 1; r <= a.resamples; r++) mean += gap(a, b, r) / (double)a.resamples;
    for (size_t r = 1; r <= a.resamples; r++) squares += square(gap(a, b, r) - mean);
    return squares / (double)(a.resamples - 1);
}

/* A tie counts against the difference. sacreBLEU counts it in favour, and so gives two equal
 * systems its least p. */
struct verdict significance_paired_bootstrap(struct system_scores system,
                                             struct system_scores baseline) {
    const double difference = gap(system, baseline, 0), resamples = (double)system.resamples;
    double mean = 0, as_large = 0;
    for (size_t r = 1; r <= system.resamples; r++) mean += fabs(gap(system, baseline, r));
    mean /= resamples;
    for (size_t r = 1; r <= system.resamples; r++)
        as_large += fabs(gap(system, baseline, r)) - mean >= fabs(difference);
    return (struct verdict){difference, sqrt(input_variance(system, baseline)),
                            isnan(mean + difference) ? NAN : (as_large + 1) / (resamples + 1)};
}

/* The regularized incomplete beta function, by its hypergeometric series. */
static double incomplete_beta(double x, double a, double b) {
    double sum = 1, term = 1;
    for (size_t k = 0; term > DBL_EPSILON * sum; k++)
        sum += term *= x * (a + b + (double)k) / (a + 1 + (double)k);
    return sum / a * exp(a * log(x) + b * log1p(-x) + lgamma(a + b) - lgamma(a) - lgamma(b));
}

/* Both tails of Student's distribution, by whichever series converges faster. */
static double student_tails(double t, double freedom) {
    const double whole = freedom + t * t;
    return fabs(t) > 1 ? incomplete_beta(freedom / whole, freedom / 2, 0.5)
                       : 1 - incomplete_beta(t * t / whole, 0.5, freedom / 2);
}

static double seed_variance(struct system_scores side) {
    const double mean = mean_of(side, 0);
    double squares = 0;
    for (size_t run = 0; run < side.runs; run++) squares += square(score_of(side, run, 0) - mean);
    return squares / (double)(side.runs - 1);
}

/* The part of seed_variance that comes from seeds being right on different inputs. */
static double interaction_variance(struct system_scores side) {
    const double whole = mean_of(side, 0);
    double squares = 0;
    for (size_t r = 1; r <= side.resamples; r++) {
        const double shift = mean_of(side, r) - whole;
        for (size_t run = 0; run < side.runs; run++)
            squares += square(score_of(side, run, r) - score_of(side, run, 0) - shift);
    }
    return squares / (double)(side.resamples * (side.runs - 1));
}

/* Seeds and inputs are crossed random effects. The resamples and the spread over seeds both hold
 * their interaction, so it is taken out once. The degrees of freedom are Satterthwaite's, in which
 * the interaction counts as known, since all inputs measure it. */
struct verdict significance_over_seeds(struct system_scores system, struct system_scores baseline,
                                       size_t inputs) {
    const struct system_scores sides[] = {system, baseline};
    double variance = inputs > 1 ? input_variance(system, baseline) : 0;
    double uncertainty = inputs > 1 ? square(variance) / (double)(inputs - 1) : 0;
    for (size_t i = 0; i < 2; i++) {
        const struct system_scores side = sides[i], other = sides[1 - i];
        if (side.runs < 2) continue;
        /* A single run is taken to vary with its seed as the other side's runs do. */
        const double weight = 1 / (double)side.runs + (other.runs == 1 && other.has_seed);
        const double interaction = inputs > 1 ? interaction_variance(side) : 0;
        const double spread = fmax(seed_variance(side), interaction);
        variance += weight * (spread - interaction);
        uncertainty += fmax(square(weight * spread) - square(interaction / (double)side.runs), 0) /
                       (double)(side.runs - 1);
    }
    struct verdict verdict = {gap(system, baseline, 0), sqrt(variance), NAN};
    if (verdict.difference == 0)
        verdict.p = 1;
    else if (uncertainty > 0)
        verdict.p = student_tails(verdict.difference / verdict.standard_error,
                                  fmax(square(variance) / uncertainty, 1));
    return verdict;
}
