/* check.h: compares a back end's ops with the reference's, on seeded data. */
#pragma once
#include "backend/backend.h"

enum check_depth {
    CHECK_QUICK, /* Each op once, on the shapes that take its main path: well under a second. */
    CHECK_FULL,  /* Awkward, strided, aliased and empty shapes too. */
};

struct check_result {
    const char *op;
    int cases;
    double error; /* The worst case's error, as a fraction of its tolerance: above 1 fails. */
    const char *worst_case;
};

/* Runs the cases of every op, or of the one named `only`, and calls `report` (unless NULL) once for
 * each op. Fails, naming the first op and case, if any disagrees or writes outside its outputs. */
status check_ops(struct backend *backend, enum check_depth depth, const char *only,
                 void (*report)(void *context, const struct check_result *), void *context);
