#include "connector/position.hpp"

#include "driver/superblock.hpp"

namespace volstream::connector {

Position::Position(std::unique_ptr<store::View> snapshot) {
  if (!snapshot) return;
  current_ = std::make_shared<Generation>(Generation{.snapshot = std::move(snapshot), .medium = nullptr});
  current_->medium = std::make_shared<driver::SnapshotMedium>(current_->snapshot);
}

std::shared_ptr<Position> Position::shared(std::unique_ptr<store::View> snapshot) {
  static auto* const others = new std::vector<std::weak_ptr<Generation>>;  // outlives HDF5's exit handler
  auto position = std::make_shared<Position>(std::move(snapshot));
  if (!position->current_) return position;
  const auto place = [](const Generation& at) {
    return std::tuple(at.snapshot->id(), at.snapshot->state().commits, at.medium->identity.device,
                      at.medium->identity.inode);
  };
  std::erase_if(*others, [](const auto& other) { return other.expired(); });
  for (const auto& other : *others) {
    auto generation = other.lock();
    if (!generation->medium || place(*generation) != place(*position->current_)) continue;
    position->current_ = std::move(generation);
    return position;
  }
  others->push_back(position->current_);
  return position;
}

std::shared_ptr<Position> Position::twin() const {
  auto twin = std::make_shared<Position>(nullptr);
  twin->current_ = current_;
  twin->step_ = step_;
  return twin;
}

store::View& Position::spare(const OpenFile& file) {
  // A twin may still stand at the old one.
  if (!spare_ || spare_.use_count() > 1) {
    const std::string& path = file.recipe()->path;
    std::shared_ptr snapshot =
        current_ ? current_->snapshot->twin()
                 : store::Snapshot::open(path, driver::store_options(), store::Snapshot::Identity::kThorough);
    if (!snapshot) fail(Fault::kNotFound, "'", path, "' has no steps");
    spare_ = std::make_shared<Generation>(Generation{.snapshot = std::move(snapshot), .medium = nullptr});
  }
  if (spare_->medium) std::exchange(spare_->medium, nullptr)->retire();
  return *spare_->snapshot;
}

void Position::enter_spare(OpenFile& file) {
  if (current_ && current_->snapshot->state().commits == spare_->snapshot->state().commits) return;
  file.check_movable();
  spare_->medium = std::make_shared<driver::SnapshotMedium>(spare_->snapshot);
  file.leave();
  file.enter(spare_->medium);
  std::swap(current_, spare_);
}

void Position::seek(OpenFile& file, std::uint64_t step) {
  store::View& snapshot = spare(file);
  if (step == H5F_STEP_LATEST) {
    snapshot.seek_newest();
    if (snapshot.state().steps == 0) fail(Fault::kNotFound, "'", file.recipe()->path, "' has no steps yet");
    step = snapshot.state().steps - 1;
  } else {
    snapshot.seek_step(step);
  }
  enter_spare(file);
  step_ = step;
  status_ = H5F_STEP_READING;
}

bool Position::begin_next(OpenFile& file) {
  store::View& snapshot = spare(file);
  const std::uint64_t step = step_ ? *step_ + 1 : snapshot.first_step();
  const auto reaches_step = [&] {
    snapshot.seek_before_step(step);
    while (snapshot.state().steps <= step && snapshot.next() != nullptr) {
    }
    return snapshot.state().steps > step;
  };
  // A writer may commit a last step just before it goes.
  if (!reaches_step()) {
    const bool gone = snapshot.writer_state() != store::WriterState::kLive;
    if (!gone || !reaches_step()) {
      status_ = gone ? H5F_STEP_EOS : H5F_STEP_NOT_IN_STEP;
      return false;
    }
  }
  enter_spare(file);
  step_ = step;
  status_ = H5F_STEP_READING;
  return true;
}

void Position::end_step(const OpenFile& file) {
  if (status_ != H5F_STEP_READING)
    fail(Fault::kState, "'", file.recipe()->path, "' has no open step to end; call H5Fbegin_step first");
  status_ = H5F_STEP_NOT_IN_STEP;
}

void Position::refresh(OpenFile& file) {
  if (file.iterations > 0) return;  // an iteration must see one step
  spare(file).seek_newest();
  enter_spare(file);
  const std::uint64_t steps = current_->snapshot->state().steps;
  step_ = steps == 0 ? std::nullopt : std::optional(steps - 1);
}

std::uint64_t Position::step_count(const OpenFile& file) {
  if (current_) return current_->snapshot->state().steps;
  spare(file).seek_newest();
  return spare_->snapshot->state().steps;
}

const std::map<std::uint64_t, std::uint64_t>& Position::logical_steps(const OpenFile& file) {
  if (!logical_scan_) logical_scan_ = spare(file).twin();
  const std::uint64_t first = logical_scan_->first_step();
  std::erase_if(logical_steps_, [&](const auto& entry) { return first > 0 && entry.second < first; });
  logical_scan_->seek_before_step(std::max(first, logical_scanned_));
  manifest::Manifest heading;
  while (const store::Commit* commit = logical_scan_->next()) {
    const std::uint64_t steps = logical_scan_->state().steps;
    if (!commit->is_step || steps <= first) continue;
    std::array<std::byte, 256> stack;  // NOLINT(*-member-init)
    std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
    Decoder in(commit->manifest);
    heading.decode_heading(in, memory);
    for (const std::uint64_t id : heading.logical_ids)
      logical_steps_.insert_or_assign(logical_steps_.end(), id, steps - 1);
    logical_scanned_ = steps;
  }
  return logical_steps_;
}

void Position::seek_logical(OpenFile& file, std::uint64_t logical_id) {
  const auto& steps = logical_steps(file);
  const auto found = steps.find(logical_id);
  if (found == steps.end())
    fail(Fault::kNotFound, "no step of '", file.recipe()->path, "' has the logical id ", logical_id);
  seek(file, found->second);
}

}  // namespace volstream::connector
