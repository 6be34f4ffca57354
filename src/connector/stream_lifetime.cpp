// Finding, starting and closing a stream. Its steps are in stream.cpp.
#include <sys/stat.h>

#include "connector/stream.hpp"
#include "driver/sharing.hpp"

namespace volstream::connector {
namespace {

std::vector<Stream*>& open_streams() {
  static auto* const streams = new std::vector<Stream*>;  // outlives HDF5's exit handler
  return *streams;
}

bool watching_library_close = false;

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

std::size_t Stream::listeners() {
  return std::size_t(
      std::ranges::count_if(open_streams(), [](const Stream* stream) { return stream->claim_.listens(); }));
}

Stream::Stream(const Request& request, std::shared_ptr<mpi::Team> team)
    : path_(request.path),
      settings_(request.settings),
      created_(request.mode != store::Writer::Mode::kOpen),
      team_(std::move(team)),
      claim_(path_, settings_),
      variables_(settings_.stored) {
  if (settings_.stored) return;
  image_ = std::make_shared<driver::WriterMedium::Image>();
  catalog_ = std::make_shared<Catalog>();
}

Stream::~Stream() {
  std::erase(open_streams(), this);
  if (medium_) medium_->retire();
}

void Stream::take_claim(const Request& request, Claim::Listening listening) {
  claim_.take(request.mode, request.hdf5_lock, listening);
  if (!is_stored()) return;
  steps_ = claim_.writer()->state().steps;
  if (!created_ && steps_ == 0 && settings_.rules.enabled)
    found_at_ns_ = claim_.writer()->file().status().modified_ns;
}

void Stream::use_new_medium() {
  medium_ = is_stored() ? stored_medium() : std::make_shared<driver::WriterMedium>(image_);
  if (is_stored()) medium_->path = path_;
  medium_->serves_readers = settings_.rules.enabled && !has_ranks();
  driver::offer(medium_);
  flusher_.touch_file();
}

void Stream::open_arena() {
  arena::Publisher::Settings arena{.proof_path = is_stored() ? path_ : arena::rendezvous_path(path_),
                                   .arena_bytes = settings_.arena_bytes,
                                   .next_step = steps_};
  if (!claim_.listens())
    arena = {.proof_path = "", .arena_bytes = arena::kMinArenaBytes, .next_step = steps_};
  if (!is_stored()) {
    arena.spill_folder = settings_.spill_folder;
    arena.spill_bytes = settings_.history_bytes;
    arena.schema = [catalog = catalog_.get()] { return catalog->encode(); };
  }
  publisher_ = std::shared_ptr<arena::Publisher>(
      new arena::Publisher(std::move(arena)),
      [catalog = catalog_](arena::Publisher* publisher) { delete publisher; });
  capture_.emplace(variables_, *publisher_, settings_.stored, team_ ? &team_->stamps : nullptr,
                   team_ ? team_->rank : 0);
}

arena::Address Stream::own_address() const {
  return {.socket = publisher_->socket_name(), .inode = medium_->identity.inode};
}

void Stream::start(Opening& first) {
  add(first);
  file_number_ = root().info().fileno;
  together([&] { open_arena(); });
  // Readers need a commit to open.
  changed_ = !claim_.had_journal();
  commit_unnumbered(mpi::Call::kBegin);
  announce();

  // HDF5 has dropped most of its interfaces by the time that it closes files at exit, but not before this.
  const auto library_closes = [](void*) {
    watching_library_close = false;
    for (Stream* stream : open_streams()) stream->prepare_to_close();
  };
  if (!std::exchange(watching_library_close, true))
    h5::check(H5atclose(library_closes, nullptr), "cannot watch for exit");
  open_streams().push_back(this);
  close_with_medium();
}

void Stream::close_with_medium() {
  medium_->on_last_close = [self = shared_from_this()] { self->close(); };
}

void Stream::remove(Opening& opening) {
  if (openings_.size() == 1 && capture_ && !h5::library_is_closing()) prepare_to_close();
  std::erase(openings_, &opening);
  flusher_.touch_file();
}

void Stream::prepare_to_close() noexcept {
  if (origin_.forked() || openings_.empty()) return;
  try {
    describe_before_closing();
  } catch (const std::exception&) {
    latch_failure();
  }
}

// Readers keep it too, by their lock. Where the filesystem has none, only those that have joined are known.
bool Stream::keeps_journal(std::uint64_t steps_before) const {
  return claim_.had_journal() || steps_before > 0 || (steps_ > 0 && (!created_ || publisher_->has_readers()));
}

void Stream::close() noexcept {
  std::erase(open_streams(), this);
  if (origin_.forked()) {
    medium_->retire();
    claim_.leave_to_parent();
    leak(std::move(publisher_));
    return leak(team_);
  }
  const std::uint64_t steps_before = steps_;
  try {
    if (settings_.rules.enabled && changed_) commit(false);
  } catch (const std::exception&) {
    // It is latched, and reported below.
    if (!first_failure()) latch_failure();
  }
  close_failure_ = has_failed() ? first_failure() : nullptr;
  const bool warns = !team_ || team_->rank == 0;
  if (close_failure_ && warns) {
    warn("the changes to '", path_, "' after its last commit are lost: ", text_of_failure(close_failure_));
  } else if (in_step_ && warns) {
    warn("'", path_, "' was closed inside step ", steps_, ", which is aborted");
  }
  medium_->retire();
  try {
    if (is_stored()) close_store(close_failure_ || in_step_, steps_before);
  } catch (const std::exception& error) {
    close_failure_ = std::current_exception();
    if (warns)
      warn("'", path_, "' could not be brought up to date: ", error.what(),
           ". Its steps are in its journal; run `h5stream recover`");
  }
  // The file is free for others before subscribers hear that the stream has ended.
  claim_.release_store();
  publisher_->close();
  claim_.release_rendezvous();
  claim_.release_offer();
  capture_.reset();
  publisher_.reset();
}

}  // namespace volstream::connector
