#include "api/fixture.hpp"

#include <array>
#include <cstring>
#include <numeric>
#include <stdexcept>

namespace volstream::testing {
namespace {

void check(std::int64_t result, const char* call) {
  if (result < 0) throw std::runtime_error(std::string(call) + " failed");
}

Ints as_ints(hid_t type, const void* data, std::size_t count) {
  Ints values(count * ((H5Tget_size(type) + sizeof(int) - 1) / sizeof(int)));
  std::memcpy(values.data(), data, count * H5Tget_size(type));
  check(H5Tconvert(type, H5T_NATIVE_INT, count, values.data(), nullptr, H5P_DEFAULT), "H5Tconvert");
  values.resize(count);
  return values;
}

void add_block(Cells& found, const H5F_stream_block_t& block) {
  const Ints values = as_ints(block.type_id, block.data, block.size / H5Tget_size(block.type_id));
  for (std::size_t index = 0; index < values.size(); ++index) {
    hsize_t flat = 0;
    hsize_t rest = index;
    hsize_t stride = 1;
    for (int axis = block.rank; axis-- > 0;) {
      flat += (block.start[axis] + rest % block.count[axis]) * stride;
      rest /= block.count[axis];
      stride *= block.dims[axis];
    }
    found[flat] = values[index];
  }
}

}  // namespace

Id::Id(hid_t id) : id_(id) { check(id, "a call that makes an id"); }

void Id::close() {
  if (id_ >= 0) {
    EXPECT_OK(H5Idec_ref(release()));
  }
}

std::string errors_of(const std::function<std::int64_t()>& call) {
  H5E_auto2_t printer = nullptr;
  void* data = nullptr;
  H5Eget_auto2(H5E_DEFAULT, &printer, &data);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  std::string text = call() >= 0 ? "succeeded" : "";
  const auto add = [](unsigned, const H5E_error2_t* entry, void* out) -> herr_t {
    static_cast<std::string*>(out)->append(entry->desc).append("\n");
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, add, &text);
  H5Eset_auto2(H5E_DEFAULT, printer, data);
  return text;
}

Id space(const Dims& dims, const Dims& max_dims) {
  return H5Screate_simple(int(dims.size()), dims.data(), max_dims.empty() ? nullptr : max_dims.data());
}

Id box(const Dims& dims, const Dims& start, const Dims& count, const Dims& stride) {
  Id selection = space(dims);
  check(H5Sselect_hyperslab(selection, H5S_SELECT_SET, start.data(), stride.empty() ? nullptr : stride.data(),
                            count.data(), nullptr),
        "H5Sselect_hyperslab");
  return selection;
}

Id points(const Dims& dims, const Dims& coordinates) {
  Id selection = space(dims);
  check(H5Sselect_elements(selection, H5S_SELECT_SET, coordinates.size() / dims.size(), coordinates.data()),
        "H5Sselect_elements");
  return selection;
}

Id chunked(const Dims& chunk) {
  Id creation = H5Pcreate(H5P_DATASET_CREATE);
  check(H5Pset_chunk(creation, int(chunk.size()), chunk.data()), "H5Pset_chunk");
  return creation;
}

Id native_access() {
  Id access = H5Pcreate(H5P_FILE_ACCESS);
  check(H5Pset_vol(access, H5VL_NATIVE, nullptr), "H5Pset_vol");
  return access;
}

Ints iota(std::size_t count, int first) {
  Ints values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

Cells cells(const Ints& values, hsize_t first) {
  Cells found;
  for (const int value : values) found[first++] = value;
  return found;
}

Id dataset(hid_t location, const char* name, const Dims& dims, hid_t type, hid_t creation) {
  return H5Dcreate2(location, name, type, space(dims), H5P_DEFAULT, creation, H5P_DEFAULT);
}

Id growing(hid_t location, const char* name) {
  return H5Dcreate2(location, name, H5T_NATIVE_INT, space({0}, {H5S_UNLIMITED}), H5P_DEFAULT, chunked({256}),
                    H5P_DEFAULT);
}

void write(hid_t dataset, const Ints& values, hid_t file_space) {
  check(H5Dwrite(dataset, H5T_NATIVE_INT, H5S_BLOCK, file_space, H5P_DEFAULT, values.data()), "H5Dwrite");
}

void append(hid_t dataset, const Ints& values) {
  const auto before = hsize_t(H5Sget_simple_extent_npoints(Id(H5Dget_space(dataset))));
  const hsize_t after = before + values.size();
  check(H5Dset_extent(dataset, &after), "H5Dset_extent");
  write(dataset, values, box({after}, {before}, {values.size()}));
}

void set_attribute(hid_t object, const char* name, int value) {
  const Id attribute = H5Acreate2(object, name, H5T_NATIVE_INT, space({}), H5P_DEFAULT, H5P_DEFAULT);
  check(H5Awrite(attribute, H5T_NATIVE_INT, &value), "H5Awrite");
}

Ints read(hid_t dataset) {
  Ints values(std::size_t(H5Sget_simple_extent_npoints(Id(H5Dget_space(dataset)))));
  check(H5Dread(dataset, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()), "H5Dread");
  return values;
}

Ints read(hid_t location, const char* name) { return read(Id(H5Dopen2(location, name, H5P_DEFAULT))); }

int read_attribute(hid_t object, const char* name) {
  int value = 0;
  check(H5Aread(Id(H5Aopen(object, name, H5P_DEFAULT)), H5T_NATIVE_INT, &value), "H5Aread");
  return value;
}

void in_step(hid_t file, const std::function<void()>& body, const std::vector<std::uint64_t>& logical) {
  check(H5Fbegin_step(file, logical.size(), logical.data(), 0), "H5Fbegin_step");
  body();
  check(H5Fend_step(file), "H5Fend_step");
}

H5F_step_status_t status(hid_t file) {
  H5F_step_status_t found{};
  check(H5Fstep_status(file, &found), "H5Fstep_status");
  return found;
}

std::uint64_t step_count(hid_t file) {
  std::uint64_t count = 0;
  check(H5Fget_step_count(file, &count), "H5Fget_step_count");
  return count;
}

std::uint64_t bytes_pushed(hid_t file) {
  std::uint64_t bytes = 0;
  check(H5Fget_stream_bytes_pushed(file, &bytes), "H5Fget_stream_bytes_pushed");
  return bytes;
}

void subscribe(hid_t file, const std::vector<const char*>& paths, const std::vector<hid_t>& spaces) {
  check(H5Fsubscribe(file, paths.size(), paths.data(), spaces.empty() ? nullptr : spaces.data(), nullptr),
        "H5Fsubscribe");
}

Delivery acquire(hid_t file) {
  const H5F_stream_step_t* step = nullptr;
  check(H5Facquire_step(file, kPatienceMs, &step), "H5Facquire_step");
  Delivery delivery{.step = step->step, .missed = step->missed};
  for (std::size_t index = 0; index < step->n_blocks; ++index)
    add_block(delivery.paths[step->blocks[index].path], step->blocks[index]);
  H5Frelease_step(step);
  return delivery;
}

Delivery collect_runs(hid_t file) {
  Delivery delivery;
  check(H5Fwait_step_ready(file, kPatienceMs, &delivery.step, nullptr), "H5Fwait_step_ready");
  std::uint64_t step = 0;
  std::uint64_t start = 0;
  std::uint64_t count = 0;
  std::uint32_t flags = 0;
  std::size_t size = 0;
  char* path = nullptr;
  void* buffer = nullptr;
  while (H5Fget_subscribed_data(file, 0, &step, &path, &buffer, &size, &start, &count, &flags) >= 0) {
    EXPECT_EQ(step, delivery.step);
    EXPECT_EQ(size, count * sizeof(int));
    EXPECT_EQ(flags, 0U);
    for (std::size_t index = 0; index < size / sizeof(int); ++index)
      delivery.paths[path][start + index] = static_cast<const int*>(buffer)[index];
    std::free(path);    // NOLINT(*-no-malloc)
    std::free(buffer);  // NOLINT(*-no-malloc)
  }
  return delivery;
}

ApiTest::ApiTest() {
  H5VL_stream_config_init(&config_);
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (const char* scheme = std::getenv("TEST_RELAY_SCHEME")) relay_.emplace(folder_.path(), scheme);
}

void ApiTest::TearDown() { EXPECT_EQ(H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_FILE | H5F_OBJ_DATASET), 0); }

Id ApiTest::access() const {
  Id list = H5Pcreate(H5P_FILE_ACCESS);
  check(H5Pset_fapl_stream(list, &config_), "H5Pset_fapl_stream");
  return list;
}

Id ApiTest::create(hid_t creation) const {
  return H5Fcreate(path_.c_str(), H5F_ACC_TRUNC, creation, access());
}

Id ApiTest::open(unsigned flags) const {
  const std::string name = relay_ && flags == H5F_ACC_RDONLY ? relay_->address() + "run.h5" : path_;
  return H5Fopen(name.c_str(), flags, access());
}

Id ApiTest::open_natively() const { return H5Fopen(path_.c_str(), H5F_ACC_RDONLY, native_access()); }

Id ApiTest::subscriber(const std::vector<const char*>& paths, const std::vector<hid_t>& spaces) const {
  Id reader = open();
  subscribe(reader, paths, spaces);
  return reader;
}

Id ApiTest::create_counting(int count) const {
  Id file = create();
  const Id x = growing(file, "x");
  for (int step = 0; step < count; ++step)
    in_step(file, [&] { append(x, {step}); }, {std::uint64_t(10 * step)});
  return file;
}

RouteTest::RouteTest() {
  config_.store = stored() ? H5VL_STREAM_STORE_FILE : H5VL_STREAM_STORE_NONE;
  config_.spill_dir = folder_.path().c_str();
  if (GetParam() == Route::kBehind || GetParam() == Route::kBehindWithNoFile) config_.arena_bytes = 256 << 10;
}

Id RouteTest::deliver(const std::function<void(hid_t)>& listen, const std::function<void(hid_t)>& produce) {
  writer_ = create();
  if (GetParam() == Route::kReplayed) {
    produce(writer_);
    writer_.close();
  }
  Id reader = open();
  listen(reader);
  if (GetParam() == Route::kReplayed) return reader;
  if (config_.arena_bytes != 0) subscribe(reader, {"/filler"});
  produce(writer_);
  if (config_.arena_bytes != 0) {
    // Twice the arena's size pushes the steps out of it.
    Id filler;
    in_step(writer_, [&] { filler = dataset(writer_, "filler", {4096}); });
    for (int step = 0; step < 32; ++step) in_step(writer_, [&] { write(filler, iota(4096)); });
  }
  return reader;
}

Id RouteTest::deliver(const std::vector<const char*>& paths, const std::function<void(hid_t)>& produce) {
  return deliver([&](hid_t reader) { subscribe(reader, paths); }, produce);
}

void RouteTest::TearDown() {
  writer_.close();
  ApiTest::TearDown();
}

std::string route_name(const ::testing::TestParamInfo<Route>& test) {
  return std::array{"Live", "LiveWithNoFile", "Behind", "BehindWithNoFile", "Replayed"}.at(
      std::size_t(test.param));
}

}  // namespace volstream::testing
