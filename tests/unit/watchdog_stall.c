#include "unit.h"

#include "base/strings.h"
#include "watchdog/stall.h"

#include <stdio.h>
#include <stdlib.h>

enum { RANKS = 8, NOW = 1000, LIMIT = 60 };

/* Every rank has waited that long in the same collective. */
static void wait_together(struct peer *peers, double seconds, bool is_patient) {
    for (int rank = 0; rank < RANKS; rank++) {
        peers[rank] = (struct peer){.was_heard = true, .heard_at = NOW};
        peers[rank].activity = (struct activity){"a sum", is_patient, seconds, .arrivals = 5};
        snprintf(peers[rank].host, sizeof peers[rank].host, "gpu%d", rank / 4);
    }
}

static void assert_verdict(const struct peer *peers, const char *start) {
    char *message = stall_find(peers, RANKS, NOW, LIMIT, 0);
    if (start)
        assert_true(message && string_starts_with(message, start));
    else
        assert_null(message);
    free(message);
}

static void a_rank_that_is_behind_is_named_though_it_waits_too(void **state) {
    (void)state;
    struct peer peers[RANKS];
    wait_together(peers, LIMIT - 1, false);
    assert_verdict(peers, NULL);
    wait_together(peers, LIMIT + 1, false);
    assert_verdict(peers, "every rank has come");
    peers[6].activity.arrivals--;
    assert_verdict(peers, "rank 6 on gpu1 did not come");
}

static void silent_ranks_go_before_those_that_they_hold_up(void **state) {
    (void)state;
    struct peer peers[RANKS];
    wait_together(peers, LIMIT + 1, false);
    peers[1].activity.arrivals--;
    for (int rank = 3; rank < RANKS; rank++) peers[rank].heard_at = NOW - 10;
    assert_verdict(peers, "rank 3 on gpu0, rank 4 on gpu1, rank 5 on gpu1, rank 6 on gpu1 and 1 "
                          "more stopped answering");
}

static void a_patient_wait_lasts_while_the_absent_rank_runs(void **state) {
    (void)state;
    struct peer peers[RANKS];
    wait_together(peers, 100 * LIMIT, true);
    peers[2].activity = (struct activity){.idle = LIMIT - 1};
    peers[3].heard_at = NOW - LIMIT + 1;
    assert_verdict(peers, NULL);
    peers[2].activity.idle = LIMIT + 1;
    assert_verdict(peers, "rank 2 on gpu0 did not come");
}

static void behind_a_firewall_no_rank_is_blamed(void **state) {
    (void)state;
    struct peer peers[RANKS] = {0};
    peers[0] = (struct peer){.was_heard = true, .heard_at = NOW};
    peers[0].activity = (struct activity){"a sum", true, .waited = 100 * LIMIT};
    assert_verdict(peers, NULL);
    peers[0].activity.is_patient = false;
    assert_verdict(peers, "a rank did not come, and no heartbeats arrive");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rank_that_is_behind_is_named_though_it_waits_too),
        cmocka_unit_test(silent_ranks_go_before_those_that_they_hold_up),
        cmocka_unit_test(a_patient_wait_lasts_while_the_absent_rank_runs),
        cmocka_unit_test(behind_a_firewall_no_rank_is_blamed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
