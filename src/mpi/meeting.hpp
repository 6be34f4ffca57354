// How ranks come to one view: of what they are doing, and of whether it has failed on any of them.
#pragma once

#include <exception>
#include <functional>

#include "mpi/team.hpp"

namespace volstream::mpi {

// What a rank is about to do. From kEnd on, it is leaving a step, perhaps because of an error that the others
// know nothing of. It then waits until they do the same or more, and whatever less they do fails.
enum class Call : std::uint8_t { kWork, kChange, kTransfer, kFlush, kWait, kBegin, kEnd, kAbort, kClose };

// Each is the largest that any rank gave.
struct Facts {
  std::uint64_t has_changed = 0;
  std::uint64_t lacks_names = 0;
  std::uint64_t has_stale_handles = 0;
  std::uint64_t uses_other_opens = 0;
  std::uint64_t is_ready = 0;
  std::uint64_t epoch = 0;
  std::uint64_t time_ns = 0;
};

struct Outcome {
  Facts facts;
  std::exception_ptr failure;  // the same on every rank
  bool is_attended = true;     // every rank is in this call
};

// Collective. `failure` is this rank's own, if it has one. `arguments` is a hash of what must be the same on
// all.
Outcome meet(Team& team, Call call, std::exception_ptr failure, Facts facts = {},
             std::uint64_t arguments = 0);

// Each rank runs `work`. If it throws on any, the same is thrown on all.
void together(Team& team, const std::function<void()>& work);

// Only rank 0 runs `work`. Every rank gets what it encoded, or throws what it threw.
Bytes lead(Team& team, const std::function<void(Encoder&)>& work);

// A flag, and then the error if there is one.
void encode_failure(Encoder& out, const std::exception_ptr& failure);
std::exception_ptr decode_failure(Decoder& in, std::size_t rank);

}  // namespace volstream::mpi
