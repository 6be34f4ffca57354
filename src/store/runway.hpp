// Tells which part of a file is about to be written, from where the writes so far have gone.
#pragma once

#include "store/options.hpp"

namespace volstream::store {

// Every sync sends the pages that were made ahead to the disk, as zeros. So only writes that are steady and
// dense get a runway, and it lasts a small part of the time between two checkpoints. A writer that runs flat
// out would only wait for another thread, or share a core with it, and so makes its pages itself.
class Runway {
 public:
  // Usually all are empty.
  struct Ahead {
    Range to_prepare;
    Range to_reserve;
    Range to_pad;
  };

  explicit Runway(const Options& options) : options_(&options) {}

  Ahead after(Range write) {
    if (options_->sync == Sync::kFull) return {};
    bytes_ += write.size();
    top_ = std::max(top_, write.end);
    const bool looks = bytes_ >= options_->prepared_bytes;
    if (looks) look();
    if (is_flat_out_ && run_bytes_ > 0) {
      const std::uint64_t padded = options_->padded_bytes;
      return {.to_reserve = next_reached(write, kMaxPieces * options_->prepared_bytes, reserved_end_),
              .to_pad = write.size() <= padded / 2 ? next_reached(write, padded, padded_end_) : Range{}};
    }
    const std::uint64_t piece = options_->prepared_bytes;
    const std::uint64_t pieces = looks ? std::min({run_bytes_ / piece, lap_pieces_, kMaxPieces}) : 0;
    return {.to_prepare = Range::at((last_top_ / piece + 1) * piece, pieces * piece)};
  }

  // A size for a file that is to hold `ahead`. Growing one can mean waiting for a busy disk, so it is rare.
  [[nodiscard]] std::uint64_t room(Range ahead) const {
    return ahead.end + std::min(run_bytes_, kMaxRoomPieces * options_->prepared_bytes);
  }

  // The same writes go on at the start of another file.
  void start_over() { last_top_ = top_ = bytes_ = reserved_end_ = padded_end_ = 0; }

 private:
  static constexpr std::uint64_t kMaxPieces = 8;
  static constexpr std::uint64_t kMaxRoomPieces = 512;
  static constexpr std::uint64_t kRunwayNs = 100'000'000;
  static constexpr std::uint64_t kMaxPauseNs = 1'000'000'000;

  void look() {
    const std::uint64_t now_ns = options_->now_ns();
    const bool is_steady = now_ns - std::exchange(last_ns_, now_ns) < kMaxPauseNs;
    const bool is_dense = std::max(top_, last_top_) - std::min(top_, last_top_) <= 2 * bytes_;
    run_bytes_ = is_steady && is_dense ? run_bytes_ + bytes_ : 0;
    lap_bytes_ += std::exchange(bytes_, 0);
    if (lap_ns_ == 0) lap_ns_ = now_ns;
    last_top_ = std::exchange(top_, 0);
    if (lap_bytes_ < kMaxPieces * options_->prepared_bytes) return;
    const std::uint64_t took_ns = std::max<std::uint64_t>(now_ns - std::exchange(lap_ns_, now_ns), 1);
    is_flat_out_ = lap_bytes_ > took_ns;
    lap_pieces_ = std::exchange(lap_bytes_, 0) / options_->prepared_bytes * kRunwayNs / took_ns;
  }

  // What a next write like this one would reach past `end`, up to a multiple of `unit`. Moves `end` there.
  static Range next_reached(Range write, std::uint64_t unit, std::uint64_t& end) {
    const std::uint64_t next_end = write.end + write.size();
    if (next_end <= end) return {};
    return {std::max(write.end, std::exchange(end, round_up(next_end, unit))), end};
  }

  const Options* options_;
  std::uint64_t bytes_ = 0;  // written since the last look
  std::uint64_t top_ = 0;    // and their highest end
  std::uint64_t last_top_ = 0;
  std::uint64_t last_ns_ = 0;
  std::uint64_t run_bytes_ = 0;
  std::uint64_t lap_bytes_ = 0;
  std::uint64_t lap_ns_ = 0;
  std::uint64_t lap_pieces_ = 0;  // that take kRunwayNs to write, at the last lap's pace
  bool is_flat_out_ = false;      // over a byte a nanosecond
  std::uint64_t reserved_end_ = 0;
  std::uint64_t padded_end_ = 0;
};

}  // namespace volstream::store
