#include "connector/names.hpp"

#include "hdf5/schema.hpp"

namespace volstream::connector {
namespace {

constexpr std::size_t kMaxKnownGroups = 10'000;

std::string parent_of(const std::string& path) {
  return path.substr(0, std::max<std::size_t>(path.rfind('/'), 1));
}

void add_candidate(Named& named, const std::string& path) {
  const auto place = std::ranges::lower_bound(named.paths, path);
  if (!path.empty() && (place == named.paths.end() || *place != path)) named.paths.insert(place, path);
}

}  // namespace

NamedPointer& Names::entry(std::uint64_t address) {
  trim_unused(by_address_, trim_at_);
  NamedPointer& named = by_address_[address];
  if (!named) named = std::make_shared<Named>(Named{.address = address});
  return named;
}

NamedPointer Names::of(const Under& root, const Under& object, std::uint64_t address) {
  NamedPointer named = entry(address);
  if (is_resolved(*named)) return named;
  // Asking for the path of an object that has no link would search the whole file.
  if (object.info().rc == 0) {
    named->paths.clear();
    named->epoch = epoch_;
  } else {
    add_candidate(*named, object.path());
    check_candidates(root, *named);
  }
  return named;
}

NamedPointer Names::created_in(const Named& group, std::string_view name, std::uint64_t address) {
  if (!is_resolved(group) || group.paths.size() != 1) return nullptr;
  std::string path = group.paths[0] == "/" ? "" : group.paths[0];
  const NamedPointer& named = entry(address);
  named->paths.push_back(std::move(path.append("/").append(name)));
  named->epoch = epoch_;
  return named;
}

void Names::forget(std::uint64_t address) {
  if (const auto node = by_address_.extract(address)) {
    node.mapped()->deleted = true;
    node.mapped()->paths.clear();
    node.mapped()->epoch = 0;
  }
}

void Names::links_changed(const Under& root, const std::string& path) {
  ++epoch_;
  only_paths_.clear();
  if (path.empty()) return;
  if (const auto info = root.info_at(root.at(path.c_str())))
    add_candidate(*entry(h5::address_of(info->token)), path);
}

bool Names::is_only_path(const Under& root, const std::string& group) {
  if (only_paths_.size() > kMaxKnownGroups) only_paths_.clear();
  std::vector<std::string> checked;
  for (std::string path = group; path != "/" && !only_paths_.contains(path); path = parent_of(path)) {
    const auto info = root.is_hard_link(path.c_str()) ? root.info_at(root.at(path.c_str())) : std::nullopt;
    if (!info || info->rc != 1) return false;
    checked.push_back(path);
  }
  only_paths_.insert(checked.begin(), checked.end());
  return true;
}

bool Names::check_candidates(const Under& root, Named& named) {
  std::size_t links = 0;
  std::erase_if(named.paths, [&](const std::string& path) {
    const bool is_direct =
        path == "/" || (root.is_hard_link(path.c_str()) && is_only_path(root, parent_of(path)));
    const auto info = is_direct ? root.info_at(root.at(path.c_str())) : std::nullopt;
    if (!info || h5::address_of(info->token) != named.address) return true;
    links = info->rc;
    return false;
  });
  if (named.deleted || (links > 0 && links == named.paths.size())) named.epoch = epoch_;
  return is_resolved(named);
}

void Names::resolve(const Under& root, std::span<Named* const> objects, const std::function<h5::Id()>& open) {
  std::unordered_map<std::uint64_t, Named*> unknown;
  for (Named* named : objects) {
    if (!is_resolved(*named) && !check_candidates(root, *named)) unknown[named->address] = named;
  }
  if (unknown.empty()) return;
  // The walk is paid for, so it serves every object that is known.
  for (const auto& [address, named] : by_address_) {
    if (!is_resolved(*named)) unknown.emplace(address, named.get());
  }
  for (const auto& [address, named] : unknown) named->paths.clear();
  h5::walk(open(), "/", [&](const std::string& path, const H5O_info2_t& info) {
    if (const auto found = unknown.find(h5::address_of(info.token)); found != unknown.end())
      add_candidate(*found->second, path);
  });
  for (const auto& [address, named] : unknown) named->epoch = epoch_;
}

void Names::clear() {
  ++epoch_;
  by_address_.clear();
  only_paths_.clear();
}

}  // namespace volstream::connector
