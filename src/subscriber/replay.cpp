#include "subscriber/replay.hpp"

#include "subscriber/strided.hpp"

namespace volstream::subscriber {
namespace {

constexpr std::size_t kMaxBatchSteps = 8192;
constexpr std::size_t kMaxBatchBytes = 4 << 20;

bool only_adds_and_writes(const store::Commit& commit) {
  return commit.is_step && !manifest::heading_of(commit.manifest).reshaped;
}

}  // namespace

Bytes full_manifest(const std::shared_ptr<store::View>& snapshot, std::uint64_t step, h5::TypeCache& types) {
  const ByteSpan manifest = snapshot->seek_step(step);
  const manifest::Heading heading = manifest::heading_of(manifest);
  if (!heading.is_whole_file) return {manifest.begin(), manifest.end()};
  const h5::Quiet quiet;
  return h5::manifest_of_everything(h5::read_schema(driver::SnapshotFile(snapshot).id(), types),
                                    heading.wall_time_ns, {});
}

Replay::Replay(std::unique_ptr<store::Snapshot> snapshot, h5::TypeCache& types)
    : types_(types),
      newest_(std::move(snapshot)),
      at_batch_end_(newest_->sibling()),
      at_step_(newest_->sibling()) {}

bool Replay::is_current() try {
  first_step();
  return !is_replaced(newest_->file(), newest_->folder().file_path());
} catch (const Error& error) {
  if (error.fault() != Fault::kForeign && error.fault() != Fault::kNotFound) throw;
  return false;
}

bool Replay::begins_with(std::uint64_t id) {
  if (first_step() > 0 || steps() == 0) return false;
  const manifest::Heading heading = manifest::heading_of(newest_->seek_step(0));
  return heading.is_whole_file && id_of_plain_file(heading.wall_time_ns) == id;
}

std::uint64_t Replay::steps() {
  newest_->seek_newest();
  return newest_->state().steps;
}

h5::Schema Replay::schema() {
  newest_->seek_newest();
  const h5::Quiet quiet;
  return h5::read_schema(driver::SnapshotFile(newest_).id(), types_);
}

void Replay::load_batch(std::uint64_t step) {
  batch_end_.reset();
  batch_ = {};
  manifests_.clear();
  manifest_ends_.clear();
  writes_.clear();
  const auto add = [&](ByteSpan manifest) {
    manifests_.insert(manifests_.end(), manifest.begin(), manifest.end());
    manifest_ends_.push_back(manifests_.size());
  };
  add(full_manifest(at_batch_end_, step, types_));
  while (manifest_ends_.size() < kMaxBatchSteps && manifests_.size() < kMaxBatchBytes) {
    const store::Commit* commit = at_batch_end_->peek();
    if (commit == nullptr || !only_adds_and_writes(*commit)) break;
    commit = at_batch_end_->next();
    if (commit == nullptr) break;
    add(commit->manifest);
  }
  batch_ = Range::at(step, manifest_ends_.size());
}

ByteSpan Replay::manifest_of(std::uint64_t step) const {
  const std::size_t index = step - batch_.begin;
  return slice(ByteSpan(manifests_), 0, {index == 0 ? 0 : manifest_ends_[index - 1], manifest_ends_[index]});
}

ByteSpan Replay::seek(std::uint64_t step) {
  this_step_.reset();
  at_step_is_placed_ = false;
  if (step < batch_.begin || step >= batch_.end) load_batch(step);
  step_ = step;
  return manifest_of(step);
}

Replay::OpenStep& Replay::batch_end() {
  if (!batch_end_) {
    const h5::Quiet quiet;
    batch_end_.emplace(at_batch_end_, types_);
  }
  return *batch_end_;
}

store::Snapshot& Replay::bytes_of_step() {
  if (!at_step_is_placed_) at_step_->seek_step(step_);
  at_step_is_placed_ = true;
  return *at_step_;
}

const Replay::Writes& Replay::writes_of(const manifest::Variable& variable) {
  if (writes_.empty()) {
    manifest::Manifest manifest;
    for (std::uint64_t step = batch_.begin; step < batch_.end; ++step) {
      std::array<std::byte, 4096> stack;  // NOLINT(*-member-init)
      std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
      Decoder in(manifest_of(step));
      manifest.decode(in, memory);
      for (const manifest::Write& write : manifest.writes) {
        for (const std::string_view path : manifest.variables[write.variable].paths) {
          auto found = writes_.find(path);
          Writes& writes = (found != writes_.end() ? found : writes_.emplace(path, Writes{}).first)->second;
          if (std::exchange(writes.last_step, step) != step) writes.earlier_rows = writes.rows;
          const Range rows = write.region.rank == 0 ? Range{0, 1} : write.region.bounds(0);
          writes.only_appends &= rows.begin >= writes.earlier_rows;
          writes.rows = std::max(writes.rows, rows.end);
        }
      }
    }
  }
  const auto found = writes_.find(variable.paths.front());
  if (found == writes_.end()) Decoder::malformed();
  return found->second;
}

const h5::TypePointer& Replay::type_of(const manifest::Variable& variable) {
  return batch_end().objects.find(variable).type;
}

const std::byte* Replay::read(const manifest::Variable& variable, const Region& region, StepMemory& memory) {
  const StoredObject& object = batch_end().objects.find(variable);
  const bool is_plain =
      object.storage.is_plain() && !object.type->has_pointers() && object.type->type_class() != H5T_REFERENCE;
  if (is_plain && object.address != HADDR_UNDEF && region.is_regular() && region.rank == object.dims.size()) {
    h5::RegionBuffer whole;
    const Placement place = Placement::of(region, whole.whole(object.dims));
    if (place.is_contiguous(region.count()) && region.is_within(object.dims)) {
      const MutableSpan values = memory.bytes(manifest::times(region.elements(), object.type->size()));
      bytes_of_step().read(object.address + place.offset * object.type->size(), values);
      return values.data();
    }
  }

  if (!is_plain) return as_of_step(variable).read(region, memory);
  struct Redirect {
    driver::SnapshotMedium& medium;
    ~Redirect() { medium.read_raw_from(nullptr); }
  } const redirect{batch_end().file.medium()};
  redirect.medium.read_raw_from(is_left_alone(variable) ? at_batch_end_.get() : &bytes_of_step());
  return object.read(region, memory);
}

std::optional<FilteredChunk> Replay::read_chunk(const manifest::Variable& variable, const Region& region,
                                                StepMemory& memory) {
  if (!batch_end().objects.find(variable).is_filtered_chunk(region)) return std::nullopt;
  return as_of_step(variable).read_chunk(region, memory);
}

// A lossy filter changes a chunk's earlier rows too, and a virtual dataset changes with its sources.
bool Replay::is_left_alone(const manifest::Variable& variable) {
  const h5::Storage& storage = batch_end().objects.find(variable).storage;
  const Writes& writes = writes_of(variable);
  return step_ + 1 == batch_.end ||
         (!storage.elsewhere && (writes.last_step == step_ || (writes.only_appends && !storage.lossy)));
}

const StoredObject& Replay::as_of_step(const manifest::Variable& variable) {
  if (is_left_alone(variable)) return batch_end().objects.find(variable);
  if (!this_step_) {
    const h5::Quiet quiet;
    bytes_of_step();
    this_step_.emplace(at_step_, types_);
  }
  return this_step_->objects.find(variable);
}

}  // namespace volstream::subscriber
