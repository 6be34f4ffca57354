// An HTTP server for one person on this host. It knows nothing of streams.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace volstream::view {

// What follows the "?" of a request. Calls throw Fault::kArgument for what is missing or malformed.
class Query {
 public:
  explicit Query(std::multimap<std::string, std::string> values) : values_(std::move(values)) {}

  [[nodiscard]] std::vector<std::string> all(const std::string& name) const;
  [[nodiscard]] std::string text(const std::string& name) const;
  [[nodiscard]] std::string text_or(const std::string& name, const std::string& otherwise) const;
  [[nodiscard]] std::optional<std::uint64_t> number(const std::string& name) const;

 private:
  std::multimap<std::string, std::string> values_;
};

std::uint64_t parse_number(std::string_view text, std::string_view what);
// Any bytes, in a form that can stand in a query.
std::string escaped(const std::string& text);

struct Answer {
  std::string body;
  const char* type = "application/json";
};

// Its functions are called from several threads at once.
struct Site {
  // Sends one event. False once the page has gone.
  using Send = std::function<bool(const std::string& data)>;

  std::string page_folder;
  std::map<std::string, std::function<Answer(const Query&)>> answers;
  // Serves "events" to one page, for as long as that listens.
  std::function<void(const Send&)> events;
  // The body that goes with an error's status.
  std::function<Answer(const std::string& message)> failure;
};

// Serves the site on loopback, under a new secret path, until the process ends. Port 0 is any free one.
void serve(const Site& site, std::uint16_t port, const std::function<void(const std::string& url)>& ready);

}  // namespace volstream::view
