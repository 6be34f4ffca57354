// libvol_stream_fabric: a stream of bytes as tagged messages between two reliable datagram endpoints, which
// is the one kind that tcp, verbs, CXI and EFA all have.
//
// Each end has a ring of registered buffers for each direction. The first tag is random and is sent only over
// TLS, so no third party's message matches. Each message has the next tag, since a provider may lose some
// with a connection and then make another: the stream stops at the gap, and the link is given up as silent.
#include <netdb.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <sys/timerfd.h>

#include "base/process.hpp"
#include "net/link.hpp"

namespace volstream::net {
namespace {

constexpr std::size_t kBuffers = 8;
constexpr std::size_t kBufferBytes = 256 << 10;
constexpr std::uint64_t kTagMask = (std::uint64_t{1} << 48U) - 1;  // CXI has no more
constexpr long kRetryNanoseconds = 200'000;                        // NOLINT(*-runtime-int)

struct Close {
  template <class Object>
  void operator()(Object* object) const {
    fi_close(&object->fid);
  }
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};

template <class Object>
using Owned = std::unique_ptr<Object, Close>;

bool has_ip_addresses(const fi_info& info) {
  return info.addr_format == FI_SOCKADDR || info.addr_format == FI_SOCKADDR_IN ||
         info.addr_format == FI_SOCKADDR_IN6;
}

class FabricLink final : public Fabric {
 public:
  FabricLink(std::string provider, const std::string& host)
      : provider_(std::move(provider)), info_(find_provider(nullptr)) {
    if (has_ip_addresses(*info_) && !host.empty()) info_ = find_provider(host.c_str());
    make(fabric_, [&](auto** out) { return fi_fabric(info_->fabric_attr, out, nullptr); });
    make(domain_, [&](auto** out) { return fi_domain(fabric_.get(), info_.get(), out, nullptr); });
    make(queue_, [&](auto** out) {
      fi_cq_attr wanted{.size = 4 * kBuffers, .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
      if (fi_cq_open(domain_.get(), &wanted, out, nullptr) == 0)
        return fi_control(&(*out)->fid, FI_GETWAIT, &wait_fd_);
      wanted.wait_obj = FI_WAIT_NONE;  // a provider need not have one to sleep on, and is then polled
      return fi_cq_open(domain_.get(), &wanted, out, nullptr);
    });
    fi_av_attr one_peer{.type = FI_AV_UNSPEC, .count = 1};
    make(peers_, [&](auto** out) { return fi_av_open(domain_.get(), &one_peer, out, nullptr); });
    make(endpoint_, [&](auto** out) { return fi_endpoint(domain_.get(), info_.get(), out, nullptr); });
    check(fi_ep_bind(endpoint_.get(), &queue_->fid, FI_TRANSMIT | FI_RECV));
    check(fi_ep_bind(endpoint_.get(), &peers_->fid, 0));
    check(fi_enable(endpoint_.get()));
    make(region_, [&](auto** out) {
      return fi_mr_reg(domain_.get(), memory_.get(), sizeof(Memory), FI_SEND | FI_RECV, 0, 0, 0, out,
                       nullptr);
    });
    if ((unsigned(info_->domain_attr->mr_mode) & FI_MR_ENDPOINT) != 0) {
      check(fi_mr_bind(region_.get(), &endpoint_->fid, 0));
      check(fi_mr_enable(region_.get()));
    }
    for (std::size_t index = 0; index < kBuffers; ++index) {
      sends_.at(index).bytes = memory_->at(index).data();
      receives_.at(index).bytes = memory_->at(kBuffers + index).data();
    }
  }

  FabricLink(const FabricLink&) = delete;
  FabricLink& operator=(const FabricLink&) = delete;

  // fi_mr(3) has the endpoint close before a region that is bound to it, but CXI refuses until that has gone.
  ~FabricLink() override {
    fid_ep* endpoint = endpoint_.release();
    if (fi_close(&endpoint->fid) != -FI_EBUSY) return;
    region_.reset();
    fi_close(&endpoint->fid);
  }

  [[nodiscard]] Bytes address() const override {
    Bytes bytes(sizeof tag_ + FI_NAME_MAX);
    save(bytes.data(), tag_);
    std::size_t size = FI_NAME_MAX;
    check(fi_getname(&endpoint_->fid, &bytes[sizeof tag_], &size));
    bytes.resize(sizeof tag_ + size);
    return bytes;
  }

  void connect(ByteSpan peer_address, const std::string& peer_host, std::unique_ptr<Link> control) override {
    if (peer_address.size() != address().size()) Decoder::malformed();
    peer_tag_ = load<std::uint64_t>(peer_address.data());
    const ByteSpan name = peer_address.subspan(sizeof tag_);
    sockaddr_storage aligned{};
    std::memcpy(&aligned, name.data(), name.size());
    // A peer cannot send this end to a third host.
    std::array<char, NI_MAXHOST> host{};
    if (has_ip_addresses(*info_) &&
        (::getnameinfo(reinterpret_cast<sockaddr*>(&aligned), socklen_t(name.size()), host.data(),
                       host.size(), nullptr, 0, NI_NUMERICHOST) != 0 ||
         host.data() != peer_host)) {
      fail(Fault::kUnsupported, "ofi+", provider_, " needs a direct route, but the peer at ", peer_host,
           " has the address '", host.data(), "'; use tcp:// through a tunnel");
    }
    if (fi_av_insert(peers_.get(), &aligned, 1, &peer_, 0, nullptr) != 1) check(-FI_EADDRNOTAVAIL);
    control_ = std::move(control);
    progress();
  }

  std::size_t write(ByteSpan first, ByteSpan second) override {
    std::size_t taken = 0;
    if (filled_ - sent_ == kBuffers) progress();
    for (; filled_ - sent_ < kBuffers && first.size() + second.size() > 0; post()) {
      Buffer& buffer = sends_.at(filled_++ % kBuffers);
      buffer.size = 0;
      for (ByteSpan* rest : {&first, &second}) {
        const ByteSpan part = rest->first(std::min(rest->size(), kBufferBytes - buffer.size));
        copy_bytes(buffer.bytes + buffer.size, part);
        buffer.size += part.size();
        *rest = rest->subspan(part.size());
      }
      taken += buffer.size;
    }
    return taken;
  }

  // The provider may move data only while it is called, so nothing is left to it.
  bool flush() override {
    if (sent_ < filled_) progress();
    return sent_ == filled_;
  }

  std::size_t read(MutableSpan out) override {
    const bool was_watched = std::exchange(is_watched_, false);
    if (!has_arrived()) progress();
    std::array<std::byte, 1> nothing{};
    if (!has_arrived() && was_watched && control_->read(nothing) > 0)
      throw Lost(EPROTO, "the peer left the fabric");
    std::size_t done = 0;
    while (done < out.size() && has_arrived()) {
      Buffer& buffer = receives_.at(consumed_ % kBuffers);
      const std::size_t size = std::min(out.size() - done, buffer.size - read_offset_);
      copy_bytes(&out[done], {buffer.bytes + read_offset_, size});
      done += size;
      read_offset_ += size;
      if (read_offset_ < buffer.size) break;
      buffer.is_complete = false;
      read_offset_ = 0;
      ++consumed_;
      post();
    }
    return done;
  }

  void watch(Watch& watch, bool to_write) override {
    fid* queue = &queue_->fid;
    is_watched_ = true;
    const bool may_sleep = wait_fd_ < 0 || fi_trywait(fabric_.get(), &queue, 1) == FI_SUCCESS;
    watch.fired |= !may_sleep || has_arrived() || (to_write && std::exchange(has_sent_, false));
    set_timer(wait_fd_ < 0 || posted_ < filled_ || awaited_ < consumed_ + kBuffers ? kRetryNanoseconds : 0);
    watch.add(wait_fd_, POLLIN);
    watch.add(timer_.get(), POLLIN);
    control_->watch(watch, false);
  }

 private:
  using Memory = std::array<std::array<std::byte, kBufferBytes>, 2 * kBuffers>;

  struct Buffer {
    fi_context2 context{};  // first, so that a completion's context is its buffer
    std::byte* bytes = nullptr;
    std::size_t size = 0;
    bool is_complete = false;
  };

  void check(std::int64_t result) const {
    if (result < 0)
      fail(Fault::kUnsupported, "cannot use libfabric's provider '", provider_,
           "': ", fi_strerror(int(-result)));
  }

  template <class Object, class Open>
  void make(Owned<Object>& object, Open open) const {
    Object* opened = nullptr;
    const int result = open(&opened);
    object.reset(opened);
    check(result);
  }

  Owned<fi_info> find_provider(const char* host) const {
    const Owned<fi_info> hints(fi_allocinfo());
    if (!hints) throw std::bad_alloc();
    hints->caps = FI_TAGGED;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->ep_attr->max_msg_size = kBufferBytes;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_ENDPOINT;
    hints->fabric_attr->prov_name = ::strdup(provider_.c_str());
    Owned<fi_info> found;
    make(found, [&](auto** out) {
      const int result =
          fi_getinfo(FI_VERSION(1, 15), host, nullptr, host != nullptr ? FI_SOURCE : 0, hints.get(), out);
      if (result == -FI_ENODATA) {
        fail(Fault::kUnsupported, "libfabric has no usable provider '", provider_, "' ",
             host != nullptr ? concat("at the address ", host) : "on this host",
             "; fi_info lists what it has");
      }
      return result;
    });
    return found;
  }

  [[nodiscard]] bool has_arrived() const { return receives_.at(consumed_ % kBuffers).is_complete; }

  // False if the provider has no room yet.
  bool is_posted(ssize_t result) {
    if (result != 0 && result != -FI_EAGAIN)
      failure_ = std::make_exception_ptr(
          Lost(ECONNRESET, concat("the fabric failed (", fi_strerror(int(-result)), ")")));
    rethrow_if(failure_);
    return result == 0;
  }

  void post() {
    rethrow_if(failure_);
    void* region = fi_mr_desc(region_.get());
    for (; awaited_ < consumed_ + kBuffers; ++awaited_) {
      Buffer& buffer = receives_.at(awaited_ % kBuffers);
      if (!is_posted(fi_trecv(endpoint_.get(), buffer.bytes, kBufferBytes, region, FI_ADDR_UNSPEC,
                              (tag_ + awaited_) & kTagMask, 0, &buffer)))
        break;
    }
    for (; posted_ < filled_; ++posted_) {
      Buffer& buffer = sends_.at(posted_ % kBuffers);
      if (!is_posted(fi_tsend(endpoint_.get(), buffer.bytes, buffer.size, region, peer_,
                              (peer_tag_ + posted_) & kTagMask, &buffer)))
        break;
    }
  }

  void progress() {
    std::array<fi_cq_msg_entry, 2 * kBuffers> entries{};
    const ssize_t count = fi_cq_read(queue_.get(), entries.data(), entries.size());
    if (fi_cq_err_entry error{}; count == -FI_EAVAIL && fi_cq_readerr(queue_.get(), &error, 0) > 0)
      is_posted(-error.err);
    if (count < 0) is_posted(count);
    for (const fi_cq_msg_entry& entry : std::span(entries).first(std::size_t(std::max<ssize_t>(count, 0)))) {
      Buffer& buffer = *static_cast<Buffer*>(entry.op_context);
      buffer.is_complete = true;
      if ((entry.flags & FI_RECV) != 0) buffer.size = entry.len;
    }
    for (; std::exchange(sends_.at(sent_ % kBuffers).is_complete, false); ++sent_) has_sent_ = true;
    // Another thread may be asleep, waiting for what this one has just taken from the queue.
    if (is_watched_ && count > 0) set_timer(1);
    post();
  }

  void set_timer(long nanoseconds) {  // NOLINT(*-runtime-int)
    const itimerspec once{.it_interval = {}, .it_value = {0, nanoseconds}};
    if (std::exchange(timer_is_set_, nanoseconds > 0) || nanoseconds > 0)
      ::timerfd_settime(timer_.get(), 0, &once, nullptr);
  }

  std::string provider_;
  std::unique_ptr<Link> control_;
  std::unique_ptr<Memory> memory_ = std::make_unique_for_overwrite<Memory>();
  std::array<Buffer, kBuffers> sends_;
  std::array<Buffer, kBuffers> receives_;
  Owned<fi_info> info_;
  Owned<fid_fabric> fabric_;
  Owned<fid_domain> domain_;
  Owned<fid_cq> queue_;
  Owned<fid_av> peers_;
  Owned<fid_mr> region_;
  Owned<fid_ep> endpoint_;  // after the region, which may be bound to it and can then close only later
  Fd timer_{
      checked_call([] { return ::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC); }, "cannot create a timer")};
  int wait_fd_ = -1;
  fi_addr_t peer_ = FI_ADDR_NOTAVAIL;
  std::uint64_t tag_ = random_id() & kTagMask;
  std::uint64_t peer_tag_ = 0;
  std::exception_ptr failure_;  // the provider reports it once, perhaps to the thread that sends beats

  // Counts of buffers: sent_ <= posted_ <= filled_, and consumed_ <= awaited_.
  std::uint64_t sent_ = 0;
  std::uint64_t posted_ = 0;
  std::uint64_t filled_ = 0;
  std::uint64_t consumed_ = 0;
  std::uint64_t awaited_ = 0;
  std::size_t read_offset_ = 0;
  bool is_watched_ = false;
  bool has_sent_ = false;  // since the last watch for room
  bool timer_is_set_ = false;
};

std::unique_ptr<Fabric> open(const std::string& provider, const std::string& host) {
  return std::make_unique<FabricLink>(provider, host);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const FabricModule vol_stream_module{open};

}  // namespace volstream::net
