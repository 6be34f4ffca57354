#include "roles.hpp"

#include <cstdlib>
#include <ctime>
#include <format>
#include <fstream>
#include <stdexcept>
#include <thread>
#include <vector>

#include "rendezvous.hpp"

namespace bench {
namespace {

std::int64_t now_ns(clockid_t clock = CLOCK_MONOTONIC) {
  timespec time{};
  clock_gettime(clock, &time);
  return (std::int64_t{time.tv_sec} * 1'000'000'000) + time.tv_nsec;
}

// Not getrusage, whose peak carries over from the process that started this one.
std::uint64_t peak_rss_bytes() {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("VmHWM:")) return std::stoull(line.substr(line.find(':') + 1)) * 1024;
  }
  throw std::runtime_error("/proc/self/status has no VmHWM");
}

std::filesystem::path ready_file(const Run& run, unsigned reader) {
  return run.folder / std::format("ready.{}", reader);
}

std::string join(const std::vector<std::int64_t>& values) {
  std::string text;
  for (const std::int64_t value : values) text += std::format("{}{}", text.empty() ? "" : ",", value);
  return text;
}

}  // namespace

std::string play_writer(Writer& writer, const Run& run, std::chrono::microseconds period) {
  const bool paced = period.count() > 0;
  std::vector<std::int64_t> step_ns(paced ? run.steps : 0);
  std::vector<std::int64_t> took_ns(step_ns.size());
  Source source(run.workload);
  for (unsigned reader = 0; reader < run.readers; ++reader) await(ready_file(run, reader));

  auto due = std::chrono::steady_clock::now();
  const std::int64_t start_cpu_ns = now_ns(CLOCK_THREAD_CPUTIME_ID);
  const std::int64_t start_ns = now_ns();
  for (std::uint64_t step = 0; step < run.steps; ++step) {
    const std::span<const float> data = source.make(step);
    if (paced) {
      // A late step moves the schedule, since a burst to catch up would measure queueing.
      std::this_thread::sleep_until(due);
      due = std::chrono::steady_clock::now() + period;
      step_ns[step] = now_ns();
    }
    writer.write(data);
    if (paced) took_ns[step] = now_ns() - step_ns[step];
  }
  const std::int64_t end_ns = now_ns();
  const std::int64_t cpu_ns = now_ns(CLOCK_THREAD_CPUTIME_ID) - start_cpu_ns;

  const std::string counts = writer.counts();

  if (run.dies) std::_Exit(0);
  if (run.behind) {
    announce(run.folder / "written");
    await(run.folder / "read");
  }
  // Closing must not take a core from the reader of the last timed step.
  if (paced) std::this_thread::sleep_until(due);
  writer.close();
  return std::format(R"({{{}"start_ns":{},"end_ns":{},"closed_ns":{},"cpu_ns":{},"peak_rss_bytes":{},)"
                     R"("step_ns":[{}],"took_ns":[{}]}})",
                     counts, start_ns, end_ns, now_ns(), cpu_ns, peak_rss_bytes(), join(step_ns),
                     join(took_ns));
}

std::string play_reader(Reader& reader, const Run& run, unsigned index, bool paced) {
  std::vector<std::int64_t> step_ns(paced ? run.steps : 0);
  announce(ready_file(run, index));
  if (run.behind) await(run.folder / "written");

  const Workload wanted = run.wanted();
  double sum = 0;
  const std::int64_t start_ns = now_ns();
  for (std::uint64_t step = 0; step < run.steps; ++step) {
    const Blocks& blocks = reader.acquire();
    if (paced) step_ns[step] = now_ns();
    sum += consume(wanted, step, blocks);
    reader.release();
  }
  const std::int64_t end_ns = now_ns();
  if (run.behind) announce(run.folder / "read");
  reader.close();
  return std::format(R"({{"start_ns":{},"end_ns":{},"sum":{},"step_ns":[{}]}})", start_ns, end_ns, sum,
                     join(step_ns));
}

}  // namespace bench
