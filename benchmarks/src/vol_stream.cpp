// vol-stream, through its public headers only.
#include <algorithm>
#include <format>
#include <fstream>
#include <iomanip>
#include <volstream.hpp>

#include "hdf5_datasets.hpp"
#include "rendezvous.hpp"
#include "transport.hpp"

namespace bench {
namespace {

constexpr std::uint64_t kNoTimeout = UINT64_MAX;

Handle access_list(const Run& run, H5VL_stream_store_t store) {
  H5VL_stream_config_t config;
  check(H5VL_stream_config_init(&config), "H5VL_stream_config_init");
  config.store = store;
  config.arena_bytes = run.number("arena_bytes", 0);
  if (store == H5VL_STREAM_STORE_NONE) config.spill_dir = run.folder.c_str();
  if (run.settings.contains("na")) config.na = run.settings.at("na").c_str();
  Handle fapl(H5Pcreate(H5P_FILE_ACCESS), "H5Pcreate");
  check(H5Pset_fapl_stream(fapl.get(), &config), "H5Pset_fapl_stream");
  if (run.number("latest", 0) != 0)
    check(H5Pset_libver_bounds(fapl.get(), H5F_LIBVER_LATEST, H5F_LIBVER_LATEST), "H5Pset_libver_bounds");
  return fapl;
}

std::string relay_address(const Run& run) {
  std::ifstream announcement(run.folder / "run.h5.vsgroup");
  for (std::string key, value; announcement >> key >> std::quoted(value);) {
    if (key == "relay") return value;
  }
  throw std::runtime_error("the writer has no relay");
}

// The wanted part of every row.
Handle selection_of(const Run& run) {
  const int rank = run.workload.appended ? 2 : 1;
  const std::array<hsize_t, 2> start{};
  const std::array<hsize_t, 2> dims{1, run.workload.variable_elements()};
  const std::array<hsize_t, 2> count{H5S_UNLIMITED, run.wanted().variable_elements()};
  Handle space(H5Screate_simple(rank, &dims.at(2 - rank), nullptr), "H5Screate_simple");
  check(H5Sselect_hyperslab(space.get(), H5S_SELECT_SET, start.data(), nullptr, &count.at(2 - rank), nullptr),
        "H5Sselect_hyperslab");
  return space;
}

Handle open_stream(const Run& run, bool relayed) {
  await(run.folder / "created");
  const std::string name = relayed ? relay_address(run) : (run.folder / "run.h5").string();
  return {H5Fopen(name.c_str(), H5F_ACC_RDONLY, access_list(run, H5VL_STREAM_STORE_DEFAULT).get()),
          "H5Fopen"};
}

class StreamWriter final : public Writer {
 public:
  StreamWriter(const Run& run, H5VL_stream_store_t store)
      : file_(H5Fcreate((run.folder / "run.h5").c_str(), H5F_ACC_TRUNC, H5P_DEFAULT,
                        access_list(run, store).get()),
              "H5Fcreate"),
        datasets_(file_.get(), run.workload),
        in_cpp_(run.number("cpp", 0) != 0) {
    if (const std::uint64_t limit = run.number("queue_limit", 0); limit > 0) {
      check(H5Fset_stream_queue_policy(file_.get(), H5VL_STREAM_QUEUE_BLOCK, limit),
            "H5Fset_stream_queue_policy");
    }
    announce(run.folder / "created");
    if (run.readers > 0)
      check(H5Fwait_subscribers(file_.get(), run.readers, kNoTimeout), "H5Fwait_subscribers");
  }

  void write(std::span<const float> step) override {
    if (in_cpp_) {
      volstream::StepGuard guard(file_.get());
      datasets_.write(step);
      return guard.commit();
    }
    check(H5Fbegin_step(file_.get(), 0, nullptr, 0), "H5Fbegin_step");
    datasets_.write(step);
    check(H5Fend_step(file_.get()), "H5Fend_step");
  }

  void close() override {
    datasets_.close();
    check(H5Fclose(file_.release()), "H5Fclose");
  }

 private:
  Handle file_;
  Datasets datasets_;
  bool in_cpp_;
};

// The C calls have no globs, so the path in every step's group is named ahead.
std::vector<std::string> paths_of(const Run& run) {
  const bool has_groups = run.workload.form == Form::kGroups;
  std::vector<std::string> paths;
  for (std::uint64_t step = 0; step < (has_groups ? run.steps : 1); ++step) {
    for (std::size_t v = 0; v < run.workload.variables; ++v)
      paths.push_back((has_groups ? group_name(step) : "") + variable_name(v));
  }
  return paths;
}

class StreamReader final : public Reader {
 public:
  StreamReader(const Run& run, bool relayed)
      : file_(open_stream(run, relayed)),
        acknowledge_(run.number("queue_limit", 0) > 0),
        in_cpp_(run.number("cpp", 0) != 0),
        parsed_(run.workload.form == Form::kStrings ? run.workload.step_elements() : 0) {
    const std::vector<std::string> names = paths_of(run);
    std::vector<const char*> paths(names.size());
    std::ranges::transform(names, paths.begin(), &std::string::c_str);
    const Handle part = selection_of(run);
    const std::vector<hid_t> spaces(paths.size(), run.share > 1 ? part.get() : H5S_ALL);
    check(H5Fsubscribe(file_.get(), paths.size(), paths.data(), spaces.data(), nullptr), "H5Fsubscribe");
  }

  const Blocks& acquire() override {
    blocks_.clear();
    if (in_cpp_) {
      owned_ = volstream::acquire(file_.get());
      take_heading(owned_.value().number(), owned_->missed());
      for (const volstream::Block& block : owned_->blocks())
        take_block(block.bytes().data(), block.bytes().size());
    } else {
      check(H5Facquire_step(file_.get(), kNoTimeout, &step_), "H5Facquire_step");
      take_heading(step_->step, step_->missed);
      for (const auto& block : std::span(step_->blocks, step_->n_blocks)) take_block(block.data, block.size);
    }
    return blocks_;
  }

  void release() override {
    owned_.reset();
    if (!in_cpp_) check(H5Frelease_step(step_), "H5Frelease_step");
    if (acknowledge_) check(H5Fack_stream_step(file_.get(), number_), "H5Fack_stream_step");
  }

 private:
  void take_heading(std::uint64_t number, std::uint64_t missed) {
    if (missed > 0)
      throw std::runtime_error(std::format("{} steps were lost before step {}", missed, number));
    number_ = number;
  }

  void take_block(const void* data, std::size_t size) {
    if (parsed_.empty() || size != parsed_.size() * sizeof(char*)) {
      blocks_.emplace_back(static_cast<const float*>(data), size / sizeof(float));
    } else {
      parse_strings(static_cast<const char* const*>(data), parsed_);
      blocks_.emplace_back(parsed_);
    }
  }

  Handle file_;
  bool acknowledge_;
  bool in_cpp_;
  std::vector<float> parsed_;  // from strings
  const H5F_stream_step_t* step_ = nullptr;
  std::optional<volstream::Step> owned_;
  std::uint64_t number_ = 0;
  Blocks blocks_;
};

}  // namespace

std::unique_ptr<Writer> open_stream_only_writer(const Run& run) {
  return std::make_unique<StreamWriter>(run, H5VL_STREAM_STORE_NONE);
}

std::unique_ptr<Writer> open_file_kept_writer(const Run& run) {
  return std::make_unique<StreamWriter>(run, H5VL_STREAM_STORE_FILE);
}

std::unique_ptr<Reader> open_vol_stream_reader(const Run& run) {
  return std::make_unique<StreamReader>(run, false);
}

std::unique_ptr<Reader> open_relayed_reader(const Run& run) {
  return std::make_unique<StreamReader>(run, true);
}

}  // namespace bench
