#include "connector/object.hpp"

#include "connector/forward.hpp"
#include "driver/driver.hpp"
#include "driver/sharing.hpp"

namespace volstream::connector {
namespace {

// HDF5 closes one of several opens of a written file only if it finds an id for it, so it is lent one.
void close_without_id(void* native_file) {
  file_of_every_id = native_file;
  close_quietly(bare_file(native_file));
  file_of_every_id = nullptr;
}

}  // namespace

thread_local void* file_of_every_id = nullptr;

bool is_native(hid_t connector) {
  H5VL_class_value_t value = -1;
  h5::check(H5VLget_value(connector, &value), "cannot identify the connector below");
  return value == H5VL_NATIVE_VALUE;
}

void close_quietly(const Under& under) {
  const h5::Quiet quiet;
  if (under.close() < 0) H5Eclear2(H5E_DEFAULT);
}

OpenFile::Recipe::~Recipe() {
  if (library_state != nullptr) H5VLfree_lib_state(library_state);
}

OpenFile::OpenFile(std::shared_ptr<Recipe> recipe, hid_t connector)
    : recipe_(std::move(recipe)), connector_(connector), is_over_native_(is_native(connector)) {
  if (!is_over_native_) owned_connector_ = h5::Id::share(connector);
}

OpenFile::~OpenFile() = default;

void OpenFile::anchor(void* native_file) {
  root_ = Under{native_file, connector_, H5I_FILE}.open(H5I_GROUP, "/");
  native_file_ = native_file;
}

Object* OpenFile::wrap(void* under, H5I_type_t type, bool is_handle) {
  auto object = std::make_unique<Object>(Object{.under = {under, connector_, type}, .file = this});
  if (is_handle) object->handle = handles_.insert(handles_.end(), object.get());
  retain();
  return object.release();
}

void OpenFile::discard(Object* object) {
  OpenFile& file = *object->file;
  const bool was_handle = object->handle.has_value();
  if (file.stream) file.stream->flusher().release(object->flush_serial);
  if (object->handle) file.handles_.erase(*object->handle);
  delete object;
  // Closing may make and free handles of its own.
  if (was_handle && file.handles_.empty() && !std::exchange(file.closed_, true)) {
    file.close();
    file.recipe_.reset();
  }
  file.release();
}

void OpenFile::close() {
  follower.reset();
  if (stream) stream->remove(*this);
  close_old_generations();
  end_native_open();
  if (const Under root = std::exchange(root_, {}); root.object != nullptr && root.close() < 0) {
    warn("HDF5 could not close '", recipe_->name, "'");
  }
  position.reset();
  stream.reset();
}

// Native HDF5 takes a new file's connector from the state of the call that opens it.
template <class Open>
void* OpenFile::with_library_state(Open open) const {
  void* file = nullptr;
  {
    const h5::FreshContext context;
    if (H5VLrestore_lib_state(recipe_->library_state) >= 0) file = open();
  }
  return h5::check(file, "cannot open '", recipe_->name, "' again");
}

h5::Id OpenFile::open_natively() const {
  const h5::Id access(H5Pcopy(recipe_->access), "cannot copy an access list");
  h5::check(H5Pset_vol(access, H5VL_NATIVE, nullptr), "cannot select the native connector");
  driver::use_medium(access, recipe_->name, stream->medium());
  end_native_open();
  h5::Id file(H5Fopen(recipe_->name.c_str(), H5F_ACC_RDONLY, access), "cannot inspect '", recipe_->name, "'");
  native_root_ = bare_file(h5::check(H5VLobject(file), "cannot inspect the file")).open(H5I_GROUP, "/");
  return file;
}

// If closing its id ended a native open, HDF5 would have the topmost connector unwrap a file that it never
// wrapped. In the state of an open there is nothing to unwrap with.
void OpenFile::end_native_open() const noexcept {
  Under root = std::exchange(native_root_, {});
  if (root.object == nullptr) return;
  try {
    with_library_state([&] { return root.close() < 0 ? nullptr : &root; });
  } catch (const std::exception&) {
    warn("HDF5 could not close '", recipe_->name, "'");
  }
}

void* OpenFile::open_placeholder() {
  const h5::Id access = h5::native_file_access();
  const auto medium = std::make_shared<driver::WriterMedium>(std::make_shared<driver::WriterMedium::Image>());
  driver::use_medium(access, recipe_->name, medium);
  return with_library_state([&] {
    return H5VLfile_create(recipe_->name.c_str(), H5F_ACC_TRUNC | H5F_ACC_RDWR, H5P_FILE_CREATE_DEFAULT,
                           access, H5P_DATASET_XFER_DEFAULT, nullptr);
  });
}

void OpenFile::check_movable() const {
  const auto refuse = [&](const char* why) {
    fail(Fault::kState, "'", recipe_->name, "' cannot move to another step ", why);
  };
  if (!is_over_native_) refuse("when it is stacked on another connector");
  if (iterations > 0) refuse("from inside an iteration over it");
  if (mounts > 0) refuse("while a file is mounted on it");
  if (Under{native_file_, connector_, H5I_FILE}.is_in_swmr_mode()) refuse("in SWMR write mode");
}

void OpenFile::leave() {
  end_native_open();
  std::vector<std::pair<Object*, Whereabouts>> found;
  const auto file_number = root_.info().fileno;
  // Looking for a path can make handles of its own, which are gone again by the time that it returns.
  for (Object* object : std::vector(handles_.begin(), handles_.end())) {
    const Under& under = object->under;
    if (object->stale || under.type == H5I_FILE || under.info().fileno != file_number) continue;
    found.emplace_back(
        object,
        Whereabouts{under.path(),
                    under.type == H5I_ATTR ? std::optional(under.attribute_name(under.self())) : std::nullopt,
                    nullptr});
  }
  std::set<void*> without_id;
  for (auto& [object, whereabouts] : found) without_id.insert(whereabouts.file = object->under.file());
  for (const Object* object : handles_) without_id.erase(object->under.object);
  for (void* file : without_id) close_without_id(file);
  if (stream) root_.flush_file();
  for (auto& [object, whereabouts] : found) {
    object->stale = std::make_unique<Whereabouts>(std::move(whereabouts));
    object->variable.reset();
    object->address.reset();
  }
}

void OpenFile::enter(const std::shared_ptr<driver::Medium>& medium) {
  // HDF5 looks for linked files from where the name leads now.
  if (medium->identity.inode != 0 && !driver::leads_to(recipe_->name, *medium)) recipe_->name = recipe_->path;
  driver::use_medium(recipe_->access, recipe_->name, medium);
  void* file = with_library_state([&] {
    return H5VLfile_open(recipe_->name.c_str(), recipe_->flags, recipe_->access, H5P_DATASET_XFER_DEFAULT,
                         nullptr);
  });
  file_for_new_id = nullptr;  // it may name a closed file whose address this one now has
  // Without this, variable-length data cannot be read.
  H5VL_optional_args_t post_open{.op_type = H5VL_NATIVE_FILE_POST_OPEN, .args = nullptr};
  h5::check(H5VLfile_optional(file, connector_, &post_open, H5P_DATASET_XFER_DEFAULT, nullptr),
            "cannot finish opening the file");
  const Under old_root = root_;
  void* const old_file = native_file_;
  anchor(file);

  const auto has_id =
      std::ranges::find(handles_, old_file, [](const Object* object) { return object->under.object; });
  if (has_id == handles_.end()) {
    close_without_id(file);  // the root keeps it open
  } else {
    Object& object = **has_id;
    close_quietly(object.under);
    object.under.object = file;
  }
  if (medium->team) {
    old_roots_.push_back(old_root);
  } else {
    close_quietly(old_root);
  }

  // HDF5 uses a committed datatype without asking this connector first.
  for (Object* object : std::vector(handles_.begin(), handles_.end())) {
    if (object->under.type == H5I_DATATYPE && object->stale &&
        root_.is_hard_link(object->stale->path.c_str()))
      follow(*object);
  }
}

void OpenFile::follow(Object& object) {
  const Whereabouts& was = *object.stale;
  Under fresh;
  try {
    const h5::Quiet quiet;
    if (was.path.empty()) fail(Fault::kLibrary, "it had no path");
    const h5::Id access = object.under.type == H5I_DATASET ? object.under.access_list() : h5::Id();
    fresh = was.attribute
                ? root_.open_attribute(was.path, *was.attribute)
                : root_.open(object.under.type, was.path, access.is_open() ? hid_t(access) : H5P_DEFAULT);
  } catch (const Error& error) {
    if (error.fault() != Fault::kLibrary) throw;
    fail(Fault::kNotFound, "'", recipe_->name, "' has moved to a step that does not have the object '",
         was.path, was.attribute ? "@" + *was.attribute : "", "' of this handle (", error.what(), ")");
  }
  object.stale.reset();
  close_quietly(std::exchange(object.under, fresh));
}

void OpenFile::close_old_generations() {
  for (const Under& root : std::exchange(old_roots_, {})) close_quietly(root);
}

std::vector<std::string> OpenFile::stale_datasets() const {
  std::vector<std::string> paths;
  for (const Object* object : handles_) {
    if (object->stale && object->under.type == H5I_DATASET && !object->stale->path.empty())
      paths.push_back(object->stale->path);
  }
  return paths;
}

std::vector<void*> OpenFile::older_generations() const {
  std::set<void*> files;
  for (const Object* object : handles_) {
    if (object->stale) files.insert(object->stale->file);
  }
  files.erase(native_file_);
  return {files.begin(), files.end()};
}

}  // namespace volstream::connector
