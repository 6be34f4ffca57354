// The history in a journal.
//
// Opening a step in HDF5 takes far longer than writing a small one, so steps are read in batches that only
// add and write, and the file is opened once, at the batch's end. That file has the values of whatever the
// rest of the batch left alone. For the others it still knows the addresses, and the bytes there are read as
// of the step.
#pragma once

#include "driver/driver.hpp"
#include "subscriber/history.hpp"
#include "subscriber/stored_objects.hpp"

namespace volstream::subscriber {

// The manifest of a step, to which this moves the snapshot. For the whole of a file, it lists what that held.
Bytes full_manifest(const std::shared_ptr<store::View>& snapshot, std::uint64_t step, h5::TypeCache& types);

class Replay final : public History {
 public:
  Replay(std::unique_ptr<store::Snapshot> snapshot, h5::TypeCache& types);

  [[nodiscard]] std::uint64_t id() const override { return newest_->id(); }
  bool is_current() override;
  std::uint64_t first_step() override { return newest_->first_step(); }
  std::uint64_t steps() override;
  store::WriterState writer_state() override { return newest_->writer_state(); }
  bool begins_with(std::uint64_t id) override;
  h5::Schema schema() override;
  ByteSpan seek(std::uint64_t step) override;
  const h5::TypePointer& type_of(const manifest::Variable& variable) override;
  const std::byte* read(const manifest::Variable& variable, const manifest::Region& region,
                        StepMemory& memory) override;
  std::optional<FilteredChunk> read_chunk(const manifest::Variable& variable, const manifest::Region& region,
                                          StepMemory& memory) override;

 private:
  struct OpenStep {
    OpenStep(std::shared_ptr<store::Snapshot> snapshot, h5::TypeCache& types)
        : file(std::move(snapshot)), objects(file.id(), types) {}

    driver::SnapshotFile file;
    StoredObjects objects;
  };

  // How the batch writes one variable.
  struct Writes {
    std::uint64_t last_step = 0;
    manifest::Index earlier_rows = 0;  // the rows that steps before that one reached
    manifest::Index rows = 0;
    bool only_appends = true;
  };

  void load_batch(std::uint64_t step);
  [[nodiscard]] ByteSpan manifest_of(std::uint64_t step) const;
  const Writes& writes_of(const manifest::Variable& variable);
  OpenStep& batch_end();
  store::Snapshot& bytes_of_step();
  bool is_left_alone(const manifest::Variable& variable);
  // The variable in a file that has its values as of the step.
  const StoredObject& as_of_step(const manifest::Variable& variable);

  h5::TypeCache& types_;
  std::shared_ptr<store::Snapshot> newest_;
  std::shared_ptr<store::Snapshot> at_batch_end_;
  std::shared_ptr<store::Snapshot> at_step_;
  std::optional<OpenStep> batch_end_;
  std::optional<OpenStep> this_step_;

  std::uint64_t step_ = 0;
  bool at_step_is_placed_ = false;
  Range batch_;
  Bytes manifests_;
  std::vector<std::size_t> manifest_ends_;
  std::map<std::string, Writes, std::less<>> writes_;
};

}  // namespace volstream::subscriber
