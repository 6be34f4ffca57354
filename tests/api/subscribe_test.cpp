// What a subscriber asks for, when it gets it, and how it holds the writer back.
#include <cmath>
#include <fstream>
#include <future>
#include <random>
#include <set>
#include <thread>
#include <volstream.hpp>

#include "api/fixture.hpp"

namespace volstream::testing {
namespace {

using Selections = RouteTest;
ON_EVERY_ROUTE(Selections);

Id random_selection(const Dims& dims, std::mt19937& random) {
  const auto below = [&](hsize_t bound) { return hsize_t(random() % bound); };
  Id selection = space(dims);
  const hsize_t kind = below(8);
  if (kind == 0) return selection;
  if (kind < 3) {
    std::set<Dims> seen;
    Dims coordinates;
    for (hsize_t left = 1 + below(20); left > 0; --left) {
      Dims point;
      for (const hsize_t size : dims) point.push_back(below(size));
      if (seen.insert(point).second) coordinates.insert(coordinates.end(), point.begin(), point.end());
    }
    return points(dims, coordinates);
  }
  for (hsize_t part = 0, parts = kind < 6 ? 1 : 3; part < parts; ++part) {
    Dims start;
    Dims stride;
    Dims count;
    Dims block;
    for (const hsize_t size : dims) {
      start.push_back(below(size));
      block.push_back(1 + below(size - start.back()));
      stride.push_back(block.back() + below(3));
      count.push_back(1 + below((size - start.back() - block.back()) / stride.back() + 1));
    }
    H5Sselect_hyperslab(selection, part == 0 ? H5S_SELECT_SET : H5S_SELECT_OR, start.data(), stride.data(),
                        count.data(), block.data());
  }
  return selection;
}

// The flat indices of a selection, in the order that HDF5 visits them.
Ints indices_of(hid_t selection) {
  Ints found(std::size_t(H5Sget_select_npoints(selection)));
  EXPECT_OK(H5Dgather(selection, iota(std::size_t(H5Sget_simple_extent_npoints(selection))).data(),
                      H5T_NATIVE_INT, found.size() * sizeof(int), found.data(), nullptr, nullptr));
  return found;
}

TEST_P(Selections, TakeFromMemoryWhatHdf5Gathers) {
  std::mt19937 random(1091);
  std::vector<Id> selections;
  for (const Dims& dims : {Dims{40}, Dims{7, 9}, Dims{4, 5, 6}}) {
    for (int count = 0; count < 8; ++count) selections.push_back(random_selection(dims, random));
  }
  // These are converted in several batches, which end inside a row and between rows.
  selections.push_back(box({2, 80'000}, {0, 1}, {2, 35'000}, {1, 2}));
  selections.push_back(box({300, 301}, {1, 2}, {150, 290}, {2, 1}));
  const std::array types{H5T_NATIVE_INT, H5T_NATIVE_DOUBLE};
  const Id too_many = box({90'000}, {0}, {40'000}, {2});
  const Ints buffer = iota(160'000);
  const Id reader = deliver({"/x"}, [&](hid_t file) {
    for (const hid_t type : types) {
      for (const Id& selection : selections) {
        in_step(file, [&] {
          const Id x = dataset(file, "x", {hsize_t(H5Sget_select_npoints(selection))}, type);
          // By the second write, the writer knows that the values are wanted.
          for (const int* values : {buffer.data() + 1, buffer.data()})
            EXPECT_OK(H5Dwrite(x, H5T_NATIVE_INT, selection, H5S_ALL, H5P_DEFAULT, values));
          EXPECT_REFUSED(H5Dwrite(x, H5T_NATIVE_INT, too_many, H5S_ALL, H5P_DEFAULT, buffer.data()),
                         "elements");
        });
      }
    }
  });
  for (std::size_t step = 0; step < types.size() * selections.size(); ++step) {
    const Paths expected{{"/x", cells(indices_of(selections[step % selections.size()]))}};
    EXPECT_TRUE(acquire(reader).paths == expected) << "in step " << step;
  }
}

TEST_P(Selections, DoublesBecomeTheFloatsThatHdf5MakesOfThem) {
  using Limits = std::numeric_limits<double>;
  const double beyond = std::nextafter(double{std::numeric_limits<float>::max()}, Limits::max());
  std::vector<std::vector<double>> writes;
  for (const double odd : {0.1, 1e-60, -Limits::infinity(), Limits::quiet_NaN(), beyond, -1e300})
    writes.emplace_back(5000, 1.0 / 3).at(4321) = odd;
  const Id reader = deliver({"/x"}, [&](hid_t file) {
    const Id x = dataset(file, "x", {5000}, H5T_NATIVE_FLOAT);
    for (const auto& values : writes)
      in_step(file, [&] {
        EXPECT_OK(H5Dwrite(x, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()));
      });
  });
  for (auto& values : writes) {
    ASSERT_OK(
        H5Tconvert(H5T_NATIVE_DOUBLE, H5T_NATIVE_FLOAT, values.size(), values.data(), nullptr, H5P_DEFAULT));
    const Step step = volstream::acquire(reader).value();
    EXPECT_TRUE(
        std::ranges::equal(step["/x"].bytes(), std::as_bytes(std::span(values)).first(5000 * sizeof(float))));
  }
}

TEST_P(Selections, DeliverWhereARandomSelectionMeetsRandomWrites) {
  std::mt19937 random(1091);
  const std::vector<Dims> shapes{{40}, {7, 9}, {4, 5, 6}};
  std::vector<std::string> paths;
  std::vector<Id> wanted;
  for (std::size_t index = 0; index < 30; ++index) {
    paths.push_back("/d" + std::to_string(index));
    wanted.push_back(random_selection(shapes[index % 3], random));
  }
  const auto listen = [&](hid_t reader) {
    for (std::size_t index = 0; index < paths.size(); ++index)
      subscribe(reader, {paths[index].c_str()}, {wanted[index]});
  };
  std::vector<Paths> expected(16);
  int next_value = 0;
  const auto write_randomly = [&](hid_t target, std::size_t index, Paths& step) {
    const Id selection = random_selection(shapes[index % 3], random);
    const Ints asked = indices_of(wanted[index]);
    const Ints places = indices_of(selection);
    write(target, iota(places.size(), next_value), selection);
    for (const int place : places) {
      if (std::ranges::count(asked, place) > 0) step[paths[index]][hsize_t(place)] = next_value;
      ++next_value;
    }
  };
  const Id reader = deliver(listen, [&](hid_t file) {
    std::vector<Id> targets;
    for (std::size_t index = 0; index < paths.size(); ++index) {
      const Dims& dims = shapes[index % 3];
      const Id creation = index % 2 == 0 ? chunked(Dims(dims.size(), 3)) : Id(H5Pcreate(H5P_DATASET_CREATE));
      targets.push_back(dataset(file, paths[index].c_str(), dims, H5T_NATIVE_INT, creation));
    }
    for (Paths& step : expected) {
      in_step(file, [&] {
        for (int count = 0; count < 45; ++count) {
          const std::size_t index = random() % paths.size();
          write_randomly(targets[index], index, step);
        }
      });
    }
  });
  for (std::size_t step = 0; step < expected.size(); ++step)
    ASSERT_EQ((step < 8 ? acquire(reader) : collect_runs(reader)).paths, expected[step]) << "step " << step;
}

TEST_P(Selections, UnlimitedAndShiftedOnesApplyAsADatasetGrows) {
  const Id every_other = space({0}, {H5S_UNLIMITED});
  ASSERT_OK(H5Sselect_hyperslab(every_other, H5S_SELECT_SET, Dims{1}.data(), Dims{2}.data(),
                                Dims{H5S_UNLIMITED}.data(), nullptr));
  const Id moved = box({8}, {0}, {2});
  ASSERT_OK(H5Soffset_simple(moved, std::vector<hssize_t>{3}.data()));
  const Id none = space({8});
  ASSERT_OK(H5Sselect_none(none));
  const auto listen = [&](hid_t reader) { subscribe(reader, {"/a", "b", "/c"}, {every_other, moved, none}); };
  const Id reader = deliver(listen, [](hid_t file) {
    const std::array all{growing(file, "a"), growing(file, "b"), growing(file, "c")};
    for (const int first : {0, 4}) {
      in_step(file, [&] {
        for (const Id& each : all) append(each, iota(4, first));
      });
    }
  });
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/a", {{1, 1}, {3, 3}}}, {"/b", {{3, 3}}}}));
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/a", {{5, 5}, {7, 7}}}, {"/b", {{4, 4}}}}));
}

TEST_P(Selections, APredicateSeesStoredValuesAndATypeConvertsThem) {
  const std::vector<const char*> paths{"/lt", "/le", "/gt", "/ge", "/eq", "/ne"};
  const auto listen = [&](hid_t reader) {
    subscribe(reader, paths);
    const float bound = 2.5F;
    for (std::size_t op = 0; op < paths.size(); ++op) {
      EXPECT_OK(H5Fsubscribe_type(reader, paths[op], H5T_NATIVE_INT));
      EXPECT_OK(
          H5Fsubscribe_predicate(reader, paths[op], H5VL_stream_pred_op_t(op), H5T_NATIVE_FLOAT, &bound));
    }
  };
  const Id reader = deliver(listen, [&](hid_t file) {
    const std::vector<double> values{2.25, 2.5, 2.75};
    in_step(file, [&] {
      for (const char* path : paths) {
        EXPECT_OK(H5Dwrite(dataset(file, path, {3}, H5T_IEEE_F64BE), H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL,
                           H5P_DEFAULT, values.data()));
      }
    });
  });
  EXPECT_EQ(collect_runs(reader).paths, (Paths{{"/lt", cells({2})},
                                               {"/le", cells({2, 2})},
                                               {"/gt", cells({2}, 2)},
                                               {"/ge", cells({2, 2}, 1)},
                                               {"/eq", cells({2}, 1)},
                                               {"/ne", {{0, 2}, {2, 2}}}}));
}

using Subscribers = StoreTest;
IN_BOTH_STORES(Subscribers);

TEST_P(Subscribers, BadArgumentsSayWhatWasWrong) {
  const Id file = create();
  const Id reader = subscriber({"/x"});
  const char* path = "/x";
  const char* empty = "";
  const hid_t type = H5T_NATIVE_INT;
  const int value = 0;
  EXPECT_REFUSED(H5Fsubscribe(reader, 1, nullptr, nullptr, nullptr), "paths");
  EXPECT_REFUSED(H5Fsubscribe(reader, 1, &empty, nullptr, nullptr), "empty");
  EXPECT_REFUSED(H5Fsubscribe(reader, 1, &path, &type, nullptr), "selection of '/x'");
  EXPECT_REFUSED(H5Fsubscribe(reader, 1, &path, nullptr, &type), "property list of '/x'");
  EXPECT_REFUSED(H5Fsubscribe_type(reader, "/y", type), "/y");
  EXPECT_REFUSED(H5Fsubscribe_predicate(reader, path, H5VL_stream_pred_op_t(6), type, &value), "operator");
  EXPECT_REFUSED(H5Fsubscribe_predicate(reader, path, H5VL_STREAM_PRED_EQ, type, nullptr), "value");
  EXPECT_REFUSED(H5Facquire_step(reader, 0, nullptr), "step");
}

TEST_P(Subscribers, SubscribingAgainClearsThePredicate) {
  const Id file = create();
  const Id reader = subscriber({"/x"});
  const Id x = dataset(file, "x", {3});
  const int bound = 1;
  ASSERT_OK(H5Fsubscribe_predicate(reader, "/x", H5VL_STREAM_PRED_GT, H5T_NATIVE_INT, &bound));
  in_step(file, [&] { write(x, iota(3)); });
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells({2}, 2)}}));
  subscribe(reader, {"/x"});
  in_step(file, [&] { write(x, iota(3)); });
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells(iota(3))}}));
}

TEST_P(Subscribers, TheWriterCopiesOnceAndOnlyWhatIsWanted) {
  const Id file = create();
  const Id x = dataset(file, "x", {1000});
  const Id unwanted = dataset(file, "y", {1000});
  const auto step = [&] {
    in_step(file, [&] {
      write(x, iota(1000));
      write(unwanted, iota(1000));
    });
  };
  step();
  EXPECT_EQ(bytes_pushed(file), 0U);
  const std::array readers{subscriber({"/x"}), subscriber({"/x"}), subscriber({"/x"})};
  EXPECT_OK(H5Fwait_subscribers(file, 3, kPatienceMs));
  EXPECT_EQ(H5Fwait_subscribers(file, 4, 1), -1);
  step();
  EXPECT_EQ(bytes_pushed(file), 4000U);
  for (const Id& reader : readers) EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells(iota(1000))}}));
}

TEST_P(Subscribers, AHeldStepIsSharedMemoryThatNeverChanges) {
  config_.arena_bytes = 256 << 10;
  config_.spill_dir = folder_.path().c_str();
  Id file = create();
  Id x = dataset(file, "x", {4096});
  Id reader = subscriber({"/x"});
  in_step(file, [&] { write(x, iota(4096)); });
  const auto held = volstream::acquire(reader);
  const auto values = held.value()["/x"].as<int>();
  std::ifstream maps("/proc/self/maps");
  std::string mode;
  for (std::string line; std::getline(maps, line);) {
    const auto address = reinterpret_cast<std::uintptr_t>(values.data());
    if (std::stoull(line, nullptr, 16) <= address &&
        address < std::stoull(line.substr(line.find('-') + 1), nullptr, 16))
      mode = line.substr(line.find(' ') + 1, 4);
  }
  EXPECT_EQ(mode, relay_ ? "rw-p" : "r--s");
  for (int step = 0; step < 50; ++step) in_step(file, [&] { write(x, Ints(4096, -1)); });
  x.close();
  file.close();
  reader.close();
  EXPECT_EQ(Ints(values.begin(), values.end()), iota(4096));
}

TEST_P(Subscribers, OneThatFallsBehindRejoinsWithNoGapOrRepeat) {
  config_.arena_bytes = 256 << 10;
  config_.spill_dir = folder_.path().c_str();
  const Id file = create();
  const Id x = growing(file, "x");
  const Id reader = subscriber({"/x"});
  int written = 0;
  int seen = 0;
  for (const auto& [writes, reads] : {std::pair{100, 30}, {100, 170}, {1, 1}, {90, 90}, {2, 2}}) {
    for (int step = 0; step < writes; ++step) in_step(file, [&] { append(x, Ints(1024, written++)); });
    for (int count = 0; count < reads; ++count, ++seen) {
      const auto step = volstream::acquire(reader);
      ASSERT_EQ(step.value().number(), std::uint64_t(seen));
      ASSERT_EQ(step->missed(), 0U);
      ASSERT_EQ((*step)["/x"].start()[0], hsize_t(seen) * 1024);
      ASSERT_EQ(std::ranges::count((*step)["/x"].as<int>(), seen), 1024);
    }
  }
}

TEST_P(Subscribers, AStepLargerThanTheArenaIsDelivered) {
  config_.arena_bytes = 64 << 10;
  config_.spill_dir = folder_.path().c_str();
  const Id file = create();
  const Id reader = subscriber({"/x"});
  in_step(file, [&] { write(dataset(file, "x", {100'000}), iota(100'000)); });
  const auto step = volstream::acquire(reader, std::chrono::seconds(5));
  ASSERT_TRUE(step);
  EXPECT_TRUE(std::ranges::equal((*step)["/x"].as<int>(), iota(100'000)));
}

TEST_P(Subscribers, OneThatJoinsLateIsToldTheCurrentStepFirst) {
  const Id file = create_counting(3);
  const Id reader = subscriber({"/x"});
  in_step(file, [&] { append(Id(H5Dopen2(file, "x", H5P_DEFAULT)), {3}); });
  const Delivery current = collect_runs(reader);
  EXPECT_EQ(current.step, 2U);
  EXPECT_EQ(current.paths, Paths{});
  EXPECT_EQ(collect_runs(reader).paths, (Paths{{"/x", cells({3}, 3)}}));
}

TEST_P(Subscribers, OneThatJoinsInsideAStepNeverGetsPartOfIt) {
  const Id file = create();
  const Id x = growing(file, "x");
  Id reader;
  for (int step = 0; step < 2; ++step) {
    in_step(file, [&] {
      append(x, iota(8, 16 * step));
      if (step == 0) reader = subscriber({"/x"});
      append(x, iota(8, 16 * step + 8));
    });
  }
  const Delivery delivery = acquire(reader);
  EXPECT_EQ(delivery.paths, (Paths{{"/x", cells(iota(16, 16 * int(delivery.step)), 16 * delivery.step)}}));
}

TEST_P(Subscribers, DeliveryStartsAtTheStepAskedForOrCountsWhatIsMissed) {
  const Id file = create_counting(4);
  const Id reader = open();
  const char* path = "/x";
  ASSERT_OK(H5Fsubscribe_from(reader, 2, 1, &path, nullptr, nullptr));
  in_step(file, [&] { append(Id(H5Dopen2(file, "x", H5P_DEFAULT)), {4}); });
  for (int step = stored() ? 2 : 4; step <= 4; ++step) {
    const Delivery delivery = acquire(reader);
    EXPECT_EQ(delivery.missed, stored() ? 0U : 2U);
    EXPECT_EQ(delivery.paths, (Paths{{"/x", cells({step}, step)}}));
  }
  ASSERT_OK(H5Fsubscribe_from(reader, 6, 1, &path, nullptr, nullptr));
  for (const int value : {5, 6})
    in_step(file, [&] { append(Id(H5Dopen2(file, "x", H5P_DEFAULT)), {value}); });
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells({6}, 6)}}));
}

TEST_P(Subscribers, EitherCallForRunsWorksAlone) {
  const Id file = create();
  const Id x = growing(file, "x");
  const Id listener = open();
  const Id taker = subscriber({"/x"});
  EXPECT_EQ(H5Fwait_step_ready(listener, 0, nullptr, nullptr), -1);
  for (std::uint64_t step = 0; step < 5000; ++step) {
    ASSERT_OK(H5Fbegin_step(file, 0, nullptr, 100 + step));
    append(x, {int(step)});
    ASSERT_OK(H5Fend_step(file));
    std::uint64_t told = 0;
    std::uint64_t time = 0;
    ASSERT_OK(H5Fwait_step_ready(listener, kPatienceMs, &told, &time));
    ASSERT_EQ(std::pair(told, time), std::pair(step, 100 + step));
    char* path = nullptr;
    void* buffer = nullptr;
    std::size_t size = 0;
    std::uint64_t start = 0;
    std::uint64_t count = 0;
    ASSERT_OK(
        H5Fget_subscribed_data(taker, kPatienceMs, &told, &path, &buffer, &size, &start, &count, nullptr));
    EXPECT_EQ(std::tuple(told, start, *static_cast<int*>(buffer)), std::tuple(step, step, int(step)));
    std::free(path);    // NOLINT(*-no-malloc)
    std::free(buffer);  // NOLINT(*-no-malloc)
  }
}

TEST_P(Subscribers, TheSchemaListsTheNewestStep) {
  const Id file = create();
  const Id reader = open();
  std::uint64_t step = 0;
  const auto schema = [&] {
    std::size_t count = 0;
    H5F_stream_var_t* vars = nullptr;
    std::string text;
    if (H5Fget_stream_schema(reader, 0, &step, &count, &vars) < 0) return std::string("none");
    for (const H5F_stream_var_t& var : std::span(vars, count)) {
      text += var.path + std::string(var.is_attr != 0 ? " attribute " : " ") +
              std::to_string(H5Sget_simple_extent_npoints(var.space_id)) + "x" +
              std::to_string(H5Tget_size(var.type_id)) + ";";
    }
    H5Ffree_stream_schema(count, vars);
    return text;
  };
  EXPECT_EQ(schema(), "none");
  const Id x = growing(file, "x");
  in_step(file, [&] {
    append(x, {1, 2});
    set_attribute(x, "a", 1);
    dataset(file, "b", {2, 3}, H5T_NATIVE_DOUBLE);
  });
  EXPECT_EQ(schema(), "/b 6x8;/x 2x4;/x@a attribute 1x4;");
  in_step(file, [&] {
    append(x, {3});
    EXPECT_OK(H5Lmove(file, "b", file, "y", H5P_DEFAULT, H5P_DEFAULT));
    EXPECT_OK(H5Adelete(x, "a"));
    EXPECT_EQ(schema(), "/b 6x8;/x 2x4;/x@a attribute 1x4;");
  });
  EXPECT_EQ(schema(), "/x 3x4;/y 6x8;");
  EXPECT_EQ(step, 1U);
}

TEST_P(Subscribers, TimeoutsAndTheEndOfTheStreamPrintNothing) {
  Id file = create();
  const Id reader = subscriber({"/x"});
  const auto expect_nothing = [&](std::uint64_t timeout_ms) {
    const H5F_stream_step_t* step = nullptr;
    char* path = nullptr;
    void* buffer = nullptr;
    ::testing::internal::CaptureStderr();
    EXPECT_EQ(H5Facquire_step(reader, timeout_ms, &step), -1);
    EXPECT_EQ(H5Fwait_step_ready(reader, timeout_ms, nullptr, nullptr), -1);
    EXPECT_EQ(H5Fget_subscribed_data(reader, timeout_ms, nullptr, &path, &buffer, nullptr, nullptr, nullptr,
                                     nullptr),
              -1);
    EXPECT_EQ(H5Eget_num(H5E_DEFAULT), 0);
    EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
  };
  expect_nothing(1);
  EXPECT_NE(status(reader), H5F_STEP_EOS);
  in_step(file, [&] { write(dataset(file, "x", {1}), {1}); });
  file.close();
  EXPECT_NE(status(reader), H5F_STEP_EOS);
  EXPECT_EQ(acquire(reader).step, 0U);
  expect_nothing(UINT64_MAX);
  EXPECT_EQ(status(reader), H5F_STEP_EOS);
}

TEST_P(Subscribers, BlockWaitsOnlyForOnesThatAcknowledge) {
  const Id file = create();
  ASSERT_OK(H5Fset_stream_queue_policy(file, H5VL_STREAM_QUEUE_BLOCK, 2));
  const Id silent = subscriber({"/x"});
  Id reader = subscriber({"/x"});
  const auto commit_is_free = [&] {
    EXPECT_OK(H5Fbegin_step(file, 0, nullptr, 0));
    EXPECT_OK(H5Fcommit_step(file));
    return H5Fwait_stream_queue(file, 0) >= 0;
  };
  EXPECT_TRUE(commit_is_free());
  ASSERT_OK(H5Fack_stream_step(reader, acquire(reader).step));
  EXPECT_TRUE(commit_is_free());
  EXPECT_TRUE(commit_is_free());
  EXPECT_FALSE(commit_is_free());
  ASSERT_OK(H5Fack_stream_step(reader, acquire(reader).step));
  EXPECT_OK(H5Fwait_stream_queue(file, kPatienceMs));
  EXPECT_FALSE(commit_is_free());
  reader.close();
  EXPECT_OK(H5Fwait_stream_queue(file, kPatienceMs));
}

TEST_P(Subscribers, AGroupsStepGoesToAnotherMemberUnlessItIsAcknowledged) {
  const Id file = create();
  const Id x = dataset(file, "x", {1});
  std::array<Id, 3> members;
  for (Id& member : members) {
    member = open();
    ASSERT_OK(H5Fjoin_stream_group(member, "pool"));
    subscribe(member, {"/x"});
  }
  EXPECT_REFUSED(H5Fjoin_stream_group(members[0], "other"), "before subscribing");
  for (int step = 0; step < 3; ++step) in_step(file, [&] { write(x, {step}); });
  EXPECT_EQ(acquire(members[0]).step, 0U);
  EXPECT_EQ(acquire(members[1]).step, 1U);
  ASSERT_OK(H5Fack_stream_step(members[0], 0));
  members[0].close();
  members[1].close();
  EXPECT_EQ(acquire(members[2]).paths, (Paths{{"/x", cells({1})}}));
  EXPECT_EQ(acquire(members[2]).step, 2U);
}

TEST_P(Subscribers, NoWaitHoldsTheLibrarysLock) {
  const Id file = create();
  ASSERT_OK(H5Fset_stream_queue_policy(file, H5VL_STREAM_QUEUE_BLOCK, 0));
  auto joined = std::async(std::launch::async, [&] { return H5Fwait_subscribers(file, 1, kPatienceMs); });
  const Id reader = subscriber({"/x"});
  ASSERT_OK(joined.get());
  auto first = std::async(std::launch::async, [&] { return acquire(reader).step; });
  in_step(file, [] {});
  ASSERT_OK(H5Fack_stream_step(reader, first.get()));
  auto blocked = std::async(std::launch::async, [&] { in_step(file, [] {}); });
  const std::uint64_t second = acquire(reader).step;
  while (status(file) != H5F_STEP_COMMITTING) std::this_thread::yield();
  ASSERT_OK(H5Fack_stream_step(reader, second));
  blocked.get();
  EXPECT_EQ(status(file), H5F_STEP_NOT_IN_STEP);
}

TEST_P(Subscribers, DiscardSkipsAheadAndSaysHowFar) {
  const Id file = create();
  ASSERT_OK(H5Fset_stream_queue_policy(file, H5VL_STREAM_QUEUE_DISCARD, 2));
  const Id reader = subscriber({"/x"});
  const Id x = growing(file, "x");
  for (int step = 0; step < 10; ++step) in_step(file, [&] { append(x, {step}); });
  const Delivery delivery = acquire(reader);
  EXPECT_EQ(delivery.missed, 8U);
  EXPECT_EQ(delivery.paths, (Paths{{"/x", cells({8}, 8)}}));
}

}  // namespace
}  // namespace volstream::testing
