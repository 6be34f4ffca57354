#include "store/file_system.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <array>

#include "store/preparer.hpp"

namespace volstream::store {
namespace {

constexpr std::int64_t kNanosPerSecond = 1'000'000'000;
// From this size on, allocating a write's blocks in one call costs less than it saves.
constexpr std::size_t kMinAllocatedBytes = 256 << 10;

class PosixFile final : public File {
 public:
  explicit PosixFile(std::unique_ptr<HeldFile> file) : file_(std::move(file)), preparer_(*file_) {}

  std::size_t read(std::uint64_t offset, MutableSpan out) override {
    return file_->fd()->read_at(offset, out, file_->path());
  }

  void write(std::uint64_t offset, ByteSpan bytes) override {
    const Range range = Range::at(offset, bytes.size());
    if (bytes.size() >= kMinAllocatedBytes && !preparer_.was_asked_past(offset) && !is_reserved(range))
      allocate(range, FALLOC_FL_KEEP_SIZE);
    file_->fd()->write_at(offset, bytes, file_->path());
  }

  // The space is not allocated, which could mean waiting for a busy disk.
  void prepare(Range range, std::uint64_t room) override try {
    if (!is_on_ext4()) return;
    if (status().size < range.end && room <= file_size_limit()) resize_to(room);
    preparer_.request(range);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the writes just cost more
  }

  void reserve(Range range) override {
    if (range.end > file_size_limit() || !allocate(range, 0)) return;
    if (reserved_end_.exchange(range.end) != range.begin) reserved_begin_ = range.begin;
  }

  // One large write gets larger pages than many small ones would.
  void pad(Range range) override {
    static std::array<std::byte, 1 << 20> zeros;  // never written, so it takes no memory
    if (!is_reserved(range)) return;
    std::ignore =
        ::pwrite(file_->fd()->get(), zeros.data(), std::min(range.size(), zeros.size()), off_t(range.begin));
  }

  void zero(Range range) override {
    range.end = std::min(range.end, status().size);
    if (range.empty()) return;
    const int punch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    if (::fallocate(file_->fd()->get(), punch, off_t(range.begin), off_t(range.size())) == 0) return;
    // Not every filesystem punches holes, and a full one may refuse to split an extent. Rewriting only the
    // bytes that are set needs no space.
    Bytes block(4096);
    for (std::uint64_t at = range.begin; at < range.end;) {
      const auto part = std::span(block).first(std::min(block.size() - at % block.size(), range.end - at));
      read_padded(at, part);
      if (std::ranges::any_of(part, [](std::byte byte) { return byte != std::byte{0}; })) {
        zero_bytes(part);
        write(at, part);
      }
      at += part.size();
    }
  }

  void resize(std::uint64_t size) override {
    preparer_.cancel();
    reserved_end_ = 0;
    resize_to(size);
  }

  void extend(std::uint64_t size) override {
    if (size > status().size) ::fallocate(file_->fd()->get(), 0, off_t(size - 1), 1);
  }

  // The kernel reports a lost write to only one sync of an open file, whichever thread makes it.
  void sync() override {
    const std::scoped_lock lock(sync_mutex_);
    if (sync_error_ == 0 && TEMP_FAILURE_RETRY(::fdatasync(file_->fd()->get())) != 0) sync_error_ = errno;
    if (sync_error_ != 0) fail_system(sync_error_, "cannot sync '", file_->path(), "'");
  }

  FileStatus status() override {
    const struct stat info = stat();
    return {.size = static_cast<std::uint64_t>(info.st_size),
            .modified_ns =
                static_cast<std::uint64_t>(info.st_mtim.tv_sec * kNanosPerSecond + info.st_mtim.tv_nsec),
            .device = info.st_dev,
            .inode = info.st_ino,
            .is_deleted = info.st_nlink == 0};
  }

  Permissions permissions() override {
    const struct stat info = stat();
    return {.mode = info.st_mode & 0666U, .owner = info.st_uid, .group = info.st_gid};
  }

  void backdate() override {
    preparer_.cancel();
    const auto earlier = static_cast<std::int64_t>(status().modified_ns) - 1;
    const std::array<timespec, 2> times{
        {{0, UTIME_OMIT}, {earlier / kNanosPerSecond, earlier % kNanosPerSecond}}};
    ::futimens(file_->fd()->get(), times.data());  // only the file's owner may
  }

  void lock_as_hdf5(bool exclusive) override {
    // HDF5 too goes on where the filesystem has no such lock.
    if (::flock(file_->fd()->get(), (exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB) != 0 && errno != ENOSYS) {
      fail_system(errno, "unable to lock file '", file_->path(), "'");
    }
  }

  void unlock_as_hdf5() override { ::flock(file_->fd()->get(), LOCK_UN); }
  bool claim() override { return file_->try_lock(); }
  bool is_claimed() override { return file_->is_locked(); }
  bool share() override { return file_->try_lock_shared(); }

 private:
  // Other filesystems are not known to gain by the hints, and on a network each is a round trip.
  [[nodiscard]] bool is_on_ext4() const {
    struct statfs system{};
    return ::fstatfs(file_->fd()->get(), &system) == 0 && system.f_type == EXT4_SUPER_MAGIC;
  }

  // Left to itself, ext4 reserves space one block at a time, which is a third of the cost of a write.
  bool allocate(Range range, int mode) {
    return is_on_ext4() &&
           ::fallocate(file_->fd()->get(), mode, off_t(range.begin), off_t(range.size())) == 0;
  }

  [[nodiscard]] bool is_reserved(Range range) const {
    return range.begin >= reserved_begin_ && range.end <= reserved_end_;
  }

  void resize_to(std::uint64_t size) {
    checked_call([&] { return ::ftruncate(file_->fd()->get(), off_t(size)); }, "cannot resize '",
                 file_->path(), "'");
  }

  [[nodiscard]] struct stat stat() const {
    struct stat info{};
    checked_call([&] { return ::fstat(file_->fd()->get(), &info); }, "cannot stat '", file_->path(), "'");
    return info;
  }

  std::unique_ptr<HeldFile> file_;
  Preparer preparer_;
  std::atomic<std::uint64_t> reserved_begin_ = 0;
  std::atomic<std::uint64_t> reserved_end_ = 0;
  std::mutex sync_mutex_;
  int sync_error_ = 0;
};

class PosixFileSystem : public FileSystem {
 public:
  explicit PosixFileSystem(Paths paths = {}) : paths_(std::move(paths)) {}

  std::unique_ptr<File> open(const std::string& path, Access access, const Permissions* like) override {
    const auto open_with = [&](int flags) {
      return like != nullptr ? HeldFile::open(paths_, path, flags, 0600, HeldFile::Descriptor::kSpare)
                             : HeldFile::open(paths_, path, flags, 0666, HeldFile::Descriptor::kKept);
    };
    auto file =
        access == Access::kCreateNew ? nullptr : open_with(access == Access::kRead ? O_RDONLY : O_RDWR);
    if (!file && (access == Access::kCreateNew || errno == ENOENT)) {
      if (access == Access::kRead || access == Access::kWrite) return nullptr;
      file = open_with(O_RDWR | O_CREAT | (access == Access::kCreateNew ? O_EXCL : 0));
      if (file && like != nullptr) give_permissions(file->fd()->get(), *like);
    }
    if (!file && errno == ENOTDIR && access == Access::kRead) return nullptr;
    if (!file) fail_system(errno, "unable to open file: name = '", path, "'");
    return std::make_unique<PosixFile>(std::move(file));
  }

  void remove(const std::string& path) override {
    if (paths_.remove(path) == 0 || errno == ENOENT) return;
    const int error_number = errno;
    // An empty folder that has to stay, since the one above it is read-only, does no harm.
    if (const auto status = paths_.stat(path); !status || !S_ISDIR(status->st_mode))
      fail_system(error_number, "cannot remove '", path, "'");
  }

  void rename(const std::string& from, const std::string& to) override {
    const auto rename_from = [&](int old_folder, const char* old_name) {
      return paths_.at(
          to, [&](int folder, const char* name) { return ::renameat(old_folder, old_name, folder, name); });
    };
    checked_call([&] { return paths_.at(from, rename_from); }, "cannot rename '", from, "'");
  }

  void make_folder(const std::string& path, const Permissions& like) override {
    Permissions searchable = like;
    searchable.mode |= 0700U | (like.mode & 0044U) >> 2U;
    if (paths_.at(path, [](int folder, const char* name) { return ::mkdirat(folder, name, 0700); }) == 0) {
      give_permissions(open_folder(path).get(), searchable);
      return;
    }
    if (errno != EEXIST) fail_system(errno, "cannot create the folder '", path, "'");
    // One that exists only loses permissions, and only its owner can take them away.
    const Fd folder(paths_.open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
    struct stat status{};
    if (::fstat(folder.get(), &status) != 0) return;
    const mode_t excess = status.st_mode & 0077U & ~searchable.mode;
    if (excess != 0) ::fchmod(folder.get(), status.st_mode & 07777U & ~excess);
  }

  void sync_folder(const std::string& path) override {
    // A drop box may be written to but not listed, and then cannot be opened to be synced.
    if (!paths_.allows(path, R_OK) && errno == EACCES) return;
    const Fd folder = open_folder(path);
    // Some filesystems have no such operation.
    checked_call([&] { return ::fsync(folder.get()) == 0 || errno == EINVAL ? 0 : -1; },
                 "cannot sync the folder '", path, "'");
  }

  std::vector<std::string> list(const std::string& path) override {
    dirent** entries = nullptr;
    const int count = paths_.at(path, [&](int folder, const char* name) {
      return ::scandirat(folder, name, &entries, nullptr, nullptr);
    });
    if (count < 0 && errno != ENOENT) fail_system(errno, "cannot list '", path, "'");
    std::vector<std::string> names;
    // NOLINTBEGIN(*-no-malloc, *-multi-level-implicit-pointer-conversion)
    for (dirent* entry : std::span(entries, std::size_t(std::max(count, 0)))) {
      if (const std::string name = &entry->d_name[0]; name != "." && name != "..") names.push_back(name);
      std::free(entry);
    }
    std::free(entries);
    // NOLINTEND(*-no-malloc, *-multi-level-implicit-pointer-conversion)
    return names;
  }

 protected:
  // 0 if there is no such file.
  [[nodiscard]] ino_t inode_of(const std::string& path) const {
    const auto status = paths_.stat(path);
    return status ? status->st_ino : 0;
  }

 private:
  [[nodiscard]] Fd open_folder(const std::string& path) const {
    const auto open = [&] { return paths_.open(path, O_RDONLY | O_DIRECTORY); };
    return Fd(checked_call(open, "cannot open the folder '", path, "'"));
  }

  Paths paths_;
};

// The writer holds files in its journal's folder, so no other folder can get that inode.
class WriterFileSystem final : public PosixFileSystem {
 public:
  using PosixFileSystem::PosixFileSystem;

  std::unique_ptr<File> open(const std::string& path, Access access, const Permissions* like) override {
    if (access != Access::kRead && !is_ours(path))
      fail_system(ENOENT, "the journal '", journal_, "' was deleted or moved while it was being written");
    return PosixFileSystem::open(path, access, like);
  }

  void remove(const std::string& path) override {
    if (is_ours(path)) PosixFileSystem::remove(path);
  }

  void make_folder(const std::string& path, const Permissions& like) override {
    PosixFileSystem::make_folder(path, like);
    journal_ = path;
    inode_ = inode_of(path);
  }

 private:
  [[nodiscard]] bool is_ours(const std::string& path) const {
    return journal_.empty() || !path.starts_with(journal_) || inode_of(journal_) == inode_;
  }

  std::string journal_;
  ino_t inode_ = 0;
};

}  // namespace

FileSystem& posix_file_system() {
  static auto* const instance = new PosixFileSystem;  // outlives HDF5's exit handler
  return *instance;
}

std::unique_ptr<FileSystem> writer_file_system(Paths paths) {
  return std::make_unique<WriterFileSystem>(std::move(paths));
}

}  // namespace volstream::store
