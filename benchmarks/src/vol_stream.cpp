// vol-stream, through its public C calls only.
#include <H5VLstream.h>

#include <format>
#include <fstream>
#include <iomanip>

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
        datasets_(file_.get(), run.workload) {
    if (const std::uint64_t limit = run.number("queue_limit", 0); limit > 0) {
      check(H5Fset_stream_queue_policy(file_.get(), H5VL_STREAM_QUEUE_BLOCK, limit),
            "H5Fset_stream_queue_policy");
    }
    announce(run.folder / "created");
    if (run.readers > 0)
      check(H5Fwait_subscribers(file_.get(), run.readers, kNoTimeout), "H5Fwait_subscribers");
  }

  void write(std::span<const float> step) override {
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
};

class StreamReader final : public Reader {
 public:
  StreamReader(const Run& run, bool relayed)
      : file_(open_stream(run, relayed)), acknowledge_(run.number("queue_limit", 0) > 0) {
    std::vector<std::string> names(run.workload.variables);
    std::vector<const char*> paths(names.size());
    for (std::size_t v = 0; v < names.size(); ++v) {
      names[v] = variable_name(v);
      paths[v] = names[v].c_str();
    }
    const Handle part = selection_of(run);
    const std::vector<hid_t> spaces(paths.size(), run.share > 1 ? part.get() : H5S_ALL);
    check(H5Fsubscribe(file_.get(), paths.size(), paths.data(), spaces.data(), nullptr), "H5Fsubscribe");
  }

  const Blocks& acquire() override {
    check(H5Facquire_step(file_.get(), kNoTimeout, &step_), "H5Facquire_step");
    if (step_->missed > 0) {
      throw std::runtime_error(std::format("{} steps were lost before step {}", step_->missed, step_->step));
    }
    blocks_.resize(step_->n_blocks);
    for (std::size_t i = 0; i < blocks_.size(); ++i) {
      const H5F_stream_block_t& block = step_->blocks[i];
      blocks_[i] = {static_cast<const float*>(block.data), block.size / sizeof(float)};
    }
    return blocks_;
  }

  void release() override {
    const std::uint64_t number = step_->step;
    check(H5Frelease_step(step_), "H5Frelease_step");
    if (acknowledge_) check(H5Fack_stream_step(file_.get(), number), "H5Fack_stream_step");
  }

 private:
  Handle file_;
  bool acknowledge_;
  const H5F_stream_step_t* step_ = nullptr;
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
