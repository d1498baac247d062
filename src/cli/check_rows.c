#include "cli/check_rows.h"

#include <inttypes.h>
#include <stdio.h>

static void print_tokens(const char *side, const struct tokenizer *tokenizer, const int32_t *ids,
                         int32_t count) {
    printf("  %s:", side);
    for (int32_t i = 0; i < count; i++) {
        if (ids[i] < 0) printf("\n  %s:", side); /* A further target; see example_target_end. */
        putchar(' ');
        for (const char *at = tokenizer_token(tokenizer, ids[i] < 0 ? ~ids[i] : ids[i]); *at; at++)
            printf((unsigned char)*at < ' ' ? "<0x%02X>" : "%c", (unsigned char)*at);
    }
    putchar('\n');
}

static void print_row(const char *kind, int64_t number, const struct tokenizer *tokenizer,
                      struct example row) {
    printf("%s row %" PRId64 "\n", kind, number + 1);
    print_tokens("source", tokenizer, row.source, row.source_length);
    print_tokens("target", tokenizer, row.target, row.target_length);
}

void check_show_rows(struct order *order, const struct mixture *data,
                     const struct tokenizer *tokenizer, int64_t count) {
    struct cursor cursor = {0};
    for (int64_t shown = 0; shown < min_of(count, data->rows);) {
        const int64_t picked = order_pick_batch(order, &cursor);
        for (int32_t i = 0; i < picked && shown < count; i++, shown++) {
            order_make_rows(order, (struct own_rows){&i, 1});
            print_row("Training", shown, tokenizer, order->rows[i]);
        }
    }
    const struct dataset *held_out = &data->tasks[0].validation.rows;
    for (int64_t i = 0; !data->rows && i < min_of(count, held_out->count); i++)
        print_row("Validation", i, tokenizer, dataset_row(held_out, i));
}
