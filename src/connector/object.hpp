// What HDF5 holds for each object of this connector, and the open file that it belongs to.
//
// A file that is written, or has a journal, can move: to another step, or back by an abort. A move opens a
// new generation of the native file. A handle keeps its old native object until it is next used, and a
// generation closes with its last handle, so HDF5 never meets a stale pointer.
#pragma once

#include <list>

#include "connector/info.hpp"
#include "connector/stream.hpp"

namespace volstream::connector {

class OpenFile;
class Position;
class Follower;

// Where a handle was when its file moved.
struct Whereabouts {
  std::string path;  // empty if it had none
  std::optional<std::string> attribute;
  void* file;  // the native file that it is still in
};

struct Object {
  static constexpr std::uint64_t kTag =
      0xF1091'0B1EC7'F1091;  // a native file starts with a pointer, and none has this value

  std::uint64_t tag = kTag;  // first, for is_bare_file()
  Under under;
  OpenFile* file;
  VariablePointer variable;  // set by the first change through this handle
  std::unique_ptr<Whereabouts> stale;
  std::uint64_t flush_serial = 0;  // see Flusher
  bool is_located = false;         // the next three are known
  std::optional<std::uint64_t>
      address;  // or an attribute's owner's; not if it is in another file or has moved
  // If a link or a mount led to another file: the number of its file, and that file's stream if any.
  std::optional<std::uint64_t> linked_file;
  std::shared_ptr<Stream> linked_stream;
  // HDF5 also wraps a file for its own use. That wrapper is no handle, and stays with its generation.
  std::optional<std::list<Object*>::iterator> handle;
};

// One H5Fopen, H5Fcreate or H5Freopen. It lives as long as any Object or wrap context of it, and lets go of
// what it holds with its last handle. Used only under HDF5's lock.
class OpenFile final : public Opening {
 public:
  // What reopening the native file takes.
  struct Recipe {
    std::string name;  // as the application gave it
    std::string path;
    std::string why_no_steps;
    unsigned flags = 0;
    std::shared_ptr<mpi::Team> team;                      // if this connector stands in for the MPI-IO driver
    h5::Id access;                                        // for the connector below
    H5F_close_degree_t close_degree = H5F_CLOSE_DEFAULT;  // the application's; natively it is always weak
    void* library_state = nullptr;

    Recipe() = default;
    Recipe(const Recipe&) = delete;
    Recipe& operator=(const Recipe&) = delete;
    ~Recipe();
  };

  class Reference {
   public:
    explicit Reference(OpenFile& file) : file_(file) { file_.retain(); }
    Reference(const Reference&) = delete;
    Reference& operator=(const Reference&) = delete;
    ~Reference() { file_.release(); }

    OpenFile& operator*() const { return file_; }
    OpenFile* operator->() const { return &file_; }

   private:
    OpenFile& file_;
  };

  OpenFile(std::shared_ptr<Recipe> recipe, hid_t connector);
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() override;

  void retain() { ++references_; }
  void release() {
    if (--references_ == 0) delete this;
  }

  // Makes the file movable, by holding its root group open.
  void anchor(void* native_file);
  [[nodiscard]] bool is_anchored() const { return root_.object != nullptr; }

  Object* wrap(void* under, H5I_type_t type, bool is_handle = true);
  // Frees a wrapper. The last handle closes the file.
  static void discard(Object* object);
  // What the last handle does, for a caller that must know the outcome before it frees that handle.
  void close();
  // Reopens a stale handle in the current generation. Throws Fault::kNotFound if its path is gone.
  void follow(Object& object);

  // The native files of the older generations that handles are still in.
  [[nodiscard]] std::vector<void*> older_generations() const;
  // An empty native file, for an id that outlives its file because closing it failed.
  [[nodiscard]] void* open_placeholder();

  [[nodiscard]] const Under& root() const override { return root_; }
  [[nodiscard]] Under file_if_native() const override {
    return {is_over_native_ ? native_file_ : nullptr, connector_, H5I_FILE};
  }
  [[nodiscard]] std::size_t handles() const override { return handles_.size(); }
  [[nodiscard]] h5::Id open_natively() const override;
  void check_movable() const override;
  void leave() override;
  void enter(const std::shared_ptr<driver::Medium>& medium) override;
  [[nodiscard]] bool needs_old_generations() const override {
    return !old_roots_.empty() && !older_generations().empty();
  }
  void close_old_generations() override;
  [[nodiscard]] std::vector<std::string> stale_datasets() const override;

  [[nodiscard]] hid_t connector() const { return connector_; }
  [[nodiscard]] bool is_over_native() const { return is_over_native_; }
  [[nodiscard]] const std::shared_ptr<Recipe>& recipe() const { return recipe_; }
  [[nodiscard]] void* native_file() const { return native_file_; }

  std::shared_ptr<Stream> stream;      // if it is written
  std::shared_ptr<Position> position;  // if it is read-only and has a journal
  std::shared_ptr<Follower> follower;  // once it has subscribed
  int iterations = 0;                  // in progress
  int mounts = 0;
  bool has_closed_id = false;
  std::optional<std::uint64_t> steps_at_open;

 private:
  template <class Open>
  void* with_library_state(Open open) const;
  void end_native_open() const noexcept;

  std::shared_ptr<Recipe> recipe_;
  hid_t connector_;
  h5::Id owned_connector_;
  bool is_over_native_;
  bool closed_ = false;
  int references_ = 0;
  std::list<Object*> handles_;
  Under root_;
  std::vector<Under> old_roots_;
  mutable Under native_root_;  // keeps the last open_natively() open after its id has been closed
  void* native_file_ = nullptr;
};

// While this is set, HDF5 is told that every file id of this connector stands for this native file. Only an
// abort closes a written file that has no id, and the id that the abort was called with is then there to be
// found.
extern thread_local void* file_of_every_id;

bool is_native(hid_t connector);

// For what is left of a generation that nobody wants. Its errors are of no use to anyone.
void close_quietly(const Under& under);

// The wrapper that HDF5 passed to a callback, in its file's current generation.
inline Object& current(void* wrapper) {
  Object& object = *static_cast<Object*>(wrapper);
  if (object.stale) object.file->follow(object);
  return object;
}

// The same without following, for what must work even if its path is gone.
inline Object& as_it_is(void* wrapper) { return *static_cast<Object*>(wrapper); }

// HDF5 remembers the connector of a file's first open. If the same file is then opened natively, what HDF5
// does on its own account for that open comes to this connector too, with the native file in place of a
// wrapper: it moves variable-length data and references, and closes the file.
inline bool is_bare_file(const void* wrapper) {
  return wrapper != nullptr && load<std::uint64_t>(static_cast<const std::byte*>(wrapper)) != Object::kTag;
}
inline Under bare_file(void* file) { return {file, H5VL_NATIVE, H5I_FILE}; }

}  // namespace volstream::connector
