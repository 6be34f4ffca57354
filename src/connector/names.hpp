// The paths that lead to the objects a writer changes. An object may have several, or none, and they may
// change between a write and the end of its step.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <unordered_map>

#include "connector/under.hpp"

namespace volstream::connector {

struct Named {
  std::uint64_t address = 0;
  std::vector<std::string> paths;  // sorted; only candidates while `epoch` is not the current one
  std::uint64_t epoch = 0;
  bool deleted = false;
};

using NamedPointer = std::shared_ptr<Named>;

// Erases what only the map holds, once it has grown enough for that to be cheap on average.
template <class Map>
void trim_unused(Map& map, std::size_t& threshold) {
  constexpr std::size_t kAlwaysKept = 20'000;
  if (map.size() < std::max(threshold, kAlwaysKept)) return;
  std::erase_if(map, [](const auto& entry) { return entry.second.use_count() == 1; });
  threshold = 2 * map.size();
}

class Names {
 public:
  // `root` is the file's root group.
  NamedPointer of(const Under& root, const Under& object, std::uint64_t address);
  // For an object that was just made as a member of `group`. Null unless its one path follows from that.
  NamedPointer created_in(const Named& group, std::string_view name, std::uint64_t address);

  // Whatever was known about an address belongs to a deleted object.
  void forget(std::uint64_t address);
  // A hard link was made, moved or deleted. If it was made or moved, `path` is where it now is.
  void links_changed(const Under& root, const std::string& path);

  [[nodiscard]] std::uint64_t epoch() const { return epoch_; }
  [[nodiscard]] bool is_resolved(const Named& named) const { return named.epoch == epoch_; }

  // Checks the candidates, and only if they do not account for every link walks the file, which `open` opens.
  void resolve(const Under& root, std::span<Named* const> objects, const std::function<h5::Id()>& open);

  void clear();

 private:
  NamedPointer& entry(std::uint64_t address);
  bool check_candidates(const Under& root, Named& named);
  // Whether `group` and those above it each have just this path.
  bool is_only_path(const Under& root, const std::string& group);

  std::uint64_t epoch_ = 1;
  std::unordered_map<std::uint64_t, NamedPointer> by_address_;
  std::size_t trim_at_ = 0;
  std::set<std::string> only_paths_;
};

}  // namespace volstream::connector
