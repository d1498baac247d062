/* A T5X checkpoint. The parts: its msgpack file; then the description and two chunks of the zarr
 * array "a". */
#include "weights/t5x/t5x.h"
#include "base/auto.h"
#include "fuzz.h"
#include "model/parameters.h"

#include <stdlib.h>

enum { CORNER = 20 };

static void read_corners(struct weight_reader *weights, const struct architecture *architecture) {
    struct params *params = params_whole(architecture, NULL);
    for (const struct param *p = params->items; p < params->items + params->count; p++) {
        float values[CORNER * CORNER];
        const tensor host =
            tensor_of(values, DTYPE_F32, min_of(p->rows, CORNER), min_of(p->cols, CORNER));
        const struct block last = {{p->rows - host.rows, host.rows},
                                   {p->cols - host.cols, host.cols}};
        fuzz_accepted(weights->read(weights, host, p, last));
    }
    params_destroy(params);
}

void fuzz_one(const struct buffer parts[MOST_PARTS]) {
    char *path = fuzz_write("checkpoint", &parts[0]);
    free(fuzz_write("a/.zarray", &parts[1]));
    free(fuzz_write("a/0.0", &parts[2]));
    free(fuzz_write("a/1.0", &parts[3]));
    struct weight_reader *weights;
    struct architecture architecture;
    AUTO(string_list_free) struct string_list unexpected = {0};
    if (fuzz_accepted(t5x_open(&weights, &architecture, &unexpected, path))) {
        read_corners(weights, &architecture);
        weights->close(weights);
    }
    free(path);
}
