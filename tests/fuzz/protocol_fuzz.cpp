// Feeds arbitrary bytes to a relay's session, and to its clients. Either may refuse them with an Error, but
// must not crash, hang, or deliver memory that is not a step's.
//
// It runs in a folder that has the stream "run.h5". The first byte of an input says who gets the rest. The
// first inputs are recorded from the two ends talking to each other.
#include <sys/socket.h>

#include <fstream>

#include "net/handshake.hpp"
#include "net/socket_link.hpp"
#include "relay/service.hpp"
#include "remote/remote_file.hpp"
#include "remote/remote_subscriber.hpp"
#include "subscriber/assemble.hpp"

namespace volstream {
namespace {

constexpr const char* kAddress = "tcp://fuzz/run.h5";
constexpr std::size_t kMaxFrameBytes = 1 << 20;
constexpr std::size_t kMaxCheckedBytes = 1 << 20;

enum Target : std::uint8_t { kRelay, kSubscriber, kFile, kTargets };

// Gives its bytes in pieces with pauses between, and then ends.
class ScriptedLink final : public net::Link {
 public:
  explicit ScriptedLink(ByteSpan script) : rest_(script) {}

  std::size_t write(ByteSpan first, ByteSpan second) override { return first.size() + second.size(); }
  void watch(Watch& watch, bool /*to_write*/) override { watch.fired = true; }

  std::size_t read(MutableSpan out) override {
    if ((pauses_ = !pauses_)) return 0;
    if (rest_.empty()) throw net::Lost(ECONNRESET, "the script has ended");
    const std::size_t size = std::min({out.size(), rest_.size(), std::size_t{13}});
    copy_bytes(out.data(), rest_.first(size));
    rest_ = rest_.subspan(size);
    return size;
  }

 private:
  ByteSpan rest_;
  bool pauses_ = false;
};

// Keeps what it reads as an input for `target`.
class RecordingLink final : public net::Link {
 public:
  RecordingLink(const Fd& socket, Target target) : socket_(socket), record_(concat("corpus/", random_id())) {
    record_.put(char(target));
  }

  std::size_t write(ByteSpan first, ByteSpan second) override { return socket_.write(first, second); }
  void watch(Watch& watch, bool to_write) override { socket_.watch(watch, to_write); }

  std::size_t read(MutableSpan out) override {
    const std::size_t size = socket_.read(out);
    record_ << text_of(out.first(size));
    return size;
  }

 private:
  net::SocketLink socket_;
  std::ofstream record_;
};

std::unique_ptr<net::Link> next_dial;
std::uint32_t checksum_of_all = 0;

void serve(std::unique_ptr<net::Link> link) try {
  const relay::Settings settings{.verify = [](const std::string&) { return "is intact"; }};
  relay::Catalog catalog;
  catalog.add_folder(".", "token");
  net::Connection connection(std::move(link), kMaxFrameBytes);
  relay::Service(settings, catalog, "token").serve(connection);
} catch (const Error&) {  // NOLINT(bugprone-empty-catch)
}

void touch(const std::byte* data, std::size_t size) {
  for (const std::byte byte : std::span(data, std::min(size, kMaxCheckedBytes)))
    checksum_of_all += unsigned(byte);
}

std::size_t follow() {
  using subscriber::Selection;
  remote::RemoteSubscriber reader(net::Address::of_stream(kAddress), {"token"}, {});
  if (!reader.attach(Deadline::now())) return 0;
  const std::array deflate{h5::Filter{H5Z_FILTER_DEFLATE, 0, {1}}};
  reader.subscribe({{.pattern = "g/*"},
                    {.pattern = "g/*@*"},
                    {.pattern = "p/rows",
                     .selection = Selection({{}, {.start = 1, .step = 2}}, std::nullopt),
                     .tail = true},
                    {.pattern = "p/frame", .filters = h5::encode_filters(deflate)}},
                   0);
  reader.set_predicate("/hits", subscriber::Predicate{.op = subscriber::Predicate::Op::kGreater, .value = 2});
  reader.set_type("/hits", reader.types().of(H5T_STD_U16BE));
  reader.take_late_notice();
  std::size_t steps = 0;
  for (; const auto step = reader.next(Deadline::never()); ++steps) {
    for (const subscriber::Item& item : step->items) {
      const h5::Type& type = *item.channel->delivered;
      if (item.first_piece == subscriber::kNoPiece || manifest::product(item.dims) > kMaxCheckedBytes)
        continue;
      const subscriber::Array array = subscriber::assemble(*step, item);
      const std::size_t count = manifest::product(array.shape);
      touch(array.data, count * type.size());
      if (array.mask != nullptr) touch(array.mask, count);
      if (type.has_pointers()) (void)type.flatten(array.data, count);
    }
    reader.acknowledge(step->number);
  }
  reader.state();
  return steps;
}

std::size_t read_file() {
  const remote::RemoteFile file = remote::open_file(kAddress);
  if (!file.view) return 0;
  std::array<std::byte, 100> bytes{};
  std::size_t steps = 0;
  for (file.view->seek_before_step(file.view->first_step()); const store::Commit* commit = file.view->next();
       ++steps)
    touch(commit->manifest.data(), commit->manifest.size());
  file.view->seek_step(1);
  file.view->read(file.view->state().size - 50, bytes);
  return steps;
}

void record(Target target) {
  std::array<int, 2> ends{};
  checked_call([&] { return ::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()); }, "cannot create a socket");
  next_dial = std::make_unique<RecordingLink>(Fd(ends[0]), target);
  const std::jthread relay(serve, std::make_unique<RecordingLink>(Fd(ends[1]), kRelay));
  if ((target == kSubscriber ? follow() : read_file()) == 0)
    fail(Fault::kState, "the recorded session has no steps");
}

}  // namespace

// In place of the real one. There is no second connection.
std::unique_ptr<net::Connection> net::dial(const Address& /*relay*/, std::uint64_t /*session*/,
                                           std::vector<std::string> /*tokens*/) {  // NOLINT(performance-*)
  if (!next_dial) fail(Fault::kState, "the relay is gone");
  return std::make_unique<Connection>(std::move(next_dial), kMaxFrameBytes);
}

}  // namespace volstream

extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  volstream::record(volstream::kSubscriber);
  volstream::record(volstream::kFile);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  using namespace volstream;  // NOLINT(*-using-namespace)
  if (size == 0 || data[0] >= kTargets) return -1;
  auto link = std::make_unique<ScriptedLink>(std::as_bytes(std::span(data, size).subspan(1)));
  if (data[0] == kRelay) {
    serve(std::move(link));
    return 0;
  }
  next_dial = std::move(link);
  data[0] == kSubscriber ? follow() : read_file();
  return 0;
} catch (const volstream::Error&) {
  return 0;
}
