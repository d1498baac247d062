/* check.c: walks the cases. */
#include "backend/check.h"

#include "backend/check/trial.h"
#include "base/memory.h"

#include <string.h>

static const struct op_cases *const families[] = {
    layer_cases, attention_cases, decoding_cases, routing_cases,    logit_cases, optimizer_cases,
    fp8_cases,   pooling_cases,   panel_cases,    fp32_panel_cases, head_cases};

struct checker {
    struct backend *tested, *oracle;
    enum check_depth depth;
    status first_failure;
};

static struct trial run_on(struct backend *backend, const struct checker *checker,
                           const struct op_cases *cases, const struct shape *shape) {
    struct trial trial = {.backend = backend,
                          .shape = shape,
                          .precision = checker->tested->request.precision,
                          .compute = checker->tested->compute,
                          .accum = checker->tested->accum,
                          .packed = checker->tested->packed,
                          .is_oracle = backend == checker->oracle};
    cases->run(&trial, shape);
    return trial;
}

/* The caller's scratch memory is set aside, so that a case gets only what it asks for. */
static status run_case(const struct checker *checker, const struct op_cases *cases,
                       const struct shape *shape, double *error) {
    struct backend *backend = checker->tested;
    void *const scratch = backend->scratch;
    const size_t scratch_bytes = backend->scratch_bytes;
    backend->scratch = NULL;
    backend->scratch_bytes = 0;

    struct trial tested = run_on(backend, checker, cases, shape);
    struct trial oracle = run_on(checker->oracle, checker, cases, shape);
    const status compared = trial_compare(&tested, &oracle, error);
    trial_free(&tested);
    trial_free(&oracle);

    backend_release(backend, backend->scratch, false);
    backend->scratch = scratch;
    backend->scratch_bytes = scratch_bytes;
    return status_within(compared, "%s fails its check in %s on %s, in the case \"%s\"", cases->op,
                         precision_name(backend->request.precision), backend->description,
                         shape->name);
}

static struct check_result check_op(struct checker *checker, const struct op_cases *cases) {
    struct check_result result = {.op = cases->op, .worst_case = ""};
    for (const struct shape *shape = cases->shapes; shape->name; shape++) {
        if (checker->depth == CHECK_QUICK && !(shape->flags & QUICK)) continue;
        double error;
        const status outcome = run_case(checker, cases, shape, &error);
        if (checker->first_failure.code == STATUS_OK) checker->first_failure = outcome;
        if (result.cases++ == 0 || error > result.error) {
            result.error = error;
            result.worst_case = shape->name;
        }
    }
    return result;
}

static bool has_ops_of(const struct backend *backend, const struct op_cases *family) {
    if (family == fp8_cases) return backend->request.precision == PRECISION_FP8;
    if (family == fp32_panel_cases) return backend->packed == DTYPE_F32_PANELS;
    return family != panel_cases || dtype_is_panels(backend->packed);
}

status check_ops(struct backend *backend, enum check_depth depth, const char *only,
                 void (*report)(void *context, const struct check_result *), void *context) {
    struct checker checker = {.tested = backend, .depth = depth};
    const struct backend_request exact = {
        .kind = BACKEND_REFERENCE, .precision = PRECISION_FP64, .threads = 1};
    TRY(backend_create(&checker.oracle, exact));
    bool found = false;
    for (size_t family = 0; family < COUNT_OF(families); family++)
        for (const struct op_cases *cases = families[family]; cases->op; cases++) {
            if (only && strcmp(only, cases->op) != 0) continue;
            if (!has_ops_of(backend, families[family])) continue;
            found = true;
            const struct check_result result = check_op(&checker, cases);
            if (report) report(context, &result);
        }
    backend_destroy(checker.oracle);
    return found ? checker.first_failure : fail(STATUS_BAD_INPUT, "there is no op \"%s\"", only);
}
