#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <set>

#include "base/process.hpp"
#include "child.hpp"
#include "commands.hpp"
#include "connector/settings.hpp"
#include "installation.hpp"
#include "old_hdf5.hpp"
#include "terminal.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe): this program has one thread while it sets the environment
namespace volstream::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::milliseconds kFirstLook(10);
constexpr std::chrono::milliseconds kLongestBetweenLooks(2000);

// The files that the program, and any that it starts, open for writing. The plugin adds an empty name.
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

// False if one of them could not be recovered.
bool recover_all(const std::set<std::string>& paths) {
  bool recovered = true;
  for (const std::string& path : paths) {
    try {
      if (const std::string outcome = path.empty() ? "" : recover_if_crashed(path); !outcome.empty()) {
        std::cerr << "h5stream: recovered '" << printable(path) << "': " << outcome << '\n';
      }
    } catch (const Error& error) {
      std::cerr << "h5stream: cannot recover '" << printable(path) << "': " << printable(error.what())
                << '\n';
      recovered = false;
    }
  }
  return recovered;
}

// Returns the program's wait status.
int supervise(const std::vector<std::string>& command) {
  const std::string plugins = plugin_path();
  const FileList files;
  ::setenv("HDF5_PLUGIN_PATH", plugins.c_str(), 1);
  ::setenv("HDF5_VOL_CONNECTOR", H5VL_STREAM_NAME, 1);
  ::setenv("VOL_STREAM_RUN_LIST", files.path().c_str(), 1);

  Child child(command);
  OldHdf5Watch watch;
  std::optional<int> status;
  for (auto pause = kFirstLook; !(status = child.supervise(pause));
       pause = std::min(pause + pause / 4, kLongestBetweenLooks)) {
    watch.look(child.pid());
  }

  const std::set<std::string> paths = files.read();
  if (paths.empty() && child.was_started() && !watch.has_warned()) {
    std::cerr
        << "h5stream: '" << printable(command[0])
        << "' never loaded the connector, so nothing that it wrote had steps or crash safety. Either it did "
           "not get to use HDF5, or its HDF5 is older than 1.12 or cannot load plugins, or it dropped "
           "HDF5_VOL_CONNECTOR from its environment.\n";
  }
  return recover_all(paths) || *status != 0 ? *status : W_EXITCODE(kFailure, 0);
}

}  // namespace

int run(const std::vector<std::string>& command, const std::optional<std::string>& step_on) {
  if (step_on) ::setenv("VOL_STREAM_STEP_ON", step_on->c_str(), 1);
  // A bad setting is reported before the program starts.
  connector::Settings::resolve({.version = H5VL_STREAM_CONFIG_VERSION});
  return end_like(supervise(command));
}

}  // namespace volstream::cli
// NOLINTEND(concurrency-mt-unsafe)
