#include "io/real_text.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

json_t *real_text(double value, bool is_single) {
    if (isnan(value)) return json_null();
    if (isinf(value)) return json_string(value > 0 ? "Infinity" : "-Infinity");
    char text[40];
    for (int digits = is_single ? FLT_DIG : DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if ((is_single ? strtof(text, NULL) : strtod(text, NULL)) == value) break;
    }
    const double rounded = strtod(text, NULL), least_with_exponent = 1e16;
    if (fabs(rounded) < least_with_exponent && rounded == floor(rounded))
        snprintf(text, sizeof text, "%.1f", rounded);
    else if (fabs(rounded) >= least_with_exponent && !strchr(text, 'e'))
        snprintf(text, sizeof text, "%.*e", DBL_DECIMAL_DIG - 1, value);
    return json_string(text);
}
