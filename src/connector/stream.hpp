// A file that this process is writing: its store, its arena and the state of its step. Every read-write open
// of the file shares one. It ends when HDF5 closes the file's last handle.
#pragma once

#include "arena/rendezvous.hpp"
#include "connector/advisor.hpp"
#include "connector/capture.hpp"
#include "connector/catalog.hpp"
#include "connector/flush_order.hpp"
#include "connector/flusher.hpp"
#include "connector/ranks.hpp"
#include "connector/settings.hpp"
#include "driver/medium.hpp"
#include "remote/offer.hpp"

namespace volstream::connector {

// What a stream needs of each open of its file.
class Opening {
 public:
  Opening() = default;
  Opening(const Opening&) = delete;
  Opening& operator=(const Opening&) = delete;
  virtual ~Opening() = default;

  [[nodiscard]] virtual const Under& root() const = 0;
  // Its object is null if there is another connector between this one and the native.
  [[nodiscard]] virtual Under file_if_native() const = 0;
  [[nodiscard]] virtual std::size_t handles() const = 0;
  // The same file as a plain id of the native connector.
  [[nodiscard]] virtual h5::Id open_natively() const = 0;

  // Moving to another generation. check_movable() throws if that cannot be done now, leave() notes where each
  // handle is, and enter() opens the file on `medium`.
  virtual void check_movable() const = 0;
  virtual void leave() = 0;
  virtual void enter(const std::shared_ptr<driver::Medium>& medium) = 0;
  // Closing a parallel file is collective, so its old generations stay open until no rank has a handle in
  // any.
  [[nodiscard]] virtual bool needs_old_generations() const = 0;
  virtual void close_old_generations() = 0;
  // The paths of the dataset handles that have yet to follow a move.
  [[nodiscard]] virtual std::vector<std::string> stale_datasets() const = 0;
};

// Used only under HDF5's lock.
class Stream : public std::enable_shared_from_this<Stream> {
 public:
  // Null unless this process is writing the file at the real path `path`.
  static std::shared_ptr<Stream> find(const std::string& path);
  // The same for one that a forked child has inherited, if it had changes then that were not committed.
  static std::shared_ptr<Stream> find_inherited(const std::string& path);

  static std::shared_ptr<Stream> with_file_number(std::uint64_t number);
  // Whether this process has any stream but `known`, which may be null.
  static bool is_any_besides(const Stream* known);

  // Claims the file, and recovers it if need be. It is then opened natively on medium(), and start() follows.
  // With a team, this and the calls that begin, commit, abort, flush or close are collective.
  Stream(std::string path, store::Writer::Mode mode, Settings settings, bool hdf5_lock,
         std::shared_ptr<mpi::Team> team);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  void start(Opening& first);
  void add(Opening& opening) { openings_.push_back(&opening); }
  // Call it while the opening's root is still open.
  void remove(Opening& opening);

  [[nodiscard]] const std::shared_ptr<driver::WriterMedium>& medium() const { return medium_; }
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] bool is_stored() const { return settings_.stored; }
  [[nodiscard]] bool has_ranks() const { return ranks_ != nullptr; }
  [[nodiscard]] bool is_open() const { return !openings_.empty(); }
  [[nodiscard]] std::uint64_t file_number() const { return file_number_; }
  [[nodiscard]] bool is_forked() const { return origin_.forked(); }
  [[nodiscard]] std::uint64_t steps() const { return steps_; }
  [[nodiscard]] H5F_step_status_t status() const;
  // What went wrong in closing, once that has happened. Only the first call returns it.
  std::exception_ptr take_close_failure() { return std::exchange(close_failure_, nullptr); }

  void begin_step(h5::Indices logical_ids, std::uint64_t wall_time_ns);
  void commit_step();
  void abort_step();
  void set_retention(store::Retention retention);
  void set_queue_policy(arena::Policy policy, std::uint64_t reserve_steps);

  // These let go of HDF5's lock if they have to wait.
  bool wait_for_queue(const Deadline& deadline);
  bool wait_for_subscribers(std::uint64_t count, const Deadline& deadline);

  // Every change is bracketed by these, which throw if a write has failed.
  void begin_change(std::uint64_t arguments = 0) {
    before_collective(mpi::Call::kChange, arguments);
    begin_writing();
    structure_changed_ = true;
    flusher_.touch_file();
  }
  // For a change to a dataset's elements or extent, which flusher() must then be told of.
  void begin_writing() {
    check_health();
    if (found_at_ns_) commit_found_file();
    if (flush_order_ && flush_order_->due_after()) end_automatic_step();
    if (advisor_) advisor_->before_change();
    changed_ = true;
  }
  void check_health() const {
    if (failure_ || (medium_->failure() && !ranks_) || origin_.forked()) throw_failure();
  }
  // For a change that was made but could not be recorded.
  void latch_failure() { (ranks_ ? ranks_->failure : failure_) = std::current_exception(); }

  // In an MPI job, these bracket a call in which HDF5 may wait for other ranks. `arguments` is a hash of
  // those that must be the same on all.
  void before_collective(mpi::Call call, std::uint64_t arguments = 0);
  void after_collective();
  void before_closing_id();
  // Runs a check. In an MPI job its failure is kept for every rank to hear of.
  template <class Check>
  void attempt(Check check) {
    ranks_ ? ranks_->attempt(check) : check();
  }
  // A step that lacks one rank's part is not to be committed.
  void note_failed_write();

  // Whether flushed() would flush the file itself.
  [[nodiscard]] bool commits_at_flush() const {
    return changed_ && writer_ && !ranks_ && !in_step_ && !flush_order_ && !is_forked() &&
           (!settings_.rules.enabled || settings_.rules.on_flush);
  }
  // The application has flushed the file or one of its objects.
  void flushed();
  // The same for one object in SWMR write mode. `dataset` is null unless it is a dataset.
  void flushed_object(const VariablePointer& dataset);
  // Native HDF5 is now in SWMR write mode. What came before is committed, since readers expect to find it.
  void start_swmr();
  // Null unless it is in that mode, with a file.
  [[nodiscard]] FlushOrder* flush_order() const { return flush_order_.get(); }
  // Ends an automatic step, if anything has changed.
  void end_automatic_step();

  // Null once the program has begun a step itself.
  [[nodiscard]] const StepRules* rules() const {
    return settings_.rules.enabled ? &settings_.rules : nullptr;
  }
  // Null unless it is still in doubt whether the rules suit the program.
  [[nodiscard]] Advisor* advisor() const { return advisor_.get(); }
  void dismiss_advisor() { advisor_.reset(); }
  // In an MPI job it is collective.
  bool has_changed(mpi::Call call) { return ranks_ ? has_changed_anywhere(call) : changed_; }
  [[nodiscard]] bool in_explicit_step() const { return in_step_; }
  // Null outside steps.
  [[nodiscard]] Capture* capture() { return in_step_ || settings_.rules.enabled ? &*capture_ : nullptr; }
  [[nodiscard]] std::uint64_t step_serial() const { return capture_->serial(); }
  [[nodiscard]] std::uint64_t bytes_pushed() const { return capture_->bytes_pushed(); }
  [[nodiscard]] arena::Publisher& publisher() const { return *publisher_; }
  [[nodiscard]] Variables& variables() { return variables_; }
  [[nodiscard]] Flusher& flusher() { return flusher_; }
  // Null if the stream has a file.
  [[nodiscard]] Catalog* catalog() const { return catalog_.get(); }
  [[nodiscard]] const Under& root() const { return openings_.front()->root(); }
  [[nodiscard]] h5::Id open_natively() const { return openings_.front()->open_natively(); }
  // Whether an object is in this file, rather than one that it links to.
  [[nodiscard]] bool holds(const H5O_info2_t& info) const { return info.fileno == file_number_; }
  void resolve_names(std::span<Named* const> objects);

  // The serial of the step, if its first change made an object with no name, and nothing has been named
  // since.
  std::uint64_t began_with_unnamed = 0;

 private:
  [[noreturn]] void throw_failure() const;
  [[nodiscard]] bool is_at(const std::string& path, const std::optional<struct stat>& status) const;
  void claim(store::Writer::Mode mode, bool hdf5_lock);
  void open_arena();
  void announce(arena::Address address);
  void open_store(const Paths& paths, store::Writer::Mode mode, bool hdf5_lock);
  void use_new_medium();
  void clear_write_flags();
  void restore_extents();
  void flush_native();
  // The part of a commit that needs HDF5.
  void describe_changes();
  void list_unresolved();
  void commit_found_file();
  void after_flush(bool may_end_step, bool is_due);
  void commit_unnumbered(mpi::Call call);
  void save_unnumbered();
  void commit_alone(bool flush, std::uint64_t wall_time_ns);
  void commit(bool flush);
  void prepare_to_close() noexcept;
  void close() noexcept;
  void close_store(bool discard, std::uint64_t steps_before);

  // In stream_ranks.cpp. agree() is a meeting that throws its failure.
  void claim_with_ranks(store::Writer::Mode mode, bool hdf5_lock);
  void announce_ranks();
  mpi::Outcome meet(mpi::Call call, mpi::Facts facts = {}, std::uint64_t arguments = 0);
  mpi::Facts agree(mpi::Call call, mpi::Facts facts = {}, std::uint64_t arguments = 0);
  mpi::Facts own_facts();
  bool has_changed_anywhere(mpi::Call call);
  void describe_with_ranks(const mpi::Facts& facts);
  void commit_with_ranks(bool flush, std::uint64_t wall_time_ns);
  void store_with_ranks(std::optional<ByteSpan> manifest);
  // True if there is anything to take back.
  bool meet_to_abort();
  void drop_with_ranks();
  void allocate_again();
  void say_goodbye();
  void close_with_ranks(std::uint64_t steps_before);

  std::string path_;
  Settings settings_;
  Origin origin_;
  bool created_;
  bool had_journal_ = false;
  bool retention_is_default_ = false;
  bool listens_;  // if not, its readers follow the journal
  // While the file as it was found is still to become step 0: its modification time.
  std::optional<std::uint64_t> found_at_ns_;

  std::unique_ptr<arena::Rendezvous> rendezvous_;
  std::optional<remote::Offer> offer_;  // null in a read-only folder
  std::unique_ptr<store::FileSystem> files_;
  std::unique_ptr<store::Writer> writer_;
  std::unique_ptr<Ranks> ranks_;  // null outside an MPI job
  std::shared_ptr<driver::WriterMedium::Image> image_;
  std::shared_ptr<driver::WriterMedium> medium_;
  std::shared_ptr<Catalog> catalog_;
  std::shared_ptr<arena::Publisher> publisher_;
  Variables variables_;
  std::optional<Capture> capture_;
  Flusher flusher_;
  std::unique_ptr<Advisor> advisor_;
  std::unique_ptr<FlushOrder> flush_order_;
  std::vector<Opening*> openings_;
  std::uint64_t file_number_ = 0;
  std::vector<Named*> unresolved_;

  std::uint64_t steps_ = 0;
  bool in_step_ = false;
  int waiting_threads_ = 0;
  bool changed_ = false;            // since the last commit
  bool structure_changed_ = false;  // by more than writes to datasets and their growth
  std::vector<std::uint64_t> logical_ids_;
  std::uint64_t wall_time_ns_ = 0;
  std::exception_ptr failure_;
  std::exception_ptr close_failure_;
};

}  // namespace volstream::connector
