// An ordinary HDF5 program, which knows nothing of vol-stream. drop_in.py runs it natively and under
// `h5stream run`. It prints the seconds of its work and of its H5Fclose, as JSON.
#include <CLI/CLI.hpp>
#include <array>
#include <chrono>
#include <format>
#include <iostream>

#include "hdf5_datasets.hpp"

namespace bench {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

struct Job {
  std::string path;
  std::size_t count = 1;
  std::size_t datasets = 1;
  std::size_t dirty = 1;
  bool swmr = false;
  bool close_idle = false;
};

// Groups that each hold a small dataset with an attribute.
void make_objects(hid_t file, const Job& job, Clock::time_point& /*start*/) {
  const std::array<double, 16> values{1, 2, 3};
  const hsize_t size = values.size();
  const Handle space(H5Screate_simple(1, &size, nullptr), "H5Screate_simple");
  const Handle scalar(H5Screate(H5S_SCALAR), "H5Screate");
  for (std::size_t index = 0; index < job.count; ++index) {
    const std::string name = std::format("scan{}", index);
    const Handle group(H5Gcreate2(file, name.c_str(), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT), "H5Gcreate2");
    const Handle dataset(H5Dcreate2(group.get(), "data", H5T_NATIVE_DOUBLE, space.get(), H5P_DEFAULT,
                                    H5P_DEFAULT, H5P_DEFAULT),
                         "H5Dcreate2");
    check(H5Dwrite(dataset.get(), H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()),
          "H5Dwrite");
    const Handle attribute(
        H5Acreate2(dataset.get(), "gain", H5T_NATIVE_DOUBLE, scalar.get(), H5P_DEFAULT, H5P_DEFAULT),
        "H5Acreate2");
    check(H5Awrite(attribute.get(), H5T_NATIVE_DOUBLE, values.data()), "H5Awrite");
  }
}

void append_frames(hid_t file, const Job& job, Clock::time_point& start) {
  const auto before = Clock::now();
  const Workload frames{.variables = 1, .variable_bytes = 4 << 20, .appended = true};
  Source source(frames);
  start += Clock::now() - before;
  Datasets datasets(file, frames);
  for (std::size_t frame = 0; frame < job.count; ++frame) datasets.write(source.make(frame));
}

// Appends a value to some of the datasets and flushes, `count` times. Only that is timed.
void flush_appends(hid_t file, const Job& job, Clock::time_point& start) {
  const Workload scalars{.variables = 1, .variable_bytes = sizeof(float), .appended = true};
  const Handle group(H5Gcreate2(file, "idle", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT), "H5Gcreate2");
  std::vector<Handle> idle;
  for (std::size_t index = job.dirty; index < job.datasets; ++index) {
    Handle dataset = create_appended(group.get(), scalars, std::to_string(index));
    if (!job.close_idle) idle.push_back(std::move(dataset));
  }
  Datasets dirty(file, {.variables = job.dirty, .variable_bytes = sizeof(float), .appended = true});
  if (job.swmr) check(H5Fstart_swmr_write(file), "H5Fstart_swmr_write");
  const std::vector<float> values(job.dirty, 1);
  constexpr std::size_t kUntimed = 2;
  for (std::size_t step = 0; step < kUntimed + job.count; ++step) {
    if (step == kUntimed) start = Clock::now();
    dirty.write(values);
    // SWMR has the choice, and flushing one dataset is its cheaper way.
    check(job.swmr && job.dirty == 1 ? H5Dflush(dirty.first()) : H5Fflush(file, H5F_SCOPE_LOCAL), "a flush");
  }
  const auto end = Clock::now();
  idle.clear();
  dirty.close();
  start += Clock::now() - end;
}

// Opens the file, appends a value and closes it, `count` times. Prints the seconds of the first and last
// tenths.
int reopen_and_append(const Job& job) {
  const Workload scalars{.variables = 1, .variable_bytes = sizeof(float), .appended = true};
  {
    const Handle file(H5Fcreate(job.path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT), "H5Fcreate");
    create_appended(file.get(), scalars, "x");
  }
  std::vector<Clock::time_point> times{Clock::now()};
  for (hsize_t rows = 1; rows <= job.count; ++rows) {
    Handle file(H5Fopen(job.path.c_str(), H5F_ACC_RDWR, H5P_DEFAULT), "H5Fopen");
    {
      const Handle dataset(H5Dopen2(file.get(), "x", H5P_DEFAULT), "H5Dopen2");
      const std::array<hsize_t, 2> dims{rows, 1};
      const std::array<hsize_t, 2> last{rows - 1, 0};
      check(H5Dset_extent(dataset.get(), dims.data()), "H5Dset_extent");
      const Handle row(H5Dget_space(dataset.get()), "H5Dget_space");
      check(H5Sselect_elements(row.get(), H5S_SELECT_SET, 1, last.data()), "H5Sselect_elements");
      const auto value = float(rows);
      check(H5Dwrite(dataset.get(), H5T_NATIVE_FLOAT, H5S_BLOCK, row.get(), H5P_DEFAULT, &value), "H5Dwrite");
    }
    check(H5Fclose(file.release()), "H5Fclose");
    times.push_back(Clock::now());
  }
  const std::size_t tenth = job.count / 10;
  std::cout << std::format(R"({{"work_s":{},"close_s":0,"first_s":{},"last_s":{}}})",
                           Seconds(times.back() - times.front()).count(),
                           Seconds(times[tenth] - times.front()).count(),
                           Seconds(times.back() - times[job.count - tenth]).count())
            << '\n';
  return 0;
}

int run(int argc, char** argv) {
  const std::map<std::string, void (*)(hid_t, const Job&, Clock::time_point&)> kinds = {
      {"objects", make_objects}, {"frames", append_frames}, {"flushes", flush_appends}};
  std::string kind;
  Job job;
  CLI::App app("An HDF5 program that does not use vol-stream");
  app.add_option("kind", kind)->required()->check(CLI::IsMember(kinds) | CLI::IsMember({"reopens"}));
  app.add_option("path", job.path)->required();
  app.add_option("count", job.count, "Of objects, frames, flushes or opens")->required();
  app.add_option("--datasets", job.datasets, "How many the file has");
  app.add_option("--dirty", job.dirty, "How many of them change before each flush");
  app.add_flag("--close-idle", job.close_idle, "Close the others");
  app.add_flag("--swmr", job.swmr);
  CLI11_PARSE(app, argc, argv);
  if (kind == "reopens") return reopen_and_append(job);

  const Handle access(H5Pcreate(H5P_FILE_ACCESS), "H5Pcreate");
  if (kind == "flushes")
    check(H5Pset_libver_bounds(access.get(), H5F_LIBVER_LATEST, H5F_LIBVER_LATEST), "H5Pset_libver_bounds");
  auto start = Clock::now();  // the work moves it past what is not to be timed
  Handle file(H5Fcreate(job.path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access.get()), "H5Fcreate");
  kinds.at(kind)(file.get(), job, start);
  const auto worked = Clock::now();
  check(H5Fclose(file.release()), "H5Fclose");
  std::cout << std::format(R"({{"work_s":{},"close_s":{}}})", Seconds(worked - start).count(),
                           Seconds(Clock::now() - worked).count())
            << '\n';
  return 0;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    return bench::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "vol_stream_bench_plain: " << error.what() << '\n';
    return 1;
  }
}
