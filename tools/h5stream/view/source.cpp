#include "source.hpp"

#include "../files.hpp"
#include "manifest/manifest.hpp"
#include "remote/attach.hpp"

namespace volstream::view {
namespace {

using store::WriterState;
using Kind = Status::Kind;

// Null for a local file with no journal, and for a stream with no file.
std::pair<Kind, std::shared_ptr<store::View>> open_history_of(const std::string& path) {
  if (net::Address::is_one(path)) {
    remote::RemoteFile file = remote::open_file(path);
    if (!file.view) return {Kind::kNoFile, nullptr};
    return {file.kind == remote::FileKind::kJournaled ? Kind::kJournaled : Kind::kPlain,
            std::move(file.view)};
  }
  if (const auto writer = arena::find_writer(path); writer && !writer->stored)
    return {Kind::kNoFile, nullptr};
  auto snapshot = cli::find_history(path);
  return {snapshot ? Kind::kJournaled : Kind::kPlain, std::move(snapshot)};
}

h5::Id open_plain_file(const std::string& path) {
  return h5::Id(H5Fopen(path.c_str(), H5F_ACC_RDONLY, h5::lockless_file_access()), "cannot open '", path,
                "'");
}

}  // namespace

Source::Source(std::string path, const Deadline& deadline) : path_(std::move(path)) {
  if (!connect(deadline)) fail_system(ENOENT, "there is no stream '", path_, "'");
  poll();
  rest();
}

// The reader of a stream that has a file only asks how many steps there are, which costs the writer nothing.
bool Source::connect(const Deadline& deadline) {
  reader_.reset();
  auto reader = remote::attach(path_, {.latest = true, .reopen = true, .only_listens = true}, deadline);
  if (!reader) return false;
  if (status_.run == 0 || reader->place().stream != stream_) start_run();
  stream_ = reader->place().stream;
  if (mirror_) {
    reader = remote::attach(path_, {.latest = true, .reopen = true}, Deadline::now());
    if (!reader) return false;
    reader->subscribe(Mirror::subscriptions(), std::nullopt);
  }
  reader_ = std::move(reader);
  return true;
}

void Source::start_run() {
  close();
  std::tie(status_.kind, view_) = open_history_of(path_);
  ++status_.run;
  status_.steps = {};
  mirror_.reset();
  if (status_.kind == Kind::kNoFile) mirror_.emplace();
}

// A reader looks for another writer only once it has had the last one's steps.
void Source::take_steps() {
  const std::uint64_t committed = reader_->steps();
  std::shared_ptr<subscriber::Step> newest;
  while (auto step = reader_->next(Deadline::now())) {
    newest = std::move(step);
    if (newest->number + 1 >= committed) break;
  }
  if (!mirror_ || !newest || reader_->place().stream != stream_) return;
  status_.steps = Range::at(newest->number, 1);
  mirror_->add(std::move(newest));
}

const Status& Source::poll() {
  if (reader_) {
    const bool had_ended = reader_->state() != WriterState::kLive;
    if (had_ended || mirror_) take_steps();
    if (reader_->place().stream != stream_ || (had_ended && reader_->state() == WriterState::kLive)) rest();
  }
  if (!reader_ && !connect(Deadline::now())) {
    if (!mirror_) fail_system(ENOENT, "the stream '", path_, "' is no longer there");
    if (status_.state == WriterState::kLive) status_.state = WriterState::kClosed;
    return status_;
  }
  // The state comes first, so that a writer which has ended has no steps but these.
  status_.state = reader_->state();
  if (mirror_) return status_;
  const std::uint64_t steps = reader_->steps();
  if (steps != status_.steps.end || status_.state != WriterState::kLive)
    status_.steps = {status_.kind == Kind::kJournaled ? std::min(view_->first_step(), steps) : 0, steps};
  return status_;
}

void Source::close() {
  snapshot_.reset();
  plain_file_ = {};
  open_step_.reset();
  moment_ = {};
}

const Moment& Source::open(std::optional<std::uint64_t> step) {
  if (mirror_) return mirror_->open(step.value_or(status_.steps.begin));
  if (step && step == open_step_) return moment_;
  close();
  if (status_.kind == Kind::kPlain && step > 0)
    fail(Fault::kNotFound, "'", path_, "' has no step ", *step, "; with no journal, it is one step");
  if (status_.kind == Kind::kJournaled && step) {
    note_manifest(view_->seek_step(*step));
  } else if (view_) {
    view_->seek_newest();
  }
  moment_.file = view_ ? snapshot_.emplace(view_).id() : hid_t(plain_file_ = open_plain_file(path_));
  open_step_ = step;
  return moment_;
}

void Source::note_manifest(ByteSpan bytes) {
  std::pmr::monotonic_buffer_resource memory;
  manifest::Manifest manifest;
  Decoder in(bytes);
  manifest.decode(in, memory);
  moment_.wall_time_ns = manifest.wall_time_ns;
  moment_.logical_ids.assign(manifest.logical_ids.begin(), manifest.logical_ids.end());
  for (const manifest::Write& write : manifest.writes) {
    const manifest::Variable& variable = manifest.variables.at(write.variable);
    if (variable.is_attribute || write.region.elements() == 0) continue;
    std::vector<Index> corner(write.region.rank);
    for (std::size_t axis = 0; axis < corner.size(); ++axis) corner[axis] = write.region.bounds(axis).end - 1;
    for (const std::string_view path : variable.paths) moment_.written[std::string(path)] = corner;
  }
}

}  // namespace volstream::view
