#include "unit.h"

#include "checkpoint/train_state.h"

static void checkpoints_store_every_member_of_the_progress(void **state) {
    (void)state;
    size_t count, stored_bytes = 0;
    const struct train_state_field *fields = train_state_fields(&count);
    for (size_t i = 0; i < count; i++) stored_bytes += fields[i].size;
    const size_t padding_after_ending = sizeof(int64_t) - sizeof(enum ending);
    const size_t padding_after_texts = sizeof(int64_t) - 1; /* hidden_shrinks has an odd size. */
    assert_int_equal(stored_bytes + padding_after_ending + padding_after_texts,
                     sizeof(struct train_state));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(checkpoints_store_every_member_of_the_progress),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
