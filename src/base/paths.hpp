// Paths of any length, and the names of what is kept beside a file.
#pragma once

#include <sys/stat.h>

#include <memory>
#include <optional>

#include "base/process.hpp"

namespace volstream {

// Makes system calls on paths. The kernel takes none longer than PATH_MAX, which a file's journal can pass
// when the file does not, so a longer one is walked in pieces.
class Paths {
 public:
  Paths() = default;
  // Paths in the folder of `file` go on leading there even if that folder is renamed. Holds a descriptor.
  static Paths anchored_beside(const std::string& file);

  // Calls `call(folder, name)`, which stands for one of the *at calls. These return -1 and set errno.
  int at(const std::string& path, const std::function<int(int folder, const char* name)>& call) const;
  [[nodiscard]] int open(const std::string& path, int flags, mode_t mode = 0) const;
  int remove(const std::string& path) const;  // NOLINT(*-nodiscard)
  // By the effective user, for R_OK, W_OK, X_OK or F_OK.
  [[nodiscard]] bool allows(const std::string& path, int access) const;
  [[nodiscard]] std::optional<struct stat> stat(const std::string& path) const;

 private:
  std::string prefix_;  // ends with a slash
  std::shared_ptr<const Fd> anchor_;
};

// An absolute path with no symbolic link in it, as far as it can be followed. The file need not exist.
std::string real_path(const std::string& path);

// From now on Paths::open, in the whole process, fails with EACCES unless the real path of what it has opened
// is one of these, or is under one that ends with a slash. Call it before any other thread opens a file.
void confine_paths(std::vector<std::string> allowed);
bool paths_are_confined();

// With its last slash.
inline std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

// `path` and `suffix`. If that makes too long a name, its end gives way to a hash of it.
std::string path_beside(const std::string& path, std::string_view suffix);

}  // namespace volstream
