#include "connector/stream.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "driver/sharing.hpp"
#include "driver/superblock.hpp"
#include "net/settings.hpp"

namespace volstream::connector {
namespace {

std::vector<Stream*>& open_streams() {
  static auto* const streams = new std::vector<Stream*>;  // outlives HDF5's exit handler
  return *streams;
}

bool watching_library_close = false;

// A stream that listens takes four descriptors more than a native file. A program that knows nothing of that
// gets one such stream for this many of its limit.
constexpr std::size_t kDescriptorsPerListener = 64;
// How long a writer waits for HDF5's lock, which a reader may be holding for a quick look.
constexpr std::uint64_t kLockPatienceMs = 1000;

// `h5stream run` names a file here, and recovers what is listed in it if the program dies.
void tell_supervisor(const std::string& path) {
  const char* list = std::getenv("VOL_STREAM_RUN_LIST");  // NOLINT(concurrency-mt-unsafe)
  const Fd fd(list != nullptr ? ::open(list, O_WRONLY | O_APPEND | O_CLOEXEC) : -1);
  if (fd && ::write(fd.get(), path.c_str(), path.size() + 1) < 0)
    warn("'", path, "' will not be recovered if this program dies");
}

std::string text_of_failure(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace

bool Stream::is_at(const std::string& path, const std::optional<struct stat>& status) const {
  const store::FileStatus& identity = medium_->identity;
  return is_stored() ? status && identity.inode == status->st_ino && identity.device == status->st_dev
                     : path_ == path;
}

std::shared_ptr<Stream> Stream::find(const std::string& path) {
  const auto status = Paths().stat(path);
  for (Stream* stream : open_streams()) {
    if (!stream->is_forked() && stream->is_at(path, status)) return stream->shared_from_this();
  }
  return nullptr;
}

std::shared_ptr<Stream> Stream::find_inherited(const std::string& path) {
  for (Stream* stream : open_streams()) {
    if (stream->is_forked() && stream->changed_ && stream->is_at(path, Paths().stat(path)))
      return stream->shared_from_this();
  }
  return nullptr;
}

std::shared_ptr<Stream> Stream::with_file_number(std::uint64_t number) {
  const auto found = std::ranges::find(open_streams(), number, &Stream::file_number_);
  return found == open_streams().end() ? nullptr : (*found)->shared_from_this();
}

bool Stream::is_any_besides(const Stream* known) {
  return std::ranges::any_of(open_streams(), [&](const Stream* stream) { return stream != known; });
}

Stream::Stream(std::string path, store::Writer::Mode mode, Settings settings, bool hdf5_lock,
               std::shared_ptr<mpi::Team> team)
    : path_(std::move(path)),
      settings_(std::move(settings)),
      created_(mode != store::Writer::Mode::kOpen),
      listens_(team || !settings_.stored || !settings_.rules.enabled ||
               std::size_t(std::ranges::count(open_streams(), true, &Stream::listens_)) <
                   descriptor_limit() / kDescriptorsPerListener),
      ranks_(team ? std::make_unique<Ranks>(std::move(team)) : nullptr),
      variables_(settings_.stored) {
  if (ranks_) {
    claim_with_ranks(mode, hdf5_lock);
  } else {
    claim(mode, hdf5_lock);
    if (settings_.rules.ends_steps_before_close()) advisor_ = std::make_unique<Advisor>();
  }
  if (!settings_.stored) {
    image_ = std::make_shared<driver::WriterMedium::Image>();
    catalog_ = std::make_shared<Catalog>();
  }
  use_new_medium();
}

void Stream::claim(store::Writer::Mode mode, bool hdf5_lock) {
  const Paths paths = listens_ ? Paths::anchored_beside(path_) : Paths();
  try {
    rendezvous_ =
        std::make_unique<arena::Rendezvous>(path_, paths, settings_.relay && settings_.stored ? 0600 : 0666);
  } catch (const Error& error) {
    if (ranks_ || !settings_.stored || (error.error_number() != EACCES && error.error_number() != EPERM))
      throw;
    listens_ = false;
  }
  // Before the file is touched, since it may fail.
  if (settings_.relay) offer_.emplace(*settings_.relay, path_, net::new_token());
  tell_supervisor(path_);
  if (settings_.stored) open_store(paths, mode, hdf5_lock);
}

void Stream::open_store(const Paths& paths, store::Writer::Mode mode, bool hdf5_lock) {
  files_ = store::writer_file_system(paths);
  store::Options options = driver::store_options();
  options.files = files_.get();
  options.sync = settings_.sync;
  options.hdf5_lock = hdf5_lock;
  // A program that never asked for history gets a bounded one.
  retention_is_default_ = settings_.history_bytes_is_default && settings_.rules.enabled;
  if (!settings_.history_bytes_is_default || retention_is_default_) {
    options.retention = {
        .max_steps = 0, .max_bytes = settings_.history_bytes, .is_default = retention_is_default_};
  }
  // Readers that come meanwhile see the rendezvous, and wait for this writer.
  for (const Deadline deadline = Deadline::after_ms(kLockPatienceMs); !writer_;) {
    try {
      writer_ = std::make_unique<store::Writer>(path_, mode, options);
    } catch (const Error& error) {
      if (error.error_number() != EAGAIN || mode == store::Writer::Mode::kExclusive || deadline.passed())
        throw;
      const h5::Unlocked unlocked;
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  had_journal_ = writer_->has_journal();
  steps_ = writer_->state().steps;
  if (!created_ && steps_ == 0 && settings_.rules.enabled)
    found_at_ns_ = writer_->file().status().modified_ns;
  if (writer_->was_recovered()) clear_write_flags();
}

Stream::~Stream() {
  std::erase(open_streams(), this);
  if (medium_) medium_->retire();
  if (!ranks_ || !writer_ || capture_) return;
  // HDF5 refused a file that had been made ready for the ranks.
  ranks_->writer.reset();
  ranks_->attempt([&] { close_store(true, had_journal_ ? steps_ : 0); });
}

void Stream::use_new_medium() {
  store::Sink* sink = ranks_ ? static_cast<store::Sink*>(ranks_->writer.get()) : writer_.get();
  medium_ = sink != nullptr ? std::make_shared<driver::WriterMedium>(*sink)
                            : std::make_shared<driver::WriterMedium>(image_);
  if (is_stored()) medium_->path = path_;
  if (is_stored() && ranks_) medium_->team = ranks_->team;
  medium_->serves_readers = settings_.rules.enabled && !ranks_;
  driver::offer(medium_);
  flusher_.touch_file();
}

void Stream::clear_write_flags() {
  if (writer_) return driver::clear_write_flags(*writer_);
  const auto read = [&](std::uint64_t address, MutableSpan out) { medium_->read(address, out, false); };
  if (const auto superblock = driver::closed_superblock(read, medium_->size()))
    medium_->write(superblock->offset, superblock->bytes);
}

void Stream::open_arena() {
  arena::Publisher::Settings arena{.proof_path = is_stored() ? path_ : arena::rendezvous_path(path_),
                                   .arena_bytes = settings_.arena_bytes,
                                   .next_step = steps_};
  if (!listens_) arena = {.proof_path = "", .arena_bytes = arena::kMinArenaBytes, .next_step = steps_};
  if (!is_stored()) {
    arena.spill_folder = settings_.spill_folder;
    arena.spill_bytes = settings_.history_bytes;
    arena.schema = [catalog = catalog_.get()] { return catalog->encode(); };
  }
  publisher_ = std::shared_ptr<arena::Publisher>(
      new arena::Publisher(std::move(arena)),
      [catalog = catalog_](arena::Publisher* publisher) { delete publisher; });
  capture_.emplace(variables_, *publisher_, settings_.stored, ranks_ ? &ranks_->team->stamps : nullptr,
                   ranks_ ? ranks_->team->rank : 0);
}

void Stream::announce(arena::Address address) {
  address.socket = publisher_->socket_name();
  address.inode = medium_->identity.inode;
  if (offer_) address.token = offer_->token();
  if (offer_ && !ranks_) address.relays = {offer_->address()};
  rendezvous_->announce(address, writer_ ? std::optional(writer_->file().permissions()) : std::nullopt);
}

void Stream::start(Opening& first) {
  add(first);
  file_number_ = root().info().fileno;
  ranks_ ? mpi::together(*ranks_->team, [&] { open_arena(); }) : open_arena();
  // Readers need a commit to open.
  changed_ = !had_journal_;
  commit_unnumbered(mpi::Call::kBegin);
  if (ranks_) {
    announce_ranks();
  } else if (rendezvous_) {
    announce({});
  }

  // HDF5 has dropped most of its interfaces by the time that it closes files at exit, but not before this.
  const auto library_closes = [](void*) {
    watching_library_close = false;
    for (Stream* stream : open_streams()) stream->prepare_to_close();
  };
  if (!std::exchange(watching_library_close, true))
    h5::check(H5atclose(library_closes, nullptr), "cannot watch for exit");
  open_streams().push_back(this);
  medium_->on_last_close = [self = shared_from_this()] { self->close(); };
}

void Stream::remove(Opening& opening) {
  if (openings_.size() == 1 && capture_ && !h5::library_is_closing()) prepare_to_close();
  std::erase(openings_, &opening);
  flusher_.touch_file();
}

H5F_step_status_t Stream::status() const {
  if (in_step_) return H5F_STEP_IN_STEP;
  return waiting_threads_ > 0 ? H5F_STEP_COMMITTING : H5F_STEP_NOT_IN_STEP;
}

void Stream::throw_failure() const {
  if (origin_.forked())
    fail(Fault::kForked, "'", path_, "' is being written by the parent of this forked process");
  try {
    std::rethrow_exception(failure_ ? failure_ : medium_->failure());
  } catch (const Error& error) {
    throw Error(error.fault(),
                concat(error.what(), "; '", path_, "' takes no more changes until ",
                       flush_order_ ? "closing it" : "H5Fabort_step", " takes it back to its last commit"),
                error.error_number());
  }
}

void Stream::flush_native() {
  if (medium_->team) {
    for (const Opening* opening : std::span(openings_).first(ranks_->uses_other_opens ? openings_.size() : 1))
      opening->root().flush_file();
    return flusher_.flushed_file(*medium_);
  }
  std::size_t handles = 0;
  for (const Opening* opening : openings_) handles += opening->handles();
  if (!writer_ || openings_.empty() ||
      !flusher_.flush_datasets(openings_.front()->file_if_native(), *medium_, handles)) {
    // Each open of the file flushes only its own datasets' chunk caches.
    for (const Opening* opening : openings_) opening->root().flush_file();
    flusher_.flushed_file(*medium_);
  }
  check_health();
}

void Stream::resolve_names(std::span<Named* const> objects) {
  variables_.names.resolve(root(), objects, [&] { return open_natively(); });
}

void Stream::list_unresolved() {
  unresolved_.clear();
  for (const VariablePointer& variable : capture_->written()) {
    if (variable->names_epoch != variables_.names.epoch()) unresolved_.push_back(variable->owner.get());
  }
}

void Stream::describe_changes() {
  list_unresolved();
  if (catalog_) catalog_->list_owners(unresolved_);
  const auto is_resolved = [&](const Named* named) { return variables_.names.is_resolved(*named); };
  if (!std::ranges::all_of(unresolved_, is_resolved)) resolve_names(unresolved_);
  if (catalog_) catalog_->commit(variables_, [&] { return open_natively(); });
}

// Readers take a file with no journal for one step, so it keeps that number when a journal begins.
void Stream::commit_found_file() {
  const std::uint64_t wall_time_ns = std::exchange(found_at_ns_, std::nullopt).value();
  try {
    publisher_->begin_step();
    writer_->commit_step(manifest::encode_whole_file(wall_time_ns));
  } catch (const std::exception&) {
    latch_failure();
    if (writer_->state().steps == steps_) throw_failure();
  }
  publisher_->publish(wall_time_ns);
  ++steps_;
  check_health();
}

void Stream::save_unnumbered() {
  if (catalog_) describe_changes();
  flush_native();
  if (catalog_) {
    medium_->commit_image();
    catalog_->forget_resized();
  } else if (!ranks_) {
    writer_->commit();
  }
}

void Stream::commit_unnumbered(mpi::Call call) {
  check_health();
  if (!has_changed(call)) return;
  if (ranks_) {
    ranks_->attempt([&] { save_unnumbered(); });
    if (is_stored()) store_with_ranks(std::nullopt);
    check_health();
  } else {
    try {
      save_unnumbered();
    } catch (const std::exception&) {
      latch_failure();
      throw_failure();
    }
  }
  capture_->clear();
  publisher_->abandon();
  if (flush_order_) flush_order_->clear();
  changed_ = structure_changed_ = false;
}

void Stream::commit_alone(bool flush, std::uint64_t wall_time_ns) {
  check_health();
  try {
    if (flush) describe_changes();
    if (flush && (writer_ || structure_changed_)) flush_native();
    const ByteSpan manifest = capture_->finish(wall_time_ns, logical_ids_);
    if (writer_) writer_->commit_step(manifest);
  } catch (const std::exception&) {
    latch_failure();
    // A step that readers can see is committed, even if it could not be made durable.
    if (!writer_ || writer_->state().steps == steps_) throw_failure();
  }
}

void Stream::commit(bool flush) {
  const std::uint64_t wall_time_ns = wall_time_ns_ != 0 ? wall_time_ns_ : wall_time_now_ns();
  ranks_ ? commit_with_ranks(flush, wall_time_ns) : commit_alone(flush, wall_time_ns);
  // A stream with no file is flushed only so that a later abort can come back here, and the catalog can
  // restore extents without that.
  if (flush && structure_changed_ && !is_stored()) {
    medium_->commit_image();
    catalog_->forget_resized();
  }
  publisher_->publish(wall_time_ns);
  ++steps_;
  capture_->clear();
  if (flush_order_) flush_order_->clear();
  changed_ = structure_changed_ = in_step_ = false;
  wall_time_ns_ = 0;
  logical_ids_.clear();
  check_health();
}

void Stream::begin_step(h5::Indices logical_ids, std::uint64_t wall_time_ns) {
  if (in_step_)
    fail(Fault::kState, "step ", steps_, " of '", path_, "' is already open; end or abort it first");
  commit_unnumbered(mpi::Call::kBegin);
  if (std::exchange(settings_.rules.enabled, false) && retention_is_default_) set_retention({});
  found_at_ns_.reset();
  medium_->serves_readers = false;
  advisor_.reset();
  in_step_ = true;
  logical_ids_.assign(logical_ids.begin(), logical_ids.end());
  wall_time_ns_ = wall_time_ns != 0 ? wall_time_ns : wall_time_now_ns();
}

void Stream::commit_step() {
  if (!in_step_) fail(Fault::kState, "'", path_, "' has no open step to end; call H5Fbegin_step first");
  commit(true);
}

void Stream::end_automatic_step() {
  if (!has_changed(mpi::Call::kFlush)) return;
  commit(true);
  if (advisor_ && !advisor_->step_ended()) advisor_.reset();
  wait_for_queue(Deadline::never());
}

void Stream::flushed() {
  if (flush_order_) flush_order_->flushed_file();
  after_flush(true, flush_order_ && flush_order_->due_after());
}

void Stream::flushed_object(const VariablePointer& dataset) {
  if (in_step_ || !changed_) return after_flush(true, false);
  after_flush(flush_order_->flushed(dataset), dataset && dataset == flush_order_->due_after());
}

void Stream::start_swmr() {
  if (!writer_ || flush_order_) return;
  if (settings_.rules.enabled) end_automatic_step();
  changed_ = true;  // the superblock has
  commit_unnumbered(mpi::Call::kFlush);
  try {
    writer_->write_through();
  } catch (const std::exception&) {
    latch_failure();
  }
  flush_order_ = std::make_unique<FlushOrder>();
  check_health();
}

void Stream::after_flush(bool may_end_step, bool is_due) {
  check_health();
  if (in_step_) return;
  if (settings_.rules.enabled) {
    if (advisor_) advisor_->flushed();
    // Under another rule, a flush may fall in the middle of a step.
    if (is_due || (settings_.rules.on_flush && may_end_step)) end_automatic_step();
  } else if (may_end_step) {
    commit_unnumbered(mpi::Call::kFlush);
  }
}

void Stream::abort_step() {
  if (origin_.forked()) throw_failure();
  if (flush_order_) {
    fail(Fault::kState, "a step of '", path_,
         "' cannot be aborted in SWMR write mode, since stock readers may have seen it; end it, or close the "
         "file to go back to the last commit");
  }
  if (!in_step_ && !failure_ && (ranks_ || !medium_->failure()))
    fail(Fault::kState, "'", path_, "' has no open step to abort");
  if (ranks_ ? meet_to_abort() : changed_ || failure_ || medium_->failure()) {
    const auto check_movable = [&] {
      for (const Opening* opening : openings_) opening->check_movable();
    };
    ranks_ ? mpi::together(*ranks_->team, check_movable) : check_movable();
    try {
      // The old generation is flushed into memory first, so that it need not read anything in order to close.
      if (!medium_->is_retired()) {
        medium_->divert();
        const h5::Quiet quiet;
        for (Opening* opening : openings_) opening->leave();
      }
      medium_->retire();
      if (is_stored()) ranks_ ? drop_with_ranks() : writer_->abort();
      use_new_medium();
      if (!medium_->team) clear_write_flags();
      for (Opening* opening : openings_) opening->enter(medium_);
      medium_->on_last_close = [self = shared_from_this()] { self->close(); };
      file_number_ = root().info().fileno;
      variables_.clear();
      if (catalog_) restore_extents();
      if (medium_->team) allocate_again();
    } catch (const std::exception&) {
      failure_ = std::current_exception();
      throw;
    }
  }
  capture_->clear();
  publisher_->abandon();
  failure_ = nullptr;
  changed_ = structure_changed_ = in_step_ = false;
  wall_time_ns_ = 0;
  logical_ids_.clear();
}

void Stream::restore_extents() {
  catalog_->abort();
  for (const auto& [path, dims] : catalog_->resized_extents()) {
    const Under dataset = root().open(H5I_DATASET, path);
    dataset.set_extent(dims);
    h5::check(dataset.close(), "cannot close '", path, "'");
  }
}

void Stream::set_retention(store::Retention retention) {
  retention_is_default_ = false;
  if (writer_) writer_->set_retention(retention);
}

void Stream::set_queue_policy(arena::Policy policy, std::uint64_t reserve_steps) {
  // Rank 0 decides what is discarded, and another rank may be a step ahead of it.
  const bool keeps_more = ranks_ && ranks_->team->rank > 0 && policy == arena::Policy::kDiscard;
  publisher_->set_policy(policy, keeps_more ? std::max<std::uint64_t>(reserve_steps, 1) + 1 : reserve_steps);
}

bool Stream::wait_for_queue(const Deadline& deadline) {
  const auto goal = publisher_->unmet_goal();
  if (!goal) return true;
  // Another thread may close the file meanwhile.
  const auto self = shared_from_this();
  const auto publisher = publisher_;
  ++waiting_threads_;
  bool met = false;
  {
    const h5::Unlocked unlocked;
    met = publisher->wait_for(*goal, deadline);
  }
  --waiting_threads_;
  return met;
}

bool Stream::wait_for_subscribers(std::uint64_t count, const Deadline& deadline) {
  if (!listens_ && count > 0) {
    fail(Fault::kUnsupported, "'", path_,
         "' cannot count its subscribers, who follow its journal, since its folder is "
         "read-only or this process has many files open for its limit on descriptors");
  }
  const auto wait = [&, publisher = publisher_] {
    const h5::Unlocked unlocked;
    return publisher->wait_for_subscribers(count, deadline);
  };
  if (!ranks_) return wait();
  return agree(mpi::Call::kWait, {.is_ready = ranks_->team->rank == 0 && wait()}).is_ready != 0;
}

void Stream::prepare_to_close() noexcept {
  if (origin_.forked() || openings_.empty() || (!ranks_ && (in_step_ || failure_))) return;
  try {
    ranks_ ? say_goodbye() : describe_changes();
  } catch (const std::exception&) {
    latch_failure();
  }
}

void Stream::close_store(bool discard, std::uint64_t steps_before) {
  if (discard && writer_->writes_through()) writer_->end_write_through();
  if (discard) writer_->abort();
  clear_write_flags();
  writer_->commit();
  // Readers keep it too, by their lock. Where the filesystem has none, only those that have joined are known.
  const bool is_history =
      had_journal_ || steps_before > 0 || (steps_ > 0 && (!created_ || publisher_->has_readers()));
  if (is_history) {
    writer_->close();
  } else {
    writer_->close_and_forget();
  }
}

void Stream::close() noexcept {
  std::erase(open_streams(), this);
  if (origin_.forked()) {
    // Their threads exist only in the parent, and so does the right to clean up.
    medium_->retire();
    // NOLINTBEGIN(bugprone-unused-return-value)
    (void)rendezvous_.release();
    (void)writer_.release();
    (void)files_.release();
    (void)ranks_.release();
    (void)new (std::nothrow) std::shared_ptr<arena::Publisher>(std::move(publisher_));
    // NOLINTEND(bugprone-unused-return-value)
    return;
  }
  const std::uint64_t steps_before = steps_;
  try {
    if (settings_.rules.enabled && changed_) commit(false);
  } catch (const std::exception&) {
    // It is latched, and reported below.
    if (!failure_ && !medium_->failure()) latch_failure();
  }
  close_failure_ = failure_ || ranks_ ? failure_ : medium_->failure();
  const bool warns = !ranks_ || ranks_->team->rank == 0;
  if (close_failure_ && warns) {
    warn("the changes to '", path_, "' after its last commit are lost: ", text_of_failure(close_failure_));
  } else if (in_step_ && warns) {
    warn("'", path_, "' was closed inside step ", steps_, ", which is aborted");
  }
  medium_->retire();
  try {
    if (is_stored())
      ranks_ ? close_with_ranks(steps_before) : close_store(close_failure_ || in_step_, steps_before);
  } catch (const std::exception& error) {
    close_failure_ = std::current_exception();
    if (warns)
      warn("'", path_, "' could not be brought up to date: ", error.what(),
           ". Its steps are in its journal; run `h5stream recover`");
  }
  // The file is free for others before subscribers hear that the stream has ended.
  writer_.reset();
  files_.reset();
  publisher_->close();
  rendezvous_.reset();
  offer_.reset();
  capture_.reset();
  publisher_.reset();
}

}  // namespace volstream::connector
