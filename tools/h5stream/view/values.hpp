// Values of any type, as JSON.
#pragma once

#include <nlohmann/json.hpp>

#include "http.hpp"
#include "slab.hpp"

namespace volstream::view {

using Json = nlohmann::ordered_json;

// The most that is read for one answer.
inline constexpr h5::Index kMaxAnswerBytes = h5::Index{256} << 20U;

enum class Spelling : std::uint8_t {
  kForH5Web,  // an enum is its number, and a compound a list
  kForPeople  // an enum is its name, and a compound has its members' names
};

// Each gives a flat list. A float that is not finite is a string.
Json read_values(const Object& dataset, const Slab& slab, Spelling spelling);
Json read_attribute(hid_t attribute, Spelling spelling);

// That list as lists within lists. With no dimensions, its one element.
Json nested(Json flat, const h5::Extent& extent);

// Names that are not UTF-8 get replacement characters.
inline Answer as_answer(const Json& value) {
  return {.body = value.dump(-1, ' ', false, Json::error_handler_t::replace)};
}

}  // namespace volstream::view
