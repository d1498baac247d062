#include "watchdog/heartbeat.h"

#include "base/clock.h"
#include "base/environment.h"
#include "base/memory.h"
#include "base/tensor.h"

#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

enum { BUFFER_BYTES_PER_RANK = 2048 };

struct datagram {
    uint64_t key;
    int32_t rank;
    struct activity activity;
};

/* What the other ranks need to reach rank 0. */
struct invitation {
    struct host_name host;
    uint64_t key;
    in_port_t port; /* 0 if rank 0 cannot listen. */
};

static void gather_hosts(struct heartbeat *heartbeat, MPI_Comm comm) {
    struct peer *mine = &heartbeat->peers[heartbeat->rank];
    snprintf(mine->host, sizeof mine->host, "%.63s", host_name().text);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, heartbeat->peers, sizeof *mine, MPI_BYTE, comm);
}

static bool is_on_leaders_host(const struct heartbeat *heartbeat, int rank) {
    return strcmp(heartbeat->peers[rank].host, heartbeat->peers[0].host) == 0;
}

/* A job on one host listens on loopback only. */
static struct invitation listen_for_ranks(const struct heartbeat *heartbeat) {
    struct invitation invitation = {.host = host_name()};
    bool is_one_host = true;
    for (int rank = 1; rank < heartbeat->ranks; rank++)
        is_one_host &= is_on_leaders_host(heartbeat, rank);
    struct sockaddr_in address = {.sin_family = AF_INET};
    address.sin_addr.s_addr = htonl(is_one_host ? INADDR_LOOPBACK : INADDR_ANY);
    socklen_t size = sizeof address;
    const int room = (int)max_of(heartbeat->ranks, 128) * BUFFER_BYTES_PER_RANK;
    setsockopt(heartbeat->socket, SOL_SOCKET, SO_RCVBUF, &room, sizeof room);
    if (getrandom(&invitation.key, sizeof invitation.key, 0) == sizeof invitation.key &&
        bind(heartbeat->socket, (struct sockaddr *)&address, size) == 0 &&
        getsockname(heartbeat->socket, (struct sockaddr *)&address, &size) == 0)
        invitation.port = address.sin_port;
    return invitation;
}

static bool find_leader(struct heartbeat *heartbeat, const struct invitation *invitation) {
    const bool is_local = is_on_leaders_host(heartbeat, heartbeat->rank);
    const struct addrinfo wanted = {.ai_family = AF_INET, .ai_socktype = SOCK_DGRAM};
    struct addrinfo *found;
    if (getaddrinfo(is_local ? "127.0.0.1" : invitation->host.text, NULL, &wanted, &found) != 0)
        return false;
    memcpy(&heartbeat->leader, found->ai_addr, sizeof heartbeat->leader);
    heartbeat->leader.sin_port = invitation->port;
    freeaddrinfo(found);
    return true;
}

struct heartbeat *heartbeat_open(MPI_Comm comm) {
    struct heartbeat *heartbeat = memory_new(1, sizeof *heartbeat);
    MPI_Comm_rank(comm, &heartbeat->rank);
    MPI_Comm_size(comm, &heartbeat->ranks);
    heartbeat->peers = memory_new((size_t)heartbeat->ranks, sizeof *heartbeat->peers);
    gather_hosts(heartbeat, comm);
    heartbeat->socket = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct invitation invitation = {0};
    if (heartbeat->rank == 0) invitation = listen_for_ranks(heartbeat);
    MPI_Bcast(&invitation, sizeof invitation, MPI_BYTE, 0, comm);
    heartbeat->key = invitation.key;
    if (heartbeat->socket >= 0 && !(invitation.port && find_leader(heartbeat, &invitation))) {
        close(heartbeat->socket);
        heartbeat->socket = -1;
    }
    return heartbeat;
}

void heartbeat_close(struct heartbeat *heartbeat) {
    if (!heartbeat) return;
    if (heartbeat->socket >= 0) close(heartbeat->socket);
    free(heartbeat->peers);
    free(heartbeat);
}

static void tell(const struct heartbeat *heartbeat, const struct sockaddr_in *address) {
    struct datagram datagram;
    memset(&datagram, 0, sizeof datagram); /* Padding goes out too. */
    datagram.key = heartbeat->key;
    datagram.rank = heartbeat->rank;
    datagram.activity = heartbeat->peers[heartbeat->rank].activity;
    sendto(heartbeat->socket, &datagram, sizeof datagram, 0, (const struct sockaddr *)address,
           sizeof *address);
}

static void hear(struct peer *peer, const struct activity *activity) {
    peer->was_heard = true;
    peer->heard_at = clock_awake_seconds();
    peer->activity = *activity;
    peer->activity.wait[sizeof activity->wait - 1] = '\0';
}

/* Rank 0 answers each datagram, so it need not know the others' addresses. */
static void receive(struct heartbeat *heartbeat) {
    struct datagram datagram;
    struct sockaddr_in sender;
    socklen_t size = sizeof sender;
    if (recvfrom(heartbeat->socket, &datagram, sizeof datagram, 0, (struct sockaddr *)&sender,
                 &size) != sizeof datagram ||
        datagram.key != heartbeat->key || datagram.rank < 0 || datagram.rank >= heartbeat->ranks)
        return;
    hear(&heartbeat->peers[datagram.rank], &datagram.activity);
    if (heartbeat->rank == 0) tell(heartbeat, &sender);
}

void heartbeat_exchange(struct heartbeat *heartbeat, const struct activity *mine, int wake) {
    hear(&heartbeat->peers[heartbeat->rank], mine);
    if (heartbeat->rank != 0) tell(heartbeat, &heartbeat->leader);
    struct pollfd sources[] = {{.fd = wake, .events = POLLIN},
                               {.fd = heartbeat->socket, .events = POLLIN}};
    const double end = clock_seconds() + 1e-3 * CLOCK_TICK_MILLISECONDS;
    for (double left; (left = end - clock_seconds()) > 0 && !sources[0].revents;)
        if (poll(sources, COUNT_OF(sources), (int)(1e3 * left) + 1) > 0 && sources[1].revents)
            receive(heartbeat);
}
