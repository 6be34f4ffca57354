// Tells which part of a file is about to be written, from where the writes so far have gone.
#pragma once

#include "store/options.hpp"

namespace volstream::store {

// Preparing bytes that are never written wastes disk, and a slow writer gains nothing by it. So only writes
// that are quick and dense get a runway, and it is never longer than what they have written.
class Runway {
 public:
  explicit Runway(const Options& options) : options_(&options) {}

  // Notes a write. Now and then it returns what should be prepared, in whole pieces.
  Range after(Range write) {
    bytes_ += write.size();
    top_ = std::max(top_, write.end);
    return bytes_ < options_->prepared_bytes ? Range{} : look_ahead();
  }

  // A size for a file that is to hold `ahead`. Growing one can mean waiting for a busy disk, so it is rare.
  [[nodiscard]] std::uint64_t room(Range ahead) const {
    return ahead.end + std::min(run_bytes_, kMaxRoomPieces * options_->prepared_bytes);
  }

  // The same writes go on at the start of another file.
  void start_over() { last_top_ = top_ = bytes_ = 0; }

 private:
  static constexpr std::uint64_t kMaxPieces = 8;
  static constexpr std::uint64_t kMaxRoomPieces = 512;
  static constexpr std::uint64_t kMaxPauseNs = 1'000'000'000;

  Range look_ahead() {
    const std::uint64_t piece = options_->prepared_bytes;
    const std::uint64_t now_ns = options_->now_ns();
    const bool is_quick = now_ns - std::exchange(last_ns_, now_ns) < kMaxPauseNs;
    const bool is_dense = std::max(top_, last_top_) - std::min(top_, last_top_) <= 2 * bytes_;
    run_bytes_ = is_quick && is_dense ? run_bytes_ + bytes_ : 0;
    last_top_ = std::exchange(top_, 0);
    bytes_ = 0;
    const std::uint64_t begin = (last_top_ / piece + 1) * piece;
    return Range::at(begin, std::min(run_bytes_ / piece, kMaxPieces) * piece);
  }

  const Options* options_;
  std::uint64_t bytes_ = 0;  // written since the last look
  std::uint64_t top_ = 0;    // and their highest end
  std::uint64_t last_top_ = 0;
  std::uint64_t last_ns_ = 0;
  std::uint64_t run_bytes_ = 0;
};

}  // namespace volstream::store
