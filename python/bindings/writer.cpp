// volstream._core.Writer and open_step: clients of the public C API.
#include <H5VLstream.h>
#include <dlfcn.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <deque>
#include <mutex>

#include "array_file.hpp"
#include "base/process.hpp"
#include "form.hpp"
#include "mpi/team.hpp"
#include "subscriber/subscriber.hpp"

namespace volstream::python {
namespace {

using nb::literals::operator""_a;
// Where a rank's block starts, and the shape of the whole.
using Placement = std::optional<std::pair<std::vector<h5::Index>, std::vector<h5::Index>>>;
using FilterArgument = std::pair<H5Z_filter_t, std::vector<unsigned>>;

constexpr std::uint64_t kWaitSliceMs = 50;
constexpr std::size_t kMaxKnownTypes = 256;

// For a call that also returns -1, with no error, when its time is up.
bool succeeds_in_time(herr_t result, const char* doing) {
  if (result < 0 && H5Eget_num(H5E_DEFAULT) > 0) h5::check(result, doing);
  return result >= 0;
}

h5::Id stream_access(const H5VL_stream_config_t& config) {
  h5::Id access(H5Pcreate(H5P_FILE_ACCESS), "cannot create an access list");
  h5::check(H5Pset_fapl_stream(access, &config), "cannot select the connector");
  return access;
}

// Where a dtype has strings, so that they can be handed to HDF5 as pointers.
void point_at_strings(const Form& form, std::byte* element, std::deque<std::string>& strings,
                      const std::string& path) {
  if (form.kind == Form::Kind::kString) {
    const nb::handle object(load<PyObject*>(element));
    const char* text = nullptr;
    if (object.is_valid() && nb::isinstance<nb::str>(object)) {
      text = strings.emplace_back(from_python(object)).c_str();
    } else if (object.is_valid() && !object.is_none()) {
      throw nb::type_error(concat("an object array for '", path, "' can hold only str and None, not ",
                                  nb::inst_name(object).c_str())
                               .c_str());
    }
    save(element, text);
  }
  for (const Form::Member& member : form.members) {
    const std::size_t repeats = form.kind == Form::Kind::kArray ? form.size / member.form.size : 1;
    for (std::size_t index = 0; index < repeats && member.form.has_objects(); ++index) {
      point_at_strings(member.form, element + member.offset + index * member.form.size, strings, path);
    }
  }
}

class Writer {
 public:
  Writer(const nb::bytes& path, const std::string& mode, int store, int sync, std::uint64_t arena_bytes,
         std::uint64_t history_bytes, const std::optional<nb::bytes>& spill_dir,
         const std::optional<std::string>& na, std::optional<int> communicator, nb::object coerce)
      : coerce_(std::move(coerce)) {
    const H5VL_stream_config_t config{.version = H5VL_STREAM_CONFIG_VERSION,
                                      .store = static_cast<H5VL_stream_store_t>(store),
                                      .sync = static_cast<H5VL_stream_sync_t>(sync),
                                      .step_on = "off",
                                      .na = na ? na->c_str() : nullptr,
                                      .arena_bytes = arena_bytes,
                                      .history_bytes = history_bytes,
                                      .spill_dir = spill_dir ? spill_dir->c_str() : nullptr};
    const char* name = path.c_str();
    in_hdf5([&] {
      const h5::Quiet quiet;
      const h5::Id access = stream_access(config);
      const auto rank =
          communicator ? std::optional(mpi::use_communicator(access, *communicator)) : std::nullopt;
      // The chunk index of HDF5 1.10 appends in constant time, and changes few bytes when it does.
      h5::check(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_LATEST),
                "cannot choose the file format");
      file_ = h5::Id(mode == "r+"
                         ? H5Fopen(name, H5F_ACC_RDWR, access)
                         : H5Fcreate(name, mode == "w" ? H5F_ACC_TRUNC : H5F_ACC_EXCL, H5P_DEFAULT, access),
                     "cannot open '", name, "'");
      arrays_.emplace(file_, rank);
      // Closing a second id is collective, so every rank has one whether or not it uses h5py.
      if (rank) spare_ = h5::Id(H5Freopen(file_), "cannot reopen the file");
    });
  }
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer() {
    try {
      close();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The connector has said so on standard error.
    }
  }

  void close() {
    if (origin_.forked()) return abandon();
    in_hdf5([&] {
      const std::scoped_lock lock(mutex_);
      const h5::Quiet quiet;
      arrays_.reset();
      types_.clear();
      spare_ = {};
      // An id that failed to close is still there, and goes with the second try.
      h5::Id file = std::move(file_);
      if (file.is_open()) h5::check(H5Fclose(file), "cannot close the file");
      file.release();
    });
  }

  void begin_step(const std::vector<std::uint64_t>& logical, std::uint64_t wall_time_ns) {
    locked([&] {
      h5::check(H5Fbegin_step(file_, logical.size(), logical.data(), wall_time_ns), "cannot begin a step");
    });
  }

  void end_step() {
    const bool done = locked([&] {
      h5::check(H5Fcommit_step(file_), "cannot commit the step");
      return succeeds_in_time(H5Fwait_stream_queue(file_, 0), "cannot wait for subscribers");
    });
    if (!done)
      wait(UINT64_MAX,
           [](hid_t file, std::uint64_t slice_ms) { return H5Fwait_stream_queue(file, slice_ms); });
  }

  // Does nothing if the step has ended, or the file has been closed, meanwhile.
  void abort_open_step() {
    if (origin_.forked() || !file_.is_open()) return;
    locked([&] {
      H5F_step_status_t status{};
      h5::check(H5Fstep_status(file_, &status), "cannot get the step's status");
      if (status != H5F_STEP_IN_STEP) return;
      arrays_->close_datasets();
      h5::check(H5Fabort_step(file_), "cannot abort the step");
    });
  }

  bool wait_subscribers(std::uint64_t count, std::uint64_t timeout_ms) {
    return wait(timeout_ms, [&](hid_t file, std::uint64_t slice_ms) {
      return H5Fwait_subscribers(file, count, slice_ms);
    });
  }

  void set_queue_policy(int policy, std::uint64_t reserve_slots) {
    locked([&] {
      h5::check(
          H5Fset_stream_queue_policy(file_, static_cast<H5VL_stream_queue_policy_t>(policy), reserve_slots),
          "cannot set the policy");
    });
  }

  void set_retention(std::size_t max_steps, std::uint64_t max_bytes) {
    locked([&] {
      h5::check(H5Fset_stream_retention_policy(file_, max_steps, max_bytes), "cannot set the retention");
    });
  }

  template <herr_t (*kGet)(hid_t, std::uint64_t*)>
  std::uint64_t number() {
    std::uint64_t value = 0;
    locked([&] { h5::check(kGet(file_, &value), "cannot ask the stream"); });
    return value;
  }

  // A second id of the file, which the caller owns.
  hid_t reopen() {
    return locked([&] {
      arrays_->share();
      return spare_.is_open() ? spare_.release() : h5::check(H5Freopen(file_), "cannot reopen the file");
    });
  }

  void put(int mode, const nb::str& path, nb::handle value,
           const std::optional<std::vector<h5::Index>>& chunk,
           const std::optional<std::vector<FilterArgument>>& filters, const Placement& placement) {
    ArrayFile::Layout layout{.chunk = chunk.value_or(std::vector<h5::Index>{}), .filters = {}};
    for (const auto& [id, parameters] : filters.value_or(std::vector<FilterArgument>{}))
      layout.filters.push_back({id, H5Z_FLAG_OPTIONAL, parameters});
    const std::string name = subscriber::normal_path(from_python(path));
    const auto put_mode = static_cast<ArrayFile::Mode>(mode);
    const nb::object array = storable_array(path, value);
    const auto stored = try_put(put_mode, name, array, placement, layout, false);
    if (!stored) return;
    // Values that the dataset's type can hold are converted to it. Others replace the dataset, if they may.
    const nb::object converted = coerce_(path, array, stored->dtype(), put_mode == ArrayFile::Mode::kWrite);
    if (converted.is_none()) {
      try_put(put_mode, name, array, placement, layout, true);
    } else {
      try_put(put_mode, name, converted, placement, layout, false, true);
    }
  }

 private:
  struct KnownType {
    nb::object dtype;  // so that no other takes its address
    std::shared_ptr<const Form> form;
  };

  // The common values need no call into Python.
  nb::object storable_array(const nb::str& path, nb::handle value) const {
    PyObject* object = value.ptr();
    if (PyArray_CheckExact(object) && PyArray_IS_C_CONTIGUOUS(as_array(value))) {
      PyArray_Descr* dtype = PyArray_DESCR(as_array(value));
      const bool may_have_text = dtype->kind == 'U' || dtype->kind == 'T' || dtype->kind == 'V';
      if (!may_have_text || dtypes_.contains(reinterpret_cast<PyObject*>(dtype))) return nb::borrow(value);
    } else if (PyFloat_CheckExact(object) || PyLong_CheckExact(object) || PyArray_IsScalar(object, Number)) {
      return checked(PyArray_FromAny(object, nullptr, 0, 0, 0, nullptr));
    }
    return coerce_(path, value, nb::none(), false);
  }

  void abandon() {
    leak(std::exchange(arrays_, std::nullopt));
    for (auto& [form, type] : types_) type.release();
    file_.release();
    spare_.release();
  }

  template <class Body>
  auto locked(Body body) -> decltype(body()) {
    if (origin_.forked())
      fail(Fault::kForked, "this writer was opened before a fork and belongs to the parent");
    return in_hdf5([&] {
      const std::scoped_lock lock(mutex_);
      if (!file_.is_open()) fail(Fault::kArgument, "the writer is closed");
      // Errors become exceptions. As in h5py, their printing is turned off for good: doing that around
      // each call would take a tenth of a small step.
      static thread_local const herr_t silenced = H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
      h5::check(silenced, "cannot turn off HDF5's printing of errors");
      return body();
    });
  }

  // Waits in slices, between which Ctrl-C and other threads get their turn. It counts them rather than watch
  // the clock, so that every rank of an MPI job makes the same calls.
  template <class Wait>
  bool wait(std::uint64_t left_ms, Wait wait_for) {
    for (;;) {
      const std::uint64_t slice_ms = std::min(left_ms, kWaitSliceMs);
      if (locked([&] { return succeeds_in_time(wait_for(file_, slice_ms), "cannot wait for subscribers"); }))
        return true;
      check_signals();
      left_ms -= slice_ms;
      if (left_ms == 0) return false;
    }
  }

  std::shared_ptr<const Form> form_of(PyArrayObject* array, const std::string& path) {
    const nb::handle dtype(reinterpret_cast<PyObject*>(PyArray_DESCR(array)));
    if (const auto found = dtypes_.find(dtype.ptr()); found != dtypes_.end()) return found->second.form;
    if (dtypes_.size() >= kMaxKnownTypes) dtypes_.clear();
    return dtypes_
        .emplace(dtype.ptr(),
                 KnownType{nb::borrow(dtype), std::make_shared<Form>(Form::of_dtype(dtype, path))})
        .first->second.form;
  }

  // Returns the form of the dataset if that is not the array's. `as_stored` says that the array has been
  // converted.
  std::optional<Form> try_put(ArrayFile::Mode mode, const std::string& path, nb::handle array_object,
                              const Placement& placement, const ArrayFile::Layout& layout, bool replace,
                              bool as_stored = false) {
    PyArrayObject* array = as_array(array_object);
    const auto form = form_of(array, path);
    const auto* data = static_cast<const std::byte*>(PyArray_DATA(array));
    Bytes with_pointers;
    std::optional<std::deque<std::string>> strings;
    if (PyDataType_REFCHK(PyArray_DESCR(array))) {
      with_pointers.assign(data, data + PyArray_NBYTES(array));
      strings.emplace();
      for (std::size_t at = 0; at < with_pointers.size(); at += form->size)
        point_at_strings(*form, &with_pointers[at], *strings, path);
      data = with_pointers.data();
    }
    const h5::Indices shape(reinterpret_cast<const h5::Index*>(PyArray_DIMS(array)),
                            std::size_t(PyArray_NDIM(array)));
    const auto values_as = [&](hid_t type) {
      return placement ? ArrayFile::Values{type, placement->second, data, {{placement->first, shape}}}
                       : ArrayFile::Values{type, shape, data, {}};
    };
    if (placement && (placement->first.size() != shape.size() || placement->second.size() != shape.size()))
      fail(Fault::kArgument, "a block of shape ", h5::describe(shape), " cannot be part of '", path, "'");
    return locked([&]() -> std::optional<Form> {
      if (types_.size() >= kMaxKnownTypes) types_.clear();
      h5::Id& type = types_[form];
      if (!type.is_open()) type = form->type();
      const h5::Id stored = arrays_->put(mode, path, values_as(type), layout, replace);
      if (!stored.is_open()) return std::nullopt;
      if (!as_stored) return Form::of_type(stored);
      // The two have one layout, and differ only in what NumPy does not know, such as a character set.
      if (H5Tget_size(stored) != form->size || H5Tdetect_class(stored, H5T_VLEN) > 0) {
        fail(Fault::kUnsupported, "'", path, "' is ", h5::Type(stored).describe(),
             "; write it through Writer.h5");
      }
      arrays_->put(mode, path, values_as(stored), layout, false);
      return std::nullopt;
    });
  }

  Origin origin_;
  nb::object coerce_;
  std::unordered_map<PyObject*, KnownType> dtypes_;  // under the GIL

  std::mutex mutex_;
  h5::Id file_;
  h5::Id spare_;
  std::optional<ArrayFile> arrays_;
  std::map<std::shared_ptr<const Form>, h5::Id> types_;
};

// A read-only file id, which the caller owns.
hid_t open_step(const nb::bytes& path, std::optional<std::uint64_t> step,
                std::optional<std::uint64_t> logical) {
  const char* name = path.c_str();
  return in_hdf5([&] {
    const h5::Quiet quiet;
    h5::Id file(H5Fopen(name, H5F_ACC_RDONLY,
                        stream_access({.version = H5VL_STREAM_CONFIG_VERSION, .step_on = "off"})),
                "cannot open '", name, "'");
    if (step) h5::check(H5Fseek_step(file, *step), "cannot open the step");
    if (logical) h5::check(H5Fbegin_logical_step(file, *logical), "cannot open the step");
    return file.release();
  });
}

std::vector<std::uint64_t> logical_steps(const nb::bytes& path) {
  const hid_t id = open_step(path, std::nullopt, std::nullopt);
  return in_hdf5([&] {
    const h5::Quiet quiet;
    const h5::Id file(id, "");
    std::size_t count = 0;
    h5::check(H5Fget_logical_steps(file, &count, nullptr), "cannot list the logical steps");
    std::vector<std::uint64_t> ids(count);
    if (count > 0) h5::check(H5Fget_logical_steps(file, &count, ids.data()), "cannot list the logical steps");
    ids.resize(count);
    return ids;
  });
}

// The libhdf5 that a loaded module uses, or with none that we use.
std::string hdf5_library_of(const std::optional<std::string>& module) {
  void* handle = module ? ::dlopen(module->c_str(), RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  const void* symbol =
      module ? (handle != nullptr ? ::dlsym(handle, "H5open") : nullptr) : reinterpret_cast<void*>(&H5open);
  Dl_info info{};
  const bool found = symbol != nullptr && ::dladdr(symbol, &info) != 0;
  if (handle != nullptr) ::dlclose(handle);
  return found ? info.dli_fname : "a copy that is built into it";
}

}  // namespace

void bind_writer(nb::module_& module) {
  nb::class_<Writer>(module, "Writer")
      .def(nb::init<const nb::bytes&, const std::string&, int, int, std::uint64_t, std::uint64_t,
                    const std::optional<nb::bytes>&, const std::optional<std::string>&, std::optional<int>,
                    nb::object>(),
           "path"_a, "mode"_a, "store"_a, "sync"_a, "arena_bytes"_a, "history_bytes"_a, "spill_dir"_a.none(),
           "na"_a.none(), "communicator"_a.none(), "coerce"_a)
      .def("begin_step", &Writer::begin_step)
      .def("end_step", &Writer::end_step)
      .def("abort_open_step", &Writer::abort_open_step)
      .def("put", &Writer::put, "mode"_a, "path"_a, "value"_a.none(), "chunk"_a.none(), "filters"_a.none(),
           "placement"_a.none())
      .def("wait_subscribers", &Writer::wait_subscribers)
      .def("set_queue_policy", &Writer::set_queue_policy)
      .def("set_retention", &Writer::set_retention)
      .def("steps", &Writer::number<H5Fget_step_count>)
      .def("bytes_pushed", &Writer::number<H5Fget_stream_bytes_pushed>)
      .def("reopen", &Writer::reopen)
      .def("close", &Writer::close);
  module.def("open_step", open_step, "path"_a, "step"_a.none(), "logical"_a.none());
  module.def("logical_steps", logical_steps);
  module.def("hdf5_library_of", hdf5_library_of, "module"_a.none());
}

}  // namespace volstream::python
