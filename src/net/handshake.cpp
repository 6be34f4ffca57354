#include "net/handshake.hpp"

#include "net/settings.hpp"
#include "net/socket_link.hpp"

namespace volstream::net {
namespace {

constexpr std::size_t kMaxReasonBytes = 1024;

class Handshake {
 public:
  explicit Handshake(const Fd& fd, int stop = -1)
      : socket_(std::make_unique<SocketLink>(fd)),
        own_(socket_->own_end()),
        peer_(socket_->peer_end()),
        stop_(stop) {
    if (is_loopback(peer_.host)) socket_->stop_pacing();
  }

  [[nodiscard]] const std::string& own_host() const { return own_.host; }
  [[nodiscard]] const std::string& peer_host() const { return peer_.host; }

  // The two ends have the same only if nothing stands between them.
  [[nodiscard]] std::string route(bool as_client) const {
    const auto& [client, relay] = as_client ? std::tie(own_, peer_) : std::tie(peer_, own_);
    return concat(client.host, ' ', client.port, ' ', relay.host, ' ', relay.port);
  }

  // A new socket has room for a greeting.
  void write(ByteSpan bytes) { socket_->write(bytes, {}); }

  void read(MutableSpan out) {
    while (!(out = out.subspan(socket_->read(out))).empty()) await(*socket_);
  }

  // Returns the index of the token.
  std::size_t prove(bool as_client, std::span<const std::string> tokens) {
    auto tls = tcp_module().start_tls(as_client, tokens);
    tls->below = std::move(socket_);
    std::optional<std::size_t> token;
    while (!(token = tls->shake_hands())) await(*tls);
    tls_ = tls.get();
    connection_ =
        std::make_unique<Connection>(std::move(tls), as_client ? kMaxAnswerBytes : kMaxRequestBytes);
    return *token;
  }

  void send(Verb verb, const Encoder& body) {
    connection_->queue(verb, body.bytes());
    connection_->flush();
  }

  Frame receive() {
    auto frame = connection_->receive(deadline_);
    if (!frame) time_out();
    return *frame;
  }

  // Each end is silent between its last frame and this, so no byte is left in the link that is dropped.
  std::unique_ptr<Connection> finish(bool as_client, bool encrypts, std::unique_ptr<Fabric> fabric,
                                     ByteSpan peer) {
    if (fabric) {
      fabric->connect(peer, peer_.host, std::move(tls_->below));
      tls_->below = std::move(fabric);
    }
    if (!encrypts) connection_->link() = std::exchange(tls_->below, nullptr);
    connection_->start_beats(!as_client);
    return std::move(connection_);
  }

 private:
  [[noreturn]] static void time_out() { throw Lost(ETIMEDOUT, "the handshake took too long"); }

  void await(Link& link) const {
    Watch stopped;
    stopped.add(stop_, POLLIN);
    Watch arrived;
    link.watch(arrived, false);
    deadline_.or_when(stopped).sleep(kSilenceLimit, arrived.descriptors[0]);
    if (deadline_.or_when(stopped).passed()) time_out();
  }

  std::unique_ptr<SocketLink> socket_;
  SocketLink::End own_;
  SocketLink::End peer_;
  int stop_;
  Deadline deadline_ = Deadline::after_ms(kHandshakeMs);
  Tls* tls_ = nullptr;
  std::unique_ptr<Connection> connection_;
};

void greet(Handshake& handshake, const Address& relay, std::uint64_t session) {
  Greeting greeting{.session = session};
  handshake.write(std::as_bytes(std::span(&greeting, 1)));
  handshake.read(std::as_writable_bytes(std::span(&greeting, 1)));
  if (greeting.magic != Greeting().magic || greeting.refusal_bytes > kMaxReasonBytes)
    fail(Fault::kUnsupported, "what answers at '", relay.text(), "' is not a vol-stream relay");
  if (greeting.refusal_bytes == 0) return;
  std::string reason(greeting.refusal_bytes, '\0');
  handshake.read(std::as_writable_bytes(std::span(reason)));
  fail(Fault::kState, "the relay of '", relay.text(), "' refused this reader: ", reason);
}

std::unique_ptr<Connection> say_hello(Handshake& handshake, const Address& relay) {
  auto fabric =
      relay.provider().empty() ? nullptr : fabric_module().open(relay.provider(), handshake.own_host());
  Encoder hello;
  hello.flag(relay.scheme == "tls");
  hello.text(handshake.route(true));
  hello.text(relay.provider());
  hello.counted(fabric ? fabric->address() : Bytes{});
  handshake.send(Verb::kHello, hello);
  const Frame answer = handshake.receive();
  if (answer.verb == Verb::kFailure) throw_failure(answer, concat("'", relay.text(), "'"));
  Decoder in(answer.body);
  const bool encrypts = in.flag();
  if (answer.verb != Verb::kAnswer || (relay.scheme == "tls" && !encrypts)) Decoder::malformed();
  return handshake.finish(true, encrypts, std::move(fabric), in.counted());
}

}  // namespace

std::unique_ptr<Connection> dial(const Address& relay, std::uint64_t session,
                                 std::vector<std::string> tokens) {
  const auto open = [&] {
    const Fd fd(tcp_module().connect(relay.host.empty() ? "localhost" : relay.host,
                                     relay.port.value_or(kDefaultPort), kSilenceLimit));
    auto handshake = std::make_unique<Handshake>(fd);
    // A session that has refused a token is ending, so the next token needs another.
    greet(*handshake, relay, session++);
    return handshake;
  };
  // Only now is it certain that a relay of this user's has made its token.
  auto handshake = open();
  if (tokens.empty()) tokens = known_tokens();
  for (const std::string& token : tokens) {
    if (!handshake) handshake = open();
    try {
      handshake->prove(true, {&token, 1});
    } catch (const Error& error) {
      if (error.error_number() != EACCES) throw;
      handshake.reset();
      continue;
    }
    return say_hello(*handshake, relay);
  }
  fail_system(
      EACCES, "the relay of '", relay.text(), "' accepts no token that this user has. Copy its owner's ",
      "~/.config/vol-stream/own.token into the same folder here as NAME.token, or set VOL_STREAM_TOKEN");
}

Bytes encode_greeting(const std::string& reason) {
  Encoder out;
  out.fixed(Greeting{.refusal_bytes = std::uint32_t(reason.size())});
  out.raw(bytes_of(reason));
  return out.copy();
}

Admission admit(Fd socket, const Address& relay, std::span<const std::string> tokens, int stop) {
  Handshake handshake(std::exchange(socket, {}), stop);
  handshake.write(encode_greeting(""));
  const std::string& token = tokens[handshake.prove(false, tokens)];
  const Frame hello = handshake.receive();
  if (hello.verb != Verb::kHello) Decoder::malformed();
  Decoder in(hello.body);
  const bool is_demanded = in.flag() || relay.scheme == "tls";
  // A forwarder may cross a network, or be another user's and take the session over once it is in the clear.
  const bool is_private = in.text() == handshake.route(false) && is_loopback(handshake.peer_host());
  const bool encrypts = is_demanded || (!is_private && encrypts_beyond_loopback());
  const std::string_view provider = in.text();
  Encoder answer;
  std::unique_ptr<Fabric> fabric;
  try {
    if (!provider.empty() && provider != relay.provider())
      fail(Fault::kUnsupported, "the relay offers ", relay.scheme, "://, not ofi+", provider, "://");
    if (!provider.empty()) fabric = fabric_module().open(relay.provider(), handshake.own_host());
  } catch (const Error& error) {
    encode_failure(answer, error);
    handshake.send(Verb::kFailure, answer);
    throw;
  }
  answer.flag(encrypts);
  answer.counted(fabric ? fabric->address() : Bytes{});
  handshake.send(Verb::kAnswer, answer);
  return {handshake.finish(false, encrypts, std::move(fabric), in.counted()), token};
}

}  // namespace volstream::net
