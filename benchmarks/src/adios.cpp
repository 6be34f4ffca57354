// ADIOS2: the SST engine over loopback sockets, and the BP5 file engine with a live reader.
//
// ADIOS2 keeps every step apart, so appending and rewriting are the same to it, and every
// workload is a flat array with no filter. sockets.cpp has the rest of
// SST's tuning.
#include <adios2.h>

#include <stdexcept>
#include <utility>

#include "forms.hpp"
#include "rendezvous.hpp"
#include "transport.hpp"

namespace bench {
namespace {

// What a writer and a reader have in common.
class Endpoint {
 public:
  Endpoint(const Run& run, const std::string& engine_type, adios2::Mode mode)
      : io_(adios_.DeclareIO("bench")),
        lock_(run.number("lock", 0) != 0),
        writing_(mode == adios2::Mode::Write) {
    io_.SetEngine(engine_type);
    io_.SetParameters({{"StatsLevel", "0"}, {"OpenTimeoutSecs", "60"}});
    if (engine_type == "SST") {
      io_.SetParameters({{"NetworkInterface", "lo"}, {"RendezvousReaderCount", std::to_string(run.readers)}});
    } else {
      io_.SetParameter("BeginStepPollingFrequencySecs", "0.00001");
    }
    for (const auto& [key, value] : run.settings) {
      if (key != "lock") io_.SetParameter(key, value);
    }
    engine_ = io_.Open(run.folder / "run.bp", mode);
  }

  void begin_step() {
    if (engine_.BeginStep() != adios2::StepStatus::OK) throw std::runtime_error("ADIOS2 has no next step");
  }

  void end_step() {
    if (std::exchange(lock_, false))
      writing_ ? engine_.LockWriterDefinitions() : engine_.LockReaderSelections();
    engine_.EndStep();
  }

  adios2::IO& io() { return io_; }
  adios2::Engine& engine() { return engine_; }

 private:
  adios2::ADIOS adios_;
  adios2::IO io_;
  adios2::Engine engine_;
  bool lock_;  // still to be done
  bool writing_;
};

class AdiosWriter final : public Writer {
 public:
  AdiosWriter(const Run& run, const std::string& engine_type)
      : held_(run.workload),
        elements_(held_.packed_elements()),
        endpoint_(run, engine_type, adios2::Mode::Write) {
    for (std::size_t v = 0; v < run.workload.variables; ++v) {
      // A single value travels with the metadata, which saves the reader a round trip.
      variables_.push_back(run.workload.scalar()
                               ? endpoint_.io().DefineVariable<float>(variable_name(v))
                               : endpoint_.io().DefineVariable<float>(variable_name(v), {elements_}, {0},
                                                                      {elements_}, adios2::ConstantDims));
    }
  }

  void write(std::span<const float> step) override {
    step = held_.next_packed(step);
    endpoint_.begin_step();
    for (std::size_t v = 0; v < variables_.size(); ++v)
      endpoint_.engine().Put(variables_[v], &step[v * elements_]);
    endpoint_.end_step();
  }

  void close() override { endpoint_.engine().Close(); }

 private:
  Held held_;
  std::size_t elements_;
  Endpoint endpoint_;
  std::vector<adios2::Variable<float>> variables_;
};

class AdiosReader final : public Reader {
 public:
  AdiosReader(const Run& run, const std::string& engine_type)
      : workload_(run.workload),
        elements_(run.wanted().variable_elements()),
        selects_(run.share > 1),
        endpoint_(run, engine_type, adios2::Mode::Read),
        buffer_(run.workload.step_elements()) {
    point_at(blocks_, run.wanted(), buffer_.data());
    for (std::size_t v = 0; v < run.workload.variables; ++v) names_.push_back(variable_name(v));
  }

  // The gets are deferred, so that ADIOS2 fetches them together when the step ends.
  const Blocks& acquire() override {
    endpoint_.begin_step();
    for (std::size_t v = 0; v < names_.size(); ++v) {
      auto variable = endpoint_.io().InquireVariable<float>(names_[v]);
      if (selects_) variable.SetSelection({{0}, {elements_}});
      if (needs_unpacking(workload_)) packed_.resize(variable.Shape()[0]);
      endpoint_.engine().Get(variable, packed_.empty() ? &buffer_[v * elements_] : packed_.data());
    }
    endpoint_.end_step();
    if (!packed_.empty()) unpack(workload_, packed_, buffer_);
    return blocks_;
  }

  void close() override { endpoint_.engine().Close(); }

 private:
  Workload workload_;
  std::size_t elements_;
  bool selects_;
  Endpoint endpoint_;
  std::vector<std::string> names_;
  std::vector<float> packed_;
  std::vector<float> buffer_;
  Blocks blocks_;
};

}  // namespace

std::unique_ptr<Writer> open_sst_writer(const Run& run) { return std::make_unique<AdiosWriter>(run, "SST"); }

std::unique_ptr<Reader> open_sst_reader(const Run& run) {
  await(run.folder / "run.bp.sst");  // SST's own wait for this file is much coarser
  return std::make_unique<AdiosReader>(run, "SST");
}

std::unique_ptr<Writer> open_bp5_writer(const Run& run) {
  auto writer = std::make_unique<AdiosWriter>(run, "BP5");
  announce(run.folder / "created");
  return writer;
}

std::unique_ptr<Reader> open_bp5_reader(const Run& run) {
  await(run.folder / "created");
  return std::make_unique<AdiosReader>(run, "BP5");
}

}  // namespace bench
