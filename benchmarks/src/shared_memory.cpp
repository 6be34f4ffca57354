// The limit of any transport that copies once: a ring of steps in shared memory, read in place.
//
// The memory is a page of two counters, then the slots. Step N is in slot N modulo their number.
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <format>

#include "posix.hpp"
#include "rendezvous.hpp"
#include "transport.hpp"

namespace bench {
namespace {

constexpr std::size_t kCacheLineBytes = 64;

// A count that one process raises and one other waits on. All zero bytes is a count of 0.
class Counter {
 public:
  // Both sides store and then load with sequential consistency, so either the waiter sees the new count or
  // the raiser sees that it sleeps.
  void raise_to(std::uint32_t count) {
    count_.store(count);
    if (sleeping_.load()) futex(FUTEX_WAKE, 1);
  }

  // Returns the count once it is no longer `seen`.
  std::uint32_t wait_past(std::uint32_t seen) {
    const auto spin_until = std::chrono::steady_clock::now() + std::chrono::microseconds(50);
    while (count_.load() == seen) {
      if (std::chrono::steady_clock::now() < spin_until) continue;
      sleeping_.store(true);
      if (count_.load() == seen) futex(FUTEX_WAIT, seen);
      sleeping_.store(false);
    }
    return count_.load();
  }

 private:
  void futex(int operation, std::uint32_t value) {
    syscall(SYS_futex, &count_, operation, value, nullptr, nullptr, 0);
  }

  alignas(kCacheLineBytes) std::atomic<std::uint32_t> count_;
  alignas(kCacheLineBytes) std::atomic<bool> sleeping_;
};

class Ring {
 public:
  Ring(const Workload& workload, const Descriptor& memory)
      : slot_bytes_((workload.step_bytes() + kCacheLineBytes - 1) / kCacheLineBytes * kCacheLineBytes),
        slots_(std::bit_floor(std::clamp<std::size_t>(kCachedBytes / slot_bytes_, 2, 1024))) {
    check_errno(ftruncate(memory.get(), static_cast<off_t>(size())), "ftruncate");
    base_ = mmap(nullptr, size(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, memory.get(), 0);
    if (base_ == MAP_FAILED) check_errno(-1, "mmap");
  }
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring() { munmap(base_, size()); }

  std::size_t slots() const { return slots_; }
  Counter& written() { return static_cast<Counter*>(base_)[0]; }
  Counter& consumed() { return static_cast<Counter*>(base_)[1]; }
  float* slot(std::uint32_t step) {
    return static_cast<float*>(base_) +
           ((kHeaderBytes + ((step & (slots_ - 1)) * slot_bytes_)) / sizeof(float));
  }

 private:
  static constexpr std::size_t kHeaderBytes = 4096;
  static constexpr std::size_t kCachedBytes = 8 << 20;  // a ring this small stays in the last-level cache

  std::size_t size() const { return kHeaderBytes + (slots_ * slot_bytes_); }

  std::size_t slot_bytes_;
  std::size_t slots_;
  void* base_;
};

class SharedMemoryWriter final : public Writer {
 public:
  // Anonymous memory, so that a killed run leaves nothing behind.
  explicit SharedMemoryWriter(const Run& run)
      : memory_(memfd_create("vol_stream_bench", 0), "memfd_create"), ring_(run.workload, memory_) {
    announce(run.folder / "memory", std::format("/proc/{}/fd/{}", getpid(), memory_.get()));
  }

  void write(std::span<const float> step) override {
    if (written_ - consumed_ == ring_.slots()) consumed_ = ring_.consumed().wait_past(consumed_);
    std::ranges::copy(step, ring_.slot(written_));
    ring_.written().raise_to(++written_);
  }

 private:
  Descriptor memory_;
  Ring ring_;
  std::uint32_t written_ = 0;
  std::uint32_t consumed_ = 0;  // as last seen
};

class SharedMemoryReader final : public Reader {
 public:
  explicit SharedMemoryReader(const Run& run)
      : workload_(run.workload),
        ring_(run.workload, Descriptor(open(await(run.folder / "memory").c_str(), O_RDWR), "open")) {}

  const Blocks& acquire() override {
    if (consumed_ == written_) written_ = ring_.written().wait_past(written_);
    point_at(blocks_, workload_, ring_.slot(consumed_));
    return blocks_;
  }

  void release() override { ring_.consumed().raise_to(++consumed_); }

 private:
  Workload workload_;
  Ring ring_;
  Blocks blocks_;
  std::uint32_t written_ = 0;  // as last seen
  std::uint32_t consumed_ = 0;
};

}  // namespace

std::unique_ptr<Writer> open_shared_memory_writer(const Run& run) {
  return std::make_unique<SharedMemoryWriter>(run);
}

std::unique_ptr<Reader> open_shared_memory_reader(const Run& run) {
  return std::make_unique<SharedMemoryReader>(run);
}

}  // namespace bench
