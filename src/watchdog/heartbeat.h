/* heartbeat.h: UDP datagrams between rank 0 and each other rank, by which the watchdog tells a rank
 * that is absent from those that wait for it. MPI cannot carry them: the main thread may be blocked
 * in it, and many sites' builds allow no second thread. Private to the watchdog. */
#pragma once
#include <mpi.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

/* What a rank's main thread is doing. Times are on clock_awake_seconds. */
struct activity {
    char wait[64];    /* What it waits in; empty if it works. */
    bool is_patient;  /* The others may take any time, as long as they run. */
    double waited;    /* In that wait. */
    double idle;      /* Since it last used a processor. */
    int64_t arrivals; /* Grows with each wait, alike on all ranks. */
    int32_t stop;     /* enum stop_reason */
};

struct peer {
    char host[64];
    bool was_heard;
    double heard_at;
    struct activity activity;
};

struct heartbeat {
    int rank, ranks;
    struct peer *peers; /* By rank. Only rank 0 hears them all; the others hear rank 0. */
    int socket;         /* -1 if there is none, and then no peer is heard. */
    uint64_t key;       /* Of this job, in each datagram. */
    struct sockaddr_in leader;
};

/* Collective over `comm`. */
struct heartbeat *heartbeat_open(MPI_Comm comm);
/* Accepts NULL. */
void heartbeat_close(struct heartbeat *heartbeat);
/* Tells of `mine`, and listens for one tick, or until `wake` can be read. */
void heartbeat_exchange(struct heartbeat *heartbeat, const struct activity *mine, int wake);
