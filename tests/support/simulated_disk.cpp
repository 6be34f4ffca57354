#include "support/simulated_disk.hpp"

#include <filesystem>

namespace volstream::testing {
namespace {

constexpr std::uint64_t kSector = 512;

std::string parent_of(const std::string& path) { return std::filesystem::path(path).parent_path(); }

void put(Bytes& file, std::uint64_t offset, ByteSpan bytes) {
  if (bytes.empty()) return;
  if (file.size() < offset + bytes.size()) file.resize(offset + bytes.size());
  copy_bytes(&file[offset], bytes);
}

}  // namespace

struct SimulatedDisk::Node {
  struct Change {
    std::uint64_t offset;  // for a resize, the new size
    Bytes bytes;
    bool resizes;
    bool grows = false;
  };

  bool is_folder = false;
  bool claimed = false;
  std::uint64_t inode = 0;
  std::uint64_t modified = 0;
  Bytes current;
  Bytes synced;
  std::vector<Change> unsynced;

  [[nodiscard]] Bytes after_power_cut(std::mt19937_64& random) const {
    Bytes result = synced;
    std::vector<const Change*> order;
    order.reserve(unsynced.size());
    for (const Change& change : unsynced) order.push_back(&change);
    const std::uint64_t lost_of_eight = std::array<std::uint64_t, 4>{0, 1, 4, 8}.at(random() % 4);
    const auto lost = [&] { return random() % 8 < lost_of_eight; };
    if (lost()) std::ranges::shuffle(order, random);
    for (const Change* change : order) {
      if (change->resizes && !lost()) result.resize(change->offset);
      if (change->grows && !lost()) result.resize(std::max(result.size(), change->offset));
      const Range range = Range::at(change->offset, change->bytes.size());
      const bool atomic = range.size() <= kSector - range.begin % kSector;
      const bool troubled = lost();
      for (std::uint64_t at = range.begin; at < range.end; at += kSector - at % kSector) {
        const ByteSpan meant =
            slice(ByteSpan(change->bytes), range.begin, range & Range::at(at, kSector - at % kSector));
        Bytes piece(meant.begin(), meant.end());
        if (troubled && (atomic || random() % 2 == 0)) continue;
        if (troubled && random() % 4 == 0) std::ranges::generate(piece, [&] { return std::byte(random()); });
        put(result, at, piece);
      }
    }
    return result;
  }
};

class SimulatedDisk::OpenFile final : public store::File {
 public:
  OpenFile(SimulatedDisk& disk, std::shared_ptr<Node> node, std::string path)
      : disk_(disk), node_(std::move(node)), path_(std::move(path)) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() override {
    const std::scoped_lock lock(disk_.mutex_);
    if (claimed_) node_->claimed = false;
  }

  std::size_t read(std::uint64_t offset, MutableSpan out) override {
    const std::scoped_lock lock(disk_.mutex_);
    const Range part = Range::at(offset, out.size()) & Range{0, node_->current.size()};
    if (!part.empty()) copy_bytes(out.data(), slice(ByteSpan(node_->current), 0, part));
    return part.size();
  }

  void write(std::uint64_t offset, ByteSpan bytes) override {
    const std::scoped_lock lock(disk_.mutex_);
    try {
      disk_.announce(Call::kWrite, path_);
    } catch (const Error&) {
      const std::uint64_t middle = (offset + bytes.size() / 2) / kSector * kSector;
      if (middle > offset) record(offset, bytes.first(middle - offset));
      throw;
    }
    record(offset, bytes);
  }

  void zero(Range range) override {
    const std::scoped_lock lock(disk_.mutex_);
    range.end = std::min<std::uint64_t>(range.end, node_->current.size());
    if (range.empty()) return;
    disk_.announce(Call::kResize, path_);
    record(range.begin, Bytes(range.size()));
  }

  void resize(std::uint64_t size) override {
    const std::scoped_lock lock(disk_.mutex_);
    disk_.announce(Call::kResize, path_);
    node_->current.resize(size);
    node_->unsynced.push_back({.offset = size, .bytes = {}, .resizes = true});
    node_->modified = ++disk_.clock_;
  }

  void extend(std::uint64_t size) override {
    const std::scoped_lock lock(disk_.mutex_);
    if (size > node_->current.size()) record(size - 1, Bytes(1));
  }

  void prepare(Range range, std::uint64_t room) override {
    const std::scoped_lock lock(disk_.mutex_);
    if (node_->current.size() >= range.end) return;
    node_->current.resize(room);
    node_->unsynced.push_back({.offset = room, .bytes = {}, .resizes = false, .grows = true});
    node_->modified = ++disk_.clock_;
  }

  void reserve(Range range) override { prepare(range, range.end); }

  void pad(Range range) override {
    const std::scoped_lock lock(disk_.mutex_);
    record(range.begin, Bytes(range.size()));
  }

  void sync() override {
    const std::scoped_lock lock(disk_.mutex_);
    disk_.announce(Call::kSync, path_);
    if (disk_.ignore_sync && disk_.ignore_sync(path_)) return;
    node_->synced = node_->current;
    node_->unsynced.clear();
  }

  store::FileStatus status() override {
    const std::scoped_lock lock(disk_.mutex_);
    return {
        .size = node_->current.size(), .modified_ns = node_->modified, .device = 1, .inode = node_->inode};
  }

  Permissions permissions() override { return {}; }
  void backdate() override {}
  void lock_as_hdf5(bool /*exclusive*/) override {}

  bool claim() override {
    const std::scoped_lock lock(disk_.mutex_);
    claimed_ = claimed_ || !std::exchange(node_->claimed, true);
    return claimed_;
  }

  bool is_claimed() override {
    const std::scoped_lock lock(disk_.mutex_);
    return node_->claimed;
  }

 private:
  void record(std::uint64_t offset, ByteSpan bytes) {
    put(node_->current, offset, bytes);
    node_->unsynced.push_back({.offset = offset, .bytes = {bytes.begin(), bytes.end()}, .resizes = false});
    node_->modified = ++disk_.clock_;
  }

  SimulatedDisk& disk_;
  std::shared_ptr<Node> node_;
  std::string path_;
  bool claimed_ = false;
};

void SimulatedDisk::announce(Call call, const std::string& path) const {
  if (before_call) before_call(call, path);
}

void SimulatedDisk::add_synced(const std::string& path, const Node& like, Bytes bytes) {
  auto node = std::make_shared<Node>();
  node->is_folder = like.is_folder;
  node->inode = like.inode;
  node->modified = like.modified;
  node->synced = node->current = std::move(bytes);
  synced_entries_[path] = entries_[path] = node;
}

std::unique_ptr<SimulatedDisk> SimulatedDisk::after_kill() const {
  const std::scoped_lock lock(mutex_);
  auto copy = std::make_unique<SimulatedDisk>();
  copy->clock_ = clock_;
  std::map<const Node*, std::shared_ptr<Node>> copies;
  const auto copy_of = [&](const Node& node) {
    auto& twin = copies[&node];
    if (!twin) twin = std::make_shared<Node>(node);
    twin->claimed = false;
    return twin;
  };
  for (const auto& [path, node] : entries_) copy->entries_[path] = copy_of(*node);
  for (const auto& [path, node] : synced_entries_) copy->synced_entries_[path] = copy_of(*node);
  return copy;
}

std::unique_ptr<SimulatedDisk> SimulatedDisk::after_power_cut(std::mt19937_64& random) const {
  const std::scoped_lock lock(mutex_);
  auto copy = std::make_unique<SimulatedDisk>();
  copy->clock_ = clock_;
  Entries either = entries_;
  either.insert(synced_entries_.begin(), synced_entries_.end());
  for (const auto& [path, ignored] : either) {
    const Entries& chosen = random() % 2 == 0 ? entries_ : synced_entries_;
    const bool has_folder = parent_of(path) == "/" || copy->entries_.contains(parent_of(path));
    if (const auto found = chosen.find(path); found != chosen.end() && has_folder) {
      copy->add_synced(path, *found->second, found->second->after_power_cut(random));
    }
  }
  return copy;
}

Bytes SimulatedDisk::contents(const std::string& path) const {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(path);
  return found == entries_.end() ? Bytes{} : found->second->current;
}

void SimulatedDisk::set_contents(const std::string& path, const Bytes& bytes) {
  const auto file = open(path, store::Access::kCreate, nullptr);
  file->resize(0);
  file->write(0, bytes);
  file->sync();
  sync_folder(parent_of(path));
}

std::vector<std::string> SimulatedDisk::paths() const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> paths;
  for (const auto& [path, node] : entries_) {
    if (!node->is_folder) paths.push_back(path);
  }
  return paths;
}

std::unique_ptr<store::File> SimulatedDisk::open(const std::string& path, store::Access access,
                                                 const Permissions* /*like*/) {
  const std::scoped_lock lock(mutex_);
  if (entries_.contains(path)) {
    if (access == store::Access::kCreateNew) fail_system(EEXIST, "cannot create ", path);
  } else {
    if (access == store::Access::kRead || access == store::Access::kWrite) return nullptr;
    if (parent_of(path) != "/" && !entries_.contains(parent_of(path)))
      fail_system(ENOENT, "no folder for ", path);
    announce(Call::kCreate, path);
    entries_[path] = std::make_shared<Node>();
    entries_[path]->inode = ++clock_;
  }
  return std::make_unique<OpenFile>(*this, entries_[path], path);
}

void SimulatedDisk::remove(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  if (!entries_.contains(path)) return;
  announce(Call::kRemove, path);
  entries_.erase(path);
}

void SimulatedDisk::rename(const std::string& from, const std::string& to) {
  const std::scoped_lock lock(mutex_);
  for (Entries* entries : {&entries_, &synced_entries_}) {
    Entries renamed;
    for (const auto& [path, node] : *entries) {
      renamed[path == from || parent_of(path) == from ? to + path.substr(from.size()) : path] = node;
    }
    *entries = std::move(renamed);
  }
}

void SimulatedDisk::make_folder(const std::string& path, const Permissions& /*like*/) {
  const std::scoped_lock lock(mutex_);
  open(path, store::Access::kCreate, nullptr);
  entries_[path]->is_folder = true;
}

void SimulatedDisk::sync_folder(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  announce(Call::kSync, path);
  if (ignore_sync && ignore_sync(path)) return;
  std::erase_if(synced_entries_, [&](const auto& entry) {
    const bool in_removed_folder =
        parent_of(parent_of(entry.first)) == path && parent_of(entry.first) != path &&
        synced_entries_.contains(parent_of(entry.first)) && !entries_.contains(parent_of(entry.first));
    return in_removed_folder;
  });
  std::erase_if(synced_entries_, [&](const auto& entry) { return parent_of(entry.first) == path; });
  for (const auto& [name, node] : entries_) {
    if (parent_of(name) == path) synced_entries_[name] = node;
  }
}

std::vector<std::string> SimulatedDisk::list(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> names;
  for (const auto& [name, node] : entries_) {
    if (parent_of(name) == path) names.push_back(name.substr(path.size() + 1));
  }
  return names;
}

}  // namespace volstream::testing
