// Writers that are MPI jobs, each with one serial reader. A dataset has a block for each rank, and each block
// is one of the workload's variables. Settings: ranks=N, and those of the serial transports.
#include <H5VLstream.h>
#include <adios2.h>

#include <format>

#include "hdf5_handle.hpp"
#include "mpi_counts.hpp"
#include "rendezvous.hpp"
#include "transport.hpp"

namespace bench {
namespace {

struct Division {
  explicit Division(const Run& run)
      : ranks(run.number("ranks", 1)),
        datasets(run.workload.variables / ranks),
        elements(run.workload.variable_elements()) {}

  std::size_t ranks;
  std::size_t datasets;
  std::size_t elements;  // of a block
};

class Rank : public Writer {
 public:
  explicit Rank(const Run& run) : division_(run) {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  }
  ~Rank() override { MPI_Finalize(); }

  bool reports() const override { return rank_ == 0; }
  std::string counts() const override {
    return std::format(R"("calls":{},"bytes":{},)", mpi_counts().calls, mpi_counts().bytes);
  }

 protected:
  const float* block_of(std::span<const float> step, std::size_t dataset) const {
    return &step[(dataset * division_.ranks + std::size_t(rank_)) * division_.elements];
  }

  Division division_;
  int rank_ = 0;
};

Handle stream_list(const Run& run, H5VL_stream_store_t store) {
  H5VL_stream_config_t config;
  check(H5VL_stream_config_init(&config), "H5VL_stream_config_init");
  config.store = store;
  config.spill_dir = run.folder.c_str();
  Handle access(H5Pcreate(H5P_FILE_ACCESS), "H5Pcreate");
  check(H5Pset_fapl_stream(access.get(), &config), "H5Pset_fapl_stream");
  return access;
}

// With no store it is native, and flushes every step.
class Hdf5Rank final : public Rank {
 public:
  Hdf5Rank(const Run& run, std::optional<H5VL_stream_store_t> store)
      : Rank(run), steps_(store.has_value()), appends_(run.workload.appended), file_(create(run, store)) {
    const Handle creation(H5Pcreate(H5P_DATASET_CREATE), "H5Pcreate");
    check(H5Pset_fill_time(creation.get(), H5D_FILL_TIME_NEVER), "H5Pset_fill_time");
    if (appends_) check(H5Pset_chunk(creation.get(), 3, count().data()), "H5Pset_chunk");
    const Shape dims = shape(appends_ ? 0 : 1);
    const Handle space(H5Screate_simple(3, dims.data(), shape(appends_ ? H5S_UNLIMITED : 1).data()),
                       "H5Screate_simple");
    for (std::size_t index = 0; index < division_.datasets; ++index) {
      datasets_.emplace_back(H5Dcreate2(file_.get(), variable_name(index).c_str(), H5T_NATIVE_FLOAT,
                                        space.get(), H5P_DEFAULT, creation.get(), H5P_DEFAULT),
                             "H5Dcreate2");
    }
    check(H5Fflush(file_.get(), H5F_SCOPE_LOCAL), "H5Fflush");
    if (const std::uint64_t limit = run.number("queue_limit", 0); limit > 0)
      check(H5Fset_stream_queue_policy(file_.get(), H5VL_STREAM_QUEUE_BLOCK, limit),
            "H5Fset_stream_queue_policy");
    if (rank_ == 0) announce(run.folder / "created");
    if (run.readers > 0)
      check(H5Fwait_subscribers(file_.get(), run.readers, UINT64_MAX), "H5Fwait_subscribers");
    mpi_counts() = {};
  }

  void write(std::span<const float> step) override {
    if (steps_) check(H5Fbegin_step(file_.get(), 0, nullptr, 0), "H5Fbegin_step");
    if (appends_ || rows_ == 0) {
      const Shape start{rows_++, hsize_t(rank_), 0};
      check(H5Sset_extent_simple(file_space_.get(), 3, shape(rows_).data(), nullptr), "H5Sset_extent_simple");
      check(H5Sselect_hyperslab(file_space_.get(), H5S_SELECT_SET, start.data(), nullptr, count().data(),
                                nullptr),
            "H5Sselect_hyperslab");
    }
    for (std::size_t index = 0; index < datasets_.size(); ++index) {
      if (appends_) check(H5Dset_extent(datasets_[index].get(), shape(rows_).data()), "H5Dset_extent");
      check(H5Dwrite(datasets_[index].get(), H5T_NATIVE_FLOAT, memory_space_.get(), file_space_.get(),
                     H5P_DEFAULT, block_of(step, index)),
            "H5Dwrite");
    }
    check(steps_ ? H5Fend_step(file_.get()) : H5Fflush(file_.get(), H5F_SCOPE_LOCAL), "ending a step");
  }

  void close() override {
    datasets_.clear();
    check(H5Fclose(file_.release()), "H5Fclose");
  }

 private:
  using Shape = std::array<hsize_t, 3>;

  static Handle create(const Run& run, std::optional<H5VL_stream_store_t> store) {
    const Handle access = store ? stream_list(run, *store) : Handle(H5Pcreate(H5P_FILE_ACCESS), "H5Pcreate");
    check(H5Pset_fapl_mpio(access.get(), MPI_COMM_WORLD, MPI_INFO_NULL), "H5Pset_fapl_mpio");
    check(H5Pset_libver_bounds(access.get(), H5F_LIBVER_LATEST, H5F_LIBVER_LATEST), "H5Pset_libver_bounds");
    return {H5Fcreate((run.folder / "run.h5").c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access.get()),
            "H5Fcreate"};
  }

  Shape shape(hsize_t rows) const { return {rows, division_.ranks, division_.elements}; }
  Shape count() const { return {1, 1, division_.elements}; }

  bool steps_;
  bool appends_;
  Handle file_;
  std::vector<Handle> datasets_;
  Handle memory_space_{H5Screate_simple(3, count().data(), nullptr), "H5Screate_simple"};
  Handle file_space_{H5Scopy(memory_space_.get()), "H5Scopy"};
  hsize_t rows_ = 0;
};

class BlockReader final : public Reader {
 public:
  explicit BlockReader(const Run& run)
      : division_(run),
        file_(H5Fopen((run.folder / "run.h5").c_str(), H5F_ACC_RDONLY,
                      stream_list(run, H5VL_STREAM_STORE_DEFAULT).get()),
              "H5Fopen"),
        acknowledges_(run.number("queue_limit", 0) > 0),
        blocks_(run.workload.variables) {
    std::vector<std::string> names(division_.datasets);
    std::vector<const char*> paths(names.size());
    for (std::size_t index = 0; index < names.size(); ++index)
      paths[index] = (names[index] = variable_name(index)).c_str();
    check(H5Fsubscribe(file_.get(), paths.size(), paths.data(), nullptr, nullptr), "H5Fsubscribe");
  }

  // Each rank's blocks come in the order in which it wrote them.
  const Blocks& acquire() override {
    check(H5Facquire_step(file_.get(), UINT64_MAX, &step_), "H5Facquire_step");
    if (step_->missed > 0 || step_->n_blocks != blocks_.size())
      throw std::runtime_error("a step or a block was lost");
    seen_.assign(division_.ranks, 0);
    for (const H5F_stream_block_t& block : std::span(step_->blocks, step_->n_blocks)) {
      const std::size_t rank = block.start[1];
      blocks_.at(seen_.at(rank)++ * division_.ranks + rank) = {static_cast<const float*>(block.data),
                                                               block.size / sizeof(float)};
    }
    return blocks_;
  }

  void release() override {
    const std::uint64_t number = step_->step;
    check(H5Frelease_step(step_), "H5Frelease_step");
    if (acknowledges_) check(H5Fack_stream_step(file_.get(), number), "H5Fack_stream_step");
  }

 private:
  Division division_;
  Handle file_;
  bool acknowledges_;
  const H5F_stream_step_t* step_ = nullptr;
  Blocks blocks_;
  std::vector<std::size_t> seen_;
};

adios2::IO sst_io(adios2::ADIOS& adios, const Run& run) {
  adios2::IO io = adios.DeclareIO("bench");
  io.SetEngine("SST");
  io.SetParameters({{"StatsLevel", "0"}, {"NetworkInterface", "lo"}, {"DataTransport", "WAN"}});
  for (const auto& [key, value] : run.settings) {
    if (key != "lock" && key != "ranks") io.SetParameter(key, value);
  }
  return io;
}

class SstRank final : public Rank {
 public:
  explicit SstRank(const Run& run)
      : Rank(run),
        io_(sst_io(adios_, run)),
        engine_(io_.Open(run.folder / "run.bp", adios2::Mode::Write)),
        locks_(run.number("lock", 0) != 0) {
    const std::size_t elements = division_.elements;
    for (std::size_t index = 0; index < division_.datasets; ++index) {
      variables_.push_back(io_.DefineVariable<float>(variable_name(index), {division_.ranks * elements},
                                                     {std::size_t(rank_) * elements}, {elements},
                                                     adios2::ConstantDims));
    }
  }

  void write(std::span<const float> step) override {
    engine_.BeginStep();
    for (std::size_t index = 0; index < variables_.size(); ++index)
      engine_.Put(variables_[index], block_of(step, index));
    if (std::exchange(locks_, false)) engine_.LockWriterDefinitions();
    engine_.EndStep();
  }

  void close() override { engine_.Close(); }

 private:
  adios2::ADIOS adios_{MPI_COMM_WORLD};
  adios2::IO io_;
  adios2::Engine engine_;
  bool locks_;
  std::vector<adios2::Variable<float>> variables_;
};

class SstReader final : public Reader {
 public:
  explicit SstReader(const Run& run)
      : division_(run),
        io_(sst_io(adios_, run)),
        engine_(io_.Open(run.folder / "run.bp", adios2::Mode::Read)),
        locks_(run.number("lock", 0) != 0),
        buffer_(run.workload.step_elements()) {
    point_at(blocks_, run.workload, buffer_.data());
    for (std::size_t index = 0; index < division_.datasets; ++index) names_.push_back(variable_name(index));
  }

  const Blocks& acquire() override {
    if (engine_.BeginStep() != adios2::StepStatus::OK) throw std::runtime_error("ADIOS2 has no next step");
    for (std::size_t index = 0; index < names_.size(); ++index)
      engine_.Get(io_.InquireVariable<float>(names_[index]),
                  &buffer_[index * division_.ranks * division_.elements]);
    if (std::exchange(locks_, false)) engine_.LockReaderSelections();
    engine_.EndStep();
    return blocks_;
  }

  void close() override { engine_.Close(); }

 private:
  Division division_;
  adios2::ADIOS adios_;
  adios2::IO io_;
  adios2::Engine engine_;
  bool locks_;
  std::vector<float> buffer_;
  std::vector<std::string> names_;
  Blocks blocks_;
};

template <class Kind, auto... kArguments>
std::unique_ptr<Writer> open_rank(const Run& run) {
  return std::make_unique<Kind>(run, kArguments...);
}

std::unique_ptr<Reader> open_block_reader(const Run& run) {
  await(run.folder / "created");
  return std::make_unique<BlockReader>(run);
}

std::unique_ptr<Reader> open_ranks_sst_reader(const Run& run) {
  await(run.folder / "run.bp.sst");
  return std::make_unique<SstReader>(run);
}

}  // namespace

std::map<std::string, Transport> list_transports() {
  return {{"stream", {open_rank<Hdf5Rank, H5VL_STREAM_STORE_NONE>, open_block_reader}},
          {"file", {open_rank<Hdf5Rank, H5VL_STREAM_STORE_FILE>, open_block_reader}},
          {"native", {open_rank<Hdf5Rank, std::nullopt>, nullptr}},
          {"sst", {open_rank<SstRank>, open_ranks_sst_reader}}};
}

}  // namespace bench
