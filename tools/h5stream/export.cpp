#include <fcntl.h>

#include <csignal>
#include <filesystem>
#include <iostream>

#include "commands.hpp"
#include "driver/driver.hpp"
#include "files.hpp"
#include "store/scan.hpp"
#include "terminal.hpp"

namespace volstream::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kWriteBehindBytes = 4 * store::kMaxBlobBytes;

std::atomic<const char*> unfinished_path = nullptr;

// A signal that ends the process deletes the unfinished file first. One that is ignored stays ignored.
void clean_up_on_signals() {
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE, SIGXCPU, SIGXFSZ}) {
    struct sigaction action{};
    if (::sigaction(number, nullptr, &action) != 0 || action.sa_handler == SIG_IGN) continue;
    action.sa_flags = int(SA_RESETHAND);
    action.sa_handler = [](int received) {
      if (const char* path = unfinished_path) ::unlink(path);
      (void)::raise(received);
    };
    ::sigaction(number, &action, nullptr);
  }
}

void create_new(const std::string& path, mode_t mode, const std::string& name) {
  ::close(checked_call([&] { return ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL, mode); },
                       "cannot create '", name, "'"));
}

// The result gets its name only once it is whole. As with cp, its mode is its source's less the umask.
class Output {
 public:
  Output(std::string path, bool replace, const Permissions& source)
      : path_(std::move(path)),
        partial_(concat(path_, ".partial-", std::hex, random_id() >> 32U)),
        replace_(replace) {
    clean_up_on_signals();
    unfinished_path = partial_.c_str();
    try {
      create_new(partial_, (source.mode & 0666U) | 0600U, path_);
    } catch (const Error&) {
      unfinished_path = nullptr;
      throw;
    }
  }
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output() {
    ::unlink(partial_.c_str());
    unfinished_path = nullptr;
  }

  [[nodiscard]] const std::string& partial() const { return partial_; }

  void finish() const {
    store::posix_file_system().open(partial_, store::Access::kWrite, nullptr)->sync();
    // The work is done, and a signal from here on would leave the name taken by an empty file.
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
    // Taking the name first refuses a file that has appeared meanwhile, on any filesystem.
    if (!replace_) create_new(path_, 0600, path_);
    if (::rename(partial_.c_str(), path_.c_str()) != 0) {
      const int error_number = errno;
      if (!replace_) ::unlink(path_.c_str());
      fail_system(error_number, "cannot create '", path_, "'");
    }
    if (replace_) store::remove_journal(path_, driver::store_options());
  }

 private:
  std::string path_;
  std::string partial_;
  bool replace_;
};

// A step already is an HDF5 file, so its bytes are all there is to copy.
void copy_step(const std::shared_ptr<store::View>& snapshot, const std::string& to) {
  driver::SnapshotMedium medium(snapshot);
  const Fd file(
      checked_call([&] { return ::open(to.c_str(), O_WRONLY | O_CLOEXEC); }, "cannot open '", to, "'"));
  ProgressBar progress("exporting");
  Bytes buffer(store::kMaxBlobBytes);
  for (std::uint64_t at = 0; at < medium.size(); at += buffer.size()) {
    const auto piece = std::span(buffer).first(std::min<std::uint64_t>(buffer.size(), medium.size() - at));
    medium.read(at, piece, false);
    if (!store::is_zero(piece)) file.write_at(at, piece, to);
    // The disk works while the rest is copied, which leaves little for the sync at the end.
    if (const std::uint64_t end = at + piece.size(); end % kWriteBehindBytes == 0)
      ::sync_file_range(file.get(), off_t(end - kWriteBehindBytes), kWriteBehindBytes, SYNC_FILE_RANGE_WRITE);
    progress.show(double(at) / double(medium.size()));
  }
  checked_call([&] { return ::ftruncate(file.get(), off_t(medium.size())); }, "cannot resize '", to, "'");
}

// A soft link from the root must lead into its own step.
void move_soft_links(hid_t group, const std::string& prefix) {
  using Links = std::vector<std::pair<std::string, std::size_t>>;
  const auto collect = [](hid_t, const char* name, const H5L_info2_t* link, void* links) {
    return h5::guarded("collect", [&] {
      if (link->type == H5L_TYPE_SOFT) static_cast<Links*>(links)->emplace_back(name, link->u.val_size);
      return 0;
    });
  };
  Links links;
  h5::check(H5Lvisit2(group, H5_INDEX_NAME, H5_ITER_NATIVE, collect, &links), "cannot list the links of ",
            prefix);
  for (const auto& [name, size] : links) {
    std::vector<char> target(size + 1);
    h5::check(H5Lget_val(group, name.c_str(), target.data(), size, H5P_DEFAULT), "cannot read the link '",
              name, "'");
    if (target[0] != '/') continue;
    h5::check(H5Ldelete(group, name.c_str(), H5P_DEFAULT), "cannot move the link '", name, "'");
    h5::check(H5Lcreate_soft((prefix + target.data()).c_str(), group, name.c_str(), H5P_DEFAULT, H5P_DEFAULT),
              "cannot move the link '", name, "'");
  }
}

void copy_all_steps(const std::shared_ptr<store::View>& snapshot, Range steps, const std::string& to) {
  const std::string writing = concat("cannot write '", to, "'");
  h5::Id file(H5Fcreate(to.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, h5::native_file_access()), writing);
  {
    const h5::Id group(H5Gcreate2(file, "step", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT), writing);
    const h5::Id options(H5Pcreate(H5P_OBJECT_COPY), writing);
    h5::check(H5Pset_copy_object(options, H5O_COPY_EXPAND_REFERENCE_FLAG), writing);
    ProgressBar progress("exporting");
    for (std::uint64_t step = steps.begin; step < steps.end; ++step) {
      snapshot->seek_step(step);
      const std::string name = std::to_string(step);
      h5::check(H5Ocopy(driver::SnapshotFile(snapshot).id(), "/", group, name.c_str(), options, H5P_DEFAULT),
                "cannot export step ", step);
      move_soft_links(h5::Id(H5Gopen2(group, name.c_str(), H5P_DEFAULT), writing), "/step/" + name);
      progress.show(double(step - steps.begin) / double(steps.size()));
    }
  }
  h5::check(H5Fclose(file.release()), writing);
}

}  // namespace

int export_steps(const std::string& path, const std::string& out, std::optional<std::uint64_t> step, bool all,
                 bool force) {
  const auto snapshot = open_view(path);
  store::File* source = snapshot->local_file();
  if (source != nullptr && fs::exists(out) && fs::equivalent(path, out))
    fail(Fault::kArgument, "'", out, "' is the stream itself");
  if (fs::exists(out) && !force) fail_system(EEXIST, "'", out, "' exists; pass --force to replace it");
  refuse_if_live(out);
  const Output output(out, force, source != nullptr ? source->permissions() : Permissions{.mode = 0666});
  snapshot->seek_newest();
  const Range steps{snapshot->first_step(), snapshot->state().steps};
  if (all) {
    copy_all_steps(snapshot, steps, output.partial());
  } else {
    if (step) snapshot->seek_step(*step);
    copy_step(snapshot, output.partial());
  }
  output.finish();
  const std::string what =
      all ? count_of(steps.size(), "step")
          : (steps.end == 0 ? "the file" : concat("step ", step.value_or(steps.end - 1)));
  std::cout << "exported " << what << " to '" << printable(out) << "'\n";
  return kSuccess;
}

}  // namespace volstream::cli
