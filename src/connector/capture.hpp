// Records what the open step writes: its manifest, and a copy of whatever anyone subscribed to.
#pragma once

#include "arena/publisher.hpp"
#include "base/stamps.hpp"
#include "connector/early_copy.hpp"
#include "connector/transfer.hpp"
#include "manifest/manifest.hpp"

namespace volstream::connector {

class Capture {
 public:
  // With no file, only what is copied here exists, and writes have not been checked by native HDF5. `stamps`
  // is null outside an MPI job.
  Capture(Variables& variables, arena::Publisher& publisher, bool stored, Stamps* stamps, std::uint64_t rank)
      : variables_(variables),
        publisher_(publisher),
        stored_(stored),
        stamps_(stamps),
        rank_(rank),
        builder_(stamps != nullptr) {}

  // Tells the open step from every other, aborted ones included.
  [[nodiscard]] std::uint64_t serial() const { return serial_; }
  [[nodiscard]] const std::vector<VariablePointer>& written() const { return written_; }
  [[nodiscard]] std::uint64_t bytes_pushed() const { return bytes_pushed_; }

  // Before HDF5 makes a write. What the copy gives is for write().
  EarlyCopy copy_early(Variable& variable, const Transfer& transfer);
  void write(const VariablePointer& variable, const Transfer& transfer,
             const std::optional<manifest::Payload>& copied);
  void write_chunk(const VariablePointer& variable, const hsize_t* offset, std::uint32_t filter_mask,
                   ByteSpan chunk);
  void write_attribute(const VariablePointer& variable, const Under& handle);
  // For data that reached the file without passing through here.
  void write_unseen(const VariablePointer& variable);
  // The step deleted, renamed or replaced something.
  void reshape() { reshaped_ = true; }
  // Elements that were cut off read as the fill value if the dataset grows again.
  void shrink(const Variable& variable);

  // Seals the step's message, and returns its manifest. The names of what was written must be resolved. Makes
  // no HDF5 call.
  ByteSpan finish(std::uint64_t wall_time_ns, h5::Indices logical_ids);
  // Starts the next step.
  void clear();

 private:
  std::size_t index_of(const VariablePointer& variable);
  bool is_wanted(Variable& variable);
  [[nodiscard]] bool anyone_wants(const Variable& variable, bool names_are_known) const;
  manifest::Payload copy(const Variable& variable, const Written& written);
  manifest::Payload append(manifest::Encoding encoding, ByteSpan bytes);
  void add_attribute(Variable& variable);
  void seal();
  manifest::Author author() {
    return stamps_ != nullptr ? manifest::Author{rank_, stamps_->next()} : manifest::Author{};
  }

  Variables& variables_;
  arena::Publisher& publisher_;
  bool stored_;
  Stamps* stamps_;
  std::uint64_t rank_;
  std::uint64_t serial_ = 1;
  std::uint64_t bytes_pushed_ = 0;
  bool reshaped_ = false;
  bool has_chunks_ = false;
  std::vector<VariablePointer> written_;
  std::set<std::size_t> shrunk_;  // after they were written
  manifest::Builder builder_;
  h5::RegionBuffer regions_;
  std::vector<const h5::Type*> types_;
  std::vector<ByteSpan> encoded_types_;
  std::vector<std::size_t> type_indices_;
};

}  // namespace volstream::connector
