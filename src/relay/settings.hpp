// How a relay is to run.
#pragma once

#include <functional>

#include "net/address.hpp"

namespace volstream::relay {

struct Settings {
  net::Address listen;
  std::size_t max_clients = 256;
  std::uint64_t client_memory_bytes = std::uint64_t{4} << 30U;
  // Checks the stream at a path, and returns what to say of it.
  std::function<std::string(const std::string&)> verify;
};

}  // namespace volstream::relay
