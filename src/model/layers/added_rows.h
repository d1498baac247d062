/* added_rows.h: the added tokens' part in the embedding and the head. Each function adds to what
 * the table itself gave, and does nothing for a table without an addend. */
#pragma once
#include "model/layers/linear.h"

void added_rows_embed(struct pass *pass, const struct weight *table, tensor out);
void added_rows_embed_backward(struct pass *pass, const struct weight *table, tensor d_out);
void added_rows_logits(struct pass *pass, struct linear head, tensor logits);
/* `d_x` is empty if nothing below the head learns. */
void added_rows_logits_backward(struct pass *pass, struct linear head, tensor d_x, tensor d_logits);
