// A writer's side of its relay: it starts one, and tells it of the stream. The writer itself opens no port.
//
// Writers that name the same port share one relay, and so do the streams of one process. They find it by a
// Unix socket, over which go two kRelay packets:
//
//   offer  = path stream_token owner_token        each a length and its bytes
//   answer = the stream's address
//
// The relay takes the closing of that socket for the writer's end.
#pragma once

#include "arena/socket.hpp"
#include "net/address.hpp"

namespace volstream::remote {

class Offer {
 public:
  // Throws, with the relay's own words, if that cannot listen.
  Offer(const net::Address& listen, const std::string& path, std::string token);

  [[nodiscard]] const std::string& address() const { return address_; }
  // It opens only this stream.
  [[nodiscard]] const std::string& token() const { return token_; }

 private:
  bool try_offer(const std::string& socket_name, ByteSpan offer);

  std::string token_;
  std::string address_;
  arena::Socket relay_;
};

}  // namespace volstream::remote
