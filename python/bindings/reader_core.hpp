// A subscriber that Python threads share: taking turns at it, and waiting in it without the GIL.
#pragma once

#include "form.hpp"
#include "subscriber/runs.hpp"

namespace volstream::python {

// Thrown into a wait by close().
struct Closed {};

// What is used without the GIL. A call in progress keeps it, so close() never has to wait.
struct Core {
  const Form& form_of(const h5::TypePointer& type) {
    const auto [entry, added] = forms.try_emplace(type);
    if (added) entry->second = Form::of_type(type->id());
    return entry->second;
  }

  std::timed_mutex mutex;
  std::atomic<bool> closed = false;
  std::unique_ptr<subscriber::Subscriber> subscriber;  // these two once it has attached
  std::optional<subscriber::RunQueue> runs;
  std::map<h5::TypePointer, Form> forms;
};

inline thread_local Core* waiting_core = nullptr;

// Makes this thread's sleeps end on Ctrl-C and on close().
class Interruptible {
 public:
  explicit Interruptible(Core& core) : outer_(std::exchange(waiting_core, &core)) {
    interruption_check = [] {
      check_signals();
      if (waiting_core->closed) throw Closed{};
    };
  }
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible() {
    waiting_core = outer_;
    if (outer_ == nullptr) interruption_check = nullptr;
  }

 private:
  Core* outer_;
};

// One call's turn at the core.
class Call {
 public:
  explicit Call(std::shared_ptr<Core> core) : core_(std::move(core)) {
    if (waiting_core == core_.get())
      fail(Fault::kState, "a signal handler may close a stream that is being waited on, but not use it");
    lock_ = std::unique_lock(core_->mutex, std::try_to_lock);
    while (!lock_) {
      const WithoutGil released;
      if (!lock_.try_lock_for(std::chrono::milliseconds(50))) check_signals();
    }
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    lock_.unlock();
    if (core_->closed) in_hdf5([&] { core_.reset(); });
  }

  [[nodiscard]] Core& core() const { return *core_; }

  template <class Body>
  auto run(Body body) {
    const Interruptible interruptible(*core_);
    return in_hdf5([&] { return body(*core_); });
  }

  // For a body that makes no HDF5 call.
  template <class Body>
  auto sleep(Body body) {
    const Interruptible interruptible(*core_);
    const WithoutGil released;
    return body(*core_);
  }

  // Runs `attempt`, which does not wait, whenever there is a step, until it gives something.
  template <class Attempt>
  auto poll(std::uint64_t timeout_ms, bool for_runs, Attempt attempt) {
    const Deadline deadline = Deadline::after_ms(timeout_ms);
    for (;;) {
      const bool ready = sleep(
          [&](Core& core) { return (for_runs && core.runs->has_runs()) || core.subscriber->wait(deadline); });
      auto result = ready ? run(attempt) : decltype(run(attempt)){};
      if (result || !ready) return result;
    }
  }

 private:
  std::shared_ptr<Core> core_;
  std::unique_lock<std::timed_mutex> lock_;
};

}  // namespace volstream::python
