// Beginning and ending the write-through mode, and taking over from a writer on another host.
#include "store/presence.hpp"
#include "store/writer.hpp"

namespace volstream::store {

void Writer::write_through() {
  if (through_) return;
  if (!changes_.empty() || size_ != state_.size || state_.commits == 0)
    fail(Fault::kState, "'", folder_.file_path(), "' can only be written through from a commit on");
  begin_changes();
  checkpoint();
  background_.reset();
  std::exception_ptr failure;
  try {
    auto through = std::make_unique<WriteThrough>(folder_, *file_, checkpointer_.head().value(), state_);
    checkpointer_.begin_write_through();
    through_ = std::move(through);
  } catch (const SyncError&) {
    failure = sync_failure_ = std::current_exception();
  } catch (const Error&) {
    failure = std::current_exception();
  }
  background_ = std::make_unique<Background>(checkpointer_, options_, state_);
  rethrow_if(failure);
  is_ahead_ = false;
  // Other writers are still refused.
  if (options_.hdf5_lock) file_->lock_as_hdf5(false);
}

void Writer::end_write_through() {
  background_->check_syncs();
  background_.reset();
  through_.reset();
  drop_uncommitted();
  if (is_ahead_) restore_file(checkpointer_.head().value(), state_, folder_, *file_);
  finish_write_through();
  background_ = std::make_unique<Background>(checkpointer_, options_, state_);
}

// The file is at the last commit.
void Writer::finish_write_through() {
  folder_.sync(*file_);
  while (checkpointer_.head().value().applied.commits < state_.commits) checkpointer_.advance(state_.commits);
  checkpointer_.end_write_through();
  overlay_.set_header(checkpointer_.head().value().checkpoint.header);
}

// Locks may not reach that host, so only silence shows that its writer is dead.
void Writer::wait_out_remote_writer() {
  const std::optional<Head> head = checkpointer_.head();
  if (!head || !is_on_other_host(*head, options_) || !head->writer.is_open) return;
  Patience patience(options_);
  for (bool first = true; is_recent(head->writer.seen_ns, options_); first = false) {
    if (first) {
      warn("'", folder_.file_path(), "' was being written on another host less than ",
           std::chrono::ceil<std::chrono::seconds>(options_.longest_silence).count(),
           " s ago; waiting to see whether it still is");
    }
    if (!patience.pause()) return;
    const auto heads = HeadFiles::open(folder_, Access::kRead);
    if (!heads || heads->may_have_changed(*head))
      fail_system(EAGAIN, "unable to lock file '", folder_.file_path(),
                  "': a writer on another host has it open");
  }
}

}  // namespace volstream::store
