// The connector's own calls, as optional operations on a file.
#pragma once

#include "connector/object.hpp"

namespace volstream::connector {

enum class Operation : std::uint8_t {
  kBeginStep,
  kEndStep,
  kAcquireStep,
  kAckStep,
  kCommitStep,
  kWaitQueue,
  kAbortStep,
  kStepStatus,
  kSeekStep,
  kBeginLogicalStep,
  kGetLogicalSteps,
  kGetStepCount,
  kWaitSubscribers,
  kSetQueuePolicy,
  kSetRetentionPolicy,
  kGetBytesPushed,
  kGetSchema,
  kJoinGroup,
  kSubscribe,
  kSubscribeType,
  kSubscribePredicate,
  kReleaseStep,
  kWaitStepReady,
  kGetSubscribedData,
};

// For the connector's initialize and terminate callbacks.
void register_operations();
void unregister_operations();

// The number that HDF5 gave it, or 0 while the connector is not registered.
int number_of(Operation operation);
// Nothing for another connector's.
std::optional<Operation> operation_numbered(int number);

// Set by each operation that is performed, so that a caller can tell our errors from those of another
// connector.
extern thread_local bool reached_connector;

std::uint64_t query_flags(Operation operation);
void perform(Operation operation, OpenFile& file, void* arguments);

}  // namespace volstream::connector
