// The memory that a delivered step owns. Large buffers are used again, since faulting in fresh pages costs
// more than filling them.
#pragma once

#include <array>
#include <memory>
#include <memory_resource>
#include <mutex>
#include <vector>

#include "base/process.hpp"

namespace volstream::subscriber {

// Shared by a subscriber and its steps, on any thread.
class BufferPool {
 public:
  enum class Fill : std::uint8_t {
    kAny,
    kZeros,  // costs only the pages that are touched
    kOnes,   // the same, with every byte 1
  };

  struct Buffer {
    MutableSpan bytes;
    Fill fill;
  };

  BufferPool() = default;
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;
  ~BufferPool();

  Buffer take(std::size_t size, Fill fill);
  void give_back(Buffer buffer);

 private:
  void tile_with_ones(MutableSpan bytes);

  std::mutex mutex_;
  std::vector<Buffer> spare_;
  Fd ones_;
  std::size_t ones_size_ = 0;
  Origin origin_;
};

// Frees everything at once, when it is destroyed.
class StepMemory {
 public:
  explicit StepMemory(std::shared_ptr<BufferPool> pool) : pool_(std::move(pool)) {}
  StepMemory(const StepMemory&) = delete;
  StepMemory& operator=(const StepMemory&) = delete;
  ~StepMemory();

  std::pmr::memory_resource& small() { return small_; }
  MutableSpan bytes(std::size_t size, BufferPool::Fill fill = BufferPool::Fill::kAny);
  MutableSpan copy(ByteSpan from);

 private:
  std::array<std::byte, 768> first_;  // NOLINT(*-member-init): it is handed out uninitialised
  std::pmr::monotonic_buffer_resource small_{first_.data(), first_.size(), std::pmr::new_delete_resource()};
  std::shared_ptr<BufferPool> pool_;
  std::vector<BufferPool::Buffer> buffers_;
};

}  // namespace volstream::subscriber
