#include "net/connection.hpp"

#include "base/process.hpp"

namespace volstream::net {
namespace {

constexpr std::size_t kHeaderBytes = sizeof(std::uint64_t);
// Below this, a copy costs less than a system call of its own.
constexpr std::size_t kDirectBytes = 64 << 10;
constexpr std::size_t kMaxQueuedBytes = 1 << 20;
constexpr std::size_t kKeptFrameOverheadBytes = 128;
constexpr std::uint64_t kLastWordMs = 1000;

}  // namespace

void encode_failure(Encoder& out, const std::exception& failure) {
  if (dynamic_cast<const std::bad_alloc*>(&failure) == nullptr) return encode_error(out, failure);
  const std::string message = system_message(ENOMEM, "the relay's memory for one client is used up");
  encode_error(out, Error(Fault::kSystem, message, ENOMEM));
}

void throw_failure(const Frame& frame, const std::string& source) {
  Decoder in(frame.body);
  const Error error = decode_error(in);
  throw error.with_message(concat(source, ": ", error.what()));
}

Connection::Connection(std::unique_ptr<Link> link, std::uint64_t max_frame_bytes)
    : link_(std::move(link)),
      max_frame_bytes_(max_frame_bytes),
      allocate_([](Frame& frame, std::size_t size) {
        // Untouched, so a size that is only claimed takes no memory.
        auto bytes = std::make_unique_for_overwrite<std::byte[]>(size);  // NOLINT(*-c-arrays)
        frame.body = {bytes.get(), size};
        frame.owner = std::move(bytes);
      }),
      in_(std::make_unique_for_overwrite<decltype(in_)::element_type>()) {}

Connection::~Connection() {
  if (!heartbeat_.joinable()) return;
  {
    const Lock lock(mutex_);
    is_stopping_ = true;
  }
  stopping_.notify_one();
  heartbeat_.join();
}

void Connection::start_beats(bool after_peer) {
  may_beat_ = !after_peer;
  heartbeat_ = start_quiet_thread([this] { beat(); });
}

void Connection::beat() try {
  Lock lock(mutex_);
  while (!stopping_.wait_for(lock, kBeatInterval, [&] { return is_stopping_; })) {
    if (!may_beat_ || is_inside_frame_) continue;
    if (out_.size() == 0) add_header(Verb::kBeat, 0);
    push_queued();
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the user's next call meets the same
}

void Connection::add_header(Verb verb, std::uint64_t size) { out_.fixed(size << 8U | std::uint64_t(verb)); }

void Connection::queue(Verb verb, ByteSpan body) {
  const Lock lock(mutex_);
  add_header(verb, body.size());
  out_.raw(body);
}

void Connection::send(Verb verb, std::span<const ByteSpan> parts) {
  std::uint64_t size = 0;
  for (const ByteSpan part : parts) size += part.size();
  Lock lock(mutex_);
  add_header(verb, size);
  is_inside_frame_ = true;
  for (const ByteSpan part : parts) {
    if (part.size() >= kDirectBytes || out_.size() >= kMaxQueuedBytes) {
      write_all(lock, part);
    } else {
      out_.raw(part);
    }
  }
  is_inside_frame_ = false;
}

void Connection::push() {
  const Lock lock(mutex_);
  push_queued();
}

void Connection::push_queued() {
  ByteSpan nothing;
  write_some(nothing);
  open_link().flush();
}

void Connection::flush() {
  Lock lock(mutex_);
  write_all(lock, {});
}

void Connection::say_last(Verb verb, ByteSpan body) noexcept {
  const Lock lock(mutex_);
  auto* const interrupt = std::exchange(interruption_check, nullptr);
  try {
    add_header(verb, body.size());
    out_.raw(body);
    for (const Deadline deadline = Deadline::after_ms(kLastWordMs); !deadline.passed();) {
      ByteSpan nothing;
      const bool has_written = write_some(nothing);
      const bool is_sent = open_link().flush() && out_.size() == 0;
      if (read_some(*in_) > 0 || has_written) continue;
      Watch watch;
      open_link().watch(watch, !is_sent);
      deadline.or_when(watch).sleep(kBeatInterval);
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it has closed
  }
  interruption_check = interrupt;
  unread_ = {};
  link_.reset();
}

Link& Connection::open_link() const {
  if (!link_) throw Lost(ESHUTDOWN, "the connection has been closed");
  return *link_;
}

bool Connection::write_some(ByteSpan& more) {
  const ByteSpan queued = out_.bytes().subspan(out_done_);
  if (queued.empty() && more.empty()) return false;
  const std::size_t taken = open_link().write(queued, more);
  out_done_ += std::min(taken, queued.size());
  more = more.subspan(taken - std::min(taken, queued.size()));
  if (out_done_ == out_.size()) {
    out_.clear();
    out_done_ = 0;
  }
  return taken > 0;
}

void Connection::write_all(Lock& lock, ByteSpan more) {
  for (;;) {
    while (write_some(more)) {
    }
    if (out_.size() == 0 && more.empty() && open_link().flush()) return;
    // The peer may itself be waiting to send, and only its beats show that it is alive.
    while (auto frame = read_frame()) {
      kept_bytes_ += frame->body.size() + kKeptFrameOverheadBytes;
      if (kept_bytes_ > 2 * max_frame_bytes_) throw Lost(ENOBUFS, "the other end sends and does not read");
      kept_.push_back(std::move(*frame));
    }
    Watch watch;
    open_link().watch(watch, true);
    lock.unlock();
    Deadline::never().or_when(watch).sleep(kBeatInterval);
    lock.lock();
  }
}

std::size_t Connection::read_some(MutableSpan out) {
  const std::size_t size = open_link().read(out);
  const auto now = Clock::now();
  if (size > 0) {
    last_heard_ = now;
    may_beat_ = true;
  } else if (now - last_heard_ > kSilenceLimit) {
    throw Lost(ETIMEDOUT, concat("the other end has been silent for ", kSilenceLimit.count(), " seconds"));
  }
  return size;
}

std::optional<Frame> Connection::read_frame() {
  for (;;) {
    if (!partial_ && unread_.size() >= kHeaderBytes) {
      const auto header = load<std::uint64_t>(unread_.data());
      if (header >> 8U > max_frame_bytes_)
        fail(Fault::kDamaged, "a message has ", header >> 8U, " bytes; the limit is ", max_frame_bytes_);
      Frame frame{.verb = Verb(header & 0xFFU)};
      if (header != 0) allocate_(frame, header >> 8U);
      unread_ = unread_.subspan(kHeaderBytes);
      if (header == 0) continue;  // a beat
      partial_ = std::move(frame);
      partial_size_ = 0;
    }
    if (partial_) {
      MutableSpan missing = partial_->body.subspan(partial_size_);
      const ByteSpan buffered = unread_.first(std::min(unread_.size(), missing.size()));
      copy_bytes(missing.data(), buffered);
      unread_ = unread_.subspan(buffered.size());
      partial_size_ += buffered.size();
      missing = missing.subspan(buffered.size());
      if (missing.empty()) return std::exchange(partial_, std::nullopt);
      if (missing.size() >= kDirectBytes) {
        const std::size_t size = read_some(missing);
        if (size == 0) return std::nullopt;
        partial_size_ += size;
        continue;
      }
    }
    const std::size_t left = unread_.size();
    if (left > 0) std::memmove(in_->data(), unread_.data(), left);
    unread_ = std::span(*in_).first(left);
    const std::size_t size = read_some(std::span(*in_).subspan(left));
    if (size == 0) return std::nullopt;
    unread_ = std::span(*in_).first(left + size);
  }
}

std::optional<Frame> Connection::receive(const Deadline& deadline) {
  if (!kept_.empty()) {
    Frame frame = std::move(kept_.front());
    kept_.pop_front();
    kept_bytes_ -= frame.body.size() + kKeptFrameOverheadBytes;
    return frame;
  }
  for (;;) {
    Watch watch;
    {
      const Lock lock(mutex_);
      if (auto frame = read_frame(); frame || deadline.passed()) return frame;
      open_link().watch(watch, false);
    }
    deadline.or_when(watch).sleep(kBeatInterval);
  }
}

void Connection::watch(Watch& watch) {
  const Lock lock(mutex_);
  watch.fired |= !kept_.empty();
  open_link().watch(watch, false);
}

}  // namespace volstream::net
