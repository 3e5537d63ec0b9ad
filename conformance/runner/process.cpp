// See process.hpp.
#include "runner/process.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <thread>

namespace conformance::runner {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int answer_descriptor = 200;
constexpr off_t most_output = off_t{32} * 1024;
// A process that is stuck in a driver cannot be killed, and is then left behind.
constexpr auto time_to_die = 10s;

volatile std::sig_atomic_t is_interrupted = 0;

template <class T>
T checked(T result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

// Unlike a pipe, it never makes its writer wait.
class Spool {
 public:
  Spool() = default;
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;
  ~Spool() { close(descriptor_); }

  void stand_in_for(int other) const { dup2(descriptor_, other); }
  [[nodiscard]] std::string tail() const {
    const off_t size = checked(lseek(descriptor_, 0, SEEK_END), "lseek");
    std::string text(static_cast<std::size_t>(std::min(size, most_output)), ' ');
    checked(pread(descriptor_, text.data(), text.size(), size - std::ssize(text)), "pread");
    return text;
  }

 private:
  int descriptor_ = checked(memfd_create("spool", MFD_CLOEXEC), "memfd_create");
};

// The parent has one thread, so anything may be called after a fork.
[[noreturn]] void become(std::vector<std::string> arguments, const Environment& variables) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);  // NOLINT(*-mt-unsafe)
  arguments.insert(arguments.begin(), own_path());
  std::vector<char*> pointers;
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  execv("/proc/self/exe", pointers.data());
  _exit(127);
}

// It stays a zombie, so that its group's number is not given to another.
bool has_ended(pid_t child, siginfo_t& how) {
  checked(waitid(P_PID, static_cast<id_t>(child), &how, WEXITED | WNOHANG | WNOWAIT), "waitid");
  return how.si_pid == child;
}

}  // namespace

Ending run_self(const std::vector<std::string>& arguments, const Environment& variables, Seconds limit) {
  const Spool output;
  const Spool answer;
  const Clock::time_point start = Clock::now();
  const pid_t child = checked(fork(), "fork");
  if (child == 0) {
    output.stand_in_for(STDOUT_FILENO);
    output.stand_in_for(STDERR_FILENO);
    answer.stand_in_for(answer_descriptor);
    become(arguments, variables);
  }
  setpgid(child, child);

  siginfo_t how{};
  while (!has_ended(child, how) && is_interrupted == 0 && Clock::now() - start < limit)
    std::this_thread::sleep_for(2ms);
  using enum Ending::Kind;
  const Ending::Kind kind = is_interrupted != 0         ? Interrupted
                            : how.si_pid != child       ? TimedOut
                            : how.si_code == CLD_EXITED ? Exited
                                                        : Signalled;
  const Clock::time_point end = Clock::now();
  kill(-child, SIGKILL);
  while (waitpid(child, nullptr, WNOHANG) == 0 && Clock::now() - end < time_to_die)
    std::this_thread::sleep_for(2ms);
  return {kind, how.si_status, output.tail(), answer.tail(), end - start};
}

void answer_parent(std::string_view answer) {
  checked(write(answer_descriptor, answer.data(), answer.size()), "write");
}

std::string own_path() { return std::filesystem::read_symlink("/proc/self/exe"); }

void catch_interrupts() {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { is_interrupted = 1; });
}

}  // namespace conformance::runner
