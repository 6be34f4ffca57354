// The subscriber behind a read-only file id, and the C forms of what it delivers.
#pragma once

#include <H5VLstream.h>

#include "subscriber/runs.hpp"

namespace volstream::connector {

// Every call may sleep, and so must be made without HDF5's lock. Threads take turns.
class Follower {
 public:
  // `steps_at_open` is how many steps there were when the file id was made, if that was earlier.
  static std::shared_ptr<Follower> open(const std::string& path, std::optional<std::uint64_t> steps_at_open);

  explicit Follower(std::unique_ptr<subscriber::Subscriber> subscriber)
      : subscriber_(std::move(subscriber)), runs_(*subscriber_) {}

  void join_group(H5VL_stream_join_group_args_t& args);

  void get_schema(H5VL_stream_get_schema_args_t& args);
  void subscribe(H5VL_stream_subscribe_args_t& args);
  void subscribe_type(H5VL_stream_subscribe_type_args_t& args);
  void subscribe_predicate(H5VL_stream_subscribe_predicate_args_t& args);
  void acknowledge(H5VL_stream_ack_step_args_t& args);
  void acquire_step(H5VL_stream_acquire_step_args_t& args);
  void wait_step_ready(H5VL_stream_wait_step_ready_args_t& args);
  void get_subscribed_data(H5VL_stream_get_subscribed_data_args_t& args);
  bool is_at_end();

  static void free_schema(std::size_t count, H5F_stream_var_t* vars);
  static void release_step(const H5F_stream_step_t* step);

 private:
  // Sleeps until there is a step without keeping other threads out, so that one may acknowledge meanwhile.
  template <class Try>
  bool keep_trying(std::uint64_t timeout_ms, Try attempt);

  std::unique_lock<std::mutex> take_turn();

  std::mutex mutex_;
  std::atomic<int> waiting_for_turn_ = 0;
  std::unique_ptr<subscriber::Subscriber> subscriber_;
  subscriber::RunQueue runs_;
};

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) fail(Fault::kArgument, "'", name, "' is NULL");
  return *pointer;
}

}  // namespace volstream::connector
