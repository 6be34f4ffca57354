// Whatever way a step writes, its subscribers get what the file holds.
#include <array>
#include <volstream.hpp>

#include "api/fixture.hpp"

namespace volstream::testing {
namespace {

using Writes = RouteTest;
ON_EVERY_ROUTE(Writes);

constexpr int kUnwritten = 0;
const Dims kShape{4, 6};  // NOLINT(*-throwing-static-*): a throw would fail the tests, as it should

struct Way {
  const char* name;
  std::function<void(hid_t dataset)> write;
};

Id irregular() {
  Id selection = box(kShape, {0, 0}, {2, 2});
  H5Sselect_hyperslab(selection, H5S_SELECT_OR, Dims{1, 1}.data(), nullptr, Dims{3, 3}.data(), nullptr);
  return selection;  // 12 elements
}

Id shifted(Id selection, const std::vector<hssize_t>& offset) {
  H5Soffset_simple(selection, offset.data());
  return selection;
}

void write_through(hid_t dataset, hid_t memory, hid_t file, hid_t transfer = H5P_DEFAULT) {
  EXPECT_OK(H5Dwrite(dataset, H5T_NATIVE_INT, memory, file, transfer, iota(64, 1).data()));
}

Id transform() {
  Id transfer = H5Pcreate(H5P_DATASET_XFER);
  H5Pset_data_transform(transfer, "2*x+1");
  return transfer;
}

std::vector<Way> ways() {
  return {
      {"all", [](hid_t d) { write_through(d, H5S_ALL, H5S_ALL); }},
      {"block", [](hid_t d) { write_through(d, H5S_BLOCK, box(kShape, {1, 2}, {2, 3})); }},
      {"same place", [](hid_t d) { write_through(d, H5S_ALL, box(kShape, {1, 2}, {2, 3})); }},
      {"strided", [](hid_t d) { write_through(d, space({6}), box(kShape, {0, 1}, {2, 3}, {2, 2})); }},
      {"irregular", [](hid_t d) { write_through(d, box({64}, {3}, {12}, {5}), irregular()); }},
      {"irregular memory", [](hid_t d) { write_through(d, irregular(), box(kShape, {2, 0}, {2, 6})); }},
      {"points", [](hid_t d) { write_through(d, H5S_BLOCK, points(kShape, {3, 5, 0, 0, 2, 1, 2, 2})); }},
      {"points in place", [](hid_t d) { write_through(d, H5S_ALL, points(kShape, {3, 5, 0, 0, 2, 1})); }},
      {"memory points",
       [](hid_t d) { write_through(d, points({64}, {9, 2, 40}), box(kShape, {1, 1}, {3, 1})); }},
      {"offset", [](hid_t d) { write_through(d, H5S_BLOCK, shifted(box(kShape, {1, 1}, {2, 2}), {1, -1})); }},
      {"offset irregular", [](hid_t d) { write_through(d, H5S_BLOCK, shifted(irregular(), {0, 2})); }},
      {"offset strided",
       [](hid_t d) { write_through(d, H5S_BLOCK, shifted(box(kShape, {0, 0}, {2, 2}, {2, 3}), {1, 1})); }},
      {"offset memory", [](hid_t d) { write_through(d, shifted(box({64}, {0}, {24}), {7}), H5S_ALL); }},
      {"one from a scalar", [](hid_t d) { write_through(d, space({}), box(kShape, {2, 2}, {1, 1})); }},
      {"transform", [](hid_t d) { write_through(d, H5S_ALL, H5S_ALL, transform()); }},
      {"transform gathered",
       [](hid_t d) { write_through(d, box({64}, {3}, {12}, {5}), irregular(), transform()); }},
      {"converted in the caller's buffer",
       [](hid_t d) {
         const Id transfer = H5Pcreate(H5P_DATASET_XFER);
         H5Pset_selection_io(transfer, H5D_SELECTION_IO_MODE_ON);
         H5Pset_modify_write_buf(transfer, true);
         write_through(d, H5S_ALL, H5S_ALL, transfer);
       }},
      {"list",
       [](hid_t d) {
         const Id transfer = H5Pcreate(H5P_DATASET_XFER);
         H5Pset_dataset_io_hyperslab_selection(transfer, 2, H5S_SELECT_SET, Dims{1, 1}.data(), nullptr,
                                               Dims{2, 4}.data(), nullptr);
         write_through(d, H5S_BLOCK, H5S_PLIST, transfer);
       }},
      {"nothing",
       [](hid_t d) {
         const Id none = space(kShape);
         H5Sselect_none(none);
         write_through(d, none, none);
       }},
      {"overlapping",
       [](hid_t d) {
         write_through(d, H5S_BLOCK, box(kShape, {0, 0}, {3, 3}));
         write_through(d, H5S_BLOCK, box(kShape, {2, 2}, {2, 4}));
       }},
      {"doubles",
       [](hid_t d) {
         const std::vector<double> values{1.9, 2.1, -3.5, 1e3};
         EXPECT_OK(H5Dwrite(d, H5T_NATIVE_DOUBLE, H5S_BLOCK, box(kShape, {0, 0}, {2, 2}), H5P_DEFAULT,
                            values.data()));
       }},
  };
}

TEST_P(Writes, EverySelectionAndConversionArrivesAsNativeHdf5StoresIt) {
  const Id model = H5Fcreate((folder_ / "model.h5").c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, native_access());
  const Id compressed = chunked({3, 4});
  H5Pset_deflate(compressed, 1);
  const Id compact = H5Pcreate(H5P_DATASET_CREATE);
  H5Pset_layout(compact, H5D_COMPACT);
  std::vector<std::pair<std::string, Paths>> expected;
  const Id reader = deliver({"/x"}, [&](hid_t file) {
    for (const hid_t type : {H5T_NATIVE_INT, H5T_STD_I16BE, H5T_IEEE_F64LE}) {
      for (const hid_t creation : {hid_t(H5P_DEFAULT), hid_t(compressed), hid_t(compact)}) {
        for (const Way& way : ways()) {
          SCOPED_TRACE(way.name);
          in_step(file, [&] { way.write(dataset(file, "x", kShape, type, creation)); });
          const Id copy = H5Dcreate_anon(model, type, space(kShape), creation, H5P_DEFAULT);
          write(copy, Ints(24, kUnwritten));
          way.write(copy);
          Cells written = cells(read(copy));
          std::erase_if(written, [](const auto& cell) { return cell.second == kUnwritten; });
          expected.emplace_back(way.name, written.empty() ? Paths{} : Paths{{"/x", written}});
        }
      }
    }
  });
  for (const auto& [name, paths] : expected) {
    const Delivery delivery = acquire(reader);
    EXPECT_EQ(delivery.paths, paths) << name << " in step " << delivery.step;
  }
}

TEST_P(Writes, ABadWriteFailsAndTheStepGoesOn) {
  const Id reader = deliver({"/x"}, [](hid_t file) {
    in_step(file, [&] {
      const Id x = dataset(file, "x", {4});
      const Ints values = iota(8);
      const Id beyond = box({4}, {2}, {4});
      const Id three = space({3});
      const auto attempt = [&](hid_t type, hid_t memory, hid_t selection, const void* buffer) {
        return errors_of([&] { return H5Dwrite(x, type, memory, selection, H5P_DEFAULT, buffer); });
      };
      EXPECT_THAT(attempt(H5T_NATIVE_INT, H5S_BLOCK, beyond, values.data()), ::testing::HasSubstr("within"));
      EXPECT_THAT(attempt(H5T_NATIVE_INT, three, H5S_ALL, values.data()), ::testing::HasSubstr("elements"));
      EXPECT_THAT(attempt(H5T_C_S1, H5S_ALL, H5S_ALL, values.data()), ::testing::HasSubstr("conver"));
      EXPECT_THAT(attempt(H5T_NATIVE_INT, H5S_ALL, H5S_ALL, nullptr), ::testing::HasSubstr("buffer"));
      write(x, {7}, box({4}, {1}, {1}));
    });
  });
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells({7}, 1)}}));
}

TEST_P(Writes, OneThatFailsHalfwayDoesNotShowInAnEarlierStep) {
  const Id reader = deliver({"/x"}, [](hid_t file) {
    const Id x = dataset(file, "x", {64}, H5T_NATIVE_SCHAR, chunked({8}));
    in_step(file, [&] { write(x, Ints(64, 1)); });
    const Id transfer = H5Pcreate(H5P_DATASET_XFER);
    H5Pset_type_conv_cb(transfer, [](auto...) { return H5T_CONV_ABORT; }, nullptr);
    in_step(file, [&] {
      EXPECT_REFUSED(H5Dwrite(x, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, transfer, iota(64, 100).data()), "conver");
    });
  });
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells(Ints(64, 1))}}));
}

TEST_P(Writes, OneCallWritesSeveralDatasets) {
  const Id reader = deliver({"/a", "/b"}, [](hid_t file) {
    in_step(file, [&] {
      const Id a = dataset(file, "a", {2});
      const Id b = dataset(file, "b", {8}, H5T_STD_I64BE);
      const Id part = box({8}, {5}, {2});
      const Ints values = iota(4, 1);
      std::array<hid_t, 2> ids{a, b};
      std::array<hid_t, 2> types{H5T_NATIVE_INT, H5T_NATIVE_INT};
      std::array<hid_t, 2> memory{H5S_ALL, H5S_BLOCK};
      std::array<hid_t, 2> selections{H5S_ALL, part};
      std::array<const void*, 2> buffers{values.data(), &values[2]};
      EXPECT_OK(H5Dwrite_multi(2, ids.data(), types.data(), memory.data(), selections.data(), H5P_DEFAULT,
                               buffers.data()));
    });
  });
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/a", cells({1, 2})}, {"/b", cells({3, 4}, 5)}}));
}

TEST_P(Writes, APartialCompoundKeepsItsOtherMembersOrIsRefused) {
  const Id both = H5Tcreate(H5T_COMPOUND, 8);
  H5Tinsert(both, "a", 0, H5T_NATIVE_INT);
  H5Tinsert(both, "b", 4, H5T_NATIVE_INT);
  const Id second = H5Tcreate(H5T_COMPOUND, 4);
  H5Tinsert(second, "b", 0, H5T_NATIVE_INT);
  const Id reader = deliver({"/x"}, [&](hid_t file) {
    const Id x = dataset(file, "x", {3}, both);
    const auto put = [&](hid_t type, int first) {
      return H5Dwrite(x, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, iota(6, first).data());
    };
    in_step(file, [&] { EXPECT_OK(put(both, 1)); });
    in_step(file, [&] {
      EXPECT_THAT(errors_of([&] { return put(second, 10); }),
                  ::testing::HasSubstr(stored() ? "succeeded" : "only some members"));
    });
  });
  const auto members = [&] {
    const auto step = volstream::acquire(reader);
    Ints values;
    for (const Block& block : step.value().blocks()) {
      for (const auto& pair : block.as<std::array<int, 2>>(both))
        values.insert(values.end(), pair.begin(), pair.end());
    }
    return values;
  };
  EXPECT_EQ(members(), iota(6, 1));
  EXPECT_EQ(members(), stored() ? (Ints{1, 10, 3, 11, 5, 12}) : Ints{});
}

TEST_P(Writes, StringsArriveWithTheirText) {
  const Id text = H5Tcopy(H5T_C_S1);
  H5Tset_size(text, H5T_VARIABLE);
  const std::array<const char*, 3> words{"one", "", "three"};
  const Id reader = deliver({"/x", "/x@a"}, [&](hid_t file) {
    in_step(file, [&] {
      const Id x = dataset(file, "x", {3}, text);
      EXPECT_OK(H5Dwrite(x, text, H5S_ALL, H5S_ALL, H5P_DEFAULT, words.data()));
      EXPECT_OK(
          H5Awrite(Id(H5Acreate2(x, "a", text, space({3}), H5P_DEFAULT, H5P_DEFAULT)), text, words.data()));
    });
  });
  const auto step = volstream::acquire(reader);
  for (const char* path : {"/x", "/x@a"}) {
    const auto found = step.value()[path].as<const char*>(text);
    EXPECT_THAT(std::vector<std::string>(found.begin(), found.end()),
                ::testing::ElementsAre("one", "", "three"));
  }
}

TEST_P(Writes, DirectChunksArriveDecodedAndClipped) {
  const Id reader = deliver({"/x"}, [](hid_t file) {
    const Id creation = chunked({4});
    H5Pset_deflate(creation, 1);
    in_step(file, [&] {
      const hsize_t offset = 4;
      const std::uint32_t not_deflated = 1;
      EXPECT_OK(H5Dwrite_chunk(dataset(file, "x", {7}, H5T_NATIVE_INT, creation), H5P_DEFAULT, not_deflated,
                               &offset, 16, iota(4, 1).data()));
    });
  });
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells({1, 2, 3}, 4)}}));
}

TEST_P(Writes, WhatAStepShrinksAwayIsNotDelivered) {
  const Id reader = deliver({"/x"}, [](hid_t file) {
    in_step(file, [&] {
      const Id x = growing(file, "x");
      append(x, iota(8, 1));
      EXPECT_OK(H5Dset_extent(x, Dims{3}.data()));
    });
  });
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells({1, 2, 3})}}));
}

TEST_P(Writes, AttributesArriveUnderTheirFinalNames) {
  const Id reader = deliver({"/@root", "/g@a", "/g@temporary", "/g@gone"}, [](hid_t file) {
    const Id group = H5Gcreate2(file, "g", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    in_step(file, [&] {
      set_attribute(file, "root", 1);
      set_attribute(group, "temporary", 2);
      set_attribute(group, "gone", 3);
      EXPECT_OK(H5Arename(group, "temporary", "a"));
      EXPECT_OK(H5Adelete(group, "gone"));
    });
    in_step(file, [&] { set_attribute(group, "a", 4); });
  });
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/@root", cells({1})}, {"/g@a", cells({2})}}));
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/g@a", cells({4})}}));
}

TEST_P(Writes, AnAttributeKnowsItsOwnerHoweverItWasOpened) {
  const Id reader = deliver({"/@a", "/g@a", "/h@a", "/i@a"}, [](hid_t file) {
    set_attribute(file, "a", 0);
    for (const char* name : {"g", "h", "i"})
      Id(H5Gcreate2(file, name, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT)).close();
    for (const char* name : {"g", "h"}) set_attribute(Id(H5Gopen2(file, name, H5P_DEFAULT)), "a", 0);
    const std::array<Id, 3> attributes{
        H5Aopen_by_name(file, "g", "a", H5P_DEFAULT, H5P_DEFAULT),
        H5Aopen_by_idx(file, "h", H5_INDEX_NAME, H5_ITER_INC, 0, H5P_DEFAULT, H5P_DEFAULT),
        H5Acreate_by_name(file, "i", "a", H5T_NATIVE_INT, space({}), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT)};
    EXPECT_REFUSED(H5Aopen_by_name(file, "g", "b", H5P_DEFAULT, H5P_DEFAULT), "can't locate attribute");
    for (const int value : {1, -1, 2}) {
      EXPECT_OK(H5Fbegin_step(file, 0, nullptr, 0));
      for (const Id& attribute : attributes) EXPECT_OK(H5Awrite(attribute, H5T_NATIVE_INT, &value));
      EXPECT_OK(value > 0 ? H5Fend_step(file) : H5Fabort_step(file));
    }
    EXPECT_EQ(read_attribute(file, "a"), 0);
  });
  for (const int value : {1, 2}) {
    const Cells one = cells({value});
    EXPECT_EQ(acquire(reader).paths, (Paths{{"/g@a", one}, {"/h@a", one}, {"/i@a", one}}));
  }
}

TEST_P(Writes, ADatasetArrivesUnderEveryPathThatItHasAtTheStep) {
  const Id reader = deliver({"/g/x", "/alias", "/h/x", "/twin/x"}, [](hid_t file) {
    const Id group = H5Gcreate2(file, "g", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    const Id x = dataset(group, "x", {8});
    int value = 0;
    const auto after = [&](const std::function<herr_t()>& relink) {
      in_step(file, [&] {
        EXPECT_OK(relink());
        write(x, Ints(8, value++));
      });
    };
    after([] { return 0; });
    after([&] { return H5Lcreate_hard(file, "g/x", file, "alias", H5P_DEFAULT, H5P_DEFAULT); });
    after([&] { return H5Lmove(file, "g", file, "h", H5P_DEFAULT, H5P_DEFAULT); });
    after([&] { return H5Lcreate_hard(file, "h", file, "twin", H5P_DEFAULT, H5P_DEFAULT); });
    after([&] { return H5Ldelete(file, "h/x", H5P_DEFAULT); });
  });
  const std::vector<std::vector<const char*>> names{
      {"/g/x"}, {"/g/x", "/alias"}, {"/h/x", "/alias"}, {"/h/x", "/twin/x", "/alias"}, {"/alias"}};
  for (std::size_t step = 0; step < names.size(); ++step) {
    Paths expected;
    for (const char* name : names[step]) expected[name] = cells(Ints(8, int(step)));
    EXPECT_EQ(acquire(reader).paths, expected);
  }
}

TEST_P(Writes, ADatasetMayBeNamedAfterItIsWritten) {
  const Id reader = deliver({"/x"}, [](hid_t file) {
    in_step(file, [&] {
      const Id x = H5Dcreate_anon(file, H5T_NATIVE_INT, space({8}), H5P_DEFAULT, H5P_DEFAULT);
      write(x, iota(8));
      EXPECT_OK(H5Olink(x, file, "x", H5P_DEFAULT, H5P_DEFAULT));
    });
  });
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells(iota(8))}}));
}

TEST_P(Writes, AReusedAddressIsANewObject) {
  const Id reader = deliver({"/a", "/b", "/a@n", "/b@n"}, [](hid_t file) {
    in_step(file, [&] {
      const Id a = dataset(file, "a", {2});
      write(a, {1, 2});
      set_attribute(a, "n", 1);
      set_attribute(file, "keeps the file's end", 0);
    });
    in_step(file, [&] {
      EXPECT_OK(H5Ldelete(file, "a", H5P_DEFAULT));
      const Id b = dataset(file, "b", {3}, H5T_NATIVE_DOUBLE);
      write(b, {3, 4, 5});
      set_attribute(b, "n", 2);
    });
  });
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/a", cells({1, 2})}, {"/a@n", cells({1})}}));
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/b", cells({3, 4, 5})}, {"/b@n", cells({2})}}));
}

TEST_P(Writes, CreatingAgainReplacesOnlyWhatAnEarlierStepMade) {
  const Id reader = deliver({"/x"}, [](hid_t file) {
    const Id one = space({1});
    const auto create_x = [&](hid_t creation) {
      return H5Dcreate2(file, "x", H5T_NATIVE_INT, one, H5P_DEFAULT, creation, H5P_DEFAULT);
    };
    in_step(file, [&] {
      write(dataset(file, "x", {2}), {1, 2});
      set_attribute(file, "a", 1);
      EXPECT_REFUSED(create_x(H5P_DEFAULT), "already exists");
      EXPECT_REFUSED(H5Acreate2(file, "a", H5T_NATIVE_INT, one, H5P_DEFAULT, H5P_DEFAULT), "already exists");
    });
    EXPECT_REFUSED(create_x(H5P_DEFAULT), "already exists");
    in_step(file, [&] {
      const Id wrong_rank = chunked({1, 1});
      EXPECT_REFUSED(create_x(wrong_rank), "dimensionality");
      EXPECT_EQ(H5Lexists(file, "x", H5P_DEFAULT), 1);
      write(dataset(file, "x", {3}, H5T_NATIVE_FLOAT), {3, 4, 5});
    });
  });
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells({1, 2})}}));
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells({3, 4, 5})}}));
}

using StoredWrites = RouteTest;
INSTANTIATE_TEST_SUITE_P(, StoredWrites, ::testing::Values(Route::kLive, Route::kBehind, Route::kReplayed),
                         route_name);

TEST_P(StoredWrites, ACopyIsDeliveredWithItsAttributes) {
  const Id reader = deliver({"/copy/x", "/copy/x@a", "/copy@b"}, [](hid_t file) {
    in_step(file, [&] {
      const Id group = H5Gcreate2(file, "g", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
      const Id x = dataset(group, "x", {8});
      write(x, iota(8));
      set_attribute(x, "a", 1);
      set_attribute(group, "b", 2);
    });
    in_step(file, [&] { EXPECT_OK(H5Ocopy(file, "g", file, "copy", H5P_DEFAULT, H5P_DEFAULT)); });
  });
  EXPECT_EQ(acquire(reader).paths, Paths{});
  EXPECT_EQ(acquire(reader).paths,
            (Paths{{"/copy/x", cells(iota(8))}, {"/copy/x@a", cells({1})}, {"/copy@b", cells({2})}}));
}

TEST_P(StoredWrites, ADatasetMayBeRenamedAfterItIsWritten) {
  const Id reader = deliver({"/x"}, [](hid_t file) {
    in_step(file, [&] {
      write(dataset(file, "temporary", {8}), iota(8));
      EXPECT_OK(H5Lmove(file, "temporary", file, "x", H5P_DEFAULT, H5P_DEFAULT));
    });
  });
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells(iota(8))}}));
}

}  // namespace
}  // namespace volstream::testing
