// An ordered, reliable stream of bytes to one peer, and the loadable modules that provide them.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "base/codec.hpp"
#include "base/deadline.hpp"

namespace volstream::net {

// The peer cannot be reached, or no longer can. Trying again may help.
class Lost : public Error {
 public:
  Lost(int error_number, const std::string& doing)
      : Error(Fault::kSystem, system_message(error_number, doing), error_number) {}
};

// No call blocks, and each may throw Lost. For one thread at a time.
class Link {
 public:
  Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  // Takes what it can of `first` and then of `second`, and returns how much that is.
  virtual std::size_t write(ByteSpan first, ByteSpan second) = 0;
  // Moves on what write() took. True once that needs no more calls.
  virtual bool flush() { return true; }
  // 0 if nothing has arrived.
  virtual std::size_t read(MutableSpan out) = 0;
  // Adds what fires once read() may give more, or with `to_write` once the other two may get further.
  virtual void watch(Watch& watch, bool to_write) = 0;
};

// TLS 1.3, with a key that both ends derive from a token. So each proves that it has the token to the other,
// and the token itself is never sent.
class Tls : public Link {
 public:
  // The index of the token that both have, once the handshake is done. Throws EACCES if they have none.
  virtual std::optional<std::size_t> shake_hands() = 0;

  std::unique_ptr<Link> below;
};

class Fabric : public Link {
 public:
  [[nodiscard]] virtual Bytes address() const = 0;
  // `control` is the TCP connection to `peer_host`. Its end is this link's too.
  virtual void connect(ByteSpan peer_address, const std::string& peer_host,
                       std::unique_ptr<Link> control) = 0;
};

// The libraries behind these are loaded only by a process that uses a network.
struct TcpModule {
  // Blocks. The caller owns the descriptor.
  int (*connect)(const std::string& host, std::uint16_t port, Clock::duration limit);
  // A client offers its first token.
  std::unique_ptr<Tls> (*start_tls)(bool as_client, std::span<const std::string> tokens);
};

struct FabricModule {
  // A provider that has IP addresses listens only on `host`.
  std::unique_ptr<Fabric> (*open)(const std::string& provider, const std::string& host);
};

const TcpModule& tcp_module();
const FabricModule& fabric_module();

}  // namespace volstream::net
