// Ends automatic steps where the rules say. The callbacks call these around the native operation.
#pragma once

#include "connector/object.hpp"

namespace volstream::connector {

// `name` is null for an object that is to have none.
void before_creating(Stream& stream, const Under& location, const char* name);
void before_extending(Stream& stream, const Variable& variable);
void after_writing(Stream& stream, const VariablePointer& variable);

// To the program, an object appears when it gets its first link: h5py, for one, writes `group[name] = data`
// before it names it. What the rules then still have to do once the link is made:
enum class AfterNaming : std::uint8_t { kNothing, kRecordAgain, kEndStep };
AfterNaming before_naming(Stream& stream, const Under& object, const std::string& path);
// Any hard link has been made at `path`, or moved there.
void after_naming(Stream& stream, const std::string& path, AfterNaming task = AfterNaming::kNothing);

}  // namespace volstream::connector
