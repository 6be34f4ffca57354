#include "old_hdf5.hpp"

#include <filesystem>
#include <fstream>
#include <iostream>
#include <vector>

#include "api/hdf5_version.h"
#include "base/error.hpp"
#include "terminal.hpp"

namespace volstream::cli {
namespace {

namespace fs = std::filesystem;

// The process may end at any time, and is then taken to have none.
std::vector<pid_t> children_of(const fs::path& process) {
  std::vector<pid_t> children;
  std::error_code ended;
  for (fs::directory_iterator task(process / "task", ended), end; task != end; task.increment(ended)) {
    std::ifstream list(task->path() / "children");
    for (pid_t child = 0; list >> child;) children.push_back(child);
  }
  return children;
}

}  // namespace

void OldHdf5Watch::look_into(const std::string& file, const std::string& program) {
  if (!files_seen_.insert(file).second) return;
  const hdf5_version version = hdf5_version_in(file.c_str());
  if (hdf5_is_too_old(version) == 0) return;
  has_warned_ = true;
  std::cerr << concat(
      "h5stream: '", printable(program), "' is running WITHOUT steps or crash safety. It uses HDF5 ",
      version.major, '.', version.minor, '.', version.release,
      file == program ? ", linked into it statically" : " in '" + printable(file) + "'",
      ", which is too old to load a connector. Use a build of it that links vol-stream's libhdf5.\n");
}

void OldHdf5Watch::look(pid_t process) {
  const fs::path folder = fs::path("/proc") / std::to_string(process);
  std::error_code ended;
  const std::string program = fs::read_symlink(folder / "exe", ended);
  // Reading a process's map holds up its own changes to it, so a writer is left alone.
  if (!ended && !under_connector_.contains(process)) {
    std::set<std::string> files{program};
    std::ifstream map(folder / "maps");
    for (std::string line; std::getline(map, line);) {
      if (line.find(" r-xp ") == std::string::npos || line.find('/') == std::string::npos) continue;
      const std::string name = line.substr(line.rfind('/') + 1);
      if (name.starts_with("libhdf5")) files.insert(line.substr(line.find('/')));
      if (name.starts_with("libvol_stream_plugin")) under_connector_.insert(process);
    }
    for (const std::string& file : files) look_into(file, program);
  }
  for (const pid_t child : children_of(folder)) look(child);
}

}  // namespace volstream::cli
