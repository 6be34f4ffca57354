// The step at which a read-only file stands, and moving it.
#pragma once

#include <map>

#include "connector/object.hpp"

namespace volstream::connector {

class Position {
 public:
  // At the snapshot's commit. With none, the file was opened as it is, since its journal has yet to be
  // checked.
  explicit Position(std::unique_ptr<store::View> snapshot);

  // The same, but it shares the native file of another that was opened like this and is at the same commit,
  // as two native opens do.
  static std::shared_ptr<Position> shared(std::unique_ptr<store::View> snapshot);

  // The same place, for H5Freopen.
  [[nodiscard]] std::shared_ptr<Position> twin() const;

  // Null if the file was opened as it is.
  [[nodiscard]] std::shared_ptr<driver::Medium> medium() const {
    return current_ ? current_->medium : nullptr;
  }

  // False if there is no next step yet.
  bool begin_next(OpenFile& file);
  void end_step(const OpenFile& file);
  void seek(OpenFile& file, std::uint64_t step);
  void refresh(OpenFile& file);
  void seek_logical(OpenFile& file, std::uint64_t logical_id);

  // The last step of each logical id.
  const std::map<std::uint64_t, std::uint64_t>& logical_steps(const OpenFile& file);
  std::uint64_t step_count(const OpenFile& file);
  [[nodiscard]] H5F_step_status_t status() const { return status_; }

 private:
  struct Generation {
    std::shared_ptr<store::View> snapshot;
    std::shared_ptr<driver::SnapshotMedium> medium;
  };

  // A snapshot that may be moved. Two take turns, so that a move which fails changes nothing, and a walk
  // through the steps reads each part of the log only twice.
  store::View& spare(const OpenFile& file);
  void enter_spare(OpenFile& file);

  std::shared_ptr<Generation> current_;
  std::shared_ptr<Generation> spare_;
  std::optional<std::uint64_t> step_;  // once it has been moved to one
  H5F_step_status_t status_ = H5F_STEP_NOT_IN_STEP;
  std::unique_ptr<store::View> logical_scan_;
  std::uint64_t logical_scanned_ = 0;
  std::map<std::uint64_t, std::uint64_t> logical_steps_;
};

}  // namespace volstream::connector
