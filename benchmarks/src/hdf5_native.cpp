// Stock HDF5, flushing every step: alone, or as SWMR with a reader that spins.
#include <thread>

#include "hdf5_datasets.hpp"
#include "rendezvous.hpp"
#include "transport.hpp"

namespace bench {
namespace {

Handle create_file(const Run& run) {
  const Handle fapl(H5Pcreate(H5P_FILE_ACCESS), "H5Pcreate");
  check(H5Pset_libver_bounds(fapl.get(), H5F_LIBVER_LATEST, H5F_LIBVER_LATEST), "H5Pset_libver_bounds");
  return {H5Fcreate((run.folder / "run.h5").c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, fapl.get()), "H5Fcreate"};
}

Handle open_file(const Run& run) {
  await(run.folder / "swmr");
  return {H5Fopen((run.folder / "run.h5").c_str(), H5F_ACC_RDONLY | H5F_ACC_SWMR_READ, H5P_DEFAULT),
          "H5Fopen"};
}

class NativeWriter final : public Writer {
 public:
  NativeWriter(const Run& run, const Workload& workload)
      : file_(create_file(run)), datasets_(file_.get(), workload) {}

  void start_swmr() { check(H5Fstart_swmr_write(file_.get()), "H5Fstart_swmr_write"); }

  void write(std::span<const float> step) override {
    datasets_.write(step);
    check(H5Fflush(file_.get(), H5F_SCOPE_LOCAL), "H5Fflush");  // no dearer than H5Dflush on each dataset
  }

  void close() override {
    datasets_.close();
    check(H5Fclose(file_.release()), "H5Fclose");
  }

 private:
  Handle file_;
  Datasets datasets_;
};

class SwmrReader final : public Reader {
 public:
  explicit SwmrReader(const Run& run)
      : elements_(run.workload.variable_elements()),
        yields_(run.readers > 1),
        file_(open_file(run)),
        type_(stored_type(run.workload)),
        row_(run.workload),
        buffer_(run.workload.step_elements()) {
    point_at(blocks_, run.workload, buffer_.data());
    const Handle dapl = appended_access_list(run.workload);
    for (std::size_t v = 0; v < run.workload.variables; ++v) {
      variables_.push_back({Handle(H5Dopen2(file_.get(), variable_name(v).c_str(), dapl.get()), "H5Dopen2")});
    }
  }

  // A refresh is dear, so a dataset gets one only when its known rows have all been read.
  const Blocks& acquire() override {
    float* data = buffer_.data();
    hsize_t selected_rows = 0;
    for (Variable& variable : variables_) {
      while (variable.rows <= step_) {
        check(H5Drefresh(variable.dataset.get()), "H5Drefresh");
        variable.rows = row_.rows_of(variable.dataset.get());
        if (yields_ && variable.rows <= step_) std::this_thread::yield();
      }
      if (std::exchange(selected_rows, variable.rows) != variable.rows) row_.select(step_, variable.rows);
      check(H5Dread(variable.dataset.get(), type_.get(), row_.memory_space(), row_.file_space(), H5P_DEFAULT,
                    data),
            "H5Dread");
      data += elements_;
    }
    ++step_;
    return blocks_;
  }

 private:
  struct Variable {
    Handle dataset;
    hsize_t rows = 0;
  };

  std::size_t elements_;
  bool yields_;  // since several that spin would keep the writer from its core
  Handle file_;
  Handle type_;
  std::vector<Variable> variables_;
  Row row_;
  std::vector<float> buffer_;
  Blocks blocks_;
  hsize_t step_ = 0;
};

}  // namespace

std::unique_ptr<Writer> open_native_writer(const Run& run) {
  return std::make_unique<NativeWriter>(run, run.workload);
}

std::unique_ptr<Writer> open_swmr_writer(const Run& run) {
  Workload workload = run.workload;
  workload.appended = true;  // a reader would miss steps that were rewritten in place
  auto writer = std::make_unique<NativeWriter>(run, workload);
  writer->start_swmr();
  announce(run.folder / "swmr");
  return writer;
}

std::unique_ptr<Reader> open_swmr_reader(const Run& run) { return std::make_unique<SwmrReader>(run); }

}  // namespace bench
