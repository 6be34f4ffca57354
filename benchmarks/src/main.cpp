// Plays one role, of one transport, on one workload, and prints a line of JSON. run.py starts it.
#include <malloc.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <climits>
#include <iostream>
#include <stdexcept>

#include "roles.hpp"
#include "transport.hpp"

namespace bench {
namespace {

// HDF5 and ADIOS2 allocate and free large buffers every step. By default glibc hands those back to the
// kernel, and every page faults again.
void keep_freed_memory() {
  mallopt(M_MMAP_MAX, 0);              // NOLINT(concurrency-mt-unsafe): before any thread starts
  mallopt(M_TRIM_THRESHOLD, INT_MAX);  // NOLINT(concurrency-mt-unsafe): before any thread starts
}

int play(int argc, char** argv) {
  const std::map<std::string, Transport> transports = list_transports();
  Run run;
  std::string role;
  std::string name;
  unsigned index = 0;
  std::int64_t period_us = 0;
  unsigned timeout_s = 120;

  CLI::App app("One process of a vol-stream benchmark");
  app.add_option("role", role)->required()->check(CLI::IsMember({"writer", "reader"}));
  app.add_option("transport", name)->required()->check(CLI::IsMember(transports));
  app.add_option("--folder", run.folder, "An empty folder that the writer and its readers share")
      ->required()
      ->check(CLI::ExistingDirectory);
  app.add_option("--steps", run.steps)->required()->check(CLI::PositiveNumber);
  app.add_option("--variables", run.workload.variables)->check(CLI::PositiveNumber);
  app.add_option("--bytes", run.workload.variable_bytes, "Of each variable in each step")
      ->transform(CLI::AsSizeValue(false));
  app.add_flag("--append", run.workload.appended, "Add a row each step, rather than rewriting");
  const std::map<std::string, Element> elements = {
      {"float", Element::kFloat}, {"pixel", Element::kPixel}, {"record", Element::kRecord}};
  const std::map<std::string, Form> forms = {
      {"plain", Form::kPlain},     {"fill", Form::kFill},           {"deflate", Form::kDeflate},
      {"columns", Form::kColumns}, {"groups", Form::kGroups},       {"precompressed", Form::kPrecompressed},
      {"strided", Form::kStrided}, {"converted", Form::kConverted}, {"strings", Form::kStrings}};
  app.add_option("--element", run.workload.element)->transform(CLI::CheckedTransformer(elements));
  app.add_option("--form", run.workload.form)->transform(CLI::CheckedTransformer(forms));
  app.add_option("--dims", run.workload.dims, "Of what a step writes to a variable")->delimiter(',');
  app.add_option("--chunk", run.workload.chunk, "Of an appended variable")->delimiter(',');
  app.add_option("--readers", run.readers, "How many readers the writer waits for");
  app.add_option("--share", run.share, "A reader wants one part in this many")->check(CLI::PositiveNumber);
  app.add_flag("--behind", run.behind, "The readers begin when the writer has written every step");
  app.add_flag("--die", run.dies, "The writer does not close its file");
  app.add_option("--index", index, "Which reader this is");
  app.add_option("--period-us", period_us, "Pace the writer, and time every step");
  app.add_option("--set", run.settings, "A setting of the transport, as KEY=VALUE")->delimiter('=');
  app.add_option("--timeout-s", timeout_s, "Die of SIGALRM after this long");
  CLI11_PARSE(app, argc, argv);

  if (run.workload.variable_bytes == 0 || run.workload.variable_bytes % sizeof(float) != 0) {
    throw std::invalid_argument("--bytes must be a positive multiple of 4");
  }
  alarm(timeout_s);  // the one bound on every wait and spin in this program
  keep_freed_memory();

  const Transport& transport = transports.at(name);
  if (role == "writer") {
    const auto writer = transport.open_writer(run);
    const std::string report = play_writer(*writer, run, std::chrono::microseconds(period_us));
    if (writer->reports()) std::cout << report << '\n';
  } else if (transport.open_reader != nullptr) {
    std::cout << play_reader(*transport.open_reader(run), run, index, period_us > 0) << '\n';
  } else {
    throw std::invalid_argument(name + " has no reader; run its writer with --readers 0");
  }
  return 0;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    return bench::play(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "vol_stream_bench: " << error.what() << '\n';
    return 1;
  }
}
