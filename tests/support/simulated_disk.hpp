// An in-memory file system that knows what has been synced, and so what a power cut could leave.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <random>

#include "store/file_system.hpp"

namespace volstream::testing {

class SimulatedDisk final : public store::FileSystem {
 public:
  enum class Call : std::uint8_t { kWrite, kResize, kCreate, kRemove, kSync };

  // Runs before every call that changes the disk. It may throw, to fail the call; a write that fails is half
  // done. It may also call after_kill() or after_power_cut().
  std::function<void(Call call, const std::string& path)> before_call;
  // Syncs for which this returns true do nothing.
  std::function<bool(const std::string& path)> ignore_sync;

  // A copy with everything that was written.
  [[nodiscard]] std::unique_ptr<SimulatedDisk> after_kill() const;
  // A copy in which each change since the last sync of its file or folder has been kept, dropped, torn at
  // sectors or garbled, in any order. A write inside one sector of existing bytes is kept or dropped whole,
  // and bytes that no write covered stay as they were.
  [[nodiscard]] std::unique_ptr<SimulatedDisk> after_power_cut(std::mt19937_64& random) const;

  [[nodiscard]] Bytes contents(const std::string& path) const;
  void set_contents(const std::string& path, const Bytes& bytes);
  [[nodiscard]] std::vector<std::string> paths() const;

  std::unique_ptr<store::File> open(const std::string& path, store::Access access,
                                    const Permissions* like) override;
  void remove(const std::string& path) override;
  void rename(const std::string& from, const std::string& to) override;
  void make_folder(const std::string& path, const Permissions& like) override;
  void sync_folder(const std::string& path) override;
  std::vector<std::string> list(const std::string& path) override;

 private:
  struct Node;
  class OpenFile;
  using Entries = std::map<std::string, std::shared_ptr<Node>>;

  void announce(Call call, const std::string& path) const;
  void add_synced(const std::string& path, const Node& like, Bytes bytes);

  mutable std::recursive_mutex mutex_;
  Entries entries_;
  Entries synced_entries_;
  std::uint64_t clock_ = 1;
};

}  // namespace volstream::testing
