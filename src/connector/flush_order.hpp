// Keeps automatic steps from showing stock SWMR readers what their writer has not flushed yet.
//
// Ending a step flushes the whole file, and in SWMR mode that reaches those readers at once. They would see
// rows that a dataset has been extended by before they are written, or a count before its rows. So a step
// waits for the program's own flushes. It does not wait a second time for a dataset whose flush never came.
#pragma once

#include "connector/variables.hpp"

namespace volstream::connector {

class FlushOrder {
 public:
  // A dataset has been written or resized.
  void changed(const VariablePointer& dataset);

  // The program has flushed one object, which is `dataset` unless that is null. True if the rule `flush` may
  // end the step: nothing else awaits a flush, or the program has come round to this dataset again.
  bool flushed(const VariablePointer& dataset);

  // A rule `write:` has fired for `dataset`. True if the step may end now; otherwise it is due.
  bool wrote_last(const VariablePointer& dataset);
  // Such a step ends at the flush of that dataset or the file, or else just before the next change.
  [[nodiscard]] const VariablePointer& due_after() const { return due_after_; }

  void flushed_file();

  // The step has ended.
  void clear();

 private:
  struct Flushes {
    bool is_awaited = false;
    bool came = false;
  };

  std::unordered_map<VariablePointer, Flushes> in_step_;
  std::size_t awaited_ = 0;
  VariablePointer due_after_;
};

}  // namespace volstream::connector
