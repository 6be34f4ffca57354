#include "relay/session.hpp"

#include "net/handshake.hpp"
#include "net/settings.hpp"
#include "relay/service.hpp"

namespace volstream::relay {
namespace {

void tell(const arena::Socket& server, Presence presence) {
  server.send(arena::Verb::kRelay, std::array{std::byte(presence)});
}

// False if none comes in time, or the server wants this session's place for another.
Fd await_connection(const arena::Socket& server, const Deadline& deadline) {
  for (arena::Packet packet;; server.wait(false, deadline)) {
    const arena::Socket::Result result = server.receive(packet);
    if (result == arena::Socket::Result::kDone && !packet.descriptors.empty())
      return std::move(packet.descriptors[0]);
    if (result == arena::Socket::Result::kClosed || deadline.passed()) return {};
  }
}

}  // namespace

void run_session(Fd socket, const arena::Socket& server, const Settings& settings, const Catalog& catalog) {
  std::optional<Service> service;
  for (Deadline giving_up = Deadline::now(); socket; socket = await_connection(server, giving_up)) {
    net::Admission admission;
    try {
      admission = net::admit(std::move(socket), settings.listen,
                             service ? std::vector{service->token()} : catalog.tokens(), server.fd());
    } catch (const net::Lost&) {
      continue;
    } catch (const Error& error) {
      warn("a client was refused: ", error.what());
      continue;
    }
    tell(server, Presence::kServed);
    if (!service) {
      catalog.confine_process(admission.token);
      service.emplace(settings, catalog, admission.token);
    }
    try {
      service->serve(*admission.connection);
      // The client takes the closing of the connection to mean that the writer no longer has it.
      service.reset();
      return;
    } catch (const net::Lost&) {
      if (!service->lose_client()) return;
    }
    tell(server, Presence::kAway);
    giving_up = Deadline::after_ms(net::reconnect_ms());
  }
}

}  // namespace volstream::relay
