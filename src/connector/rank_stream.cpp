// A stream that an MPI job writes. Every rank has a Stream and an arena; rank 0 also has the store's writer
// and the rendezvous.
//
// A rank never throws for a failure of its own in a collective call, which would leave the others waiting in
// HDF5. It keeps the failure until the next meeting, after which it is every rank's.
#include <sys/stat.h>

#include <ranges>

#include "connector/stream.hpp"
#include "driver/superblock.hpp"
#include "manifest/merge.hpp"
#include "store/rank_writer.hpp"

namespace volstream::connector {
namespace {

using mpi::Call;

// Ranks with the same one can reach each other's sockets.
std::string name_of_host() {
  const auto network = Paths().stat("/proc/self/ns/net");
  return concat(store::this_host(), ":", network ? network->st_ino : 0);
}

class RankStream final : public Stream {
 public:
  RankStream(const Request& request, std::shared_ptr<mpi::Team> team);
  RankStream(const RankStream&) = delete;
  RankStream& operator=(const RankStream&) = delete;
  ~RankStream() override;

  void set_queue_policy(arena::Policy policy, std::uint64_t reserve_steps) override;
  bool wait_for_subscribers(std::uint64_t count, const Deadline& deadline) override;
  void latch_failure() override {
    if (!own_failure_) own_failure_ = std::current_exception();
  }
  void before_collective(Call call, std::uint64_t arguments) override;
  void after_collective() override { team_->stamps.begin_epoch_after(team_->stamps.epoch()); }
  void before_closing_id() override;
  void note_failed_write() override;
  bool has_changed(Call call) override;

 private:
  std::shared_ptr<driver::WriterMedium> stored_medium() override;
  void together(const std::function<void()>& work) override { mpi::together(*team_, work); }
  void announce() override;
  void flush_native() override;
  void store_unnumbered() override;
  void store_step(bool flush, std::uint64_t wall_time_ns) override;
  bool begin_abort() override;
  void drop_stored_changes() override;
  void reopen_last_commit() override;
  void describe_before_closing() override;
  void close_store(bool discard, std::uint64_t steps_before) override;

  void claim(const Request& request);
  mpi::Outcome meet(Call call, mpi::Facts facts = {}, std::uint64_t arguments = 0);
  // A meeting that throws its failure.
  mpi::Facts agree(Call call, mpi::Facts facts = {}, std::uint64_t arguments = 0);
  mpi::Facts own_facts();
  void describe(const mpi::Facts& facts);
  // Commits every rank's changes: as a step, if there is a manifest.
  void commit_changes(std::optional<ByteSpan> manifest);
  // Rank 0's part in that. The answer is: time:u64 late_failure news.
  void commit_reports(std::span<const ByteSpan> reports, bool is_step, Encoder& answer);
  void allocate_again();

  std::unique_ptr<store::RankWriter> writer_;  // null with no file
  std::exception_ptr own_failure_;             // that the others have yet to hear of
  std::uint64_t met_at_ns_ = 0;
  bool uses_other_opens_ = false;  // than the first, on any rank, as of the last meeting
  bool has_said_goodbye_ = false;

  Encoder report_;
  manifest::Merger merger_;
  manifest::Manifest merged_;
  manifest::Builder builder_{true};
};

RankStream::RankStream(const Request& request, std::shared_ptr<mpi::Team> team)
    : Stream(request, std::move(team)) {
  claim(request);
  use_new_medium();
}

RankStream::~RankStream() {
  medium_->retire();
  if (is_forked()) leak(std::move(writer_));
  if (claim_.writer() == nullptr || capture_) return;
  // HDF5 refused a file that had been made ready for the ranks.
  writer_.reset();
  (void)failure_of([&] { claim_.close_store(true, claim_.had_journal() || (!created_ && steps_ > 0)); });
}

void RankStream::claim(const Request& request) {
  const Bytes answer = mpi::lead(*team_, [&](Encoder& out) {
    take_claim(request, Claim::Listening::kRequired);
    out.fixed(wall_time_now_ns());
    if (!is_stored()) return;
    store::Writer& writer = *claim_.writer();
    // No one rank knows when the file is first changed.
    if (found_at_ns_) writer.commit_step(manifest::encode_whole_file(*std::exchange(found_at_ns_, {})));
    writer.open_to_ranks();
    out.varint(writer.state().steps);
    writer.tell_ranks(out);
  });
  Decoder in(answer);
  team_->stamps.restart(in.fixed<std::uint64_t>());
  if (!is_stored()) return;
  Alone::is_needed = true;
  steps_ = in.varint();
  store::Options options = driver::store_options();
  options.sync = settings_.sync;
  options.hdf5_lock = request.hdf5_lock;
  together([&] {
    writer_ = std::make_unique<store::RankWriter>(path_, options, team_->rank, team_->stamps, in.rest());
  });
}

std::shared_ptr<driver::WriterMedium> RankStream::stored_medium() {
  auto medium = std::make_shared<driver::WriterMedium>(*writer_);
  medium->team = team_;
  return medium;
}

// The first rank of each host starts that host's relay.
void RankStream::announce() {
  Encoder own;
  own.text(name_of_host());
  own.text(publisher_->socket_name());
  arena::Address address = own_address();
  std::vector<std::uint64_t> first_ranks;
  std::map<std::string, std::size_t> hosts;
  for (const ByteSpan rank : team_->gather(own.bytes())) {
    Decoder in(rank);
    const auto [host, is_new] = hosts.try_emplace(std::string(in.text()), hosts.size());
    if (is_new) first_ranks.push_back(address.ranks.size());
    address.ranks.push_back({.host = host->second, .socket = std::string(in.text())});
  }

  if (settings_.relay) {
    const Bytes answer = mpi::lead(*team_, [&](Encoder& out) {
      out.text(claim_.offer().value().token());
      for (const std::uint64_t rank : first_ranks) out.varint(rank);
    });
    Decoder in(answer);
    const std::string token(in.text());
    bool is_first = false;
    while (!in.rest().empty()) is_first |= in.varint() == team_->rank;
    together([&] {
      if (is_first) claim_.offer_to_relay(token);
    });
    const std::optional<remote::Offer>& offer = claim_.offer();
    for (const ByteSpan relay : team_->gather(offer ? bytes_of(offer->address()) : ByteSpan())) {
      if (!relay.empty()) address.relays.emplace_back(text_of(relay));
    }
  }
  mpi::lead(*team_, [&](Encoder&) { claim_.announce(address); });
}

mpi::Outcome RankStream::meet(Call call, mpi::Facts facts, std::uint64_t arguments) {
  facts.epoch = team_->stamps.epoch();
  facts.time_ns = wall_time_now_ns();
  const std::exception_ptr& own = own_failure_ ? own_failure_ : medium_->failure();
  mpi::Outcome outcome = mpi::meet(*team_, call, failure_ ? failure_ : own, facts, arguments);
  team_->stamps.begin_epoch_after(outcome.facts.epoch);
  met_at_ns_ = outcome.facts.time_ns;
  uses_other_opens_ = outcome.facts.uses_other_opens != 0;
  if (outcome.failure) failure_ = outcome.failure;
  return outcome;
}

mpi::Facts RankStream::agree(Call call, mpi::Facts facts, std::uint64_t arguments) {
  // Only a rank that ends a step may be waited for by one that already knows of a failure.
  if (call < Call::kEnd) check_health();
  const mpi::Outcome outcome = meet(call, facts, arguments);
  check_health();
  return outcome.facts;
}

void RankStream::before_collective(Call call, std::uint64_t arguments) {
  // With no file HDF5 waits for nobody. Outside a step, it is left to tolerate what it does of a change that
  // only some ranks make.
  if (is_stored() && (in_step_ || call != Call::kChange)) {
    agree(call, {}, arguments);
  } else {
    after_collective();
  }
}

void RankStream::before_closing_id() {
  if (is_stored() && !is_forked() && !h5::library_is_closing()) meet(Call::kClose);
}

void RankStream::note_failed_write() {
  if (in_step_) attempt([] { fail(Fault::kLibrary, "a write failed"); });
}

mpi::Facts RankStream::own_facts() {
  list_unresolved();
  std::erase_if(unresolved_, [&](const Named* named) { return variables_.names.is_resolved(*named); });
  const auto has_stale = [](const Opening* opening) { return opening->needs_old_generations(); };
  return {
      .has_changed = changed_ || (writer_ && writer_->has_changes()),
      .lacks_names = !unresolved_.empty(),
      .has_stale_handles = std::ranges::any_of(openings_, has_stale),
      .uses_other_opens = std::ranges::any_of(openings_ | std::views::drop(1),
                                              [](const Opening* opening) { return opening->handles() > 1; })};
}

// Opening the file once more, as a search for names does, ends in a flush, which every rank must take part
// in.
void RankStream::describe(const mpi::Facts& facts) {
  if (!is_stored()) return attempt([&] { describe_changes(); });
  if (facts.lacks_names == 0) return;
  attempt([&] {
    const h5::Id file = open_natively();
    variables_.names.resolve(root(), unresolved_, [&] { return h5::Id::share(file); });
  });
}

bool RankStream::has_changed(Call call) {
  if (!is_stored()) return call == Call::kBegin ? changed_ : agree(call, own_facts()).has_changed != 0;
  const mpi::Facts facts = agree(call, own_facts());
  if (facts.has_stale_handles == 0) {
    for (Opening* opening : openings_) opening->close_old_generations();
  }
  if (facts.has_changed == 0) team_->stamps.restart(met_at_ns_);
  return facts.has_changed != 0;
}

void RankStream::flush_native() {
  flush_whole(std::span(openings_).first(uses_other_opens_ || !is_stored() ? openings_.size() : 1));
}

void RankStream::store_unnumbered() {
  attempt([&] { flush_unnumbered(); });
  if (is_stored()) commit_changes(std::nullopt);
  check_health();
}

void RankStream::store_step(bool flush, std::uint64_t wall_time_ns) {
  ByteSpan manifest;
  const auto finish = [&] {
    if (!failure_) attempt([&] { manifest = capture_->finish(wall_time_ns, logical_ids_); });
  };
  if (!flush) check_health();
  if (is_stored()) {
    if (flush) {
      describe(agree(Call::kEnd, own_facts()));
      attempt([&] { flush_native(); });
    }
    finish();
    return commit_changes(manifest);
  }
  if (flush && !failure_) describe({});
  if (flush && structure_changed_) attempt([&] { flush_native(); });
  finish();
  agree(Call::kEnd);
  team_->stamps.restart(met_at_ns_);
}

void RankStream::commit_changes(std::optional<ByteSpan> manifest) {
  Encoder changes;
  attempt([&] { writer_->report(changes); });
  report_.clear();
  mpi::encode_failure(report_, own_failure_ ? own_failure_ : medium_->failure());
  report_.counted(manifest.value_or(ByteSpan()));
  report_.raw(changes.bytes());
  const std::vector<ByteSpan> reports = team_->gather(report_.bytes());

  Bytes answer;
  try {
    answer = mpi::lead(*team_, [&](Encoder& out) { commit_reports(reports, manifest.has_value(), out); });
  } catch (const Error&) {
    failure_ = std::current_exception();
    throw_failure();
  }
  Decoder in(answer);
  team_->stamps.restart(in.fixed<std::uint64_t>());
  if (const std::exception_ptr late_failure = mpi::decode_failure(in, 0)) failure_ = late_failure;
  writer_->hear(in.rest());
}

void RankStream::commit_reports(std::span<const ByteSpan> reports, bool is_step, Encoder& answer) {
  std::vector<ByteSpan> manifests;
  std::vector<ByteSpan> extents;
  for (const ByteSpan report : reports) {
    Decoder in(report);
    rethrow_if(mpi::decode_failure(in, manifests.size()));
    manifests.push_back(in.counted());
    extents.push_back(in.rest());
  }
  store::Writer& writer = *claim_.writer();
  writer.take_reports(extents, writer_->size());
  const std::uint64_t commits = writer.state().commits;
  const std::exception_ptr failure = failure_of([&] {
    if (!is_step) return writer.commit();
    std::pmr::monotonic_buffer_resource memory;
    merger_.merge(manifests, false, merged_, memory);
    writer.commit_step(manifest::encode_merged(merged_, builder_));
  });
  // A commit that readers can see stands, even if it could not be made durable.
  if (writer.state().commits == commits) rethrow_if(failure);
  answer.fixed(wall_time_now_ns());
  mpi::encode_failure(answer, failure);
  writer.tell_ranks(answer);
}

void RankStream::set_queue_policy(arena::Policy policy, std::uint64_t reserve_steps) {
  // Rank 0 decides what is discarded, and another rank may be a step ahead of it.
  const bool keeps_more = team_->rank > 0 && policy == arena::Policy::kDiscard;
  Stream::set_queue_policy(policy,
                           keeps_more ? std::max<std::uint64_t>(reserve_steps, 1) + 1 : reserve_steps);
}

bool RankStream::wait_for_subscribers(std::uint64_t count, const Deadline& deadline) {
  const bool is_ready = team_->rank == 0 && Stream::wait_for_subscribers(count, deadline);
  return agree(Call::kWait, {.is_ready = is_ready}).is_ready != 0;
}

bool RankStream::begin_abort() {
  const mpi::Outcome outcome = meet(Call::kAbort, own_facts());
  if (!outcome.is_attended) throw_failure();
  own_failure_ = nullptr;
  team_->stamps.restart(met_at_ns_);
  return outcome.facts.has_changed != 0 || failure_;
}

void RankStream::drop_stored_changes() {
  together([&] { writer_->drop(); });
  const Bytes news = mpi::lead(*team_, [&](Encoder& out) {
    claim_.writer()->abort();
    claim_.writer()->tell_ranks(out);
  });
  writer_->hear(news);
}

void RankStream::reopen_last_commit() {
  Stream::reopen_last_commit();
  if (is_stored()) allocate_again();
}

// Opening a dataset that has no storage allocates that, collectively, and the abort may have taken it back. A
// handle that follows later must not be left to do it again alone.
void RankStream::allocate_again() {
  Encoder own;
  for (const Opening* opening : openings_) {
    for (const std::string& path : opening->stale_datasets()) own.text(path);
  }
  const std::vector<ByteSpan> lists = team_->gather(own.bytes());
  const Bytes all = mpi::lead(*team_, [&](Encoder& out) {
    std::set<std::string_view> paths;
    for (const ByteSpan list : lists) {
      for (Decoder in(list); !in.rest().empty();) paths.insert(in.text());
    }
    for (const std::string_view path : paths) out.text(path);
  });
  for (Decoder in(all); !in.rest().empty();) {
    const std::string path(in.text());
    const auto info = root().info_at(root().at(path.c_str()));
    if (info && info->type == H5O_TYPE_DATASET)
      h5::check(root().open(H5I_DATASET, path).close(), "cannot close '", path, "'");
  }
}

// HDF5's own close is collective, so the ranks first make sure that all have come.
void RankStream::describe_before_closing() {
  if (std::exchange(has_said_goodbye_, true)) return;
  const mpi::Facts facts = meet(Call::kClose, own_facts()).facts;
  changed_ = facts.has_changed != 0;
  if (!in_step_ && !failure_) describe(facts);
}

void RankStream::close_store(bool discard, std::uint64_t steps_before) {
  // What HDF5 wrote as it closed.
  if (!discard) attempt([&] { commit_changes(std::nullopt); });
  std::exception_ptr trouble = discard ? nullptr : failure_;
  own_failure_ = nullptr;
  attempt([&] {
    if (discard || trouble) writer_->drop();
    writer_->leave();
  });
  writer_.reset();
  // Space that a rank could not clear is left for a recovery.
  rethrow_if(mpi::meet(*team_, Call::kWork, own_failure_).failure);
  mpi::lead(*team_, [&](Encoder&) {
    claim_.close_store(discard || trouble, keeps_journal(steps_before));
    claim_.release_store();
    claim_.release_rendezvous();  // before any rank can look for a writer
  });
  rethrow_if(trouble);
}

}  // namespace

std::shared_ptr<Stream> claim_rank_stream(const Stream::Request& request, std::shared_ptr<mpi::Team> team) {
  return std::make_shared<RankStream>(request, std::move(team));
}

}  // namespace volstream::connector
