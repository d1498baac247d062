/* config.json, which is the only part. What is accepted must be written and read back the same. */
#include "arch/config.h"
#include "fuzz.h"

#include <string.h>

void fuzz_one(const struct buffer parts[MOST_PARTS]) {
    struct architecture first, second;
    if (!fuzz_accepted(config_parse(&first, parts[0].bytes, parts[0].size, "given"))) return;
    struct buffer written = {0}, again = {0};
    config_write(&written, &first);
    REQUIRE(config_parse(&second, written.bytes, written.size, "written").code == STATUS_OK);
    config_write(&again, &second);
    REQUIRE(strcmp(written.bytes, again.bytes) == 0);
    buffer_free(&written);
    buffer_free(&again);
}
