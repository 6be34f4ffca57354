// A file that this process is writing: its store, its arena and the state of its step. Every read-write open
// of the file shares one. It ends when HDF5 closes the file's last handle.
#pragma once

#include "connector/advisor.hpp"
#include "connector/capture.hpp"
#include "connector/catalog.hpp"
#include "connector/claim.hpp"
#include "connector/flush_order.hpp"
#include "connector/flusher.hpp"
#include "driver/medium.hpp"
#include "mpi/meeting.hpp"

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

// Used only under HDF5's lock. What a commit takes is left to its two kinds, in serial_stream.cpp and
// rank_stream.cpp. In an MPI job, the calls that begin, commit, abort, flush or close are collective.
class Stream : public std::enable_shared_from_this<Stream> {
 public:
  struct Request {
    std::string path;
    store::Writer::Mode mode;
    Settings settings;
    bool hdf5_lock;
  };

  // Null unless this process is writing the file at the real path `path`.
  static std::shared_ptr<Stream> find(const std::string& path);
  // The same for one that a forked child has inherited, if it had changes then that were not committed.
  static std::shared_ptr<Stream> find_inherited(const std::string& path);

  static std::shared_ptr<Stream> with_file_number(std::uint64_t number);
  // Whether this process has any stream but `known`, which may be null.
  static bool is_any_besides(const Stream* known);

  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  virtual ~Stream();

  void start(Opening& first);
  void add(Opening& opening) { openings_.push_back(&opening); }
  // Call it while the opening's root is still open.
  void remove(Opening& opening);

  [[nodiscard]] const std::shared_ptr<driver::WriterMedium>& medium() const { return medium_; }
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] bool is_stored() const { return settings_.stored; }
  [[nodiscard]] bool has_ranks() const { return team_ != nullptr; }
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
  void set_retention(store::Retention retention) { claim_.set_retention(retention); }
  virtual void set_queue_policy(arena::Policy policy, std::uint64_t reserve_steps) {
    publisher_->set_policy(policy, reserve_steps);
  }

  // These let go of HDF5's lock if they have to wait.
  bool wait_for_queue(const Deadline& deadline);
  virtual bool wait_for_subscribers(std::uint64_t count, const Deadline& deadline);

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
    if (has_failed() || origin_.forked()) throw_failure();
  }
  // For a change that was made but could not be recorded.
  virtual void latch_failure() { failure_ = std::current_exception(); }

  // In an MPI job, these bracket a call in which HDF5 may wait for other ranks. `arguments` is a hash of
  // those that must be the same on all.
  virtual void before_collective(mpi::Call /*call*/, std::uint64_t /*arguments*/ = 0) {}
  virtual void after_collective() {}
  virtual void before_closing_id() {}
  // Runs a check. In an MPI job its failure is kept for every rank to hear of.
  template <class Check>
  void attempt(Check check) {
    try {
      check();
    } catch (const std::exception&) {
      if (!has_ranks()) throw;
      latch_failure();
    }
  }
  // A step that lacks one rank's part is not to be committed.
  virtual void note_failed_write() {}

  // Whether flushed() would flush the file itself.
  [[nodiscard]] bool commits_at_flush() const {
    return changed_ && is_stored() && !has_ranks() && !in_step_ && !flush_order_ && !is_forked() &&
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
  virtual bool has_changed(mpi::Call /*call*/) { return changed_; }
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

 protected:
  // A kind's constructor then calls take_claim(), on one process, and use_new_medium().
  Stream(const Request& request, std::shared_ptr<mpi::Team> team);

  // What each kind does in its own way. Those that speak of the store are called only if there is a file.
  virtual std::shared_ptr<driver::WriterMedium> stored_medium() = 0;
  // Runs `work`, and throws if that does on any process.
  virtual void together(const std::function<void()>& work) = 0;
  virtual void announce() = 0;
  virtual void flush_native() = 0;
  // These two throw unless the commit stands. Without `flush`, HDF5 has already closed the file.
  virtual void store_unnumbered() = 0;
  virtual void store_step(bool flush, std::uint64_t wall_time_ns) = 0;
  // True if there is anything to take back.
  virtual bool begin_abort() = 0;
  virtual void drop_stored_changes() = 0;
  virtual void reopen_last_commit();
  // The last moment at which HDF5 can be called.
  virtual void describe_before_closing() = 0;
  virtual void close_store(bool discard, std::uint64_t steps_before) = 0;

  // How many of this process's streams can be reached by their readers.
  static std::size_t listeners();
  void take_claim(const Request& request, Claim::Listening listening);
  void use_new_medium();
  [[nodiscard]] arena::Address own_address() const;
  // A rank's failed write counts only once the others have heard of it.
  [[nodiscard]] bool has_failed() const { return failure_ || (medium_->failure() && !has_ranks()); }
  [[noreturn]] void throw_failure() const;
  void flush_whole(std::span<Opening* const> openings);
  // All of a commit without a number, but for the store's part.
  void flush_unnumbered();
  // The part of a commit that needs HDF5.
  void describe_changes();
  void list_unresolved();
  [[nodiscard]] bool keeps_journal(std::uint64_t steps_before) const;

  const std::string path_;
  Settings settings_;
  const Origin origin_;
  const bool created_;
  // While the file as it was found is still to become step 0: its modification time.
  std::optional<std::uint64_t> found_at_ns_;

  const std::shared_ptr<mpi::Team> team_;  // null outside an MPI job
  Claim claim_;
  std::shared_ptr<driver::WriterMedium::Image> image_;
  std::shared_ptr<driver::WriterMedium> medium_;
  std::shared_ptr<Catalog> catalog_;
  std::shared_ptr<arena::Publisher> publisher_;
  Variables variables_;
  std::optional<Capture> capture_;
  Flusher flusher_;
  std::unique_ptr<Advisor> advisor_;
  std::vector<Opening*> openings_;
  std::vector<Named*> unresolved_;

  std::uint64_t steps_ = 0;
  bool in_step_ = false;
  bool changed_ = false;            // since the last commit
  bool structure_changed_ = false;  // by more than writes to datasets and their growth
  std::vector<std::uint64_t> logical_ids_;
  std::exception_ptr failure_;

 private:
  [[nodiscard]] const std::exception_ptr& first_failure() const {
    return failure_ ? failure_ : medium_->failure();
  }
  [[nodiscard]] bool is_at(const std::string& path, const std::optional<struct stat>& status) const;
  void open_arena();
  void close_with_medium();
  void prepare_to_close() noexcept;
  void close() noexcept;

  void commit_found_file();
  void commit_image();
  void commit_unnumbered(mpi::Call call);
  void commit(bool flush);
  void after_flush(bool may_end_step, bool is_due);
  void forget_changes();
  void leave_step();
  void clear_write_flags_of_image();
  void restore_extents();

  std::unique_ptr<FlushOrder> flush_order_;
  std::uint64_t file_number_ = 0;
  int waiting_threads_ = 0;
  std::uint64_t wall_time_ns_ = 0;
  std::exception_ptr close_failure_;
};

// These claim the file, and recover it if need be. It is then opened natively on medium(), and start()
// follows.
std::shared_ptr<Stream> claim_serial_stream(const Stream::Request& request);
std::shared_ptr<Stream> claim_rank_stream(const Stream::Request& request, std::shared_ptr<mpi::Team> team);

}  // namespace volstream::connector
