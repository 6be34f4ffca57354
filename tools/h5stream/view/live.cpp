// The answers for the live view. A "key" is a path as a query spells it, so it need not be UTF-8.
#include "answers.hpp"
#include "reduce.hpp"
#include "values.hpp"

namespace volstream::view {
namespace {

constexpr std::uint64_t kDefaultChildren = 200;
constexpr Index kMaxCells = 10'000;
constexpr Index kMaxAttributeElements = 1000;
constexpr std::size_t kMaxTextBytes = 64 << 10;
constexpr std::size_t kMaxCandidates = 200;

// As text, since the page's numbers cannot hold every integer of 64 bits.
std::string as_text(const Json& value) {
  const std::string text = value.is_string() ? value.get<std::string>() : as_answer(value).body;
  return text.size() > kMaxTextBytes ? text.substr(0, kMaxTextBytes) + "…" : text;
}

Json node_of(const Object& object) {
  Json node{{"key", escaped(object.path)}, {"name", object.name()}, {"kind", object.kind_name()}};
  if (object.kind != Object::Kind::kDataset) return node;
  if (const h5::Extent extent = object.extent(); !extent.is_null) node["shape"] = extent.dims;
  return node;
}

Json listing_of(hid_t file, const Object& group, std::uint64_t limit) {
  Json children = Json::array();
  for (const std::string& path : group.children(limit)) children.push_back(node_of(Object::at(file, path)));
  return {{"size", group.size()}, {"children", std::move(children)}};
}

Json attributes_of(const Object& object) {
  Json attributes = Json::array();
  object.for_each_attribute([&](const std::string& name, hid_t attribute) {
    const h5::Extent extent = extent_of_attribute(attribute);
    const std::string text =
        extent.elements() > kMaxAttributeElements
            ? concat(h5::Type(type_of_attribute(attribute)).describe(), ' ', h5::describe(extent.dims))
            : as_text(nested(read_attribute(attribute, Spelling::kForPeople), extent));
    attributes.push_back({{"name", name}, {"text", text}});
  });
  return attributes;
}

Json details_of(const Moment& moment, const Object& object) {
  Json details = node_of(object);
  details["path"] = object.path;
  details["attributes"] = attributes_of(object);
  if (!object.target_path.empty())
    details["target"] = (object.target_file.empty() ? "" : object.target_file + ':') + object.target_path;
  if (object.kind != Object::Kind::kDataset) return details;
  details["type"] = h5::Type(object.type()).describe();
  details["canPlot"] = can_plot(object.type());
  if (moment.written.contains(object.path)) details["written"] = moment.written.at(object.path);
  return details;
}

std::optional<Object> find(hid_t file, const std::string& path) try {
  return Object::at(file, path);
} catch (const Error& error) {
  if (error.fault() != Fault::kNotFound) throw;
  return std::nullopt;
}

// What to show first: the largest array of numbers that the step wrote, or else that lies near the root.
std::string most_telling(const Moment& moment) {
  std::vector<std::string> candidates;
  candidates.reserve(moment.written.size());
  for (const auto& [path, corner] : moment.written) candidates.push_back(path);
  if (candidates.empty()) candidates.emplace_back("/");
  std::pair<double, std::string> best{0, "/"};
  for (std::size_t index = 0; index < std::min(candidates.size(), kMaxCandidates); ++index) {
    const auto object = find(moment.file, candidates[index]);
    if (object && object->kind == Object::Kind::kGroup) {
      for (std::string& path : object->children(kMaxCandidates)) candidates.push_back(std::move(path));
    } else if (object && object->kind == Object::Kind::kDataset && can_plot(object->type())) {
      const auto elements = double(object->extent().elements());
      if (elements > best.first) best = {elements, object->path};
    }
  }
  return best.second;
}

}  // namespace

Answer outline(const Moment& moment, const Query& query) {
  std::string path = query.text_or("path", "");
  if (path.empty()) path = most_telling(moment);
  Json groups = Json::object();
  for (const std::string& open : query.all("open")) {
    const auto group = find(moment.file, open);
    if (group && group->kind == Object::Kind::kGroup)
      groups[escaped(open)] =
          listing_of(moment.file, *group, query.number("limit").value_or(kDefaultChildren));
  }
  Json answer{{"groups", std::move(groups)}, {"logical", Json::array()}};
  for (const std::uint64_t id : moment.logical_ids) answer["logical"].push_back(std::to_string(id));
  if (moment.wall_time_ns) answer["timeMs"] = double(*moment.wall_time_ns) / 1e6;
  const auto selected = find(moment.file, path);
  answer["selected"] = selected ? details_of(moment, *selected)
                                : Json{{"key", escaped(path)},
                                       {"name", path},
                                       {"kind", "missing"},
                                       {"path", path},
                                       {"attributes", Json::array()}};
  return as_answer(answer);
}

Answer image(const Moment& moment, const Query& query) {
  const Object dataset = Object::with_values(moment.file, query.text("path"));
  const std::string binning = query.text_or("binning", "mean");
  if (binning != "mean" && binning != "max")
    fail(Fault::kArgument, "the binning must be mean or max, not '", binning, "'");
  return {.body = reduce_image(dataset, Slab::parse(query.text_or("selection", ""), dataset),
                               parse_number(query.text("rows"), "rows"),
                               parse_number(query.text("columns"), "columns"),
                               binning == "mean" ? Binning::kMean : Binning::kMax),
          .type = "application/octet-stream"};
}

Answer line(const Moment& moment, const Query& query) {
  const Object dataset = Object::with_values(moment.file, query.text("path"));
  return {.body = reduce_line(dataset, Slab::parse(query.text_or("selection", ""), dataset),
                              parse_number(query.text("points"), "points")),
          .type = "application/octet-stream"};
}

Answer table(const Moment& moment, const Query& query) {
  const Object dataset = Object::with_values(moment.file, query.text("path"));
  const Slab slab = Slab::parse(query.text_or("selection", ""), dataset);
  slab.check_size(dataset, kMaxCells);
  Json cells = read_values(dataset, slab, Spelling::kForPeople);
  for (Json& cell : cells) cell = as_text(cell);
  return as_answer(cells);
}

std::string status_event(const std::string& name, const Status& status, const std::string& problem) {
  return as_answer({{"name", name},
                    {"run", status.run},
                    {"kind", std::array{"journaled", "plain", "no file"}.at(std::size_t(status.kind))},
                    {"state", std::array{"live", "closed", "crashed"}.at(std::size_t(status.state))},
                    {"first", status.steps.begin},
                    {"end", status.steps.end},
                    {"problem", problem}})
      .body;
}

Answer failure(const std::string& message) { return as_answer({{"message", message}}); }

}  // namespace volstream::view
