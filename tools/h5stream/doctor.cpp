// doctor: whether the parts of an installation fit together, and how to mend those that do not.
#include <H5PLextern.h>
#include <H5VLstream.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <iomanip>
#include <iostream>
#include <map>

#include "base/process.hpp"
#include "commands.hpp"
#include "connector/settings.hpp"
#include "hdf5/handle.hpp"
#include "installation.hpp"
#include "net/link.hpp"
#include "terminal.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe): this command has one thread
namespace volstream::cli {
namespace {

namespace fs = std::filesystem;

// Prints "name=value" for each thing that it finds, with a NUL after it.
constexpr const char* kPythonProbe = R"(
import importlib, sys
del sys.path[0]  # the current folder
def say(name, value):
    sys.stdout.write("\0%s=%s\0" % (name, value))
def load(name):
    try:
        return importlib.import_module(name)
    except Exception as error:
        if not (isinstance(error, ModuleNotFoundError) and error.name == name):
            say(name + ".error", error)
say("python", sys.executable)
h5py = load("h5py")
if h5py:
    paths = [line.rstrip("\n").split(None, 5)[-1] for line in open("/proc/self/maps")]
    names = [(path, path.rpartition("/")[2]) for path in paths]
    found = [path for path, name in names if name.startswith("libhdf5") and "_hl" not in name]
    say("h5py", h5py.__version__)
    say("h5py.library", found[0] if found else h5py.defs.__file__)
volstream = load("volstream")
if volstream:
    say("volstream", volstream.__version__)
    say("volstream.library", volstream._core.hdf5_library_of(None))
hdf5plugin = load("hdf5plugin")
if hdf5plugin:
    say("hdf5plugin", hdf5plugin.PLUGIN_PATH)
)";

class Report {
 public:
  void good(const char* topic, const std::string& text) { line("ok", topic, text); }
  void note(const char* topic, const std::string& text, const std::string& advice) {
    line("note", topic, text);
    line("", "", advice);
  }
  void problem(const char* topic, const std::string& text, const std::string& fix) {
    ++problems_;
    line("PROBLEM", topic, text);
    line("", "", "Fix: " + fix);
  }
  [[nodiscard]] unsigned problems() const { return problems_; }

 private:
  static void line(const char* verdict, const char* topic, const std::string& text) {
    std::cout << std::left << std::setw(9) << verdict << std::setw(11) << topic << printable(text) << '\n';
  }

  unsigned problems_ = 0;
};

// As one word of a shell's command.
std::string shell_word(const std::string& text) {
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return word + "'";
}

bool same_file(const fs::path& one, const fs::path& other) {
  std::error_code missing;
  return fs::equivalent(one, other, missing);
}

// The libhdf5 that a loaded library uses. Empty if it uses none.
fs::path hdf5_of(void* library) {
  Dl_info info{};
  const void* symbol = ::dlsym(library, "H5open");
  return symbol != nullptr && ::dladdr(symbol, &info) != 0 ? fs::canonical(info.dli_fname) : fs::path();
}

bool is_searched(const fs::path& folder) {
  return std::ranges::any_of(hdf5_plugin_folders(),
                             [&](const auto& each) { return same_file(each, folder); });
}

std::string how_to_search(const fs::path& folder) {
  return "export HDF5_PLUGIN_PATH=" + shell_word(folder) + "${HDF5_PLUGIN_PATH:+:$HDF5_PLUGIN_PATH}";
}

void check_library(Report& report) {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  bool is_thread_safe = false;
  h5::check(H5get_libversion(&major, &minor, &release), "cannot read HDF5's version");
  h5::check(H5is_library_threadsafe(&is_thread_safe), "cannot tell whether HDF5 is thread-safe");
  const std::string text = concat(major, '.', minor, '.', release, is_thread_safe ? ", thread-safe" : "",
                                  ", in ", hdf5_of(RTLD_DEFAULT).string());
  // Since 2.0 a later minor version serves too.
  const bool is_later = major > 1 && minor > H5_VERS_MINOR;
  if (major == H5_VERS_MAJOR && (minor == H5_VERS_MINOR || is_later)) return report.good("libhdf5", text);
  report.problem("libhdf5",
                 concat(text, ", but vol-stream was built for ", H5_VERS_MAJOR, '.', H5_VERS_MINOR),
                 "take that library off LD_LIBRARY_PATH, or build vol-stream against it");
}

void check_plugin(Report& report, const std::string& connector) {
  const fs::path folder = plugin_folder();
  const bool was_searched = is_searched(folder);
  try {
    plugin_path();
    h5::check(H5PLprepend(folder.c_str()), "cannot change HDF5's plugin path");
    const hid_t loaded = H5VLregister_connector_by_name(H5VL_STREAM_NAME, H5P_DEFAULT);
    H5PLremove(0);
    if (loaded < 0) fail(Fault::kLibrary, "HDF5 cannot load the connector from ", folder.string());
  } catch (const Error& error) {
    return report.problem("plugin", error.what(),
                          "unset HDF5_PLUGIN_PRELOAD if it is set, and else install vol-stream again");
  }
  if (was_searched)
    return report.good("plugin", concat("loads from ", folder.string(), ", on HDF5's plugin path"));
  if (connector.find(H5VL_STREAM_NAME) != std::string::npos) {
    return report.problem("plugin", "HDF5_VOL_CONNECTOR names the connector, but HDF5's plugin path lacks it",
                          how_to_search(folder));
  }
  report.note("plugin", concat("loads from ", folder.string(), ", which is not on HDF5's plugin path"),
              "`h5stream run` adds it. To set HDF5_VOL_CONNECTOR yourself: " + how_to_search(folder));
}

// Adds the filter that a plugin holds, if it is one.
void check_filter_plugin(Report& report, const fs::path& file, std::map<H5Z_filter_t, std::string>& filters) {
  const std::string fix = "install a build of it for this libhdf5, or take its folder off HDF5_PLUGIN_PATH";
  void* library = ::dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) return report.problem("filters", concat("cannot load ", ::dlerror()), fix);
  const auto kind = reinterpret_cast<decltype(&H5PLget_plugin_type)>(::dlsym(library, "H5PLget_plugin_type"));
  const auto info = reinterpret_cast<decltype(&H5PLget_plugin_info)>(::dlsym(library, "H5PLget_plugin_info"));
  if (kind == nullptr || info == nullptr || kind() != H5PL_TYPE_FILTER) return;
  if (const fs::path theirs = hdf5_of(library); !theirs.empty() && !same_file(theirs, hdf5_of(RTLD_DEFAULT)))
    return report.problem("filters", concat(file.string(), " uses another libhdf5, ", theirs.string()), fix);
  const auto* filter = static_cast<const H5Z_class2_t*>(info());
  if (filter == nullptr) return;
  const std::string name = filter->name != nullptr ? filter->name : file.filename().string();
  filters.emplace(filter->id, concat(name.substr(0, name.find_first_of(";:(")), " (", filter->id, ')'));
}

void check_filters(Report& report) {
  std::map<H5Z_filter_t, std::string> filters;
  for (const auto& [id, name] :
       {std::pair(H5Z_FILTER_DEFLATE, "deflate"), std::pair(H5Z_FILTER_SHUFFLE, "shuffle"),
        std::pair(H5Z_FILTER_FLETCHER32, "fletcher32"), std::pair(H5Z_FILTER_SZIP, "szip"),
        std::pair(H5Z_FILTER_NBIT, "nbit"), std::pair(H5Z_FILTER_SCALEOFFSET, "scaleoffset")}) {
    if (H5Zfilter_avail(id) > 0) filters[id] = name;
  }
  std::string searched;
  for (const std::string& folder : hdf5_plugin_folders()) {
    searched += (searched.empty() ? "" : ":") + folder;
    if (same_file(folder, plugin_folder())) continue;
    std::error_code missing;
    for (const auto& entry : fs::directory_iterator(folder, missing)) {
      const std::string name = entry.path().filename();
      if (name.starts_with("lib") && name.find(".so") != std::string::npos)
        check_filter_plugin(report, entry.path(), filters);
    }
  }
  std::string names;
  for (const auto& [id, name] : filters) names += (names.empty() ? "" : ", ") + name;
  report.good("filters", names);
  report.good("filters", "HDF5's plugin path is " + searched);
}

// Empty if that is no Python.
std::map<std::string, std::string> ask_python(std::string python) {
  std::array<int, 2> ends{};
  checked_call([&] { return ::pipe2(ends.data(), O_CLOEXEC); }, "cannot make a pipe");
  const Fd from_python(ends[0]);
  std::string option = "-c";
  std::string probe = kPythonProbe;
  const std::array<char*, 4> arguments{python.data(), option.data(), probe.data(), nullptr};
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  pid_t child = 0;
  const int error_number =
      ::posix_spawnp(&child, python.c_str(), &actions, nullptr, arguments.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  ::close(ends[1]);
  if (error_number != 0) return {};
  std::stringstream output;
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = ::read(from_python.get(), buffer.data(), buffer.size())) > 0;)
    output.write(buffer.data(), size);
  int status = 0;
  ::waitpid(child, &status, 0);
  std::map<std::string, std::string> found;
  for (std::string entry; std::getline(output, entry, '\0');)
    found[entry.substr(0, entry.find('='))] = entry.substr(entry.find('=') + 1);
  if (!found.contains("python")) return {};
  if (status != 0) found["crashed"];
  return found;
}

void check_python(Report& report, const std::optional<std::string>& chosen) {
  const auto found = ask_python(chosen.value_or("python3"));
  if (found.empty() && chosen) fail(Fault::kArgument, "cannot run '", *chosen, "' as Python");
  if (found.empty()) return report.note("python", "there is no python3 on PATH", "Name one with --python.");
  const std::string python = shell_word(found.at("python"));
  const fs::path ours = hdf5_of(RTLD_DEFAULT);
  const std::string prefix = shell_word(ours.parent_path().parent_path());
  const std::string get_h5py =
      concat("install conda-forge's h5py beside this libhdf5, or HDF5_DIR=", prefix, ' ', python,
             " -m pip install --force-reinstall --no-deps --no-cache-dir --no-binary h5py h5py");
  const std::string get_ours =
      concat("in vol-stream's source, HDF5_ROOT=", prefix, ' ', python, " -m pip install .");
  if (found.contains("crashed"))
    return report.problem("python", found.at("python") + " died while importing h5py or volstream", get_h5py);
  report.good("python", found.at("python"));

  const auto check_package = [&](const char* name, const std::string& needed_for, const std::string& fix) {
    const auto value = [&](const char* suffix) { return found.at(concat(name, suffix)); };
    if (found.contains(concat(name, ".error")))
      return report.problem(name, "cannot be imported: " + value(".error"), fix);
    if (!found.contains(name))
      return report.note(name, "is not installed", concat("For ", needed_for, ": ", fix));
    if (same_file(value(".library"), ours)) return report.good(name, value("") + " shares this libhdf5");
    report.problem(name, concat(value(""), " uses another libhdf5, ", value(".library")), fix);
  };
  check_package("h5py", "Writer.h5 and snapshot()", get_h5py);
  check_package("volstream", "streams in Python", get_ours);
  if (found.contains("volstream") && found.at("volstream") != VOL_STREAM_VERSION)
    report.problem("volstream", "is not of this version, " VOL_STREAM_VERSION, get_ours);
  if (found.contains("hdf5plugin") && !is_searched(found.at("hdf5plugin"))) {
    report.note("filters", "hdf5plugin's filters are not on HDF5's plugin path",
                "For the viewer and relays to decode them: " + how_to_search(found.at("hdf5plugin")));
  }
}

void check_other_parts(Report& report) {
  const auto check_module = [&](const char* topic, auto load, const char* advice) {
    try {
      load();
      report.good(topic, "loads");
    } catch (const Error& error) {
      report.note(topic, error.what(), advice);
    }
  };
  check_module("tcp", net::tcp_module, "For relays, install OpenSSL, or else vol-stream again.");
  check_module("libfabric", net::fabric_module, "For ofi+ addresses, build with -DVOL_STREAM_FABRIC=ON.");
  if (fs::exists(page_folder() / "index.html")) {
    report.good("viewer", page_folder());
  } else {
    report.note("viewer", "is not in " + page_folder().string(),
                "For it, build with -DVOL_STREAM_VIEWER=ON.");
  }
  try {
    connector::Settings::resolve({.version = H5VL_STREAM_CONFIG_VERSION});
  } catch (const Error& error) {
    report.problem("settings", error.what(), "change that variable, or unset it");
  }
}

}  // namespace

int doctor(const std::optional<std::string>& python, const std::string& connector) {
  Report report;
  report.good("h5stream", VOL_STREAM_VERSION " in " + own_program().string());
  check_library(report);
  check_plugin(report, connector);
  check_python(report, python);
  check_filters(report);
  check_other_parts(report);
  std::cout << (report.problems() == 0 ? "no problems" : count_of(report.problems(), "problem")) << '\n';
  return report.problems() == 0 ? kSuccess : kFailure;
}

}  // namespace volstream::cli
// NOLINTEND(concurrency-mt-unsafe)
