#include "arena/rendezvous.hpp"

#include <fcntl.h>

#include <charconv>
#include <iomanip>

#include "arena/layout.hpp"
#include "base/deadline.hpp"

namespace volstream::arena {
namespace {

constexpr std::size_t kMaxRendezvousBytes = 64 << 20;

// A dead writer's file may be one that only its owner can lock for writing. Of two that come to remove it at
// once, at least one sees the other's lock.
bool remove_abandoned(const Paths& paths, const std::string& path) {
  const auto file =
      HeldFile::open(paths, path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW, 0, HeldFile::Descriptor::kKept);
  struct stat status{};
  return file && file->try_lock_shared() && !file->is_locked() && ::fstat(file->fd()->get(), &status) == 0 &&
         (status.st_nlink == 0 || paths.remove(path) == 0);
}

}  // namespace

std::string rendezvous_path(const std::string& file_path) { return path_beside(file_path, ".vsgroup"); }

std::optional<Address> find_writer(const std::string& file_path) {
  const std::string path = rendezvous_path(file_path);
  const auto file = HeldFile::open({}, path, O_RDONLY | O_NONBLOCK, 0, HeldFile::Descriptor::kKept);
  struct stat status{};
  if (!file || !file->is_locked() || ::fstat(file->fd()->get(), &status) != 0) return std::nullopt;

  Bytes buffer(std::min(std::size_t(status.st_size), kMaxRendezvousBytes));
  const std::string text(text_of(std::span(buffer).first(file->fd()->read_at(0, buffer, path))));
  Address address{.stored = true, .socket = {}, .user = status.st_uid};
  if (!text.ends_with("\nend\n")) return address;
  std::istringstream lines(text);
  lines.imbue(std::locale::classic());
  for (std::string key, value; lines >> key >> std::quoted(value);) {
    const auto read_number = [&](auto& number) {
      std::from_chars(value.data(), value.data() + value.size(), number);
    };
    if (key == "store") address.stored = value != "none";
    if (key == "socket") address.socket = value;
    if (key == "inode") read_number(address.inode);
    if (key == "token") address.token = value;
    if (key == "relay") address.relays.push_back(value);
    if (key != "rank") continue;
    read_number(address.ranks.emplace_back().host);
    lines >> address.ranks.back().socket;
  }
  return address;
}

std::optional<Address> find_started_writer(const std::string& file_path) {
  std::optional<Address> address;
  poll_until(Deadline::after_ms(kStartingWriterMs),
             [&] { return !(address = find_writer(file_path)) || !address->socket.empty(); });
  return address;
}

Rendezvous::Rendezvous(const std::string& file_path, Paths paths, mode_t mode)
    : paths_(std::move(paths)), path_(rendezvous_path(file_path)) {
  for (bool has_replaced = false;; has_replaced = true) {
    file_ = HeldFile::open(paths_, path_, O_RDWR | O_CREAT | O_NOFOLLOW, mode, HeldFile::Descriptor::kSpare);
    if (!file_) {
      const int cause = errno;
      if (cause == EACCES && remove_abandoned(paths_, path_)) continue;
      fail_system(cause, "unable to open file: name = '", file_path, "': cannot create '", path_, "'");
    }
    if (!file_->try_lock()) {
      fail_system(EAGAIN, "unable to lock file '", file_path, "': another writer has it open");
    }
    const struct stat found = status();
    if (found.st_nlink == 0) continue;  // the writer before us removed it after we had opened it
    // Whoever has had an empty one open could read the token later.
    const bool is_own = found.st_uid == ::geteuid() && (found.st_mode & 0777U & ~mode) == 0;
    if (found.st_size == 0 && (is_own || has_replaced)) return;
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

void Rendezvous::announce(const Address& address, const std::optional<Permissions>& file) {
  const auto fd = file_->fd();
  if (file)
    give_permissions(fd->get(), {.mode = file->mode & 0644U, .owner = ::geteuid(), .group = file->group});
  std::string text = concat("vol-stream ", kProtocolVersion, "\nstore ", file ? "file" : "none", "\nsocket ",
                            address.socket, "\ninode ", address.inode, "\n");
  for (const Address::Rank& rank : address.ranks) text += concat("rank ", rank.host, " ", rank.socket, "\n");
  if (!address.relays.empty()) text += concat("token ", address.token, "\n");
  for (const std::string& relay : address.relays) text += concat("relay ", std::quoted(relay), "\n");
  text += "end\n";
  fd->write_at(0, bytes_of(text), path_);
  const Fd copy(::fcntl(fd->get(), F_DUPFD_CLOEXEC, 0));  // NFS sends what was written at any close
}

}  // namespace volstream::arena
