// A stream that one process writes. It hears of its own failures at once, and waits for nobody.
#include "connector/cache_thinner.hpp"
#include "connector/stream.hpp"
#include "driver/superblock.hpp"

namespace volstream::connector {
namespace {

// A stream that listens takes four descriptors more than a native file. A program that knows nothing of that
// gets one such stream for this many of its limit.
constexpr std::size_t kDescriptorsPerListener = 64;

class SerialStream final : public Stream {
 public:
  explicit SerialStream(const Request& request) : Stream(request, nullptr) {
    take_claim(request, listening());
    if (settings_.rules.ends_steps_before_close()) advisor_ = std::make_unique<Advisor>();
    use_new_medium();
  }

 private:
  [[nodiscard]] Claim::Listening listening() const {
    if (!is_stored()) return Claim::Listening::kRequired;
    const bool is_short =
        settings_.rules.enabled && listeners() >= descriptor_limit() / kDescriptorsPerListener;
    return is_short ? Claim::Listening::kNo : Claim::Listening::kIfAllowed;
  }

  std::shared_ptr<driver::WriterMedium> stored_medium() override {
    return std::make_shared<driver::WriterMedium>(*claim_.writer());
  }

  void together(const std::function<void()>& work) override { work(); }

  void announce() override {
    arena::Address address = own_address();
    if (claim_.offer()) address.relays = {claim_.offer()->address()};
    claim_.announce(address);
  }

  void flush_native() override {
    std::size_t handles = 0;
    for (const Opening* opening : openings_) handles += opening->handles();
    const Under file = openings_.empty() ? Under{} : openings_.front()->file_if_native();
    if (!is_stored() || !flusher_.flush_datasets(file, *medium_, handles)) flush_whole(openings_);
    if (file.object != nullptr) thinner_.flushed(file, root());
    check_health();
  }

  void store_unnumbered() override {
    try {
      flush_unnumbered();
      if (is_stored()) claim_.writer()->commit();
    } catch (const std::exception&) {
      latch_failure();
      throw_failure();
    }
  }

  void store_step(bool flush, std::uint64_t wall_time_ns) override {
    check_health();
    store::Writer* writer = claim_.writer();
    try {
      if (flush) describe_changes();
      if (flush && (writer != nullptr || structure_changed_)) flush_native();
      const ByteSpan manifest = capture_->finish(wall_time_ns, logical_ids_);
      if (writer != nullptr) writer->commit_step(manifest);
    } catch (const std::exception&) {
      latch_failure();
      // A step that readers can see is committed, even if it could not be made durable.
      if (writer == nullptr || writer->state().steps == steps_) throw_failure();
    }
  }

  bool begin_abort() override { return changed_ || has_failed(); }

  void drop_stored_changes() override {
    claim_.writer()->abort();
    driver::clear_write_flags(*claim_.writer());
  }

  void describe_before_closing() override {
    if (!in_step_ && !failure_) describe_changes();
  }

  void close_store(bool discard, std::uint64_t steps_before) override {
    claim_.close_store(discard, keeps_journal(steps_before));
  }

  CacheThinner thinner_;
};

}  // namespace

std::shared_ptr<Stream> claim_serial_stream(const Stream::Request& request) {
  return std::make_shared<SerialStream>(request);
}

}  // namespace volstream::connector
