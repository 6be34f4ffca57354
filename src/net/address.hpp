// Where a relay is: SCHEME://HOST:PORT/NAME, with the scheme tcp, tls or ofi+PROVIDER.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace volstream::net {

struct Address {
  std::string scheme = "tcp";
  std::string host;  // empty for loopback
  std::optional<std::uint16_t> port;
  std::string name;  // of a stream, exactly as written

  // Whether a path is meant as an address.
  static bool is_one(std::string_view text);
  // These two throw Fault::kArgument. An address to listen on has no name, and may leave out any part.
  static Address of_stream(std::string_view text);
  static Address to_listen_on(std::string_view text);
  // The same, but it must have a scheme, and is nothing if it is bad.
  static std::optional<Address> with_scheme(std::string_view text);

  // Empty unless libfabric is to carry the frames.
  [[nodiscard]] std::string provider() const;
  [[nodiscard]] std::string text() const;
};

bool is_loopback(const std::string& host);

}  // namespace volstream::net
