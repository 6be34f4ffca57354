// One array from the pieces of a path.
#pragma once

#include "subscriber/step.hpp"

namespace volstream::subscriber {

// Its memory is the step's.
struct Array {
  Indices shape;
  const std::byte* data = nullptr;
  const std::byte* mask = nullptr;  // 1 for each element that is not data; null if all are
  Index first_row = 0;              // in the dataset
};

// The array has the shape of the item's selection, which must be regular. Its cost follows the pieces, not
// that shape, and one piece that fills it is not copied.
Array assemble(Step& step, const Item& item);

}  // namespace volstream::subscriber
