// What a stream that an MPI job writes has on each rank, besides what every stream has.
#pragma once

#include "manifest/merge.hpp"
#include "mpi/meeting.hpp"
#include "store/rank_writer.hpp"

namespace volstream::connector {

struct Ranks {
  explicit Ranks(std::shared_ptr<mpi::Team> ranks) : team(std::move(ranks)) {}

  // Runs this rank's own share of something. If that fails, the others hear of it at the next meeting.
  template <class Work>
  void attempt(Work work) {
    try {
      work();
    } catch (const std::exception&) {
      if (!failure) failure = std::current_exception();
    }
  }

  std::shared_ptr<mpi::Team> team;
  std::unique_ptr<store::RankWriter> writer;  // null with no file
  std::exception_ptr failure;
  std::uint64_t met_at_ns = 0;
  bool uses_other_opens = false;  // than the first, on any rank, as of the last meeting
  bool has_said_goodbye = false;

  Encoder report;
  manifest::Merger merger;
  manifest::Manifest merged;
  manifest::Builder builder{true};
};

}  // namespace volstream::connector
