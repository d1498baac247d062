/* data_rows INPUT [key=value ...]: prints a JSON list of rows for each training batch, and then one
 * of the first task's validation rows. A row is [source ids, target ids]. */
#include "base/log.h"
#include "base/memory.h"
#include "data/order.h"

#include <stdio.h>
#include <stdlib.h>

static void print_ids(const int32_t *ids, int32_t count) {
    for (int32_t i = 0; i < count; i++) printf("%s%d", i ? "," : "", ids[i]);
}

static void print_row(struct example row, bool is_first) {
    printf("%s[[", is_first ? "" : ",");
    print_ids(row.source, row.source_length);
    printf("],[");
    print_ids(row.target, row.target_length);
    printf("]]");
}

static void print_rows(const struct mixture *mixture, const struct settings *settings) {
    struct order order;
    order_create(&order, mixture, &settings->train, (uint64_t)settings->run.seed);
    int32_t *all = memory_new((size_t)order.bounds.rows, sizeof *all);
    for (int32_t i = 0; i < order.bounds.rows; i++) all[i] = i;
    struct cursor cursor = {0};
    for (int64_t steps = order_total_steps(&order, &settings->train); steps > 0; steps--) {
        const int64_t count = order_pick_batch(&order, &cursor);
        order_make_rows(&order, (struct own_rows){all, (int32_t)count});
        printf("[");
        for (int64_t i = 0; i < count; i++) print_row(order.rows[i], i == 0);
        printf("]\n");
    }
    free(all);
    order_destroy(&order);
    const struct dataset *validation = &mixture->tasks[0].validation.rows;
    printf("[");
    for (int64_t i = 0; i < validation->count; i++) print_row(dataset_row(validation, i), i == 0);
    printf("]\n");
}

int main(int argc, char **argv) {
    int threading;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &threading);
    struct grid *grid = grid_create(MPI_COMM_WORLD);
    log_enable(grid_is_leader(grid));
    struct settings *settings = NULL;
    struct tokenizer *tokenizer = NULL;
    struct mixture mixture = {0};
    status result = settings_load(&settings, argv[1], argv + 2, argc - 2);
    if (result.code == STATUS_OK) result = tokenizer_open(&tokenizer, settings->model.tokenizer);
    if (result.code == STATUS_OK)
        result = mixture_open(&mixture, grid, &settings->data, &settings->eval, tokenizer, true);
    if (result.code == STATUS_OK)
        result = mixture_draw_subsets(&mixture, grid, (uint64_t)settings->run.seed);
    if (result.code != STATUS_OK)
        log_error("%s", result.message);
    else if (grid_is_leader(grid))
        print_rows(&mixture, settings);
    mixture_close(&mixture);
    tokenizer_close(tokenizer);
    settings_free(settings);
    grid_destroy(grid);
    MPI_Finalize();
    return result.code != STATUS_OK;
}
