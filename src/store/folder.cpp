#include "store/folder.hpp"

#include <array>
#include <charconv>
#include <filesystem>

#include "store/checksum.hpp"

namespace volstream::store {
namespace {

constexpr std::array kParts{Part::kLog, Part::kLogData, Part::kUndo, Part::kUndoData};
constexpr std::array<const char*, 4> kSuffixes{".log", ".log-data", ".undo", ".undo-data"};
constexpr const char* kLanesSuffix = ".ranks";
constexpr const char* kShownSuffix = ".open";
constexpr std::size_t kNumberDigits = 10;
constexpr std::size_t kMaxOpenDataFiles = 8;

}  // namespace

std::string journal_path(const std::string& file_path) { return path_beside(file_path, ".steps"); }

Folder::Folder(std::string file_path, const Options& options)
    : file_path_(std::move(file_path)), path_(journal_path(file_path_)), options_(options) {}

std::string Folder::path_of(std::uint64_t segment, const char* suffix) const {
  std::string number = std::to_string(segment);
  number.insert(0, kNumberDigits - std::min(kNumberDigits, number.size()), '0');
  return path_ + '/' + number + suffix;
}

std::string Folder::path_of(std::uint64_t segment, Part part) const {
  return path_of(segment, kSuffixes.at(static_cast<std::size_t>(part)));
}

std::string Folder::lane_path(std::uint64_t segment, std::uint64_t lane) const {
  return path_of(segment, kLanesSuffix) + '/' + std::to_string(lane - 1);
}

std::string Folder::data_path(std::uint64_t segment, Part part, std::uint64_t offset) const {
  return lane_of(offset) == 0 ? path_of(segment, part) : lane_path(segment, lane_of(offset));
}

std::string Folder::head_path(unsigned slot) const { return path_ + "/head." + std::to_string(slot); }

std::unique_ptr<File> Folder::open(std::uint64_t segment, Part part, Access access) const {
  return options_.files->open(path_of(segment, part), access, &like_);
}

std::unique_ptr<File> Folder::open_head(unsigned slot, Access access) const {
  return options_.files->open(head_path(slot), access, &like_);
}

std::unique_ptr<File> Folder::open_data(std::uint64_t segment, Part part, std::uint64_t offset,
                                        Access access) const {
  return options_.files->open(data_path(segment, part, offset), access, &like_);
}

void Folder::create_lanes(std::uint64_t segment) const {
  options_.files->make_folder(path_of(segment, kLanesSuffix), like_);
}

std::vector<std::uint64_t> Folder::lanes(std::uint64_t segment) const {
  std::vector<std::uint64_t> found;
  for (const std::string& name : options_.files->list(path_of(segment, kLanesSuffix))) {
    std::uint64_t rank = kMaxLane;
    const char* end = name.data() + name.size();
    if (std::from_chars(name.data(), end, rank).ptr == end && rank < kMaxLane) found.push_back(rank + 1);
  }
  return found;
}

std::uint64_t Folder::lane_bytes(std::uint64_t segment) const {
  std::uint64_t bytes = 0;
  for (const std::uint64_t lane : lanes(segment)) {
    if (const auto file = open_data(segment, Part::kLogData, lane << kLaneShift, Access::kRead))
      bytes += file->status().size;
  }
  return bytes;
}

std::unique_ptr<File> Folder::open_shown(std::uint64_t segment, std::uint64_t lane, Access access) const {
  return options_.files->open(lane_path(segment, lane) + kShownSuffix, access, &like_);
}

void Folder::remove_shown(std::uint64_t segment, std::uint64_t lane) const {
  options_.files->remove(lane_path(segment, lane) + kShownSuffix);
}

void Folder::create() const { options_.files->make_folder(path_, like_); }

void Folder::sync_with(const std::function<void()>& sync) const {
  if (options_.sync == Sync::kOff) return;
  try {
    sync();
  } catch (const Error& error) {
    throw SyncError(error);
  }
}

void Folder::sync(File& file) const {
  sync_with([&] { file.sync(); });
}

void Folder::sync_entries() const {
  sync_with([&] { options_.files->sync_folder(path_); });
}

void Folder::sync_parent() const {
  sync_with([&] { options_.files->sync_folder(std::filesystem::path(path_).parent_path()); });
}

void Folder::sync_lanes(std::uint64_t segment) const {
  if (options_.sync == Sync::kOff) return;
  const std::vector<std::uint64_t> all = lanes(segment);
  for (const std::uint64_t lane : all) {
    if (const auto file = open_data(segment, Part::kLogData, lane << kLaneShift, Access::kWrite)) sync(*file);
  }
  if (!all.empty()) sync_lane_entries(segment);
}

void Folder::sync_lane_entries(std::uint64_t segment) const {
  sync_with([&] { options_.files->sync_folder(path_of(segment, kLanesSuffix)); });
  sync_entries();
}

File& Folder::data_file(const Payload& payload) {
  const std::tuple key{payload.segment, payload.part, lane_of(payload.place.begin)};
  if (const auto found = data_files_.find(key); found != data_files_.end()) return *found->second;
  auto file = open_data(payload.segment, payload.part, payload.place.begin, Access::kRead);
  if (!file) {
    throw MissingFile(concat("this step of '", file_path_, "' is no longer kept: '",
                             data_path(payload.segment, payload.part, payload.place.begin), "' is gone"));
  }
  if (data_files_.size() == kMaxOpenDataFiles) data_files_.erase(data_files_.begin());
  return *(data_files_[key] = std::move(file));
}

void Folder::read(const Payload& payload, std::uint64_t offset, MutableSpan out) {
  if (!payload.stored) {
    copy_bytes(out.data(), std::span(payload.memory).subspan(offset, out.size()));
    return;
  }
  const std::tuple key(payload.segment, payload.part, payload.place.begin, payload.checksum);
  if (payload.verified && blob_key_ == key && blob_.size() == payload.place.size()) {
    return copy_bytes(out.data(), std::span(blob_).subspan(offset, out.size()));
  }
  const bool in_place = payload.verified || out.size() == payload.place.size();
  if (!in_place) {
    blob_key_.reset();
    blob_.resize(payload.place.size());
  }
  const MutableSpan target = in_place ? out : std::span(blob_);
  const std::uint64_t start = offset_in_lane(payload.place.begin);
  if (data_file(payload).read(start + (in_place ? offset : 0), target) != target.size() ||
      (!payload.verified && data_checksum(target) != payload.checksum)) {
    damaged(concat("the data at byte ", start, " of '",
                   data_path(payload.segment, payload.part, payload.place.begin), "' fails its checksum"));
  }
  payload.verified = true;
  if (in_place) return;
  blob_key_ = key;
  copy_bytes(out.data(), target.subspan(offset, out.size()));
}

std::uint64_t Folder::segment_bytes(std::uint64_t segment) const {
  std::uint64_t bytes = lane_bytes(segment);
  for (const Part part : kParts) {
    if (const auto file = open(segment, part, Access::kRead)) bytes += file->status().size;
  }
  return bytes;
}

void Folder::remove_segment(std::uint64_t segment) {
  std::erase_if(data_files_, [&](const auto& open) { return std::get<0>(open.first) == segment; });
  for (const Part part : kParts) options_.files->remove(path_of(segment, part));
  const std::string folder = path_of(segment, kLanesSuffix);
  for (const std::string& name : options_.files->list(folder))
    options_.files->remove(concat(folder, '/', name));
  options_.files->remove(folder);
}

void Folder::remove_segments_outside(Range kept) {
  for (const std::string& name : options_.files->list(path_)) {
    std::uint64_t segment = 0;
    const bool numbered = std::from_chars(name.data(), name.data() + name.size(), segment).ec == std::errc{};
    if (numbered && (segment < kept.begin || segment >= kept.end)) remove_segment(segment);
  }
}

void Folder::remove_all() {
  for (const unsigned slot : {0U, 1U}) options_.files->remove(head_path(slot));
  remove_segments_outside({});
  if (options_.files->list(path_).empty()) options_.files->remove(path_);
}

void Folder::damaged(const std::string& what) const {
  fail(Fault::kDamaged, "the history of '", file_path_, "' is damaged: ", what);
}

}  // namespace volstream::store
