// Heat spreading from a source that wanders over a plate. Each step rewrites "/temperature" and appends to
// "/mean".
//
//   heat_simulation FILE [STEPS]
#include <array>
#include <cmath>
#include <iostream>
#include <numeric>
#include <volstream.hpp>

namespace {

constexpr std::size_t kSide = 256;
constexpr std::uint64_t kIterationsPerStep = 40;
constexpr std::uint64_t kSubscriberTimeoutMs = 60'000;

class Plate {
 public:
  void iterate() {
    const double time = 0.0007 * double(iterations_++);
    const auto source_row = std::size_t(kSide * (0.5 + 0.35 * std::sin(2 * time)));
    const auto source_column = std::size_t(kSide * (0.5 + 0.35 * std::cos(3 * time)));
    now_[source_row * kSide + source_column] += 100;
    for (std::size_t row = 1; row + 1 < kSide; ++row) {
      for (std::size_t at = row * kSide + 1; at + 1 < (row + 1) * kSide; ++at) {
        next_[at] =
            0.8F * now_[at] + 0.05F * (now_[at - 1] + now_[at + 1] + now_[at - kSide] + now_[at + kSide]);
      }
    }
    now_.swap(next_);
  }

  [[nodiscard]] const float* temperature() const { return now_.data(); }
  [[nodiscard]] double mean() const {
    return std::accumulate(now_.begin(), now_.end(), 0.0) / double(now_.size());
  }
  [[nodiscard]] std::uint64_t iterations() const { return iterations_; }

 private:
  std::vector<float> now_ = std::vector<float>(kSide * kSide, 1);
  std::vector<float> next_ = now_;
  std::uint64_t iterations_ = 0;
};

// HDF5 has already printed the cause.
template <class Result>
Result check(Result result) {
  if (result < 0) throw std::runtime_error("an HDF5 call failed");
  return result;
}

hid_t create_dataset(hid_t file, const char* name, hid_t type, hid_t space, hid_t creation) {
  const hid_t dataset = check(H5Dcreate2(file, name, type, space, H5P_DEFAULT, creation, H5P_DEFAULT));
  H5Sclose(space);
  return dataset;
}

void append(hid_t series, hsize_t index, double value) {
  const hsize_t length = index + 1;
  check(H5Dset_extent(series, &length));
  const hid_t space = check(H5Dget_space(series));
  check(H5Sselect_elements(space, H5S_SELECT_SET, 1, &index));
  check(H5Dwrite(series, H5T_NATIVE_DOUBLE, H5S_BLOCK, space, H5P_DEFAULT, &value));
  H5Sclose(space);
}

void simulate(hid_t file, hsize_t steps) {
  const std::array<hsize_t, 2> shape{kSide, kSide};
  const hid_t temperature = create_dataset(file, "temperature", H5T_NATIVE_FLOAT,
                                           H5Screate_simple(2, shape.data(), nullptr), H5P_DEFAULT);
  const hsize_t empty = 0;
  const hsize_t unlimited = H5S_UNLIMITED;
  const hsize_t chunk = 512;
  const hid_t chunked = H5Pcreate(H5P_DATASET_CREATE);
  check(H5Pset_chunk(chunked, 1, &chunk));
  const hid_t mean =
      create_dataset(file, "mean", H5T_NATIVE_DOUBLE, H5Screate_simple(1, &empty, &unlimited), chunked);
  H5Pclose(chunked);

  if (H5Fwait_subscribers(file, 1, kSubscriberTimeoutMs) < 0)
    std::cerr << "nobody has subscribed; going on\n";
  Plate plate;
  for (hsize_t index = 0; index < steps; ++index) {
    for (std::uint64_t iteration = 0; iteration < kIterationsPerStep; ++iteration) plate.iterate();
    volstream::StepGuard step(file, {plate.iterations()});
    check(H5Dwrite(temperature, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, plate.temperature()));
    append(mean, index, plate.mean());
    step.commit();
  }
  H5Dclose(temperature);
  H5Dclose(mean);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2 || argc > 3) throw std::runtime_error("usage: heat_simulation FILE [STEPS]");
  const hsize_t steps = argc == 3 ? std::stoull(argv[2]) : 200;
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  check(H5Pset_fapl_stream(access, nullptr));
  const hid_t file = check(H5Fcreate(argv[1], H5F_ACC_TRUNC, H5P_DEFAULT, access));
  H5Pclose(access);
  simulate(file, steps);
  check(H5Fclose(file));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "heat_simulation: " << error.what() << '\n';
  return 1;
}
