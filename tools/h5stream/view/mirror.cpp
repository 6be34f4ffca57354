#include "mirror.hpp"

#include "hdf5/scratch.hpp"
#include "manifest/pattern.hpp"
#include "subscriber/assemble.hpp"

namespace volstream::view {
namespace {

constexpr std::size_t kStepsKept = 8;
constexpr std::size_t kCopiesKept = 3;

void copy_item(hid_t file, subscriber::Step& step, const subscriber::Item& item) {
  const std::string& path = item.channel->path;
  const std::string doing = concat("cannot show '", path, "'");
  const subscriber::Array array = subscriber::assemble(step, item);
  const hid_t type = item.channel->delivered->id();
  const h5::Id space(H5Screate_simple(int(array.shape.size()), array.shape.data(), nullptr), doing);
  const h5::Id links(H5Pcreate(H5P_LINK_CREATE), doing);
  h5::check(H5Pset_create_intermediate_group(links, 1), doing);
  if (!item.channel->is_attribute) {
    const h5::Id dataset(H5Dcreate2(file, path.c_str(), type, space, links, H5P_DEFAULT, H5P_DEFAULT), doing);
    h5::check(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, array.data), doing);
    return;
  }
  const std::string owner = path.substr(0, path.rfind('@'));
  if (owner != "/" && H5Lexists(file, owner.c_str(), H5P_DEFAULT) <= 0)
    (void)h5::Id(H5Gcreate2(file, owner.c_str(), links, H5P_DEFAULT, H5P_DEFAULT), doing);
  const h5::Id attribute(H5Acreate_by_name(file, owner.c_str(), path.substr(owner.size() + 1).c_str(), type,
                                           space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT),
                         doing);
  h5::check(H5Awrite(attribute, type, array.data), doing);
}

}  // namespace

std::vector<subscriber::Subscription> Mirror::subscriptions() {
  return {{.pattern = concat(manifest::kGlob, "*"), .tail = true},
          {.pattern = concat(manifest::kGlob, "*@*")}};
}

void Mirror::add(std::shared_ptr<subscriber::Step> step) {
  if (steps_.size() == kStepsKept) steps_.pop_front();
  steps_.push_back(std::move(step));
}

const Moment& Mirror::open(std::uint64_t number) {
  if (const auto copy = std::ranges::find(copies_, number, &Copy::step); copy != copies_.end())
    return copy->moment;
  const auto found = std::ranges::find(steps_, number, &subscriber::Step::number);
  if (found == steps_.end())
    fail(Fault::kNotFound, "step ", number, " is gone: a stream with no file keeps no history");
  subscriber::Step& step = **found;
  Copy copy{.step = number, .file = h5::scratch_file()};
  copy.moment = {.file = copy.file,
                 .wall_time_ns = step.wall_time_ns,
                 .logical_ids = {step.logical_ids.begin(), step.logical_ids.end()}};
  for (const bool attributes : {false, true}) {
    for (const subscriber::Item& item : step.items) {
      if (item.first_piece != subscriber::kNoPiece && item.channel->is_attribute == attributes)
        copy_item(copy.file, step, item);
    }
  }
  if (copies_.size() == kCopiesKept) copies_.pop_front();
  return copies_.emplace_back(std::move(copy)).moment;
}

}  // namespace volstream::view
