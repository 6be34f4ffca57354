#include "connector/opening.hpp"

#include <unistd.h>

#include "connector/follower.hpp"
#include "connector/position.hpp"
#include "driver/driver.hpp"
#include "driver/superblock.hpp"
#include "store/identity.hpp"

namespace volstream::connector {
namespace {

using Mode = store::Writer::Mode;

constexpr const char* kReadingList = "cannot read the file access list";
// How long a reader waits for a writer that has claimed the file but not yet made it.
constexpr std::uint64_t kStartingWriterMs = 10'000;

// HDF5 has already applied HDF5_USE_FILE_LOCKING to the default list, but lets it override any other too.
bool uses_file_locking(hid_t access) {
  const char* variable = std::getenv("HDF5_USE_FILE_LOCKING");  // NOLINT(concurrency-mt-unsafe)
  const std::string_view value = variable != nullptr ? variable : "";
  if (value == "FALSE" || value == "0") return false;
  if (value == "TRUE" || value == "1" || value == "BEST_EFFORT") return true;
  hbool_t locks = true;
  hbool_t ignores = false;
  h5::check(H5Pget_file_locking(access, &locks, &ignores), kReadingList);
  return locks;
}

// What is to lie under the native file. With no medium, the file is opened as it is.
struct Plan {
  std::shared_ptr<driver::Medium> medium;
  std::shared_ptr<Stream> stream;
  bool starts_stream = false;
  std::shared_ptr<Position> position;
  std::shared_ptr<Follower> follower;
};

Plan plan_writer(const OpenFile::Recipe& recipe, Mode mode, const Settings& settings, bool is_sec2) {
  Plan plan;
  if (settings.stored && !is_sec2) return plan;
  plan.stream = Stream::find(recipe.path);
  if (!plan.stream) {
    if (mode == Mode::kOpen && ::access(recipe.path.c_str(), F_OK) != 0) {
      fail_system(errno, "unable to open file: name = '", recipe.name, "'");
    }
    if (mode == Mode::kOpen && !settings.stored) {
      fail(Fault::kUnsupported, "'", recipe.name,
           "' cannot be opened for writing with VOL_STREAM_STORE=none, which keeps no file; create the "
           "stream instead");
    }
    plan.stream = std::make_shared<Stream>(recipe.path, mode, settings, uses_file_locking(recipe.access));
    plan.starts_stream = true;
  }
  plan.medium = plan.stream->medium();
  return plan;
}

// A stream with no file looks like an empty one.
std::shared_ptr<driver::Medium> empty_file() {
  auto medium = std::make_shared<driver::WriterMedium>(std::make_shared<driver::WriterMedium::Image>());
  const h5::Id access = h5::native_file_access();
  driver::use_medium(access, "empty", medium);
  const h5::Id file(H5Fcreate("empty", H5F_ACC_TRUNC, H5P_DEFAULT, access), "cannot create a file in memory");
  return medium;
}

Plan plan_reader(const OpenFile::Recipe& recipe, const Settings& settings, bool is_sec2) {
  Plan plan;
  // A program that was not written for steps expects to read its own writes, as it does natively.
  if (const auto own = is_sec2 && settings.rules.enabled ? Stream::find(recipe.path) : nullptr;
      own && own->rules() != nullptr) {
    return {.medium = own->medium(), .stream = own};
  }
  std::optional<arena::Address> address = arena::find_writer(recipe.path);
  if (address && (address->socket.empty() || !address->stored)) {
    const h5::Unlocked unlocked;
    poll_until(Deadline::after_ms(kStartingWriterMs),
               [&] { return !(address = arena::find_writer(recipe.path)) || !address->socket.empty(); });
    if (address && !address->stored) plan.follower = Follower::open(recipe.path, std::nullopt);
  }
  if (plan.follower) {
    plan.medium = empty_file();
  } else if (is_sec2 && ::access(store::journal_path(recipe.path).c_str(), F_OK) == 0) {
    auto snapshot =
        store::Snapshot::open(recipe.path, driver::store_options(), store::Snapshot::Identity::kQuick);
    if (snapshot) snapshot->seek_newest();
    plan.position = std::make_shared<Position>(std::move(snapshot));
    plan.medium = plan.position->medium();
  }
  return plan;
}

// HDF5 says only that a marked file is truncated.
void explain_mark(const std::string& path) {
  std::unique_ptr<store::File> file;
  try {
    file = store::posix_file_system().open(path, store::Access::kRead, nullptr);
    if (file) store::refuse_if_marked(*file, path, driver::superblock_mark());
  } catch (const Error& error) {
    if (error.fault() != Fault::kDamaged) return;
    H5Eclear2(H5E_DEFAULT);
    h5::push_current_exception("open_file");
  }
}

Object* adopt(const std::shared_ptr<OpenFile::Recipe>& recipe, hid_t connector, void* native_file,
              const Plan& plan) {
  auto* file = new OpenFile(recipe, connector);
  Object* object = file->wrap(native_file, H5I_FILE);
  try {
    file->position = plan.position;
    file->follower = plan.follower;
    if (plan.position && plan.medium) file->steps_at_open = plan.position->step_count(*file);
    if (plan.stream || plan.position) file->anchor(native_file);
    file->stream = plan.stream;
    if (plan.starts_stream) {
      plan.stream->start(*file);
    } else if (plan.stream) {
      plan.stream->add(*file);
    }
    return object;
  } catch (...) {
    if (plan.starts_stream) plan.stream->medium()->divert();
    (void)object->under.close();
    OpenFile::discard(object);
    throw;
  }
}

}  // namespace

h5::Id access_for_under(hid_t access, const H5VL_stream_config_t& info) {
  h5::Id copy(H5Pcopy(access), kReadingList);
  h5::check(H5Pset_vol(copy, under_connector(&info), info.under_vol_info),
            "cannot select the connector below");
  return copy;
}

Object* open_file(const char* name, unsigned flags, hid_t creation, hid_t access, hid_t transfer) {
  std::optional<h5::KeptErrors> errors;  // first, so that it puts them back after all the clean-up
  const Info info = info_of(access);
  const Settings settings = Settings::resolve(*info);
  const auto recipe = std::make_shared<OpenFile::Recipe>();
  recipe->name = name;
  recipe->path = driver::real_path(name);
  recipe->flags = flags & ~unsigned(H5F_ACC_CREAT | H5F_ACC_TRUNC | H5F_ACC_EXCL);
  recipe->access = access_for_under(access, *info);

  const bool creates = creation != H5I_INVALID_HID;
  const bool is_sec2 = h5::check(H5Pget_driver(access), kReadingList) == H5FD_SEC2;
  const Mode mode =
      !creates ? Mode::kOpen : ((flags & H5F_ACC_TRUNC) != 0 ? Mode::kTruncate : Mode::kExclusive);
  const Plan plan = creates || (flags & H5F_ACC_RDWR) != 0 ? plan_writer(*recipe, mode, settings, is_sec2)
                                                           : plan_reader(*recipe, settings, is_sec2);
  if (plan.medium) driver::use_medium(recipe->access, name, plan.medium);
  if (plan.stream || plan.position) {
    // A stronger degree would close the application's handles along with their generation.
    h5::check(H5Pget_fclose_degree(access, &recipe->close_degree), kReadingList);
    h5::check(H5Pset_fclose_degree(recipe->access, H5F_CLOSE_WEAK), kReadingList);
    h5::check(H5VLretrieve_lib_state(&recipe->library_state), "cannot save the library's state");
  }

  void* native_file = creates ? H5VLfile_create(name, flags, creation, recipe->access, transfer, nullptr)
                              : H5VLfile_open(name, flags, recipe->access, transfer, nullptr);
  if (native_file != nullptr) return adopt(recipe, under_connector(info.get()), native_file, plan);
  if (!plan.medium) explain_mark(recipe->path);
  errors.emplace();
  return nullptr;
}

Object* wrap_reopened(const OpenFile& original, void* native_file) {
  return adopt(original.recipe(), original.connector(), native_file,
               {.medium = nullptr,
                .stream = original.stream,
                .position = original.position ? original.position->twin() : nullptr});
}

}  // namespace volstream::connector
