#include "subscriber/group.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>

#include "arena/rendezvous.hpp"
#include "base/deadline.hpp"
#include "store/records.hpp"

namespace volstream::subscriber {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFolder = "/dev/shm";
constexpr std::size_t kMaxLedgers = 4096;
constexpr std::size_t kMaxClaims = 1024;
constexpr off_t kTurnByte = 0;
constexpr off_t kMemberByte = 1;
constexpr off_t kFirstClaimByte = 2;

struct Heading {
  std::array<char, PATH_MAX> path;
  std::uint64_t stream;
  Group::Front front;
};

bool set_lock(const Fd& fd, off_t byte, short type) {
  struct flock lock{.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  if (::fcntl(fd.get(), F_OFD_SETLK, &lock) == 0) return true;
  if (errno != EAGAIN && errno != EACCES) fail_system(errno, "cannot lock a group's ledger");
  return false;
}

void await_lock(const Fd& fd, off_t byte, short type) {
  const auto taken = [&] { return set_lock(fd, byte, type); };
  if (!taken() && !spin_until(taken)) poll_until(Deadline::never(), taken);
}

struct stat status_of(const Fd& fd) {
  struct stat status{};
  checked_call([&] { return ::fstat(fd.get(), &status); }, "cannot stat a group's ledger");
  return status;
}

// The 2 is the version of the layout.
std::string name_prefix() { return concat("vol-stream-group-2-", ::geteuid(), "-"); }

// Removes the ledgers that have no member and whose stream has gone, or has been made anew as `current`.
// Returns how many others there are.
std::size_t sweep(const Heading& current) {
  std::size_t kept = 0;
  for (const auto& entry : fs::directory_iterator(kFolder)) {
    if (!entry.path().filename().string().starts_with(name_prefix())) continue;
    const Fd fd =
        Fd::parent_only([&] { return ::open(entry.path().c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW); });
    if (!fd || status_of(fd).st_uid != ::geteuid()) continue;
    Heading heading{};
    const bool unused = set_lock(fd, kMemberByte, F_WRLCK);
    (void)fd.read_at(0, std::as_writable_bytes(std::span(&heading, 1)), entry.path());
    heading.path.back() = '\0';
    const std::string path = heading.path.data();
    const bool gone = !Paths().stat(path) && errno == ENOENT && !Paths().stat(arena::rendezvous_path(path));
    const bool replaced = heading.path == current.path && heading.stream != current.stream;
    if (unused && (gone || replaced) && status_of(fd).st_nlink > 0) {
      ::unlink(entry.path().c_str());
    } else {
      ++kept;
    }
  }
  return kept;
}

Fd open_as_member(const std::string& file) {
  for (;;) {
    Fd fd = Fd::parent_only(
        [&] { return ::open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600); });
    if (!fd) fail_system(errno, "cannot open the group's ledger '", file, "'");
    if (status_of(fd).st_uid != ::geteuid())
      fail_system(EPERM, "the group's ledger '", file, "' belongs to another user");
    await_lock(fd, kMemberByte, F_RDLCK);
    if (status_of(fd).st_nlink > 0) return fd;
  }
}

}  // namespace

std::uint64_t this_thread_id() {
  static const std::uint64_t host = random_id();
  static std::atomic<std::uint64_t> threads = 0;
  thread_local const std::uint64_t number = ++threads;
  return host + (std::uint64_t(::getpid()) << 32U) + number;
}

// Keeps other members out, and reads the ledger.
class Group::Turn {
 public:
  explicit Turn(Group& group) : fd_(group.fd_) {
    await_lock(fd_, kTurnByte, F_WRLCK);
    std::array<std::byte, sizeof(Front) + kMaxClaims * sizeof(Claim)> bytes;  // NOLINT(*-member-init)
    const std::size_t size = fd_.read_at(offsetof(Heading, front), bytes, group.file_);
    is_new = size < sizeof(Front);
    if (is_new) return;
    group.front_ = load<Front>(bytes.data());
    group.claims_.resize((size - sizeof(Front)) / sizeof(Claim));
    for (const std::byte* at = &bytes[sizeof(Front)]; Claim& claim : group.claims_)
      claim = load<Claim>(std::exchange(at, at + sizeof(Claim)));
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    struct flock lock{.l_type = F_UNLCK, .l_whence = SEEK_SET, .l_start = kTurnByte, .l_len = 1};
    ::fcntl(fd_.get(), F_OFD_SETLK, &lock);
  }

  bool is_new = false;

 private:
  const Fd& fd_;
};

Group::Group(const std::string& path, std::uint64_t stream, const std::string& name, const Start& start)
    : stream_(stream),
      file_(concat(kFolder, "/", name_prefix(), std::hex, store::record_checksum(bytes_of(name), stream), "-",
                   store::record_checksum(bytes_of(path), 0))),
      fd_(open_as_member(file_)) {
  const Turn turn(*this);
  if (!turn.is_new) {
    std::uint64_t oldest = front_.fresh;
    for (const Claim& claim : claims_) oldest = std::min(oldest, claim.tag - 1);
    start(oldest);
    return;
  }
  Heading heading{.path = {}, .stream = stream, .front = {}};
  path.copy(heading.path.data(), heading.path.size() - 1);
  if (sweep(heading) > kMaxLedgers) {
    ::unlink(file_.c_str());
    fail(Fault::kUnsupported, "this user already has ", kMaxLedgers,
         " groups on this host, which is the limit; ", "remove the finished ones from ", kFolder, "/",
         name_prefix(), "*");
  }
  heading.front.fresh = start(std::nullopt);
  fd_.write_at(0, std::as_bytes(std::span(&heading, 1)), file_);
}

bool Group::is_left(std::size_t index) const {
  if (claims_[index].tag == 0 || index == own_) return false;
  struct flock lock{
      .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = kFirstClaimByte + off_t(index), .l_len = 1};
  checked_call([&] { return ::fcntl(fd_.get(), F_OFD_GETLK, &lock); }, "cannot test a lock on '", file_, "'");
  return lock.l_type == F_UNLCK;
}

Group::Offer Group::look(std::uint64_t thread) {
  const Turn turn(*this);
  Offer offer{.step = front_.fresh, .oldest = front_.fresh, .fresh = front_.fresh, .untold = front_.untold};
  for (std::size_t index = 0; index < claims_.size(); ++index) {
    const Claim& claim = claims_[index];
    if (claim.tag == 0) continue;
    offer.oldest = std::min(offer.oldest, claim.tag - 1);
    if (is_left(index)) {
      offer.step = std::min(offer.step, claim.tag - 1);
      offer.was_left = true;
    } else if (index != own_ && claim.thread != thread) {
      offer.may_change = true;
    }
  }
  return offer;
}

std::optional<std::uint64_t> Group::claim(const Offer& offer, std::uint64_t step, std::uint64_t thread) {
  const Turn turn(*this);
  if (!offer.was_left && front_.fresh != offer.step) return std::nullopt;
  const std::uint64_t wanted = offer.was_left ? step + 1 : 0;
  for (std::size_t index = 0; index < claims_.size() + (offer.was_left ? 0 : 1); ++index) {
    if (index < claims_.size() && claims_[index].tag != wanted) continue;
    if (index == kMaxClaims)
      fail(Fault::kUnsupported, "the group already has ", kMaxClaims,
           " unfinished steps, which is the limit");
    if (!set_lock(fd_, kFirstClaimByte + off_t(index), F_WRLCK)) continue;
    own_ = index;
    const std::uint64_t missed =
        offer.was_left ? claims_[index].missed : front_.untold + (step - front_.fresh);
    // In this order, a death between the two loses nothing.
    write_claim(index, {.tag = step + 1, .thread = thread, .missed = missed});
    if (step >= front_.fresh) write_front({.fresh = step + 1});
    return missed;
  }
  return std::nullopt;
}

void Group::skip_to(std::uint64_t step) {
  const Turn turn(*this);
  const std::size_t own = own_.value();
  const std::uint64_t fresh = std::max(step, front_.fresh);
  write_front(
      {.fresh = fresh, .untold = front_.untold + claims_.at(own).missed + 1 + (fresh - front_.fresh)});
  write_claim(own, {});
  leave();
}

void Group::finish() {
  if (!own_) return;
  const Turn turn(*this);
  write_claim(*own_, {});
  leave();
}

void Group::leave() {
  if (const auto index = std::exchange(own_, std::nullopt))
    set_lock(fd_, kFirstClaimByte + off_t(*index), F_UNLCK);
}

void Group::write_front(Front front) const {
  fd_.write_at(offsetof(Heading, front), std::as_bytes(std::span(&front, 1)), file_);
}

void Group::write_claim(std::size_t index, Claim claim) const {
  fd_.write_at(sizeof(Heading) + index * sizeof(Claim), std::as_bytes(std::span(&claim, 1)), file_);
}

}  // namespace volstream::subscriber
