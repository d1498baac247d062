/* format_tensorboard FOLDER STEPS [TEXT...]
 * Writes train/loss = 1 / step at time 1000 + step, then each text at a step beyond 32 bits. */
#include "base/log.h"
#include "format/tensorboard.h"

#include <stdlib.h>

static status write_events(const char *folder, int64_t steps, char **texts) {
    struct tensorboard *board;
    TRY(tensorboard_open(&board, folder));
    for (int64_t step = 1; step <= steps; step++)
        tensorboard_scalar(board, "train/loss", step, 1000 + (double)step, 1 / (double)step);
    for (int64_t i = 0; texts[i]; i++)
        tensorboard_text(board, "eval/samples", (INT64_C(1) << 40) + i, 0, texts[i]);
    const status result = tensorboard_flush(board);
    tensorboard_close(board);
    return result;
}

int main(int argc, char **argv) {
    REQUIRE(argc >= 3);
    const status result = write_events(argv[1], strtol(argv[2], NULL, 10), argv + 3);
    if (result.code != STATUS_OK) log_error("%s", result.message);
    return result.code != STATUS_OK;
}
