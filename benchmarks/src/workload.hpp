// What a step holds, and how a reader proves that it received it.
//
// A step is `variables` arrays of float32. The first element in every 4 KiB of a variable is a stamp:
// (step * variables + variable) modulo 2^24, plus 1, which float32 holds exactly. python_payload.py follows
// the same rule, so a writer in one language can feed a reader in the other. A workload of another element
// has the same bytes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace bench {

enum class Element : std::uint8_t { kFloat, kPixel, kRecord };

// workloads.py says what each is.
enum class Form : std::uint8_t {
  kPlain,
  kFill,
  kDeflate,
  kColumns,
  kGroups,
  kPrecompressed,
  kStrided,
  kConverted,
  kStrings
};

struct Workload {
  std::size_t variables = 1;
  std::size_t variable_bytes = sizeof(float);
  bool appended = false;  // each step adds a row to every variable, rather than rewriting it
  Element element = Element::kFloat;
  Form form = Form::kPlain;
  std::vector<std::size_t> dims{};   // of what a step writes to a variable; empty for one axis
  std::vector<std::size_t> chunk{};  // of an appended variable; empty to have one chosen

  std::size_t variable_elements() const { return variable_bytes / sizeof(float); }
  std::size_t step_elements() const { return variables * variable_elements(); }
  std::size_t step_bytes() const { return variables * variable_bytes; }
  bool scalar() const { return variable_elements() == 1; }
  std::size_t element_bytes() const { return std::array<std::size_t, 3>{4, 2, 32}.at(std::size_t(element)); }
  // Then there is one variable, and two steps take turns, since making one would cost more than writing it.
  bool is_made_ahead() const { return form >= Form::kPrecompressed; }
};

std::string variable_name(std::size_t variable);
std::string group_name(std::uint64_t step);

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
