#include "base/process.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/random.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <mutex>
#include <set>

namespace volstream {
namespace {

struct ForkWatch {
  std::mutex mutex;
  std::set<int> descriptors;
  std::atomic<unsigned> forks{0};
};

// Never destroyed: HDF5 closes files after static destructors have run.
ForkWatch& fork_watch() {
  static ForkWatch* const watch = [] {
    pthread_atfork([] { fork_watch().mutex.lock(); }, [] { fork_watch().mutex.unlock(); },
                   [] {
                     // The numbers stay taken, so that their owners close nothing else by mistake.
                     const int inert = ::open("/", O_PATH | O_CLOEXEC);
                     for (const int fd : fork_watch().descriptors) ::dup3(inert, fd, O_CLOEXEC);
                     ::close(inert);
                     ++fork_watch().forks;
                     fork_watch().mutex.unlock();
                   });
    return new ForkWatch;
  }();
  return *watch;
}

}  // namespace

Fd::Fd(int fd) : fd_(fd) {
  if (fd < 0 || fd > STDERR_FILENO) return;
  fd_ = ::fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  ::close(fd);
}

Fd::~Fd() {
  if (fd_ < 0) return;
  const int saved_errno = errno;
  std::unique_lock lock(fork_watch().mutex, std::defer_lock);
  if (parent_only_) {
    lock.lock();
    fork_watch().descriptors.erase(fd_);
  }
  ::close(fd_);
  errno = saved_errno;
}

Fd Fd::parent_only(const std::function<int()>& open) {
  const std::scoped_lock lock(fork_watch().mutex);
  Fd fd(open());
  if (fd) {
    fork_watch().descriptors.insert(fd.fd_);
    fd.parent_only_ = true;
  }
  return fd;
}

std::size_t Fd::read_at(std::uint64_t offset, MutableSpan out, const std::string& name) const {
  std::size_t done = 0;
  while (done < out.size()) {
    const auto read = [&] { return ::pread(fd_, &out[done], out.size() - done, off_t(offset + done)); };
    const ssize_t length = checked_call(read, "cannot read '", name, "'");
    if (length == 0) break;
    done += static_cast<std::size_t>(length);
  }
  return done;
}

void Fd::write_at(std::uint64_t offset, ByteSpan bytes, const std::string& name) const {
  for (std::size_t done = 0; done < bytes.size();) {
    const auto write = [&] { return ::pwrite(fd_, &bytes[done], bytes.size() - done, off_t(offset + done)); };
    done += static_cast<std::size_t>(checked_call(write, "cannot write '", name, "'"));
  }
}

Origin::Origin() : forks_(fork_watch().forks.load(std::memory_order_relaxed)) {}

bool Origin::forked() const { return forks_ != fork_watch().forks.load(std::memory_order_relaxed); }

std::thread start_quiet_thread(std::function<void()> body) {
  // A new thread inherits its mask, so there is no instant at which it could take a signal.
  struct Blocked {
    Blocked() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &before);
    }
    Blocked(const Blocked&) = delete;
    Blocked& operator=(const Blocked&) = delete;
    ~Blocked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
    sigset_t before{};
  } const blocked;
  return std::thread(std::move(body));
}

std::uint64_t random_id() {
  std::uint64_t id = 0;
  checked_call([&] { return ::getrandom(&id, sizeof id, 0); }, "cannot get random bytes");
  return id;
}

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : "";
}

}  // namespace volstream
