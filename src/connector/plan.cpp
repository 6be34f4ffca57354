#include "connector/plan.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include "driver/driver.hpp"
#include "driver/sharing.hpp"
#include "driver/superblock.hpp"
#include "remote/remote_file.hpp"

namespace volstream::connector {
namespace {

using Mode = store::Writer::Mode;
using store::Access;

// How long a reader tries again if a writer that came or went may be why it failed.
constexpr std::uint64_t kRacingWriterMs = 1000;

enum class Locking : std::uint8_t { kOff, kBestEffort, kRequired };

// HDF5 has already applied HDF5_USE_FILE_LOCKING to the default list, but lets it override any other too.
Locking locking_of(hid_t access) {
  const std::string value = environment_variable("HDF5_USE_FILE_LOCKING");
  if (value == "FALSE" || value == "0") return Locking::kOff;
  if (value == "TRUE" || value == "1") return Locking::kRequired;
  if (value == "BEST_EFFORT") return Locking::kBestEffort;
  hbool_t locks = true;
  hbool_t ignores = false;
  h5::check(H5Pget_file_locking(access, &locks, &ignores), kReadingList);
  if (!locks) return Locking::kOff;
  return ignores ? Locking::kBestEffort : Locking::kRequired;
}

void check_required_locks(const OpenFile::Recipe& recipe) {
  if (locking_of(recipe.access) != Locking::kRequired) return;
  const Fd file(Paths().open(recipe.name, O_RDONLY));
  if (file && ::flock(file.get(), LOCK_UN) != 0)
    fail_system(errno, "unable to lock file '", recipe.name, "'");
}

bool is_on_sec2(const OpenFile::Recipe& recipe) {
  return h5::check(H5Pget_driver(recipe.access), kReadingList) == H5FD_SEC2;
}

// Null if the file cannot be opened or locked. Sec2 then fails in its own words, or finds that this process
// has the file open natively.
std::shared_ptr<driver::Medium> open_plainly(const OpenFile::Recipe& recipe, Access access) try {
  const auto medium = driver::PlainMedium::open(recipe.name, access);
  if (locking_of(recipe.access) != Locking::kOff) medium->lock(access != Access::kRead);
  check_required_locks(recipe);
  if (access == Access::kCreate) medium->resize(0);
  return medium;
} catch (const Error& error) {
  // It would truncate the file before it found that another process has it.
  if (error.error_number() == EAGAIN && access == Access::kCreate) throw;
  return nullptr;
}

// Empty if the file can be a stream.
std::string why_no_journal(const std::string& path) {
  const Paths paths;
  const auto status = paths.stat(path);
  if (!status && errno != ENOENT) return "its absolute path cannot be followed";
  if (status && (!S_ISREG(status->st_mode) || !paths.allows(path, R_OK | W_OK)))
    return "it is no ordinary file";
  const std::string journal = store::journal_path(path);
  const bool has_journal = paths.allows(journal, F_OK);
  if (has_journal && (!paths.allows(journal + "/.", R_OK | W_OK | X_OK) ||
                      (!paths.allows(journal + "/head.0", R_OK | W_OK) && errno != ENOENT))) {
    return "this user may not write its journal";
  }
  if ((!has_journal || !status) && !paths.allows(folder_of(path), W_OK | X_OK))
    return "its folder is read-only, so it can have no journal";
  const auto writer = arena::find_writer(path);
  if (writer && writer->inode != 0 && (!status || status->st_ino != writer->inode))
    return "a file that had this name is still open for writing, and has the journal";
  return "";
}

// A stream with no file looks like an empty one.
std::shared_ptr<driver::Medium> empty_file() {
  auto medium = std::make_shared<driver::WriterMedium>(std::make_shared<driver::WriterMedium::Image>());
  const h5::Id access = h5::native_file_access();
  driver::use_medium(access, "empty", medium);
  const h5::Id file(H5Fcreate("empty", H5F_ACC_TRUNC, H5P_DEFAULT, access), "cannot create a file in memory");
  return medium;
}

// The writer, once it has started.
std::optional<arena::Address> started_writer(const std::string& path) {
  std::optional<arena::Address> address = arena::find_writer(path);
  if (address && address->socket.empty()) {
    const h5::Unlocked unlocked;
    address = arena::find_started_writer(path);
  }
  return address;
}

// A program that was not written for steps expects to read its own writes, as it does natively. So does its
// forked child, until the parent has committed them.
std::shared_ptr<Stream> own_stream(const OpenFile::Recipe& recipe) {
  auto own = Stream::find(recipe.path);
  if (!own && (recipe.flags & H5F_ACC_SWMR_READ) == 0) {
    own = Stream::find_inherited(recipe.path);
    if (!own) return nullptr;
    const auto newest = driver::open_newest_commit(recipe.path);
    if (!newest || newest->state().steps != own->steps()) return nullptr;
  }
  return own && own->rules() != nullptr && !own->has_ranks() ? own : nullptr;
}

Plan plan_stored_reader(const OpenFile::Recipe& recipe, const Settings& settings) {
  Plan plan;
  if (Paths().allows(store::journal_path(recipe.path), F_OK)) {
    auto snapshot = driver::open_newest_commit(recipe.path);
    const bool stays = settings.rules.enabled && (recipe.flags & H5F_ACC_SWMR_READ) == 0;
    plan.position =
        stays ? Position::shared(std::move(snapshot)) : std::make_shared<Position>(std::move(snapshot));
    plan.medium = plan.position->medium();
    // Natively a program cannot write a file that it is reading, which may be all that saves its input.
    if (plan.medium && settings.rules.enabled) driver::offer(plan.medium);
  }
  // The mark does not keep a SWMR reader out, and with no journal this one would see parts of steps.
  if (!plan.medium && (recipe.flags & H5F_ACC_SWMR_READ) != 0) driver::open_unmarked(recipe.path);
  if (!plan.medium)
    plan.medium = std::dynamic_pointer_cast<driver::PlainMedium>(driver::find_offered(recipe.name, false));
  if (!plan.medium) plan.medium = open_plainly(recipe, Access::kRead);
  return plan;
}

Plan plan_stream_only_reader(const OpenFile::Recipe& recipe) {
  std::shared_ptr<Follower> follower;
  {
    const h5::Unlocked unlocked;
    follower = Follower::open(recipe.path, std::nullopt);
  }
  return {.medium = empty_file(), .follower = follower};
}

Plan plan_remote_reader(const OpenFile::Recipe& recipe) {
  remote::RemoteFile file;
  {
    const h5::Unlocked unlocked;
    file = remote::open_file(recipe.path);
  }
  if (!file.view) return plan_stream_only_reader(recipe);
  if (file.kind == remote::FileKind::kPlain)
    return {.medium = std::make_shared<driver::SnapshotMedium>(std::move(file.view))};
  const auto position = std::make_shared<Position>(std::move(file.view));
  return {.medium = position->medium(), .position = position};
}

void check_openable(const OpenFile::Recipe& recipe, Mode mode, const Settings& settings) {
  if (mode == Mode::kOpen && !Paths().allows(recipe.path, F_OK)) {
    fail_system(errno, "unable to open file: name = '", recipe.name, "'");
  }
  if (mode == Mode::kOpen && !settings.stored) {
    fail(Fault::kUnsupported, "'", recipe.name,
         "' cannot be opened for writing with VOL_STREAM_STORE=none, which keeps no file; create the "
         "stream instead");
  }
}

Stream::Request request_for(const OpenFile::Recipe& recipe, Mode mode, const Settings& settings) {
  return {.path = recipe.path,
          .mode = mode,
          .settings = settings,
          .hdf5_lock = locking_of(recipe.access) != Locking::kOff};
}

Plan plan_ranks_writer(const OpenFile::Recipe& recipe, Mode mode, const Settings& settings) {
  const Bytes why = mpi::lead(*recipe.team, [&](Encoder& out) {
    check_openable(recipe, mode, settings);
    if (settings.stored) out.raw(bytes_of(why_no_journal(recipe.path)));
  });
  if (!why.empty()) return {.why_no_steps = std::string(text_of(why))};
  const auto stream = claim_rank_stream(request_for(recipe, mode, settings), recipe.team);
  return {.medium = stream->medium(), .stream = stream, .starts_stream = true};
}

// Each rank reads by itself, and all begin at one commit.
Plan plan_ranks_reader(const OpenFile::Recipe& recipe) {
  mpi::Team& team = *recipe.team;
  const Bytes answer = mpi::lead(team, [&](Encoder& out) {
    const auto writer = arena::find_started_writer(recipe.path);
    out.flag(writer && !writer->stored);
  });
  Plan plan;
  if (const bool has_no_file = Decoder(answer).flag(); has_no_file) {
    mpi::together(team, [&] { plan = plan_stream_only_reader(recipe); });
    return plan;
  }
  std::unique_ptr<store::Snapshot> snapshot;
  mpi::together(team, [&] { snapshot = driver::open_newest_commit(recipe.path); });
  std::array<std::uint64_t, 2> newest{snapshot ? snapshot->state().commits : 0, snapshot ? 0U : 1U};
  team.take_largest(newest);
  if (newest[1] != 0) return {};
  mpi::together(team, [&] {
    if (!poll_until(Deadline::after_ms(kRacingWriterMs), [&] {
          while (snapshot->state().commits < newest[0] && snapshot->next() != nullptr) {
          }
          return snapshot->state().commits == newest[0];
        }))
      fail(Fault::kNotFound, "the newest commit of '", recipe.name, "' is not visible to this rank");
    plan.position = std::make_shared<Position>(std::move(snapshot));
    plan.medium = plan.position->medium();
  });
  return plan;
}

}  // namespace

Plan plan_writer(const OpenFile::Recipe& recipe, Mode mode, const Settings& settings) {
  if (net::Address::is_one(recipe.path))
    fail_system(EROFS, "unable to open file: name = '", recipe.name, "': a relay serves it read-only");
  if (settings.stored && !is_on_sec2(recipe) && !recipe.team) return {};
  if (const auto own = Stream::find(recipe.path)) {
    if (own->has_ranks() || recipe.team)
      fail_system(EAGAIN, "unable to lock file '", recipe.name,
                  "': this process is already writing it; use H5Freopen");
    return {.medium = own->medium(), .stream = own};
  }
  if (recipe.team) return plan_ranks_writer(recipe, mode, settings);
  if (settings.stored) {
    // HDF5 itself refuses this open if the other is read-only.
    const auto open = driver::find_offered(recipe.name, true);
    const bool is_shared = open && !std::dynamic_pointer_cast<driver::WriterMedium>(open);
    Plan plan{.why_no_steps = why_no_journal(recipe.path)};
    if (is_shared) {
      plan.medium = open;
      if (plan.why_no_steps.empty())
        plan.why_no_steps = "this process already has it open that way, as through a link";
    } else if (!plan.why_no_steps.empty()) {
      plan.medium = open_plainly(
          recipe, mode == Mode::kOpen ? Access::kWrite
                                      : (mode == Mode::kTruncate ? Access::kCreate : Access::kCreateNew));
    }
    if (!plan.why_no_steps.empty()) return plan;
  }
  check_openable(recipe, mode, settings);
  const auto stream = claim_serial_stream(request_for(recipe, mode, settings));
  if (settings.stored) check_required_locks(recipe);
  return {.medium = stream->medium(), .stream = stream, .starts_stream = true};
}

Plan plan_reader(const OpenFile::Recipe& recipe, const Settings& settings) {
  if (net::Address::is_one(recipe.path)) return plan_remote_reader(recipe);
  if (recipe.team) return plan_ranks_reader(recipe);
  const bool is_sec2 = is_on_sec2(recipe);
  if (const auto own = is_sec2 && settings.rules.enabled ? own_stream(recipe) : nullptr)
    return {.medium = own->medium(), .stream = own};
  for (const Deadline deadline = Deadline::after_ms(kRacingWriterMs);;) {
    const auto writer = started_writer(recipe.path);
    if (writer && !writer->stored) return plan_stream_only_reader(recipe);
    if (!is_sec2) return {};
    const auto is_final = [&] { return deadline.passed() || (!writer && !arena::find_writer(recipe.path)); };
    try {
      if (Plan plan = plan_stored_reader(recipe, settings); plan.medium || is_final()) return plan;
    } catch (const Error&) {
      if (is_final()) throw;
    }
    const h5::Unlocked unlocked;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace volstream::connector
