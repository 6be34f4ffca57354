#include "connector/opening.hpp"

#include <set>

#include "connector/plan.hpp"
#include "driver/driver.hpp"
#include "driver/superblock.hpp"

namespace volstream::connector {
namespace {

// HDF5 says only that a marked file is truncated.
void explain_mark(const std::string& path) {
  try {
    driver::open_unmarked(path);
  } catch (const Error& error) {
    if (error.fault() != Fault::kDamaged) return;
    H5Eclear2(H5E_DEFAULT);
    h5::push_current_exception("open_file");
  }
}

Settings settings_of_ranks(mpi::Team& team, const H5VL_stream_config_t& config) {
  Settings settings;
  const std::exception_ptr failure = failure_of([&] {
    settings = Settings::resolve(config);
    if (!settings.rules.enabled || settings.rules.after_writing.empty()) return;
    fail(Fault::kArgument,
         "an MPI job cannot end steps by 'write:', since a write need not be collective; use "
         "flush, extend, create:GLOB or close");
  });
  const StepRules& rules = settings.rules;
  const std::string deciding = concat(settings.stored, settings.relay.has_value(), rules.enabled,
                                      rules.on_flush, rules.on_extend, rules.before_creating.size());
  const std::uint64_t hash = store::record_checksum(bytes_of(deciding), 0);
  rethrow_if(mpi::meet(team, mpi::Call::kWork, failure, {}, hash).failure);
  return settings;
}

void warn_once(const OpenFile::Recipe& recipe) {
  static auto* const told = new std::set<std::string>;  // outlives HDF5's exit handler
  if (told->insert(folder_of(recipe.path) + recipe.why_no_steps).second) {
    warn("'", recipe.name,
         "' is written as native HDF5 writes it, with no steps, live readers or crash safety: ",
         recipe.why_no_steps);
  }
}

Object* adopt(const std::shared_ptr<OpenFile::Recipe>& recipe, hid_t connector, void* native_file,
              const Plan& plan) {
  auto* file = new OpenFile(recipe, connector);
  Object* object = file->wrap(native_file, H5I_FILE);
  try {
    file->position = plan.position;
    file->follower = plan.follower;
    if (plan.position && plan.position->medium()) file->steps_at_open = plan.position->step_count(*file);
    if (plan.stream || plan.position) file->anchor(native_file);
    file->stream = plan.stream;
    if (plan.starts_stream) {
      plan.stream->start(*file);
      if ((recipe->flags & H5F_ACC_SWMR_WRITE) != 0) plan.stream->start_swmr();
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
  const auto recipe = std::make_shared<OpenFile::Recipe>();
  recipe->name = name;
  recipe->path = net::Address::is_one(name) ? name : real_path(name);
  recipe->flags = flags & ~unsigned(H5F_ACC_CREAT | H5F_ACC_TRUNC | H5F_ACC_EXCL);
  recipe->access = access_for_under(access, *info);
  recipe->team = mpi::team_of(recipe->access);
  const Settings settings = recipe->team ? settings_of_ranks(*recipe->team, *info) : Settings::resolve(*info);

  const bool creates = creation != H5I_INVALID_HID;
  using Mode = store::Writer::Mode;
  const Mode mode =
      !creates ? Mode::kOpen : ((flags & H5F_ACC_TRUNC) != 0 ? Mode::kTruncate : Mode::kExclusive);
  const Plan plan = creates || (flags & H5F_ACC_RDWR) != 0 ? plan_writer(*recipe, mode, settings)
                                                           : plan_reader(*recipe, settings);
  if (plan.medium) {
    driver::use_medium(recipe->access, name, plan.medium);
  } else if (std::exchange(recipe->team, nullptr)) {
    recipe->access = access_for_under(access, *info);
  }
  if (plan.medium && plan.medium->team)
    h5::check(H5Pset_cache(recipe->access, 0, 0, 0, 1), "cannot turn off the chunk cache");
  if (plan.stream || plan.position) {
    // A stronger degree would close the application's handles along with their generation.
    h5::check(H5Pget_fclose_degree(access, &recipe->close_degree), kReadingList);
    h5::check(H5Pset_fclose_degree(recipe->access, H5F_CLOSE_WEAK), kReadingList);
    h5::check(H5VLretrieve_lib_state(&recipe->library_state), "cannot save the library's state");
  }

  void* native_file = creates ? H5VLfile_create(name, flags, creation, recipe->access, transfer, nullptr)
                              : H5VLfile_open(name, flags, recipe->access, transfer, nullptr);
  if (native_file != nullptr) {
    recipe->why_no_steps = plan.why_no_steps;
    if (!plan.why_no_steps.empty()) warn_once(*recipe);
    return adopt(recipe, under_connector(info.get()), native_file, plan);
  }
  if (!plan.stream && !(plan.position && plan.position->medium())) explain_mark(recipe->path);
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
