#include "driver/sharing.hpp"

#include <fcntl.h>

#include <ranges>

#include "driver/superblock.hpp"

namespace volstream::driver {
namespace {

std::vector<std::weak_ptr<Medium>>& offered_media() {
  static auto* const media = new std::vector<std::weak_ptr<Medium>>;  // outlives HDF5's exit handler
  return *media;
}

bool is_file_of(const Medium& medium, const std::optional<struct stat>& status) {
  return status && medium.identity.inode == status->st_ino && medium.identity.device == status->st_dev;
}

}  // namespace

std::shared_ptr<PlainMedium> PlainMedium::open(const std::string& name, store::Access access) {
  // The real path outlasts a change of folder, but may lead through one that cannot be searched.
  std::string path = real_path(name);
  if (!Paths().allows(path, F_OK)) path = name;
  auto file = store::posix_file_system().open(path, access, nullptr);
  if (!file) fail_system(ENOENT, "unable to open file: name = '", name, "'");
  const store::FileStatus identity = file->status();
  auto medium = std::make_shared<PlainMedium>(std::move(file));
  medium->identity = identity;
  medium->path = std::move(path);
  offer(medium);
  return medium;
}

void PlainMedium::keep_time_if_unchanged() {
  const auto status = Paths().stat(path);
  if (!status || !Paths().allows(store::journal_path(path), F_OK)) return;
  watches_ = true;
  on_last_close = [this, modified = status->st_mtim] {
    if (!watches_ || !is_as_found_ || !leads_to(path, *this)) return;
    const std::array<timespec, 2> times{{{0, UTIME_OMIT}, modified}};
    Paths().at(path,
               [&](int folder, const char* name) { return ::utimensat(folder, name, times.data(), 0); });
  };
}

void PlainMedium::write(std::uint64_t address, ByteSpan bytes) {
  if (watches_ && found_.bytes.empty()) {
    found_ = {.offset = address, .bytes = Bytes(bytes.size())};
    file_->read_padded(address, found_.bytes);
  }
  watches_ = watches_ && found_.range() == Range::at(address, bytes.size());
  is_as_found_ = watches_ && std::ranges::equal(bytes, found_.bytes);
  file_->write(address, bytes);
}

void PlainMedium::resize(std::uint64_t size) {
  watches_ = false;
  file_->resize(size);
}

bool leads_to(const std::string& name, const Medium& medium) {
  return is_file_of(medium, Paths().stat(name));
}

void offer(const std::shared_ptr<Medium>& medium) {
  std::erase_if(offered_media(),
                [&](const auto& offered) { return offered.expired() || offered.lock() == medium; });
  offered_media().push_back(medium);
}

std::shared_ptr<Medium> find_offered(const std::string& name, bool writable) {
  const auto status = Paths().stat(name);
  for (const auto& offered : offered_media() | std::views::reverse) {
    auto medium = offered.lock();
    if (medium && medium->handles > 0 && is_file_of(*medium, status) && medium->serves(writable))
      return medium;
  }
  return nullptr;
}

std::unique_ptr<store::Snapshot> open_newest_commit(const std::string& path) try {
  auto snapshot = store::Snapshot::open(path, store_options(), store::Snapshot::Identity::kQuick);
  if (snapshot) snapshot->seek_newest();
  return snapshot;
} catch (const Error& error) {
  // If the file needs its journal, its mark refuses it.
  if (error.error_number() != EACCES) throw;
  return nullptr;
}

std::shared_ptr<Medium> open_linked_file(const std::string& name, bool writable, bool follows_swmr) {
  if (auto medium = find_offered(name, writable)) return medium;
  // HDF5 refreshes such a file by itself, which would never move a snapshot on.
  if (auto snapshot = writable ? nullptr : open_newest_commit(real_path(name));
      snapshot && !(follows_swmr && snapshot->head().writes_through() &&
                    snapshot->writer_state() == store::WriterState::kLive))
    return std::make_shared<SnapshotMedium>(std::move(snapshot));
  auto medium = PlainMedium::open(name, writable ? store::Access::kWrite : store::Access::kRead);
  if (writable) medium->keep_time_if_unchanged();
  return medium;
}

}  // namespace volstream::driver
