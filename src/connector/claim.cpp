#include "connector/claim.hpp"

#include <fcntl.h>

#include "driver/superblock.hpp"
#include "hdf5/handle.hpp"
#include "net/settings.hpp"

namespace volstream::connector {
namespace {

// How long a writer waits for HDF5's lock, which a reader may be holding for a quick look.
constexpr std::uint64_t kLockPatienceMs = 1000;

// `h5stream run` names a file here, and recovers what is listed in it if the program dies.
void tell_supervisor(const std::string& path) {
  const std::string list = environment_variable("VOL_STREAM_RUN_LIST");
  const Fd fd(list.empty() ? -1 : ::open(list.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  if (fd && ::write(fd.get(), path.c_str(), path.size() + 1) < 0)
    warn("'", path, "' will not be recovered if this program dies");
}

}  // namespace

void Claim::take(store::Writer::Mode mode, bool hdf5_lock, Listening listening) {
  listens_ = listening != Listening::kNo;
  const Paths paths = listens_ ? Paths::anchored_beside(path_) : Paths();
  try {
    rendezvous_ =
        std::make_unique<arena::Rendezvous>(path_, paths, settings_.relay && settings_.stored ? 0600 : 0666);
  } catch (const Error& error) {
    if (listening == Listening::kRequired ||
        (error.error_number() != EACCES && error.error_number() != EPERM))
      throw;
    listens_ = false;
  }
  // Before the file is touched, since it may fail.
  if (settings_.relay) offer_to_relay(net::new_token());
  tell_supervisor(path_);
  if (settings_.stored) open_store(paths, mode, hdf5_lock);
}

void Claim::open_store(const Paths& paths, store::Writer::Mode mode, bool hdf5_lock) {
  files_ = store::writer_file_system(paths);
  store::Options options = driver::store_options();
  options.files = files_.get();
  options.sync = settings_.sync;
  options.hdf5_lock = hdf5_lock;
  // A program that never asked for history gets a bounded one.
  retention_is_default_ = settings_.history_bytes_is_default && settings_.rules.enabled;
  if (!settings_.history_bytes_is_default || retention_is_default_) {
    options.retention = {
        .max_steps = 0, .max_bytes = settings_.history_bytes, .is_default = retention_is_default_};
  }
  // Readers that come meanwhile see the rendezvous, and wait for this writer.
  for (const Deadline deadline = Deadline::after_ms(kLockPatienceMs); !writer_;) {
    try {
      writer_ = std::make_unique<store::Writer>(path_, mode, options);
    } catch (const Error& error) {
      if (error.error_number() != EAGAIN || mode == store::Writer::Mode::kExclusive || deadline.passed())
        throw;
      const h5::Unlocked unlocked;
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  had_journal_ = writer_->has_journal();
  if (writer_->was_recovered()) driver::clear_write_flags(*writer_);
}

void Claim::offer_to_relay(const std::string& token) {
  if (!offer_) offer_.emplace(settings_.relay.value(), path_, token);
}

void Claim::announce(arena::Address address) {
  if (!rendezvous_) return;
  if (offer_) address.token = offer_->token();
  rendezvous_->announce(address, writer_ ? std::optional(writer_->file().permissions()) : std::nullopt);
}

void Claim::set_retention(store::Retention retention) {
  retention_is_default_ = false;
  if (writer_) writer_->set_retention(retention);
}

void Claim::lift_default_retention() {
  if (retention_is_default_) set_retention({});
}

void Claim::close_store(bool discard, bool keeps_journal) {
  if (discard && writer_->writes_through()) writer_->end_write_through();
  if (discard) writer_->abort();
  driver::clear_write_flags(*writer_);
  writer_->commit();
  keeps_journal ? writer_->close() : writer_->close_and_forget();
}

void Claim::release_store() {
  writer_.reset();
  files_.reset();
}

void Claim::leave_to_parent() noexcept {
  leak(std::move(rendezvous_));
  leak(std::move(writer_));
  leak(std::move(files_));
}

}  // namespace volstream::connector
