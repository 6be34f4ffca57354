// One session with a relay, over as many connections as it takes.
#pragma once

#include <future>

#include "net/handshake.hpp"

namespace volstream::remote {

// For one thread at a time. A forked child may only destroy it.
class Client {
 public:
  // With no tokens it tries the user's. `restore` tells each new connection but the first what the last one
  // knew, through exchange(). `is_patient` is for a client that never gives up on its relay.
  Client(net::Address relay, std::vector<std::string> tokens, bool is_patient, std::function<void()> restore);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  // Begins a new session. Throws net::Lost if the relay cannot be reached.
  void start();
  // Reconnects if need be. False on a timeout. Throws once the relay has been out of reach for too long.
  bool connect(const Deadline& deadline);
  // For a net::Lost from connection().
  void drop();

  // The answer to a request, or the relay's error. exchange() tries once, and request() across reconnections.
  net::Frame exchange(net::Verb verb, const Encoder& body);
  net::Frame request(net::Verb verb, const Encoder& body) {
    return request(verb, body, Deadline::never()).value();
  }
  // Nothing if the relay is still out of reach at the deadline.
  std::optional<net::Frame> request(net::Verb verb, const Encoder& body, const Deadline& deadline);

  // Null while there is none.
  [[nodiscard]] net::Connection* connection() const { return connection_.get(); }
  [[nodiscard]] const net::Address& relay() const { return relay_; }
  [[noreturn]] void throw_failure(const net::Frame& frame) const;

  // What the relay has sent unasked, oldest first.
  std::deque<net::Frame> pushed;
  net::Connection::Allocate allocate;

 private:
  // False on a timeout, after which the same dial goes on.
  bool dial(const Deadline& deadline);
  void hang_up();

  net::Address relay_;
  std::vector<std::string> tokens_;
  std::uint64_t patience_ms_;
  std::function<void()> restore_;
  Origin origin_;
  std::uint64_t session_ = 0;
  std::shared_ptr<net::Connection> connection_;
  std::unique_ptr<std::future<std::unique_ptr<net::Connection>>> dialing_;
  std::optional<Deadline> giving_up_;  // set while the relay is out of reach
  bool is_last_dial_ = false;          // it began after that had passed
  Deadline next_dial_ = Deadline::now();
};

}  // namespace volstream::remote
