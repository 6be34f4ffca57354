#include "remote/remote_file.hpp"

#include <map>

#include "remote/client.hpp"
#include "store/checksum.hpp"

namespace volstream::remote {
namespace {

using net::Frame;
using net::Verb;

// HDF5 reads its metadata in small pieces that lie close together.
constexpr std::size_t kPageBytes = 16 << 10;
constexpr std::size_t kMaxPages = 256;

// What the views of one file share: the session, and the commits that were last listed.
class FileSession {
 public:
  struct Listed {
    Version version;
    bool is_step = false;
    ByteSpan manifest;
  };

  struct Survey {
    Version newest;
    std::uint64_t first_step;
    WriterState writer_state;
  };

  explicit FileSession(const net::Address& address)
      : path(address.text()), client(address, {}, false, [this] { restore(); }) {
    try {
      client.start();
      std::tie(kind, id) = open();
    } catch (const net::Lost& lost) {
      throw Error(Fault::kSystem, concat("no relay answers for '", path, "': ", lost.what()),
                  lost.error_number());
    }
    if (kind == FileKind::kMissing) fail_system(ENOENT, "unable to open file: name = '", path, "'");
  }

  Survey survey() {
    const Frame answer = client.request(Verb::kSurvey, {});
    Decoder in(answer.body);
    return {.newest = Version::decode(in),
            .first_step = decode_step_number(in),
            .writer_state = decode_state(in)};
  }

  // Lists from `at`, or with no count of commits from some commit that has that many steps, or the newest.
  void list(std::uint64_t steps, std::optional<std::uint64_t> commits) {
    const bool goes_on = !listed.empty() && listed.back().version.steps == steps;
    batch_ = goes_on ? std::min(4 * batch_, kMaxListedCommits) : 2;
    Encoder out;
    out.varint(std::min(steps, subscriber::kMaxStep));
    encode_optional(out, commits);
    out.varint(batch_);
    const Frame answer = client.request(Verb::kCommits, out);
    std::vector<Listed> decoded;
    for (Decoder in(answer.body); decoded.empty() || !in.rest().empty();)
      decoded.push_back({.version = Version::decode(in), .is_step = in.flag(), .manifest = in.counted()});
    if (commits && decoded.front().version.commits != commits) Decoder::malformed();
    listed = std::move(decoded);
    listing = answer.owner;
  }

  const std::string path;
  Client client;
  FileKind kind = FileKind::kMissing;
  std::uint64_t id = 0;
  std::vector<Listed> listed;  // the first is only the place that the others follow
  std::shared_ptr<void> listing;

 private:
  std::pair<FileKind, std::uint64_t> open() {
    Encoder out;
    out.text(client.relay().name);
    const Frame answer = client.exchange(Verb::kOpenFile, out);
    Decoder in(answer.body);
    return {FileKind(in.at_most(std::uint64_t(FileKind::kJournaled))), in.fixed<std::uint64_t>()};
  }

  void restore() {
    if (open() != std::pair(kind, id))
      fail(Fault::kForeign, "'", path, "' has been removed or made anew since it was opened");
  }

  std::uint64_t batch_ = 0;
};

class RemoteView final : public store::View {
 public:
  explicit RemoteView(std::shared_ptr<FileSession> session) : session_(std::move(session)) {}

  [[nodiscard]] std::unique_ptr<View> twin() const override { return std::make_unique<RemoteView>(session_); }
  void seek_newest() override { move_to(session_->survey().newest); }

  void seek_before_step(std::uint64_t step) override {
    if (is_placed_ && state_.steps == step) return;
    const auto& listed = session_->listed;
    const auto found =
        std::ranges::lower_bound(listed, step, {}, [](const auto& each) { return each.version.steps; });
    if (found != listed.end() && found->version.steps == step) return move_to(found->version);
    session_->list(step, std::nullopt);
    move_to(listed.front().version);
  }

  const store::Commit* next() override {
    const auto& listed = session_->listed;
    const auto index = [&] { return state_.commits + 1 - listed.front().version.commits; };
    if (listed.empty() || index() == 0 || index() >= listed.size())
      session_->list(state_.steps, state_.commits);
    if (index() == listed.size()) return nullptr;
    const FileSession::Listed& following = listed[index()];
    if (following.version.commits != state_.commits + 1) Decoder::malformed();
    commit_.is_step = following.is_step;
    commit_.size = following.version.size;
    commit_.manifest = following.manifest;
    listing_ = session_->listing;
    move_to(following.version);
    return &commit_;
  }

  void read(std::uint64_t address, MutableSpan out) override {
    if (out.size() >= kPageBytes) return fetch(address, out);
    if (pages_.size() >= kMaxPages) pages_.clear();
    const Range wanted = Range::at(address, out.size());
    for (std::uint64_t start = address / kPageBytes * kPageBytes; start < wanted.end; start += kPageBytes) {
      auto page = pages_.find(start);
      if (page == pages_.end()) {
        Bytes bytes(kPageBytes);
        fetch(start, bytes);
        page = pages_.emplace(start, std::move(bytes)).first;
      }
      const Range part = wanted & Range::at(start, kPageBytes);
      copy_bytes(&out[part.begin - address], slice(ByteSpan(page->second), start, part));
    }
  }

  [[nodiscard]] const store::State& state() const override { return state_; }
  [[nodiscard]] std::uint64_t id() const override { return session_->id; }
  [[nodiscard]] const std::string& path() const override { return session_->path; }
  [[nodiscard]] store::File* local_file() const override { return nullptr; }
  std::uint64_t first_step() override { return session_->survey().first_step; }
  WriterState writer_state() override { return session_->survey().writer_state; }

  // Of the places where HDF5 looks for a link's file, one is beside this file's address. The others are on
  // this host, where a file of that name would be the wrong one.
  [[nodiscard]] OpenLinked linked_files() const override {
    net::Address relay = session_->client.relay();
    relay.name.clear();
    return [prefix = relay.text()](const std::string& name) {
      auto view = name.starts_with(prefix) ? open_file(name).view : nullptr;
      if (!view) fail_system(ENOENT, "unable to open file: name = '", name, "'");
      return view;
    };
  }

 private:
  void move_to(const Version& version) {
    if (state_.commits != version.commits) pages_.clear();
    state_.commits = version.commits;
    state_.steps = version.steps;
    state_.size = version.size;
    is_placed_ = true;
  }

  void fetch(std::uint64_t address, MutableSpan out) {
    const std::size_t inside =
        std::min<std::uint64_t>(out.size(), state_.size - std::min(address, state_.size));
    zero_bytes(out.subspan(inside));
    for (std::size_t done = 0; done < inside; done += kMaxReadBytes) {
      const std::size_t size = std::min(inside - done, kMaxReadBytes);
      Encoder request;
      for (const std::uint64_t value : {state_.steps, state_.commits, address + done, size})
        request.varint(value);
      const Frame answer = session_->client.request(Verb::kRead, request);
      Decoder in(answer.body);
      const ByteSpan bytes = in.raw(size);
      if (in.fixed<std::uint32_t>() != store::data_checksum(bytes))
        fail(Fault::kDamaged, "bytes of '", path(), "' were damaged on the network");
      copy_bytes(&out[done], bytes);
    }
  }

  std::shared_ptr<FileSession> session_;
  store::State state_;
  bool is_placed_ = false;
  store::Commit commit_;
  std::shared_ptr<void> listing_;
  std::map<std::uint64_t, Bytes> pages_;
};

}  // namespace

RemoteFile open_file(const std::string& address) {
  auto session = std::make_shared<FileSession>(net::Address::of_stream(address));
  RemoteFile file{.kind = session->kind, .view = nullptr};
  if (file.kind == FileKind::kStreamOnly) return file;
  file.view = std::make_unique<RemoteView>(std::move(session));
  file.view->seek_newest();
  return file;
}

std::string verify(const std::string& address) {
  return std::string(
      text_of(FileSession(net::Address::of_stream(address)).client.request(Verb::kVerify, {}).body));
}

}  // namespace volstream::remote
