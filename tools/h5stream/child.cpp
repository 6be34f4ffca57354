#include "child.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <fstream>
#include <iostream>

#include "terminal.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe): this process has one thread
namespace volstream::cli {
namespace {

constexpr int kCannotExecute = 126;
constexpr int kNoSuchProgram = 127;
constexpr int kKilledBySignal = 128;

sigset_t all_signals() {
  sigset_t signals;
  sigfillset(&signals);
  return signals;
}

sigset_t only(int number) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, number);
  return signals;
}

// Lets a blocked signal do to this process what it does by default.
void suffer(int number) {
  const sigset_t signal = only(number);
  (void)std::signal(number, SIG_DFL);
  (void)std::raise(number);
  ::sigprocmask(SIG_UNBLOCK, &signal, nullptr);
  ::sigprocmask(SIG_BLOCK, &signal, nullptr);
}

// A stop and a continuation each discard the other if it is pending, in the bystander too. So once the
// opposite has come, a signal may seem to have missed the group, and passing it on would undo that one.
bool is_overtaken(int number) {
  constexpr std::array kStops{SIGTSTP, SIGTTIN, SIGTTOU};
  sigset_t pending;
  ::sigpending(&pending);
  const auto is_pending = [&](int other) { return ::sigismember(&pending, other) == 1; };
  if (number == SIGCONT) return std::ranges::any_of(kStops, is_pending);
  return std::ranges::count(kStops, number) > 0 && is_pending(SIGCONT);
}

pid_t fork_dependant() {
  const pid_t parent = ::getpid();
  const pid_t pid = checked_call(::fork, "cannot start a process");
  if (pid == 0 && (::prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || ::getppid() != parent)) ::_exit(kCannotExecute);
  return pid;
}

std::pair<Fd, Fd> socket_pair() {
  std::array<int, 2> ends{};
  checked_call([&] { return ::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()); },
               "cannot make a socket");
  return {Fd(ends[0]), Fd(ends[1])};
}

// If the program closes its input or output, the other end of a pipe must notice.
void let_go_of_input_and_output() {
  const Fd null(::open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO}) ::dup2(null.get(), fd);
}

// `pkill h5stream` must not reach the bystander, or it would look like a signal to the group.
void hide_name() {
  std::ifstream file("/proc/self/cmdline");
  const std::string arguments(std::istreambuf_iterator<char>(file), {});
  std::memset(program_invocation_name, 0, arguments.size());
  ::prctl(PR_SET_NAME, "bystander");
}

}  // namespace

Bystander::Bystander() {
  auto [ours, theirs] = socket_pair();
  pid_ = fork_dependant();
  if (pid_ != 0) {
    socket_ = std::move(ours);
    char ready = 0;
    checked_call([&] { return ::recv(socket_.get(), &ready, 1, 0); }, "cannot start a process");
    return;
  }
  let_go_of_input_and_output();
  hide_name();
  siginfo_t asked{};
  bool got = false;
  while (::send(theirs.get(), &got, 1, 0) == 1 && ::recv(theirs.get(), &asked, sizeof asked, 0) > 0) {
    const sigset_t wanted = only(asked.si_signo);
    const timespec no_wait{};
    siginfo_t pending{};
    got = ::sigtimedwait(&wanted, &pending, &no_wait) > 0 && pending.si_pid == asked.si_pid;
  }
  ::_exit(0);
}

Bystander::~Bystander() {
  if (::waitpid(pid_, nullptr, WNOHANG) == 0 && ::kill(pid_, SIGKILL) == 0) ::waitpid(pid_, nullptr, 0);
}

bool Bystander::also_got(const siginfo_t& signal) const {
  // It cannot answer if the group was stopped and only this process was continued.
  const auto is_stopped = [&] {
    siginfo_t state{};
    return ::waitid(P_PID, id_t(pid_), &state, WSTOPPED | WNOHANG | WNOWAIT) == 0 && state.si_pid != 0;
  };
  if (is_stopped()) {
    ::kill(pid_, SIGCONT);
    if (signal.si_signo == SIGCONT) return false;
  }
  // The kernel signals a group's newest members first, so it has the signal by now if it is to get it.
  bool got = false;
  return ::send(socket_.get(), &signal, sizeof signal, MSG_NOSIGNAL) > 0 &&
         ::recv(socket_.get(), &got, 1, 0) == 1 && got;
}

Child::Child(const std::vector<std::string>& command) {
  const sigset_t signals = all_signals();
  sigset_t mask_before;
  ::sigprocmask(SIG_BLOCK, &signals, &mask_before);
  const auto on_child_before = std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, the status would be lost

  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  auto [ours, theirs] = socket_pair();
  pid_ = fork_dependant();
  int error = 0;
  if (pid_ == 0) {
    (void)std::signal(SIGCHLD, on_child_before);
    ::sigprocmask(SIG_SETMASK, &mask_before, nullptr);
    ::execvp(arguments[0], arguments.data());
    error = errno;
    ::send(theirs.get(), &error, sizeof error, MSG_NOSIGNAL);
    ::_exit(error == ENOENT ? kNoSuchProgram : kCannotExecute);
  }
  theirs = {};
  was_started_ = ::recv(ours.get(), &error, sizeof error, 0) <= 0;
  if (!was_started_) {
    std::cerr << "h5stream: cannot run '" << printable(command[0])
              << "': " << std::generic_category().message(error) << '\n';
  }
  // It starts second, so a signal in between is passed on once too often rather than not at all.
  bystander_.emplace();
  let_go_of_input_and_output();
}

void Child::pass_on(const siginfo_t& signal) {
  const int number = signal.si_signo;
  if (number == SIGCHLD || signal.si_pid == ::getpid()) return;
  if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU) stop_signal_ = number;
  if (number == SIGCONT) stop_signal_ = 0;
  const bool reached_group = bystander_->also_got(signal);
  if (!reached_group && is_overtaken(number)) return;
  if (signal.si_pid == pid_) {
    // It meant its own parent.
    if (!reached_group && ::getppid() > 1) ::kill(::getppid(), number);
  } else if (!reached_group || ::getpgid(pid_) != ::getpgrp()) {
    if (signal.si_code == SI_QUEUE) {
      ::sigqueue(pid_, number, signal.si_value);
    } else {
      ::kill(pid_, number);
    }
  }
}

// The shell sees the job stop only once the program has, which may first tidy the terminal, or refuse.
void Child::follow_into_stop() {
  if (is_stopped_ && stop_signal_ != 0) suffer(std::exchange(stop_signal_, 0));
}

std::optional<int> Child::supervise(std::chrono::milliseconds limit) {
  const sigset_t signals = all_signals();
  const timespec timeout{.tv_sec = limit.count() / 1000, .tv_nsec = limit.count() % 1000 * 1'000'000};
  if (siginfo_t signal{}; ::sigtimedwait(&signals, &signal, &timeout) > 0) pass_on(signal);
  for (int status = 0; ::waitpid(pid_, &status, WNOHANG | WUNTRACED | WCONTINUED) == pid_;) {
    if (WIFEXITED(status) || WIFSIGNALED(status)) {
      bystander_.reset();
      return status;
    }
    is_stopped_ = WIFSTOPPED(status);
  }
  follow_into_stop();
  return std::nullopt;
}

int end_like(int wait_status) {
  if (!WIFSIGNALED(wait_status)) return WEXITSTATUS(wait_status);
  ::prctl(PR_SET_DUMPABLE, 0);  // the program's core is the one that is wanted
  suffer(WTERMSIG(wait_status));
  return kKilledBySignal + WTERMSIG(wait_status);  // the first process of a container is not killed so
}

}  // namespace volstream::cli
// NOLINTEND(concurrency-mt-unsafe)
