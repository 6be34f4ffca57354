// libvol_stream_tcp: connecting through Asio, and TLS.
#include <asio/connect.hpp>
#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>

#include "net/tcp/tls.hpp"

namespace volstream::net {
namespace {

using asio::ip::tcp;

int connect(const std::string& host, std::uint16_t port, Clock::duration limit) {
  const std::string doing = concat("cannot connect to ", host, " port ", port);
  asio::io_context context(1);
  asio::error_code error;
  const auto addresses =
      tcp::resolver(context).resolve(host, std::to_string(port), tcp::resolver::numeric_service, error);
  if (error) throw Lost(EHOSTUNREACH, concat(doing, " (", error.message(), ")"));
  tcp::socket socket(context);
  error = asio::error::timed_out;
  asio::async_connect(socket, addresses,
                      [&](asio::error_code result, const tcp::endpoint&) { error = result; });
  context.run_for(limit);
  if (error) throw Lost(error.value(), doing);
  return socket.release();
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const TcpModule vol_stream_module{connect, start_tls};

}  // namespace volstream::net
