#include "arena/rendezvous.hpp"

#include <fcntl.h>

#include <array>
#include <charconv>

#include "arena/layout.hpp"

namespace volstream::arena {

std::string rendezvous_path(const std::string& file_path) { return path_beside(file_path, ".vsgroup"); }

std::optional<Address> find_writer(const std::string& file_path) {
  const std::string path = rendezvous_path(file_path);
  const auto file = HeldFile::open({}, path, O_RDONLY | O_NONBLOCK, 0, HeldFile::Descriptor::kKept);
  struct stat status{};
  if (!file || !file->is_locked() || ::fstat(file->fd()->get(), &status) != 0) return std::nullopt;

  std::array<std::byte, 1024> buffer{};
  const std::string text(text_of(std::span(buffer).first(file->fd()->read_at(0, buffer, path))));
  Address address{.stored = true, .socket = {}, .user = status.st_uid};
  if (!text.ends_with('\n')) return address;
  std::istringstream lines(text);
  for (std::string key, value; lines >> key >> value;) {
    if (key == "store") address.stored = value != "none";
    if (key == "socket") address.socket = value;
    if (key == "inode") std::from_chars(value.data(), value.data() + value.size(), address.inode);
  }
  return address;
}

Rendezvous::Rendezvous(const std::string& file_path, Paths paths)
    : paths_(std::move(paths)), path_(rendezvous_path(file_path)) {
  for (;;) {
    file_ = HeldFile::open(paths_, path_, O_RDWR | O_CREAT | O_NOFOLLOW, 0666, HeldFile::Descriptor::kSpare);
    if (!file_)
      fail_system(errno, "unable to open file: name = '", file_path, "': cannot create '", path_, "'");
    if (!file_->try_lock()) {
      fail_system(EAGAIN, "unable to lock file '", file_path, "': another writer has it open");
    }
    const struct stat found = status();
    if (found.st_nlink == 0) continue;  // the writer before us removed it after we had opened it
    if (found.st_size == 0) return;
    // A dead writer's file has that writer's address, and perhaps its owner.
    checked_call([&] { return paths_.remove(path_); }, "cannot replace '", path_, "'");
  }
}

Rendezvous::~Rendezvous() {
  try {
    if (status().st_nlink > 0) paths_.remove(path_);
  } catch (const Error&) {  // NOLINT(*-empty-catch): it has gone, and what is there now is another writer's
  }
}

struct stat Rendezvous::status() const {
  struct stat status{};
  checked_call([&] { return ::fstat(file_->fd()->get(), &status); }, "cannot stat '", path_, "'");
  return status;
}

void Rendezvous::announce(const std::string& socket, const std::optional<Permissions>& file,
                          std::uint64_t inode) {
  const auto fd = file_->fd();
  if (file)
    give_permissions(fd->get(), {.mode = file->mode & 0644U, .owner = ::geteuid(), .group = file->group});
  const std::string text = concat("vol-stream ", kProtocolVersion, "\nstore ", file ? "file" : "none",
                                  "\nsocket ", socket, "\ninode ", inode, "\n");
  fd->write_at(0, bytes_of(text), path_);
}

}  // namespace volstream::arena
