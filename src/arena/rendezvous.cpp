#include "arena/rendezvous.hpp"

#include <fcntl.h>

#include <array>

#include "arena/layout.hpp"

namespace volstream::arena {

std::string rendezvous_path(const std::string& file_path) { return file_path + ".vsgroup"; }

std::optional<Address> find_writer(const std::string& file_path) {
  const std::string path = rendezvous_path(file_path);
  const Fd fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!fd || !fd.is_locked() || ::fstat(fd.get(), &status) != 0) return std::nullopt;

  std::array<std::byte, 1024> buffer{};
  const std::string text(text_of(std::span(buffer).first(fd.read_at(0, buffer, path))));
  Address address{.stored = true, .socket = {}, .user = status.st_uid};
  if (!text.ends_with('\n')) return address;
  std::istringstream lines(text);
  for (std::string key, value; lines >> key >> value;) {
    if (key == "store") address.stored = value != "none";
    if (key == "socket") address.socket = value;
  }
  return address;
}

Rendezvous::Rendezvous(const std::string& file_path) : path_(rendezvous_path(file_path)) {
  for (;;) {
    fd_ = Fd::parent_only(
        [&] { return ::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666); });
    if (!fd_)
      fail_system(errno, "unable to open file: name = '", file_path, "': cannot create '", path_, "'");
    if (!fd_.try_lock(path_)) {
      fail_system(EAGAIN, "unable to lock file '", file_path, "': another writer has it open");
    }
    struct stat status{};
    checked_call([&] { return ::fstat(fd_.get(), &status); }, "cannot stat '", path_, "'");
    if (status.st_nlink == 0) continue;  // the writer before us removed it after we had opened it
    if (status.st_size == 0) return;
    // A dead writer's file has that writer's address, and perhaps its owner.
    checked_call([&] { return ::unlink(path_.c_str()); }, "cannot replace '", path_, "'");
  }
}

Rendezvous::~Rendezvous() { ::unlink(path_.c_str()); }

void Rendezvous::announce(const std::string& socket, const std::optional<Permissions>& file) {
  if (file)
    give_permissions(fd_.get(), {.mode = file->mode & 0644U, .owner = ::geteuid(), .group = file->group});
  const std::string text =
      concat("vol-stream ", kProtocolVersion, "\nstore ", file ? "file" : "none", "\nsocket ", socket, "\n");
  fd_.write_at(0, bytes_of(text), path_);
}

}  // namespace volstream::arena
