#include "net/address.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/error.hpp"

namespace volstream::net {
namespace {

constexpr std::string_view kFabric = "ofi+";
constexpr std::string_view kSeparator = "://";

bool is_scheme(std::string_view text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == ';';
  };
  return text == "tcp" || text == "tls" ||
         (text.starts_with(kFabric) && text != kFabric &&
          std::ranges::all_of(text.substr(kFabric.size()), is_plain));
}

// Cuts `text` at the first `mark`, and returns what followed that.
std::optional<std::string_view> cut(std::string_view& text, std::string_view mark) {
  const std::size_t at = text.find(mark);
  if (at == std::string_view::npos) return std::nullopt;
  return std::exchange(text, text.substr(0, at)).substr(at + mark.size());
}

std::optional<Address> parse(std::string_view text) {
  Address address;
  if (std::string_view scheme = text; Address::is_one(text) || is_scheme(text)) {
    text = cut(scheme, kSeparator).value_or("");
    address.scheme = scheme;
  }
  address.name = cut(text, "/").value_or("");
  std::optional<std::string_view> port;
  if (text.starts_with('[')) {
    auto rest = cut(text, "]");
    if (rest) port = cut(*rest, ":");
    if (!rest || !rest->empty()) return std::nullopt;
    text.remove_prefix(1);
  } else {
    port = cut(text, ":");
  }
  address.host = text;
  if (!port) return address;
  const auto [end, error] = std::from_chars(port->begin(), port->end(), address.port.emplace());
  return error == std::errc{} && end == port->end() ? std::optional(address) : std::nullopt;
}

}  // namespace

bool Address::is_one(std::string_view text) { return cut(text, kSeparator) && is_scheme(text); }

Address Address::of_stream(std::string_view text) {
  const auto address = parse(text);
  if (!address || address->name.empty() || address->port == 0)
    fail(Fault::kArgument, "'", text, "' is not the address of a stream, such as tcp://host:10910/run.h5");
  return *address;
}

Address Address::to_listen_on(std::string_view text) {
  const auto address = parse(text);
  if (!address || !address->name.empty()) {
    fail(Fault::kArgument, "'", text,
         "' is not an address to listen on; the valid forms are HOST:PORT, tcp://HOST:PORT, "
         "tls://HOST:PORT and ofi+PROVIDER://HOST:PORT");
  }
  return *address;
}

std::optional<Address> Address::with_scheme(std::string_view text) {
  const auto address = is_one(text) || is_scheme(text) ? parse(text) : std::nullopt;
  return address && address->name.empty() ? address : std::nullopt;
}

std::string Address::provider() const {
  return scheme.starts_with(kFabric) ? scheme.substr(kFabric.size()) : "";
}

std::string Address::text() const {
  return concat(scheme, kSeparator, host.find(':') == std::string::npos ? host : '[' + host + ']',
                port ? concat(":", *port) : "", "/", name);
}

bool is_loopback(const std::string& host) {
  in_addr version4{};
  if (::inet_pton(AF_INET, host.c_str(), &version4) == 1)
    return ntohl(version4.s_addr) >> 24U == IN_LOOPBACKNET;
  return host.empty() || host == "localhost" || host == "::1";
}

}  // namespace volstream::net
