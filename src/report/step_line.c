/* step_line.c: a sweep has tens of millions of steps, for which a JSON parser, or even strtod,
 * would take most of a report's time. The numbers here are only drawn, so their last bit may be
 * off. */
#include "report/parts.h"

#include <math.h>
#include <string.h>

#define NAME(text) \
    { text, sizeof(text) - 1 }

static const struct {
    const char *text;
    size_t length;
} names[STEP_FIELDS] = {
    [STEP_NUMBER] = NAME("step"),
    [STEP_LOSS] = NAME("loss"),
    [STEP_RATE] = NAME("learning_rate"),
    [STEP_GRADIENT] = NAME("grad_norm"),
    [STEP_ROWS] = NAME("rows"),
    [STEP_SOURCE_TOKENS] = NAME("source_tokens"),
    [STEP_TARGET_TOKENS] = NAME("target_tokens"),
    [STEP_SECONDS] = NAME("seconds"),
    [STEP_TIME] = NAME("time"),
    [STEP_SKIPPED] = NAME("skipped"),
    [STEP_RESUMED] = NAME("resumed"),
};

void step_line_take(double values[STEP_FIELDS], const json_t *event) {
    for (size_t i = 0; i < STEP_FIELDS; i++)
        values[i] = json_is_true(json_object_get(event, names[i].text))
                        ? 1
                        : number_of(event, names[i].text);
}

static bool skip(const char **at, const char *text) {
    const char *next = *at;
    for (; *text; text++)
        if (*next++ != *text) return false;
    *at = next;
    return true;
}

/* Appends the digits to `number`, and returns how many there were. */
static int scan_digits(uint64_t *number, const char **at) {
    const char *start = *at, *next = start;
    uint64_t value = *number;
    for (; *next >= '0' && *next <= '9'; next++) value = 10 * value + (uint64_t)(*next - '0');
    *number = value;
    *at = next;
    return (int)(next - start);
}

static double power_of_ten(int exponent) {
    double result = 1;
    for (double power = 10; exponent; exponent /= 2) {
        if (exponent % 2) result *= power;
        power *= power;
    }
    return result;
}

/* Takes a number that is not negative, and not above about 1e19. */
static bool scan_number(double *value, const char **at) {
    const int most_digits = 19; /* That a uint64_t holds. */
    uint64_t digits = 0, exponent = 0;
    int count = scan_digits(&digits, at), decimals = 0;
    if (count == 0 || count > most_digits) return false;
    if (skip(at, ".")) {
        if (digits == 0)
            for (count = 0; skip(at, "0");) decimals++;
        const int further = scan_digits(&digits, at);
        count += further, decimals += further;
    }
    if (skip(at, "e-") && scan_digits(&exponent, at) > 2) return false;
    *value = (double)digits / power_of_ten(decimals + (int)exponent);
    return count <= most_digits;
}

static bool scan_value(double *value, const char **at) {
    if (**at >= '0' && **at <= '9') return scan_number(value, at);
    *value = skip(at, "true") ? 1 : NAN;
    if (*value == 1 || skip(at, "null")) return true;
    if (!skip(at, "{")) return false;
    *at += strcspn(*at, "{}"); /* The counts of task_rows. */
    return skip(at, "}");
}

bool step_line_scan(double values[STEP_FIELDS], const char *line) {
    if (!skip(&line, "{\"event\": \"train\"")) return false;
    for (size_t i = 0; i < STEP_FIELDS; i++) values[i] = NAN;
    while (skip(&line, ", \"")) {
        const char *name = line;
        line = strchrnul(name, '"');
        const size_t length = (size_t)(line - name);
        double value;
        if (!skip(&line, "\": ") || !scan_value(&value, &line)) return false;
        for (size_t i = 0; i < STEP_FIELDS; i++)
            if (names[i].length == length && names[i].text[0] == name[0] &&
                memcmp(names[i].text, name, length) == 0)
                values[i] = value;
    }
    return skip(&line, "}\n");
}
