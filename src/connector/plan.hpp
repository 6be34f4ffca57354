// Deciding what is to lie under a native file that is being opened.
#pragma once

#include "connector/follower.hpp"
#include "connector/position.hpp"

namespace volstream::connector {

inline constexpr const char* kReadingList = "cannot read the file access list";

// With no medium, the file is left to the driver that the application chose.
struct Plan {
  std::shared_ptr<driver::Medium> medium;
  std::shared_ptr<Stream> stream;
  bool starts_stream = false;
  std::shared_ptr<Position> position;
  std::shared_ptr<Follower> follower;
  std::string why_no_steps;  // for a writer that would have had them in another place
};

Plan plan_writer(const OpenFile::Recipe& recipe, store::Writer::Mode mode, const Settings& settings);
Plan plan_reader(const OpenFile::Recipe& recipe, const Settings& settings);

}  // namespace volstream::connector
