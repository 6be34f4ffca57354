// The steps of a stream, however many processes write it.
#include "connector/stream.hpp"

#include "driver/superblock.hpp"

namespace volstream::connector {

H5F_step_status_t Stream::status() const {
  if (in_step_) return H5F_STEP_IN_STEP;
  return waiting_threads_ > 0 ? H5F_STEP_COMMITTING : H5F_STEP_NOT_IN_STEP;
}

void Stream::throw_failure() const {
  if (origin_.forked())
    fail(Fault::kForked, "'", path_, "' is being written by the parent of this forked process");
  try {
    std::rethrow_exception(first_failure());
  } catch (const Error& error) {
    throw error.with_message(concat(error.what(), "; '", path_, "' takes no more changes until ",
                                    flush_order_ ? "closing it" : "H5Fabort_step",
                                    " takes it back to its last commit"));
  }
}

// Each open of the file flushes only its own datasets' chunk caches.
void Stream::flush_whole(std::span<Opening* const> openings) {
  for (const Opening* opening : openings) opening->root().flush_file();
  flusher_.flushed_file(*medium_);
}

void Stream::resolve_names(std::span<Named* const> objects) {
  variables_.names.resolve(root(), objects, [&] { return open_natively(); });
}

void Stream::list_unresolved() {
  unresolved_.clear();
  for (const VariablePointer& variable : capture_->written()) {
    if (variable->names_epoch != variables_.names.epoch()) unresolved_.push_back(variable->owner.get());
  }
}

void Stream::describe_changes() {
  list_unresolved();
  if (catalog_) catalog_->list_owners(unresolved_);
  const auto is_resolved = [&](const Named* named) { return variables_.names.is_resolved(*named); };
  if (!std::ranges::all_of(unresolved_, is_resolved)) resolve_names(unresolved_);
  if (catalog_) catalog_->commit(variables_, [&] { return open_natively(); });
}

// Readers take a file with no journal for one step, so it keeps that number when a journal begins.
void Stream::commit_found_file() {
  const std::uint64_t wall_time_ns = std::exchange(found_at_ns_, std::nullopt).value();
  try {
    publisher_->begin_step();
    claim_.writer()->commit_step(manifest::encode_whole_file(wall_time_ns));
  } catch (const std::exception&) {
    latch_failure();
    if (claim_.writer()->state().steps == steps_) throw_failure();
  }
  publisher_->publish(wall_time_ns);
  ++steps_;
  check_health();
}

void Stream::commit_image() {
  medium_->commit_image();
  catalog_->forget_resized();
}

void Stream::flush_unnumbered() {
  if (catalog_) describe_changes();
  flush_native();
  if (catalog_) commit_image();
}

void Stream::forget_changes() {
  capture_->clear();
  if (flush_order_) flush_order_->clear();
  changed_ = structure_changed_ = false;
}

void Stream::leave_step() {
  forget_changes();
  in_step_ = false;
  wall_time_ns_ = 0;
  logical_ids_.clear();
}

void Stream::commit_unnumbered(mpi::Call call) {
  check_health();
  if (!has_changed(call)) return;
  store_unnumbered();
  publisher_->abandon();
  forget_changes();
}

void Stream::commit(bool flush) {
  const std::uint64_t wall_time_ns = wall_time_ns_ != 0 ? wall_time_ns_ : wall_time_now_ns();
  // Another file's virtual dataset may have written here.
  if (medium_->is_linked) capture_->reshape();
  store_step(flush, wall_time_ns);
  // A stream with no file is flushed only so that a later abort can come back here, and the catalog can
  // restore extents without that.
  if (flush && structure_changed_ && !is_stored()) commit_image();
  publisher_->publish(wall_time_ns);
  ++steps_;
  leave_step();
  check_health();
}

void Stream::begin_step(h5::Indices logical_ids, std::uint64_t wall_time_ns) {
  if (in_step_)
    fail(Fault::kState, "step ", steps_, " of '", path_, "' is already open; end or abort it first");
  commit_unnumbered(mpi::Call::kBegin);
  if (std::exchange(settings_.rules.enabled, false)) claim_.lift_default_retention();
  found_at_ns_.reset();
  medium_->serves_readers = false;
  advisor_.reset();
  in_step_ = true;
  logical_ids_.assign(logical_ids.begin(), logical_ids.end());
  wall_time_ns_ = wall_time_ns != 0 ? wall_time_ns : wall_time_now_ns();
}

void Stream::commit_step() {
  if (!in_step_) fail(Fault::kState, "'", path_, "' has no open step to end; call H5Fbegin_step first");
  commit(true);
}

void Stream::end_automatic_step() {
  if (!has_changed(mpi::Call::kFlush)) return;
  commit(true);
  if (advisor_ && !advisor_->step_ended()) advisor_.reset();
  wait_for_queue(Deadline::never());
}

void Stream::flushed() {
  if (flush_order_) flush_order_->flushed_file();
  after_flush(true, flush_order_ && flush_order_->due_after());
}

void Stream::flushed_object(const VariablePointer& dataset) {
  if (in_step_ || !changed_) return after_flush(true, false);
  after_flush(flush_order_->flushed(dataset), dataset && dataset == flush_order_->due_after());
}

void Stream::start_swmr() {
  if (claim_.writer() == nullptr || flush_order_) return;
  if (settings_.rules.enabled) end_automatic_step();
  changed_ = true;  // the superblock has
  commit_unnumbered(mpi::Call::kFlush);
  try {
    claim_.writer()->write_through();
  } catch (const std::exception&) {
    latch_failure();
  }
  flush_order_ = std::make_unique<FlushOrder>();
  check_health();
}

void Stream::after_flush(bool may_end_step, bool is_due) {
  check_health();
  if (in_step_) return;
  if (settings_.rules.enabled) {
    if (advisor_) advisor_->flushed();
    // Under another rule, a flush may fall in the middle of a step.
    if (is_due || (settings_.rules.on_flush && may_end_step)) end_automatic_step();
  } else if (may_end_step) {
    commit_unnumbered(mpi::Call::kFlush);
  }
}

void Stream::abort_step() {
  if (origin_.forked()) throw_failure();
  if (flush_order_) {
    fail(Fault::kState, "a step of '", path_,
         "' cannot be aborted in SWMR write mode, since stock readers may have seen it; end it, or close the "
         "file to go back to the last commit");
  }
  if (!in_step_ && !has_failed()) fail(Fault::kState, "'", path_, "' has no open step to abort");
  if (begin_abort()) {
    together([&] {
      for (const Opening* opening : openings_) opening->check_movable();
    });
    try {
      reopen_last_commit();
    } catch (const std::exception&) {
      failure_ = std::current_exception();
      throw;
    }
  }
  publisher_->abandon();
  failure_ = nullptr;
  leave_step();
}

void Stream::reopen_last_commit() {
  // The old generation is flushed into memory first, so that it need not read anything in order to close.
  if (!medium_->is_retired()) {
    medium_->divert();
    const h5::Quiet quiet;
    for (Opening* opening : openings_) opening->leave();
  }
  medium_->retire();
  if (is_stored()) drop_stored_changes();
  use_new_medium();
  if (!is_stored()) clear_write_flags_of_image();
  for (Opening* opening : openings_) opening->enter(medium_);
  close_with_medium();
  file_number_ = root().info().fileno;
  variables_.clear();
  if (catalog_) restore_extents();
}

void Stream::clear_write_flags_of_image() {
  const auto read = [&](std::uint64_t address, MutableSpan out) { medium_->read(address, out, false); };
  if (const auto superblock = driver::closed_superblock(read, medium_->size()))
    medium_->write(superblock->offset, superblock->bytes);
}

void Stream::restore_extents() {
  catalog_->abort();
  for (const auto& [path, dims] : catalog_->resized_extents()) {
    const Under dataset = root().open(H5I_DATASET, path);
    dataset.set_extent(dims);
    h5::check(dataset.close(), "cannot close '", path, "'");
  }
}

bool Stream::wait_for_queue(const Deadline& deadline) {
  const auto goal = publisher_->unmet_goal();
  if (!goal) return true;
  // Another thread may close the file meanwhile.
  const auto self = shared_from_this();
  const auto publisher = publisher_;
  ++waiting_threads_;
  bool met = false;
  {
    const h5::Unlocked unlocked;
    met = publisher->wait_for(*goal, deadline);
  }
  --waiting_threads_;
  return met;
}

bool Stream::wait_for_subscribers(std::uint64_t count, const Deadline& deadline) {
  if (!claim_.listens() && count > 0) {
    fail(Fault::kUnsupported, "'", path_,
         "' cannot count its subscribers, who follow its journal, since its folder is "
         "read-only or this process has many files open for its limit on descriptors");
  }
  const auto publisher = publisher_;
  const h5::Unlocked unlocked;
  return publisher->wait_for_subscribers(count, deadline);
}

}  // namespace volstream::connector
