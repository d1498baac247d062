/* Takes libFuzzer's place in an ordinary build: runs the target once on each file named. */
#include "base/files.h"
#include "fuzz.h"

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        struct buffer input = {0};
        REQUIRE(file_read(&input, argv[i], SIZE_MAX / 2).code == STATUS_OK);
        LLVMFuzzerTestOneInput((const uint8_t *)buffer_text(&input), input.size);
        buffer_free(&input);
    }
    return 0;
}
