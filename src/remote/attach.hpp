// Finding a stream, wherever it is.
#pragma once

#include "subscriber/subscriber.hpp"

namespace volstream::remote {

// Waits for the stream at a path, or at a relay's address, to appear. Null on a timeout. A path whose writer
// is on another host leads to that writer's relay, if it has one.
std::unique_ptr<subscriber::Subscriber> attach(const std::string& path, subscriber::Options options,
                                               const Deadline& deadline);

}  // namespace volstream::remote
