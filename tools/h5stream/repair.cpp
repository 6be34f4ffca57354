// verify and recover.
#include <iostream>

#include "commands.hpp"
#include "files.hpp"
#include "hdf5/schema.hpp"
#include "store/audit.hpp"
#include "terminal.hpp"

namespace volstream::cli {
namespace {

using store::WriterState;

std::string describe_steps(std::uint64_t steps) {
  return steps == 0 ? "no steps" : concat(count_of(steps, "step"), " (the last is step ", steps - 1, ")");
}

std::string describe_leftover(const store::Leftover& leftover) {
  const std::uint64_t bytes = leftover.journal_bytes + leftover.file_bytes;
  if (leftover.has_lost_commits)
    return describe_bytes(bytes) + " after that, with commits that are damaged or did not reach the disk";
  return bytes == 0 ? "nothing that was committed" : describe_bytes(bytes) + " that were never committed";
}

// Claiming a dead writer's file, and letting go again, removes it. One that may not be removed does no harm.
void remove_stale_rendezvous(const std::string& path) try {
  if (Paths().allows(arena::rendezvous_path(path), F_OK)) arena::Rendezvous{path};
} catch (const Error& error) {
  if (error.error_number() != EACCES && error.error_number() != EPERM) throw;
}

std::string recover_from_journal(const std::string& path, store::Snapshot& snapshot, bool dry_run) {
  const store::Leftover leftover = store::find_leftover(snapshot);
  const std::string kept = describe_steps(snapshot.state().steps);
  if (dry_run) return concat("would keep ", kept, " and drop ", describe_leftover(leftover));
  store::Writer writer(path, store::Writer::Mode::kOpen, maintenance_options());
  driver::clear_write_flags(writer);
  writer.commit();
  ProgressBar progress("recovering");
  writer.checkpoint([&](double fraction) { progress.show(fraction); });
  writer.close();
  return concat("kept ", kept, " and dropped ", describe_leftover(leftover));
}

// Checkpoints keep the file whole by itself, but for the mark.
std::string recover_without_journal(const std::string& path, bool dry_run) {
  const auto file = store::posix_file_system().open(path, store::Access::kWrite, nullptr);
  file->lock_as_hdf5(true);
  const std::uint64_t size = file->status().size;
  const auto read = [&](std::uint64_t offset, MutableSpan out) { file->read_padded(offset, out); };
  const store::Header marked = store::read_header(*file, driver::superblock_mark()).value();
  store::Header unmarked = driver::closed_superblock(read, size).value();
  driver::set_end_of_file(unmarked.bytes, size);
  const char* outcome =
      "the last checkpoint, since its journal is lost or unusable. Later steps and all history are gone, and "
      "parts of datasets that the checkpoint had not written may hold later data";
  if (dry_run) return concat("would keep only ", outcome);

  file->write(unmarked.offset, unmarked.bytes);
  try {
    const h5::Id access = h5::lockless_file_access();
    h5::TypeCache types;
    h5::read_schema(h5::Id(H5Fopen(path.c_str(), H5F_ACC_RDONLY, access), "cannot open it"), types);
  } catch (const Error& error) {
    file->write(marked.offset, marked.bytes);
    fail(Fault::kDamaged, "'", path,
         "' has no whole checkpoint, and cannot be recovered without its journal: ", error.what());
  }
  file->sync();
  if (Paths().allows(store::journal_path(path), F_OK))
    store::set_journal_aside(path, driver::store_options());
  return concat("kept only ", outcome);
}

bool is_marked(const std::string& path) {
  const auto file = store::posix_file_system().open(path, store::Access::kRead, nullptr);
  return file && store::is_marked(*file, driver::superblock_mark());
}

}  // namespace

std::string check_stream(const std::string& path, const store::Progress& progress) {
  const auto snapshot = open_history(path);
  const WriterState state = snapshot->writer_state();
  try {
    store::verify(*snapshot, progress);
  } catch (const Error& error) {
    // With no writer, it was not retention that took a file away.
    if (error.fault() != Fault::kNotFound || state == WriterState::kLive) throw;
    fail(Fault::kDamaged, error.what());
  }
  snapshot->seek_newest();
  const store::Leftover leftover =
      state == WriterState::kLive ? store::Leftover{} : store::find_leftover(*snapshot);
  const std::uint64_t steps = snapshot->state().steps;
  if (leftover.has_lost_commits && snapshot->writer_state() == state) {
    fail(Fault::kDamaged, "'", path, "' has ", describe_steps(steps), " intact, and ",
         describe_leftover(leftover));
  }
  return concat("is intact: ", count_of(steps - snapshot->first_step(), "step"), " checked",
                state == WriterState::kCrashed
                    ? ". Its writer died; run `h5stream recover` before stock tools open it"
                    : "");
}

int verify(const std::string& path) {
  const auto check_here = [&] {
    ProgressBar progress("verifying");
    return check_stream(path, [&](double fraction) { progress.show(fraction); });
  };
  const std::string outcome = net::Address::is_one(path) ? remote::verify(path) : check_here();
  std::cout << "'" << printable(path) << "' " << printable(outcome) << '\n';
  return kSuccess;
}

std::string recover_if_crashed(const std::string& path) {
  if (arena::find_writer(path)) return "";
  remove_stale_rendezvous(path);
  return is_marked(path) ? recover_from_journal(path, *open_history(path), false) : "";
}

int recover(const std::string& path, bool dry_run) {
  refuse_if_live(path);
  require_file(path);
  std::string outcome = "was closed, and needs no recovery";
  if (is_marked(path)) {
    std::shared_ptr<store::Snapshot> snapshot;
    try {
      snapshot = open_history(path);
      if (!store::log_reaches_checkpoint(snapshot->folder(), snapshot->head())) snapshot.reset();
    } catch (const Error& error) {
      if (error.fault() != Fault::kDamaged) throw;
    }
    if (snapshot && snapshot->writer_state() == WriterState::kLive)
      fail_system(EBUSY, "'", path, "' is being written");
    outcome =
        snapshot ? recover_from_journal(path, *snapshot, dry_run) : recover_without_journal(path, dry_run);
  } else if (!store::read_header(*store::posix_file_system().open(path, store::Access::kRead, nullptr),
                                 driver::superblock_mark())) {
    fail(Fault::kDamaged, "'", path, "' is not an HDF5 file, or its writer died before it had created one");
  }
  if (!dry_run) remove_stale_rendezvous(path);
  std::cout << "'" << printable(path) << "': " << outcome << '\n';
  return kSuccess;
}

}  // namespace volstream::cli
