#include "base/paths.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <climits>
#include <filesystem>
#include <iomanip>

namespace volstream {
namespace {

constexpr int kFolderFlags = O_PATH | O_DIRECTORY | O_CLOEXEC;

std::optional<std::string> link_target(const std::string& path) {
  std::string target(PATH_MAX, '\0');
  const int length = Paths().at(path, [&](int folder, const char* name) {
    return int(::readlinkat(folder, name, target.data(), PATH_MAX));
  });
  return length < 0 ? std::nullopt : std::optional(target.substr(0, std::size_t(length)));
}

const std::vector<std::string>* confinement = nullptr;

}  // namespace

void confine_paths(std::vector<std::string> allowed) { confinement = new std::vector(std::move(allowed)); }
bool paths_are_confined() { return confinement != nullptr; }

Paths Paths::anchored_beside(const std::string& file) {
  Paths paths;
  if (Fd folder(paths.open(folder_of(file), kFolderFlags)); folder) {
    paths.prefix_ = folder_of(file);
    paths.anchor_ = std::make_shared<Fd>(std::move(folder));
  }
  return paths;
}

int Paths::at(const std::string& path, const std::function<int(int, const char*)>& call) const {
  const bool is_anchored = anchor_ && path.starts_with(prefix_);
  std::size_t begin = is_anchored ? prefix_.size() : 0;
  int folder = is_anchored ? anchor_->get() : AT_FDCWD;
  Fd walked;
  while (path.size() - begin >= PATH_MAX) {
    const std::size_t slash = path.rfind('/', begin + PATH_MAX - 1);
    if (slash == std::string::npos || slash <= begin) break;  // the kernel says that the name is too long
    walked = Fd(::openat(folder, path.substr(begin, slash - begin).c_str(), kFolderFlags));
    if (!walked) return -1;
    folder = walked.get();
    begin = slash + 1;
  }
  return call(folder, begin > 0 && begin == path.size() ? "." : &path[begin]);
}

int Paths::open(const std::string& path, int flags, mode_t mode) const {
  const auto open_with = [&](int wanted) {
    return at(path,
              [&](int folder, const char* name) { return ::openat(folder, name, wanted | O_CLOEXEC, mode); });
  };
  if (confinement == nullptr) return open_with(flags);
  // What is checked is the file that was found, so no link can be changed in between.
  const Fd found(open_with(O_PATH));
  if (!found) return -1;
  const std::string handle = concat("/proc/self/fd/", found.get());
  const auto real = link_target(handle);
  const auto allows_it = [&](const std::string& allowed) {
    // The kernel marks the path of a file that has just been removed.
    return allowed.ends_with('/') ? (*real + '/').starts_with(allowed)
                                  : *real == allowed || *real == allowed + " (deleted)";
  };
  if (real && std::ranges::any_of(*confinement, allows_it)) return ::open(handle.c_str(), flags | O_CLOEXEC);
  errno = EACCES;
  return -1;
}

int Paths::remove(const std::string& path) const {
  return at(path, [](int folder, const char* name) {
    const int result = ::unlinkat(folder, name, 0);
    return result != 0 && errno == EISDIR ? ::unlinkat(folder, name, AT_REMOVEDIR) : result;
  });
}

bool Paths::allows(const std::string& path, int access) const {
  return at(path,
            [&](int folder, const char* name) { return ::faccessat(folder, name, access, AT_EACCESS); }) == 0;
}

std::optional<struct stat> Paths::stat(const std::string& path) const {
  struct stat status{};
  const auto call = [&](int folder, const char* name) { return ::fstatat(folder, name, &status, 0); };
  return at(path, call) == 0 ? std::optional(status) : std::nullopt;
}

// realpath() stops at PATH_MAX, and at a link to a file that does not exist yet.
std::string real_path(const std::string& path) {
  constexpr int kMaxLinks = 40;
  if (path.empty()) fail_system(ENOENT, "unable to open file: name = ''");
  std::error_code error;
  std::string done = path.starts_with('/') ? "" : std::filesystem::current_path(error).string();
  if (error) return path;
  if (done == "/") done.clear();
  std::string rest = path;
  for (int links = 0; !rest.empty();) {
    const std::string name = rest.substr(0, rest.find('/'));
    rest.erase(0, name.size() + 1);
    if (name.empty() || name == ".") continue;
    if (name == ".." && Paths().allows(done + "/..", F_OK)) {
      done.erase(done.empty() ? 0 : done.rfind('/'));
    } else if (const auto target = links < kMaxLinks ? link_target(concat(done, '/', name)) : std::nullopt) {
      ++links;
      if (target->starts_with('/')) done.clear();
      rest.insert(0, *target + '/');
    } else {
      done.append("/").append(name);
    }
  }
  // A last slash says that it is a folder, so no file may be made there.
  return done.empty() || (path.ends_with('/') && !Paths().allows(path, F_OK)) ? done + '/' : done;
}

std::string path_beside(const std::string& path, std::string_view suffix) {
  constexpr std::size_t kHashBytes = 17;
  const std::size_t start = folder_of(path).size();
  if (path.size() - start + suffix.size() <= NAME_MAX) return std::string(path).append(suffix);
  std::uint64_t hash = 0xCBF29CE484222325;  // FNV-1a
  for (const unsigned char byte : path.substr(start)) hash = (hash ^ byte) * 0x100000001B3;
  std::size_t end = start + NAME_MAX - kHashBytes - suffix.size();
  while (end > start && (static_cast<unsigned char>(path[end]) & 0xC0U) == 0x80U)
    --end;  // whole UTF-8 characters
  return concat(path.substr(0, end), '~', std::hex, std::setfill('0'), std::setw(16), hash, suffix);
}

}  // namespace volstream
