// HDF5 before 1.12 has no connectors, and never loads the plugin. It can only be seen from outside.
#pragma once

#include <sys/types.h>

#include <set>
#include <string>

namespace volstream::cli {

class OldHdf5Watch {
 public:
  // Warns of each such HDF5 that `process` or its descendants now have in memory, once.
  void look(pid_t process);
  [[nodiscard]] bool has_warned() const { return has_warned_; }

 private:
  void look_into(const std::string& file, const std::string& program);

  std::set<std::string> files_seen_;
  std::set<pid_t> under_connector_;
  bool has_warned_ = false;
};

}  // namespace volstream::cli
