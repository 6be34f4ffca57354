// Where the other parts of this installation are. It may have been moved since it was made.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace volstream::cli {

std::filesystem::path own_program();
std::filesystem::path plugin_folder();
std::filesystem::path page_folder();

// Where HDF5 looks for plugins, in order.
std::vector<std::string> hdf5_plugin_folders();
// Ours and then those, so that a program still finds its filters. Throws if HDF5 could not load ours.
std::string plugin_path();

}  // namespace volstream::cli
