#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <set>

#include "base/process.hpp"
#include "commands.hpp"
#include "connector/settings.hpp"
#include "hdf5/handle.hpp"
#include "terminal.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe): this program has one thread while it sets the environment
namespace volstream::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kCannotExecute = 126;
constexpr int kNoSuchProgram = 127;
constexpr int kKilledBySignal = 128;

// Ours, and then those that HDF5 would have searched, so that the program still finds its filters.
std::string plugin_path() {
  std::string path =
      (fs::read_symlink("/proc/self/exe").parent_path() / PLUGIN_FROM_PROGRAM).lexically_normal();
  if (!fs::exists(path))
    fail(Fault::kNotFound, "the connector's plugin is not in '", path, "'; install vol-stream again");
  unsigned count = 0;
  h5::check(H5PLsize(&count), "cannot read HDF5's plugin path");
  for (unsigned index = 0; index < count; ++index) {
    std::string folder(std::size_t(h5::check(H5PLget(index, nullptr, 0), "cannot read HDF5's plugin path")),
                       '\0');
    H5PLget(index, folder.data(), folder.size() + 1);
    path += ':' + folder.substr(0, folder.find('\0'));
  }
  return path;
}

// The files that the program, and any that it starts, open for writing.
class FileList {
 public:
  FileList() : path_(fs::temp_directory_path() / "h5stream-run-XXXXXX") {
    if (!Fd(::mkstemp(path_.data()))) fail_system(errno, "cannot create '", path_, "'");
  }
  FileList(const FileList&) = delete;
  FileList& operator=(const FileList&) = delete;
  ~FileList() { ::unlink(path_.c_str()); }

  [[nodiscard]] const std::string& path() const { return path_; }

  [[nodiscard]] std::set<std::string> read() const {
    std::set<std::string> paths;
    std::ifstream in(path_);
    for (std::string path; std::getline(in, path, '\0');) paths.insert(path);
    return paths;
  }

 private:
  std::string path_;
};

// Passes signals on until the child has ended, and returns its status as a shell would.
int supervise(pid_t child, const sigset_t& signals) {
  for (;;) {
    siginfo_t signal{};
    if (::sigwaitinfo(&signals, &signal) < 0) continue;
    // The terminal has signalled the child too.
    if (signal.si_signo != SIGCHLD && signal.si_code != SI_KERNEL) ::kill(child, signal.si_signo);
    if (int status = 0; ::waitpid(child, &status, WNOHANG) == child) {
      return WIFSIGNALED(status) ? kKilledBySignal + WTERMSIG(status) : WEXITSTATUS(status);
    }
  }
}

}  // namespace

int run(const std::vector<std::string>& command, const std::optional<std::string>& step_on) {
  if (step_on) ::setenv("VOL_STREAM_STEP_ON", step_on->c_str(), 1);
  connector::Settings::resolve(
      {.version = H5VL_STREAM_CONFIG_VERSION});  // a bad one is reported before the program starts
  const FileList files;
  ::setenv("HDF5_PLUGIN_PATH", plugin_path().c_str(), 1);
  ::setenv("HDF5_VOL_CONNECTOR", H5VL_STREAM_NAME, 1);
  ::setenv("VOL_STREAM_RUN_LIST", files.path().c_str(), 1);

  sigset_t signals;
  sigset_t before;
  sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM})
    sigaddset(&signals, number);
  (void)std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, the child's status would be lost
  ::sigprocmask(SIG_BLOCK, &signals, &before);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &before);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  pid_t child = 0;
  if (const int error = ::posix_spawnp(&child, arguments[0], nullptr, &attributes, arguments.data(), environ);
      error != 0) {
    std::cerr << "h5stream: cannot run '" << printable(command[0])
              << "': " << std::generic_category().message(error) << '\n';
    return error == ENOENT ? kNoSuchProgram : kCannotExecute;
  }
  int status = supervise(child, signals);

  for (const std::string& path : files.read()) {
    try {
      if (const std::string outcome = recover_if_crashed(path); !outcome.empty()) {
        std::cerr << "h5stream: recovered '" << printable(path) << "': " << outcome << '\n';
      }
    } catch (const Error& error) {
      std::cerr << "h5stream: cannot recover '" << printable(path) << "': " << printable(error.what())
                << '\n';
      if (status == kSuccess) status = kFailure;
    }
  }
  return status;
}

}  // namespace volstream::cli
// NOLINTEND(concurrency-mt-unsafe)
