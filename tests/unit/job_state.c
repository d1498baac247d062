#include "unit.h"

#include "base/files.h"
#include "job/state.h"

#include <stdlib.h>

static void assert_line(struct state state, const char *expected) {
    char folder[] = "/tmp/t5mpi-state-XXXXXX";
    assert_non_null(mkdtemp(folder));
    assert_ok(state_write(folder, state));
    char *path = path_join(folder, "status.json");
    struct buffer text = {0};
    assert_ok(file_read(&text, path, 1024));
    assert_ok(folder_remove(folder));
    assert_string_equal(buffer_text(&text), expected);
    buffer_free(&text);
    free(path);
}

/* The job script and the exit hook match this file as text. */
static void the_status_is_one_line_in_a_fixed_order(void **state) {
    (void)state;
    assert_line((struct state){"running", 3, NULL, .saved_step = STATE_STEP_AS_BEFORE},
                "{\"state\": \"running\", \"step\": 3, \"reason\": null}\n");
    assert_line((struct state){"failed", 4, "a\n\"b\" \xff", .saved_step = 2, .is_stalled = true},
                "{\"state\": \"failed\", \"step\": 4, \"reason\": \"a\\n\\\"b\\\" \xef\xbf\xbd\", "
                "\"saved_step\": 2, \"stalled\": true}\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_status_is_one_line_in_a_fixed_order)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
