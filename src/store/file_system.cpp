#include "store/file_system.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "base/process.hpp"

namespace volstream::store {
namespace {

constexpr std::int64_t kNanosPerSecond = 1'000'000'000;
// From this size on, allocating a write's blocks in one call costs less than it saves.
constexpr std::size_t kMinAllocatedBytes = 256 << 10;

class PosixFile final : public File {
 public:
  PosixFile(Fd fd, std::string path) : fd_(std::move(fd)), path_(std::move(path)) {}

  std::size_t read(std::uint64_t offset, MutableSpan out) override { return fd_.read_at(offset, out, path_); }

  void write(std::uint64_t offset, ByteSpan bytes) override {
    if (bytes.size() >= kMinAllocatedBytes) allocate(Range::at(offset, bytes.size()));
    fd_.write_at(offset, bytes, path_);
  }

  // One large write gets large pages in the page cache, which many small ones would not.
  void prepare(Range range) override {
    static std::array<std::byte, 1 << 20> zeros;  // never written, so it takes no memory
    if (allocate(range))
      std::ignore =
          ::pwrite(fd_.get(), zeros.data(), std::min(range.size(), zeros.size()), off_t(range.begin));
  }

  void zero(Range range) override {
    range.end = std::min(range.end, status().size);
    if (range.empty()) return;
    const int punch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    if (::fallocate(fd_.get(), punch, off_t(range.begin), off_t(range.size())) == 0) return;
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
    checked_call([&] { return ::ftruncate(fd_.get(), off_t(size)); }, "cannot resize '", path_, "'");
  }

  void extend(std::uint64_t size) override {
    if (size > status().size) ::fallocate(fd_.get(), 0, off_t(size - 1), 1);
  }

  void sync() override {
    checked_call([&] { return ::fdatasync(fd_.get()); }, "cannot sync '", path_, "'");
  }

  FileStatus status() override {
    const struct stat info = stat();
    return {.size = static_cast<std::uint64_t>(info.st_size),
            .modified_ns =
                static_cast<std::uint64_t>(info.st_mtim.tv_sec * kNanosPerSecond + info.st_mtim.tv_nsec),
            .device = info.st_dev,
            .inode = info.st_ino};
  }

  Permissions permissions() override {
    const struct stat info = stat();
    return {.mode = info.st_mode & 0666U, .owner = info.st_uid, .group = info.st_gid};
  }

  void backdate() override {
    const auto earlier = static_cast<std::int64_t>(status().modified_ns) - 1;
    const std::array<timespec, 2> times{
        {{0, UTIME_OMIT}, {earlier / kNanosPerSecond, earlier % kNanosPerSecond}}};
    ::futimens(fd_.get(), times.data());  // only the file's owner may
  }

  void lock_as_hdf5(bool exclusive) override {
    // HDF5 too goes on where the filesystem has no such lock.
    if (::flock(fd_.get(), (exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB) != 0 && errno != ENOSYS) {
      fail_system(errno, "unable to lock file '", path_, "'");
    }
  }

  bool claim() override { return fd_.try_lock(path_); }
  bool is_claimed() override { return fd_.is_locked(); }

 private:
  // Left to itself, ext4 reserves space one block at a time, which is a third of the cost of a write. Other
  // filesystems are left alone: on a network the call is a round trip.
  bool allocate(Range range) {
    struct statfs system{};
    return ::fstatfs(fd_.get(), &system) == 0 && system.f_type == EXT4_SUPER_MAGIC &&
           ::fallocate(fd_.get(), FALLOC_FL_KEEP_SIZE, off_t(range.begin), off_t(range.size())) == 0;
  }

  [[nodiscard]] struct stat stat() const {
    struct stat info{};
    checked_call([&] { return ::fstat(fd_.get(), &info); }, "cannot stat '", path_, "'");
    return info;
  }

  Fd fd_;
  std::string path_;
};

Fd open_folder(const std::string& path) {
  const auto open = [&] { return ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); };
  return Fd(checked_call(open, "cannot open the folder '", path, "'"));
}

class PosixFileSystem final : public FileSystem {
 public:
  std::unique_ptr<File> open(const std::string& path, Access access, const Permissions* like) override {
    const auto open_writable = [&](int flags) {
      const mode_t mode = like != nullptr ? 0600 : 0666;
      return Fd::parent_only([&] { return ::open(path.c_str(), flags | O_RDWR | O_CLOEXEC, mode); });
    };
    Fd fd;
    if (access == Access::kRead) {
      fd = Fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    } else if (access != Access::kCreateNew) {
      fd = open_writable(0);
    }
    if (!fd && (access == Access::kCreateNew || errno == ENOENT)) {
      if (access == Access::kRead || access == Access::kWrite) return nullptr;
      fd = open_writable(access == Access::kCreateNew ? O_CREAT | O_EXCL : O_CREAT);
      if (fd && like != nullptr) give_permissions(fd.get(), *like);
    }
    if (!fd && errno == ENOTDIR && access == Access::kRead) return nullptr;
    if (!fd) fail_system(errno, "unable to open file: name = '", path, "'");
    return std::make_unique<PosixFile>(std::move(fd), path);
  }

  void remove(const std::string& path) override {
    if (::remove(path.c_str()) != 0 && errno != ENOENT) fail_system(errno, "cannot remove '", path, "'");
  }

  void rename(const std::string& from, const std::string& to) override {
    checked_call([&] { return ::rename(from.c_str(), to.c_str()); }, "cannot rename '", from, "'");
  }

  void make_folder(const std::string& path, const Permissions& like) override {
    Permissions searchable = like;
    searchable.mode |= 0700U | (like.mode & 0044U) >> 2U;
    if (::mkdir(path.c_str(), 0700) == 0) {
      give_permissions(open_folder(path).get(), searchable);
      return;
    }
    if (errno != EEXIST) fail_system(errno, "cannot create the folder '", path, "'");
    // One that exists only loses permissions, and only its owner can take them away.
    struct stat status{};
    if (::lstat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return;
    const mode_t excess = status.st_mode & 0077U & ~searchable.mode;
    if (excess != 0) ::chmod(path.c_str(), status.st_mode & 07777U & ~excess);
  }

  void sync_folder(const std::string& path) override {
    const Fd folder = open_folder(path);
    checked_call([&] { return ::fsync(folder.get()); }, "cannot sync the folder '", path, "'");
  }

  std::vector<std::string> list(const std::string& path) override {
    std::error_code error;
    std::vector<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(path, error)) {
      names.push_back(entry.path().filename());
    }
    if (error && error.value() != ENOENT) fail_system(error.value(), "cannot list '", path, "'");
    return names;
  }
};

}  // namespace

FileSystem& posix_file_system() {
  static auto* const instance = new PosixFileSystem;  // outlives HDF5's exit handler
  return *instance;
}

}  // namespace volstream::store
