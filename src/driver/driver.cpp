#include "driver/driver.hpp"

#include <H5FDdevelop.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "driver/sharing.hpp"
#include "driver/vector_io.hpp"
#include "mpi/meeting.hpp"

namespace volstream::driver {
namespace {

constexpr H5FD_class_value_t kDriverValue = 1091;
constexpr H5FD_class_value_t kParallelDriverValue = 1092;

// The driver's part of an access list. External links and virtual datasets inherit it for other files too.
struct Binding {
  std::string name;
  std::weak_ptr<Medium> medium;
  store::View::OpenLinked open_linked;
  std::shared_ptr<mpi::Team> team;
  bool is_inherited = false;
};

struct Handle : H5FD_t {
  Binding binding;
  std::shared_ptr<Medium> medium;
  bool is_symbolic_link = false;
  haddr_t end_of_allocation = 0;
  Fd descriptor;  // opened on request
  int descriptor_number = -1;
};

Handle& handle_of(H5FD_t* file) { return *static_cast<Handle*>(file); }
const Handle& handle_of(const H5FD_t* file) { return *static_cast<const Handle*>(file); }

std::atomic<hid_t> serial_id = H5I_INVALID_HID;
std::atomic<hid_t> parallel_id = H5I_INVALID_HID;

H5FD_t* open(const char* name, unsigned flags, hid_t access, haddr_t /*maxaddr*/) {
  return h5::guarded("open", [&]() -> H5FD_t* {
    auto handle = std::make_unique<Handle>();
    handle->binding =
        *static_cast<const Binding*>(h5::check(H5Pget_driver_info(access), "no medium was given"));
    const auto bound = handle->binding.medium.lock();
    const bool is_bound = bound && (handle->binding.name == name || leads_to(name, *bound));
    if (is_bound) {
      handle->medium = bound;
    } else if (handle->binding.open_linked) {
      handle->medium = std::make_shared<SnapshotMedium>(handle->binding.open_linked(name));
    } else {
      handle->medium = open_linked_file(name, (flags & H5F_ACC_RDWR) != 0, (flags & H5F_ACC_SWMR_READ) != 0);
    }
    // HDF5 would take it for a second file.
    if (!handle->medium->team != !handle->binding.team &&
        dynamic_cast<WriterMedium*>(handle->medium.get()) != nullptr)
      fail_system(EAGAIN, "unable to lock file '", name,
                  "': it is being written, and a link cannot join a serial and a parallel open");
    struct stat status{};
    handle->is_symbolic_link =
        ::lstat(name, &status) == 0 && S_ISLNK(status.st_mode) && leads_to(name, *handle->medium);
    handle->medium->is_linked |= std::exchange(handle->binding.is_inherited, true);
    ++handle->medium->handles;
    return handle.release();
  });
}

herr_t close(H5FD_t* file) {
  const std::unique_ptr<Handle> handle(&handle_of(file));
  Medium& medium = *handle->medium;
  if (--medium.handles == 0 && medium.on_last_close) std::exchange(medium.on_last_close, nullptr)();
  return 0;
}

// Two generations of one file are two files to HDF5.
int compare(const H5FD_t* first, const H5FD_t* second) {
  const auto order = handle_of(first).medium <=> handle_of(second).medium;
  return int(order > 0) - int(order < 0);
}

// As sec2, so that HDF5 lays the file out the same way. Its metadata accumulator is left out for the store,
// which finds what changed in a block more cheaply if the block comes alone.
herr_t query(const H5FD_t* file, unsigned long* flags) {  // NOLINT(*-runtime-int)
  *flags = H5FD_FEAT_AGGREGATE_METADATA | H5FD_FEAT_AGGREGATE_SMALLDATA | H5FD_FEAT_DATA_SIEVE |
           H5FD_FEAT_SUPPORTS_SWMR_IO | H5FD_FEAT_DEFAULT_VFD_COMPATIBLE;
  if (file == nullptr) return 0;
  if (dynamic_cast<PlainMedium*>(handle_of(file).medium.get()) != nullptr)
    *flags |= H5FD_FEAT_ACCUMULATE_METADATA;
  // With this, HDF5 looks for linked files beside the link's target too. It also insists that the name
  // exists.
  if (handle_of(file).is_symbolic_link) *flags |= H5FD_FEAT_POSIX_COMPAT_HANDLE;
  return 0;
}

template <class Use>
herr_t with_medium(const char* function, H5FD_t* file, Use use) {
  return h5::guarded(function, [&] {
    use(*handle_of(file).medium);
    return 0;
  });
}

void* copy_binding(const void* binding) {
  return h5::guarded("fapl_copy",
                     [&]() -> void* { return new Binding(*static_cast<const Binding*>(binding)); });
}

H5FD_class_t make_class() {
  H5FD_class_t cls{.version = H5FD_CLASS_VERSION, .fl_map = H5FD_FLMAP_DICHOTOMY};
  cls.value = kDriverValue;
  cls.name = "vol-stream";
  cls.maxaddr = std::numeric_limits<std::int64_t>::max();
  cls.fc_degree = H5F_CLOSE_WEAK;
  cls.terminate = [] {
    serial_id = H5I_INVALID_HID;
    return 0;
  };
  cls.fapl_size = sizeof(Binding);
  cls.fapl_get = [](H5FD_t* file) { return copy_binding(&handle_of(file).binding); };
  cls.fapl_copy = copy_binding;
  cls.fapl_free = [](void* binding) {
    delete static_cast<Binding*>(binding);
    return 0;
  };
  cls.open = open;
  cls.close = close;
  cls.cmp = compare;
  cls.query = query;
  cls.get_eoa = [](const H5FD_t* file, H5FD_mem_t) { return handle_of(file).end_of_allocation; };
  cls.set_eoa = [](H5FD_t* file, H5FD_mem_t, haddr_t address) {
    handle_of(file).end_of_allocation = address;
    return 0;
  };
  cls.get_eof = [](const H5FD_t* file, H5FD_mem_t) {
    return haddr_t(h5::guarded("get_eof", [&] { return std::int64_t(handle_of(file).medium->size()); }));
  };
  cls.get_handle = [](H5FD_t* file, hid_t, void** out) {
    Handle& handle = handle_of(file);
    if (!handle.descriptor) handle.descriptor = Fd(Paths().open(handle.medium->path, O_RDONLY));
    handle.descriptor_number = handle.descriptor.get();
    *out = &handle.descriptor_number;
    return handle.descriptor ? 0 : -1;
  };
  cls.read = [](H5FD_t* file, H5FD_mem_t type, hid_t, haddr_t address, std::size_t size, void* out) {
    return with_medium("read", file, [&](Medium& medium) {
      medium.read(address, {static_cast<std::byte*>(out), size}, type == H5FD_MEM_DRAW);
    });
  };
  cls.write = [](H5FD_t* file, H5FD_mem_t, hid_t, haddr_t address, std::size_t size, const void* bytes) {
    return with_medium("write", file, [&](Medium& medium) {
      medium.write(address, {static_cast<const std::byte*>(bytes), size});
    });
  };
  cls.truncate = [](H5FD_t* file, hid_t, hbool_t) {
    const haddr_t end = handle_of(file).end_of_allocation;
    return with_medium("truncate", file, [&](Medium& medium) {
      if (medium.size() != end) medium.resize(end);
    });
  };
  // HDF5 sets and checks the superblock's flags only for a driver that has this callback.
  cls.lock = [](H5FD_t* file, hbool_t exclusive) {
    return with_medium("lock", file, [&](Medium& medium) { medium.lock(exclusive); });
  };
  cls.unlock = [](H5FD_t* file) {
    return with_medium("unlock", file, [](Medium& medium) { medium.unlock(); });
  };
  return cls;
}

// It stands in for the MPI-IO driver. HDF5 does not say which calls are collective, but every vector write
// is, unless it is part of an independent transfer.
H5FD_class_t make_parallel_class() {
  H5FD_class_t cls = make_class();
  cls.value = kParallelDriverValue;
  cls.name = "vol-stream-mpi";
  cls.terminate = [] {
    parallel_id = H5I_INVALID_HID;
    return 0;
  };
  cls.query = [](const H5FD_t*, unsigned long* flags) {  // NOLINT(*-runtime-int)
    *flags = H5FD_FEAT_AGGREGATE_METADATA | H5FD_FEAT_AGGREGATE_SMALLDATA | H5FD_FEAT_DEFAULT_VFD_COMPATIBLE |
             mpi::driver_feature();
    return 0;
  };
  cls.ctl = [](H5FD_t* file, std::uint64_t question, std::uint64_t flags, const void*, void** answer) {
    if (handle_of(file).binding.team->answer(question, answer)) return 0;
    return (flags & H5FD_CTL_FAIL_IF_UNKNOWN_FLAG) == 0 ? 0 : -1;
  };
  cls.write = [](H5FD_t* file, H5FD_mem_t type, hid_t, haddr_t address, std::size_t size, const void* bytes) {
    return with_medium("write", file, [&](Medium& medium) {
      if (!medium.held_back || type != H5FD_MEM_DRAW)
        return write_pieces(medium, {1, &type, &address, &size, &bytes});
      const auto* first = static_cast<const std::byte*>(bytes);
      medium.held_back->emplace_back(address, Bytes(first, first + size));
    });
  };
  cls.write_vector = [](H5FD_t* file, hid_t, std::uint32_t count, H5FD_mem_t* types, haddr_t* addresses,
                        std::size_t* sizes, const void** buffers) {
    return with_medium("write", file, [&](Medium& medium) {
      write_pieces(medium, {count, types, addresses, sizes, buffers});
      // HDF5 counts on no rank writing to a new chunk before another has filled it.
      if (!mpi::is_transferring_alone) handle_of(file).binding.team->synchronize();
    });
  };
  cls.read_vector = [](H5FD_t* file, hid_t, std::uint32_t count, H5FD_mem_t* types, haddr_t* addresses,
                       std::size_t* sizes, void** buffers) {
    return with_medium("read", file, [&](Medium& medium) {
      read_pieces(medium, {count, types, addresses, sizes, buffers});
    });
  };
  cls.truncate = [](H5FD_t* file, hid_t, hbool_t) {
    const Handle& handle = handle_of(file);
    return with_medium("truncate", file, [&](Medium& medium) {
      const auto resize = [&] {
        if (medium.size() != handle.end_of_allocation) medium.resize(handle.end_of_allocation);
      };
      if (medium.team) return resize();
      // A linked file is cut for real, which must come before any rank's next write.
      mpi::together(*handle.binding.team, resize);
    });
  };
  cls.lock = nullptr;
  cls.unlock = nullptr;
  return cls;
}

}  // namespace

void use_medium(hid_t access, const std::string& name, const std::shared_ptr<Medium>& medium) {
  // Two threads that race here each register a driver, and either one serves.
  std::atomic<hid_t>& driver_id = medium->team ? parallel_id : serial_id;
  if (driver_id < 0) {
    const H5FD_class_t cls = medium->team ? make_parallel_class() : make_class();
    driver_id = h5::check(H5FDregister(&cls), "cannot register the file driver");
  }
  const Binding binding{
      .name = name, .medium = medium, .open_linked = medium->open_linked, .team = medium->team};
  h5::check(H5Pset_driver(access, driver_id, &binding), "cannot select the file driver");
}

bool is_used_by(hid_t access) {
  const hid_t driver = H5Pget_driver(access);
  return driver >= 0 && (driver == serial_id || driver == parallel_id);
}

SnapshotFile::SnapshotFile(std::shared_ptr<store::View> snapshot) {
  const std::string path = snapshot->path();
  medium_ = std::make_shared<SnapshotMedium>(std::move(snapshot));
  const h5::Id access = h5::native_file_access();
  use_medium(access, path, medium_);
  h5::check(H5Pset_sieve_buf_size(access, 0), "cannot turn off the sieve buffer");
  file_ = h5::Id(H5Fopen(path.c_str(), H5F_ACC_RDONLY, access), "cannot open a step of '", path, "'");
}

}  // namespace volstream::driver
