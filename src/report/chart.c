#include "report/parts.h"

#include <math.h>
#include <stdio.h>

/* The drawing and the plot inside it, in SVG units. */
enum { WIDTH = 520, HEIGHT = 250, LEFT = 54, RIGHT = 504, TOP = 12, BOTTOM = 224 };
enum { MOST_TICKS = 12, MOST_DOTS = 40, MOST_BANDS = 24 };

struct axis {
    double low, high, tick; /* All of the logarithm, on a logarithmic axis. */
    bool logarithmic;
    double start, end; /* Where `low` and `high` are drawn. */
};

struct plot {
    struct buffer *page;
    struct axis x, y;
};

struct short_text brief_number(double value) {
    static const char *const units[] = {"", "k", "M", "G", "T"};
    size_t unit = 0;
    if (fabs(value) >= 1e3 && fabs(value) < 1e15)
        for (; fabs(value) >= 1e3; unit++) value /= 1e3;
    struct short_text result;
    if (value == 0 || (fabs(value) >= 1e-3 && fabs(value) < 1e3)) {
        snprintf(result.text, sizeof result.text, "%.4g%s", value, units[unit]);
        return result;
    }
    const double exponent = floor(log10(fabs(value)) + 1e-9);
    snprintf(result.text, sizeof result.text, "%.3ge%.0f", value / pow(10, exponent), exponent);
    return result;
}

/* ---- Axes ---- */

/* 1, 2 or 5 times a power of ten, so that about five fill the span. */
static double round_tick(double span) {
    const double rough = span / 5, power = pow(10, floor(log10(rough))), ratio = rough / power;
    return power * (ratio < 1.5 ? 1 : ratio < 3.5 ? 2 : ratio < 7.5 ? 5 : 10);
}

static struct axis step_axis(const struct chart *chart) {
    double last = 1;
    for (size_t i = 0; i < chart->count; i++) last = fmax(last, chart->runs[i].steps);
    return (struct axis){0, last, fmax(round_tick(last), 1), false, LEFT, RIGHT};
}

/* Rates and sizes are swept by factors, so a modest range is logarithmic already. */
static struct axis swept_axis(const struct chart *chart) {
    const double wide_ratio = 8, margin = 20;
    double low = INFINITY, high = -INFINITY;
    for (size_t i = 0; i < chart->count; i++) {
        for (size_t j = 0; j < chart->curves[i].count; j++) {
            low = fmin(low, chart->curves[i].bins[j].step);
            high = fmax(high, chart->curves[i].bins[j].step);
        }
    }
    const bool logarithmic = low > 0 && high >= wide_ratio * low;
    if (logarithmic) low = log10(low), high = log10(high);
    return (struct axis){
        low,           high > low ? high : low + fabs(low) + 1, 0, logarithmic, LEFT + margin,
        RIGHT - margin};
}

static struct axis value_axis(const struct chart *chart) {
    const double wide_ratio = 100, least_span = 1e-30;
    double low = INFINITY, high = -INFINITY;
    for (size_t i = 0; i < chart->count; i++) {
        for (size_t j = 0; j < chart->curves[i].count; j++) {
            low = fmin(low, chart->curves[i].bins[j].low);
            high = fmax(high, chart->curves[i].bins[j].high);
        }
    }
    if (chart->from_zero) low = fmin(low, 0);
    const bool logarithmic = !chart->against && low > 0 && high > wide_ratio * low;
    if (logarithmic) low = log10(low), high = log10(high);
    if (high - low < fmax(0.01 * fabs(high), least_span)) { /* Flat, or a single value. */
        const double margin = fabs(high) > least_span ? 0.01 * fabs(high) : 1;
        low -= low == 0 ? 0 : margin;
        high += margin;
    }
    const double tick = fmax(round_tick(high - low), logarithmic ? 1 : 0);
    return (struct axis){
        tick * floor(low / tick), tick * ceil(high / tick), tick, logarithmic, BOTTOM, TOP};
}

static double place_of(const struct axis *axis, double value) {
    const double along = (axis->logarithmic ? log10(value) : value) - axis->low;
    return axis->start + along / (axis->high - axis->low) * (axis->end - axis->start);
}

/* Gives the value at tick number `index`, or false past the last. */
static bool tick_at(const struct axis *axis, int index, double *value) {
    const double at = axis->tick * (round(axis->low / axis->tick) + index);
    *value = axis->logarithmic ? pow(10, at) : at;
    return index < MOST_TICKS && at <= axis->high + 1e-6 * axis->tick;
}

static void draw_x_tick(const struct plot *plot, double value) {
    const double x = place_of(&plot->x, value);
    buffer_printf(plot->page,
                  "<path class='grid' d='M%.1f %dv5'/>"
                  "<text x='%.1f' y='%d' text-anchor='middle'>%s</text>",
                  x, BOTTOM, x, BOTTOM + 19, brief_number(value).text);
}

/* At the swept values themselves, as far as their labels fit. */
static void draw_swept_ticks(const struct plot *plot, const struct chart *chart) {
    const double least_gap = 40;
    for (double drawn = -INFINITY;;) {
        double next = INFINITY;
        for (const struct curve *c = chart->curves; c < chart->curves + chart->count; c++)
            for (size_t i = 0; i < c->count; i++)
                if (place_of(&plot->x, c->bins[i].step) > drawn + least_gap)
                    next = fmin(next, c->bins[i].step);
        if (isinf(next)) return;
        draw_x_tick(plot, next);
        drawn = place_of(&plot->x, next);
    }
}

static void draw_axes(const struct plot *plot, const struct chart *chart) {
    double value;
    for (int i = 0; tick_at(&plot->y, i, &value); i++) {
        const double y = place_of(&plot->y, value);
        buffer_printf(plot->page,
                      "<path class='grid' d='M%d %.1fH%d'/>"
                      "<text x='%d' y='%.1f' text-anchor='end'>%s</text>",
                      LEFT, y, RIGHT, LEFT - 8, y + 4, brief_number(value).text);
    }
    if (chart->against)
        draw_swept_ticks(plot, chart);
    else
        for (int i = 0; tick_at(&plot->x, i, &value); i++) draw_x_tick(plot, value);
}

/* ---- Marks ---- */

static void draw_restarts(const struct plot *plot, const struct history *run) {
    const double least_gap = 4;
    double drawn = -INFINITY;
    for (size_t i = 0; i < run->restart_count; i++) {
        const double x = place_of(&plot->x, run->restarts[i]);
        if (x - drawn < least_gap) continue;
        buffer_printf(plot->page,
                      "<path class='restart' d='M%.1f %dV%dl-3-6h6l-3 6'>"
                      "<title>Restarted at step %.0f</title></path>",
                      x, BOTTOM, TOP, run->restarts[i]);
        drawn = x;
    }
}

static void put_point(const struct plot *plot, double step, double value) {
    buffer_printf(plot->page, "%.1f,%.1f ", place_of(&plot->x, step), place_of(&plot->y, value));
}

static void draw_band(const struct plot *plot, const struct curve *curve) {
    buffer_printf(plot->page, "<polygon class='band' points='");
    for (size_t i = 0; i < curve->count; i++)
        put_point(plot, curve->bins[i].step, curve->bins[i].high);
    for (size_t i = curve->count; i-- > 0;)
        put_point(plot, curve->bins[i].step, curve->bins[i].low);
    buffer_printf(plot->page, "'/>");
}

static void draw_dots(const struct plot *plot, const struct curve *curve) {
    for (const struct bin *at = curve->bins; at < curve->bins + curve->count; at++)
        buffer_printf(
            plot->page, "<circle cx='%.1f' cy='%.1f' r='3'><title>Step %.0f: %.6g</title></circle>",
            place_of(&plot->x, at->step), place_of(&plot->y, at->value), at->step, at->value);
}

static void draw_error_bars(const struct plot *plot, const struct curve *curve) {
    for (const struct bin *at = curve->bins; at < curve->bins + curve->count; at++) {
        const double x = place_of(&plot->x, at->step);
        if (at->high > at->low)
            buffer_printf(plot->page, "<path class='line' d='M%.1f %.1fh8h-4V%.1fh4h-8'/>", x - 4,
                          place_of(&plot->y, at->low), place_of(&plot->y, at->high));
        buffer_printf(plot->page,
                      "<circle cx='%.1f' cy='%.1f' r='3'><title>%.6g: %.6g</title></circle>", x,
                      place_of(&plot->y, at->value), at->step, at->value);
    }
}

static void draw_curve(const struct plot *plot, const struct chart *chart, size_t index) {
    const struct curve *curve = &chart->curves[index];
    const struct history *run = chart->against ? NULL : &chart->runs[index];
    buffer_printf(plot->page, "\n<g class='c%zu'><title>",
                  run ? run->colour : index % REPORT_COLOURS);
    html_append_text(plot->page, run ? run->name : chart->names[index]);
    buffer_printf(plot->page, "</title>");
    if (run) draw_restarts(plot, run);
    if (curve->halvings && chart->count <= MOST_BANDS) draw_band(plot, curve);
    buffer_printf(plot->page, "<polyline class='line' points='");
    for (size_t i = 0; i < curve->count; i++)
        put_point(plot, curve->bins[i].step, curve->bins[i].value);
    buffer_printf(plot->page, "'/>");
    if (!run)
        draw_error_bars(plot, curve);
    else if (curve->count <= MOST_DOTS)
        draw_dots(plot, curve);
    buffer_printf(plot->page, "</g>");
}

static void draw_caption(const struct plot *plot, const struct chart *chart) {
    buffer_printf(plot->page, "<figcaption><b>");
    html_append_text(plot->page, chart->title);
    buffer_printf(plot->page, "</b><span>%s</span>", plot->y.logarithmic ? "log scale" : "");
    if (chart->against)
        html_append_brief(plot->page, "<span>by ", chart->against,
                          plot->x.logarithmic ? ", on a log scale</span>" : "</span>");
    else if (chart->count == 1)
        buffer_printf(plot->page, "<span>last %s</span>",
                      brief_number(chart->curves[0].last_value).text);
    buffer_printf(plot->page, "</figcaption>");
}

void chart_draw(struct buffer *page, const struct chart *chart) {
    size_t points = 0;
    for (size_t i = 0; i < chart->count; i++) points += chart->curves[i].count;
    if (points == 0) return;
    const struct plot plot = {page, chart->against ? swept_axis(chart) : step_axis(chart),
                              value_axis(chart)};
    buffer_printf(page, "<figure>");
    draw_caption(&plot, chart);
    buffer_printf(page, "<svg viewBox='0 0 %d %d' role='img'>", WIDTH, HEIGHT);
    draw_axes(&plot, chart);
    for (size_t i = 0; i < chart->count; i++)
        if (chart->curves[i].count) draw_curve(&plot, chart, i);
    buffer_printf(page, "</svg></figure>\n");
}
