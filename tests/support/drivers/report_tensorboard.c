/* report_tensorboard FOLDER KEPT_BYTES FIRST_STEP LAST_STEP [TEXT...]
 * Writes train/loss = 1 / step at time 1000 + step, then each text at a step beyond 32 bits, and
 * prints the length of the events. */
#include "base/log.h"
#include "report/tensorboard.h"

#include <stdio.h>
#include <stdlib.h>

static status write_events(const char *folder, long kept, long first, long last, char **texts) {
    struct tensorboard *board;
    TRY(tensorboard_open(&board, folder, kept));
    for (long step = first; step <= last; step++)
        tensorboard_scalar(board, "train/loss", step, 1000 + (double)step, 1 / (double)step);
    for (int64_t i = 0; texts[i]; i++)
        tensorboard_text(board, "eval/samples", (INT64_C(1) << 40) + i, 0, texts[i]);
    const status result = tensorboard_flush(board);
    printf("%lld", (long long)tensorboard_bytes(board));
    tensorboard_close(board);
    return result;
}

int main(int argc, char **argv) {
    REQUIRE(argc >= 5);
    const status result =
        write_events(argv[1], atol(argv[2]), atol(argv[3]), atol(argv[4]), argv + 5);
    if (result.code != STATUS_OK) log_error("%s", result.message);
    return result.code != STATUS_OK;
}
