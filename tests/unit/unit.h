/* unit.h: cmocka, and assertions on a status. */
#pragma once
#include "base/status.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>
#undef fail /* cmocka's would hide ours, so fail_msg cannot be used either. */

#define assert_ok(call)                            \
    do {                                           \
        const status result_ = (call);             \
        assert_string_equal(result_.message, "");  \
        assert_int_equal(result_.code, STATUS_OK); \
    } while (0)

/* Asserts a failure of kind `expected` whose message holds `words`. */
#define assert_fails(call, expected, words)                                               \
    do {                                                                                  \
        const status result_ = (call);                                                    \
        if (!strstr(result_.message, words)) assert_string_equal(result_.message, words); \
        assert_int_equal(result_.code, expected);                                         \
    } while (0)
