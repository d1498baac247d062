#include "unit.h"

#include "checkpoint/train_state.h"

/* A member without a field would be lost at a restart. It would leave a hole among the fields, and
 * padding alone never leaves one as wide as the struct's alignment. */
static void each_member_of_the_train_state_has_one_field(void **state) {
    (void)state;
    bool is_stored[sizeof(struct train_state)] = {0};
    for (const struct train_state_field *field = train_state_fields; field->name; field++) {
        assert_true(field->offset + field->size <= sizeof is_stored);
        for (size_t byte = field->offset; byte < field->offset + field->size; byte++) {
            assert_false(is_stored[byte]);
            is_stored[byte] = true;
        }
    }
    for (size_t byte = 0, hole = 0; byte < sizeof is_stored; byte++) {
        hole = is_stored[byte] ? 0 : hole + 1;
        assert_true(hole < _Alignof(struct train_state));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_member_of_the_train_state_has_one_field),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
