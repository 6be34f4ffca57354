// Prints the sum of "/field" at each step of run.h5, live or finished.
#include <iostream>
#include <numeric>
#include <volstream.hpp>

int main() try {
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  H5Pset_fapl_stream(access, nullptr);
  const hid_t file = H5Fopen("run.h5", H5F_ACC_RDONLY, access);
  volstream::subscribe(file, {"/field"});

  for (const volstream::Step& step : volstream::Steps(file)) {
    const std::span<const double> field = step["/field"].as<double>();  // no copy
    std::cout << "step " << step.number() << ": " << std::reduce(field.begin(), field.end()) << '\n';
  }
  H5Pclose(access);
  return H5Fclose(file) < 0 ? 1 : 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
