// volstream._core.Reader: a subscriber whose steps become NumPy arrays.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "hdf5/filters.hpp"
#include "reader_core.hpp"
#include "remote/attach.hpp"
#include "subscriber/assemble.hpp"

namespace volstream::python {
namespace {

using nb::literals::operator""_a;
using subscriber::Channel;

constexpr std::size_t kMaxKnownChannels = 50'000;

// start, stop, step, is_index
using SliceArgument = std::tuple<std::int64_t, std::optional<std::int64_t>, std::int64_t, bool>;
// pattern, slices, where the ellipsis is
using SubscriptionArgument = std::tuple<nb::str, std::vector<SliceArgument>, std::optional<std::size_t>>;

class Reader {
 public:
  explicit Reader(nb::object make_masked)
      : core_(std::make_shared<Core>()),
        make_masked_(std::move(make_masked)),
        bool_(checked(reinterpret_cast<PyObject*>(PyArray_DescrFromType(NPY_BOOL)))) {}
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() { close(); }

  // Returns the writer's state and whether the stream had ended, as far as they can be had without waiting.
  std::pair<int, bool> close() noexcept {
    std::pair last{int(subscriber::WriterState::kLive), false};
    if (!core_) return last;
    if (origin_.forked()) {
      // It is the parent's, and another thread may have been in the middle of it.
      leak(std::move(core_));
      return last;
    }
    core_->closed = true;
    if (waiting_core != core_.get()) {
      if (const std::unique_lock lock(core_->mutex, std::try_to_lock); lock && core_->subscriber) {
        last = {int(core_->subscriber->last_known_state()), core_->subscriber->ended()};
      }
    }
    forget_channels(std::move(core_));
    return last;
  }

  bool attach(const nb::bytes& path, bool backpressure, bool latest, bool reopen,
              std::pair<std::uint64_t, std::uint64_t> shard, const std::string& group,
              std::uint64_t timeout_ms) {
    const subscriber::Options options{.acknowledge = backpressure,
                                      .latest = latest,
                                      .reopen = reopen,
                                      .shard = shard.first,
                                      .shards = shard.second,
                                      .group = group,
                                      .adapt = nearest_numpy_type};
    return call().run([&, name = std::string(path.c_str(), path.size())](Core& core) {
      core.subscriber = remote::attach(name, options, Deadline::after_ms(timeout_ms));
      if (core.subscriber) core.runs.emplace(*core.subscriber);
      return core.subscriber != nullptr;
    });
  }

  // A thread that is waiting for the next step has finished the last one already.
  void finish() {
    if (!core_ || origin_.forked() || waiting_core == core_.get()) return;
    if (!std::unique_lock(core_->mutex, std::try_to_lock)) return;
    call().sleep([](Core& core) { core.subscriber->finish(); });
  }

  void subscribe(const std::vector<SubscriptionArgument>& arguments, bool tail,
                 std::optional<std::uint64_t> from_step,
                 const std::vector<std::pair<H5Z_filter_t, std::vector<unsigned>>>& filter_arguments) {
    std::vector<h5::Filter> filters;
    filters.reserve(filter_arguments.size());
    for (const auto& [id, parameters] : filter_arguments)
      filters.push_back({id, H5Z_FLAG_OPTIONAL, parameters});
    std::vector<subscriber::Subscription> subscriptions;
    for (const auto& [pattern, slice_arguments, ellipsis] : arguments) {
      std::vector<subscriber::Slice> slices;
      for (const auto& [start, stop, step, is_index] : slice_arguments)
        slices.push_back({start, stop, step, is_index});
      subscriptions.push_back({.pattern = from_python(pattern),
                               .selection = {std::move(slices), ellipsis},
                               .tail = tail,
                               .filters = h5::encode_filters(filters)});
    }
    call().run([&](Core& core) {
      core.subscriber->check_selections(subscriptions);
      core.subscriber->subscribe(std::move(subscriptions), from_step);
      if (from_step) core.runs->clear();
    });
  }

  void set_type(const nb::str& path, nb::handle dtype) {
    const std::string name = from_python(path);
    const auto form = dtype.is_none() ? std::nullopt : std::optional(Form::of_dtype(dtype, name));
    call().run([&](Core& core) {
      const h5::Quiet quiet;
      core.subscriber->set_type(name, form ? core.subscriber->types().of(form->type()) : nullptr);
    });
  }

  // `value` is a NumPy long double.
  void set_predicate(const nb::str& path, std::optional<std::uint8_t> op, const nb::bytes& value) {
    std::optional<subscriber::Predicate> predicate;
    if (value.size() != sizeof(long double))
      fail(Fault::kArgument, "the predicate's value is not a long double");
    if (op)
      predicate = {static_cast<subscriber::Predicate::Op>(*op),
                   load<long double>(static_cast<const std::byte*>(value.data()))};
    call().run(
        [&, name = from_python(path)](Core& core) { core.subscriber->set_predicate(name, predicate); });
  }

  bool wait_for_first_step(std::uint64_t timeout_ms) {
    return call().sleep(
        [&](Core& core) { return core.subscriber->wait_for_first_step(Deadline::after_ms(timeout_ms)); });
  }

  // A list of (path, dtype, shape, maximum shape, is_attribute). An empty dataspace has the shape None.
  nb::list schema() {
    Call turn = call();
    const h5::Schema& schema = *turn.run([](Core& core) {
      const h5::Schema& found = core.subscriber->schema();
      for (const auto& [path, entry] : found) core.form_of(entry.type);
      return &found;
    });
    std::map<const h5::Type*, nb::object> dtypes;
    nb::list entries;
    for (const auto& [path, entry] : schema) {
      nb::object& dtype = dtypes[entry.type.get()];
      if (!dtype.is_valid()) dtype = turn.core().forms.at(entry.type).dtype();
      const auto shape = [&](const auto& dims) {
        return entry.extent.is_null ? nb::none() : nb::object(nb::tuple(nb::cast(dims)));
      };
      entries.append(nb::make_tuple(to_python(path), dtype, shape(entry.extent.dims),
                                    shape(entry.extent.max_dims), entry.is_attribute));
    }
    return entries;
  }

  bool wait(std::uint64_t timeout_ms) try {
    return call().sleep([&](Core& core) { return core.subscriber->wait(Deadline::after_ms(timeout_ms)); });
  } catch (const Closed&) {
    return false;
  }

  // (step, wall time, missed, logical ids, arrays, first rows, flags), of which the last two have no zeros.
  nb::object next(std::uint64_t timeout_ms) try {
    Call turn = call();
    const auto step = turn.poll(timeout_ms, false, [&](Core& core) {
      auto taken = core.subscriber->next(Deadline::now());
      assembled_.clear();
      for (std::size_t index = 0; taken && index < taken->items.size(); ++index) {
        const subscriber::Item& item = taken->items[index];
        if (item.first_piece == subscriber::kNoPiece) continue;
        assembled_.push_back(
            {&item.channel, &core.form_of(item.channel->delivered), subscriber::assemble(*taken, item)});
      }
      return taken;
    });
    if (!step) return nb::none();
    const nb::object owner = step_owner(step);
    nb::dict arrays;
    nb::dict first_rows;
    nb::dict flags;
    for (const auto& [channel, form, array] : assembled_) {
      const Known known = know(*channel, *form);
      arrays[known.path] = to_array(known, *form, array, owner);
      if (array.first_row != 0) first_rows[known.path] = array.first_row;
      if ((*channel)->delivery_flags != 0) flags[known.path] = (*channel)->delivery_flags;
    }
    const nb::object logical = checked(PyTuple_New(Py_ssize_t(step->logical_ids.size())));
    for (Py_ssize_t index = 0; const std::uint64_t id : step->logical_ids)
      PyTuple_SET_ITEM(logical.ptr(), index++, nb::int_(id).release().ptr());
    return nb::make_tuple(step->number, step->wall_time_ns, step->missed, logical, arrays, first_rows, flags);
  } catch (const Closed&) {
    return nb::none();
  }

  // (step, path, start, data, flags)
  nb::object get(std::uint64_t timeout_ms) try {
    Call turn = call();
    const Form* form = nullptr;
    const auto run = turn.poll(timeout_ms, true, [&](Core& core) {
      auto taken = core.runs->next_run(Deadline::now(), false);
      if (taken) form = &core.form_of((*taken->channel)->delivered);
      return taken;
    });
    if (!run) return nb::none();
    const Known known = know(*run->channel, *form);
    const nb::object data =
        to_array(known, *form, {.shape = {&run->count, 1}, .data = run->data}, step_owner(run->step));
    return nb::make_tuple(run->step->number, known.path, run->start, data, (*run->channel)->delivery_flags);
  } catch (const Closed&) {
    return nb::none();
  }

  int state() {
    return call().sleep([](Core& core) { return int(core.subscriber->state()); });
  }

  bool at_end() {
    return call().run([](Core& core) { return core.subscriber->is_at_end() && !core.runs->has_runs(); });
  }

  std::uint64_t steps() {
    return call().sleep([](Core& core) { return core.subscriber->steps(); });
  }

  // As far as is known without a look.
  bool has_ended() { return call().core().subscriber->ended(); }

  std::uint64_t position() { return call().core().subscriber->place().step; }

 private:
  Call call() const {
    if (origin_.forked())
      fail(Fault::kForked, "this stream was opened before a fork and belongs to the parent; open a new one");
    if (!core_) fail(Fault::kArgument, "the stream is closed");
    return Call(core_);
  }

  struct Assembled {
    const subscriber::ChannelPointer* channel;
    const Form* form;
    subscriber::Array array;
  };

  struct Known {
    subscriber::ChannelPointer channel;  // so that no other takes its address
    nb::object path;
    nb::object dtype;
    bool has_objects;
  };

  const Known& know(const subscriber::ChannelPointer& channel, const Form& form) {
    if (const auto found = known_.find(channel.get()); found != known_.end()) return found->second;
    if (known_.size() >= kMaxKnownChannels) forget_channels(nullptr);
    return known_
        .emplace(channel.get(), Known{channel, to_python(channel->path), form.dtype(), form.has_objects()})
        .first->second;
  }

  void forget_channels(std::shared_ptr<Core> core) {
    std::vector<subscriber::ChannelPointer> channels;
    for (auto& [address, known] : std::exchange(known_, {})) channels.push_back(std::move(known.channel));
    in_hdf5([&] {
      channels.clear();
      core.reset();
    });
  }

  nb::object to_array(const Known& known, const Form& form, const subscriber::Array& array,
                      nb::handle owner) const {
    nb::object data = known.has_objects
                          ? object_array(form, known.dtype, array.shape, array.data, array.mask, owner)
                          : view(known.dtype, array.shape, array.data, owner);
    return array.mask == nullptr ? data : make_masked_(data, view(bool_, array.shape, array.mask, owner));
  }

  std::shared_ptr<Core> core_;
  Origin origin_;
  nb::object make_masked_;
  nb::object bool_;
  std::vector<Assembled> assembled_;  // under the core's mutex
  std::unordered_map<const Channel*, Known> known_;
};

}  // namespace

void bind_reader(nb::module_& module) {
  nb::register_exception_translator([](const std::exception_ptr& failure, void*) {
    try {
      std::rethrow_exception(failure);
    } catch (const Closed&) {
      PyErr_SetString(PyExc_ValueError, "the stream is closed");
    }
  });
  nb::class_<Reader>(module, "Reader")
      .def(nb::init<nb::object>())
      .def("finish", &Reader::finish)
      .def("attach", &Reader::attach)
      .def("subscribe", &Reader::subscribe, "subscriptions"_a, "tail"_a, "from_step"_a.none(), "filters"_a)
      .def("set_type", &Reader::set_type, "path"_a, "dtype"_a.none())
      .def("set_predicate", &Reader::set_predicate, "path"_a, "op"_a.none(), "value"_a)
      .def("wait_for_first_step", &Reader::wait_for_first_step)
      .def("schema", &Reader::schema)
      .def("wait", &Reader::wait)
      .def("next", &Reader::next)
      .def("get", &Reader::get)
      .def("state", &Reader::state)
      .def("at_end", &Reader::at_end)
      .def("has_ended", &Reader::has_ended)
      .def("steps", &Reader::steps)
      .def("position", &Reader::position)
      .def("close", &Reader::close);
}

}  // namespace volstream::python
