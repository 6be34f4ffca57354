#include "subscriber/source.hpp"

#include "store/records.hpp"

namespace volstream::subscriber {

Source::Attempt Source::try_attach() {
  const auto modified = [&] {
    const auto status = Paths().stat(path_);
    return status ? std::pair(status->st_mtim.tv_sec, status->st_mtim.tv_nsec)
                  : std::pair<time_t, long>();  // NOLINT(*-runtime-int)
  };
  const auto modified_before = modified();
  const std::optional<arena::Address>& address = writer_ = arena::find_writer(path_);
  if (address && address->socket.empty()) return Attempt::kRaced;
  auto live = address ? arena::Feed::connect(path_, *address, options_.ranks) : nullptr;
  std::unique_ptr<History> history;
  if (!address || address->stored) {
    // A writer that came meanwhile, even if it has gone again, may have been replacing what we looked at.
    const auto raced = [&] {
      const auto now = arena::find_writer(path_);
      return address ? now && now->socket != address->socket : now || modified() != modified_before;
    };
    try {
      history = History::open(path_, types_);
    } catch (const Error& error) {
      // One that leaves no journal holds the file's lock for a moment after it has removed that.
      if (raced() || (address && error.error_number() == EAGAIN)) return Attempt::kRaced;
      throw;
    }
    // A writer on another host changes the file all the time, and cannot be found.
    if (raced() &&
        !(history && !address && !arena::find_writer(path_) && history->writer_state() == WriterState::kLive))
      return Attempt::kRaced;
    if (!history) return Attempt::kAbsent;
  } else if (!live) {
    return Attempt::kAbsent;
  }
  socket_ = address ? address->socket : "";
  live_ = std::move(live);
  past_.reset();
  history_ = std::move(history);
  id_ = history_ ? history_->id() : store::record_checksum(bytes_of(address->socket), 0);
  return Attempt::kAttached;
}

bool Source::try_reattach() {
  const auto address = arena::find_writer(path_);
  if (address && address->socket.empty()) return false;
  if ((!address || address->socket == socket_) && history_ && history_->is_current()) return false;
  if ((!address && !history_) || try_attach() != Attempt::kAttached) return false;
  writer_end_.reset();
  end_step_ = arena::kNever;
  stored_steps_ = 0;
  return true;
}

bool Source::follow_into_journal() {
  if (live_) return false;
  auto journal = History::open(path_, types_);
  if (!journal || !journal->begins_with(history_->id())) return false;
  history_ = std::move(journal);
  writer_end_ = WriterState::kClosed;
  end_step_ = 1;
  return true;
}

std::uint64_t Source::steps() {
  if (live_ && (!history_ || !live_->writer_is_gone())) return live_->next_step();
  return history_ ? stored_steps_ = history_->steps() : end_step_;
}

bool Source::has_stored(std::uint64_t step) {
  return history_ && step < end_step_ && (step < stored_steps_ || step < (stored_steps_ = history_->steps()));
}

WriterState Source::state() {
  if (live_ && !live_->writer_is_gone()) return WriterState::kLive;
  if (live_) return live_->writer_closed() ? WriterState::kClosed : WriterState::kCrashed;
  if (writer_end_ && (!options_.reopen || !history_)) return *writer_end_;
  return history_->writer_state();
}

void Source::lose_writer(bool keeps_arena) {
  writer_end_ = state();
  // A writer can die between committing a step and telling of it.
  end_step_ = live_->next_step() + (history_ && writer_end_ == WriterState::kCrashed ? 1 : 0);
  if (history_ && options_.reopen) end_step_ = arena::kNever;
  if (keeps_arena) past_ = std::move(live_);
  live_.reset();
}

void Source::go_back() {
  if (past_) live_ = std::move(past_);
}

}  // namespace volstream::subscriber
