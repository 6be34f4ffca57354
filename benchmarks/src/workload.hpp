// What a step holds, and how a reader proves that it received it.
//
// A step is `variables` arrays of float32. The first element in every 4 KiB of a variable is a stamp:
// (step * variables + variable) modulo 2^24, plus 1, which float32 holds exactly. python_payload.py follows
// the same rule, so a writer in one language can feed a reader in the other.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace bench {

struct Workload {
  std::size_t variables = 1;
  std::size_t variable_bytes = sizeof(float);
  bool appended = false;  // each step adds a row to every variable, rather than rewriting it

  std::size_t variable_elements() const { return variable_bytes / sizeof(float); }
  std::size_t step_elements() const { return variables * variable_elements(); }
  std::size_t step_bytes() const { return variables * variable_bytes; }
  bool scalar() const { return variable_elements() == 1; }
};

std::string variable_name(std::size_t variable);

// Where each variable of one step lies, in order.
using Blocks = std::vector<std::span<const float>>;

// Points `blocks` at a step whose variables lie end to end.
void point_at(Blocks& blocks, const Workload& workload, const float* step);

// Makes steps cheaply. Every element differs from the step before, so a transport that sends only changes
// gains nothing.
class Source {
 public:
  explicit Source(const Workload& workload);

  // The variables end to end. Valid until the next call.
  std::span<const float> make(std::uint64_t step);

 private:
  Workload workload_;
  std::array<std::vector<float>, 2> buffers_;
};

// Returns the sum of every element. Throws unless `blocks` has the shape and the stamps of `step`.
float consume(const Workload& workload, std::uint64_t step, const Blocks& blocks);

}  // namespace bench
