#include "connector/flush_order.hpp"

namespace volstream::connector {

void FlushOrder::changed(const VariablePointer& dataset) {
  if (dataset->skips_flushes) return;
  if (!std::exchange(in_step_[dataset].is_awaited, true)) ++awaited_;
}

bool FlushOrder::flushed(const VariablePointer& dataset) {
  if (!dataset) return awaited_ == 0;
  if (dataset == due_after_) dataset->skips_flushes = false;
  Flushes& flushes = in_step_[dataset];
  if (std::exchange(flushes.is_awaited, false)) --awaited_;
  if (!std::exchange(flushes.came, true)) return awaited_ == 0;
  for (auto& [other, its] : in_step_) other->skips_flushes |= std::exchange(its.is_awaited, false);
  awaited_ = 0;
  return true;
}

void FlushOrder::flushed_file() {
  if (due_after_) due_after_->skips_flushes = false;
}

bool FlushOrder::wrote_last(const VariablePointer& dataset) {
  // It counts as skipping its flush until that comes.
  if (std::exchange(dataset->skips_flushes, true)) return true;
  due_after_ = dataset;
  return false;
}

void FlushOrder::clear() {
  in_step_.clear();
  awaited_ = 0;
  due_after_.reset();
}

}  // namespace volstream::connector
