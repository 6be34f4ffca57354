// The timed loops, which are the same for every transport.
//
// Each returns one line of JSON. Instants are nanoseconds of CLOCK_MONOTONIC, so those of different processes
// can be subtracted. In a paced run, "step_ns" has an instant for each step: when the writer began it, or
// when the reader held it. The writer's "took_ns" is how long each step kept it.
#pragma once

#include <chrono>
#include <string>

#include "transport.hpp"

namespace bench {

// Starts once every reader is ready, and then begins a step every `period`; zero means flat out.
std::string play_writer(Writer& writer, const Run& run, std::chrono::microseconds period);

// `index` tells the readers of a run apart, and counts from 0.
std::string play_reader(Reader& reader, const Run& run, unsigned index, bool paced);

}  // namespace bench
