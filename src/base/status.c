#include "base/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void append_cause(status *result, const char *cause) {
    strncat(result->message, ": ", sizeof result->message - strlen(result->message) - 1);
    strncat(result->message, cause, sizeof result->message - strlen(result->message) - 1);
}

status fail(enum status_code code, const char *format, ...) {
    status result = {.code = code};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result.message, sizeof result.message, format, arguments);
    va_end(arguments);
    return result;
}

status fail_errno(const char *format, ...) {
    const int cause = errno;
    status result = {.code = STATUS_IO};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result.message, sizeof result.message, format, arguments);
    va_end(arguments);
    append_cause(&result, strerror(cause));
    return result;
}

status status_within(status cause, const char *format, ...) {
    if (cause.code == STATUS_OK) return cause;
    status result = {.code = cause.code};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result.message, sizeof result.message, format, arguments);
    va_end(arguments);
    append_cause(&result, cause.message);
    return result;
}

void status_bug(const char *file, int line, const char *condition) {
    fprintf(stderr, "t5mpi: internal error at %s:%d: %s does not hold. Please report this.\n", file,
            line, condition);
    abort();
}
