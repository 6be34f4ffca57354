// Advice for madvise() from Linux 5.14 and 6.1, which are later than some C libraries' headers.
#pragma once

#include <cstdint>

namespace volstream {

inline constexpr int kPopulateRead = 22;
inline constexpr int kPopulateWrite = 23;
inline constexpr int kCollapse = 25;
inline constexpr std::uint64_t kHugePageBytes = 2 << 20;

}  // namespace volstream
