#include "mpi/meeting.hpp"

#include <array>

namespace volstream::mpi {
namespace {

constexpr std::uint64_t kLargest = INT64_MAX;

constexpr std::array kDoing{"opens or commits the file",
                            "changes the file's structure",
                            "makes a collective read or write",
                            "flushes the file",
                            "waits for subscribers",
                            "begins a step",
                            "ends the step",
                            "aborts the step",
                            "closes the file"};
static_assert(kDoing.size() == std::size_t(Call::kClose) + 1);

// A value goes as itself and as its complement, which gives both its largest and its smallest.
struct Ballot {
  Facts facts;
  std::uint64_t failed = 0;  // how many ranks there are from the first that has failed on
  std::uint64_t call = 0;    // and the rank
  std::uint64_t call_complement = 0;
  std::uint64_t arguments = 0;
  std::uint64_t arguments_complement = 0;
};

template <class... Parts>
std::exception_ptr disagreement(const Parts&... parts) {
  return std::make_exception_ptr(Error(Fault::kState, concat(parts...)));
}

}  // namespace

void encode_failure(Encoder& out, const std::exception_ptr& failure) {
  out.flag(failure != nullptr);
  if (!failure) return;
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception& error) {
    encode_error(out, error);
  }
}

std::exception_ptr decode_failure(Decoder& in, std::size_t rank) {
  if (!in.flag()) return nullptr;
  const Error error = decode_error(in);
  constexpr std::string_view kOnRank = "on rank ";
  const bool names_rank = std::string_view(error.what()).starts_with(kOnRank);
  return std::make_exception_ptr(names_rank ? error
                                            : error.with_message(concat(kOnRank, rank, ": ", error.what())));
}

Outcome meet(Team& team, Call call, std::exception_ptr failure, Facts facts, std::uint64_t arguments) {
  const std::uint64_t own_call = std::uint64_t(call) * team.size + team.rank;
  for (;;) {
    auto words = std::bit_cast<std::array<std::uint64_t, sizeof(Ballot) / sizeof(std::uint64_t)>>(
        Ballot{.facts = facts,
               .failed = failure ? team.size - team.rank : 0,
               .call = own_call,
               .call_complement = kLargest - own_call,
               .arguments = arguments & kLargest,
               .arguments_complement = kLargest - (arguments & kLargest)});
    team.take_largest(words);
    const auto all = std::bit_cast<Ballot>(words);
    const std::uint64_t least = kLargest - all.call_complement;
    const auto [most_call, least_call] = std::pair(all.call / team.size, least / team.size);
    if (all.failed != 0) {
      Encoder out;
      encode_failure(out, failure);
      Decoder in(team.broadcast(out.bytes(), team.size - all.failed));
      failure = decode_failure(in, team.size - all.failed);
    } else if (most_call != least_call) {
      failure =
          disagreement("on rank ", all.call % team.size, ": it ", kDoing.at(most_call), " while rank ",
                       least % team.size, " ", kDoing.at(least_call), ", and every rank must do the same");
    } else if (all.arguments != kLargest - all.arguments_complement) {
      failure = disagreement("the ranks give different names, shapes, types or settings as each ",
                             kDoing.at(most_call));
    }
    const bool waits_for_others = most_call != least_call && Call(most_call) == call && call >= Call::kEnd;
    if (!waits_for_others)
      return {.facts = all.facts, .failure = failure, .is_attended = most_call == least_call};
  }
}

void together(Team& team, const std::function<void()>& work) {
  rethrow_if(meet(team, Call::kWork, failure_of(work)).failure);
}

Bytes lead(Team& team, const std::function<void(Encoder&)>& work) {
  Encoder out;
  if (team.rank == 0) {
    Encoder result;
    encode_failure(out, failure_of([&] { work(result); }));
    out.raw(result.bytes());
  }
  Decoder in(team.broadcast(out.bytes(), 0));
  rethrow_if(decode_failure(in, 0));
  return {in.rest().begin(), in.rest().end()};
}

}  // namespace volstream::mpi
