#include "remote/client.hpp"

#include "net/settings.hpp"

namespace volstream::remote {
namespace {

using net::Verb;

constexpr std::uint64_t kRedialMs = 100;
// A request that ends this many connections in a row is itself the cause.
constexpr int kMaxTries = 10;

// The connections of this process. At exit each says that it leaves, or its relay would wait for it to come
// back, and have the writer keep steps for it.
class OpenConnections {
 public:
  static OpenConnections& get() {
    static std::atomic<OpenConnections*> all = [] {
      (void)std::atexit([] { get().leave_all(); });
      return new OpenConnections;
    }();
    if (OpenConnections* found = all; found->origin_.forked())
      all.compare_exchange_strong(found, new OpenConnections);
    return *all;
  }

  void add(const std::shared_ptr<net::Connection>& connection) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(connections_, [](const auto& each) { return each.expired(); });
    connections_.push_back(connection);
  }

  [[nodiscard]] bool have_left() const { return have_left_; }

 private:
  void leave_all() {
    have_left_ = true;
    const std::scoped_lock lock(mutex_);
    for (const auto& each : connections_) {
      if (const auto connection = each.lock()) connection->say_last(Verb::kLeave);
    }
  }

  Origin origin_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<net::Connection>> connections_;
  std::atomic<bool> have_left_ = false;
};

}  // namespace

Client::Client(net::Address relay, std::vector<std::string> tokens, bool is_patient,
               std::function<void()> restore)
    : relay_(std::move(relay)),
      tokens_(std::move(tokens)),
      patience_ms_(is_patient ? UINT64_MAX : net::reconnect_ms()),
      restore_(std::move(restore)) {}

Client::~Client() {
  if (!origin_.forked()) {
    hang_up();
    return;
  }
  // Their threads are the parent's, and so is the session.
  leak(std::move(connection_));
  leak(std::move(dialing_));
}

void Client::hang_up() {
  if (connection_) connection_->say_last(Verb::kLeave);
  connection_.reset();
}

void Client::start() {
  hang_up();
  session_ = random_id();
  dial(Deadline::never());
}

// On a thread of its own, since neither a name's lookup nor a silent host may hold up a timeout or Ctrl-C.
bool Client::dial(const Deadline& deadline) {
  if (OpenConnections::get().have_left())
    fail(Fault::kState, "'", relay_.text(), "' was closed as the process exits");
  if (!dialing_) {
    auto task = std::make_shared<std::packaged_task<std::unique_ptr<net::Connection>()>>(
        [relay = relay_, session = session_, tokens = tokens_] { return net::dial(relay, session, tokens); });
    auto result = std::make_unique<decltype(dialing_)::element_type>(task->get_future());
    start_quiet_thread([task] { (*task)(); }).detach();
    dialing_ = std::move(result);
    is_last_dial_ = giving_up_ && giving_up_->passed();
  }
  while (dialing_->wait_for(deadline.remaining()) != std::future_status::ready) {
    if (deadline.passed()) return false;
    check_interruption();
  }
  connection_ = std::exchange(dialing_, nullptr)->get();
  OpenConnections::get().add(connection_);
  if (allocate) connection_->set_allocate(allocate);
  return true;
}

bool Client::connect(const Deadline& deadline) {
  if (origin_.forked())
    fail(Fault::kForked, "'", relay_.text(),
         "' was opened before a fork and belongs to the parent; open it again");
  while (!connection_) {
    if (!dialing_ && !poll_until(deadline, [&] { return next_dial_.passed(); })) return false;
    try {
      if (!dial(deadline)) return false;
      restore_();
      giving_up_.reset();
    } catch (const net::Lost& lost) {
      drop();
      next_dial_ = Deadline::after_ms(kRedialMs);
      if (!is_last_dial_) continue;
      giving_up_.reset();
      throw Error(Fault::kSystem,
                  concat("the relay of '", relay_.text(), "' has been out of reach for ", patience_ms_ / 1000,
                         " seconds: ", lost.what()),
                  lost.error_number());
    } catch (...) {
      connection_.reset();
      throw;
    }
  }
  return true;
}

void Client::drop() {
  connection_.reset();
  if (!giving_up_) giving_up_ = Deadline::after_ms(patience_ms_);
}

net::Frame Client::exchange(Verb verb, const Encoder& body) {
  net::Frame answer;
  try {
    connection_->queue(verb, body.bytes());
    connection_->flush();
    while ((answer = connection_->receive(Deadline::never()).value()).verb >= Verb::kStep)
      pushed.push_back(std::move(answer));
    if (answer.verb != Verb::kAnswer && answer.verb != Verb::kFailure) Decoder::malformed();
  } catch (...) {
    // The answer would be taken for that of the next request.
    connection_.reset();
    throw;
  }
  if (answer.verb == Verb::kFailure) throw_failure(answer);
  return answer;
}

std::optional<net::Frame> Client::request(Verb verb, const Encoder& body, const Deadline& deadline) {
  for (int tries = 1;; ++tries) {
    if (!connect(deadline)) return std::nullopt;
    try {
      return exchange(verb, body);
    } catch (const net::Lost&) {
      drop();
      if (tries == kMaxTries) throw;
    }
  }
}

void Client::throw_failure(const net::Frame& frame) const {
  net::throw_failure(frame, concat("'", relay_.text(), "'"));
}

}  // namespace volstream::remote
