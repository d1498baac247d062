// post.hpp: messages between the processes of MPI_COMM_WORLD, for the NCCL stand-in. Waiting
// sleeps, and after EMULATED_PATIENCE seconds aborts with `purpose` in the message.
#pragma once
#include <functional>
#include <string>
#include <vector>

namespace emulator {

constexpr int ANY_PROCESS = -1;

void wait_until(const std::function<bool()> &is_done, const std::string &purpose);

// Sends `message` to each of `to` and returns the next message from each of `from`. Between two
// processes, the messages of one channel arrive in the order in which they were sent.
std::vector<std::string> trade(int channel, const std::string &message, const std::vector<int> &to,
                               const std::vector<int> &from, const std::string &purpose);

} // namespace emulator
