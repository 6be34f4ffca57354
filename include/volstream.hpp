// vol-stream for C++20: a step that commits or aborts, a range of steps, and typed views of their blocks.
// Failures throw volstream::Exception. Everything else is the HDF5 API, with H5VLstream.h.
#pragma once

#include <H5VLstream.h>

#include <chrono>
#include <cstdint>
#include <exception>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace volstream {

class Exception : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

// Throws the innermost message of HDF5's error stack.
[[noreturn]] inline void throw_error() {
  std::string message = "an HDF5 call failed";
  const auto take = [](unsigned, const H5E_error2_t* entry, void* text) -> herr_t {
    if (entry->desc != nullptr) *static_cast<std::string*>(text) = entry->desc;
    return 1;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, take, &message);
  throw Exception(message);
}

inline void check(herr_t result) {
  if (result < 0) throw_error();
}

}  // namespace detail

// HDF5's type for an arithmetic type.
template <class T>
  requires std::is_arithmetic_v<T>
hid_t native_type() {
  if constexpr (std::is_floating_point_v<T>) {
    if constexpr (sizeof(T) == sizeof(float)) return H5T_NATIVE_FLOAT;
    return sizeof(T) == sizeof(double) ? H5T_NATIVE_DOUBLE : H5T_NATIVE_LDOUBLE;
  } else if constexpr (sizeof(T) == 1) {
    return std::is_signed_v<T> ? H5T_NATIVE_INT8 : H5T_NATIVE_UINT8;
  } else if constexpr (sizeof(T) == 2) {
    return std::is_signed_v<T> ? H5T_NATIVE_INT16 : H5T_NATIVE_UINT16;
  } else if constexpr (sizeof(T) == 4) {
    return std::is_signed_v<T> ? H5T_NATIVE_INT32 : H5T_NATIVE_UINT32;
  } else {
    return std::is_signed_v<T> ? H5T_NATIVE_INT64 : H5T_NATIVE_UINT64;
  }
}

// An open step of a writer. commit() makes it visible. If the guard goes without that, as on an exception or
// an early return, the step is aborted.
class [[nodiscard]] StepGuard {
 public:
  explicit StepGuard(hid_t file, std::initializer_list<std::uint64_t> logical_ids = {}) : file_(file) {
    detail::check(H5Fbegin_step(file, logical_ids.size(), std::data(logical_ids), 0));
  }
  StepGuard(const StepGuard&) = delete;
  StepGuard& operator=(const StepGuard&) = delete;
  ~StepGuard() {
    if (open_) H5Fabort_step(file_);
  }

  void commit() {
    detail::check(H5Fend_step(file_));
    open_ = false;
  }

 private:
  hid_t file_;
  bool open_ = true;
};

// A dense box of one dataset or attribute. Valid for as long as its Step.
class Block {
 public:
  explicit Block(const H5F_stream_block_t& block) : block_(&block) {}

  [[nodiscard]] std::string_view path() const { return block_->path; }
  [[nodiscard]] hid_t type() const { return block_->type_id; }
  [[nodiscard]] std::span<const hsize_t> start() const { return {block_->start, std::size_t(block_->rank)}; }
  [[nodiscard]] std::span<const hsize_t> count() const { return {block_->count, std::size_t(block_->rank)}; }
  [[nodiscard]] std::span<const hsize_t> dims() const { return {block_->dims, std::size_t(block_->rank)}; }
  [[nodiscard]] std::span<const std::byte> bytes() const {
    return {static_cast<const std::byte*>(block_->data), block_->size};
  }

  // The elements, with no copy. Throws unless they are of `type_of_t`, which T must match.
  template <class T>
  [[nodiscard]] std::span<const T> as(hid_t type_of_t = native_type<T>()) const {
    if (H5Tequal(block_->type_id, type_of_t) <= 0 || H5Tget_size(type_of_t) != sizeof(T)) {
      throw Exception("'" + std::string(path()) +
                      "' is not of the type asked for; H5Fsubscribe_type converts it");
    }
    return {static_cast<const T*>(block_->data), block_->size / sizeof(T)};
  }

 private:
  const H5F_stream_block_t* block_;
};

// One whole step. It may be kept, moved to another thread, and outlive its file.
class Step {
 public:
  explicit Step(const H5F_stream_step_t* step)
      : step_(step, H5Frelease_step), blocks_(step->blocks, step->blocks + step->n_blocks) {}

  [[nodiscard]] std::uint64_t number() const { return step_->step; }
  [[nodiscard]] std::uint64_t wall_time_ns() const { return step_->wall_time_ns; }
  [[nodiscard]] std::uint64_t missed() const { return step_->missed; }
  [[nodiscard]] std::span<const std::uint64_t> logical_ids() const {
    return {step_->logical_ids, step_->n_logical};
  }
  // In the order written.
  [[nodiscard]] std::span<const Block> blocks() const { return blocks_; }

  // The one block of `path`. Throws if the step has none, or several.
  [[nodiscard]] const Block& operator[](std::string_view path) const {
    const Block* found = nullptr;
    for (const Block& block : blocks_) {
      if (block.path() != path) continue;
      if (found != nullptr)
        throw Exception("'" + std::string(path) + "' came in several blocks; use blocks()");
      found = &block;
    }
    if (found == nullptr)
      throw Exception("step " + std::to_string(number()) + " has no '" + std::string(path) + "'");
    return *found;
  }

 private:
  std::unique_ptr<const H5F_stream_step_t, herr_t (*)(const H5F_stream_step_t*)> step_;
  std::vector<Block> blocks_;
};

inline void subscribe(hid_t file, std::initializer_list<const char*> paths) {
  detail::check(H5Fsubscribe(file, paths.size(), std::data(paths), nullptr, nullptr));
}

// Nothing on a timeout and at the end of the stream.
inline std::optional<Step> acquire(hid_t file,
                                   std::chrono::milliseconds timeout = std::chrono::milliseconds::max()) {
  const H5F_stream_step_t* step = nullptr;
  if (H5Facquire_step(file, timeout.count() < 0 ? 0 : std::uint64_t(timeout.count()), &step) >= 0)
    return Step(step);
  if (H5Eget_num(H5E_DEFAULT) > 0) detail::throw_error();
  return std::nullopt;
}

// The steps of a subscribed file, until its writer ends or none comes for `idle_timeout`.
class Steps {
 public:
  class Iterator {
   public:
    using value_type = Step;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(Steps& steps) : steps_(&steps) {}
    Step& operator*() const { return steps_->current_.value(); }
    Iterator& operator++() {
      steps_->current_.reset();
      steps_->current_ = acquire(steps_->file_, steps_->idle_timeout_);
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !steps_->current_; }

   private:
    Steps* steps_;
  };

  explicit Steps(hid_t file, std::chrono::milliseconds idle_timeout = std::chrono::milliseconds::max())
      : file_(file), idle_timeout_(idle_timeout) {}

  Iterator begin() { return ++Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }

 private:
  hid_t file_;
  std::chrono::milliseconds idle_timeout_;
  std::optional<Step> current_;
};

}  // namespace volstream
