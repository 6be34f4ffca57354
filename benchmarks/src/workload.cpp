#include "workload.hpp"

#include <bit>
#include <format>
#include <random>
#include <stdexcept>

#if defined(__x86_64__)
#define BENCH_WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define BENCH_WIDEST_VECTORS
#endif

namespace bench {
namespace {

constexpr std::size_t kStampStride = 4096 / sizeof(float);

float stamp_of(const Workload& workload, std::uint64_t step, std::size_t variable) {
  if (workload.is_made_ahead()) step %= 2;
  return static_cast<float>(static_cast<std::uint32_t>((step * workload.variables + variable) & 0xFFFFFF) +
                            1);
}

struct Scan {
  float sum = 0;
  bool stamped = true;
};

// One pass, so that each stamp is checked while its cache line is being loaded anyway.
BENCH_WIDEST_VECTORS Scan scan(const float* data, std::size_t size, float stamp) {
  constexpr std::size_t kLanes = 64;  // enough independent sums to hide the latency of an addition
  static_assert(kStampStride % kLanes == 0);

  Scan result;
  std::size_t i = 0;
  if (size >= kLanes) {
    std::array<float, kLanes> lanes{};
    for (; i + kLanes <= size; i += kLanes) {
      if (i % kStampStride == 0) result.stamped &= data[i] == stamp;
      for (std::size_t lane = 0; lane < kLanes; ++lane) lanes[lane] += data[i + lane];
    }
    for (std::size_t lane = 0; lane < 16; ++lane) {
      result.sum += (lanes[lane] + lanes[lane + 16]) + (lanes[lane + 32] + lanes[lane + 48]);
    }
  }
  if (i < size && i % kStampStride == 0) result.stamped &= data[i] == stamp;
  for (; i < size; ++i) result.sum += data[i];
  return result;
}

}  // namespace

std::string variable_name(std::size_t variable) { return std::format("/v{}", variable); }
std::string group_name(std::uint64_t step) { return std::format("/step{}", step); }

void point_at(Blocks& blocks, const Workload& workload, const float* step) {
  const std::size_t elements = workload.variable_elements();
  blocks.resize(workload.variables);
  for (std::size_t v = 0; v < workload.variables; ++v) blocks[v] = {step + (v * elements), elements};
}

Source::Source(const Workload& workload) : workload_(workload) {
  for (auto& buffer : buffers_) buffer.resize(workload.step_elements());
  std::minstd_rand random;
  for (std::size_t i = 0; i < workload.step_elements(); ++i) {
    // A value in [1, 2), and one in (-1, -0.5] that differs from it in all four bytes. Or two pixels with a
    // few counts each, which compress about as a detector's do.
    const bool pixels = workload.element == Element::kPixel;
    const auto draw = static_cast<std::uint32_t>(random());
    const std::uint32_t bits = pixels ? draw & (draw >> 3) & 0x30003 : 0x3F800000 | (draw & 0x7FFFFF);
    buffers_[0][i] = std::bit_cast<float>(bits);
    buffers_[1][i] = std::bit_cast<float>(bits ^ (pixels ? 0x10001 : 0x80FFFFFF));
  }
}

std::span<const float> Source::make(std::uint64_t step) {
  std::vector<float>& buffer = buffers_[step % 2];
  const std::size_t elements = workload_.variable_elements();
  if (workload_.is_made_ahead() && step >= buffers_.size()) return buffer;
  for (std::size_t v = 0; v < workload_.variables; ++v) {
    const float stamp = stamp_of(workload_, step, v);
    for (std::size_t i = 0; i < elements; i += kStampStride) buffer[(v * elements) + i] = stamp;
  }
  return buffer;
}

float consume(const Workload& workload, std::uint64_t step, const Blocks& blocks) {
  if (blocks.size() != workload.variables) {
    throw std::runtime_error(
        std::format("step {} has {} blocks, not {}", step, blocks.size(), workload.variables));
  }
  float sum = 0;
  for (std::size_t v = 0; v < blocks.size(); ++v) {
    const std::span<const float> block = blocks[v];
    if (block.size_bytes() != workload.variable_bytes) {
      throw std::runtime_error(std::format("step {}: {} has {} bytes, not {}", step, variable_name(v),
                                           block.size_bytes(), workload.variable_bytes));
    }
    const float stamp = stamp_of(workload, step, v);
    const Scan found = scan(block.data(), block.size(), stamp);
    if (!found.stamped) {
      throw std::runtime_error(std::format("step {}: a stamp in {} is not {} (the first is {})", step,
                                           variable_name(v), stamp, block.front()));
    }
    sum += found.sum;
  }
  return sum;
}

}  // namespace bench
