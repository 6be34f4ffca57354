// Watches a program whose rules end no steps, and works out a rule that would.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <unordered_map>

#include "connector/variables.hpp"

namespace volstream::connector {

// The first second of a step is taken for setting up, and ignored. Advice is due once something after that
// has come round again, seconds later.
class Advisor {
 public:
  // False while the calls below would be ignored, for a caller that must work to make one.
  [[nodiscard]] bool is_watching() const;

  // Whether the last name in `path` has a number in it. No other is passed to creates().
  static bool is_numbered(std::string_view path);

  void before_change();
  void extends_again();
  void creates(const std::string& path);
  void flushed();
  void wrote(const VariablePointer& variable);
  // False once the rules have shown that they work.
  bool step_ended();

  // Prints the advice if it is due, which happens once in a process. False if there is no more to watch for.
  bool advise(const std::string& file, const std::function<std::string(Variable&)>& path_of) const;

 private:
  using Time = std::chrono::nanoseconds;

  struct Sightings {
    std::uint64_t count = 0;
    Time first{};
  };
  struct Writes : Sightings {
    Time pause_after{};  // in all
  };

  void note(Sightings& sightings);
  [[nodiscard]] std::string suggestion(const std::function<std::string(Variable&)>& path_of) const;

  int steps_ = 0;
  std::optional<Time> began_;
  Sightings anything_;
  Sightings past_patience_;
  bool is_due_ = false;
  Sightings extensions_;
  Sightings flushes_;
  std::map<std::string, Sightings> creations_;  // by glob
  std::unordered_map<VariablePointer, Writes> writes_;
  Time* last_pause_ = nullptr;
  Time last_write_{};
};

}  // namespace volstream::connector
