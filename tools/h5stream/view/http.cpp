#include "http.hpp"

// A request names every group that is open in the tree.
#define CPPHTTPLIB_REQUEST_URI_MAX_LENGTH 32000
#include <httplib.h>

#include <charconv>

#include "base/error.hpp"
#include "net/settings.hpp"

namespace volstream::view {
namespace {

constexpr const char* kLoopback = "127.0.0.1";
// Each open connection takes a thread, and a browser makes up to six.
constexpr std::size_t kMaxConnections = 128;

// The page's array library compiles its accessors, and its components have style attributes.
constexpr const char* kContentPolicy =
    "default-src 'self'; script-src 'self' 'unsafe-eval'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; object-src 'none'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'";

// The port may be any, since an SSH tunnel can have another.
bool names_loopback(const std::string& host) {
  const std::size_t colon = host.find_last_not_of("0123456789");
  const std::string name = colon != std::string::npos && host[colon] == ':' ? host.substr(0, colon) : host;
  return name == kLoopback || name == "localhost" || name == "[::1]";
}

// It takes as long wherever the first difference is.
bool starts_with_secret(std::string_view text, std::string_view secret) {
  if (text.size() < secret.size()) return false;
  volatile unsigned difference = 0;
  for (std::size_t index = 0; index < secret.size(); ++index)
    difference = difference | unsigned(text[index] != secret[index]);
  return difference == 0;
}

// Null if the request may go on.
const char* reason_to_refuse(const httplib::Request& request, const std::string& root) {
  const std::string host = request.get_header_value("Host");
  if (!names_loopback(host)) return "the Host header must name this machine: 127.0.0.1 or localhost";
  if (request.has_header("Origin") && request.get_header_value("Origin") != "http://" + host)
    return "the request comes from another Origin";
  if (!starts_with_secret(request.path, root))
    return "the token is wrong or missing; use the whole address that h5stream view printed";
  return request.method == "GET" || request.method == "HEAD" ? nullptr : "the viewer only reads";
}

int status_for(const Error& error) {
  switch (error.fault()) {
    case Fault::kArgument:
      return httplib::BadRequest_400;
    case Fault::kNotFound:
      return httplib::NotFound_404;
    case Fault::kForeign:
      return httplib::Gone_410;
    case Fault::kUnsupported:
      return httplib::UnprocessableContent_422;
    default:
      return httplib::InternalServerError_500;
  }
}

void respond(httplib::Response& response, int status, Answer answer) {
  response.status = status;
  response.set_content(std::move(answer.body), answer.type);
}

void answer(const Site& site, const std::function<Answer(const Query&)>& function,
            const httplib::Request& request, httplib::Response& response) try {
  respond(response, httplib::OK_200, function(Query(request.params)));
} catch (const Error& error) {
  respond(response, status_for(error), site.failure(error.what()));
} catch (const std::exception& error) {
  respond(response, httplib::InternalServerError_500, site.failure(error.what()));
}

void send_events(const Site& site, httplib::Response& response) {
  response.set_chunked_content_provider("text/event-stream", [&site](std::size_t, httplib::DataSink& sink) {
    site.events([&](const std::string& data) {
      const std::string event = "data: " + data + "\n\n";
      return sink.write(event.data(), event.size());
    });
    return false;
  });
}

}  // namespace

std::vector<std::string> Query::all(const std::string& name) const {
  std::vector<std::string> found;
  for (auto [each, end] = values_.equal_range(name); each != end; ++each) found.push_back(each->second);
  return found;
}

std::string Query::text(const std::string& name) const {
  if (!values_.contains(name)) fail(Fault::kArgument, "the request has no '", name, "'");
  return values_.find(name)->second;
}

std::string Query::text_or(const std::string& name, const std::string& otherwise) const {
  return values_.contains(name) ? text(name) : otherwise;
}

std::optional<std::uint64_t> Query::number(const std::string& name) const {
  return values_.contains(name) ? std::optional(parse_number(text(name), name)) : std::nullopt;
}

std::uint64_t parse_number(std::string_view text, std::string_view what) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end())
    fail(Fault::kArgument, "the ", what, " must be a whole number, not '", text, "'");
  return number;
}

std::string escaped(const std::string& text) { return httplib::encode_uri_component(text); }

void serve(const Site& site, std::uint16_t port, const std::function<void(const std::string& url)>& ready) {
  const std::string root = "/" + net::new_token() + "/";
  httplib::Server server;
  server.new_task_queue = [] { return new httplib::ThreadPool(8, kMaxConnections); };
  server.set_tcp_nodelay(true);
  // The library's own choice, SO_REUSEPORT, would let a second viewer take some of this one's requests.
  server.set_socket_options([](int socket) {
    const int on = 1;
    ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  server.set_default_headers({{"Content-Security-Policy", kContentPolicy},
                              {"Referrer-Policy", "no-referrer"},
                              {"X-Content-Type-Options", "nosniff"},
                              {"Cross-Origin-Resource-Policy", "same-origin"},
                              {"Cache-Control", "no-store"}});
  server.set_mount_point(root, site.page_folder);
  server.set_pre_routing_handler([&](const httplib::Request& request, httplib::Response& response) {
    if (const char* reason = reason_to_refuse(request, root)) {
      respond(response, httplib::Forbidden_403, site.failure(reason));
    } else if (const std::string name = request.path.substr(root.size()); name == "events") {
      send_events(site, response);
    } else if (site.answers.contains(name)) {
      answer(site, site.answers.at(name), request, response);
    } else {
      return httplib::Server::HandlerResponse::Unhandled;
    }
    return httplib::Server::HandlerResponse::Handled;
  });

  const int bound =
      port == 0 ? server.bind_to_any_port(kLoopback) : (server.bind_to_port(kLoopback, port) ? port : -1);
  if (bound < 0) fail_system(errno, "cannot listen on port ", port, " of ", kLoopback);
  ready(concat("http://", kLoopback, ':', bound, root));
  if (!server.listen_after_bind()) fail_system(errno, "cannot accept connections");
}

}  // namespace volstream::view
