#include "connector/step_rules.hpp"

#include <fnmatch.h>

#include "connector/changes.hpp"

namespace volstream::connector {
namespace {

bool watches_creation(Stream& stream) {
  return stream.rules() != nullptr && (!stream.rules()->before_creating.empty() ||
                                       (stream.advisor() != nullptr && stream.advisor()->is_watching()));
}

// Whether making `path` makes a matching object: itself, or a group that HDF5 adds on the way to it.
bool creates_match(Stream& stream, const std::string& path) {
  const Under& root = stream.root();
  for (std::string made = path; !made.empty(); made.resize(made.rfind('/'))) {
    const bool matches = std::ranges::any_of(stream.rules()->before_creating, [&](const std::string& glob) {
      return ::fnmatch(glob.c_str(), made.c_str(), FNM_PATHNAME | FNM_NOESCAPE) == 0;
    });
    if (!matches && (stream.advisor() == nullptr || !Advisor::is_numbered(made))) continue;
    // Advice can do with the guess that the last name is new.
    if ((matches || made != path) && root.info_at(root.at(made.c_str()))) return false;
    if (matches) return true;
    stream.advisor()->creates(made);
  }
  return false;
}

const std::vector<std::string>& paths_of(Stream& stream, Variable& variable) {
  if (!stream.variables().update_paths(variable)) {
    stream.resolve_names(std::array{variable.owner.get()});
    stream.variables().update_paths(variable);
  }
  return variable.paths;
}

}  // namespace

void before_creating(Stream& stream, const Under& location, const char* name) {
  if (name == nullptr) {
    if (watches_creation(stream) && !stream.has_changed(mpi::Call::kChange))
      stream.began_with_unnamed = stream.step_serial();
  } else if (watches_creation(stream) && creates_match(stream, location.path_of(name))) {
    stream.end_automatic_step();
  }
}

void before_extending(Stream& stream, const Variable& variable) {
  // In an MPI job, another rank may have written it.
  const bool was_written = variable.step_serial == stream.step_serial() || stream.has_ranks();
  if (stream.rules() == nullptr || variable.extended_serial != stream.step_serial() || !was_written) return;
  if (stream.rules()->on_extend) return stream.end_automatic_step();
  if (Advisor* advisor = stream.advisor()) advisor->extends_again();
}

void after_writing(Stream& stream, const VariablePointer& variable) {
  const StepRules* rules = stream.rules();
  if (rules == nullptr) return;
  FlushOrder* order = stream.flush_order();
  if (!rules->after_writing.empty()) {
    const std::vector<std::string>& paths = paths_of(stream, *variable);
    if (std::ranges::find_first_of(paths, rules->after_writing) != paths.end()) {
      if (order == nullptr || order->wrote_last(variable)) stream.end_automatic_step();
      return;
    }
  }
  if (Advisor* advisor = stream.advisor()) {
    advisor->wrote(variable);
    const auto path_of = [&](Variable& written) {
      return paths_of(stream, written).empty() ? std::string() : written.paths.front();
    };
    if (!advisor->advise(stream.path(), path_of)) stream.dismiss_advisor();
  }
}

AfterNaming before_naming(Stream& stream, const Under& object, const std::string& path) {
  if (path.empty()) return AfterNaming::kNothing;
  const bool began_step = std::exchange(stream.began_with_unnamed, 0) == stream.step_serial();
  if (!watches_creation(stream) || object.info().rc > 0 || !creates_match(stream, path) || began_step)
    return AfterNaming::kNothing;
  // With no file, what has been written to it exists only in this step.
  if (!stream.is_stored()) return AfterNaming::kEndStep;
  stream.end_automatic_step();
  return AfterNaming::kRecordAgain;
}

void after_naming(Stream& stream, const std::string& path, AfterNaming task) {
  const StepRules* rules = stream.rules();
  if (rules == nullptr) return;
  if (task == AfterNaming::kRecordAgain) recording(stream, [&] { note_copied(stream, path); });
  if (task == AfterNaming::kEndStep) return stream.end_automatic_step();
  if (std::ranges::find(rules->after_writing, path) == rules->after_writing.end()) return;
  const auto info = stream.root().info_at(stream.root().at(path.c_str()));
  const VariablePointer variable = info && stream.holds(*info)
                                       ? stream.variables().find(h5::address_of(info->token), std::nullopt)
                                       : nullptr;
  if (variable && variable->step_serial == stream.step_serial()) stream.end_automatic_step();
}

}  // namespace volstream::connector
