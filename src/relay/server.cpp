#include "relay/server.hpp"

#include <hdf5.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <asio/io_context.hpp>
#include <asio/ip/host_name.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/read.hpp>
#include <asio/signal_set.hpp>
#include <asio/steady_timer.hpp>
#include <filesystem>
#include <list>

#include "net/handshake.hpp"
#include "net/settings.hpp"
#include "relay/session.hpp"

namespace volstream::relay {
namespace {

using asio::ip::tcp;
using Result = arena::Socket::Result;

constexpr std::size_t kMaxCallers = 256;
// A writer's relay outlasts it by this much, for a client that is just polling and a writer that reopens.
constexpr auto kIdleLimit = std::chrono::seconds(2);

// A Unix socket that the event loop watches.
class Watched : public std::enable_shared_from_this<Watched> {
 public:
  Watched(asio::io_context& context, arena::Socket watched)
      : socket(std::move(watched)), waiter_(context, socket.fd()) {}
  Watched(const Watched&) = delete;
  Watched& operator=(const Watched&) = delete;
  ~Watched() { waiter_.release(); }

  // Calls `readable` each time, for as long as this lasts.
  void watch(std::function<void()> readable) {
    waiter_.async_wait(asio::posix::descriptor_base::wait_read,
                       [weak = weak_from_this(), readable = std::move(readable)](asio::error_code error) {
                         if (const auto self = error ? nullptr : weak.lock()) {
                           self->watch(readable);
                           readable();
                         }
                       });
  }

  arena::Socket socket;

 private:
  asio::posix::stream_descriptor waiter_;
};

// In a process of its own, since libfabric does not survive a fork.
void check_fabric(const std::string& provider, const std::string& host) {
  const auto [parent, child] = arena::Socket::pair();
  if (checked_call(::fork, "cannot start a process") == 0) {
    try {
      net::fabric_module().open(provider, host);
    } catch (const std::exception& error) {
      child.send(arena::Verb::kRelay, bytes_of(error.what()));
    }
    ::_exit(0);
  }
  ::wait(nullptr);
  if (arena::Packet packet; parent.receive(packet) == Result::kDone)
    fail(Fault::kUnsupported, text_of(packet.body));
}

class Server {
 public:
  Server(const Settings& settings, Catalog catalog)
      : settings_(settings), catalog_(std::move(catalog)), address_(settings.listen) {
    // What is wrong with these would otherwise show only once a client comes. Sessions also start sooner.
    net::encrypts_beyond_loopback();
    net::tcp_module().start_tls(false, {});
    H5open();
    listen();
    // NOLINTBEGIN(cert-err33-c)
    std::signal(SIGCHLD, SIG_IGN);
    std::signal(SIGPIPE, SIG_IGN);
    // NOLINTEND(cert-err33-c)
    signals_.async_wait([this](asio::error_code, int) { context_.stop(); });
    accept();
  }

  void serve_writers(arena::Socket listener) {
    writer_listener_ = std::make_shared<Watched>(context_, std::move(listener));
    writer_listener_->watch([this] { accept_writers(); });
    check_idle();
  }

  void run(const Listening& listening) {
    listening(address_);
    context_.run();
    acceptor_.close();  // before the Unix socket, whose closing lets another relay start
  }

 private:
  // A connection that has yet to send its greeting.
  struct Caller {
    tcp::socket socket;
    asio::steady_timer timer;
    net::Greeting greeting;
  };

  struct Session {
    std::uint64_t id;
    std::shared_ptr<Watched> control;
    Presence presence = Presence::kStranger;
  };

  struct Writer {
    std::shared_ptr<Watched> control;
    std::string name;
    std::string token;
  };

  void listen() try {
    const std::string host = address_.host.empty() ? "127.0.0.1" : address_.host;
    const tcp::endpoint endpoint =
        *tcp::resolver(context_)
             .resolve(host, std::to_string(address_.port.value_or(0)), tcp::resolver::numeric_service)
             .begin();
    acceptor_ = tcp::acceptor(context_, endpoint);
    if (!address_.provider().empty())
      check_fabric(address_.provider(),
                   endpoint.address().is_unspecified() ? "" : endpoint.address().to_string());
    address_.host = endpoint.address().is_unspecified() ? asio::ip::host_name() : host;
    address_.port = acceptor_.local_endpoint().port();
  } catch (const asio::system_error& error) {
    fail(Fault::kSystem, "cannot listen on ", address_.text(), ": ", error.code().message());
  }

  void accept() {
    acceptor_.async_accept([this](asio::error_code error, tcp::socket socket) {
      // Out of descriptors, the listener stays readable.
      if (error) std::this_thread::sleep_for(std::chrono::milliseconds(10));
      if (!error)
        await_greeting(
            std::make_shared<Caller>(std::move(socket), asio::steady_timer(context_, net::kSilenceLimit)));
      accept();
    });
  }

  void await_greeting(const std::shared_ptr<Caller>& caller) {
    if (callers_.size() == kMaxCallers) {
      callers_.front()->socket.close();
      callers_.pop_front();
    }
    callers_.push_back(caller);
    caller->timer.async_wait([caller](asio::error_code) { caller->socket.close(); });
    asio::async_read(caller->socket, asio::buffer(&caller->greeting, sizeof caller->greeting),
                     [this, caller](asio::error_code error, std::size_t) {
                       if (!error && caller->socket.is_open()) greet(*caller);
                       callers_.remove(caller);
                       caller->timer.cancel();
                     });
  }

  void greet(Caller& caller) {
    if (caller.greeting.magic != net::Greeting().magic) return;
    try {
      if (caller.greeting.version != net::kProtocolVersion)
        fail(Fault::kUnsupported, "it speaks version ", net::kProtocolVersion, " of the protocol, not ",
             caller.greeting.version);
      const auto known = std::ranges::find(sessions_, caller.greeting.session, &Session::id);
      if (known != sessions_.end()) {
        known->control->socket.send(arena::Verb::kRelay, {}, std::array{caller.socket.native_handle()});
      } else if (!catalog_.is_empty()) {  // or no token could be right yet, and the caller is to try again
        start_session(caller);
      }
    } catch (const Error& error) {
      asio::error_code ignored;
      caller.socket.send(asio::buffer(net::encode_greeting(error.what())), 0, ignored);
    }
  }

  [[nodiscard]] std::size_t count(Presence presence) const {
    return std::size_t(std::ranges::count(sessions_, presence, &Session::presence));
  }

  // Until those and the served ones are no more than `limit`. A session ends when its socket closes.
  void end_oldest(Presence presence, std::size_t limit) {
    while (count(presence) > 0 && count(presence) + count(Presence::kServed) > limit)
      sessions_.erase(std::ranges::find(sessions_, presence, &Session::presence));
  }

  void start_session(Caller& caller) {
    if (count(Presence::kServed) >= settings_.max_clients)
      fail(Fault::kState, "it already has ", settings_.max_clients, " connections, which is the limit");
    end_oldest(Presence::kStranger, settings_.max_clients - 1);
    auto [ours, theirs] = arena::Socket::pair();
    const pid_t server = ::getpid();
    if (checked_call(::fork, "it cannot start a process") == 0)
      be_session(server, caller.socket.native_handle(), theirs);
    const auto session = sessions_.insert(
        sessions_.end(),
        {.id = caller.greeting.session, .control = std::make_shared<Watched>(context_, std::move(ours))});
    session->control->watch([this, session] {
      Result result{};
      for (arena::Packet packet; (result = session->control->socket.receive(packet)) == Result::kDone;)
        session->presence = Presence(packet.body.at(0));
      if (result == Result::kClosed) sessions_.erase(session);
      // With no file, a session that is away is all that has its steps. Only a proved token takes its place.
      end_oldest(Presence::kAway, settings_.max_clients);
      check_idle();
    });
    check_idle();
  }

  // It never returns to the event loop, whose descriptors it closes.
  [[noreturn]] void be_session(pid_t server, int socket, const arena::Socket& control) const {
    try {
      if (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() != server) ::_exit(1);
      for (const int number : {SIGINT, SIGTERM}) (void)std::signal(number, SIG_DFL);
      close_all_but({socket, control.fd()});
      rlimit memory{};
      ::getrlimit(RLIMIT_DATA, &memory);
      memory.rlim_cur = std::min<rlim_t>(memory.rlim_cur, settings_.client_memory_bytes);
      ::setrlimit(RLIMIT_DATA, &memory);
      run_session(Fd(socket), control, settings_, catalog_);
    } catch (const std::exception& error) {
      warn("a client's session failed: ", error.what());
    }
    ::_exit(0);
  }

  void accept_writers() {
    while (arena::Socket socket = writer_listener_->socket.accept()) {
      if (socket.peer_user() != ::geteuid()) continue;
      const auto writer = writers_.insert(
          writers_.end(), {.control = std::make_shared<Watched>(context_, std::move(socket))});
      writer->control->watch([this, writer] { hear(writer); });
    }
    check_idle();
  }

  void hear(std::list<Writer>::iterator writer) {
    Result result{};
    for (arena::Packet packet; (result = writer->control->socket.receive(packet)) == Result::kDone;) {
      Decoder in(packet.body);
      const std::string path(in.text());
      writer->token = in.text();
      net::Address address = address_;
      address.name = writer->name = catalog_.add_stream(path, {writer->token, std::string(in.text())});
      writer->control->socket.send(arena::Verb::kRelay, bytes_of(address.text()));
    }
    if (result != Result::kClosed) return;
    catalog_.end_stream(writer->name, writer->token, false);
    const auto timer =
        std::make_shared<asio::steady_timer>(context_, std::chrono::milliseconds(reconnect_ms_) + kIdleLimit);
    timer->async_wait([this, timer, name = writer->name, token = writer->token](asio::error_code) {
      catalog_.end_stream(name, token, true);
    });
    writers_.erase(writer);
    check_idle();
  }

  void check_idle() {
    idle_.cancel();
    if (!writer_listener_ || !writers_.empty() || !sessions_.empty()) return;
    idle_.expires_after(kIdleLimit);
    idle_.async_wait([this](asio::error_code error) {
      if (!error && writers_.empty() && sessions_.empty()) context_.stop();
    });
  }

  const Settings& settings_;
  Catalog catalog_;
  net::Address address_;
  std::uint64_t reconnect_ms_ = net::reconnect_ms();
  asio::io_context context_{1};
  asio::signal_set signals_{context_, SIGINT, SIGTERM};
  asio::steady_timer idle_{context_};
  tcp::acceptor acceptor_{context_};
  std::list<std::shared_ptr<Caller>> callers_;
  std::list<Session> sessions_;
  std::shared_ptr<Watched> writer_listener_;
  std::list<Writer> writers_;
};

}  // namespace

void serve(const Settings& settings, Catalog catalog, const Listening& listening) {
  Server(settings, std::move(catalog)).run(listening);
}

void serve_writers(const Settings& settings, const std::string& socket_name, const Listening& listening) {
  arena::Socket listener;
  try {
    listener = arena::Socket::listen(socket_name);
  } catch (const Error& error) {
    if (error.error_number() == EADDRINUSE) return;
    throw;
  }
  Server server(settings, {});
  server.serve_writers(std::move(listener));
  server.run(listening);
}

void close_all_but(std::initializer_list<int> kept) {
  std::vector<int> open;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    open.push_back(std::stoi(entry.path().filename()));
  for (const int fd : open) {
    if (fd > STDERR_FILENO && std::ranges::count(kept, fd) == 0) ::close(fd);
  }
}

}  // namespace volstream::relay
