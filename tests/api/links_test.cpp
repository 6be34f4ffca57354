// A change by a name that leads into another stream belongs to that stream's step.
#include "api/fixture.hpp"

namespace volstream::testing {
namespace {

class ThroughAnotherFile : public RouteTest {
 protected:
  // Makes a change in which "there" is the root of `file`, as a step of that file.
  void step_through(hid_t file, bool mounts, const std::function<herr_t(hid_t index)>& change) const {
    const Id index = H5Fcreate((folder_ / "index.h5").c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access());
    if (mounts) {
      Id(H5Gcreate2(index, "there", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT)).close();
      EXPECT_OK(H5Fmount(index, "there", file, H5P_DEFAULT));
    } else {
      EXPECT_OK(H5Lcreate_external(path_.c_str(), "/", index, "there", H5P_DEFAULT, H5P_DEFAULT));
    }
    in_step(file, [&] {
      EXPECT_OK(change(index));
      EXPECT_OK(mounts ? H5Funmount(index, "there") : 0);
    });
  }

  void rename_link_and_delete(bool mounts) {
    const Id reader = deliver({"/x", "/y", "/z"}, [&](hid_t file) {
      Id x;
      in_step(file, [&] { write(x = dataset(file, "x", {50}), iota(50)); });
      step_through(file, mounts, [](hid_t index) {
        return H5Lmove(index, "there/x", index, "/there/y", H5P_DEFAULT, H5P_DEFAULT);
      });
      in_step(file, [&] { write(x, iota(50, 1)); });
      step_through(file, mounts, [](hid_t index) {
        return H5Lcopy(index, "there/y", index, "there/z", H5P_DEFAULT, H5P_DEFAULT);
      });
      step_through(file, mounts, [](hid_t index) { return H5Ldelete(index, "there/y", H5P_DEFAULT); });
      in_step(file, [&] { write(x, iota(50, 2)); });
      x.close();
      step_through(file, mounts, [](hid_t index) { return H5Ldelete(index, "there/z", H5P_DEFAULT); });
      EXPECT_EQ(H5Lexists(open(), "z", H5P_DEFAULT), 0);
    });
    for (const Paths& expected : {Paths{{"/x", cells(iota(50))}}, Paths{}, Paths{{"/y", cells(iota(50, 1))}},
                                  Paths{}, Paths{}, Paths{{"/z", cells(iota(50, 2))}}, Paths{}}) {
      EXPECT_EQ(acquire(reader).paths, expected);
    }
  }
};

TEST_P(ThroughAnotherFile, ByAnExternalLink) { rename_link_and_delete(false); }

TEST_P(ThroughAnotherFile, ByAMount) { rename_link_and_delete(true); }

TEST_P(ThroughAnotherFile, AnAttributeIsRenamed) {
  const Id reader = deliver({"/@gain", "/@offset"}, [&](hid_t file) {
    in_step(file, [&] { set_attribute(file, "gain", 1); });
    step_through(file, false, [](hid_t index) {
      return H5Arename_by_name(index, "there", "gain", "offset", H5P_DEFAULT);
    });
    const int value = 2;
    in_step(file,
            [&] { EXPECT_OK(H5Awrite(Id(H5Aopen(file, "offset", H5P_DEFAULT)), H5T_NATIVE_INT, &value)); });
  });
  for (const Paths& expected : {Paths{{"/@gain", cells({1})}}, Paths{}, Paths{{"/@offset", cells({2})}}})
    EXPECT_EQ(acquire(reader).paths, expected);
}

INSTANTIATE_TEST_SUITE_P(, ThroughAnotherFile, ::testing::Values(Route::kLive, Route::kReplayed), route_name);

}  // namespace
}  // namespace volstream::testing
