#include "base/tensor.h"
#include "unit.h"

#include <math.h>

static void every_fp16_value_is_converted_as_one_by_one(void **state) {
    (void)state;
    enum { COUNT = 1 << 16 };
    static uint16_t bits[COUNT];
    static float fast[COUNT], plain;
    for (int i = 0; i < COUNT; i++) bits[i] = (uint16_t)i;
    const tensor from = tensor_of(bits, DTYPE_F16, 1, COUNT);
    const enum dtype types[] = {DTYPE_F32, DTYPE_BF16};
    for (int t = 0; t < 2; t++) {
        const tensor all = tensor_of(fast, types[t], 1, COUNT),
                     one = tensor_of(&plain, types[t], 1, 1);
        tensor_convert(all, from);
        for (int i = 0; i < COUNT; i++) {
            tensor_set(one, 0, 0, tensor_get(from, 0, i));
            if (isnan(tensor_get(one, 0, 0)))
                assert_true(isnan(tensor_get(all, 0, i)));
            else
                assert_memory_equal(tensor_cols(all, i, 1).data, one.data, tensor_bytes(one));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_fp16_value_is_converted_as_one_by_one)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
