#include "subscriber/runs.hpp"

namespace volstream::subscriber {
namespace {

constexpr std::size_t kMaxWaitingSteps = 4096;
constexpr std::size_t kMaxWaitingBytes = 64 << 20;

}  // namespace

bool RunQueue::fetch(const Deadline& deadline) {
  auto step = subscriber_.next(deadline);
  if (!step) return false;
  if (notices_.size() == kMaxWaitingSteps) notices_.pop_front();
  notices_.push_back({step->number, step->wall_time_ns});
  std::size_t bytes = 0;
  for (const Piece& piece : step->pieces)
    bytes += piece.region.elements() * step->items[piece.item].channel->delivered->size();
  while (!steps_.empty() && (steps_.size() == kMaxWaitingSteps || queued_bytes_ + bytes > kMaxWaitingBytes)) {
    queued_bytes_ -= steps_.front().second;
    steps_.pop_front();
  }
  if (bytes > 0) steps_.emplace_back(std::move(step), bytes);
  queued_bytes_ += bytes;
  return true;
}

std::optional<Subscriber::Notice> RunQueue::next_notice(const Deadline& deadline) {
  auto notice = subscriber_.take_late_notice();
  if (!notice && (!notices_.empty() || fetch(deadline))) {
    notice = notices_.front();
    notices_.pop_front();
  }
  if (notice) announced_ = notice->step;
  return notice;
}

void RunQueue::clear() {
  notices_.clear();
  steps_.clear();
  runs_.clear();
  queued_bytes_ = next_run_ = 0;
  current_.reset();
  announced_.reset();
}

void RunQueue::list_runs() {
  current_ = std::move(steps_.front().first);
  queued_bytes_ -= steps_.front().second;
  steps_.pop_front();
  runs_.clear();
  next_run_ = 0;
  for (const Piece& piece : current_->pieces) {
    const Item& item = current_->items[piece.item];
    const std::size_t size = item.channel->delivered->size();
    const std::size_t first = runs_.size();
    piece.for_each_run(size, [&](Indices coordinates, Index length, const std::byte* data) {
      const Index start = manifest::flat_index(coordinates, item.dims);
      Listed* last = runs_.size() > first ? &runs_.back() : nullptr;
      if (last != nullptr && last->start + last->count == start && last->data + last->count * size == data) {
        last->count += length;
      } else {
        runs_.push_back({&item.channel, start, length, data});
      }
    });
  }
}

std::optional<std::uint64_t> RunQueue::waiting_step() {
  while (next_run_ == runs_.size() && !steps_.empty()) list_runs();
  if (next_run_ < runs_.size()) return current_->number;
  current_.reset();
  return std::nullopt;
}

std::optional<Run> RunQueue::next_run(const Deadline& deadline, bool at_once) {
  if (announced_ && waiting_step().value_or(arena::kNever) > *announced_) {
    announced_.reset();
    if (at_once) return std::nullopt;
  }
  while (!waiting_step()) {
    if (!fetch(deadline)) return std::nullopt;
  }
  const Listed& run = runs_[next_run_++];
  return Run{
      .step = current_, .channel = run.channel, .start = run.start, .count = run.count, .data = run.data};
}

}  // namespace volstream::subscriber
