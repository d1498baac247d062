/* exchange.h: brings all ranks' pieces to the writers, as whole stripes of the file. In round r,
 * writer w of n gets stripe r * n + w. */
#pragma once
#include "checkpoint/pieces.h"
#include "checkpoint/writer.h"

/* Ranks must meet at least this often, since a message's tag tells only so many rounds apart. */
enum { ROUNDS_BETWEEN_MEETINGS = 8 };

struct exchange;

struct exchange *exchange_create(const struct writers *writers, const struct pieces *pieces,
                                 int64_t stripe_bytes);
void exchange_destroy(struct exchange *exchange);
int64_t exchange_rounds(const struct exchange *exchange);
/* Takes the rounds in order. `out` lasts until the next, and is empty on a rank that gets nothing.
 * Collective over all ranks. A failure is this rank's device's; the round is complete even so. */
status exchange_round(struct stripe *out, struct exchange *exchange, int64_t round);
/* The checksum's terms for what this rank has sent, taken before it was sent. */
uint64_t exchange_checksum(const struct exchange *exchange);
