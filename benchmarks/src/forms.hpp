// Steps in the form that a program holds them in, where that is not plain float32.
#pragma once

#include "workload.hpp"

namespace bench {

using ByteSpan = std::span<const std::byte>;

class Held {
 public:
  explicit Held(const Workload& workload);

  // What HDF5 is given for the next step: `step` itself, unless the workload is made ahead.
  ByteSpan next(std::span<const float> step);

  // The same for a transport that takes only dense arrays, which leaves the work to the program.
  std::span<const float> next_packed(std::span<const float> step);
  std::size_t packed_elements() const { return packed_.size(); }  // of each variable

 private:
  Workload workload_;
  std::array<std::vector<std::byte>, 2> steps_;
  std::array<std::vector<std::string>, 2> strings_;
  std::vector<float> packed_;
  std::uint64_t step_ = 0;
};

// Whether next_packed gives something other than the values, and the way back to them.
bool needs_unpacking(const Workload& workload);
void unpack(const Workload& workload, std::span<const float> packed, std::span<float> values);

void parse_strings(const char* const* strings, std::span<float> values);

}  // namespace bench
