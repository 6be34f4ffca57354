// What a stream does in an MPI job. Every rank has a Stream and an arena; rank 0 also has the store's writer
// and the rendezvous.
//
// A rank never throws for a failure of its own in a collective call, which would leave the others waiting in
// HDF5. It keeps the failure until the next meeting, after which it is every rank's.
#include <sys/stat.h>

#include <ranges>

#include "connector/stream.hpp"
#include "driver/superblock.hpp"
#include "net/settings.hpp"

namespace volstream::connector {
namespace {

using mpi::Call;

// Ranks with the same one can reach each other's sockets.
std::string name_of_host() {
  const auto network = Paths().stat("/proc/self/ns/net");
  return concat(store::this_host(), ":", network ? network->st_ino : 0);
}

void rethrow(const std::exception_ptr& failure) {
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

void Stream::claim_with_ranks(store::Writer::Mode mode, bool hdf5_lock) {
  mpi::Team& team = *ranks_->team;
  const auto [answer, failure] = mpi::lead(team, [&](Encoder& out) {
    claim(mode, hdf5_lock);
    out.fixed(wall_time_now_ns());
    if (!writer_) return;
    // No one rank knows when the file is first changed.
    if (found_at_ns_) writer_->commit_step(manifest::encode_whole_file(*std::exchange(found_at_ns_, {})));
    writer_->open_to_ranks();
    out.varint(writer_->state().steps);
    writer_->tell_ranks(out);
  });
  rethrow(failure);
  const Bytes heard(answer.begin(), answer.end());
  Decoder in(heard);
  ranks_->team->stamps.restart(in.fixed<std::uint64_t>());
  if (!settings_.stored) return;
  Alone::is_needed = true;
  steps_ = in.varint();
  store::Options options = driver::store_options();
  options.sync = settings_.sync;
  options.hdf5_lock = hdf5_lock;
  mpi::together(team, [&] {
    ranks_->writer =
        std::make_unique<store::RankWriter>(path_, options, team.rank, ranks_->team->stamps, in.rest());
  });
}

// The first rank of each host starts that host's relay.
void Stream::announce_ranks() {
  mpi::Team& team = *ranks_->team;
  Encoder own;
  own.text(name_of_host());
  own.text(publisher_->socket_name());
  arena::Address address;
  std::vector<std::uint64_t> first_ranks;
  std::map<std::string, std::size_t> hosts;
  for (const ByteSpan rank : team.gather(own.bytes())) {
    Decoder in(rank);
    const auto [host, is_new] = hosts.try_emplace(std::string(in.text()), hosts.size());
    if (is_new) first_ranks.push_back(address.ranks.size());
    address.ranks.push_back({.host = host->second, .socket = std::string(in.text())});
  }

  if (settings_.relay) {
    const auto [answer, failure] = mpi::lead(team, [&](Encoder& out) {
      out.text(offer_.value().token());
      for (const std::uint64_t rank : first_ranks) out.varint(rank);
    });
    Decoder in(answer);
    address.token = in.text();
    bool is_first = false;
    while (!in.rest().empty()) is_first |= in.varint() == team.rank;
    mpi::together(team, [&] {
      if (is_first && !offer_) offer_.emplace(*settings_.relay, path_, address.token);
    });
    for (const ByteSpan relay : team.gather(offer_ ? bytes_of(offer_->address()) : ByteSpan())) {
      if (!relay.empty()) address.relays.emplace_back(text_of(relay));
    }
  }
  rethrow(mpi::lead(team, [&](Encoder&) { announce(address); }).second);
}

mpi::Outcome Stream::meet(Call call, mpi::Facts facts, std::uint64_t arguments) {
  Ranks& ranks = *ranks_;
  facts.epoch = ranks.team->stamps.epoch();
  facts.time_ns = wall_time_now_ns();
  const std::exception_ptr& own = ranks.failure ? ranks.failure : medium_->failure();
  mpi::Outcome outcome = mpi::meet(*ranks.team, call, failure_ ? failure_ : own, facts, arguments);
  ranks.team->stamps.begin_epoch_after(outcome.facts.epoch);
  ranks.met_at_ns = outcome.facts.time_ns;
  ranks.uses_other_opens = outcome.facts.uses_other_opens != 0;
  if (outcome.failure) failure_ = outcome.failure;
  return outcome;
}

mpi::Facts Stream::agree(Call call, mpi::Facts facts, std::uint64_t arguments) {
  // Only a rank that ends a step may be waited for by one that already knows of a failure.
  if (call < Call::kEnd) check_health();
  const mpi::Outcome outcome = meet(call, facts, arguments);
  check_health();
  return outcome.facts;
}

void Stream::before_collective(Call call, std::uint64_t arguments) {
  if (!ranks_) return;
  // With no file HDF5 waits for nobody. Outside a step, it is left to tolerate what it does of a change that
  // only some ranks make.
  if (is_stored() && (in_step_ || call != Call::kChange)) {
    agree(call, {}, arguments);
  } else {
    after_collective();
  }
}

void Stream::after_collective() {
  if (ranks_) ranks_->team->stamps.begin_epoch_after(ranks_->team->stamps.epoch());
}

void Stream::before_closing_id() {
  if (ranks_ && is_stored() && !is_forked() && !h5::library_is_closing()) meet(Call::kClose);
}

void Stream::note_failed_write() {
  if (!ranks_ || !in_step_) return;
  ranks_->attempt([] { fail(Fault::kLibrary, "a write failed"); });
}

mpi::Facts Stream::own_facts() {
  list_unresolved();
  std::erase_if(unresolved_, [&](const Named* named) { return variables_.names.is_resolved(*named); });
  const auto has_stale = [](const Opening* opening) { return opening->needs_old_generations(); };
  return {
      .has_changed = changed_ || (ranks_->writer && ranks_->writer->has_changes()),
      .lacks_names = !unresolved_.empty(),
      .has_stale_handles = std::ranges::any_of(openings_, has_stale),
      .uses_other_opens = std::ranges::any_of(openings_ | std::views::drop(1),
                                              [](const Opening* opening) { return opening->handles() > 1; })};
}

// Opening the file once more, as a search for names does, ends in a flush, which every rank must take part
// in.
void Stream::describe_with_ranks(const mpi::Facts& facts) {
  if (!is_stored()) return ranks_->attempt([&] { describe_changes(); });
  if (facts.lacks_names == 0) return;
  ranks_->attempt([&] {
    const h5::Id file = open_natively();
    variables_.names.resolve(root(), unresolved_, [&] { return h5::Id::share(file); });
  });
}

bool Stream::has_changed_anywhere(Call call) {
  if (!is_stored()) return call == Call::kBegin ? changed_ : agree(call, own_facts()).has_changed != 0;
  const mpi::Facts facts = agree(call, own_facts());
  if (facts.has_stale_handles == 0) {
    for (Opening* opening : openings_) opening->close_old_generations();
  }
  if (facts.has_changed == 0) ranks_->team->stamps.restart(ranks_->met_at_ns);
  return facts.has_changed != 0;
}

void Stream::commit_with_ranks(bool flush, std::uint64_t wall_time_ns) {
  Ranks& ranks = *ranks_;
  ByteSpan manifest;
  const auto finish = [&] {
    if (!failure_) ranks.attempt([&] { manifest = capture_->finish(wall_time_ns, logical_ids_); });
  };
  if (!flush) check_health();
  if (is_stored()) {
    if (flush) {
      describe_with_ranks(agree(Call::kEnd, own_facts()));
      ranks.attempt([&] { flush_native(); });
    }
    finish();
    return store_with_ranks(manifest);
  }
  if (flush && !failure_) describe_with_ranks({});
  if (flush && structure_changed_) ranks.attempt([&] { flush_native(); });
  finish();
  agree(Call::kEnd);
  ranks.team->stamps.restart(ranks.met_at_ns);
}

void Stream::store_with_ranks(std::optional<ByteSpan> manifest) {
  Ranks& ranks = *ranks_;
  Encoder changes;
  ranks.attempt([&] { ranks.writer->report(changes); });
  ranks.report.clear();
  mpi::encode_failure(ranks.report, ranks.failure ? ranks.failure : medium_->failure());
  ranks.report.counted(manifest.value_or(ByteSpan()));
  ranks.report.raw(changes.bytes());
  const std::vector<ByteSpan> reports = ranks.team->gather(ranks.report.bytes());

  const auto [answer, failure] = mpi::lead(*ranks.team, [&](Encoder& out) {
    std::vector<ByteSpan> manifests;
    std::vector<ByteSpan> extents;
    for (const ByteSpan report : reports) {
      Decoder in(report);
      rethrow(mpi::decode_failure(in, manifests.size()));
      manifests.push_back(in.counted());
      extents.push_back(in.rest());
    }
    writer_->take_reports(extents, ranks.writer->size());
    const std::uint64_t commits = writer_->state().commits;
    std::exception_ptr late_failure;
    try {
      if (manifest) {
        std::pmr::monotonic_buffer_resource memory;
        ranks.merger.merge(manifests, false, ranks.merged, memory);
        writer_->commit_step(manifest::encode_merged(ranks.merged, ranks.builder));
      } else {
        writer_->commit();
      }
    } catch (const std::exception&) {
      // A commit that readers can see stands, even if it could not be made durable.
      if (writer_->state().commits == commits) throw;
      late_failure = std::current_exception();
    }
    out.fixed(wall_time_now_ns());
    writer_->tell_ranks(out);
    rethrow(late_failure);
  });
  if (failure) failure_ = failure;
  if (answer.empty()) throw_failure();
  Decoder in(answer);
  ranks.team->stamps.restart(in.fixed<std::uint64_t>());
  ranks.writer->hear(in.rest());
}

bool Stream::meet_to_abort() {
  const mpi::Outcome outcome = meet(Call::kAbort, own_facts());
  if (!outcome.is_attended) throw_failure();
  ranks_->failure = nullptr;
  ranks_->team->stamps.restart(ranks_->met_at_ns);
  return outcome.facts.has_changed != 0 || failure_;
}

void Stream::drop_with_ranks() {
  mpi::together(*ranks_->team, [&] { ranks_->writer->drop(); });
  const auto [news, failure] = mpi::lead(*ranks_->team, [&](Encoder& out) {
    writer_->abort();
    writer_->tell_ranks(out);
  });
  rethrow(failure);
  ranks_->writer->hear(news);
}

// Opening a dataset that has no storage allocates that, collectively, and the abort may have taken it back. A
// handle that follows later must not be left to do it again alone.
void Stream::allocate_again() {
  Encoder own;
  for (const Opening* opening : openings_) {
    for (const std::string& path : opening->stale_datasets()) own.text(path);
  }
  const std::vector<ByteSpan> lists = ranks_->team->gather(own.bytes());
  const ByteSpan answer = mpi::lead(*ranks_->team, [&](Encoder& out) {
                            std::set<std::string_view> paths;
                            for (const ByteSpan list : lists) {
                              for (Decoder in(list); !in.rest().empty();) paths.insert(in.text());
                            }
                            for (const std::string_view path : paths) out.text(path);
                          }).first;
  const Bytes all(answer.begin(), answer.end());
  for (Decoder in(all); !in.rest().empty();) {
    const std::string path(in.text());
    const auto info = root().info_at(root().at(path.c_str()));
    if (info && info->type == H5O_TYPE_DATASET)
      h5::check(root().open(H5I_DATASET, path).close(), "cannot close '", path, "'");
  }
}

// HDF5's own close is collective, so the ranks first make sure that all have come.
void Stream::say_goodbye() {
  if (std::exchange(ranks_->has_said_goodbye, true)) return;
  const mpi::Facts facts = meet(Call::kClose, own_facts()).facts;
  changed_ = facts.has_changed != 0;
  if (!in_step_ && !failure_) describe_with_ranks(facts);
}

void Stream::close_with_ranks(std::uint64_t steps_before) {
  Ranks& ranks = *ranks_;
  const bool discards = in_step_ || failure_;
  // What HDF5 wrote as it closed.
  if (!discards) ranks.attempt([&] { store_with_ranks(std::nullopt); });
  std::exception_ptr trouble = discards ? nullptr : failure_;
  ranks.failure = nullptr;
  ranks.attempt([&] {
    if (discards || trouble) ranks.writer->drop();
    ranks.writer->leave();
  });
  ranks.writer.reset();
  // Space that a rank could not clear is left for a recovery.
  rethrow(mpi::meet(*ranks.team, Call::kWork, ranks.failure).failure);
  rethrow(mpi::lead(*ranks.team, [&](Encoder&) {
            close_store(discards || trouble, steps_before);
            writer_.reset();
            rendezvous_.reset();  // before any rank can look for a writer
          }).second);
  rethrow(trouble);
}

}  // namespace volstream::connector
