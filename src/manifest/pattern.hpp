// What a subscriber asks for. The writer and the subscriber must agree on what each pattern matches.
#pragma once

#include <fnmatch.h>

#include <string>

namespace volstream::manifest {

// A pattern is one of these letters and then its text.
inline constexpr char kExactPath = 'p';
inline constexpr char kGlob = 'g';     // `*` matches `/` too; attributes match only a glob with `@` in it
inline constexpr char kNumeric = 'n';  // every numeric dataset

inline bool matches(const std::string& pattern, const std::string& path, bool is_attribute, bool is_numeric) {
  if (pattern.starts_with(kNumeric)) return is_numeric && !is_attribute;
  if (pattern.starts_with(kExactPath)) return std::string_view(pattern).substr(1) == path;
  return pattern.starts_with(kGlob) && (!is_attribute || pattern.find('@') != std::string::npos) &&
         ::fnmatch(&pattern[1], path.c_str(), FNM_NOESCAPE) == 0;
}

}  // namespace volstream::manifest
