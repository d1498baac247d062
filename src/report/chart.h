/* chart.h: draws one quantity of one or more runs against the step, as inline SVG. */
#pragma once
#include "base/strings.h"
#include "report/history.h"

enum { REPORT_COLOURS = 8 }; /* The classes c0, c1 and so on of the page's style. */

struct chart {
    const char *title;
    const struct history *runs;
    const struct curve *curves; /* One for each run; some may be empty. */
    size_t count;
    bool from_zero; /* Else the axis fits the values, and is logarithmic if they range widely. */
};

/* Appends a <figure>, or nothing when all the curves are empty. */
void chart_draw(struct buffer *page, const struct chart *chart);
/* Three or four digits of a number: "0.00123", "1e-5", "25.4", "120k". */
struct short_text brief_number(double value);
