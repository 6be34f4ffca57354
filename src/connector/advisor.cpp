#include "connector/advisor.hpp"

#include <ctime>

namespace volstream::connector {
namespace {

using namespace std::chrono_literals;

constexpr auto kSetUp = 1s;
constexpr auto kRoundAgain = 4s;
constexpr auto kPatience = 30s;  // for something to come round again
constexpr int kStepsOfRulesThatWork = 2;
constexpr std::size_t kMaxRemembered = 4096;

bool has_advised = false;

// It is read at every change.
std::chrono::nanoseconds coarse_now() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

// A comma would end the rule, and a control character would drive the terminal.
bool is_unspellable(char letter) { return letter == ',' || letter == '\x7f' || (letter & ~0x1f) == 0; }
bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

// With a star for each number.
std::string numbered_glob(std::string_view path) {
  std::string glob;
  for (const char letter : path) {
    if (is_digit(letter)) {
      if (!glob.ends_with('*')) glob += '*';
    } else {
      glob += is_unspellable(letter) || letter == '[' || letter == '*' ? '?' : letter;
    }
  }
  return glob;
}

std::string for_shell(std::string_view word) {
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + '\'';
}

}  // namespace

bool Advisor::is_watching() const { return began_ && coarse_now() - *began_ >= kSetUp; }

bool Advisor::is_numbered(std::string_view path) {
  return std::ranges::any_of(path.substr(path.rfind('/') + 1), is_digit);
}

void Advisor::note(Sightings& sightings) {
  const Time now = coarse_now();
  const auto has_lasted = [&](Sightings& seen, Time span) {
    if (seen.count++ == 0) seen.first = now;
    return now - seen.first >= span;
  };
  is_due_ |= has_lasted(sightings, kRoundAgain);
  // The frame in which patience runs out is still heard to its end.
  is_due_ |= has_lasted(anything_, kPatience) && has_lasted(past_patience_, kSetUp);
}

void Advisor::before_change() {
  if (!began_) began_ = coarse_now();
  if (Time* pause = std::exchange(last_pause_, nullptr)) *pause += coarse_now() - last_write_;
}

void Advisor::extends_again() {
  if (is_watching()) note(extensions_);
}

void Advisor::flushed() {
  if (is_watching()) note(flushes_);
}

void Advisor::creates(const std::string& path) {
  const std::string glob = is_watching() ? numbered_glob(path) : "";
  if (!glob.empty() && (creations_.size() < kMaxRemembered || creations_.contains(glob)))
    note(creations_[glob]);
}

void Advisor::wrote(const VariablePointer& variable) {
  if (!is_watching()) return;
  if (writes_.size() >= kMaxRemembered && !writes_.contains(variable)) {
    Sightings once;
    return note(once);
  }
  Writes& writes = writes_[variable];
  note(writes);
  last_pause_ = &writes.pause_after;
  last_write_ = coarse_now();
}

bool Advisor::step_ended() {
  const int steps = steps_ + 1;
  *this = {};
  steps_ = steps;
  return steps_ < kStepsOfRulesThatWork;
}

std::string Advisor::suggestion(const std::function<std::string(Variable&)>& path_of) const {
  const auto with = [](const std::string& habit, const std::string& rule) {
    return concat("The program ", habit, ", so try `h5stream run --step-on ", rule,
                  "`, or VOL_STREAM_STEP_ON=", rule, ".");
  };
  if (extensions_.count > 1) return with("keeps extending its datasets", "extend");

  const std::string* outermost = nullptr;
  for (const auto& [glob, sightings] : creations_) {
    if (sightings.count > 1 &&
        (outermost == nullptr || std::ranges::count(glob, '/') < std::ranges::count(*outermost, '/')))
      outermost = &glob;
  }
  if (outermost != nullptr) return with("keeps creating numbered objects", for_shell("create:" + *outermost));
  if (flushes_.count > 0) return with("flushes", "flush");

  // A frame ends where the program goes off to get the next one. If it never pauses, it is taken to keep the
  // order of its first writes.
  std::vector<std::tuple<Time, std::size_t, Variable*>> repeated;
  bool repeats = false;
  for (const auto& [variable, writes] : writes_) {
    repeats |= writes.count > 1;
    // The second of two slow frames has only just begun.
    if (writes.count > 1 || writes.pause_after >= kRoundAgain)
      repeated.emplace_back(writes.pause_after, variable->index, variable.get());
  }
  if (repeats) {
    const std::string path = path_of(*std::get<Variable*>(std::ranges::max(repeated)));
    if (!path.empty() && std::ranges::none_of(path, is_unspellable))
      return with("keeps writing the same datasets", for_shell("write:" + path));
  }
  return "The program has repeated nothing that a rule could go by. If it has frames, set VOL_STREAM_STEP_ON "
         "to "
         "create:GLOB for what each begins with, or write:/PATH for what each ends with.";
}

bool Advisor::advise(const std::string& file, const std::function<std::string(Variable&)>& path_of) const {
  if (is_due_ && began_ && !std::exchange(has_advised, true)) {
    warn("'", file, "' has been written for ", (coarse_now() - *began_) / 1s,
         " s without a step ending, so readers see none of that, and a crash would lose it. ",
         suggestion(path_of), " If one step for the whole file is what you want, the rule is close.");
  }
  return !has_advised;
}

}  // namespace volstream::connector
