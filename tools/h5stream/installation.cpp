#include "installation.hpp"

#include "hdf5/handle.hpp"

namespace volstream::cli {

namespace fs = std::filesystem;

fs::path own_program() { return fs::read_symlink("/proc/self/exe"); }
fs::path plugin_folder() { return (own_program().parent_path() / PLUGIN_FROM_PROGRAM).lexically_normal(); }
fs::path page_folder() { return (own_program().parent_path() / PAGE_FROM_PROGRAM).lexically_normal(); }

std::vector<std::string> hdf5_plugin_folders() {
  constexpr const char* kReading = "cannot read HDF5's plugin path";
  unsigned count = 0;
  h5::check(H5PLsize(&count), kReading);
  std::vector<std::string> folders;
  for (unsigned index = 0; index < count; ++index) {
    std::string folder(std::size_t(h5::check(H5PLget(index, nullptr, 0), kReading)), '\0');
    H5PLget(index, folder.data(), folder.size() + 1);
    folders.push_back(folder.substr(0, folder.find('\0')));
  }
  return folders;
}

std::string plugin_path() {
  std::string path = plugin_folder();
  if (!fs::exists(path))
    fail(Fault::kNotFound, "the connector's plugin is not in '", path, "'; install vol-stream again");
  if (path.find(':') != std::string::npos)
    fail(Fault::kUnsupported, "HDF5 cannot load a plugin from '", path, "', since that has a colon in it");
  unsigned kinds = 0;
  h5::check(H5PLget_loading_state(&kinds), "cannot tell whether HDF5 loads plugins");
  if ((kinds & H5PL_VOL_PLUGIN) == 0)
    fail(Fault::kArgument, "HDF5_PLUGIN_PRELOAD turns plugins off, and the connector is one; unset it");
  for (const std::string& folder : hdf5_plugin_folders()) path += ':' + folder;
  return path;
}

}  // namespace volstream::cli
