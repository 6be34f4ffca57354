// What makes a process the one writer of a file: the rendezvous, the offer to a relay, and the store.
#pragma once

#include "arena/rendezvous.hpp"
#include "connector/settings.hpp"
#include "remote/offer.hpp"
#include "store/writer.hpp"

namespace volstream::connector {

// It is empty until it is taken, which in an MPI job only rank 0 does.
class Claim {
 public:
  // Whether readers can reach the writer. If not, they follow the journal.
  enum class Listening : std::uint8_t { kNo, kIfAllowed, kRequired };

  // Both must outlive it.
  Claim(const std::string& path, const Settings& settings) : path_(path), settings_(settings) {}

  // Throws if another writer has the file. Recovers it if need be.
  void take(store::Writer::Mode mode, bool hdf5_lock, Listening listening);
  // Starts this host's relay, unless take() has.
  void offer_to_relay(const std::string& token);
  // Tells readers where the writer is.
  void announce(arena::Address address);

  // Null with no file.
  [[nodiscard]] store::Writer* writer() const { return writer_.get(); }
  [[nodiscard]] const std::optional<remote::Offer>& offer() const { return offer_; }
  [[nodiscard]] bool listens() const { return listens_; }
  [[nodiscard]] bool had_journal() const { return had_journal_; }

  void set_retention(store::Retention retention);
  // A program that begins steps itself keeps all of them, unless it has set a bound.
  void lift_default_retention();

  // Leaves a file that needs no journal. `discard` drops what is not committed.
  void close_store(bool discard, bool keeps_journal);
  // A close lets go in this order, and may do other things in between.
  void release_store();
  void release_rendezvous() { rendezvous_.reset(); }
  void release_offer() { offer_.reset(); }
  // For a forked child: the store's threads exist only in the parent, and so does the right to clean up.
  void leave_to_parent() noexcept;

 private:
  void open_store(const Paths& paths, store::Writer::Mode mode, bool hdf5_lock);

  const std::string& path_;
  const Settings& settings_;
  bool listens_ = true;
  bool had_journal_ = false;
  bool retention_is_default_ = false;
  std::unique_ptr<arena::Rendezvous> rendezvous_;  // null in a read-only folder
  std::optional<remote::Offer> offer_;
  std::unique_ptr<store::FileSystem> files_;
  std::unique_ptr<store::Writer> writer_;
};

}  // namespace volstream::connector
