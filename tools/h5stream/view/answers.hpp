// What the page can ask of one step. docs/viewer.md lists the requests.
#pragma once

#include "http.hpp"
#include "source.hpp"

namespace volstream::view {

// For the live view.
Answer outline(const Moment& moment, const Query& query);
Answer image(const Moment& moment, const Query& query);
Answer line(const Moment& moment, const Query& query);
Answer table(const Moment& moment, const Query& query);

// For H5Web's own app, in the protocol of its server h5grove.
Answer grove_meta(const Moment& moment, const Query& query);
Answer grove_attr(const Moment& moment, const Query& query);
Answer grove_data(const Moment& moment, const Query& query);
Answer grove_paths(const Moment& moment, const Query& query);

// `problem` is why the stream cannot be looked at now, if it cannot.
std::string status_event(const std::string& name, const Status& status, const std::string& problem);
Answer failure(const std::string& message);

}  // namespace volstream::view
