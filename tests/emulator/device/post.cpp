#include "post.hpp"

#include "machine.hpp"
#include "report.hpp"

#include <chrono>
#include <climits>
#include <mpi.h>
#include <thread>

namespace emulator {
namespace {

constexpr int FIRST_TAG = 16384; // Clear of the program's own.

std::string receive(int source, int tag, const std::string &purpose) {
    MPI_Status status;
    const auto has_arrived = [&] {
        int arrived;
        MPI_Iprobe(source == ANY_PROCESS ? MPI_ANY_SOURCE : source, tag, MPI_COMM_WORLD, &arrived,
                   &status);
        return arrived;
    };
    wait_until(has_arrived, purpose);
    int bytes;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    std::string message(static_cast<size_t>(bytes), '\0');
    MPI_Recv(message.data(), bytes, MPI_BYTE, status.MPI_SOURCE, tag, MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
    return message;
}

} // namespace

void wait_until(const std::function<bool()> &is_done, const std::string &purpose) {
    using namespace std::chrono;
    const auto start = steady_clock::now();
    while (!is_done()) {
        const duration<double> waited = steady_clock::now() - start;
        if (waited.count() > machine().patience)
            die("rank %d would hang: after %.0f s, a peer has still not joined %s", world_rank(),
                waited.count(), purpose.c_str());
        std::this_thread::sleep_for(std::min(waited / 4, duration<double>(2ms)));
    }
}

std::vector<std::string> trade(int channel, const std::string &message, const std::vector<int> &to,
                               const std::vector<int> &from, const std::string &purpose) {
    if (message.size() > INT_MAX) die("%s is too large to emulate", purpose.c_str());
    const int tag = FIRST_TAG + channel;
    std::vector<MPI_Request> sends(to.size());
    for (size_t i = 0; i < to.size(); i++)
        MPI_Isend(message.data(), static_cast<int>(message.size()), MPI_BYTE, to[i], tag,
                  MPI_COMM_WORLD, &sends[i]);
    std::vector<std::string> received;
    received.reserve(from.size());
    for (const int source : from) received.push_back(receive(source, tag, purpose));
    const auto are_sent = [&] {
        int sent;
        MPI_Testall(static_cast<int>(sends.size()), sends.data(), &sent, MPI_STATUSES_IGNORE);
        return sent;
    };
    wait_until(are_sent, purpose);
    return received;
}

} // namespace emulator
